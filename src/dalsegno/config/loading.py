"""`load_config`: files, then overrides, then the schema."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar, overload

from dalsegno.config import key_transforms, sources
from dalsegno.config import overrides as overriding
from dalsegno.config.values import Config, ConfigLayer, Keys, freeze
from dalsegno.errors import ConfigError
from dalsegno.files import StrPath

T = TypeVar("T")

_CHECKPOINT = re.compile(r".*\.(pth?|ckpt|pkg|tar|bin|safetensors)|(g|do)_\d+")


@overload
def load_config(
    path: StrPath, overrides: Iterable[str] = (), *, schema: None = None, lowercase: bool = False, flatten: bool = False
) -> Config: ...
@overload
def load_config(
    path: StrPath, overrides: Iterable[str] = (), *, schema: type[T], lowercase: bool = False, flatten: bool = False
) -> T: ...
def load_config(
    path: StrPath,
    overrides: Iterable[str] = (),
    *,
    schema: type[Any] | None = None,
    lowercase: bool = False,
    flatten: bool = False,
) -> Any:
    """Read a YAML or JSON5 file, merged over the files that its `base_config` key names. No code in it is executed.

    Args:
        path: The file. A run's folder or a checkpoint stands for the config that was saved with it.
        overrides: Values to change, such as `["optim.lr=1e-4"]` from a command line. Each takes the type of the value
            that it replaces. `"+key=value"` adds a key.
        schema: A dataclass or pydantic model. The config is checked against it, and returned as an instance of it.
            Without a schema, the result is a `Config`.
        lowercase: Whether to put all keys in lower case before the files are merged. A collision is an error.
        flatten: Whether to move the keys of all sections to the top level, before the overrides. A later section wins.

    Raises:
        ConfigError: The file or an override is wrong. The message gives the line or key, and the remedy.
    """
    return resolve(read(Path(path).expanduser(), lowercase=lowercase, flatten=flatten), overrides, schema, str(path))


def read(path: Path, *, lowercase: bool, flatten: bool) -> ConfigLayer:
    """The config that `path` is, or has beside it."""
    if path.suffix.lower() == ".safetensors" and path.is_file():
        with path.open("rb") as file:
            if b"dalsegno export" in file.read(128):
                raise ConfigError(f"{path} is an export, which has its config inside. Take dalsegno.load(path).config.")
    if path.is_dir() or (_CHECKPOINT.fullmatch(path.name.lower()) and path.exists()):
        if not (config_path := sources.find_config_near(path)):
            raise ConfigError(f"{path} has no config.yaml, config.json or args.json with it. Name the config's file.")
        path = config_path
    layer = sources.read(path, lowercase=lowercase)
    return key_transforms.flatten_sections(layer) if flatten else layer


def apply_overrides(
    layer: ConfigLayer, overrides: Iterable[str], *, has_schema: bool
) -> tuple[ConfigLayer, dict[Keys, str]]:
    """The data with its overrides, and the text that each was typed as."""
    values, origins = layer.values, dict(layer.origins)
    override_texts: dict[Keys, str] = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        values, keys, text = overriding.apply(values, override, has_schema=has_schema)
        override_texts[keys] = text
        origins = {origin_keys: origin for origin_keys, origin in origins.items() if origin_keys[: len(keys)] != keys}
        for length in range(1, len(keys) + 1):
            origins.setdefault(keys[:length], f"Override '{override}'")
    return ConfigLayer(values, origins), override_texts


def resolve(layer: ConfigLayer, overrides: Iterable[str], schema: type[Any] | None, source: str) -> Any:
    """Apply overrides and a schema to merged data. `source` is blamed where no single key is."""
    layer, override_texts = apply_overrides(layer, overrides, has_schema=schema is not None)
    if schema is None:
        return freeze(layer.values)
    from dalsegno.config.schema import validate

    return validate(schema, layer, override_texts, source)
