"""`config`."""

import json as jsonlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dalsegno.cli.tables import format_table
from dalsegno.terminal import echo

if TYPE_CHECKING:
    from dalsegno.config.values import ConfigLayer


def config(
    file: Path,
    /,
    *overrides: str,
    origins: bool = False,
    lowercase: bool = False,
    flatten: bool = False,
    json: bool = False,
) -> None:
    """Print a config file's final values, after all that it inherits and any overrides.

    Args:
        file: A YAML or JSON5 file. A run or a checkpoint stands for the config that was saved with it.
        overrides: Values to change, each as key=value.
        origins: Show which file and line set each value.
        lowercase: Put all keys in lower case.
        flatten: Move the keys of all sections to the top level.
        json: Print the result as JSON, with NaN and infinity as text.
    """
    from dalsegno.config import loading, sources
    from dalsegno.config.values import dotted_key

    layer = _embedded_config(file, lowercase=lowercase, flatten=flatten)
    if layer is None:
        layer = loading.read(file, lowercase=lowercase, flatten=flatten)
    layer, _ = loading.apply_overrides(layer, overrides, has_schema=False)
    rows = [(dotted_key(keys), value, _origin_of(layer.origins, keys)) for keys, value in _leaves(layer.values, ())]
    if json:
        shown = {key: {"value": value, "origin": place} for key, value, place in rows} if origins else layer.values
        strict = jsonlib.loads(jsonlib.dumps(shown), parse_constant=lambda word: repr(float(word)))
        echo(jsonlib.dumps(strict, indent=2))
    elif origins:
        lines = ((key, place, jsonlib.dumps(value, ensure_ascii=False)) for key, value, place in rows)
        echo(format_table(str(file), ("key", "set by", "value"), lines))
    else:
        echo(sources.yaml_text(layer.values), end="")


def _embedded_config(file: Path, *, lowercase: bool, flatten: bool) -> "ConfigLayer | None":
    """The config that an export or a Lightning checkpoint carries."""
    if file.suffix.lower() not in (".safetensors", ".ckpt") or not file.is_file():
        return None
    from dalsegno.config import key_transforms, sources
    from dalsegno.config.values import to_plain
    from dalsegno.run.loading import is_native, load

    if is_native(file.parent) and file.parent.name.startswith("step-"):
        return None
    layer = sources.layer_from_file(file, to_plain(load(file).config), {})
    if not layer.values:
        return None
    if lowercase:
        layer = key_transforms.lowercase_keys(layer)
    return key_transforms.flatten_sections(layer) if flatten else layer


def _leaves(values: dict[Any, Any], keys: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, (*keys, key))
        else:
            yield (*keys, key), value


def _origin_of(origins: dict[tuple[Any, ...], str], keys: tuple[Any, ...]) -> str:
    return next(origins[keys[:length]] for length in range(len(keys), 0, -1) if keys[:length] in origins)
