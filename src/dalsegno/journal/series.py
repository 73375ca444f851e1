"""A run's record boiled down, in one pass and bounded memory, for charts and verdicts. No torch."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pydantic_core
from numpy.typing import NDArray

from dalsegno.journal import metrics, shelf

BUCKETS = 2000
_SAMPLES_A_NAME = 200

Floats = NDArray[np.float64]


@dataclasses.dataclass(frozen=True)
class Series:
    """A name's finite values in up to `BUCKETS` stretches of steps. `low` and `high` keep every spike."""

    steps: Floats
    mean: Floats
    low: Floats
    high: Floats
    last: float
    non_finite: int


@dataclasses.dataclass
class Record:
    """`samples` has the entries of text and media by name and step; of very many, an even choice."""

    series: dict[str, Series]
    samples: dict[str, dict[int, dict[str, Any]]]
    last_step: int
    damaged_lines: int


class _Buckets:
    def __init__(self, width: int) -> None:
        self._width, self._parts = width, list[Floats]()
        self._non_finite = 0

    def add(self, steps: Floats, values: Floats) -> None:
        finite = np.isfinite(values)
        self._non_finite += int(np.count_nonzero(~finite))
        steps, values = steps[finite], values[finite]
        if len(steps):
            self._parts.append(
                self._merged(np.stack([steps, np.ones_like(steps), steps, values, values, values, values]))
            )
        if len(self._parts) > 8:
            self._parts = [self._merged(np.concatenate(self._parts, 1))]

    def series(self) -> Series:
        table = self._merged(np.concatenate(self._parts, 1)) if self._parts else np.zeros((7, 0))
        _, count, steps, total, low, high, last = table
        return Series(
            steps / count, total / count, low, high, float(last[-1]) if len(last) else math.nan, self._non_finite
        )

    def _merged(self, table: Floats) -> Floats:
        """Rows: the last step, the count, the sums of steps and values, the lowest, highest and last value."""
        table = table[:, np.argsort(table[0], kind="stable")]
        starts = np.flatnonzero(np.diff(table[0] // self._width, prepend=-np.inf))
        ends = np.append(starts[1:], table.shape[1]) - 1
        with np.errstate(over="ignore"):
            sums = np.add.reduceat(table[1:4], starts, 1)
        extremes = np.minimum.reduceat(table[4], starts), np.maximum.reduceat(table[5], starts)
        return np.stack([table[0, ends], *sums, *extremes, table[6, ends]])


def read(folder: Path) -> Record:
    """The run may be going on."""
    last_step = (metrics.last_row(folder) or {"step": 0})["step"]
    record = Record({}, defaultdict(dict), last_step, 0)
    buckets: dict[str, _Buckets] = defaultdict(lambda: _Buckets(last_step // BUCKETS + 1))
    for rows in _chunks(folder, record):
        # Most rows have the same names, and their numbers go into an array at once.
        alike = defaultdict(list)
        for row in rows:
            alike[tuple(row)].append(row)
        for names, group in alike.items():
            columns = dict(zip(names, zip(*map(dict.values, group), strict=True), strict=True))
            steps = np.array(columns["step"], np.float64)
            for name in (name for name in names if name not in metrics.RESERVED):
                try:
                    values = np.array(columns[name], np.float64)
                    buckets[name].add(steps, values.reshape(len(steps)))
                except (TypeError, ValueError, OverflowError):
                    _add_singly(folder, name, group, buckets, record)
    record.series = {name: each.series() for name, each in buckets.items()}
    record.samples = {name: dict(sorted(entries.items())) for name, entries in record.samples.items() if entries}
    return record


def _add_singly(folder: Path, name: str, rows: list[metrics.Row], buckets: dict[str, _Buckets], record: Record) -> None:
    for row in rows:
        if isinstance(entry := row[name], dict):
            if entry.get("type") == "text" or shelf.file_of(folder, entry):
                record.samples[name][row["step"]] = entry
        elif isinstance(entry, float) or (isinstance(entry, int) and abs(entry) < 1e300):
            buckets[name].add(np.array([row["step"]], np.float64), np.array([entry], np.float64))
    if len(entries := record.samples[name]) > 2 * _SAMPLES_A_NAME:
        stretch = max(record.last_step // _SAMPLES_A_NAME, 1)
        firsts = {step // stretch: step for step in sorted(entries, reverse=True)}
        record.samples[name] = {step: entries[step] for step in {*firsts.values(), max(entries)}}


def _chunks(folder: Path, record: Record) -> Iterator[list[metrics.Row]]:
    if not (folder / metrics.NAME).is_file():
        return
    with (folder / metrics.NAME).open("rb") as file:
        while lines := [line for line in itertools.islice(file, 20_000) if line.endswith(b"\n")]:
            try:  # Several times faster than the standard library, and than a line at a time.
                rows = pydantic_core.from_json(b"[" + b",".join(lines) + b"]")
            except ValueError:
                rows = [metrics.parse(line) for line in lines if line.strip()]
            whole = [row for row in rows if type(row) is dict and type(row.get("step")) is int]
            record.damaged_lines += len(rows) - len(whole)
            yield whole
