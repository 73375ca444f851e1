"""English text normalization: writing out numbers, money, dates, times, addresses, units and abbreviations."""

import re

from dalsegno.text.english import abbreviations, amounts, codes, dates, rules, streets
from dalsegno.text.english.numbers import (
    INTEGER,
    NUMBER,
    YEAR,
    cardinal,
    expand_in_pairs,
    expand_number,
    expand_ordinal,
    parse_roman,
    spell_digits,
)
from dalsegno.text.english.rules import Rule

__all__ = ["cardinal", "normalize", "parse_roman", "spell_digits"]

# fmt: off
_SIGNS = {"&": "and", "+": "plus", "=": "equals", "@": "at", "%": "percent", "‰": "per mille", "×": "times",
          "÷": "divided by", "±": "plus or minus", "°": "degrees", "²": "squared", "³": "cubed", "§": "section",
          "#": "hash", "≤": "is less than or equal to", "<=": "is less than or equal to",
          "≥": "is greater than or equal to", ">=": "is greater than or equal to", "≠": "is not equal to",
          "≈": "is about", "√": "the square root of", "∞": "infinity", "©": "copyright"}
_SIGNS |= {sign: name.replace("|", "") for sign, name in amounts.CURRENCY_SIGNS.items()}
# fmt: on
_ARITHMETIC_RULES: list[Rule] = [
    (r"(?<=\d):(?=\d)", lambda m: " to "),
    (r"(?<=\d) ?- ?(?=[\d.]{1,16} ?=)", lambda m: " minus "),
    (r"(?<=\d) ?/ ?(?=[\d.]{1,16} ?=)", lambda m: " divided by "),
    (r"(?<=\d) ?([<>]) ?(?=-?\d)", lambda m: f" is {'less' if m[1] == '<' else 'greater'} than "),
    (r"(?<![^ (])([<>]) ?(?=[$£€]?\d)", lambda m: f"{'less' if m[1] == '<' else 'more'} than "),
    (r"(?<=[\w)])\^(?:([23])(?!\d|\.\d)|(?=-?\d))", lambda m: {"2": "²", "3": "³", None: " to the power of "}[m[1]]),
]
_NUMBER_RULES: list[Rule] = [
    (r"(?<=\d)(?<!\b0) ?[*x] ?(?=\d)|(?<=\d)x\b", lambda m: " times "),
    (rf"(?<!\d)({INTEGER})(?i:st|nd|rd|th)\b", lambda m: expand_ordinal(m[1])),
    (r"(?<![\d.])\d++(?:\.\d++){2,}", lambda m: " point ".join(map(expand_number, m[0].split(".")))),
    *codes.SERIAL_RULES,
    (rf"(?<!\d)(?<!\d[.,])(?:(?<!\.)|(?<=[\w.]\.)){YEAR}(?![\d%]|[.,]\d)", lambda m: expand_in_pairs(m[0])),
    (NUMBER, lambda m: expand_number(m[0])),
]
# A rule sees only the digits that those before it have left, so the most particular come first.
_FIRST_RULES = [*codes.ADDRESS_RULES, *streets.RULES, *dates.WEEKDAY_RULES, *abbreviations.RULES]
_DIGIT_RULES = [
    *dates.DATE_RULES,
    *dates.TIME_RULES,
    *codes.PHONE_RULES,
    *_ARITHMETIC_RULES,
    *amounts.RULES,
    *dates.DECADE_RULES,
    *_NUMBER_RULES,
]
_LAST_RULES: list[Rule] = [*abbreviations.LETTER_RULES, (rules.any_of(_SIGNS), lambda m: f" {_SIGNS[m[0]]} ")]


def normalize(text: str) -> str:
    """Write `text` out in words. It must have been through `characters.fold_unicode`."""
    text = rules.apply(_FIRST_RULES, re.sub(" +", " ", text))
    if re.search(r"\d", text):
        text = rules.apply(_DIGIT_RULES, text)
    return re.sub(" +", " ", rules.apply(_LAST_RULES, text))
