"""Telling a text that the front end cannot read, so that it is not taken for English."""

import re
import unicodedata
from collections import Counter

from dalsegno.text import characters

# fmt: off
_NAMES = {"de": "German", "fr": "French", "es": "Spanish", "it": "Italian", "pt": "Portuguese", "nl": "Dutch",
          "sv": "Swedish", "da": "Danish", "nb": "Norwegian", "fi": "Finnish", "pl": "Polish", "cs": "Czech",
          "hu": "Hungarian", "ro": "Romanian", "tr": "Turkish", "id": "Indonesian", "vi": "Vietnamese", "sw": "Swahili",
          "ru": "Russian", "uk": "Ukrainian", "el": "Greek", "ar": "Arabic", "he": "Hebrew", "hi": "Hindi",
          "th": "Thai", "ja": "Japanese", "ko": "Korean", "yue": "Cantonese", "en": "English", "zh": "Mandarin"}
_ALIASES = {name.lower(): code for code, name in _NAMES.items()} | {
    "eng": "en", "cmn": "zh", "zho": "zh", "chi": "zh", "cn": "zh", "chinese": "zh", "中文": "zh", "普通话": "zh",
    "英文": "en", "英语": "en", "zh-yue": "yue", "zh-hk": "yue", "粤语": "yue", "jp": "ja", "日文": "ja", "日语": "ja",
    "kr": "ko", "deutsch": "de", "français": "fr", "español": "es"}
_NOT_LANGUAGES = ("mix", "mul", "und", "unk", "all", "na", "nan")
# Common words, none of which is common in English or is a syllable such as "la" or "mi".
_COMMON_WORDS = {
    "de": "der das und ist nicht ich sie ein eine einen mit für auf dem sich dass auch wir haben sind wird von aber",
    "fr": "les des est une que qui pas dans vous nous avec sur elle ils sont mais cette être très je du au aux et",
    "es": "los las que una por para del está pero más como muy este esta todo tiene hay cuando también qué el es",
    "it": "che non una sono della gli questo anche più come nel alla molto perché essere delle hanno è il",
    "pt": "que não uma para com você são mais está muito isso ele ela foi também dos seu sua é em",
    "nl": "het een niet dat zijn voor ook maar wij naar heeft deze wordt hij zij geen nog ik",
    "sv": "och att det är inte jag som för med på har till ett vad hon också",
    "da": "og ikke jeg det er til på har af som hvad være også meget",
    "fi": "että ei hän oli ovat mutta kun niin myös tämä minä olen kanssa mitä",
    "pl": "nie się jest że jak ale czy tak był dla tego już przez bardzo jego",
    "cs": "že jsem není jako ale jsou byl také který když jeho velmi nebo",
    "hu": "és hogy nem egy az meg csak már még volt vagy nagyon",
    "ro": "și şi este în nu cu sunt pentru să că din acest foarte",
    "tr": "bir için değil çok ile daha gibi ama kadar sonra olarak ve bu",
    "id": "yang tidak ini itu dengan untuk saya dari akan kamu adalah apa mereka sudah",
    "vi": "và của là không có một tôi được những này người trong cho",
    "sw": "kwa katika ni kuwa hii lakini sana yake kama hiyo watu",
    "en": "the and of to you that it with for this have not are be from they he she we his her your is was in a i",
}
_SCRIPTS = {"HIRAGANA": "ja", "KATAKANA": "ja", "HANGUL": "ko", "GREEK": "el", "THAI": "th", "HEBREW": "he"}
# fmt: on
_WORD_SETS = {code: frozenset(words.split()) for code, words in _COMMON_WORDS.items()}
_MIN_SHARE = 0.08  # Of a text's words, for the common ones and for those with accents.
UNNAMED = "und"  # ISO 639's code for a language that is not determined.


def parse_label(label: str | None) -> str | None:
    """The code for a list's `en_US`, `ZH` or `German`, or `None` for a label that names no language."""
    label = (label or "").strip().lower().replace("_", "-").removeprefix("all-")
    first = re.split(r"[-\s(]", label)[0]
    if code := _ALIASES.get(label) or _ALIASES.get(first):
        return code
    return first if re.fullmatch("[a-z]{2,3}", first) and first not in _NOT_LANGUAGES else None


def guess_other(text: str) -> str | None:
    """`ipa`, the code of a language other than English and Mandarin, or `UNNAMED`. `None` is no sign of any.

    It takes clear evidence, so names and loan words pass, and so may a short sentence of another language.
    """
    letters = Counter(filter(str.isalpha, unicodedata.normalize("NFC", text)))
    total = letters.total()
    phonetic = [count for letter, count in letters.items() if "\u0250" <= letter <= "\u02d1" and letter != "ʼ"]
    if len(phonetic) > 2 and sum(phonetic) > 0.05 * total:
        return "ipa"
    scripts = Counter[str]()
    for letter, count in letters.items():
        script = unicodedata.name(letter, "CJK").split()[0]
        if script not in ("LATIN", "CJK", "FULLWIDTH", "IDEOGRAPHIC", "MATHEMATICAL", "MODIFIER"):
            scripts[_SCRIPTS.get(script, UNNAMED)] += count
    if scripts.total() > max(0.3 * total, 3):
        return scripts.most_common(1)[0][0]
    if sum(count for letter, count in letters.items() if characters.has_hanzi(letter)) > 0.1 * total:
        return None
    return _guess_by_words(_uncapitalized_words(text))


def is_plain_english(text: str) -> bool:
    """Whether it has common English words and nothing but ASCII letters."""
    words = _uncapitalized_words(text)
    return "".join(words).isascii() and any(len(word) > 2 and word in _WORD_SETS["en"] for word in words)


def describe(code: str) -> str:
    """A language as a message names it."""
    return {"ipa": "IPA", UNNAMED: "neither English nor Mandarin"}.get(code) or _NAMES.get(code, f"in '{code}'")


def vits_remedy(code: str) -> str:
    """The way to a voice in a language that the front end lacks."""
    name = "CODE" if code == UNNAMED else code
    return f"The vits recipe has every espeak-ng language: use it with phonemes.language={name}"


def _uncapitalized_words(text: str) -> list[str]:
    """The words in lower case, without those that a capital inside a sentence marks as names."""
    text = unicodedata.normalize("NFC", text.lower() if text.isupper() else text)
    words = []
    for match in re.finditer(r"[^\W_]+", text):
        is_inside = re.match(r"[\w,] ", text[max(match.start() - 2, 0) : match.start()])
        if match[0].isalpha() and (match[0].islower() or not is_inside):
            words.append(match[0].lower())
    return words


def _guess_by_words(words: list[str]) -> str | None:
    counts = Counter(words)
    hits = {code: [counts[word] for word in common if word in counts] for code, common in _WORD_SETS.items()}
    needed = max(_MIN_SHARE * len(words), sum(hits.pop("en")))
    best = max(hits, key=lambda code: sum(hits[code]))
    if len(hits[best]) > 1 and sum(hits[best]) > needed:
        return best
    accented = [count for word, count in counts.items() if not word.isascii()]
    return UNNAMED if len(accented) > 4 and sum(accented) > needed else None
