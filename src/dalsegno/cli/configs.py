"""`config`."""

import json as jsonlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dalsegno.cli.tables import table

if TYPE_CHECKING:
    from dalsegno.config.values import Layer


def config(
    file: Path,
    /,
    *overrides: str,
    origins: bool = False,
    lowercase: bool = False,
    flatten: bool = False,
    json: bool = False,
) -> None:
    """Print a config with all that it inherits and the overrides.

    Parameters
    ----------
    file
        A YAML or JSON5 file; or a run or a checkpoint, for the config that belongs to it.
    overrides
        Values, as key=value.
    origins
        Show which file set each value.
    lowercase
        Put all keys in lower case.
    flatten
        Put the keys of all sections side by side.
    json
        Print JSON. NaN and infinity are text there.
    """
    from dalsegno.config import loading, sources
    from dalsegno.config.values import dotted

    layer = _inside(file, lowercase, flatten) or loading.read(file, lowercase=lowercase, flatten=flatten)
    layer, _ = loading.overridden(layer, overrides, has_schema=False)
    rows = [(dotted(keys), value, _origin(layer.origins, keys)) for keys, value in _leaves(layer.values, ())]
    if json:
        shown = {key: {"value": value, "origin": place} for key, value, place in rows} if origins else layer.values
        strict = jsonlib.loads(jsonlib.dumps(shown), parse_constant=lambda word: repr(float(word)))
        print(jsonlib.dumps(strict, indent=2))
    elif origins:
        lines = ((key, place, jsonlib.dumps(value, ensure_ascii=False)) for key, value, place in rows)
        print(table(str(file), ("key", "set by", "value"), lines))
    else:
        print(sources.yaml_text(layer.values), end="")


def _inside(file: Path, lowercase: bool, flatten: bool) -> "Layer | None":
    """The config that an export or a Lightning checkpoint carries."""
    if file.suffix.lower() not in (".safetensors", ".ckpt") or not file.is_file():
        return None
    from dalsegno.config import reshaping, sources
    from dalsegno.config.values import to_plain
    from dalsegno.run.loading import is_ours, load

    if is_ours(file.parent) and file.parent.name.startswith("step-"):
        return None
    layer = sources.layer_of(file, to_plain(load(file).config), {})
    layer = reshaping.lowered(layer) if lowercase else layer
    return (reshaping.flattened(layer) if flatten else layer) if layer.values else None


def _leaves(values: dict[Any, Any], keys: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    for key, value in values.items():
        yield from _leaves(value, (*keys, key)) if isinstance(value, dict) and value else [((*keys, key), value)]


def _origin(origins: dict[tuple[Any, ...], str], keys: tuple[Any, ...]) -> str:
    return next(origins[keys[:length]] for length in range(len(keys), 0, -1) if keys[:length] in origins)
