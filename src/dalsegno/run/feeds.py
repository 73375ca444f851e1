"""Where a loop's batches come from, and how each kind of loader gets back to its place."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, IterableDataset

from dalsegno import seeding
from dalsegno.errors import ConfigError, DataError
from dalsegno.ranks import Ranks
from dalsegno.run.fingerprints import digest


@dataclasses.dataclass
class Position:
    """How far the loop has come through its data. `items` counts what this epoch has given, over all ranks."""

    epoch: int = 1
    batches: int = 0
    items: int = 0
    ended: bool = False
    indices: list[Any] | None = None


class Fetched(NamedTuple):
    """A batch, and the position that it leaves."""

    batch: Any
    position: Position


class Feed:
    """Any iterable. To resume, it is read again from the start of the epoch up to its place.

    Attributes:
        method: How it resumes, for the record.
        state: The loader's own state as of the last batch given, if it has any.
        spent: There will be no further epoch.
        is_dealt: All ranks take turns at the same batches, so their epochs end together.
    """

    method = "replay"
    is_dealt = False

    def __init__(self, loader: Any, seed: int, rank: int, warn: Callable[[str], None]) -> None:
        if not isinstance(loader, Iterable) and not hasattr(loader, "__getitem__"):
            raise ConfigError(
                f"run.steps takes a DataLoader or another iterable, not {loader!r}. To count steps, write until=..."
            )
        self.state: Any = None
        self.spent = False
        self._loader: Any = loader
        self._seed, self._rank, self._warn = seed, rank, warn

    def share(self, ranks: Ranks) -> None:
        """Before the first batch, settle with the other ranks how the data is divided."""

    def identity(self, batch: Any, indices: list[Any] | None) -> Any:
        """What would be equal on ranks that train on the same batch."""
        return digest(batch)

    def facts(self) -> dict[str, Any]:
        """What must stay the same for a resume to be exact."""
        return {"batches per epoch": self.length(), "workers": getattr(self._loader, "num_workers", None)}

    def doubts(self) -> list[str]:
        """Why no resume of this loader can be exact."""
        lasting = getattr(self._loader, "persistent_workers", False)
        return [f"the persistent workers of a {type(self._loader).__name__} start new random streams"] * lasting

    def length(self) -> int | None:
        """Batches in an epoch, if the loader tells."""
        try:
            return len(self._loader) if isinstance(self._loader, Sized) else None
        except (TypeError, NotImplementedError):
            return None

    def after(self, position: Position) -> Generator[Fetched, None, None]:
        """Every batch that follows `position`, epoch after epoch."""
        self._restore(position)
        if position.ended:
            position = Position(position.epoch + 1)
        while True:
            empty = not position.batches
            for fetched in self._epoch(position):
                empty = False
                yield fetched
            if empty:
                raise DataError(self._why_empty(position.epoch))
            position = Position(position.epoch + 1)

    def close(self) -> None:
        """Let go of worker processes."""

    def _restore(self, position: Position) -> None:
        if position.batches and not position.ended:
            self._warn(
                f"A {type(self._loader).__name__} cannot skip, so {position.batches:,} batches are read again to find "
                "the place. A DataLoader over a map-style data set, or a loader with state_dict(), resumes at once."
            )

    def _skipped(self, position: Position) -> int:
        return position.batches

    def _epoch(self, start: Position) -> Iterator[Fetched]:
        """The rest of an epoch. One batch may be read ahead, to know which is the last."""
        epoch, skipped = start.epoch, self._skipped(start)
        seeding.reseed(self._seed, "epoch", epoch, self._rank)
        announce_epoch(
            epoch, self._loader, getattr(self._loader, "dataset", None), getattr(self._loader, "sampler", None)
        )
        if hasattr(self._loader, "_num_iter_calls"):  # Fabric's loader counts the epochs itself, from 0.
            self._loader._num_iter_calls = epoch - 1
        iterator, end = self._begin(epoch), object()
        # Accelerate's loaders tell their last batch to the loop, so a loader whose length is sure is not read ahead.
        sure = isinstance(self._loader, DataLoader) and not isinstance(self._loader.dataset, IterableDataset)
        length = self.length() if sure and self.method == "replay" else None

        def fetch(number: int) -> Any:
            seeding.reseed(self._seed, "fetch", epoch, number, self._rank)
            return next(iterator, end)

        for number in range(skipped):
            if fetch(number) is end:
                break
        batch = fetch(start.batches)
        for count in itertools.count(start.batches + 1):
            if batch is end:
                return
            if length is not None:
                yield Fetched(batch, Position(epoch, count, ended=count == length))
                batch = fetch(count)
                continue
            self._remember()
            following = fetch(count)
            if following is end:
                self._remember()
                self.spent = isinstance(self._loader, Iterator) and iterator is self._loader and self.state is None
            yield Fetched(batch, Position(epoch, count, ended=following is end))
            batch = following

    def _begin(self, epoch: int) -> Iterator[Any]:
        for name in ("generator", "synchronized_generator"):  # The second shuffles a loader of Accelerate's.
            if isinstance(generator := getattr(self._loader, name, None), torch.Generator):
                generator.manual_seed(seeding.derive(self._seed, name, epoch)[0])
        iterator: Iterator[Any] = iter(self._loader)
        return iterator

    def _remember(self) -> None:
        pass

    def _why_empty(self, epoch: int) -> str:
        if isinstance(self._loader, Iterator) and epoch > 1:
            return (
                "The iterator has run out before the last step. Pass a loader that can be read again, or lower until=."
            )
        return f"The loader gave no batch in epoch {epoch}. Check that it has data, and can be read more than once."


class StatefulFeed(Feed):
    """A loader with `state_dict` and `load_state_dict`, which finds its place by itself."""

    method = "state_dict"

    def doubts(self) -> list[str]:
        if not getattr(self._loader, "num_workers", 0):
            return []
        return [
            f"the workers of a {type(self._loader).__name__} start new random streams, if its data set draws from any"
        ]

    def _begin(self, epoch: int) -> Iterator[Any]:
        try:
            iterator: Iterator[Any] = iter(self._loader)
        except (AssertionError, KeyError) as error:
            if not self._restored:
                raise
            raise DataError(
                f"The {type(self._loader).__name__} refuses its stored state ({error}). Build it as before, with "
                "the same number of workers; a plain DataLoader can change that."
            ) from error
        return iterator

    def _restore(self, position: Position) -> None:
        self._restored = self.state is not None
        if self._restored:
            self._loader.load_state_dict(self.state)
        else:
            super()._restore(position)

    def _skipped(self, position: Position) -> int:
        return 0 if self._restored else position.batches

    def _remember(self) -> None:
        self.state = copy.deepcopy(self._loader.state_dict())


def announce_epoch(epoch: int, *objects: Any) -> None:
    """Call `set_epoch` on those that have it, once each."""
    for each in {id(each): each for each in objects}.values():
        if callable(getattr(each, "set_epoch", None)):
            each.set_epoch(epoch)
