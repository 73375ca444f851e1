"""Lists in columns, with a header or in one of the field's customary layouts."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dalsegno.data.clips import Listing
from dalsegno.data.lists import cells, fields, guessing
from dalsegno.data.lists.cells import Row, width_of
from dalsegno.data.lists.fields import Record, names_audio
from dalsegno.errors import DataError, listing

_TITLE_ROWS = 20
_LAYOUT_NAMES = {
    "path raw text": "LJSpeech",
    "path speaker language text": "GPT-SoVITS",
    "path speaker phonemes text": "FastSpeech 2",
}
_CUSTOMARY = {*_LAYOUT_NAMES.values(), "path", "path|text", "path|speaker|text"}


def read(source: Path, text: str, columns: Sequence[str] | None) -> Listing:
    """`columns` names the fields in order, and overrides a header."""
    separator, rows = cells.split(text)
    comments = [row for row in rows if row.raw.lstrip().startswith("#") and not _is_header(row)]
    # A file may be named `#1.wav`; a row that was put out of use has a space after its mark.
    comments = [row for row in comments if row.cells[0][1:2] in ("", " ", "#") or not any(map(names_audio, row.cells))]
    skipped = {row.line for row in comments}
    rows = [row for row in rows if row.line not in skipped]
    first, header = _beginning(rows)
    result = Listing("")
    asides = {"a comment": comments, "a title": rows[: first - bool(header)]}
    rows = _without_margin(rows[first - bool(header) :])
    if header:
        header = rows.pop(0)
        asides["the header again"] = [row for row in rows if row.cells == header.cells]
        rows = [row for row in rows if row.cells != header.cells]
    result.notes += [
        f"Line {listing(row.line for row in found)}: {what}, not a clip." for what, found in asides.items() if found
    ]
    if not rows:
        return result
    names = list(columns or (_from_header(source, header, result) if header else guessing.names_of(source, rows)))
    result.layout = "list with a header" if header else _LAYOUT_NAMES.get(" ".join(names), "|".join(names))
    if not (header or columns or result.layout in _CUSTOMARY):
        result.notes.append(
            f"The columns are taken to be {','.join(names)}. If that is wrong, name them with --columns."
        )
    takes_rest = bool(columns) and names[-1] == "text"
    audio_named = 2 * sum(any(map(names_audio, row.cells)) for row in rows) > len(rows)
    records = []
    for row in rows:
        found = row.cells
        if takes_rest and len(found) > len(names):
            found = [*found[: len(names) - 1], row.rest(len(names) - 1, separator)]
        if problem := _misfit(found, names, separator, bool(header), audio_named):
            result.problems.append(fields.malformed(source, row.line, *problem))
            continue
        values = dict(zip(names, found, strict=False))
        records.append(Record(row.line, values | {"text": values.get("text") or values.get("raw", "")}))
    fields.add_clips(result, source, records)
    return result


def _is_header(row: Row) -> bool:
    if any(map(names_audio, row.cells)) or any(len(cell) > 60 for cell in row.cells):
        return False
    known = fields.assign(row.cells)
    # `id` or `file` beside unknown words may as well be a title, or a clip of that name.
    return "path" in known and (
        len(known) > 1 or known["path"].lower() not in ("id", "file", "name") or len(row.cells) == 1
    )


def _without_margin(rows: list[Row]) -> list[Row]:
    """A spreadsheet's empty columns on the left. Those on the right are dropped row by row, further on."""
    margin = min((next(index for index, cell in enumerate(row.cells) if cell) for row in rows), default=0)
    return [row._replace(cells=row.cells[margin:]) for row in rows] if margin else rows


def _beginning(rows: list[Row]) -> tuple[int, Row | None]:
    """The index of the first clip's row, and the header above it."""
    top = rows[:_TITLE_ROWS]
    audio = next((index for index, row in enumerate(top) if any(map(names_audio, row.cells))), None)
    if headers := [index for index, row in enumerate(top[:audio]) if _is_header(row)]:
        return headers[-1] + 1, rows[headers[-1]]
    if audio is not None and 2 * sum(any(map(names_audio, row.cells)) for row in rows) >= len(rows) - audio:
        # A row that is shaped like the others is a faulty clip, not a title.
        shape = sum(map(bool, rows[audio].cells))
        alike = (n for n, row in enumerate(top) if sum(map(bool, row.cells)) == shape > 1 and " " not in row.cells[0])
        return min(next(alike, audio), audio), None
    wide = next(
        (
            index
            for index, row in enumerate(top)
            if sum(map(bool, row.cells)) > 1 and " " not in next(filter(None, row.cells))
        ),
        0,
    )
    return wide if 2 * sum(width_of(row) > 1 for row in rows) >= len(rows) else 0, None


def _from_header(source: Path, header: Row, result: Listing) -> list[str]:
    chosen = {name: field for field, name in fields.assign(header.cells).items()}
    counts = Counter(cell.lower() for cell in header.cells)
    if repeated := [name for name in chosen if counts[name.lower()] > 1]:
        raise DataError(f"{source}, line {header.line}: two columns are named '{repeated[0]}'. Rename one of them.")
    if unused := [cell for cell in header.cells if cell and cell not in chosen]:
        result.notes.append(f"Columns that are not used: {listing(unused)}. To use one, name them all with --columns.")
    return [chosen.get(cell, "-") for cell in header.cells[: width_of(header)]]


def _misfit(
    found: list[str], names: list[str], separator: str, has_header: bool, audio_named: bool
) -> tuple[str, str] | None:
    shown = "tab" if separator == "\t" else f"'{separator}'"
    if any(found[len(names) :]):
        count = max(index for index, cell in enumerate(found, 1) if cell)
        return (
            f"it has {count} columns where the list has {len(names)}",
            f"Remove the stray {shown}; or name the columns with --columns, and a last one named text takes the rest",
        )
    if audio_named and not any(map(names_audio, found)):
        return f"'{next(filter(None, found))[:40]}' is not an audio file's name", "Correct the line, or remove it"
    needed = max(index for index, name in enumerate(names, 1) if name in ("path", "raw" if "raw" in names else "text"))
    if 1 < len(found) < (needed if has_header or "raw" in names else len(names)):
        return f"it has {len(found)} columns where the list has {len(names)}", f"Add the missing {shown}"
    return None
