"""From a user's text to the phrases that a trained model can say."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from dalsegno.errors import DataError, listing
from dalsegno.recipes.tts.config import TTSConfig
from dalsegno.recipes.tts.conventions import Conventions
from dalsegno.text import Frontend, Symbols, characters, sentences, symbols

_LONGEST = 200
_PAUSES = dict.fromkeys(".!?", 0.35) | {" ": 0.03}
_SHORT_PAUSE = 0.18


class Phrase(NamedTuple):
    """What the decoder says in one go, and the seconds of silence to follow."""

    pronunciation: str
    ids: list[int]
    pause: float


class Script:
    """Punctuation that the model never trained on becomes silence between phrases."""

    def __init__(self, config: TTSConfig, conventions: Conventions, lexicon: Mapping[str, str] | None = None) -> None:
        entries = {**config.text.lexicon, **(lexicon or {})}
        self._read = Frontend(conventions.language, sandhi=config.text.sandhi, lexicon=entries)
        self._conventions, self._table = conventions, Symbols(conventions.symbols)
        marks = f" '{characters.PUNCTUATION}"
        self._unheard = "".join(mark for mark in marks if mark not in conventions.heard)
        self._sayable = Symbols(dict.fromkeys([*conventions.symbols, *marks]))
        self._trained = Symbols(dict.fromkeys([*conventions.heard, *marks]))

    def phrases(self, text: str) -> tuple[list[Phrase], list[str]]:
        """The phrases, and those of their symbols that the model has but never trained on.

        Raises:
            DataError: It has a symbol that the model lacks, or nothing to say.
        """
        known = self._conventions
        # A heading has no full stop. English prose is often wrapped, so there only an empty line ends a sentence.
        ends = r"\n" if known.language == "zh" else r"\n(?=[^\S\n]*\n)"
        reading = self._read(re.sub(ends, "。", text.rstrip()))
        if known.language == "en" and characters.has_hanzi(unknown := listing(self._sayable.unknown(reading))):
            raise DataError(f"This model speaks English, and has no symbol for {unknown}. Use a Mandarin model.")
        self._sayable.encode(reading)
        said = reading.pronunciation.translate(
            {ord(mark): new for mark, new in ("- ", ("'", "")) if mark in self._unheard}
        )
        longest = 1 if " " in self._unheard else min(known.longest, _LONGEST)
        phrases = []
        for part, mark in sentences.split(said, longest, re.sub("[ '-]", "", self._unheard)):
            if len(symbols.split(part)) > 2 * _LONGEST:
                raise DataError(f"'{part[:30]}...' runs on for {len(part):,} characters. Put spaces between its words.")
            if known.closes and part[-1] not in characters.PUNCTUATION and "." in known.heard:
                part += " ." if known.language == "zh" else "."
            phrases.append(Phrase(part, self._table.encode(part), _PAUSES.get(mark, _SHORT_PAUSE)))
        if not phrases:
            raise DataError(f"There is nothing to say in {text[:40]!r}. Give some words.")
        return phrases, self._trained.unknown(reading)
