"""The course of one loop: its limits, its batches step by step, and where it stands."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

from dalsegno.errors import ConfigError, whole_number
from dalsegno.ranks import Ranks
from dalsegno.run import rebuilt
from dalsegno.run.feeds import Feed, Position, StatefulFeed


def feed_for(loader: Any, seed: int, ranks: Ranks, warn: Callable[[str], None]) -> Feed:
    """The best way to resume that `loader` allows."""
    if any(kind.__name__ == "tqdm" for kind in type(loader).__mro__):  # The run has a progress bar of its own.
        loader.close()
        loader = loader.iterable
    if rebuilt.can_rebuild(loader):
        return rebuilt.RebuiltFeed(loader, seed, ranks, warn)
    # Accelerate's has the methods whether or not it has state.
    if hasattr(loader, "load_state_dict") and getattr(loader, "use_stateful_dataloader", True):
        return StatefulFeed(loader, seed, ranks.rank, warn)
    return Feed(loader, seed, ranks.rank, warn)


class Course:
    """What `run.steps` was asked for."""

    def __init__(self, feed: Feed | None, start: Position, until: Any, epochs: Any, accumulate: Any) -> None:
        self.until = None if until is None else whole_number(until, "until", least=0)
        self.epochs = None if epochs is None else whole_number(epochs, "epochs", least=0)
        self.accumulate = None if accumulate is None else whole_number(accumulate, "accumulate")
        if feed is None and (epochs is not None or accumulate is not None):
            raise ConfigError("run.steps: epochs= and accumulate= need a loader. Pass one, or count with until=.")
        self.feed, self.position = feed, start
        self.indices: list[Any] | None = None
        self._batches = feed.after(start) if feed else None
        self._ranks: Ranks | None = None
        self._warn: Callable[[str], None] = lambda text: None
        self._compared = self._told = False

    def share(self, ranks: Ranks, earlier: int, warn: Callable[[str], None]) -> None:
        """Before the first step, settle how the data is divided. The run had `earlier` ranks when it was saved."""
        if not self.feed:
            return
        if ranks.size > 1:
            self.feed.share(ranks)
        if earlier != ranks.size:
            scale = 1 if self.feed.is_dealt else earlier / ranks.size  # A loader that shards itself counts its own.
            place = self.position
            self.position = Position(place.epoch, int(place.batches * scale), int(place.items * scale), place.ended)
            self._batches = self.feed.after(self.position)
        self._ranks, self._warn = None if self.feed.is_dealt or ranks.size == 1 else ranks, warn

    def limits(self) -> dict[str, int | None]:
        """For the manifest."""
        return {"until": self.until, "epochs": self.epochs}

    def facts(self) -> dict[str, Any]:
        """What must stay the same about the data for a resume to be exact."""
        return self.feed.facts() | {"loader": self.feed.method, "accumulate": self.accumulate or 1} if self.feed else {}

    def is_over(self, step: int) -> bool:
        """Whether nothing is planned after `step`."""
        if self.until is None and self.epochs is None:
            return bool(self.feed and self.feed.spent)
        epochs_done = self.position.epoch - (not self.position.ended)
        return (self.until is not None and step >= self.until) or (
            self.epochs is not None and epochs_done >= self.epochs
        )

    def is_raised(self, earlier: dict[str, int | None]) -> bool:
        """Whether a limit is raised, lifted, or set for the first time since a run was stopped under `earlier`."""
        pairs = [(earlier[name], limit) for name, limit in self.limits().items()]
        if all(old is None for old, _ in pairs):
            return any(new is not None for _, new in pairs)
        return any(old is not None and (new is None or new > old) for old, new in pairs)

    def planned(self, step: int) -> int | None:
        """The last step, as far as it can be told after `step`."""
        ends = [] if self.until is None else [self.until]
        if self.epochs is not None and self.feed and (length := self.feed.length()):
            size, place = self.accumulate or 1, self.position
            rest = 0 if place.ended else math.ceil(max(length - place.batches, 0) / size)
            ends.append(step + rest + (self.epochs - place.epoch) * math.ceil(length / size))
        return min(ends, default=None)

    def fetch(self, step: int) -> Any:
        """What the loop gets for `step`."""
        if self._batches is None:
            return step
        batches, indices = [], []
        for batch, self.position in itertools.islice(self._batches, self.accumulate or 1):  # noqa: B020
            batches.append(batch)
            indices += self.position.indices or []
            if self._ranks:
                self._keep_in_step(self._ranks, batch)
            if self.position.ended:
                break
        self.indices = None if self.position.indices is None else indices
        return batches if self.accumulate else batches[0]

    def is_past(self) -> bool:
        """Whether the batch just fetched lies beyond the last epoch, whose rest a change of the data has emptied."""
        return self.epochs is not None and self.position.epoch > self.epochs

    def _keep_in_step(self, ranks: Ranks, batch: Any) -> None:
        """An epoch of a loader that shards itself ends on all ranks when it ends on one."""
        assert self.feed and self._batches
        if not self._compared and not ranks.differ(self.feed.identity(batch, self.position.indices)):
            self._warn(
                "All ranks have got the same first batch. The run deals out only a plain DataLoader with one of "
                "PyTorch's stock samplers; any other loader or sampler must shard itself, as DistributedSampler does."
            )
        self._compared = True
        ended, goes_on, past = ranks.any(self.position.ended, not self.position.ended, self.is_past())
        if past:
            self.position = Position(self.position.epoch + (not self.is_past()))
        elif ended and goes_on:
            if not self._told:
                self._warn("The ranks' loaders differ in length, so each epoch leaves out the rest of the longer ones.")
            self._told = True
            while not self.position.ended:  # Read to its end, so that a loader with state stands where it would.
                self.position = next(self._batches).position

    def close(self) -> None:
        """End the loader's workers."""
        if self.feed and self._batches:
            self._batches.close()
            self.feed.close()


def stored(position: Position) -> dict[str, Any]:
    """A position as JSON."""
    return vars(dataclasses.replace(position, indices=rebuilt.recorded(position.indices)))
