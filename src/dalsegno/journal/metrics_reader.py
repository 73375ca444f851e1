"""Following a run's `metrics.jsonl`: each update reads only what is new. No torch."""

import dataclasses
import itertools
import math
import operator
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydantic_core

from dalsegno.journal import media_store, metrics, series
from dalsegno.journal.metrics import Row
from dalsegno.journal.series import Floats, MetricSeries, RunHistory

_CHUNK_BYTES = 2**22
_PARSE_BYTES = 2**17  # The objects of so few rows stay in the processor's cache.
_MAX_STEP = 2**53

_Columns = dict[str, list[tuple[Floats, Floats]]]  # Each name's steps and values, in parts.


class MetricsReader:
    """The history of a run that may be training, or of its steps from `first` to `last`."""

    _offset: int  # The end of the settled rows, which are all but the newest.
    _settled_line: bytes  # The last of those.
    _newest: bytes

    def __init__(self, folder: Path, first: int = 0, last: float = math.inf) -> None:
        self._folder, self._first, self._last = folder, first, last
        self._zoomed: MetricsReader | None = None
        self._reset()

    def update(self) -> bool:
        """Read what has been written since the last call, and return whether there was anything."""
        try:
            file = (self._folder / metrics.NAME).open("rb")
        except FileNotFoundError:
            had_rows = bool(self._newest)
            self._reset()
            return had_rows
        with file:
            before = (self._offset, self._settled_line, self._newest)
            file.seek(self._offset - len(self._settled_line))
            if file.read(len(self._settled_line)) != self._settled_line:  # A resume has cut the file back.
                self._reset()
            if not self._settled_line:
                self._offset = _find_offset_before(file, self._first)
            while self._settled.last_step < self._last:
                file.seek(self._offset)
                block = file.read(_CHUNK_BYTES) + file.readline() + file.readline()
                end = block.rfind(b"\n") + 1
                # The newest row may yet be rewritten with more values, so it is read again each time.
                start = _find_line_start(block, end)
                self._newest = block[start:end]
                if not start:
                    break
                self._damaged += self._add_lines(self._settled, block[:start])
                self._offset, self._settled_line = self._offset + start, block[_find_line_start(block, start) : start]
        return before != (self._offset, self._settled_line, self._newest)

    def history(self) -> RunHistory:
        """What the last `update` found."""
        samples = {name: dict(entries) for name, entries in self._settled.samples.items()}
        history = dataclasses.replace(
            self._settled, series=dict(self._settled.series), samples=samples, holes=list(self._settled.holes), notes=[]
        )
        if damaged := self._damaged + self._add_lines(history, self._newest):
            history.notes.append(f"{damaged:,} damaged lines of {metrics.NAME} are left out.")
        return history

    def zoom(self, first: int, last: float) -> dict[str, MetricSeries]:
        """The series of a range of steps. Asking for the same range again reads only what is new."""
        if self._zoomed is None or (self._zoomed._first, self._zoomed._last) != (first, last):
            self._zoomed = MetricsReader(self._folder, first, last)
        self._zoomed.update()
        return self._zoomed.history().series

    def read_media(self, entry: dict[str, Any]) -> bytes | None:
        """A sample's file, unless it has been thinned out."""
        if path := media_store.find_file(self._folder, entry):
            with suppress(OSError):
                return path.read_bytes()
        return None

    def _reset(self) -> None:
        self._settled, self._damaged = RunHistory(), 0
        self._offset, self._settled_line, self._newest = 0, b"", b""

    def _add_lines(self, history: RunHistory, lines: bytes) -> int:
        """Returns the number of damaged lines."""
        columns: _Columns = defaultdict(list)
        damaged = start = 0
        while start < len(lines):
            end = lines.find(b"\n", start + _PARSE_BYTES) + 1 or len(lines)
            parsed, start = _parse_lines(lines[start:end]), end
            rows, steps = _select_rows(parsed)
            damaged += len(parsed) - len(rows)
            if rows:
                _add_steps(history, np.array(steps))
            if self._first or self._last < math.inf:
                rows = [row for row in rows if self._first <= row["step"] <= self._last]
            for step, name, entry in _split_values(rows, columns):
                if entry.get("type") == "text" or media_store.find_file(self._folder, entry):
                    series.add_sample(history.samples, name, step, entry)
        for name in (name for name in columns if name not in metrics.RESERVED):
            at, values = map(np.concatenate, zip(*columns[name], strict=True))
            order = np.argsort(at, kind="stable")
            history.series[name] = history.series.get(name, MetricSeries()).extend(at[order], values[order])
        return damaged


def read_history(folder: Path) -> RunHistory:
    """A run's history as it is now."""
    reader = MetricsReader(folder)
    reader.update()
    return reader.history()


def _find_line_start(block: bytes, end: int) -> int:
    """The start of the line that ends at `end`."""
    return block.rfind(b"\n", 0, max(end - 1, 0)) + 1


def _parse_lines(lines: bytes) -> list[Any]:
    try:  # Several times faster than the standard library, and than a line at a time.
        return list(pydantic_core.from_json(b"[%b]" % lines[:-1].replace(b"\n", b",")))
    except ValueError:
        return [metrics.parse_row(line) for line in lines.split(b"\n") if line.strip()]


def _split_values(rows: list[Row], columns: _Columns) -> list[tuple[int, str, dict[str, Any]]]:
    """Add the rows' numbers to `columns`, and return their samples, each after its step and name."""
    # Most rows have the same names, and their numbers go into an array at once.
    by_names: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for names, alike in itertools.groupby(rows, tuple):
        by_names[names] += alike
    samples = []
    for names, group in by_names.items():
        try:
            values = itertools.chain.from_iterable(map(dict.values, group))
            table = np.fromiter(values, np.float64, len(group) * len(names)).reshape(len(group), -1).T
            steps = table[names.index("step")]
            for name, column in zip(names, table, strict=True):
                columns[name].append((steps, column))
        except (TypeError, ValueError, OverflowError):
            for name in names:
                if numbers := [(row["step"], float(row[name])) for row in group if _is_number(row[name])]:
                    steps, column = np.array(numbers, np.float64).T
                    columns[name].append((steps, column))
                samples += [(row["step"], name, row[name]) for row in group if isinstance(row[name], dict)]
    return sorted(samples, key=lambda sample: sample[0])


def _select_rows(parsed: list[Any]) -> tuple[list[Row], list[int]]:
    """The values that are rows, and their steps."""
    with suppress(TypeError, KeyError):  # Nearly always they all are, which can be told without a loop in Python.
        steps = list(map(operator.itemgetter("step"), parsed))
        if set(map(type, steps)) == {int} and max(map(abs, steps)) < _MAX_STEP:
            return parsed, steps
    rows = [row for row in parsed if type(row) is dict and type(row.get("step")) is int]
    rows = [row for row in rows if abs(row["step"]) < _MAX_STEP]
    return rows, [row["step"] for row in rows]


def _is_number(value: Any) -> bool:
    return (
        isinstance(value, float) or (isinstance(value, int) and abs(value) < 1e300) or value in ("nan", "inf", "-inf")
    )


def _add_steps(history: RunHistory, steps: np.ndarray[Any, Any]) -> None:
    if history.first_step is None:
        history.first_step = int(steps[0])
    else:
        steps = np.append(history.last_step, steps)
    history.holes += [(int(steps[at]) + 1, int(steps[at + 1]) - 1) for at in np.flatnonzero(np.diff(steps) > 1)]
    history.last_step = int(steps[-1])


def _find_offset_before(file: BinaryIO, step: int) -> int:
    """The start of a line that is not after the row of `step`, and not far before it."""
    low, high = 0, file.seek(0, os.SEEK_END)
    while step > 0 and high - low > 2**16:
        middle = file.seek((low + high) // 2)
        start = middle + len(file.readline())
        row = metrics.parse_row(file.readline())
        low, high = (start, high) if row and row["step"] <= step else (low, middle)
    return low
