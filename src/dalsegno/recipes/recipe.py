"""What a recipe provides, and finding one by name."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import torch
from torch.utils.data import Dataset

from dalsegno.data.clips import Clip
from dalsegno.errors import ConfigError, suggest
from dalsegno.recipes.settings import RecipeConfig
from dalsegno.recipes.updates import Updates

NAMES = ("vocoder",)


class Trainer(Protocol):
    """A recipe's models, optimisers and data.

    Attributes:
        tracked: What the run saves.
        phases: The first step of each part of training that runs different code. Each is rehearsed.
    """

    tracked: dict[str, Any]
    phases: list[int]

    @property
    def dataset(self) -> Dataset[Any]:
        """The training items."""

    def clip(self, index: int) -> Clip:
        """The clip behind an item of the data set."""

    def step(self, batch: Any, step: int) -> Mapping[str, Any]:
        """Train on a batch, and return what to log."""

    def validate(self, step: int) -> Mapping[str, Any]:
        """Held-out figures and samples, to log under `val/`."""


class Model(Protocol):
    """A trained model, ready for use."""

    def generate(self, source: str, out: Path) -> Sequence[Path]:
        """Write what the model makes of `source`, and return the files."""

    def evaluate(self, clips: Sequence[Clip]) -> dict[str, Any]:
        """Figures of quality."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """`best` is lowest at the best checkpoint. `weights` is the tracked name whose state `model` takes."""

    config: type[RecipeConfig]
    trainer: Callable[[Any, Sequence[Clip], Sequence[Clip], Updates], Trainer]
    model: Callable[[Any, Mapping[str, Any], torch.device], Model]
    sample_rate: Callable[[Any], int]
    needs_text: bool
    best: str
    weights: str


def named(name: object) -> Recipe:
    """Only this recipe is imported."""
    if name not in NAMES:
        raise ConfigError(f"There is no recipe named '{name}'. {suggest(name, NAMES)}")
    recipe: Recipe = importlib.import_module(f"dalsegno.recipes.{name}").RECIPE
    return recipe
