"""From a user's text to the phrases that a trained model can say."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from dalsegno.errors import DataError, format_list
from dalsegno.recipes.tts.config import TTSConfig
from dalsegno.recipes.tts.metadata import TTSMetadata
from dalsegno.text import Frontend, FrontendOutput, Symbols, characters, languages, sentences, symbols

_MAX_PHRASE_LENGTH = 200
_WORD_PAUSE, _CLAUSE_PAUSE = 0.03, 0.18


class Phrase(NamedTuple):
    """A part of a text that the decoder says in one go, and the punctuation mark or space at which it was cut."""

    pronunciation: str
    ids: list[int]
    mark: str

    def pause_after(self, sentence_pause: float, speed: float) -> float:
        """The seconds of silence to follow. Pauses within a sentence keep up with the speed."""
        if self.mark in ".!?":
            return sentence_pause
        return (_WORD_PAUSE if self.mark == " " else _CLAUSE_PAUSE) / speed


class PhrasedText(NamedTuple):
    """A text's phrases, with descriptions of the symbols that the model never trained on and of those left out."""

    phrases: list[Phrase]
    untrained: list[str]
    skipped: list[str]


class Phraser:
    """A splitter of text into phrases. Punctuation that the model never trained on becomes silence between them."""

    def __init__(self, config: TTSConfig, metadata: TTSMetadata, lexicon: Mapping[str, str] | None = None) -> None:
        entries = {**config.text.lexicon, **(lexicon or {})}
        self._frontend = Frontend(metadata.language, sandhi=config.text.sandhi, lexicon=entries)
        self._metadata, self._table = metadata, Symbols(metadata.symbols)
        marks = f" '{characters.PUNCTUATION}"
        self._untrained_marks = "".join(mark for mark in marks if mark not in metadata.heard)
        self._accepted = Symbols(dict.fromkeys([*metadata.symbols, *marks]))
        self._trained = Symbols(dict.fromkeys([*metadata.heard, *marks]))

    def split(self, text: str, *, skip_signs: bool = False) -> PhrasedText:
        """Pronounce a text and cut it into phrases.

        Args:
            skip_signs: Leave out emoji and other signs that the model lacks, in place of refusing them.

        Raises:
            DataError: It has a symbol that the model lacks, or nothing to say.
        """
        metadata = self._metadata
        if metadata.language == "ipa" and languages.is_plain_english(text):
            raise DataError(f"This model reads IPA, and {text[:40]!r} is spelt as English. Give its phonemes.")
        # A heading has no full stop. English prose is often wrapped, so there only an empty line ends a sentence.
        ends = r"\n" if metadata.language == "zh" else r"\n(?=[^\S\n]*\n)"
        reading = self._frontend(re.sub(ends, "。", text.rstrip()))
        skipped = []
        if skip_signs:
            skipped = self._accepted.unknown(reading)
            reading = self._remove_unknown_signs(reading)
        unknown = format_list(self._accepted.unknown(reading))
        if metadata.language == "en" and characters.has_hanzi(unknown):
            raise DataError(f"This model speaks English, and has no symbol for {unknown}. Use a Mandarin model.")
        self._accepted.encode(reading)
        phrases = self._cut_into_phrases(reading.pronunciation)
        if not phrases:
            raise DataError(f"There is nothing to say in {text[:40]!r}. Give some words.")
        return PhrasedText(phrases, self._trained.unknown(reading), skipped)

    def _remove_unknown_signs(self, reading: FrontendOutput) -> FrontendOutput:
        """Letters and digits stay, and are refused later: without them a word would be lost."""
        names = {name for _, name in symbols.split(reading.pronunciation)} - set(self._accepted.names)
        signs = {ord(name) for name in names if len(name) == 1 and not name.isalnum()}
        if not signs:
            return reading
        pronunciation = characters.normalize_punctuation(reading.pronunciation.translate(dict.fromkeys(signs, " ")))
        pronunciation = " ".join(pronunciation.split())
        if reading.language != "zh":
            pronunciation = re.sub(r" (?=[!),.:;?])|(?<=\() ", "", pronunciation)
        return reading._replace(pronunciation=pronunciation)

    def _cut_into_phrases(self, pronunciation: str) -> list[Phrase]:
        metadata, untrained = self._metadata, self._untrained_marks
        if "-" in untrained:
            pronunciation = pronunciation.replace("-", " ")
        if "'" in untrained:
            pronunciation = pronunciation.replace("'", "")
        longest = 1 if " " in untrained else min(metadata.longest, _MAX_PHRASE_LENGTH)
        phrases = []
        for part, mark in sentences.split(pronunciation, longest, re.sub("[ '-]", "", untrained)):
            if len(symbols.split(part)) > 2 * _MAX_PHRASE_LENGTH:
                raise DataError(f"'{part[:30]}...' runs on for {len(part):,} characters. Put spaces between its words.")
            if metadata.closes and part[-1] not in characters.PUNCTUATION and "." in metadata.heard:
                part += " ." if metadata.language == "zh" else "."
            phrases.append(Phrase(part, self._table.encode(part), mark))
        return phrases
