"""Noticing a logged loss that is not finite, with the batch that gave it."""

import dataclasses
import math
from collections import deque
from typing import Any

from dalsegno.errors import format_list
from dalsegno.journal import metrics, value_names
from dalsegno.journal.metrics import Row

# The key under which a row carries its `IndicesByRank` as far as the journal's thread. No value can have this name.
INDICES = ""


class IndicesByRank(dict[int, list[Any] | None]):
    """The data set indices of a step's batch on each rank; `None` where the loader does not tell."""


@dataclasses.dataclass
class NonFiniteLossSpan:
    """A stretch of steps whose loss is not finite. All but `recovered_at` describe its first step."""

    step: int
    name: str
    value: float
    indices: IndicesByRank
    recovered_at: float = math.inf

    def describe_batch(self, *, with_ranks: bool) -> str:
        """A sentence, with a space before it, on where the value came from; nothing if that is not known."""
        batches = [
            (f"on rank {rank}, " if with_ranks else "") + f"[{format_list(indices, limit=256)}]"
            for rank, indices in self.indices.items()
            if indices is not None
        ]
        if batches:
            return f" That step's batch had these indices: {format_list(batches, separator='; ')}."
        return f" It came from rank {format_list(self.indices)}." if with_ranks and self.indices else ""


def find_non_finite_loss(row: Row) -> str | None:
    """The name of a training loss in `row` that is not finite.

    In a row where nothing is named a loss, any value counts, except a gradient's norm, which overflows by design in
    mixed precision.
    """
    broken = [name for name, value in row.items() if type(value) is float and not math.isfinite(value)]
    if not broken:
        return None
    if any(map(value_names.is_loss, row)):
        broken = list(filter(value_names.is_loss, broken))
    return next(
        (name for name in broken if not value_names.is_held_out(name) and not value_names.is_gradient(name)), None
    )


class NonFiniteWatch:
    """A watcher of the rows on the journal's thread, where they are numbers already, so that no device is waited for.

    Attributes:
        new: Stretches that have begun, for the loop's thread to take.
        ongoing: The stretch that the last row belongs to.
    """

    def __init__(self) -> None:
        self.new: deque[NonFiniteLossSpan] = deque()
        self.ongoing: NonFiniteLossSpan | None = None
        self._recent: deque[NonFiniteLossSpan] = deque(maxlen=1000)

    def add(self, step: int, values: Row, indices: IndicesByRank) -> None:
        """Look at a step's values. Those that are all finite matter only while a stretch is `ongoing`."""
        name = find_non_finite_loss(values)
        # Some other value that is always NaN must not hide the loss.
        if name and (not self.ongoing or (value_names.is_loss(name) and not value_names.is_loss(self.ongoing.name))):
            self.ongoing = NonFiniteLossSpan(step, name, values[name], indices)
            self._recent.append(self.ongoing)
            self.new.append(self.ongoing)
        elif not name and self.ongoing and self.ongoing.name in metrics.numbers_in(values):
            self.ongoing.recovered_at, self.ongoing = step, None

    def find_cause(self, finite_step: int, step: int) -> NonFiniteLossSpan | None:
        """The stretch that most likely spoilt a state which was finite at `finite_step`, and is not at `step`.

        That is the one which lasts until `step`. A loss that recovered, as after a skipped update, comes second.
        """
        begun = [each for each in list(self._recent) if each.step <= step]
        if begun and begun[-1].recovered_at > step:
            return begun[-1]
        return next((each for each in begun if each.step > finite_step), None)
