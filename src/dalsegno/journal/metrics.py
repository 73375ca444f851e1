"""`metrics.jsonl`: strict JSON, one row for each step, in order."""

import json
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dalsegno.errors import CheckpointError, format_list
from dalsegno.files import StrPath

NAME = "metrics.jsonl"
RESERVED = ("step", "time")
PRIMARY_ONLY = "perf/primary_only"  # Marks a row that a failing job could not average over its ranks.

Row = dict[str, Any]

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def history(folder: StrPath) -> dict[str, dict[int, float]]:
    """Return every number that a run has logged, as `{name: {step: value}}`.

    It warns of lines in the log that are damaged, and of steps that are missing between others.

    Args:
        folder: The run's folder. The run may still be training.
    """
    folder = Path(folder)
    if not (folder / NAME).is_file():
        raise CheckpointError(f"{folder} has no {NAME}. Name the folder of a run.")
    series: dict[str, dict[int, float]] = {}
    holes, previous = [], math.inf
    for row in read_rows(folder):
        if row["step"] > previous + 1:
            holes.append((int(previous) + 1, row["step"] - 1))
        previous = row["step"]
        for name, value in numbers_in(row).items():
            series.setdefault(name, {})[row["step"]] = value
    if holes:
        warnings.warn(f"{folder / NAME} lacks {format_holes(holes)}.", stacklevel=2)
    return series


def format_holes(holes: Iterable[Sequence[int]]) -> str:
    """The first and last steps of stretches without rows, as in `the rows of steps 3; 7 to 9`."""
    spans = (f"{first:,}" if first == last else f"{first:,} to {last:,}" for first, last in holes)
    return f"the rows of steps {format_list(spans, separator='; ')}"


def read_rows(folder: Path) -> Iterator[Row]:
    """The rows, less a last one that is still being written."""
    broken = []
    with (folder / NAME).open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                break
            if row := parse_row(line):
                yield row
            elif line.strip():
                broken.append(number)
    if broken:
        warnings.warn(f"{folder / NAME}: line {format_list(broken)} is damaged and was left out.", stacklevel=3)


def read_lines_after(folder: Path, step: int) -> Iterator[bytes]:
    """The whole lines after the row of `step`, found without reading those before it."""
    if (folder / NAME).exists():
        start = _find_last_row(folder / NAME, step)[2] if step >= 0 else 0
        with (folder / NAME).open("rb") as file:
            file.seek(start)
            yield from (line for line in file if line.endswith(b"\n"))


def read_rows_after(folder: Path, step: int) -> Iterator[Row]:
    """The rows in those lines."""
    return filter(None, map(parse_row, read_lines_after(folder, step)))


def last_row(folder: Path) -> Row | None:
    """The newest whole row, without reading the others."""
    if not (folder / NAME).exists():
        return None
    row, _, _ = _find_last_row(folder / NAME, math.inf)
    return row


def numbers_in(row: Mapping[str, Any]) -> dict[str, float]:
    """The numbers in a row, the non-finite ones as floats again."""
    return {
        name: float(value) if isinstance(value, str) else value
        for name, value in row.items()
        if name not in RESERVED and (isinstance(value, int | float) or value in ("nan", "inf", "-inf"))
    }


def to_json_number(number: float) -> float | str:
    """A number as strict JSON can hold it."""
    return number if isinstance(number, int) or math.isfinite(number) else repr(number)


def encode_row(row: Row) -> bytes:
    """A row as it stands in the file."""
    return _encode(row).encode(errors="backslashreplace") + b"\n"


class MetricsWriter:
    """The writer of `metrics.jsonl`. It appends rows, and merges more values for the last step into the last row."""

    def __init__(self, folder: Path, step: int) -> None:
        """Drop everything after the row of `step`."""
        path = folder / NAME
        path.touch()
        self.last, self._last_start, self._end = _find_last_row(path, step)
        self._file = path.open("r+b", buffering=0)
        self._file.truncate(self._end)
        self._lines: list[bytes] = []

    def add(self, row: Row) -> Row:
        """Queue a row, and return those of its entries that the file did not hold yet."""
        if self.last is None or self.last["step"] != row["step"]:
            self.last = new_entries = row
        else:
            new_entries = {
                name: value for name, value in row.items() if name not in RESERVED and self.last.get(name) != value
            }
            if not new_entries:
                return new_entries
            self.last = self.last | new_entries
            if self._lines:
                self._lines.pop()
            else:
                self._end = self._last_start
        self._lines.append(encode_row(self.last))
        return new_entries

    def flush(self, *, durable: bool = False) -> None:
        """Write what is queued."""
        if self._lines:
            data = memoryview(b"".join(self._lines))
            self._file.seek(self._end)
            self._end += len(data)
            self._last_start = self._end - len(self._lines[-1])
            self._lines.clear()
            while data:
                data = data[self._file.write(data) :]
            self._file.truncate()
        if durable:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        """Close the file."""
        self._file.close()


def parse_row(line: bytes) -> Row | None:
    """A line's row, if it is one."""
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) and isinstance(row.get("step"), int) else None


def _find_last_row(path: Path, step: float) -> tuple[Row | None, int, int]:
    """The last whole row up to `step`, with the offsets of its start and end."""
    with path.open("rb") as file:
        end, block_size = file.seek(0, os.SEEK_END), 4096
        while end:
            # Read backwards in growing blocks: the file may be huge, and the row is near its end.
            start, block_size = file.seek(max(0, end - block_size)), block_size * 2
            lines = file.read(end - start).splitlines(keepends=True)
            for line in reversed(lines[1:] if start else lines):
                end -= len(line)
                if line.endswith(b"\n") and (row := parse_row(line)) and row["step"] <= step:
                    return row, end, end + len(line)
    return None, 0, 0
