"""Lists in columns, with a header or in one of the field's customary layouts."""

import difflib
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dalsegno.data.clips import Listing
from dalsegno.data.lists import cells, fields
from dalsegno.data.lists.cells import Row
from dalsegno.data.lists.fields import Record, names_audio
from dalsegno.errors import DataError, listing

_TITLE_ROWS = 20
_LJSPEECH = ["path", "raw", "text"]
_LAYOUT_NAMES = {
    "path raw text": "LJSpeech",
    "path speaker language text": "GPT-SoVITS",
    "path speaker phonemes text": "FastSpeech 2",
}
_CUSTOMARY = {*_LAYOUT_NAMES.values(), "path", "path|text", "path|speaker|text"}
_LANGUAGE = r"(?i)(en|zh|ja|jp|ko|kr|yue|de|fr|es|it|pt|ru|nl|pl|ar|hi|tr|vi)([-_][a-z]{2,4})?"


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
    names = list(columns or (_from_header(source, header, result) if header else _guess(source, rows)))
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


def _width(row: Row) -> int:
    return max(index for index, cell in enumerate(row.cells, 1) if cell)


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
    return wide if 2 * sum(_width(row) > 1 for row in rows) >= len(rows) else 0, None


def _from_header(source: Path, header: Row, result: Listing) -> list[str]:
    chosen = {name: field for field, name in fields.assign(header.cells).items()}
    counts = Counter(cell.lower() for cell in header.cells)
    if repeated := [name for name in chosen if counts[name.lower()] > 1]:
        raise DataError(f"{source}, line {header.line}: two columns are named '{repeated[0]}'. Rename one of them.")
    if unused := [cell for cell in header.cells if cell and cell not in chosen]:
        result.notes.append(f"Columns that are not used: {listing(unused)}. To use one, name them all with --columns.")
    return [chosen.get(cell, "-") for cell in header.cells[: _width(header)]]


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


def _guess(source: Path, rows: list[Row]) -> list[str]:
    """The fields of a list without a header, from what its columns hold."""
    sample = rows[:: len(rows) // 2000 + 1]
    widths = Counter(map(_width, sample))
    # Rows without text are narrower, and rows with a stray separator wider, but neither is the rule.
    width = max(widths, key=lambda count: (count > 1, widths[count], -count))
    awaits_text = all(len(row.cells) > width for row in sample if _width(row) > 1)
    if awaits_text and widths[width + 1]:
        width, awaits_text = width + 1, False
    table = list(zip(*(row.cells[:width] for row in sample if _width(row) == width), strict=True))
    place = max(
        range(width), key=lambda index: (sum(map(names_audio, table[index])), not _is_prose(table[index]), -index)
    )
    others = [column for index, column in enumerate(table) if index != place]
    numbers = [_are_measures(column, alone=len(others) == 1) for column in others]
    words = [column for column, skip in zip(others, numbers, strict=True) if not skip]
    if awaits_text and len(words) == 2 and _share(words[1], _LANGUAGE) == 1:
        return ["path", "speaker", "language", "text"]
    rest = _roles(words)
    # In `a.wav, Well, that is so` nothing tells a speaker from the sentence's first word.
    spaced = all(", " in row.raw and not re.search(r'[|\t;"]|,\S', row.raw) for row in sample)
    # One column of numbers is a duration, which is of no use. Two may be a start and an end, or a start and a duration.
    if rest is None or sum(numbers) > 1 or (spaced and len(words) > 1 and not _repeats(words[0])):
        example = " | ".join(column[0][:30] for column in table)
        hint = ",".join(["path", *["-"] * (width - 2), "text"])
        raise DataError(
            f"{source} has {width} columns and no header, and it is not clear which is which: {example}. Name them "
            f"with --columns, as in --columns {hint}; the names are path, text, speaker, language, start, end, "
            "duration, and - for none."
        )
    names = ["-" if skip else rest.pop(0) for skip in numbers]
    return [*names[:place], "path", *names[place:]]


def _are_measures(column: Sequence[str], *, alone: bool) -> bool:
    """Seconds, or counts of samples; not the numbers of speakers, which a spreadsheet may write as `7.0`."""
    if alone:
        return _share(column, r"\d+\.\d+|[1-9]\d{4,6}") == 1
    return _share(column, r"\d+([.,]\d+)?") == 1 and _share(column, r"\d+[.,]0*[1-9]\d*") > 0


def _roles(columns: Sequence[Sequence[str]]) -> list[str] | None:
    if len(columns) < 2:
        return ["text"] * len(columns)
    if len(columns) == 3 and _share(columns[1], r"\{.*\}") > 0.8:
        return ["speaker", "phonemes", "text"]
    if len(columns) == 3 and _share(columns[1], r"(?i)[a-z]{2,3}([-_][a-z]{2,4})?") > 0.8 and not _is_prose(columns[0]):
        return ["speaker", "language", "text"]
    if len(columns) > 2:
        return None
    second, third = columns
    pairs = list(zip(second, third, strict=True))[:50]
    alike = statistics.median(difflib.SequenceMatcher(None, a.lower()[:200], b.lower()[:200]).ratio() for a, b in pairs)
    if alike > 0.8 or (_is_prose(second) and _is_prose(third)):
        return _LJSPEECH[1:] if alike > 0.5 else None
    if _is_prose(second):
        return ["text", "language" if _share(third, _LANGUAGE) == 1 else "speaker"]
    if _is_prose(third) or _share(second, r"\d+(\.0)?") == 1:
        return ["speaker", "text"]
    # Both are short. A speaker comes back again and again, and is neither a sentence nor, after a name, a number.
    is_label = _repeats(second) and _share(second, r".*[.!?。！？]") == 0 and _share(third, r"\d+") < 1
    return ["speaker", "text"] if is_label and len(set(second)) <= len(set(third)) else None


def _repeats(column: Sequence[str]) -> bool:
    return len(set(column)) < len(column) or len(column) == 1


def _share(column: Sequence[str], pattern: str) -> float:
    return sum(bool(re.fullmatch(pattern, cell)) for cell in column) / len(column)


def _is_prose(column: Sequence[str]) -> bool:
    """Sentences, as opposed to labels, which are short or keep coming back."""
    words = statistics.median(len(re.findall(r"[\u3040-\u9fff]{1,2}|[^\s\u3040-\u9fff]+", cell)) for cell in column)
    return words >= 3 and 2 * len(set(column)) > len(column)
