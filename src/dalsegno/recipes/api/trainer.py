"""`Trainer`, the part of a recipe that learns, and the `TrainContext` that the engine hands it."""

import abc
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import Dataset, Sampler

from dalsegno.data.clips import Clip
from dalsegno.errors import ConfigError
from dalsegno.recipes.api.init_weights import InitWeights
from dalsegno.recipes.api.optimizer_step import OptimizerStep


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainContext:
    """What the engine gives a trainer: the data, the device, and the way to update weights. Only the engine makes one.

    Attributes:
        clips: The training clips.
        held_out: The validation clips.
        device: Where the models and batches belong.
        metadata: What `Recipe.fit_metadata` found at the run's first launch. A resumed run has the stored result,
            whatever has been added to the data since.
        init: The checkpoint of `--init`, at the run's first launch only.
        cache: A folder for a `FeatureCache`, which lasts as long as the run.
        info: Prints a notice, and writes it to the run's log.
    """

    clips: Sequence[Clip]
    held_out: Sequence[Clip]
    device: torch.device
    metadata: Mapping[str, Any]
    init: InitWeights | None
    cache: Path
    info: Callable[[str], None]
    _optimizer_step: OptimizerStep

    def autocast(self) -> torch.autocast:
        """Return the context manager for forward passes, which applies the config's `precision`."""
        return self._optimizer_step.autocast()

    def backward_and_step(
        self,
        losses: Mapping[str, Tensor],
        optimizer: Optimizer,
        scheduler: LRScheduler | None = None,
        *,
        max_norm: float = math.inf,
    ) -> bool:
        """Backpropagate the sum of the named losses to the optimizer's parameters alone, and update those.

        It scales the loss, accumulates gradients, averages them over all ranks and clips their norm to `max_norm`.

        Args:
            losses: Each term of the loss under its name, by which it is reported if it is not finite.
            optimizer: The optimizer to step.
            scheduler: A learning-rate scheduler to step after each update.
            max_norm: The largest norm that the gradients may have together.

        Returns:
            Whether the weights changed. They do not while gradients accumulate, or if one is not finite.
        """
        return self._optimizer_step.backward_and_step(losses, optimizer, scheduler, max_norm)


class Trainer(abc.ABC):
    """The base class of a recipe's training code: its models, optimizers and data set, one step and one validation.

    Attributes:
        tracked: What the run saves and restores, by name, as for `Run.track`.
        dataset: The training items, as a map-style data set.
        batch_sampler: Chooses the batches. Without one, they are `batch_size` shuffled items.
        collate_fn: Joins items into a batch, in place of PyTorch's default.
        phase_starts: The first step of each phase of training that runs different code. The dry run tries each.
        fixed_shapes: Whether all training batches have the same shape. If so, steps run with `cudnn.benchmark`,
            unless the run is deterministic.
    """

    tracked: dict[str, Any]
    dataset: Dataset[Any]
    batch_sampler: Sampler[list[int]] | None = None
    collate_fn: Callable[[list[Any]], Any] | None = None
    phase_starts: Sequence[int] = (1,)
    fixed_shapes: bool = False

    @abc.abstractmethod
    def training_step(self, batch: Any, step: int) -> Mapping[str, Any]:
        """Train on a batch, and return the values to log. With `accumulate`, it is called for each batch of a step.

        Args:
            batch: A batch of the data set's items, on the CPU.
            step: The current step, counted from 1.
        """

    @abc.abstractmethod
    def validate(self, step: int) -> Mapping[str, Any]:
        """Return held-out metrics and samples, to log under `val/`. Only rank 0 runs it, so it must change no state.

        Args:
            step: The number of steps trained so far.
        """

    def on_validation_end(self, metrics: Mapping[str, float], step: int) -> str | None:
        """Act on the numbers from `validate`, on every rank. To stop early, return the reason.

        It follows only the validations at multiples of `validate_every`, so extending a run changes nothing.

        Args:
            metrics: The numbers of this validation, by name.
            step: The number of steps trained so far.
        """
        return None

    def init_weights(self, init: InitWeights) -> None:
        """Take the first weights from `--init`. By default they go to the only tracked module.

        Args:
            init: The model that `--init` names.
        """
        modules = {name: value for name, value in self.tracked.items() if isinstance(value, nn.Module)}
        if len(modules) != 1:
            raise ConfigError(
                f"--init does not know which of {type(self).__name__}'s {len(modules)} modules to load. "
                "Leave it out, or give that class an init_weights method."
            )
        name, module = modules.popitem()
        init.load(name, module, init.weights)

    def clip(self, index: int) -> Clip | None:
        """Return an item's clip, to name when its batch goes wrong. By default the data set's `clip` method is asked.

        Args:
            index: The item's index in `dataset`.
        """
        find_clip = getattr(self.dataset, "clip", None)
        return find_clip(index) if find_clip else None
