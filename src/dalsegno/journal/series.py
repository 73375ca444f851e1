"""A metric's values in bounded memory, for charts and verdicts. No torch."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

MAX_BUCKETS = 4096
_MAX_SPANS = 100
_MAX_TEXTS, _MAX_MEDIA = 400, 4000

Floats = NDArray[np.float64]
Samples = dict[str, dict[int, dict[str, Any]]]


class Buckets(NamedTuple):
    """Runs of successive finite values, an entry for each run. The extremes keep every spike, with its own step."""

    first_step: Floats
    last_step: Floats
    size: Floats
    mean: Floats
    low: Floats
    low_step: Floats
    high: Floats
    high_step: Floats

    @classmethod
    def of(cls, steps: Floats, values: Floats, size: int) -> Self:
        """Buckets of `size` values each. That must divide their number."""
        steps, values = steps.reshape(-1, size), values.reshape(-1, size)
        rows, low, high = np.arange(len(values)), values.argmin(1), values.argmax(1)
        extremes = values[rows, low], steps[rows, low], values[rows, high], steps[rows, high]
        return cls(steps[:, 0], steps[:, -1], np.full(len(rows), float(size)), (values / size).sum(1), *extremes)

    @classmethod
    def join(cls, parts: Iterable["Buckets"]) -> Self:
        """The buckets of all parts, in their order."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, part: slice) -> Self:
        """Some of these buckets."""
        return type(self)(*(column[part] for column in self))

    def merge(self, size: float) -> Self:
        """Fewer buckets, of about `size` values each."""
        if not len(self.size):
            return self
        starts = np.flatnonzero(np.diff((np.cumsum(self.size) - self.size) // size, prepend=-1))
        lengths = np.diff(starts, append=len(self.size))
        sizes = np.add.reduceat(self.size, starts)
        mean = np.add.reduceat(self.mean * (self.size / np.repeat(sizes, lengths)), starts)
        low, high = np.minimum.reduceat(self.low, starts), np.maximum.reduceat(self.high, starts)
        low_step = np.minimum.reduceat(np.where(self.low == np.repeat(low, lengths), self.low_step, np.inf), starts)
        high_step = np.minimum.reduceat(np.where(self.high == np.repeat(high, lengths), self.high_step, np.inf), starts)
        steps = self.first_step[starts], self.last_step[starts + lengths - 1]
        return type(self)(*steps, sizes, mean.clip(low, high), low, low_step, high, high_step)

    def at_most(self, count: int) -> Self:
        """These buckets, merged if there are more than `count`."""
        return self if len(self.size) <= count else self.merge(math.ceil(len(self.size) / count) * self.size[0])


class NonFiniteSpan(NamedTuple):
    """Successive values that are NaN or infinite."""

    first_step: int
    last_step: int


@dataclasses.dataclass(frozen=True)
class MetricSeries:
    """One metric. Up to `MAX_BUCKETS` values, each is a bucket of its own.

    Attributes:
        last: The newest value, finite or not.
        non_finite: How many values are not finite.
        non_finite_spans: Where those are; of very many places, the first ones and the last.
    """

    buckets: Buckets = Buckets(*np.zeros((len(Buckets._fields), 0)))  # noqa: RUF009
    bucket_size: int = 1
    last: float = 0.0
    last_step: int = 0
    non_finite: int = 0
    non_finite_spans: tuple[NonFiniteSpan, ...] = ()

    def extend(self, steps: Floats, values: Floats) -> "MetricSeries":
        """This series with later values. The cost does not depend on how many it has."""
        if not len(steps):
            return self
        finite = np.isfinite(values)
        last, last_step, non_finite, spans = float(values[-1]), int(steps[-1]), self.non_finite, self.non_finite_spans
        if not finite.all():
            non_finite, spans = non_finite + int(np.count_nonzero(~finite)), self._extend_spans(steps, finite)
            steps, values = steps[finite], values[finite]
        count, size = int(self.buckets.size.sum()), self.bucket_size
        while count + len(values) > size * MAX_BUCKETS:
            size *= 2
        # The values that fill the last bucket, those that make whole buckets, and the rest.
        start = min(-count % size, len(values))
        end = start + (len(values) - start) // size * size
        parts = (
            Buckets.of(steps[part], values[part], each)
            for part, each in ((slice(start), 1), (slice(start, end), size), (slice(end, None), 1))
        )
        settled = count // size if size == self.bucket_size else 0  # These are full, and need no merging.
        newer = Buckets.join([self.buckets.select(slice(settled, None)), *parts]).merge(size)
        buckets = Buckets.join([self.buckets.select(slice(settled)), newer])
        return MetricSeries(buckets, size, last, last_step, non_finite, spans)

    def _extend_spans(self, steps: Floats, finite: NDArray[np.bool_]) -> tuple[NonFiniteSpan, ...]:
        edges = np.flatnonzero(np.diff(finite, prepend=True, append=True))
        firsts, lasts = (steps[indices].astype(np.int64).tolist() for indices in (edges[::2], edges[1::2] - 1))
        old, new = list(self.non_finite_spans), list(map(NonFiniteSpan, firsts, lasts))
        if not finite[0] and not math.isfinite(self.last):
            new[0] = NonFiniteSpan(old.pop().first_step, new[0].last_step)
        *earlier, newest = old + new
        return (*earlier[: _MAX_SPANS - 1], newest)


@dataclasses.dataclass
class RunHistory:
    """All that a run has logged.

    Attributes:
        samples: The entries of text and media, by name and step.
        holes: The first and last step of each stretch that is missing between rows.
        restarts: The steps after which the log itself shows that training was resumed.
        notes: What could not be read.
    """

    series: dict[str, MetricSeries] = dataclasses.field(default_factory=dict)
    samples: Samples = dataclasses.field(default_factory=dict)
    first_step: int | None = None
    last_step: int = 0
    holes: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    restarts: list[int] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)


def add_sample(samples: Samples, name: str, step: int, entry: dict[str, Any]) -> None:
    """Add the newest entry of a name. Of very many, an evenly spaced half stays."""
    entries = samples.setdefault(name, {})
    entries[step] = entry
    limit = _MAX_TEXTS if entry.get("type") == "text" else _MAX_MEDIA
    if len(entries) > limit:
        stretch = 2 ** ((max(entries) - min(entries)) // (limit // 2)).bit_length()
        firsts = {each // stretch: each for each in sorted(entries, reverse=True)}
        samples[name] = {each: entries[each] for each in sorted({*firsts.values(), step})}
