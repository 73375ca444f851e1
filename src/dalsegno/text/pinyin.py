"""Recognising pinyin, and writing it one way: tone digits, 5 for the neutral tone and v for ü."""

import functools
import re
import unicodedata

from dalsegno.errors import DataError

_SYLLABLE = (
    "(?![iuv])(?:(?:[zcs]h|[bpmfdtnlgkhjqxrzcs])?"
    "(?:[iu]?ang|[iu]?an|u?ai|i?ao|[iu]?a|u?eng|u?en|u?ei|[iuv]?e|i?ong|i?ou|[iu]?o|ing|in|iu|ui|un|van|vn|[iuv])r?"
    "|y(?:ang|an|ao|a|e|ing|in|i|ong|ou|o|uan|un|ue|u|van|vn|ve|v)r?|w(?:ang|an|ai|a|eng|en|ei|o|u)r?|h?ng|h?m|n|r)"
)
_TONES = {"\u0304": "1", "\u0301": "2", "\u030c": "3", "\u0300": "4"}
_MARK = f"[{''.join(_TONES)}]"
# A run of Latin letters and digits, in which "u:" is ü.
WORD = re.compile(r"(?<![0-9])(?:[nl]u:(?=e?[0-5])|[A-Za-zÀ-ÖØ-öø-ǜǹḿ])(?:[nl]u:(?=e?[0-5])|[A-Za-zÀ-ÖØ-öø-ǜǹḿ0-9])*")


@functools.lru_cache(2**12)
def to_tone_number(syllable: str) -> str:
    """Write a syllable with a tone number: `lǜ`, `lu:4` and `lü4` are `lv4`. Without a tone, it is neutral."""
    letters = unicodedata.normalize("NFD", syllable.lower()).replace("u\u0308", "v").replace("u:", "v")
    tone = next((_TONES.get(each, each) for each in letters if each in _TONES or each in "1234"), "5")
    return re.sub("[^a-z]", "", letters) + tone


def parse_syllables(word: str, *, toneless: bool = False) -> list[str] | None:
    """The syllables of a word such as `ni3`, `ni3hao3` or `nǐhǎo`, or `None` if it is not pinyin.

    `toneless` lets a syllable without any tone count too, as a neutral one.
    """
    if word[1:] != word[1:].lower() or re.match(r"[A-Z]\d", word):  # A4 is paper.
        return None
    letters = unicodedata.normalize("NFD", word.lower()).replace("u\u0308", "v").replace("u:", "v")
    parts = re.findall(r"[^0-5]+[0-5]?|.", re.sub(r"([0-5])r$", r"r\1", letters))  # wan2r is wanr2.
    if len(parts) == 1 and re.search(_MARK, letters):
        parts = _split_marked_word(letters)
    for part in parts:
        bare, tones = re.subn(f"[0-5]|{_MARK}", "", part)
        if tones > 1 or not (tones or toneless) or not re.fullmatch(_SYLLABLE, bare):
            return None
    return [to_tone_number(part) for part in parts]


def _split_marked_word(letters: str) -> list[str]:
    """Cut a word with tone marks. An n, g or r before a vowel begins the next syllable, as pinyin's spelling has it."""
    vowels = "[aeiouv]"
    return re.findall(f"[^aeiouv]*+{vowels}++{_MARK}?{vowels}*+(?:ng?(?!{vowels}))?(?:r(?!{vowels}))?|.+", letters)


def is_pinyin(text: str) -> bool:
    """Whether it is mostly syllables with tones. Half will do if the rest are syllables without."""
    words = WORD.findall(_lower_if_pinyin(text))
    toned = sum(parse_syllables(word) is not None for word in words)
    if 2 * toned == len(words) > 0:
        return any(map(str.isdigit, text)) and all(parse_syllables(word, toneless=True) for word in words)
    return 2 * toned > len(words)


def validate_text(text: str) -> str:
    """Check a text in pinyin, and return it ready to be read.

    A mistyped syllable is refused, since it would be spelt out and its tone said as a number.
    """
    text = _lower_if_pinyin(text)
    for word in WORD.findall(text):
        if re.fullmatch(r"[a-zü:]+\d", word) and not parse_syllables(word):
            raise DataError(f"In the pinyin, {bad_syllable_message(word)}.")
    return text


def bad_syllable_message(word: str) -> str:
    """The cause and the remedy for a word that was meant to be a syllable."""
    return f"'{word}' is not a syllable with a tone from 1 to 5. Write pinyin as in yin2 hang2, and English in capitals"


def _lower_if_pinyin(text: str) -> str:
    """Put NI3 HAO3 in lower case. It takes two syllables, since AI2 or CO2 alone is something else."""
    words = WORD.findall(text.lower()) if text.isupper() else []
    return (
        text.lower()
        if len(words) > 1 and any(word[2:] for word in words) and all(map(parse_syllables, words))
        else text
    )
