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
    at: str
    ours: bool
    config: dict[str, Any]
    weights: Mapping[str, Any]
    conventions: Mapping[str, Any]


def opened(path: Path, at: int | str | None = None, wanted: str | None = None) -> Opened:
    """`at=None` takes the best checkpoint if there is one. `wanted` is the recipe that it must belong to."""
    at = default_choice(path) if at is None else at
    checkpoint = load_some(path, at, lambda name, kind: kind not in ("optimizer", "scheduler"))
    if (name := checkpoint.config.get("recipe")) in recipe.NAMES and "conventions" in checkpoint:
        if wanted not in (None, name):
            raise CheckpointError(f"{path} holds a {name} model, and a {wanted} model is needed. Name one of those.")
        weights = checkpoint[recipe.named(name).weights]
        return Opened(checkpoint, str(at), True, to_plain(checkpoint.config), weights, checkpoint["conventions"])
    for name in [wanted] if wanted else recipe.NAMES:
        if foreign := recipe.named(name).recognise(checkpoint):
            config = {"recipe": name, "preset": "base", **foreign.config}
            return Opened(checkpoint, str(at), False, config, foreign.weights, foreign.conventions)
    raise CheckpointError(
        f"{path} was trained by a script of its own, and is no model that the {wanted or 'built-in'} recipe"
        f"{'' if wanted else 's'} can use. Open its weights with dalsegno.load; dalsegno inspect lists them."
    )
