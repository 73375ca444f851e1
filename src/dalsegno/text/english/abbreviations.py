"""Rules for English titles, abbreviations, initials and Roman numerals."""

import re

from dalsegno.text.english.numbers import cardinal, expand_ordinal, parse_roman
from dalsegno.text.english.rules import NEW_SENTENCE, Rule, any_of, text_after, text_before, with_full_stop

# fmt: off
# These come before a name, so their full stop ends no sentence.
TITLES = {"mr": "mister", "mrs": "missus", "ms": "miz", "dr": "doctor", "drs": "doctors", "prof": "professor",
          "st": "saint", "mt": "mount", "ft": "fort", "rev": "reverend", "hon": "honorable", "gen": "general",
          "maj": "major", "col": "colonel", "capt": "captain", "lt": "lieutenant", "sgt": "sergeant",
          "cpl": "corporal", "cmdr": "commander", "adm": "admiral", "supt": "superintendent", "pres": "president",
          "gov": "governor", "sen": "senator", "rep": "representative", "messrs": "messieurs", "mme": "madame",
          "mlle": "mademoiselle", "vs": "versus", "e.g": "for example", "i.e": "that is", "cf": "compare",
          "approx": "approximately"}
_ABBREVIATIONS = {"jr": "junior", "sr": "senior", "esq": "esquire", "co": "company", "corp": "corporation",
                  "ltd": "limited", "inc": "incorporated", "bros": "brothers", "dept": "department",
                  "govt": "government", "univ": "university", "assn": "association", "misc": "miscellaneous",
                  "ave": "avenue", "blvd": "boulevard", "rd": "road", "etc": "et cetera"}
_BEFORE_NUMBERS = {"no": "number", "nos": "numbers", "fig": "figure", "figs": "figures", "vol": "volume",
                   "ch": "chapter", "p": "page", "pp": "pages", "eq": "equation", "apt": "apartment", "ste": "suite",
                   "rm": "room", "ext": "extension", "hwy": "highway", "rte": "route"}
_SLASHED = {"w/o": "without", "w/": "with", "c/o": "care of", "b/c": "because"}
# These are words too, unless they have a capital.
_ALSO_WORDS = ("hon", "gen", "col", "rev", "sen", "maj", "gov", "prof", "rep", "pres", "bros")
_BEFORE_ROMAN = ("act", "appendix", "article", "book", "bowl", "canto", "chapter", "class", "episode", "grade", "level",
                 "part", "phase", "psalm", "scene", "section", "stage", "table", "title", "type", "volume", "war")
# fmt: on
_ROMAN = r"(?=[IVXL])(?:XL|L?X{0,3})(?:IX|IV|V?I{0,3})(?<=[IVXL])(?![\w-]|'(?!s\b))"


def _expand_abbreviation(match: re.Match[str]) -> str:
    key, after = match[1].lower(), text_after(match, 2)
    is_unit = key in ("ft", "ms") and re.search(r"(?:\d|\bsq\.?|\bcu\.?) ?$", text_before(match)) and match[1].islower()
    if match[1] in _ALSO_WORDS or is_unit:
        return match[0]
    ends = match[0].endswith(".") and (not after.strip() or after[1:].isupper())
    words = TITLES.get(key) or with_full_stop(_ABBREVIATIONS[key], ends_sentence=ends)
    return words.capitalize() if match[1][0].isupper() else words


def _expand_roman(match: re.Match[str]) -> str:
    word, numeral = match.groups()
    is_pronoun = numeral == "I" and (word.islower() or re.match(" [a-z]|'| [A-Z]{2}", text_after(match)))
    if is_pronoun and match[0] != "War I":
        return match[0]
    if word.lower() in _BEFORE_ROMAN and numeral != "L":
        return f"{word} {cardinal(parse_roman(numeral))}"
    is_monarch = re.search(r"\b(?:King|Queen|Pope|Emperor|Empress|Tsar) $", text_before(match))
    if word.istitle() and "L" not in numeral and (len(numeral) > 1 or is_monarch):  # Not Malcolm X.
        return f"{word} the {expand_ordinal(str(parse_roman(numeral)))}"
    return match[0]


def _expand_dotted_letters(match: re.Match[str]) -> str:
    ends = match[0].endswith(".") and re.match(NEW_SENTENCE, text_after(match))
    return with_full_stop(" ".join(match[0][::2].upper()), ends_sentence=bool(ends))


RULES: list[Rule] = [
    (r"#(?=\d)", lambda m: "number "),
    (
        rf"(?<![\w.])((?i:{any_of(_BEFORE_NUMBERS)}))\. ?(?=\d)|\b(Apt|Ste|Rm|Hwy|Rte|[Ee]xt) (?=\d)",
        lambda m: _BEFORE_NUMBERS[(m[1] or m[2]).lower()],
    ),
    (rf"(?<![\w.])((?i:{any_of(TITLES | _ABBREVIATIONS)}))\.(?![a-z])", _expand_abbreviation),
    (r"\b(Mr|Mrs|Ms|Dr|Prof|St|Mt)(?= [A-Z])", _expand_abbreviation),
    (r"\b(vs|etc|Jr|Ltd|Inc)\b", _expand_abbreviation),
    (rf"(?<![\w/]){any_of(_SLASHED)}(?![\w/])", lambda m: _SLASHED[m[0]]),
    (rf"\bPh\.? ?D(?:\.(?!{NEW_SENTENCE}))?(?!\w)", lambda m: "P H D"),
    (rf"\b([A-Za-z]{{2,20}}) ({_ROMAN})", _expand_roman),
    # An initial ends no sentence.
    (rf"(?<![\w.'°])([A-HJ-Z]|I(?=\. [A-Z]\.))\.(?= [A-Z])(?!{NEW_SENTENCE})", lambda m: m[1]),
]
# These come after the rules for times, which look for p.m.
LETTER_RULES: list[Rule] = [
    (r"(?<![\w.])(?:(?:[A-Z]\.){1,8}[A-Z]|(?:[a-z]\.){1,8}[a-z])(?!\w)\.?", _expand_dotted_letters),
]
