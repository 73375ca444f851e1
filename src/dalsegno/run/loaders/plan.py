"""The plan of one loop: its limits, its batches step by step, and its position in the data."""

import math
import numbers
import random
from collections.abc import Mapping
from typing import Any

from dalsegno import seeding
from dalsegno.errors import ConfigError, require_int
from dalsegno.run.loaders.base import ResumableLoader
from dalsegno.run.loaders.cursor import LoaderCursor
from dalsegno.run.loaders.position import DataPosition

UNNAMED = ""  # The name of a loader that was not given in a mapping.


class StepPlan:
    """The steps that `run.steps` was asked for: their limits, and each one's batches.

    The loop's epochs are those of its first loader.

    Attributes:
        cursors: The loaders by name. There may be none.
        indices: The data set indices of the step that was fetched last. Those of a named loader are `(name, index)`.
    """

    def __init__(
        self, cursors: dict[str, LoaderCursor], seed: int, *, until: Any, epochs: Any, accumulate: Any, weights: Any
    ) -> None:
        self.until = None if until is None else require_int(until, "until", least=0)
        self.epochs = None if epochs is None else require_int(epochs, "epochs", least=0)
        self.accumulate = None if accumulate is None else require_int(accumulate, "accumulate")
        if not cursors and (epochs is not None or accumulate is not None):
            raise ConfigError("run.steps: epochs= and accumulate= need a loader. Pass one, or count with until=.")
        self.cursors, self._seed = cursors, seed
        self.is_named = bool(cursors) and UNNAMED not in cursors
        self._first = next(iter(cursors.values()), None)
        self._weights = None if weights is None else self._check_weights(weights)
        self.indices: list[Any] | None = None
        self.epoch_ended = False

    @property
    def loader(self) -> ResumableLoader | None:
        """The first loader."""
        return self._first.loader if self._first else None

    @property
    def position(self) -> DataPosition | None:
        """The first loader's position after the batch that was fetched last."""
        return self._first.position if self._first else None

    @property
    def exhausted(self) -> bool:
        """Whether a loader has given the last batch that it ever will."""
        return any(each.loader.exhausted and each.position.ended for each in self.cursors.values())

    def shard(self, saved_world_size: int) -> None:
        """Before the first step, settle how the data is sharded, and adapt the positions to a new number of ranks."""
        for cursor in self.cursors.values():
            cursor.shard(saved_world_size)

    def limits(self) -> dict[str, int | None]:
        """The limits as a manifest stores them."""
        return {"until": self.until, "epochs": self.epochs}

    def resume_conditions(self) -> dict[str, Any]:
        """What must stay the same about the data for a resume to be exact."""
        conditions: dict[str, Any] = {"accumulate": self.accumulate or 1} if self.cursors else {}
        for name, cursor in self.cursors.items():
            conditions |= {_prefix(name) + key: value for key, value in cursor.resume_conditions().items()}
        if self.is_named:
            conditions |= {"loader": f"a mapping of {', '.join(self.cursors)}", "weights": self._weights}
        return conditions

    def resume(self, stored_conditions: dict[str, Any]) -> list[str]:
        """Take the loaders to their stored positions, and return why the batches from there may not be the old ones."""
        reasons = []
        for name, cursor in self.cursors.items():
            own = {key: stored_conditions.get(_prefix(name) + key) for key in cursor.resume_conditions()}
            reasons += [_prefix(name) + reason for reason in cursor.resume(own)]
        return reasons

    def is_finished(self, step: int) -> bool:
        """Whether nothing is planned after `step`."""
        if self.until is None and self.epochs is None:
            return self.exhausted
        if self.until is not None and step >= self.until:
            return True
        if self.epochs is None or self._first is None:
            return False
        position = self._first.position
        return (position.epoch if position.ended else position.epoch - 1) >= self.epochs

    def extends(self, old_limits: dict[str, int | None]) -> bool:
        """Whether a limit is raised, lifted, or set for the first time since a run was stopped under `old_limits`."""
        pairs = [(old_limits.get(name), limit) for name, limit in self.limits().items()]
        if all(old is None for old, _ in pairs):
            return any(new is not None for _, new in pairs)
        return any(old is not None and (new is None or new > old) for old, new in pairs)

    def estimate_last_step(self, step: int) -> int | None:
        """The last step, as far as it can be told after `step`."""
        ends = [] if self.until is None else [self.until]
        first = None if self._weights else self._first
        if self.epochs is not None and first and (length := first.loader.batches_per_epoch()):
            size, position = self.accumulate or 1, first.position
            rest = 0 if position.ended else math.ceil(max(length - position.batches, 0) / size)
            ends.append(step + rest + (self.epochs - position.epoch) * math.ceil(length / size))
        return min(ends, default=None)

    def fetch(self, step: int) -> Any:
        """What the loop gets for `step`."""
        if self._first is None:
            return step
        batches: list[Any] = []
        self.indices, self.epoch_ended = [], False
        while len(batches) < (self.accumulate or 1) and not self.epoch_ended:
            if self._weights:  # The choice is the same on every rank, which DDP needs.
                generator = random.Random(seeding.derive_seeds(self._seed, "mix", step, len(batches))[0])
                (name,) = generator.choices(list(self._weights), list(self._weights.values()))
                batches.append((name, self._read(name)))
            elif self.is_named:
                batches.append({name: self._read(name) for name in self.cursors})
            else:
                batches.append(self._read(UNNAMED))
        return batches if self.accumulate else batches[0]

    def is_past_last_epoch(self) -> bool:
        """Whether the batch just fetched lies beyond the last epoch, whose rest a change of the data has emptied."""
        return self.epochs is not None and self._first is not None and self._first.position.epoch > self.epochs

    def close(self) -> None:
        """End the loaders' workers."""
        for cursor in self.cursors.values():
            cursor.close()

    def _read(self, name: str) -> Any:
        cursor = self.cursors[name]
        batch = cursor.read(self.epochs if cursor is self._first else None)
        if cursor is self._first:
            self.epoch_ended = cursor.position.ended
        indices = cursor.position.indices
        if indices is None or self.indices is None:
            self.indices = None
        else:
            self.indices += [(name, index) for index in indices] if name else indices
        return batch

    def _check_weights(self, weights: Any) -> dict[str, float]:
        if not self.is_named or not isinstance(weights, Mapping) or weights.keys() != self.cursors.keys():
            raise ConfigError(
                "run.steps: weights= needs a mapping of loaders, and one weight under each of their names, as in "
                "run.steps({'a': a, 'b': b}, weights={'a': 3, 'b': 1})."
            )
        for number, name in enumerate(self.cursors):
            weight = weights[name]
            if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf or not (weight or number):
                least = "at least 0" if number else "above 0, since the first loader counts the epochs"
                raise ConfigError(f"run.steps: the weight of {name!r} is {weight!r}. It must be a number {least}.")
        return {name: float(weights[name]) for name in self.cursors}


def _prefix(name: str) -> str:
    return f"{name}: " if name else ""
