"""Config files and the files that they inherit from."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dalsegno import files
from dalsegno.config import key_transforms, yaml_io
from dalsegno.config.values import MAX_DEPTH, ConfigLayer, Keys
from dalsegno.errors import ConfigError

MAX_BYTES = 2**20
MAX_FILES = 64
_SAVED_AS = ("config.yaml", "args.json", "config.json", "config.yml", "configs/config.yaml", "hparams.yaml")
_HOLDS_CHECKPOINTS = re.compile(r"checkpoint|ckpt|step-\d")
_MERGED = "args.json"  # Amphion saves a run's merged config under this name, with its base_config still in it.
_BRACKETS = re.compile(r""""(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|//[^\n]*|/\*.*?(?:\*/|\Z)|([][{}])""", re.DOTALL)
INHERITS = ("base_config", "$include")
_SELF_CONTAINED = "# dalsegno: self-contained; base_config and $include below are ordinary keys\n"


def read(path: Path, *, lowercase: bool = False) -> ConfigLayer:
    """A file merged over all that it inherits. `lowercase` lowers each file's keys before they are merged."""
    return _read_with_bases(path, [], {}, lowercase=lowercase)


def is_json(path: Path) -> bool:
    """Whether a file is JSON by its name. Any other is read as YAML."""
    return path.suffix.lower() in (".json", ".json5", ".jsonc")


def find_config_near(path: Path) -> Path | None:
    """The config of a run's folder or a checkpoint: in it or beside it, or above folders of checkpoints."""
    path = path.absolute()
    folders = [path, *path.parents] if path.is_dir() else list(path.parents)
    for folder in folders[:5]:
        if found := next((folder / name for name in _SAVED_AS if (folder / name).is_file()), None):
            return found
        if not _HOLDS_CHECKPOINTS.search(folder.name.lower()):
            break
    return None


def read_without_bases(path: Path) -> dict[Any, Any]:
    """A file's own values, without opening any file that it names."""
    return _parse(path, files.read_text(path, max_bytes=MAX_BYTES, error=ConfigError)).values


def write(path: Path, plain: Mapping[Any, Any]) -> None:
    """Save a resolved config as YAML that loads back the same, with no other file."""
    files.write_text(path, yaml_text(plain))


def yaml_text(plain: Mapping[Any, Any]) -> str:
    """What `write` saves."""
    header = _SELF_CONTAINED if any(key in plain for key in INHERITS) else ""
    return header + yaml_io.dump(plain)


def _read_with_bases(path: Path, chain: list[Path], cache: dict[Path, ConfigLayer], *, lowercase: bool) -> ConfigLayer:
    real = files.real_path(path)
    if real in chain:
        cycle = " -> ".join(map(str, [*chain[chain.index(real) :], real]))
        raise ConfigError(f"Configs inherit in a cycle: {cycle}. Remove one of these base_config entries.")
    if real not in cache:
        if len(cache) + len(chain) >= MAX_FILES:
            raise ConfigError(f"{chain[0]} inherits from over {MAX_FILES} files, which is the limit. Merge some.")
        text = files.read_text(path, max_bytes=MAX_BYTES, error=ConfigError)
        own, layer = _parse(path, text), ConfigLayer({}, {})
        own = key_transforms.lowercase_keys(own) if lowercase else own
        if not text.startswith(_SELF_CONTAINED):
            for base in _pop_bases(own, path):
                layer = layer.merged_with(_read_with_bases(base, [*chain, real], cache, lowercase=lowercase))
        cache[real] = layer.merged_with(own)
    return cache[real]


def _pop_bases(layer: ConfigLayer, path: Path) -> Iterator[Path]:
    """Remove the keys that name base configs from a file's values, and yield the files that they name."""
    for key in INHERITS:
        names = layer.values.pop(key, None) or []
        if path.name == _MERGED:
            continue
        for name in names if isinstance(names, list) else [names]:
            yield _find_base(name, files.real_path(path), f"{layer.origins[key,]}: {key}")


def _find_base(name: Any, child: Path, origin: str) -> Path:
    if not isinstance(name, str) or "\0" in name:
        raise ConfigError(f"{origin} must be a path or a list of paths, not {name!r}.")
    relative = Path(name.replace("\\", "/"))
    folders = [*child.parents, Path(os.environ.get("WORK_DIR") or child.parent)]
    found = [folder / relative for folder in folders if os.path.isfile(folder / relative)]
    if not found:
        raise ConfigError(
            f"{origin} names '{name}', which is not in {child.parent}, a folder above it, or $WORK_DIR. Correct it."
        )
    # `exp/base.yaml` may inherit from the `base.yaml` above it.
    return next((path for path in found if files.real_path(path) != child), found[0])


def _parse(path: Path, text: str) -> ConfigLayer:
    lines: dict[Keys, int] = {}
    if is_json(path):
        values = _parse_json5(path, text)
    else:
        values, lines = yaml_io.parse(text, str(path))
    if not isinstance(values, dict | None):
        raise ConfigError(f"{path} holds a {type(values).__name__}, not a config. Write 'key: value' lines.")
    return layer_from_file(path, values or {}, lines)


def layer_from_file(path: Path, values: Mapping[Any, Any], lines: Mapping[Keys, int]) -> ConfigLayer:
    """Values that all come from one file, some with their lines."""
    origins = {keys: f"{path}, line {lines[keys]}" if keys in lines else str(path) for keys in _all_keys(path, values)}
    return ConfigLayer(dict(values), origins)


def _parse_json5(path: Path, text: str) -> Any:
    import json5

    # json5 reads 100 kB a second, so the depth is found first.
    steps = [1 if each in "[{" else -1 for each in _BRACKETS.findall(text) if each]
    if max(itertools.accumulate(steps), default=0) > MAX_DEPTH:
        raise _too_deep_error(path)
    try:
        return json5.loads(text, allow_duplicate_keys=False) if text.strip() else None
    except ValueError as error:
        problem = str(error).replace("<string>:", "line ")
        remedy = "Remove one of them" if "Duplicate" in problem else "Check the commas, quotes and brackets there"
        raise ConfigError(f"{path}: {problem}. {remedy}.") from error


def _all_keys(path: Path, value: Any, keys: Keys = ()) -> Iterator[Keys]:
    if isinstance(value, dict | list):
        if len(keys) >= MAX_DEPTH:
            raise _too_deep_error(path)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*keys, key)
            yield from _all_keys(path, item, (*keys, key))


def _too_deep_error(path: Path) -> ConfigError:
    return ConfigError(f"{path} nests deeper than the limit of {MAX_DEPTH}. Flatten it.")
