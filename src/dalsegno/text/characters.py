"""Unicode normalization: bringing the many ways to type a character down to one."""

import functools
import re
import unicodedata

HANZI = "〇\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af"
PUNCTUATION = "!(),-.:;?"

_NOT_FOLDED = "，！？；（）…²³™″"  # Folded, these would join 1 and 200 to "1,200", and make 102 of "10²".
_AREAS = {"㎟": "mm²", "㎠": "cm²", "㎡": "m²", "㎢": "km²", "㎤": "cm³", "㎥": "m³"}
_EQUIVALENTS = {
    "’": "'",
    "‘": "'",
    "ʼ": "'",
    "´": "'",
    "−": "-",
    "‐": "-",
    "‑": "-",
    "–": "-",
    "〜": "~",
    "º": "°",
    "⁄": "/",
}
_MARKS = str.maketrans(
    dict(zip("，、。！？；（）…—―[]【】〔〕~", ",,.!?;().,,()()(),", strict=True))
    | dict.fromkeys('"“”„«»‹›《》〈〉「」『』`·・•_/|¡¿', " ")
)
_UNACCENTED = str.maketrans(
    {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "Æ": "Ae", "Œ": "Oe", "Ø": "O", "Ł": "L", "Đ": "D"}
)


def has_hanzi(text: str) -> bool:
    """Whether there is a Chinese character in it."""
    return re.search(f"[{HANZI}]", text) is not None


def fold_unicode(text: str) -> str:
    """Replace full-width and other forms with ordinary digits, letters and spaces, and remove what is invisible."""
    return "".join(map(_fold_character, unicodedata.normalize("NFC", text)))


@functools.lru_cache(2**14)
def _fold_character(character: str) -> str:
    if character.isspace():
        return " "
    if unicodedata.category(character) == "Cf" or "\ufe00" <= character <= "\ufe0f":
        return ""
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    if character in _NOT_FOLDED or character in _AREAS:
        return _AREAS.get(character, character)
    plain = "".join(
        _EQUIVALENTS.get(each, each) for each in _EQUIVALENTS.get(character) or unicodedata.normalize("NFKC", character)
    )
    return f" {plain} " if unicodedata.category(character) == "No" else plain  # "1½" is not 11/2.


def remove_hanzi_spaces(text: str) -> str:
    """Remove the spaces between hanzi that transcripts for recognition have. They would part 银 from 行."""
    return re.sub(f"(?<=[{HANZI}]) +(?=[{HANZI}])", "", text)


def strip_accents(text: str) -> str:
    """Remove the accents of Latin letters. Other alphabets keep theirs."""
    bare = re.sub(r"(?<=[A-Za-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", text))
    return unicodedata.normalize("NFC", bare).translate(_UNACCENTED)


def normalize_punctuation(text: str) -> str:
    """Leave only the marks in `PUNCTUATION`, one at a time. Quotes go, and an apostrophe stays inside a word."""
    text = re.sub(r"(?<![A-Za-z])'|'(?![A-Za-z])", " ", text)
    text = re.sub(r"--+|(?<= )-(?= )|[—―]+", ", ", text).translate(_MARKS)
    return re.sub(r"([!,.:;?])(?: *+[!,.:;?])+", lambda run: max(run[0], key=" ,:;.!?".index), text)
