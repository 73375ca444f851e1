"""Splitting a delimited list into rows and cells: finding its separator, and whether quotes are syntax or text."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from dalsegno.data.lists.fields import AUDIO_ENDING, iter_lines, match_fields

_SEPARATORS = "|\t;,"
_AFTER_AUDIO = re.compile(rf'{AUDIO_ENDING}"? *([|\t;,])')
_SPACE_AFTER_AUDIO = re.compile(rf"{AUDIO_ENDING} +\S")
_STARTS_WITH_AUDIO = re.compile(rf"\n[^\n|\t;,]{{1,300}}{AUDIO_ENDING} *[|\t;,]")
_BEFORE_AUDIO = re.compile(rf'([;,])"?[^ ;,]+{AUDIO_ENDING}"? *$')
_ENDS_WITH_AUDIO = re.compile(rf"{AUDIO_ENDING} *$")
_NAME_BEFORE_SPACE = re.compile(rf"{AUDIO_ENDING}(?=\s|$)")
_SAMPLE_ROWS, _TOP_ROWS = 2000, 60
_FIRST_FIELD = re.compile(r'\s*(?:"[^"]*"|[^|\t;, ]+) *([|\t;,])')


class DelimitedRow(NamedTuple):
    """One row of a delimited list: its line number, its cells without surrounding white space, and its raw text."""

    line: int
    cells: list[str]
    raw: str

    def join_from(self, first: int, separator: str) -> str:
        """The cells from `first` on as one text, spaced as they were typed."""
        filled = [cell for cell in self.cells[first:] if cell]
        typed = re.search(rf"[\s{re.escape(separator)}]+".join(map(re.escape, filled)), self.raw)
        return typed[0] if typed else separator.join(filled)


class DelimitedRows:
    """The rows of a list that hold anything. They are parsed as they are asked for, since all would fill the memory.

    Attributes:
        separator: A space for `name text` lines.
        sample: The first rows, and others spread over the list. A list of up to 2,000 lines is its own sample.
        was_wrapped: The list's lines were the rows of a spreadsheet that knew nothing of their separator.
    """

    def __init__(self, text: str) -> None:
        self._step = text.count("\n") // _SAMPLE_ROWS + 1
        lines = self._sample_lines(text)
        filled = [line[:2000] for _, line in lines if line.strip(f' {_SEPARATORS}"')]
        self.separator = _detect_separator(filled[:: len(filled) // 500 + 1])
        unwrapped = _unwrap(text, filled, self.separator) if self.separator in "|\t" else None
        self._text, self.was_wrapped = unwrapped or text, bool(unwrapped)
        if unwrapped:
            lines = self._sample_lines(unwrapped)
        # In `a.wav,Yes, please` the comma with a space after it is prose, since the separator has none.
        firsts = [line.partition(self.separator)[2][:1] for line in filled if self.separator in line]
        self._has_prose = self.separator in ",;" and 2 * firsts.count(" ") < len(firsts)
        csv_sample = self._sample_csv()
        self._is_csv = csv_sample is not None
        self.sample = list(self._split_lines(lines)) if csv_sample is None else csv_sample

    def __iter__(self) -> Iterator[DelimitedRow]:
        if self._is_csv:
            rows = itertools.starmap(_stripped_row, _parse_csv(self._text, self.separator))
            return (row for row in rows if any(row.cells))
        return self._split_lines(enumerate(iter_lines(self._text), 1))

    def refit(self, row: DelimitedRow, margin: int, width: int, text_index: int) -> list[str] | None:
        """A row's cells with the spaced commas in its text column taken for prose, and all others for separators.

        It is `None` unless that gives `width` cells after the `margin` of empty ones.
        """
        if self.separator not in ",;" or (self._is_csv and '"' in row.raw):
            return None
        parts = row.raw.split(self.separator)[margin:]
        while len(parts) > width and not parts[-1].strip():
            parts.pop()
        end = text_index + 1 + len(parts) - width
        if len(parts) < width or not all(part.startswith(" ") for part in parts[text_index + 1 : end]):
            return None
        cells = [*parts[:text_index], self.separator.join(parts[text_index:end]), *parts[end:]]
        return [cell.strip() for cell in cells]

    def _sample_lines(self, text: str) -> list[tuple[int, str]]:
        filled = (each for each in enumerate(iter_lines(text), 1) if each[1])
        return [*itertools.islice(filled, _TOP_ROWS), *itertools.islice(filled, 0, None, self._step)]

    def _split_lines(self, lines: Iterable[tuple[int, str]]) -> Iterator[DelimitedRow]:
        """Split lines at each separator, taking quotes as text."""
        separator, spaced = self.separator, f"{self.separator} "
        for number, line in lines:
            cells = _split_name_and_text(line.strip()) if separator == " " else line.split(separator)
            if self._has_prose and spaced in line and not (number <= _TOP_ROWS and _names_columns(cells)):
                cells = _join_prose(cells, separator)
            row = _stripped_row(number, cells, line)
            if any(row.cells) and line.strip(" ,;"):  # A spreadsheet's empty row may be in its own separator.
                yield row

    def _sample_csv(self) -> list[DelimitedRow] | None:
        """The sample if the list is CSV, or else `None`. In LJSpeech and Common Voice, quotes are text."""
        separator = self.separator
        if separator == " " or '"' not in self._text:
            return None
        if not re.search(rf'[\n{re.escape(separator)}] *"', self._text) and not re.match(' *"', self._text):
            return None
        sample, is_csv = list[DelimitedRow](), separator in ",;"
        try:
            for index, (number, cells, raw) in enumerate(_parse_csv(self._text, separator)):
                if "\n" in raw and _STARTS_WITH_AUDIO.search(raw):  # An open quotation has swallowed the next clip.
                    return None
                is_csv = is_csv or _shows_csv(cells, raw, separator)
                if len(sample) < _TOP_ROWS or not index % self._step:
                    row = _stripped_row(number, cells, raw)
                    sample += [row] if any(row.cells) else []
        except csv.Error:
            return None
        return sample if is_csv else None


def _stripped_row(number: int, cells: list[str], raw: str) -> DelimitedRow:
    if '="' in raw:  # The formula ="007" is how programs make a spreadsheet keep leading zeros.
        cells = [re.sub(r'^="([^"]*)"$', r"\1", cell) for cell in cells]
    return DelimitedRow(number, [cell.strip() for cell in cells], raw)


def _detect_separator(lines: list[str]) -> str:
    """The separator is what follows an audio file's name, or parts a header, or else what most lines have."""
    after_audio: Counter[str] = Counter()
    for line in lines:
        if match := _AFTER_AUDIO.search(line):
            after_audio[match[1]] += 1
        elif _SPACE_AFTER_AUDIO.search(line):
            after_audio[" "] += 1
    if after_audio and 4 * after_audio.total() >= len(lines):
        return after_audio.most_common(1)[0][0]
    for line, separator in itertools.product(lines[:20], _SEPARATORS):
        if _names_columns(line.split(separator)):
            return separator
    for separator in "|\t":
        if 2 * sum(separator in line for line in lines) >= len(lines):
            return separator
    # Commas and semicolons also stand in sentences, so only one beside a first word or a last path counts.
    first = Counter(match[1] for line in lines if (match := _FIRST_FIELD.match(line) or _BEFORE_AUDIO.search(line)))
    return first.most_common(1)[0][0] if first and 2 * first.total() >= len(lines) else " "


def _unwrap(text: str, sample: list[str], separator: str) -> str | None:
    """The lines of a list with bars or tabs that a spreadsheet has opened as CSV and saved, or `None` if it is not one.

    That puts quotes around whole lines, or cuts them at their commas and pads them all to the same number of cells.
    """
    is_quoted = any(re.match(f'"[^"]*{re.escape(separator)}', line) for line in sample)
    for outer in ",;":
        if is_quoted or _is_padded(sample, outer):
            lines = []
            with suppress(csv.Error):
                for cells in csv.reader((f"{line}\n" for line in iter_lines(text)), delimiter=outer, strict=True):
                    if cells and "\n" in cells[0]:  # That quotation mark was text.
                        break
                    lines.append(outer.join(cells).rstrip(outer if len(cells) > 1 else ""))
                else:
                    return "\n".join(lines)
    return None


def _is_padded(sample: list[str], outer: str) -> bool:
    """Whether lines end with `outer` so that all have as many cells, and too regularly for that to be chance."""
    try:
        rows = list(csv.reader(sample, delimiter=outer, strict=True))
    except csv.Error:
        return False
    is_even = len(set(map(len, rows))) == 1 and not all(row[-1] for row in rows)
    return is_even and (len(rows) >= 10 or any(line.endswith(2 * outer) for line in sample))


def _split_name_and_text(line: str) -> list[str]:
    if name := _NAME_BEFORE_SPACE.search(line):
        return [line[: name.end()], line[name.end() :]]
    return line.split(maxsplit=1)


def _names_columns(cells: list[str]) -> bool:
    known = match_fields(cells)
    return "path" in known and len(known) > 1 and not any(map(_ENDS_WITH_AUDIO.search, cells))


def _join_prose(parts: list[str], separator: str) -> list[str]:
    """Join the parts that a separator with a space after it has parted, unless it follows an audio file's name."""
    cells = [[parts[0]]]
    for part in parts[1:]:
        if part.startswith(" ") and not _ENDS_WITH_AUDIO.search(cells[-1][-1]):
            cells[-1].append(part)
        else:
            cells.append([part])
    return [separator.join(cell) for cell in cells]


def _parse_csv(text: str, separator: str) -> Iterator[tuple[int, list[str], str]]:
    """Each CSV row's line number, cells and raw text. It raises `csv.Error` where the text is not CSV."""
    consumed: list[str] = []

    def feed() -> Iterator[str]:
        for line in iter_lines(text):
            consumed.append(line)
            yield f"{line}\n"

    reader = csv.reader(feed(), delimiter=separator, strict=True, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num - len(consumed) + 1, cells, "\n".join(consumed)
        consumed.clear()


def _shows_csv(cells: list[str], raw: str, separator: str) -> bool:
    """Whether a row has what only a CSV writer makes: doubled quotes, a quoted separator, or a quoted first cell.

    Less will not do: a quotation that fills a cell looks like CSV, and two halves of one like a cell of several lines.
    """
    if '"' not in raw or "\n" in raw:
        return False
    return (
        any(('"' in cell and '"{}"'.format(cell.replace('"', '""')) in raw) for cell in cells)
        or any(separator in cell and not _is_repeated(cell, separator) for cell in cells)
        or raw.lstrip(f" {separator}").startswith('"')
    )


def _is_repeated(cell: str, separator: str) -> bool:
    """Whether the cell is the same text on both sides of a separator.

    LJSpeech has its text twice, so one stray quote at each end would enclose the separator between them.
    """
    halves = cell.split(separator)
    return len(halves) == 2 and halves[0][:8] == halves[1][:8]


def row_width(row: DelimitedRow) -> int:
    """How many cells a row has, without the empty ones at its end."""
    return max(index for index, cell in enumerate(row.cells, 1) if cell)
