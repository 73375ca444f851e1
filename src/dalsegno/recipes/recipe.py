"""What a recipe provides, and finding one by name."""

import abc
import dataclasses
import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from torch.utils.data import Dataset, Sampler

from dalsegno.checkpoint.contents import Checkpoint
from dalsegno.data import synthetic
from dalsegno.data.clips import Clip, Problem
from dalsegno.errors import ConfigError, suggest
from dalsegno.recipes.settings import RecipeConfig
from dalsegno.recipes.starting import Init
from dalsegno.recipes.updates import Updates

NAMES = ("vocoder", "tts", "codec", "voice", "motion")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setup:
    """What a trainer is built from.

    Attributes:
        conventions: What `Recipe.survey` found at the run's first start. A resumed run has the stored ones, whatever
            has been added to the data since.
        cache: A folder for a `FeatureCache`.
        tell: Prints and files a notice.
    """

    clips: Sequence[Clip]
    held_out: Sequence[Clip]
    updates: Updates
    conventions: Mapping[str, Any]
    cache: Path
    tell: Callable[[str], None]


class Trainer(abc.ABC):
    """A recipe's models, optimisers and data.

    Attributes:
        tracked: What the run saves.
        dataset: The training items.
        batches: A batch sampler. Without one, batches are `batch_size` shuffled items.
        collate: In place of PyTorch's default.
        phases: The first step of each part of training that runs different code. Each is rehearsed.
    """

    tracked: dict[str, Any]
    dataset: Dataset[Any]
    batches: Sampler[list[int]] | None = None
    collate: Callable[[list[Any]], Any] | None = None
    phases: Sequence[int] = (1,)

    @abc.abstractmethod
    def clip(self, index: int) -> Clip:
        """The clip behind an item of the data set."""

    @abc.abstractmethod
    def start_from(self, init: Init) -> None:
        """Take first weights from `--init`. Averages of the modules then start from them too."""

    @abc.abstractmethod
    def step(self, batch: Any, step: int) -> Mapping[str, Any]:
        """Train on a batch, and return what to log."""

    @abc.abstractmethod
    def validate(self, step: int) -> Mapping[str, Any]:
        """Held-out figures and samples, to log under `val/`. Only the primary rank runs it, so it changes no state."""

    def validated(self, figures: Mapping[str, float], step: int) -> str | None:
        """Act on the numbers from `validate`, on every rank. A result is the reason to stop early.

        It follows only the validations at multiples of `validate_every`, so extending a run changes nothing.
        """
        return None


class Model(Protocol):
    """A trained model, ready for use.

    Its methods' keyword-only parameters are the command line's options for this recipe: `vocoder` (an opened
    `voicing.Vocoder`), `speaker`, `transpose`, `kbps`, `temperature`, `seed`, `lexicon` and `whisper`. Others are
    refused.
    """

    def generate(self, source: str, out: Path) -> Sequence[Path]:
        """Write what the model makes of `source`, and return the files."""

    def evaluate(self, clips: Sequence[Clip]) -> dict[str, Any]:
        """Figures of quality, as plain data. A list of mappings is printed as a table."""


class Foreign(NamedTuple):
    """Another project's checkpoint in a recipe's terms.

    Attributes:
        config: The values that it implies, to put over the `base` preset.
        weights: Under the names of the recipe's model. Wrappers and the spelling of weight norm do not matter.
    """

    config: dict[str, Any]
    weights: Mapping[str, Any]
    conventions: dict[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """The parts of a recipe. Each callable takes the recipe's config first, where it takes one.

    Attributes:
        model: From the config, the state tracked as `weights`, the conventions and a device.
        best: The logged name that is lowest at the best checkpoint.
        inherited: The config keys that shape the model, which `--init` takes from our own checkpoints.
        usage: The end of a `generate` command, to show after training.
        survey: Finds in the data what the model cannot be used without: symbols, speakers, a scaler. These
            conventions are plain JSON data, and travel with every checkpoint and export.
        audit: Further problems for `check` and `train`. A clip with an error is dropped.
        corpus: Writes the data that is used without `--data` into a folder, and returns what to read.
        recognise: Gives `None` for a checkpoint that is not this recipe's kind of model.
        onnx: Writes the graph for these weights, and returns what to tell of it.
        free: Further config keys that may differ between starts.
        files: Dotted config keys that may name a file to read, which in a config file is relative to that.
    """

    config: type[RecipeConfig]
    trainer: Callable[[Any, Setup], Trainer]
    model: Callable[[Any, Mapping[str, Any], Mapping[str, Any], torch.device], Model]
    sample_rate: Callable[[Any], int | None]
    needs_text: bool
    best: str
    weights: str
    inherited: tuple[str, ...]
    usage: str = "INPUT --out OUTPUT.wav"
    survey: Callable[[Any, Setup], dict[str, Any]] = lambda config, setup: {}
    audit: Callable[[Any, Sequence[Clip]], Iterable[Problem]] = lambda config, clips: ()
    corpus: Callable[[Path], Path] = synthetic.write
    recognise: Callable[[Checkpoint], Foreign | None] = lambda checkpoint: None
    onnx: Callable[[Any, Mapping[str, Any], Path], str] | None = None
    free: tuple[str, ...] = ()
    files: tuple[str, ...] = ()


def named(name: object) -> Recipe:
    """Only this recipe is imported."""
    if name not in NAMES:
        raise ConfigError(f"There is no recipe named '{name}'. {suggest(name, NAMES)}")
    recipe: Recipe = importlib.import_module(f"dalsegno.recipes.{name}").RECIPE
    return recipe
