"""A recipe's config, from a preset, a file and the command line, or from a run's folder."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dalsegno.config import sources
from dalsegno.config.loading import resolve
from dalsegno.config.values import Layer, to_plain
from dalsegno.errors import CheckpointError, ConfigError, suggest
from dalsegno.recipes import opening, recipe
from dalsegno.recipes.presets import PRESETS
from dalsegno.recipes.settings import RecipeConfig
from dalsegno.run import folder

PATHS = ("data", "val_data", "init")


def for_training(name: str, file: Path | None, overrides: Sequence[str], **options: Any) -> RecipeConfig:
    """In rising priority: the preset, the `init` model's shape, the file, the `options` given, the overrides."""
    kind = recipe.named(name)
    if options.get("preset") not in (None, *PRESETS):
        raise ConfigError(f"There is no preset named '{options['preset']}'. {suggest(options['preset'], PRESETS)}")
    defaults, layer = Layer({"recipe": name, "preset": "small"}, {}), Layer({}, {})
    if file is not None:
        own = sources.read(file)
        # A path in a file is relative to that file, and one on the command line to where it is typed.
        for *sections, key in (each.split(".") for each in (*PATHS, *kind.files)):
            values: Any = own.values
            for section in sections:
                values = values.get(section) if isinstance(values, dict) else None
            if isinstance(values, dict) and isinstance(values.get(key), str):
                path = file.parent / os.path.expanduser(values[key])
                if key in PATHS or os.path.exists(path):  # The others may hold text instead.
                    values[key] = str(path)
        layer = layer.under(own)
    layer = layer.under(Layer({key: str(value) for key, value in options.items() if value is not None}, {}))
    typed = [each.partition("=")[2] for each in overrides if each.startswith("init=")]
    if (init := [layer.values.get("init"), *typed][-1]) and init != "null":
        defaults = defaults.under(_shape_of(Path(str(init)).expanduser(), name))
    return _resolved(name, defaults.under(layer), overrides, str(file or f"The {name} config"))


def _shape_of(init: Path, name: str) -> Layer:
    found = opening.opened(init, wanted=name)
    keys = ("preset", *recipe.named(name).inherited) if found.ours else found.config
    return Layer({key: found.config[key] for key in keys}, {(key,): f"--init {init}" for key in keys})


def of_run(path: Path, overrides: Sequence[str]) -> RecipeConfig:
    """The config in a recipe run's folder, with overrides."""
    if not (path / folder.CONFIG).is_file() or not folder.is_run(path):
        raise CheckpointError(f"{path} is not a run's folder. Name the folder that was given to train as --out.")
    layer = sources.read(path / folder.CONFIG)
    return _resolved(_recipe_of(layer.values, path), layer, overrides, str(path / folder.CONFIG))


def of_checkpoint(config: Any, path: Path) -> RecipeConfig:
    """The config that a checkpoint carries."""
    return _resolved(_recipe_of(config, path), Layer(to_plain(config), {}), (), str(path))


def _recipe_of(values: dict[str, Any], path: Path) -> str:
    if values.get("recipe") not in recipe.NAMES:
        raise ConfigError(
            f"{path} was trained by a script of its own, not by a recipe ({', '.join(recipe.NAMES)}). "
            "Run that script again to go on, or open the weights with dalsegno.load."
        )
    return str(values["recipe"])


def _resolved(name: str, layer: Layer, overrides: Sequence[str], source: str) -> RecipeConfig:
    config: RecipeConfig = resolve(layer, overrides, recipe.named(name).config, source)
    if config.recipe != name:
        raise ConfigError(f"{source} is for the recipe '{config.recipe}', not '{name}'. Remove its 'recipe' key.")
    paths = {key: value for key in PATHS if (value := getattr(config, key)) is not None}
    # `data=null` arrives as text when it replaces a path.
    return config.model_copy(
        update={
            key: None if value == "null" else os.path.abspath(os.path.expanduser(value)) for key, value in paths.items()
        }
    )
