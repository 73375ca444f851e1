"""Finding recipes by name. Checkpoints store only that name, so opening one never chooses what is imported."""

import functools
import importlib.metadata
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from dalsegno.errors import ConfigError, format_list, suggest

if TYPE_CHECKING:
    from dalsegno.recipes.api.spec import Recipe

ENTRY_POINT_GROUP = "dalsegno.recipes"

_registered: dict[str, "Recipe"] = {}


def register(name: str, recipe: "Recipe") -> None:
    """Make a recipe known to this process alone, as in a notebook. A package declares an entry point instead.

    Args:
        name: The name to train it by. It may be registered again, but no installed package may have it.
        recipe: The recipe's declaration.
    """
    if name in _entry_points():
        raise ConfigError(f"{package_of(name)} has a recipe named '{name}' already. Register yours under another name.")
    _registered[name] = _require_recipe(recipe, f"What was registered as '{name}'")


def recipe_names() -> list[str]:
    """The names of all registered recipes. None is imported."""
    return sorted({*_entry_points(), *_registered})


def package_of(name: str) -> str:
    """The installed package that provides a recipe."""
    return format_list(entry.dist.name for entry in _entry_points().get(name, ()) if entry.dist) or "this process"


def get_recipe(name: str) -> "Recipe":
    """Import the recipe that is registered under `name`, and no other."""
    if name in _registered:
        return _registered[name]
    entries = _entry_points().get(name)
    if not entries:
        raise ConfigError(f"There is no recipe named '{name}'. {suggest(name, recipe_names())}")
    if len({entry.value for entry in entries}) > 1:
        raise ConfigError(f"Several packages have a recipe named '{name}': {package_of(name)}. Uninstall all but one.")
    try:
        loaded = entries[0].load()
    except Exception as error:  # It is another package's code, and may fail in any way.
        raise ConfigError(
            f"The {name} recipe cannot be imported from {entries[0].value} ({type(error).__name__}: {error}). "
            f"Repair or reinstall {package_of(name)}."
        ) from error
    return _require_recipe(loaded, f"The entry point {entries[0].value} of {package_of(name)}")


def all_recipes() -> Iterator[tuple[str, "Recipe"]]:
    """Import each recipe in turn. A broken one gives a warning, so that it does not take the others with it."""
    for name in recipe_names():
        try:
            yield name, get_recipe(name)
        except ConfigError as error:
            warnings.warn(str(error), stacklevel=1)


@functools.cache
def _entry_points() -> dict[str, list[importlib.metadata.EntryPoint]]:
    found = defaultdict(list)
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        found[entry.name].append(entry)
    return dict(found)


def _require_recipe(value: object, origin: str) -> "Recipe":
    from dalsegno.recipes.api.spec import Recipe

    if not isinstance(value, Recipe):
        raise ConfigError(f"{origin} is a {type(value).__name__}. It must be a dalsegno.recipes.Recipe.")
    return value
