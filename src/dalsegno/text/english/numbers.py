"""The English words for cardinals, ordinals, years and Roman numerals."""

import re

# fmt: off
_ONES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve",
         "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen")
_TENS = ("", "", "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
SCALES = {"trillion": 10**12, "billion": 10**9, "million": 10**6, "thousand": 1000, "hundred": 100}
_ORDINALS = {"one": "first", "two": "second", "three": "third", "five": "fifth", "eight": "eighth", "nine": "ninth",
             "twelve": "twelfth"}
# fmt: on
INTEGER = r"(?:[1-9]\d{0,2}(?:,\d{3}){1,6}(?!\d)|\d++)"
NUMBER = rf"(?<!\d)(?:{INTEGER}(?:\.\d++)?|(?<![\w.])\.\d++)"
YEAR = r"(?:1[1-9]|20)\d\d"


def cardinal(number: int) -> str:
    """The words for a whole number from 0 to below a thousand trillion."""
    if number < 20:
        return _ONES[number]
    if number < 100:
        return _TENS[number // 10] + (f"-{_ONES[number % 10]}" if number % 10 else "")
    name, size = next((name, size) for name, size in SCALES.items() if number >= size)
    return f"{cardinal(number // size)} {name}" + (f" {cardinal(number % size)}" if number % size else "")


def spell_digits(text: str) -> str:
    """Read the digits one by one."""
    return " ".join(_ONES[int(digit)] for digit in text if digit.isdecimal())


def expand_number(text: str) -> str:
    """A match of `NUMBER`. Digits that begin with a zero are a code, and so are many without commas."""
    whole, point, fraction = text.replace(",", "").partition(".")
    is_code = len(whole) > (15 if "," in text or whole.endswith("0000") else 9) or whole.startswith("0")
    words = spell_digits(whole) if is_code or not whole else cardinal(int(whole))
    return f"{words} point {spell_digits(fraction)}".strip() if point else words


def expand_ordinal(text: str) -> str:
    """The ordinal for a match of `INTEGER`."""
    head, last = re.split(r"\b(?=\w+$)", expand_number(text.lstrip("0") or "0"))
    return head + _ORDINALS.get(last, re.sub("y$", "ie", last) + "th")


def expand_two_digits(text: str) -> str:
    """The last two digits of a year or a time."""
    return f"oh {_ONES[int(text)]}" if text[0] == "0" else cardinal(int(text))


def expand_in_pairs(text: str) -> str:
    """Up to four digits as they name a year or a house: 1905 is nineteen oh five, and 747 seven forty-seven."""
    if len(text) < 3 or text[0] == "0" or text[1:3] == "00":
        return expand_number(text)
    return f"{cardinal(int(text[:-2]))} {'hundred' if text[-2:] == '00' else expand_two_digits(text[-2:])}"


def parse_roman(text: str) -> int:
    """The value of a numeral of I, V, X and L."""
    values = [{"I": 1, "V": 5, "X": 10, "L": 50}[letter] for letter in text]
    return sum(-value if value < after else value for value, after in zip(values, [*values[1:], 0], strict=True))
