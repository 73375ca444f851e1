"""Finding where the user has said how to pronounce something: between braces, or in a lexicon."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from dalsegno.errors import DataError
from dalsegno.text import characters, pinyin


class TextSpan(NamedTuple):
    """A span of text, and how the user wants it pronounced. `None` leaves that to the front end."""

    written: str
    spoken: str | None


def split_at_braces(text: str) -> Iterator[TextSpan]:
    """Split at `{spoken}` and `{written=spoken}`, and fold the characters."""
    end = 0
    for match in re.finditer(r"[{｛]([^{}｛｝]*)[}｝]|[{}｛｝]", text):
        written, equals, spoken = (part.strip() for part in characters.fold_unicode(match[1] or "").rpartition("="))
        if not spoken or (equals and not written):
            problem = "has no partner" if match[1] is None else "begins a pronunciation with a part missing"
            raise DataError(
                f"The '{match[0][0]}' at position {match.start() + 1} {problem}. "
                "Write a pronunciation as {hang2} or {行=hang2}."
            )
        yield TextSpan(characters.fold_unicode(text[end : match.start()]), None)
        yield TextSpan(written or spoken, spoken)
        end = match.end()
    yield TextSpan(characters.fold_unicode(text[end:]), None)


def parse_hanzi_pinyin_pairs(text: str) -> list[TextSpan]:
    """The pairs of a text in which every hanzi is followed by its pinyin, as in AISHELL-3: `广 guang3 州 zhou1`."""
    words = characters.fold_unicode(text).split()
    pairs = list(zip(words[::2], words[1::2], strict=False))
    is_paired = len(words) == 2 * len(pairs) > 2 and all(
        re.fullmatch(f"[{characters.HANZI}]儿?", written) and pinyin.parse_syllables(spoken)
        for written, spoken in pairs
    )
    return [TextSpan(*pair) for pair in pairs] if is_paired else []


class LexiconMatcher:
    """A matcher for a lexicon's words: the longest first, and never inside a run of Latin letters or digits.

    An entry in capitals, such as `US`, matches only capitals, unless the whole lexicon is written so.

    Args:
        canonicalize: Gives a text of the same length in which forms that should match are equal.
    """

    def __init__(self, entries: Mapping[str, str], canonicalize: Callable[[str], str]) -> None:
        words = {
            canonicalize(
                characters.remove_hanzi_spaces(characters.fold_unicode(word)).strip()
            ): characters.fold_unicode(spoken)
            for word, spoken in entries.items()
        }
        is_all_capitals = len(words) > 1000 and not any(word != word.upper() for word in words)
        self._case_sensitive = {
            word: spoken for word, spoken in words.items() if word.isupper() and not is_all_capitals
        }
        self._case_insensitive = {
            word.lower(): spoken for word, spoken in words.items() if word not in self._case_sensitive
        }
        self._lengths = sorted({len(word) for word in words if word}, reverse=True)
        self._canonicalize = canonicalize

    def split(self, text: str) -> Iterator[TextSpan]:
        """Split `text` at the lexicon's words. It must have been through `characters.fold_unicode`."""
        text = characters.remove_hanzi_spaces(text)
        canonical = self._canonicalize(text) if self._lengths else ""
        inside = {
            match.start()
            for match in re.finditer(r"(?<=[A-Za-z\d])(?=[A-Za-z\d])|(?<=\d)(?=\.\d)|(?<=\d\.)(?=\d)", canonical)
        }
        start = index = 0
        while index < len(canonical):
            if index not in inside:
                for length in self._lengths:
                    word = canonical[index : index + length]
                    spoken = self._case_sensitive.get(word) or self._case_insensitive.get(word.lower())
                    if spoken and index + len(word) not in inside:
                        yield TextSpan(text[start:index], None)
                        start = index + len(word)
                        yield TextSpan(text[index:start], spoken)
                        break
            index = max(index + 1, start)
        yield TextSpan(text[start:], None)
