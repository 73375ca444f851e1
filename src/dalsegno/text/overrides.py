"""Finding where the user has said how to pronounce something: between braces, or in a lexicon."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from dalsegno.errors import DataError
from dalsegno.text import characters, pinyin


class Piece(NamedTuple):
    """A stretch of text, and how the user wants it said; `None` leaves that to the front end."""

    written: str
    spoken: str | None


def inline(text: str) -> Iterator[Piece]:
    """Split at `{spoken}` and `{written=spoken}`, and fold the characters."""
    end = 0
    for match in re.finditer(r"[{｛]([^{}｛｝]*)[}｝]|[{}｛｝]", text):
        written, equals, spoken = (part.strip() for part in characters.folded(match[1] or "").rpartition("="))
        if not spoken or (equals and not written):
            fault = "has no partner" if match[1] is None else "begins a pronunciation with a part missing"
            raise DataError(
                f"The '{match[0][0]}' at position {match.start() + 1} {fault}. "
                "Write a pronunciation as {hang2} or {行=hang2}."
            )
        yield Piece(characters.folded(text[end : match.start()]), None)
        yield Piece(written or spoken, spoken)
        end = match.end()
    yield Piece(characters.folded(text[end:]), None)


def annotated(text: str) -> list[Piece]:
    """The pairs of a text in which every hanzi is followed by its pinyin, as in AISHELL-3: `广 guang3 州 zhou1`."""
    words = characters.folded(text).split()
    pairs = list(zip(words[::2], words[1::2], strict=False))
    is_paired = len(words) == 2 * len(pairs) > 2 and all(
        re.fullmatch(f"[{characters.HANZI}]儿?", written) and pinyin.syllables(spoken) for written, spoken in pairs
    )
    return [Piece(*pair) for pair in pairs] if is_paired else []


class Matcher:
    """Finds a lexicon's words, the longest first, and never inside a longer run of Latin letters or digits.

    An entry in capitals, such as `US`, matches only capitals, unless the whole lexicon is written so.

    Args:
        plain: Gives a text of the same length in which forms that should match are equal.
    """

    def __init__(self, entries: Mapping[str, str], plain: Callable[[str], str]) -> None:
        words = {
            plain(characters.unspaced(characters.folded(word)).strip()): characters.folded(said)
            for word, said in entries.items()
        }
        shouts = len(words) > 1000 and not any(word != word.upper() for word in words)
        self._exact = {word: said for word, said in words.items() if word.isupper() and not shouts}
        self._loose = {word.lower(): said for word, said in words.items() if word not in self._exact}
        self._lengths = sorted({len(word) for word in words if word}, reverse=True)
        self._plain = plain

    def split(self, text: str) -> Iterator[Piece]:
        """`text` must be folded."""
        text = characters.unspaced(text)
        plain = self._plain(text) if self._lengths else ""
        inside = {
            match.start()
            for match in re.finditer(r"(?<=[A-Za-z\d])(?=[A-Za-z\d])|(?<=\d)(?=\.\d)|(?<=\d\.)(?=\d)", plain)
        }
        start = place = 0
        while place < len(plain):
            for length in () if place in inside else self._lengths:
                word = plain[place : place + length]
                said = self._exact.get(word) or self._loose.get(word.lower())
                if said and place + len(word) not in inside:
                    yield Piece(text[start:place], None)
                    start = place + len(word)
                    yield Piece(text[place:start], said)
                    break
            place = max(place + 1, start)
        yield Piece(text[start:], None)
