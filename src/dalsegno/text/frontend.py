"""The one path from text to pronunciation, for training and for synthesis."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from dalsegno.errors import ConfigError, DataError, suggest
from dalsegno.files import StrPath
from dalsegno.text import arpabet, characters, english, languages, mandarin, overrides, pinyin
from dalsegno.text import lexicon as lexicons
from dalsegno.text.overrides import TextSpan

LANGUAGES = ("zh", "en", "ipa")
MAX_CHARACTERS = 100_000


class FrontendOutput(NamedTuple):
    """What a `Frontend` returns, a named tuple.

    Attributes:
        text: The text as it was given.
        language: The language that it was read in, `"zh"`, `"en"` or `"ipa"`.
        normalized: The text with its numbers and abbreviations written out as words.
        pronunciation: What a model reads. `Symbols.encode` turns it into ids.
    """

    text: str
    language: str
    normalized: str
    pronunciation: str


def detect_language(text: str) -> str:
    """`zh` if the text has any hanzi, is pinyin, or has full-width signs and no letters (62％). Otherwise `en`."""
    plain = characters.fold_unicode(text)
    is_full_width = re.search("[\u3001-\u303f\uff01-\uffe5]", text) and not re.search("[A-Za-z]", plain)
    return "zh" if characters.has_hanzi(plain) or pinyin.is_pinyin(plain) or is_full_width else "en"


def guess_other_language(text: str) -> str | None:
    """As `languages.guess_other`. Pinyin has accents, and is Mandarin all the same."""
    code = languages.guess_other(text)
    return None if code and pinyin.is_pinyin(characters.fold_unicode(text)) else code


def validate_language(language: str) -> None:
    """Refuse a language that the front end lacks, and name the recipe that has it."""
    if language in LANGUAGES:
        return
    code = languages.parse_label(language)
    if code in LANGUAGES:
        raise ConfigError(f"There is no language '{language}'. Did you mean '{code}'?")
    remedy = f"It has zh, en and ipa. {languages.vits_remedy(code)}." if code else suggest(language, LANGUAGES)
    raise ConfigError(f"The text front end has no language '{language}'. {remedy}")


class Frontend:
    """A text front end, which normalizes Mandarin or English and gives its pronunciation.

    `Frontend()("银行")` gives `.normalized` (in words), `.pronunciation` (`yin2 hang2`) and `.language`.

    `{hang2}` in a text is a pronunciation, and `{行=hang2}` is one for the characters before the `=`. A pronunciation
    is pinyin, ARPAbet or another spelling. Those outrank the lexicon, which outranks all else, sandhi too.

    Args:
        language: `"zh"`, `"en"`, or `"ipa"` for phonemes that are taken as written. By default, each text is Mandarin
            if it has any hanzi or is pinyin, and otherwise English, with a warning if it is plainly neither.
        sandhi: Change third tones, 一 and 不 as a speaker would. Otherwise they have their dictionary tones.
        lexicon: Words with their pronunciations, or a file that has a pair on each line.

    Raises:
        ConfigError: A text has hanzi, and the `mandarin` extra is not installed.
        DataError: The lexicon, pinyin or a pronunciation in braces is malformed, or a text has over 100,000 characters.
    """

    def __init__(
        self, language: str | None = None, *, sandhi: bool = True, lexicon: Mapping[str, str] | StrPath | None = None
    ) -> None:
        if language is not None:
            validate_language(language)
        if language == "ipa" and lexicon:
            raise ConfigError("IPA is taken as it is written, so it has no use for a lexicon. Leave that out.")
        self._language, self._sandhi = language, sandhi
        entries = (
            lexicons.read(Path(lexicon))
            if isinstance(lexicon, str | os.PathLike)
            else lexicons.validate_entries(lexicon)
        )
        self._matcher = overrides.LexiconMatcher(entries, str if language == "en" else mandarin.to_simplified)

    def __call__(self, text: str) -> FrontendOutput:
        """Normalize a text and give its pronunciation.

        Args:
            text: Up to 100,000 characters, which may include pronunciations in braces.
        """
        if len(text) > MAX_CHARACTERS:
            raise DataError(f"The text has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. Split it.")
        if self._language == "ipa":
            return FrontendOutput(text, "ipa", " ".join(text.split()), _pronounce_ipa(text))
        language = self._language or detect_language(text)
        if self._language is None and (other := guess_other_language(text)):
            cause = (
                f"{text[:40]!r} seems to be {languages.describe(other)}, and is read as {languages.describe(language)}"
            )
            warnings.warn(f"{cause}. If that is meant, give the language.", stacklevel=2)
        spans = []
        for span in overrides.parse_hanzi_pinyin_pairs(text) or overrides.split_at_braces(text):
            parts = self._matcher.split(span.written) if span.spoken is None else [span]
            for written, spoken in parts:
                spans.append(TextSpan(written, spoken and self._pronounce_override(written, spoken, language)))
        normalized, pronunciation = self._pronounce(spans, language)
        return FrontendOutput(text, language, " ".join(normalized.split()), pronunciation)

    def _pronounce(self, spans: list[TextSpan], language: str) -> tuple[str, str]:
        if language == "en":
            return _pronounce_english(spans)
        whole = " ".join(span.written for span in spans)
        if pinyin.is_pinyin(whole) and not characters.has_hanzi(whole):
            spans = [span if span.spoken else TextSpan(pinyin.validate_text(span.written), None) for span in spans]
        elif (
            detect_language(whole) == "en" and len(re.findall("[A-Za-z]{2,}", whole)) > 2
        ):  # Its numbers are English too.
            spans = [span if span.spoken else TextSpan(english.normalize(span.written), None) for span in spans]
        return mandarin.pronounce(spans, with_sandhi=self._sandhi)

    def _pronounce_override(self, written: str, spoken: str, language: str) -> str:
        if arpabet.is_arpabet(spoken):
            return "{" + " ".join(spoken.split()) + "}"
        if problem := lexicons.pronunciation_problem(written, spoken):
            raise DataError(f"In the pronunciation of '{written}', {problem}.")
        return self._pronounce([TextSpan(spoken, None)], language)[1]


def _pronounce_english(spans: Iterable[TextSpan]) -> tuple[str, str]:
    normalized, pronunciation = "", ""
    for written, spoken in spans:
        words = english.normalize(written) if spoken is None else written
        normalized += words
        pronunciation += (
            characters.normalize_punctuation(characters.strip_accents(words)).lower() if spoken is None else spoken
        )
    return normalized, _tidy_spaces(pronunciation)


def _pronounce_ipa(text: str) -> str:
    """Diacritics become symbols of their own. Nothing is folded, since that would make h of ʰ."""
    visible = "".join(each for each in unicodedata.normalize("NFD", text) if unicodedata.category(each) != "Cf")
    return _tidy_spaces(characters.normalize_punctuation(" ".join(visible.split())))


def _tidy_spaces(pronunciation: str) -> str:
    return re.sub(r" (?=[!),.:;?])|(?<=\() ", "", " ".join(pronunciation.split()))
