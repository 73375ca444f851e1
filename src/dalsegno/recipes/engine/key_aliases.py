"""Second names for config keys. Users may type either, and a run always records the first."""

from collections.abc import Mapping
from typing import Any

from dalsegno.config.values import ConfigLayer, Keys, dotted_key
from dalsegno.errors import ConfigError
from dalsegno.recipes.api.config import RecipeConfig

_COMMON_ALIASES = {"num_workers": "workers"}


def aliases_of(config_class: type[RecipeConfig]) -> dict[str, str]:
    """Each alias with its key. The two differ only in their last part."""
    return {**_COMMON_ALIASES, **config_class.key_aliases}


def resolve_key(key: str, aliases: Mapping[str, str]) -> str:
    """The recorded name of a dotted key, which may be an alias or lie under one."""
    resolved = ""
    for part in key.split("."):
        resolved = f"{resolved}.{part}" if resolved else part
        resolved = aliases.get(resolved, resolved)
    return resolved


def resolve_override(override: str, aliases: Mapping[str, str]) -> str:
    """`key=value` with the key's recorded name."""
    key, equals, value = override.partition("=")
    typed = key.strip().removeprefix("+")
    resolved = resolve_key(typed, aliases)
    return override if resolved == typed else f"{resolved}{equals}{value}"


def resolve_layer(layer: ConfigLayer, aliases: Mapping[str, str]) -> ConfigLayer:
    """The same values under their recorded names. One that is given under both names is refused."""

    def resolve_keys(keys: Keys) -> Keys:
        resolved: Keys = ()
        for part in keys:
            target = aliases.get(dotted_key((*resolved, part)))
            resolved = (*resolved, target.rpartition(".")[2] if target else part)
        return resolved

    def resolve_values(values: dict[Any, Any], parents: Keys) -> dict[Any, Any]:
        result = {}
        for key, value in values.items():
            keys = (*parents, key)
            name = resolve_keys(keys)[-1]
            if name != key and name in values:
                place = layer.origins.get(keys, "The config")
                raise ConfigError(
                    f"{place}: '{dotted_key(keys)}' is another name for '{dotted_key((*parents, name))}', "
                    "which is set too. Remove one of them."
                )
            result[name] = resolve_values(value, keys) if isinstance(value, dict) else value
        return result

    origins = {resolve_keys(keys): origin for keys, origin in layer.origins.items()}
    return ConfigLayer(resolve_values(layer.values, ()), origins)
