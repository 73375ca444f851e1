"""The interface that the loop reads batches through, whatever kind of loader the script gave it."""

import abc
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from typing import Any, ClassVar, NamedTuple

from dalsegno.distributed import RankGroup
from dalsegno.errors import ConfigError, DataError
from dalsegno.run.loaders.position import DataPosition
from dalsegno.state.fingerprints import digest


class PositionedBatch(NamedTuple):
    """A batch, with the position in the data just after it."""

    batch: Any
    position: DataPosition


class ResumableLoader(abc.ABC):
    """A wrapper around the script's loader that can continue from a stored position.

    Attributes:
        method: The stored name of the way in which it resumes.
        state: The loader's own state as of the last batch given, if it has any.
        exhausted: There will be no further epoch.
        sharded_by_run: The ranks take turns at one sequence of batches, so their epochs end together.
        found_other_batch: The batch at the stored position did not have the stored fingerprint.
    """

    method: ClassVar[str]

    def __init__(self, loader: Any, seed: int, ranks: RankGroup, warn: Callable[[str], None]) -> None:
        if not isinstance(loader, Iterable) and not hasattr(loader, "__getitem__"):
            raise ConfigError(
                f"run.steps takes a DataLoader or another iterable, not {loader!r}. To count steps, write until=..."
            )
        self.state: Any = None
        self.exhausted = False
        self.sharded_by_run = False
        self.found_other_batch = False
        self._loader: Any = loader
        self._seed, self._ranks, self._rank, self._warn = seed, ranks, ranks.rank, warn

    def batches_after(self, position: DataPosition) -> Generator[PositionedBatch, None, None]:
        """Every batch that follows `position`, epoch after epoch. Unless that is the start, `seek` it first."""
        if position.ended:
            position = DataPosition(position.epoch + 1)
        while True:
            empty = not position.batches
            for batch in self._iterate_epoch(position):
                empty = False
                yield batch
            if empty:
                raise DataError(self._explain_empty_epoch(position.epoch))
            position = DataPosition(position.epoch + 1)

    def batches_per_epoch(self) -> int | None:
        """This rank's number of batches in an epoch, if the loader tells."""
        try:
            return len(self._loader) if isinstance(self._loader, Sized) else None
        except (TypeError, NotImplementedError):
            return None

    def batch_fingerprint(self, batch: Any, indices: list[Any] | None) -> Any:
        """A value that is equal on ranks that train on the same batch."""
        return digest(batch)

    def inexact_reasons(self) -> list[str]:
        """Why no resume of this loader can be exact."""
        return []

    def explain_other_batch(self) -> str:
        """The reason that the resume is not exact, for when `found_other_batch` is true."""
        return (
            f"the {type(self._loader).__name__} gives other batches than before (it may shuffle with a seed of its "
            "own, or through a buffer that its state leaves out; ds.data.TarShards resumes exactly)"
        )

    def agree_on_sharding(self) -> None:  # noqa: B027
        """Before the first batch, settle `sharded_by_run` with the other ranks."""

    def close(self) -> None:  # noqa: B027
        """Let go of worker processes."""

    @abc.abstractmethod
    def resume_conditions(self) -> dict[str, Any]:
        """What must stay the same about the data for a resume to be exact."""

    @abc.abstractmethod
    def seek(self, position: DataPosition) -> bool:
        """Prepare to continue from a stored position. Returns false if the order up to it is seen to have changed."""

    @abc.abstractmethod
    def _iterate_epoch(self, start: DataPosition) -> Iterator[PositionedBatch]:
        """The rest of the epoch that `start` lies in."""

    @abc.abstractmethod
    def _explain_empty_epoch(self, epoch: int) -> str:
        """The error message for an epoch that gave no batch."""


def set_epoch(epoch: int, *objects: Any) -> None:
    """Call `set_epoch` on those that have it, once each."""
    for each in {id(each): each for each in objects}.values():
        if callable(getattr(each, "set_epoch", None)):
            each.set_epoch(epoch)
