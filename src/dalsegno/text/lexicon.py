"""Reading a user's list of words and their pronunciations."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path

from dalsegno import files
from dalsegno.errors import DataError, listing
from dalsegno.text import characters, pinyin

MAX_BYTES = 8 * 2**20
_LONGEST = 200
_SEPARATORS = str.maketrans("：，；＝\0", ":,;= ")
_WORD = {"word", "words", "text", "term", "written", "hanzi", "词", "词语", "词条", "汉字", "单词"}
_SAID = {"pronunciation", "pronunciations", "pinyin", "phonemes", "phones", "spoken", "拼音", "读音", "发音"}


def read(path: Path) -> dict[str, str]:
    """A line has a word, then a tab, bar, `=`, comma, semicolon, colon or space, then how to say it."""
    lines = files.read_text(path, max_bytes=MAX_BYTES, error=DataError).split("\n")
    rows = _columns(
        [
            (number, cells)
            for number, line in enumerate(lines, 1)
            if not re.match(r"\s*(#|;;;|sep=.$)", line) and any(cells := _cells(line))
        ]
    )
    entries: dict[str, tuple[int, str]] = {}
    problems = []
    for number, cells in rows:
        if fault := _fault(cells):
            problems.append(f"{path}, line {number}: {fault}.")
        elif not re.search(r".\(\d\)$", cells[0]):  # The CMU dictionary's second choices.
            first, said = entries.setdefault(cells[0], (number, cells[1]))
            if said != cells[1]:
                problems.append(f"{path}, line {number}: line {first} gives '{cells[0]}' as '{said}'. Keep one.")
    if problems or not entries:
        raise DataError(
            listing(problems, separator="\n") or f"{path} has no entries. Write lines like: 银行 yin2 hang2"
        )
    return {word: said for word, (_, said) in entries.items()}


def checked(entries: Mapping[str, str] | None) -> Mapping[str, str]:
    """Entries that came from no file. A fault is reported now, and not with each text that has the word."""
    for word, said in (entries or {}).items():
        if not all(isinstance(each, str) and each.strip() for each in (word, said)):
            raise DataError(f"The lexicon has {word!r}: {said!r}. Give both the word and its pronunciation as text.")
        if fault := fault_in(word, said):
            raise DataError(f"In the lexicon's entry for '{word}', {fault}.")
    return entries or {}


def _columns(rows: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Under a header, the two columns that it names. Without one, all cells that are not empty."""
    for index, (_, header) in enumerate(rows[:10]):
        words, said = ([at for at, cell in enumerate(header) if cell.lower() in names] for names in (_WORD, _SAID))
        if len(words) == len(said) == 1:
            rows = [
                (number, cells if any(cells[len(header) :]) else [*cells[words[0] :][:1], *cells[said[0] :][:1]])
                for number, cells in rows[index + 1 :]
                if cells != header
            ]
            break
    return [(number, [cell for cell in cells if cell]) for number, cells in rows]


def _cells(line: str) -> list[str]:
    line = line[: 4 * _LONGEST].translate(_SEPARATORS)
    unquoted = re.sub(r'"[^"]*"|(?<=[nl]u):', "", line)
    separator = next((each for each in "\t|=,;:" if each in unquoted), None)
    if separator in (None, ":"):
        cells = line.split(separator, 1)
    else:
        cells = next(csv.reader([line], delimiter=str(separator), skipinitialspace=True))
    return [" ".join(cell.split()) for cell in cells]


def _fault(cells: list[str]) -> str | None:
    if len(cells) != 2:
        remedy = "Write a word, a tab and its pronunciation, or"
        if len(cells) == 1:
            return f"it has '{cells[0][:40]}' alone. {remedy} begin a comment with #"
        return f"it has {len(cells)} values. {remedy} head those two columns word and pronunciation"
    if max(map(len, cells)) > _LONGEST:
        return f"a word or a pronunciation may have {_LONGEST} characters at most. Check that it is the right file"
    if any(cell.count('"') % 2 for cell in cells):
        return "a quotation mark has no partner. Keep each entry on one line"
    return fault_in(*cells)


def fault_in(word: str, said: str) -> str | None:
    """What is wrong with pinyin that was meant for a word. Anything else is a respelling, and may be any text."""
    if characters.has_hanzi(said) and not characters.has_hanzi(word) and pinyin.is_pinyin(word):
        return f"the pinyin '{word}' stands where the word should. Put the word first"
    parts = characters.folded(said).split()
    is_meant = any(map(pinyin.syllables, parts)) or all(re.fullmatch(r"[a-zü:]+\d", part) for part in parts)
    if all(map(characters.has_hanzi, word)) and not characters.has_hanzi(said):
        is_meant = is_meant or said.islower()
    elif not all(re.fullmatch(r"[a-zü:]+\d", part) for part in parts) or len(parts) == 1:
        return None
    if is_meant and (odd := [part for part in parts if part.islower() and not pinyin.syllables(part)]):
        return pinyin.complaint(odd[0])
    return None
