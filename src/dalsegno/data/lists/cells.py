"""Cutting a delimited list into cells: finding its separator, and whether its quotes are syntax or text."""

import csv
import io
import re
from collections import Counter
from typing import NamedTuple

from dalsegno.data.lists.fields import AUDIO_ENDING

_SEPARATORS = "|\t;,"
_AFTER_AUDIO = re.compile(rf'{AUDIO_ENDING}"? *([|\t;,])')
_SPACE_AFTER_AUDIO = re.compile(rf"{AUDIO_ENDING} +\S")
_STARTS_WITH_AUDIO = re.compile(rf"\n[^\n|\t;,]{{1,300}}{AUDIO_ENDING} *[|\t;,]")
_FIRST_FIELD = re.compile(r'\s*(?:"[^"]*"|[^|\t;, ]+) *([|\t;,])')


class Row(NamedTuple):
    """Cells without their surrounding white space, and the line's own text."""

    line: int
    cells: list[str]
    raw: str

    def rest(self, first: int, separator: str) -> str:
        """The cells from `first` on as one text, spaced as they were typed."""
        filled = [cell for cell in self.cells[first:] if cell]
        typed = re.search(rf"[\s{re.escape(separator)}]+".join(map(re.escape, filled)), self.raw)
        return typed[0] if typed else separator.join(filled)


def split(text: str) -> tuple[str, list[Row]]:
    """The separator (a space for `name text` lines), and the rows that hold anything."""
    lines = text.split("\n")
    filled = [line[:2000] for line in lines if line.strip(f' {_SEPARATORS}"')]
    separator = _separator(filled[:: len(filled) // 500 + 1])
    if separator == " ":
        rows = [Row(number, _name_and_text(line.strip()), line) for number, line in enumerate(lines, 1)]
    else:
        rows = _quoted(text, lines, separator) or _literal(lines, separator)
    rows = [row._replace(cells=[cell.strip() for cell in row.cells]) for row in rows]
    return separator, [row for row in rows if any(row.cells)]


def _separator(lines: list[str]) -> str:
    """What follows an audio file's name, or else what most lines have."""
    after_audio = Counter(
        match[1] if (match := _AFTER_AUDIO.search(line)) else " " if _SPACE_AFTER_AUDIO.search(line) else ""
        for line in lines
    )
    del after_audio[""]
    if after_audio and 4 * after_audio.total() >= len(lines):
        return after_audio.most_common(1)[0][0]
    for separator in "|\t":
        if 2 * sum(separator in line for line in lines) >= len(lines):
            return separator
    # Commas and semicolons also stand in sentences, so only one right after a line's first word counts.
    first = Counter(match[1] for line in lines if (match := _FIRST_FIELD.match(line)))
    return first.most_common(1)[0][0] if first and 2 * first.total() >= len(lines) else " "


def _name_and_text(line: str) -> list[str]:
    if name := re.search(rf"{AUDIO_ENDING}(?=\s|$)", line):
        return [line[: name.end()], line[name.end() :]]
    return line.split(maxsplit=1)


def _quoted(text: str, lines: list[str], separator: str) -> list[Row] | None:
    """The rows, if the file is CSV through and through. In LJSpeech and Common Voice, quotes are text."""
    if not re.search(rf'(?m)(^|{re.escape(separator)}) *"', text):
        return None
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=True)
    rows, line = [], 0
    try:
        for cells in reader:
            rows.append(Row(line + 1, cells, "\n".join(lines[line : reader.line_num])))
            line = reader.line_num
    except csv.Error:
        return None
    if any(_STARTS_WITH_AUDIO.search(row.raw) for row in rows):  # An open quotation has swallowed the next clip.
        return None
    if separator in ",;":
        return rows
    # A quotation that fills a cell looks like CSV, and two halves of one look like a cell of several lines. So ask
    # for what only a CSV writer does: doubled quotes, a quoted separator, or quotes around the first cell.
    single = [row for row in rows if "\n" not in row.raw]
    proof = (
        any(('"' in cell and '"{}"'.format(cell.replace('"', '""')) in row.raw) for cell in row.cells)
        or any(separator in cell and not _is_repeated(cell, separator) for cell in row.cells)
        or row.raw.lstrip(f" {separator}").startswith('"')
        for row in single
    )
    return rows if any(proof) else None


def _is_repeated(cell: str, separator: str) -> bool:
    """LJSpeech has its text twice, so one stray quote at each end would enclose the separator between them."""
    halves = cell.split(separator)
    return len(halves) == 2 and halves[0][:8] == halves[1][:8]


def _literal(lines: list[str], separator: str) -> list[Row]:
    pattern = re.escape(separator)
    if separator in ",;":
        # In `a.wav,Yes, please` the comma with a space after it is prose, since the separator has none.
        firsts = [line.partition(separator)[2][:1] for line in lines[:500] if separator in line]
        pattern += "(?! )" if 2 * firsts.count(" ") < len(firsts) else ""
    return [Row(number, re.split(pattern, line), line) for number, line in enumerate(lines, 1)]


def width_of(row: Row) -> int:
    """How many cells it has, without the empty ones at its end."""
    return max(index for index, cell in enumerate(row.cells, 1) if cell)
