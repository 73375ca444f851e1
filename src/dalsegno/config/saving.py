"""`save_config`."""

import json
from pathlib import Path
from typing import Any

from dalsegno import files
from dalsegno.config import sources
from dalsegno.config.values import diff_configs, fields_of, to_plain
from dalsegno.errors import ConfigError
from dalsegno.files import StrPath


def save_config(config: Any, path: StrPath) -> None:
    """Write a config to one self-contained file, which `load_config` reads back unchanged.

    Args:
        config: A mapping, dataclass, pydantic model or `argparse.Namespace`. NumPy values, tensors, tuples and paths
            become plain numbers, lists and text.
        path: The file to write. It is JSON if its name says so, and otherwise YAML. An existing file is replaced only
            once the new one is complete.
    """
    if fields_of(config) is None:
        raise ConfigError(f"save_config takes the config first and the path second, not {config!r} first.")
    path, plain = Path(path).expanduser(), to_plain(config)
    text = _json_text(path, plain) if sources.is_json(path) else sources.yaml_text(plain)
    if len(text.encode(errors="backslashreplace")) > sources.MAX_BYTES:
        raise ConfigError(
            f"{path} would be over {files.format_size(sources.MAX_BYTES)}, too large to load as a config."
        )
    try:
        files.make_folder(path.parent)
        files.write_text(path, text)
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}. Fix that, or choose another path.") from error


def _json_text(path: Path, plain: dict[Any, Any]) -> str:
    text = json.dumps(plain, indent=2, ensure_ascii=False) + "\n"
    lost = [change.key for change in diff_configs(plain, json.loads(text, parse_constant=str))]
    if lost := lost + [key for key in sources.INHERITS if key in plain]:
        raise ConfigError(
            f"{path}: '{lost[0]}' would not load back from JSON, which has no NaN, infinity or keys that are not "
            "text, and in which base_config names a file. Save it as .yaml."
        )
    return text
