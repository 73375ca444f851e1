"""`metrics.jsonl`: strict JSON, one row for each step, in order."""

import json
import math
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dalsegno.errors import CheckpointError, listing
from dalsegno.files import StrPath

NAME = "metrics.jsonl"
RESERVED = ("step", "time")

Row = dict[str, Any]

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def history(folder: StrPath) -> dict[str, dict[int, float]]:
    """Every number that a run has logged, as `{name: {step: value}}`. The run may be going on."""
    folder = Path(folder)
    if not (folder / NAME).is_file():
        raise CheckpointError(f"{folder} has no {NAME}. Name the folder of a run.")
    series: dict[str, dict[int, float]] = {}
    for row in rows(folder):
        for name, value in numbers(row).items():
            series.setdefault(name, {})[row["step"]] = value
    return series


def rows(folder: Path) -> Iterator[Row]:
    """The rows, less a last one that is still being written."""
    broken = []
    with (folder / NAME).open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                break
            if row := parse(line):
                yield row
            elif line.strip():
                broken.append(number)
    if broken:
        warnings.warn(f"{folder / NAME}: line {listing(broken)} is damaged and was left out.", stacklevel=3)


def last_row(folder: Path) -> Row | None:
    """The newest whole row, without reading the others."""
    return _last_row(folder / NAME, math.inf)[0] if (folder / NAME).exists() else None


def numbers(row: Mapping[str, Any]) -> dict[str, float]:
    """The numbers in a row, the non-finite ones as floats again."""
    return {
        name: float(value) if isinstance(value, str) else value
        for name, value in row.items()
        if name not in RESERVED and (isinstance(value, int | float) or value in ("nan", "inf", "-inf"))
    }


def stored(number: float) -> float | str:
    """A number as strict JSON can hold it."""
    return number if isinstance(number, int) or math.isfinite(number) else repr(number)


def line_of(row: Row) -> bytes:
    """A row as it stands in the file."""
    return _encode(row).encode(errors="backslashreplace") + b"\n"


class Writer:
    """Appends rows. The last one stays open: more values for its step join it."""

    def __init__(self, folder: Path, step: int) -> None:
        """Drop everything after the row of `step`."""
        path = folder / NAME
        path.touch()
        self.last, self._last_start, self._end = _last_row(path, step)
        self._file = path.open("r+b", buffering=0)
        self._file.truncate(self._end)
        self._lines: list[bytes] = []

    def add(self, row: Row) -> Row:
        """Queue a row, and return those of its entries that the file did not hold yet."""
        if self.last is None or self.last["step"] != row["step"]:
            self.last = fresh = row
        else:
            fresh = {
                name: value for name, value in row.items() if name not in RESERVED and self.last.get(name) != value
            }
            if not fresh:
                return fresh
            self.last = self.last | fresh
            if self._lines:
                self._lines.pop()
            else:
                self._end = self._last_start
        self._lines.append(line_of(self.last))
        return fresh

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
        """Let go of the file."""
        self._file.close()


def parse(line: bytes) -> Row | None:
    """A line's row, if it is one."""
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) and isinstance(row.get("step"), int) else None


def _last_row(path: Path, step: float) -> tuple[Row | None, int, int]:
    """The last whole row up to `step`, with the offsets of its start and end."""
    with path.open("rb") as file:
        end, reach = file.seek(0, os.SEEK_END), 4096
        while end:
            # Read backwards in growing blocks: the file may be huge, and the row is near its end.
            start, reach = file.seek(max(0, end - reach)), reach * 2
            lines = file.read(end - start).splitlines(keepends=True)
            for line in reversed(lines[1:] if start else lines):
                end -= len(line)
                if line.endswith(b"\n") and (row := parse(line)) and row["step"] <= step:
                    return row, end, end + len(line)
    return None, 0, 0
