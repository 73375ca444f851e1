"""A long text as words, with the places where it may be cut, and the letters that each stretch is spoken as."""

import enum
import re
import unicodedata
from collections.abc import Callable

import numpy as np

from dalsegno.data.lists import subtitles
from dalsegno.text import characters, english, mandarin, mandarin_numbers
from dalsegno.text.frontend import Frontend

UNSPACED = f"{characters.HANZI}\u3040-\u30ff"  # Scripts in which each character counts as a word.
_OPENING = "“‘「『《〈（【"
_CLOSING = "\"'”’»«」』》〉）】)\\]_*"
_WORD = re.compile(
    rf"[{_OPENING}]*(?:[{UNSPACED}]|(?:\{{[^{{}}\n]{{1,80}}\}}|(?!--)[^\s{UNSPACED}{_OPENING}—，。！？；：、])+|\S)"
    rf"(?:(?![{_OPENING}])[^\w\s{{])*\s*"
)
_BROKEN_WORD = re.compile(r"\b([^\W\d_]+)- *\n *([^\W\d_]+)")
_TITLE = re.compile(r"\W*(?:Mrs?|Ms|Dr|Prof|St|Mt|Messrs|Capt|Col|Gen|Rev|Nr|No|vs|[A-Z])\.")
# Frequent in English, and no common word of another language in Latin letters.
_ENGLISH_WORDS = re.compile(r"\b(?:the|and|that|with|you|your|this|have|from|they|which|not|it|his|she|would|what)\b")


class Break(enum.IntEnum):
    """What follows a word, from the worst place for a cut to the best."""

    NONE = 0
    LINE = 1
    CLAUSE = 2
    SENTENCE = 3


class Transcript:
    """A text split into words.

    Attributes:
        words: Each with its punctuation and the white space after it.
        breaks: The `Break` after each word.
    """

    def __init__(self, text: str) -> None:
        self.words: list[str] = []
        leading = ""
        for word in _WORD.findall(_remove_typesetting(text)):
            if any(map(str.isalnum, word)):
                self.words.append(leading + word)
                leading = ""
            elif self.words and not leading and "\n" not in self.words[-1] and not re.match(r"[«„(\[]", word):
                self.words[-1] += word
            else:
                leading += word
        self.breaks = np.array(list(map(find_break, self.words, [*self.words[1:], ""])), np.int8)

    def text(self, first: int, stop: int) -> str:
        """Words `first:stop` as they are written, on one line."""
        return subtitles.join_lines("".join(self.words[first:stop]))


def _remove_typesetting(text: str) -> str:
    """The text without lines such as `* * *`, footnote numbers, marks of emphasis and hyphens that only end a line."""
    text = re.sub(r"\u00ad\n?|[\0\x1a\u200b\ufeff]|\[\d{1,4}\]", "", unicodedata.normalize("NFC", text))
    text = re.sub(r"(?m)^[^\w\n]*$|^#+ |\*|(?<![^\W_])_|_(?![^\W_])", "", text)
    known = set(re.findall(r"[^\W\d_]+", _BROKEN_WORD.sub(" ", text).lower()))

    def join(match: re.Match[str]) -> str:
        # The hyphen of "well-known" stays: the text has each half as a word elsewhere, and never both as one.
        first, second = match[1].lower(), match[2].lower()
        is_compound = match[2][0].isupper() or (first + second not in known and first in known and second in known)
        return f"{match[1]}-{match[2]}" if is_compound else match[1] + match[2]

    return _BROKEN_WORD.sub(join, text)


def find_break(word: str, following: str) -> Break:
    """The kind of break between two words. `word` includes the white space after it."""
    marks = re.split(r"[^\W_]", word)[-1]
    if marks.count("\n") > 1 or not following:
        return Break.SENTENCE
    if _TITLE.fullmatch(word.strip()):
        return Break.LINE if "\n" in marks else Break.NONE
    if re.search("[.!?…。！？؟।]", marks):
        return Break.CLAUSE if following.lstrip(_OPENING + _CLOSING)[:1].islower() else Break.SENTENCE
    if re.search("[,;:—–，；：、،)）]|--", marks):
        return Break.CLAUSE
    return Break.LINE if "\n" in marks else Break.NONE


def detect_language(text: str) -> str | None:
    """`en`, `zh`, `ja` or `ko` where the text plainly is that. Other languages have to be named."""
    sample = text[:100_000].lower()
    letters = max(sum(map(str.isalpha, sample)), 1)
    for language, script, share in (("ja", "\u3040-\u30ff", 0.1), ("ko", "\uac00-\ud7af", 0.3)):
        if len(re.findall(f"[{script}]", sample)) > share * letters:
            return language
    if len(re.findall(f"[{characters.HANZI}]", sample)) > 0.3 * letters:
        return "zh"
    return "en" if len(_ENGLISH_WORDS.findall(sample)) > 0.05 * len(sample.split()) else None


def make_speller(language: str, *, by_sound: bool) -> Callable[[str], str]:
    """A function from text to the letters that are compared with what is heard, without spaces or punctuation.

    English and Mandarin have their numbers spelled out. With `by_sound`, Mandarin becomes pinyin without tones,
    since a recogniser often writes another character of the same sound.
    """
    pinyin = Frontend("zh", sandhi=False) if language == "zh" and by_sound else None

    def spell(text: str) -> str:
        text = characters.fold_unicode(re.sub(r"=[^{}=]*\}|[{}_*]", "", text))  # Of {word=sound}, the word.
        if language == "en":
            text = characters.strip_accents(english.normalize(text))
        elif pinyin and characters.has_hanzi(text := mandarin_numbers.normalize(text)):
            text = re.sub(r"\d", "", pinyin(text).pronunciation)
        elif language == "zh":
            text = mandarin.to_simplified(mandarin_numbers.normalize(text))
        return "".join(each for each in text.lower() if unicodedata.category(each)[0] in "LMN")

    return spell
