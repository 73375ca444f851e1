"""Lists in columns, with a header or in one of the field's customary layouts."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from dalsegno.data.clips import ScanResult
from dalsegno.data.lists import column_inference, fields
from dalsegno.data.lists.audio_paths import is_audio_name
from dalsegno.data.lists.fields import ListEntries
from dalsegno.data.lists.row_parser import DelimitedRow, DelimitedRows, row_width
from dalsegno.errors import DataError, format_list

_TITLE_ROWS = 20
_LAYOUT_NAMES = {
    "path raw text": "LJSpeech",
    "path speaker language text": "GPT-SoVITS",
    "path speaker phonemes text": "FastSpeech 2",
}
_STANDARD_LAYOUTS = {*_LAYOUT_NAMES.values(), "path", "path|text", "path|speaker|text"}


def parse(source: Path, text: str, columns: Sequence[str] | None) -> ListEntries:
    """Parse a delimited list. `columns` names the fields in order, and overrides a header."""
    rows, entries = DelimitedRows(text), ListEntries(source, "")
    top = list(itertools.islice(itertools.filterfalse(_is_comment, rows), 2 * _TITLE_ROWS))
    sample = top + [row for row in rows.sample if top and row.line > top[-1].line and not _is_comment(row)]
    first, header = _find_first_clip_row(sample)
    titles = {row.line for row in sample[: first - 1 if header else first]}
    sample = [row for row in sample if row.line not in titles]
    margin = min((next(index for index, cell in enumerate(row.cells) if cell) for row in sample), default=0)
    clip_rows = [_drop_margin(row, margin) for row in sample if not (header and row.cells == header.cells)]
    table = None
    if clip_rows:
        names = _name_columns(entries, clip_rows, header and _drop_margin(header, margin), columns)
        table = _Table(rows, names, margin, clip_rows, has_header=bool(header), named_by_user=bool(columns))
    skipped: dict[str, list[int]] = {"a comment": [], "a title": [], "the header again": []}
    for row in rows:
        if "#" in row.raw and _is_comment(row):
            skipped["a comment"].append(row.line)
        elif row.line in titles:
            skipped["a title"].append(row.line)
        elif header and row.cells == header.cells:
            skipped["the header again"] += [row.line] if row.line != header.line else []
        elif table:
            table.add_row(entries, row)
    entries.scan.notes[:0] = [
        f"Line {format_list(lines)}: {what}, not a clip." for what, lines in skipped.items() if lines
    ]
    if rows.was_wrapped:
        entries.scan.notes.append("The quotes and padding that a spreadsheet has put around the lines are left out.")
    return entries


class _Table:
    """A list's columns, and how a row's cells are fitted to them."""

    def __init__(
        self,
        rows: DelimitedRows,
        names: list[str],
        margin: int,
        sample: list[DelimitedRow],
        *,
        has_header: bool,
        named_by_user: bool,
    ) -> None:
        """`margin` is the number of empty columns on the left."""
        self._rows, self._names, self._margin = rows, names, margin
        self._takes_rest = named_by_user and names[-1] == "text"
        self._audio_named = 2 * _count_audio_named(sample) > len(sample)
        self._path_index = names.index("path")
        self._fewest = len(names)
        if has_header or "raw" in names:
            needed = ("path", "raw" if "raw" in names else "text")
            self._fewest = max(index for index, name in enumerate(names, 1) if name in needed)

    def add_row(self, entries: ListEntries, row: DelimitedRow) -> None:
        """Add a row's entry, or its problem."""
        names = self._names
        if self._margin:
            if any(row.cells[: self._margin]):
                entries.reject(row.line, "it has a cell to the left of the list's columns", "Remove that cell")
                return
            row = _drop_margin(row, self._margin)
        cells = row.cells
        is_whole = len(cells) == len(names) and cells[-1]
        if not is_whole or (self._audio_named and not is_audio_name(cells[self._path_index])):
            if row_width(row) != len(names) and "text" in names:
                cells = self._rows.refit(row, self._margin, len(names), names.index("text")) or cells
            if self._takes_rest and len(cells) > len(names):
                cells = [*cells[: len(names) - 1], row.join_from(len(names) - 1, self._rows.separator)]
            if problem := self._check(cells):
                entries.reject(row.line, *problem)
                return
        values = dict(zip(names, cells, strict=False))
        if "raw" in values and not values.get("text"):
            values["text"] = values["raw"]
        entries.add(row.line, values)

    def _check(self, cells: list[str]) -> tuple[str, str] | None:
        """The cause and the remedy if a row's cells do not fit the columns, or else `None`."""
        width, separator = len(self._names), "tab" if self._rows.separator == "\t" else f"'{self._rows.separator}'"
        if any(cells[width:]):
            count = max(index for index, cell in enumerate(cells, 1) if cell)
            return (
                f"it has {count} columns where the list has {width}",
                f"Remove the stray {separator}; or name the columns with --columns, "
                "and a last one named text takes the rest",
            )
        if self._audio_named and not any(map(is_audio_name, cells)):
            first = next(filter(None, cells), "")
            return f"'{first[:40]}' is not an audio file's name", "Correct the line, or remove it"
        if 1 < len(cells) < self._fewest:
            return f"it has {len(cells)} columns where the list has {width}", f"Add the missing {separator}"
        return None


def _name_columns(
    entries: ListEntries, sample: list[DelimitedRow], header: DelimitedRow | None, columns: Sequence[str] | None
) -> list[str]:
    """Each column's field. It also names the layout, and notes what is assumed."""
    scan = entries.scan
    if columns:
        names = list(columns)
    elif header:
        names = _columns_from_header(entries.source, header, scan)
    else:
        names = column_inference.infer_columns(entries.source, sample)
    scan.layout = "list with a header" if header else _LAYOUT_NAMES.get(" ".join(names), "|".join(names))
    if not (header or columns or scan.layout in _STANDARD_LAYOUTS):
        scan.notes.append(f"The columns are taken to be {','.join(names)}. If that is wrong, name them with --columns.")
    return names


def _is_comment(row: DelimitedRow) -> bool:
    if not row.raw.lstrip().startswith("#") or _is_header(row):
        return False
    # A file may be named `#1.wav`; a row that was put out of use has a space after its mark.
    return row.cells[0][1:2] in ("", " ", "#") or not any(map(is_audio_name, row.cells))


def _count_audio_named(rows: Iterable[DelimitedRow]) -> int:
    return sum(any(map(is_audio_name, row.cells)) for row in rows)


def _is_header(row: DelimitedRow) -> bool:
    if any(map(is_audio_name, row.cells)) or any(len(cell) > 60 for cell in row.cells):
        return False
    known = fields.match_fields(row.cells)
    if "path" not in known or known["path"].endswith(tuple(".?!。？！")):  # A sentence of one word is no column's name.
        return False
    # `id` or `file` beside unknown words may as well be a title, or a clip of that name.
    return len(known) > 1 or known["path"].lower() not in ("id", "file", "name") or len(row.cells) == 1


def _drop_margin(row: DelimitedRow, margin: int) -> DelimitedRow:
    """Drop a spreadsheet's empty columns on the left."""
    return DelimitedRow(row.line, row.cells[margin:], row.raw)


def _find_first_clip_row(rows: list[DelimitedRow]) -> tuple[int, DelimitedRow | None]:
    """The index of the first clip's row, and the header above it."""
    top = rows[:_TITLE_ROWS]
    audio = next((index for index, row in enumerate(top) if any(map(is_audio_name, row.cells))), None)
    if headers := [index for index, row in enumerate(top[:audio]) if _is_header(row)]:
        return headers[-1] + 1, rows[headers[-1]]
    if audio is not None and 2 * _count_audio_named(rows) >= len(rows) - audio:
        # A row that is shaped like the others is a faulty clip, not a title.
        shape = sum(map(bool, rows[audio].cells))
        alike = (n for n, row in enumerate(top) if sum(map(bool, row.cells)) == shape > 1 and " " not in row.cells[0])
        return min(next(alike, audio), audio), None
    first_wide = next(
        (
            index
            for index, row in enumerate(top)
            if sum(map(bool, row.cells)) > 1 and " " not in next(filter(None, row.cells))
        ),
        0,
    )
    most_are_wide = 2 * sum(row_width(row) > 1 for row in rows) >= len(rows)
    return (first_wide if most_are_wide else 0), None


def _columns_from_header(source: Path, header: DelimitedRow, result: ScanResult) -> list[str]:
    chosen = {name: field for field, name in fields.match_fields(header.cells).items()}
    counts = Counter(cell.lower() for cell in header.cells)
    if repeated := [name for name in chosen if counts[name.lower()] > 1]:
        raise DataError(f"{source}, line {header.line}: two columns are named '{repeated[0]}'. Rename one of them.")
    if unused := [cell for cell in header.cells if cell and cell not in chosen]:
        result.notes.append(
            f"Columns that are not used: {format_list(unused)}. To use one, name them all with --columns."
        )
    return [chosen.get(cell, "-") for cell in header.cells[: row_width(header)]]
