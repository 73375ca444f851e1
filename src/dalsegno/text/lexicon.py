"""Reading a user's list of words and their pronunciations."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path

from dalsegno import files
from dalsegno.errors import DataError, format_list
from dalsegno.text import characters, pinyin

MAX_BYTES = 8 * 2**20
_MAX_LENGTH = 200
_SEPARATORS = str.maketrans("：，；＝\0", ":,;= ")
_WORD_HEADERS = {"word", "words", "text", "term", "written", "hanzi", "词", "词语", "词条", "汉字", "单词"}
_PRONUNCIATION_HEADERS = {
    "pronunciation",
    "pronunciations",
    "pinyin",
    "phonemes",
    "phones",
    "spoken",
    "拼音",
    "读音",
    "发音",
}


def read(path: Path) -> dict[str, str]:
    """Read a lexicon. A line has a word, then a tab, bar, `=`, comma, semicolon, colon or space, then how to say it."""
    lines = files.read_text(path, max_bytes=MAX_BYTES, error=DataError).split("\n")
    rows = _select_columns(
        [
            (number, cells)
            for number, line in enumerate(lines, 1)
            if not re.match(r"\s*(#|;;;|sep=.$)", line) and any(cells := _split_line(line))
        ]
    )
    entries: dict[str, tuple[int, str]] = {}
    problems = []
    for number, cells in rows:
        if problem := _row_problem(cells):
            problems.append(f"{path}, line {number}: {problem}.")
        elif not re.search(r".\(\d\)$", cells[0]):  # The CMU dictionary's second choices.
            first, spoken = entries.setdefault(cells[0], (number, cells[1]))
            if spoken != cells[1]:
                problems.append(f"{path}, line {number}: line {first} gives '{cells[0]}' as '{spoken}'. Keep one.")
    if problems or not entries:
        raise DataError(
            format_list(problems, separator="\n") or f"{path} has no entries. Write lines like: 银行 yin2 hang2"
        )
    return {word: spoken for word, (_, spoken) in entries.items()}


def validate_entries(entries: Mapping[str, str] | None) -> Mapping[str, str]:
    """Check entries that came from no file, so that a mistake is reported now, and not with each text."""
    for word, spoken in (entries or {}).items():
        if not all(isinstance(each, str) and each.strip() for each in (word, spoken)):
            raise DataError(f"The lexicon has {word!r}: {spoken!r}. Give both the word and its pronunciation as text.")
        if problem := pronunciation_problem(word, spoken):
            raise DataError(f"In the lexicon's entry for '{word}', {problem}.")
    return entries or {}


def _select_columns(rows: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Under a header, the two columns that it names. Without one, all cells that are not empty."""
    for index, (_, header) in enumerate(rows[:10]):
        word_columns, spoken_columns = (
            [column for column, cell in enumerate(header) if cell.lower() in names]
            for names in (_WORD_HEADERS, _PRONUNCIATION_HEADERS)
        )
        if len(word_columns) == len(spoken_columns) == 1:
            rows = [
                (
                    number,
                    cells
                    if any(cells[len(header) :])
                    else [*cells[word_columns[0] :][:1], *cells[spoken_columns[0] :][:1]],
                )
                for number, cells in rows[index + 1 :]
                if cells != header
            ]
            break
    return [(number, [cell for cell in cells if cell]) for number, cells in rows]


def _split_line(line: str) -> list[str]:
    line = line[: 4 * _MAX_LENGTH].translate(_SEPARATORS)
    unquoted = re.sub(r'"[^"]*"|(?<=[nl]u):', "", line)
    separator = next((each for each in "\t|=,;:" if each in unquoted), None)
    if separator in (None, ":"):
        cells = line.split(separator, 1)
    else:
        cells = next(csv.reader([line], delimiter=str(separator), skipinitialspace=True))
    return [" ".join(cell.split()) for cell in cells]


def _row_problem(cells: list[str]) -> str | None:
    if len(cells) != 2:
        remedy = "Write a word, a tab and its pronunciation, or"
        if len(cells) == 1:
            return f"it has '{cells[0][:40]}' alone. {remedy} begin a comment with #"
        return f"it has {len(cells)} values. {remedy} head those two columns word and pronunciation"
    if max(map(len, cells)) > _MAX_LENGTH:
        return f"a word or a pronunciation may have {_MAX_LENGTH} characters at most. Check that it is the right file"
    if any(cell.count('"') % 2 for cell in cells):
        return "a quotation mark has no partner. Keep each entry on one line"
    return pronunciation_problem(*cells)


def pronunciation_problem(word: str, spoken: str) -> str | None:
    """What is wrong with pinyin that was meant for a word. Anything else is a respelling, and may be any text."""
    if characters.has_hanzi(spoken) and not characters.has_hanzi(word) and pinyin.is_pinyin(word):
        return f"the pinyin '{word}' stands where the word should. Put the word first"
    parts = characters.fold_unicode(spoken).split()
    is_meant_as_pinyin = any(map(pinyin.parse_syllables, parts)) or all(
        re.fullmatch(r"[a-zü:]+\d", part) for part in parts
    )
    if all(map(characters.has_hanzi, word)) and not characters.has_hanzi(spoken):
        is_meant_as_pinyin = is_meant_as_pinyin or spoken.islower()
    elif not all(re.fullmatch(r"[a-zü:]+\d", part) for part in parts) or len(parts) == 1:
        return None
    if is_meant_as_pinyin and (
        invalid := [part for part in parts if part.islower() and not pinyin.parse_syllables(part)]
    ):
        return pinyin.bad_syllable_message(invalid[0])
    return None
