"""Reading a table of waypoints."""

import csv
import re
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dalsegno import files
from dalsegno.errors import DataError, format_list
from dalsegno.motion.animation import rotation_to_y_up
from dalsegno.motion.skeleton import Floats

MAX_BYTES = 2**24
MAX_SECONDS = 3600
_COLUMN_NAME = re.compile(
    r"(?:pos(?:ition)?)?[\s_.]*(x|y|z|t|time|sec(?:ond)?s?)(?:_([mc]?[ms]|min|sec)|\s*[(\[](.*)[)\]])?"
)
_SECONDS_PER_UNIT = {r"s|secs?|seconds?": 1.0, r"ms|msecs?|milliseconds?": 1e-3, r"mins?|minutes?": 60.0}
_SEPARATORS = "\t;|,， "
_TITLE_LINES = 100
_COMMENT = re.compile(r" *#(?!N/[AD]|NV\b|[A-Z/0]+[!?])")  # A spreadsheet's #REF! is a broken cell.
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[,.]\d{3}")
_FORMAT_HINT = "Write a header such as time,x,z and then a waypoint a line; time may be left out."


class _WaypointRow(NamedTuple):
    """One line of the table, with its line number."""

    line: int
    cells: list[str]


def read(path: Path, up: str, pace: float) -> tuple[Floats, Floats]:
    """Read the positions, as in a path, and the seconds from the first. Without times they are walked at `pace`."""
    names, rows, seconds = _read_table(path)
    if len(rows) < 2:
        count = "1 waypoint" if rows else "0 waypoints"
        raise DataError(f"{path} has {count}, and a path needs two. {_FORMAT_HINT}")
    columns = {name: np.array([_read_cell(path, row, index, name) for row in rows]) for index, name in names.items()}
    ground = [axis for axis in "xyz" if axis != up[-1]]
    given = ground if columns.keys() >= set(ground) else sorted(columns.keys() - {"time"})
    world = np.zeros((len(rows), 3))
    world[:, ["xyz".index(axis) for axis in ground]] = np.stack([columns[name] for name in given], 1)
    for name in columns.keys() - {"time", *given}:
        if np.ptp(columns[name]):
            warnings.warn(f"{path}: {name} is up for this model, so that column is not used.", stacklevel=2)
    positions = (world @ rotation_to_y_up(up).T)[:, ::2]
    if "time" not in columns:
        times = np.concatenate([[0], np.linalg.norm(np.diff(positions, axis=0), axis=1).cumsum()]) / pace
        if not times[-1]:
            raise DataError(f"{path}: all waypoints are in one place. To stand there, add a column named time.")
    else:
        times = seconds * (columns["time"] - columns["time"][0])
        not_later = np.flatnonzero(np.diff(times) <= 0)
        if len(not_later):
            line = rows[not_later[0] + 1].line
            raise DataError(f"{path}, line {line}: the time is not after the one before. Count seconds from the start.")
    if times[-1] > MAX_SECONDS:
        raise DataError(
            f"{path} would take {times[-1]:,.0f} s, and the limit is {MAX_SECONDS:,}. Times are in seconds, and "
            f"places in the skeleton's unit, of which the model walks {pace:.3g} a second."
        )
    return positions, times


def _read_table(path: Path) -> tuple[dict[int, str], list[_WaypointRow], float]:
    """The columns' names by their index, the rows below the header, and the seconds in a unit of its time."""
    text = files.read_text(path, max_bytes=MAX_BYTES, error=DataError)
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if re.search(r"[^\s,;|\"\0\x1a]", line)]
    separator = _detect_separator(path, lines)
    rows: list[_WaypointRow] = []
    names: dict[int, str] = {}
    partial_header_line, seconds = 0, 1.0
    for number, line in lines:
        cells = _split_line(path, number, line, separator)
        if not names and (names := _parse_header(cells)):
            seconds = _validate_header(path, number, cells, names, rows)
            rows, width = [], len(cells)
        elif not _COMMENT.match(line) and (names or rows or any(_parse_number(cell) is not None for cell in cells)):
            rows.append(_WaypointRow(number, cells))
        elif not names and any(_COLUMN_NAME.fullmatch(cell.lower()) for cell in cells):
            partial_header_line = number
    if not names and partial_header_line and rows:
        raise DataError(f"{path}, line {partial_header_line}: the header does not name two coordinates. {_FORMAT_HINT}")
    if not names:
        filled = [index for index, cell in enumerate(rows[0].cells if rows else "xz") if cell]
        if len(filled) != 2:
            noun = "columns" if len(filled) > 1 else "column"
            raise DataError(f"{path} has {len(filled)} {noun}, and no header with x and z. {_FORMAT_HINT}")
        names, width = dict(zip(filled, "xz", strict=True)), filled[1] + 1
    for number, cells in rows:
        if any(cells[width:]):
            raise DataError(f"{path}, line {number}: it has more than {width} values. Check the decimal marks.")
    _refuse_thousands(path, [(n, cells[i]) for n, cells in rows for i in names if i < len(cells)], separator)
    return names, rows, seconds


def _detect_separator(path: Path, lines: list[tuple[int, str]]) -> str:
    """The header's separator. Without a header, that of most lines that begin with a number."""
    for each in _SEPARATORS:
        if any(_parse_header(_split_line(path, *line, each)) for line in lines[:_TITLE_LINES]):
            return each
    bare = [re.sub(r'"[^"]*"', "", line.strip()) for _, line in lines if re.match(r"\W*\d", line)]
    return next((each for each in _SEPARATORS if 2 * sum(each in line for line in bare) > len(bare)), " ")


def _split_line(path: Path, number: int, line: str, separator: str) -> list[str]:
    line = line.strip("# ") if _COMMENT.match(line) else line.strip(" ")  # A header may be written as a comment.
    line = re.sub(r"(?<=\w) +(?=[(\[])", "", line) if separator == " " else line  # A unit stays with its name.
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error as error:
        raise DataError(f"{path}, line {number}: {error}. {_FORMAT_HINT}") from error


def _parse_header(cells: list[str]) -> dict[int, str]:
    """The columns' names by their index if these cells are a header, or else nothing."""
    matches = {index: _COLUMN_NAME.fullmatch(cell.lower()) for index, cell in enumerate(cells)}
    names = {index: match[1] if match[1] in "xyz" else "time" for index, match in matches.items() if match}
    return names if len(set(names.values()) - {"time"}) >= 2 else {}


def _validate_header(
    path: Path, line: int, cells: list[str], names: dict[int, str], above: list[_WaypointRow]
) -> float:
    """Check the header, and return the seconds in a unit of its time."""
    if len(set(names.values())) < len(names):
        raise DataError(f"{path}, line {line}: a column is named twice. {_FORMAT_HINT}")
    for number, row in above:
        if sum(map(bool, row)) > 1 and all(_parse_number(cell) is not None for cell in row if cell):
            raise DataError(f"{path}, line {number}: a waypoint stands above the header. Move the header to the top.")
    if others := [cell for index, cell in enumerate(cells) if cell and index not in names]:
        warnings.warn(f"{path}: only time, x, y and z are used, not {format_list(others)}.", stacklevel=2)
    title = next((cells[index] for index, name in names.items() if name == "time"), "")
    match = _COLUMN_NAME.fullmatch(title.lower())
    unit = ((match and (match[2] or match[3])) or "s").strip(" .")
    for spellings, seconds in _SECONDS_PER_UNIT.items():
        if re.fullmatch(spellings, unit):
            return seconds
    raise DataError(f"{path}, line {line}: the time is in '{unit[:30]}'. Give it in s, ms or min.")


def _refuse_thousands(path: Path, cells: list[tuple[int, str]], separator: str) -> None:
    """A mark before three digits is in doubt if the table also uses it to separate, or the other one for decimals."""
    for mark, other, name in ((",", ".", "comma"), (".", ",", "point")):
        if separator == mark or any(other in cell for _, cell in cells):
            for line, cell in cells:
                if mark in cell and _THOUSANDS.fullmatch(cell):
                    raise DataError(f"{path}, line {line}: the {name} in {cell} may mark thousands. Write it without.")


def _read_cell(path: Path, row: _WaypointRow, index: int, name: str) -> float:
    line, cells = row
    cell = cells[index] if index < len(cells) else ""
    if (value := _parse_number(cell)) is None:
        raise DataError(
            f"{path}, line {line}: {name} is {repr(cell[:30]) if cell else 'missing'}. Write a number there."
        )
    return value


def _parse_number(cell: str) -> float | None:
    try:
        value = float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return value if abs(value) < 1e12 else None
