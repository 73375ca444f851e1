"""Opening a run, a checkpoint, an export or another project's file as one recipe's model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno.checkpoint.contents import Checkpoint
from dalsegno.config.values import to_plain
from dalsegno.errors import CheckpointError
from dalsegno.recipes import recipe
from dalsegno.run.loading import default_choice, load_some


class Opened(NamedTuple):
    """`config` is whole if the model is `ours`, and else has the values that its file implies."""

    checkpoint: Checkpoint
    recipe: str
    ours: bool
    config: dict[str, Any]
    weights: Mapping[str, Any]
    conventions: Mapping[str, Any]


def weights_in(path: Path, at: int | str, *, paired: bool = False) -> Checkpoint:
    """A checkpoint without the optimisers, and unless `paired` without a discriminator's file."""
    return load_some(path, at, lambda name, kind: kind not in ("optimizer", "scheduler"), paired=paired)


def opened(path: Path, at: int | str | None = None, wanted: str | None = None, *, paired: bool = False) -> Opened:
    """`at=None` takes the best checkpoint if there is one. `wanted` is the recipe that it must belong to."""
    checkpoint = weights_in(path, default_choice(path) if at is None else at, paired=paired)
    if not (model := as_model(checkpoint, wanted)):
        raise CheckpointError(
            f"{path} was trained by a script of its own, and is no model that the {wanted or 'built-in'} recipe"
            f"{'' if wanted else 's'} can use. Open its weights with dalsegno.load; dalsegno inspect lists them."
        )
    if wanted not in (None, model.recipe):
        raise CheckpointError(
            f"{path} holds a {model.recipe} model, and a {wanted} model is needed. Name one of those."
        )
    return model


def as_model(checkpoint: Checkpoint, wanted: str | None = None) -> Opened | None:
    """The recipe's model in a checkpoint, if it holds one. Another project's is offered to `wanted`, or to all."""
    if (name := checkpoint.config.get("recipe")) in recipe.NAMES and "conventions" in checkpoint:
        if (weights := checkpoint.get(recipe.named(name).weights)) is None:
            return None
        return Opened(checkpoint, name, True, to_plain(checkpoint.config), weights, checkpoint["conventions"])
    for name in [wanted] if wanted else recipe.NAMES:
        if foreign := recipe.named(name).recognise(checkpoint):
            config = {"recipe": name, "preset": "base", **foreign.config}
            return Opened(checkpoint, name, False, config, foreign.weights, foreign.conventions)
    return None
