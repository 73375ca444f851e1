"""Inferring which column is which in a list without a header."""

import difflib
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dalsegno import shell
from dalsegno.data.lists.audio_paths import is_audio_name
from dalsegno.data.lists.row_parser import DelimitedRow, row_width
from dalsegno.errors import DataError

_LANGUAGE = r"(?i)(en|zh|ja|jp|ko|kr|yue|de|fr|es|it|pt|ru|nl|pl|ar|hi|tr|vi)([-_][a-z]{2,4})?"


def infer_columns(source: Path, sample: list[DelimitedRow]) -> list[str]:
    """The fields of a list without a header, from what the columns of a sample of its rows hold."""
    widths = Counter(map(row_width, sample))
    # Rows without text are narrower, and rows with a stray separator wider, but neither is the rule.
    width = max(widths, key=lambda count: (count > 1, widths[count], -count))
    has_empty_text_column = all(len(row.cells) > width for row in sample if row_width(row) > 1)
    if has_empty_text_column and widths[width + 1]:
        width, has_empty_text_column = width + 1, False
    table = list(zip(*(row.cells[:width] for row in sample if row_width(row) == width), strict=True))
    path_index = max(
        range(width), key=lambda index: (sum(map(is_audio_name, table[index])), not _is_prose(table[index]), -index)
    )
    others = [column for index, column in enumerate(table) if index != path_index]
    is_duration = [_is_duration_column(column, alone=len(others) == 1) for column in others]
    text_columns = [column for column, skip in zip(others, is_duration, strict=True) if not skip]
    if has_empty_text_column and len(text_columns) == 2 and _fraction_matching(text_columns[1], _LANGUAGE) == 1:
        return ["path", "speaker", "language", "text"]
    text_fields = _infer_text_columns(text_columns)
    # In `a.wav, Well, that is so` nothing tells a speaker from the sentence's first word.
    spaced = all(", " in row.raw and not re.search(r'[|\t;"]|,\S', row.raw) for row in sample)
    # One column of numbers is a duration, which is of no use. Two may be a start and an end, or a start and a duration.
    if (
        text_fields is None
        or sum(is_duration) > 1
        or (spaced and len(text_columns) > 1 and not _has_repeats(text_columns[0]))
    ):
        example = " | ".join(column[0][:30] for column in table)
        hint = shell.quote(",".join(["path", *["-"] * (width - 2), "text"]))
        raise DataError(
            f"{source} has {width} columns and no header, and it is not clear which is which: {example}. Name them "
            f"with --columns, as in --columns {hint}; the names are path, text, speaker, language, start, end, "
            "duration, and - for none."
        )
    names = ["-" if skip else text_fields.pop(0) for skip in is_duration]
    return [*names[:path_index], "path", *names[path_index:]]


def _is_duration_column(column: Sequence[str], *, alone: bool) -> bool:
    """Whether it holds seconds or counts of samples, and not speaker ids, which a spreadsheet may write as `7.0`."""
    if alone:
        return _fraction_matching(column, r"\d+\.\d+|[1-9]\d{4,6}") == 1
    return _fraction_matching(column, r"\d+([.,]\d+)?") == 1 and _fraction_matching(column, r"\d+[.,]0*[1-9]\d*") > 0


def _infer_text_columns(columns: Sequence[Sequence[str]]) -> list[str] | None:
    """The field of each column that is neither a path nor a duration, or `None` if that is ambiguous."""
    if len(columns) < 2:
        return ["text"] * len(columns)
    if len(columns) == 3 and _fraction_matching(columns[1], r"\{.*\}") > 0.8:
        return ["speaker", "phonemes", "text"]
    if (
        len(columns) == 3
        and _fraction_matching(columns[1], r"(?i)[a-z]{2,3}([-_][a-z]{2,4})?") > 0.8
        and not _is_prose(columns[0])
    ):
        return ["speaker", "language", "text"]
    if len(columns) > 2:
        return None
    second, third = columns
    pairs = list(zip(second, third, strict=True))[:50]
    similarity = statistics.median(
        difflib.SequenceMatcher(None, a.lower()[:200], b.lower()[:200]).ratio() for a, b in pairs
    )
    if similarity > 0.8 or (_is_prose(second) and _is_prose(third)):
        return ["raw", "text"] if similarity > 0.5 else None
    if _is_prose(second):
        return ["text", "language" if _fraction_matching(third, _LANGUAGE) == 1 else "speaker"]
    if _is_prose(third) or _fraction_matching(second, r"\d+(\.0)?") == 1:
        return ["speaker", "text"]
    # Both are short. A speaker comes back again and again, and is neither a sentence nor, after a name, a number.
    is_label = (
        _has_repeats(second)
        and _fraction_matching(second, r".*[.!?。！？]") == 0
        and _fraction_matching(third, r"\d+") < 1
    )
    return ["speaker", "text"] if is_label and len(set(second)) <= len(set(third)) else None


def _has_repeats(column: Sequence[str]) -> bool:
    return len(set(column)) < len(column) or len(column) == 1


def _fraction_matching(column: Sequence[str], pattern: str) -> float:
    return sum(bool(re.fullmatch(pattern, cell)) for cell in column) / len(column)


def _is_prose(column: Sequence[str]) -> bool:
    """Whether it holds sentences, as opposed to labels, which are short or keep coming back."""
    words = statistics.median(len(re.findall(r"[\u3040-\u9fff]{1,2}|[^\s\u3040-\u9fff]+", cell)) for cell in column)
    return words >= 3 and 2 * len(set(column)) > len(column)
