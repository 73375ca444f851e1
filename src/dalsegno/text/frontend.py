"""The one path from text to pronunciation, for training and for synthesis."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from dalsegno.errors import ConfigError, DataError, suggest
from dalsegno.files import StrPath
from dalsegno.text import arpabet, characters, english, mandarin, overrides, pinyin
from dalsegno.text import lexicon as lexicons
from dalsegno.text.overrides import Piece

LANGUAGES = ("zh", "en")
MAX_CHARACTERS = 100_000


class Reading(NamedTuple):
    """A `text` as it was given, `normalized` to words, and as the `pronunciation` that a model reads."""

    text: str
    language: str
    normalized: str
    pronunciation: str


def language_of(text: str) -> str:
    """Mandarin if it has any hanzi, is pinyin, or has full-width signs and no letters (62％). Otherwise English."""
    plain = characters.folded(text)
    is_full_width = re.search("[\u3001-\u303f\uff01-\uffe5]", text) and not re.search("[A-Za-z]", plain)
    return "zh" if characters.has_hanzi(plain) or pinyin.is_pinyin(plain) or is_full_width else "en"


class Frontend:
    """`Frontend()("银行")` gives `.normalized` (in words), `.pronunciation` (`yin2 hang2`) and `.language`.

    `{hang2}` in a text is a pronunciation, and `{行=hang2}` is one for the characters before the `=`. A pronunciation
    is pinyin, ARPAbet or another spelling. Those outrank the lexicon, which outranks all else, sandhi too.

    Args:
        language: `"zh"` or `"en"`. By default, each text is Mandarin if it has any hanzi or is pinyin.
        sandhi: Change third tones, 一 and 不 as a speaker would. Otherwise they have their dictionary tones.
        lexicon: Words with their pronunciations, or a file that has a pair on each line.

    Raises:
        ConfigError: A text has hanzi, and the `mandarin` extra is not installed.
        DataError: The lexicon, pinyin or a pronunciation in braces is malformed, or a text has over 100,000 characters.
    """

    def __init__(
        self, language: str | None = None, *, sandhi: bool = True, lexicon: Mapping[str, str] | StrPath | None = None
    ) -> None:
        if language not in (None, *LANGUAGES):
            raise ConfigError(f"There is no language '{language}'. {suggest(language, LANGUAGES)}")
        self._language, self._sandhi = language, sandhi
        entries = lexicons.read(Path(lexicon)) if isinstance(lexicon, str | os.PathLike) else lexicons.checked(lexicon)
        self._matcher = overrides.Matcher(entries, str if language == "en" else mandarin.simplified)

    def __call__(self, text: str) -> Reading:
        if len(text) > MAX_CHARACTERS:
            raise DataError(f"The text has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. Split it.")
        language = self._language or language_of(text)
        pieces = []
        for piece in overrides.annotated(text) or overrides.inline(text):
            for written, spoken in self._matcher.split(piece.written) if piece.spoken is None else [piece]:
                pieces.append(Piece(written, spoken and self._said(written, spoken, language)))
        normalized, pronunciation = self._read(pieces, language)
        return Reading(text, language, " ".join(normalized.split()), pronunciation)

    def _read(self, pieces: list[Piece], language: str) -> tuple[str, str]:
        if language == "en":
            return _english(pieces)
        whole = " ".join(piece.written for piece in pieces)
        if pinyin.is_pinyin(whole) and not characters.has_hanzi(whole):
            pieces = [piece if piece.spoken else Piece(pinyin.checked(piece.written), None) for piece in pieces]
        elif language_of(whole) == "en" and len(re.findall("[A-Za-z]{2,}", whole)) > 2:  # Its numbers are English too.
            pieces = [piece if piece.spoken else Piece(english.normalize(piece.written), None) for piece in pieces]
        return mandarin.read(pieces, with_sandhi=self._sandhi)

    def _said(self, written: str, spoken: str, language: str) -> str:
        if arpabet.is_arpabet(spoken):
            return "{" + " ".join(spoken.split()) + "}"
        if fault := lexicons.fault_in(written, spoken):
            raise DataError(f"In the pronunciation of '{written}', {fault}.")
        return self._read([Piece(spoken, None)], language)[1]


def _english(pieces: Iterable[Piece]) -> tuple[str, str]:
    shown, said = "", ""
    for written, spoken in pieces:
        words = english.normalize(written) if spoken is None else written
        shown += words
        said += characters.plainly_punctuated(characters.unaccented(words)).lower() if spoken is None else spoken
    return shown, re.sub(r" (?=[!),.:;?])|(?<=\() ", "", " ".join(said.split()))
