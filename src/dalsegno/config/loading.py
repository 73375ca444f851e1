"""`load_config`: files, then overrides, then the schema."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar, overload

from dalsegno.config import overrides as overriding
from dalsegno.config import sources
from dalsegno.config.values import Config, Keys, freeze
from dalsegno.files import StrPath

T = TypeVar("T")


@overload
def load_config(path: StrPath, overrides: Iterable[str] = (), *, schema: None = None) -> Config: ...
@overload
def load_config(path: StrPath, overrides: Iterable[str] = (), *, schema: type[T]) -> T: ...
def load_config(path: StrPath, overrides: Iterable[str] = (), *, schema: type[Any] | None = None) -> Any:
    """Read a YAML or JSON5 file, merged over the files that its `base_config` names. No code in it runs.

    Args:
        overrides: `"optim.lr=1e-4"` and the like. Each takes the type of the value that it replaces, and
            a literal key with dots is matched first. `"+key=value"` adds a key.
        schema: A dataclass or pydantic model to check against and to return an instance of. Without
            one, the result is a read-only mapping with attribute access.

    Raises:
        ConfigError: With the file, the line or key, and the remedy.
    """
    return resolve(sources.read(Path(path)), overrides, schema, str(path))


def resolve(layer: sources.Layer, overrides: Iterable[str], schema: type[Any] | None, source: str) -> Any:
    """Apply overrides and a schema to merged data. `source` is blamed where no single key is."""
    values, origins = layer.values, dict(layer.origins)
    typed: dict[Keys, str] = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        values, keys, typed_value = overriding.apply(values, override, has_schema=schema is not None)
        typed[keys] = typed_value
        origins = {place: origin for place, origin in origins.items() if place[: len(keys)] != keys}
        for length in range(1, len(keys) + 1):
            origins.setdefault(keys[:length], f"Override '{override}'")
    if schema is None:
        return freeze(values)
    from dalsegno.config.schema import validate

    return validate(schema, sources.Layer(values, origins), typed, source)
