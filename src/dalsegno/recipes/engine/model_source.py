"""Opening a run, a checkpoint, an export or another project's model as one recipe's weights."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno.checkpoint import exports
from dalsegno.checkpoint.loaded import Checkpoint
from dalsegno.config.values import to_plain
from dalsegno.errors import CheckpointError, ConfigError
from dalsegno.recipes.api import registry
from dalsegno.recipes.api.config import RecipeConfig
from dalsegno.recipes.api.init_weights import InitWeights
from dalsegno.recipes.api.spec import METADATA, Recipe
from dalsegno.run.loading import default_at, is_native, load_filtered


class ModelSource(NamedTuple):
    """A recipe's model as it was stored.

    Attributes:
        is_native: Whether that recipe trained it. Otherwise it is another project's, and `config` has only the values
            that its file implies.
    """

    checkpoint: Checkpoint
    recipe: str
    config: dict[str, Any]
    weights: Mapping[str, Any]
    metadata: Mapping[str, Any]
    is_native: bool


def open_model(
    path: Path, at: int | str | None = None, *, recipe: str | None = None, discriminators: bool = False
) -> ModelSource:
    """Open a model that belongs to `recipe`, or to any. `at=None` takes the best checkpoint if there is one."""
    checkpoint = load_weights(path, default_at(path) if at is None else at, recipe, discriminators=discriminators)
    model = find_model(checkpoint, recipe)
    if model is None:
        users = f"the {recipe} recipe" if recipe else "a recipe"
        raise CheckpointError(
            f"{path} was trained by a script of its own, and is no model that {users} can use. "
            "Open its weights with dalsegno.load; dalsegno inspect lists them."
        )
    if recipe not in (None, model.recipe):
        raise CheckpointError(
            f"{path} holds a {model.recipe} model, and a {recipe} model is needed. Name one of those."
        )
    return model


def open_init(config: RecipeConfig, info: Callable[[str], None]) -> InitWeights | None:
    """The first weights that a config names, if any."""
    if not config.init:
        return None
    source = open_model(Path(config.init), recipe=config.recipe, discriminators=True)
    return InitWeights(
        weights=source.weights,
        metadata=source.metadata,
        checkpoint=source.checkpoint,
        _skip=config.init_skip,
        _info=info,
        _matched=set(),
    )


def load_weights(path: Path, at: int | str, recipe: str | None = None, *, discriminators: bool = False) -> Checkpoint:
    """A checkpoint without its optimizers. Another project's file of `discriminators` is read only if asked for."""
    if not is_native(path) and not exports.is_export(path):
        for _, candidate in _candidates(recipe):
            if candidate.open_source and (checkpoint := candidate.open_source(str(path))) is not None:
                return checkpoint
    return load_filtered(path, at, lambda name, kind: kind not in ("optimizer", "scheduler"), paired=discriminators)


def find_model(checkpoint: Checkpoint, recipe: str | None = None, *, to_export: bool = False) -> ModelSource | None:
    """The recipe's model in a checkpoint, if it holds one. Another project's is offered to `recipe`, or to all.

    With `to_export`, it is not offered to a recipe whose `export_imported` is false.
    """
    if METADATA in checkpoint and _is_recipe_config(checkpoint.config):
        name = recipe_name_in(checkpoint.config, checkpoint.path)
        weights = checkpoint.get(registry.get_recipe(name).weights)
        if weights is None:
            return None
        config = to_plain(checkpoint.config)
        return ModelSource(checkpoint, name, config, weights, checkpoint[METADATA], is_native=True)
    for name, candidate in _candidates(recipe):
        if to_export and not candidate.export_imported:
            continue
        if candidate.import_checkpoint and (model := candidate.import_checkpoint(checkpoint)):
            config = {"recipe": name, **model.config}
            return ModelSource(checkpoint, name, config, model.weights, model.metadata, is_native=False)
    return None


def recipe_name_in(config: Mapping[str, Any], path: Path) -> str:
    """The registered recipe that a stored config names."""
    name = config.get("recipe")
    if name in registry.recipe_names():
        return str(name)
    if _is_recipe_config(config):
        raise ConfigError(
            f"{path} was trained by the recipe {name!r}, which is not installed here. Install the package that has "
            "it, or open the weights with dalsegno.load."
        )
    raise ConfigError(
        f"{path} was trained by a script of its own, not by a recipe ({', '.join(registry.recipe_names())}). "
        "Run that script again to resume, or open the weights with dalsegno.load."
    )


def _is_recipe_config(config: Mapping[str, Any]) -> bool:
    """A user's own script may well have a key named `recipe`, but hardly all of these."""
    return {"recipe", "preset", "init_skip"} <= config.keys()


def _candidates(name: str | None) -> Iterable[tuple[str, Recipe]]:
    return [(name, registry.get_recipe(name))] if name else registry.all_recipes()
