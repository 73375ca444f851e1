"""`import_object`: the one call by which a name in a config becomes code."""

import pkgutil
from typing import Any

from dalsegno.errors import ConfigError


def import_object(path: str, default_module: str | None = None) -> Any:
    """Import and return the class, function or other object that a name in a config stands for.

    Importing runs the module's code, so pass only names that you trust. No other part of dalsegno calls this.

    Args:
        path: The object's dotted path, such as `"torch.optim.AdamW"` or `"models.Codec.from_config"`.
        default_module: The module in which to look for a name that has no dots.
    """
    if "." not in path and ":" not in path:
        if not default_module:
            raise ConfigError(f"'{path}' names no module. Write its whole path, or pass default_module=.")
        path = f"{default_module}.{path}"
    try:
        # Found one module at a time, so that a module which fails to import is not taken for a missing name.
        parts = path.replace(":", ".").split(".")
        target = pkgutil.resolve_name(parts[0])
        for count, part in enumerate(parts[1:], 2):
            is_inside = hasattr(target, part) or not hasattr(target, "__path__")
            target = getattr(target, part) if is_inside else pkgutil.resolve_name(f"{'.'.join(parts[:count])}:")
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"'{path}' cannot be imported: {error}. Check the name, and what is installed.") from error
    return target
