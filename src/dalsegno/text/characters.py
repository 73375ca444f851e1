"""Bringing the many ways to type a character down to one."""

import functools
import re
import unicodedata

HANZI = "〇\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af"
PUNCTUATION = "!(),-.:;?"

_KEPT = "，！？；（）…²³™″"  # Folded, these would join 1 and 200 to "1,200", and make 102 of "10²".
_AREAS = {"㎟": "mm²", "㎠": "cm²", "㎡": "m²", "㎢": "km²", "㎤": "cm³", "㎥": "m³"}
_SAME = {"’": "'", "‘": "'", "ʼ": "'", "´": "'", "−": "-", "‐": "-", "‑": "-", "–": "-", "〜": "~", "º": "°", "⁄": "/"}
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


def folded(text: str) -> str:
    """With ordinary digits, letters and spaces for full-width and other forms, and nothing invisible."""
    return "".join(map(_folded, unicodedata.normalize("NFC", text)))


@functools.lru_cache(2**14)
def _folded(character: str) -> str:
    if character.isspace():
        return " "
    if unicodedata.category(character) == "Cf" or "\ufe00" <= character <= "\ufe0f":
        return ""
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    if character in _KEPT or character in _AREAS:
        return _AREAS.get(character, character)
    plain = "".join(_SAME.get(each, each) for each in _SAME.get(character) or unicodedata.normalize("NFKC", character))
    return f" {plain} " if unicodedata.category(character) == "No" else plain  # "1½" is not 11/2.


def unspaced(text: str) -> str:
    """Without the spaces between hanzi that transcripts for recognition have. They would part 银 from 行."""
    return re.sub(f"(?<=[{HANZI}]) +(?=[{HANZI}])", "", text)


def unaccented(text: str) -> str:
    """Latin letters without their accents. Other alphabets keep theirs."""
    bare = re.sub(r"(?<=[A-Za-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", text))
    return unicodedata.normalize("NFC", bare).translate(_UNACCENTED)


def plainly_punctuated(text: str) -> str:
    """With only the marks in `PUNCTUATION`, one at a time. Quotes go, and an apostrophe stays inside a word."""
    text = re.sub(r"(?<![A-Za-z])'|'(?![A-Za-z])", " ", text)
    text = re.sub(r"--+|(?<= )-(?= )|[—―]+", ", ", text).translate(_MARKS)
    return re.sub(r"([!,.:;?])(?: *+[!,.:;?])+", lambda run: max(run[0], key=" ,:;.!?".index), text)
