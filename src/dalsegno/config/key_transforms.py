"""Lower-casing a config's keys, and flattening its sections."""

from typing import Any

from dalsegno.config.values import ConfigLayer, Keys, dotted_key
from dalsegno.errors import ConfigError


def lowercase_keys(layer: ConfigLayer) -> ConfigLayer:
    """Text keys in lower case, at every depth. Two that would become one are refused."""

    def lower(key: Any) -> Any:
        return key.lower() if isinstance(key, str) else key

    def walk(value: Any, keys: Keys) -> Any:
        if isinstance(value, list):
            return [walk(item, (*keys, index)) for index, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        spellings: dict[Any, Any] = {}
        for key in value:
            if (first := spellings.setdefault(lower(key), key)) != key:
                raise ConfigError(
                    f"{layer.origins[*keys, key]}: '{dotted_key((*keys, first))}' and '{dotted_key((*keys, key))}' "
                    "are one key in lower case. Rename or remove one of them."
                )
        return {lower(key): walk(item, (*keys, key)) for key, item in value.items()}

    return ConfigLayer(
        walk(layer.values, ()), {tuple(map(lower, keys)): origin for keys, origin in layer.origins.items()}
    )


def flatten_sections(layer: ConfigLayer) -> ConfigLayer:
    """The keys of all sections side by side, with those outside any section. A later one wins."""
    values: dict[Any, Any] = {}
    source_keys: dict[Any, Keys] = {}
    for name, section in layer.values.items():
        entries = section if isinstance(section, dict) else {name: section}
        values |= entries
        source_keys |= {key: (name, key) if entries is section else (name,) for key in entries}
    kept = set(source_keys.values())
    origins = {
        keys[depth - 1 :]: origin for keys, origin in layer.origins.items() for depth in (1, 2) if keys[:depth] in kept
    }
    return ConfigLayer(values, origins)
