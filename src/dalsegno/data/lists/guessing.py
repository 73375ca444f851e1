"""Telling the columns of a list without a header apart."""

import difflib
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dalsegno.data.lists.cells import Row, width_of
from dalsegno.data.lists.fields import names_audio
from dalsegno.errors import DataError

_LANGUAGE = r"(?i)(en|zh|ja|jp|ko|kr|yue|de|fr|es|it|pt|ru|nl|pl|ar|hi|tr|vi)([-_][a-z]{2,4})?"


def names_of(source: Path, rows: list[Row]) -> list[str]:
    """The fields of a list without a header, from what its columns hold."""
    sample = rows[:: len(rows) // 2000 + 1]
    widths = Counter(map(width_of, sample))
    # Rows without text are narrower, and rows with a stray separator wider, but neither is the rule.
    width = max(widths, key=lambda count: (count > 1, widths[count], -count))
    awaits_text = all(len(row.cells) > width for row in sample if width_of(row) > 1)
    if awaits_text and widths[width + 1]:
        width, awaits_text = width + 1, False
    table = list(zip(*(row.cells[:width] for row in sample if width_of(row) == width), strict=True))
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
        return ["raw", "text"] if alike > 0.5 else None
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
