"""Writing out English numbers, money, dates, times, units and abbreviations."""

import re
from collections.abc import Callable, Iterable

# fmt: off
_ONES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve",
         "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen")
_TENS = ("", "", "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_SCALES = {"trillion": 10**12, "billion": 10**9, "million": 10**6, "thousand": 1000, "hundred": 100}
_ORDINALS = {"one": "first", "two": "second", "three": "third", "five": "fifth", "eight": "eighth", "nine": "ninth",
             "twelve": "twelfth"}
_MONTHS = ("January", "February", "March", "April", "May", "June", "July", "August", "September", "October",
           "November", "December")
_CURRENCIES = {"$": ("dollar", "dollars", "cent", "cents"), "£": ("pound", "pounds", "penny", "pence"),
               "€": ("euro", "euros", "cent", "cents"), "¥": ("yen", "yen", "sen", "sen")}
_AMOUNTS = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion"}
# The unit's name; | marks where the plural's s goes.
_UNITS = {"km/h": "kilometer| per hour", "mph": "mile| per hour", "km": "kilometer|", "cm": "centimeter|",
          "mm": "millimeter|", "m": "meter|", "m²": "square meter|", "kg": "kilogram|", "mg": "milligram|",
          "g": "gram|", "ml": "milliliter|", "lb": "pound|", "lbs": "pound|", "oz": "ounce|", "ms": "millisecond|",
          "min": "minute|", "hr": "hour|", "hrs": "hour|", "KB": "kilobyte|", "MB": "megabyte|", "GB": "gigabyte|",
          "TB": "terabyte|", "Hz": "hertz", "kHz": "kilohertz", "MHz": "megahertz", "GHz": "gigahertz",
          "dB": "decibel|", "°C": "degree| Celsius", "°F": "degree| Fahrenheit", "°": "degree|", "¢": "cent|",
          "mins": "minute|", "sec": "second|", "secs": "second|", "mi": "mile|", "kW": "kilowatt|",
          "kWh": "kilowatt hour|", "km²": "square kilometer|", "m³": "cubic meter|", "m/s": "meter| per second"}
# These come before a name, so their full stop ends no sentence.
TITLES = {"mr": "mister", "mrs": "missus", "ms": "miz", "dr": "doctor", "drs": "doctors", "prof": "professor",
          "st": "saint", "mt": "mount", "ft": "fort", "rev": "reverend", "hon": "honorable", "gen": "general",
          "maj": "major", "col": "colonel", "capt": "captain", "lt": "lieutenant", "sgt": "sergeant",
          "gov": "governor", "sen": "senator", "messrs": "messieurs", "vs": "versus", "e.g": "for example",
          "i.e": "that is", "approx": "approximately"}
_SHORT = {"jr": "junior", "sr": "senior", "esq": "esquire", "co": "company", "corp": "corporation", "ltd": "limited",
          "inc": "incorporated", "dept": "department", "ave": "avenue", "blvd": "boulevard", "rd": "road",
          "etc": "et cetera"}
_BEFORE_NUMBERS = {"fig": "figure", "vol": "volume", "ch": "chapter", "p": "page", "pp": "pages", "apt": "apartment"}
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# These are words too, unless they have a capital.
_ALSO_WORDS = ("hon", "gen", "col", "rev", "sen", "maj", "gov", "prof")
# After a letter and a full stop, one of these begins a sentence, and any other word in capitals is a name.
_OPENERS = ("A", "An", "And", "As", "At", "But", "For", "He", "Her", "His", "How", "I", "If", "In", "It", "My", "Now",
            "On", "Our", "She", "So", "That", "The", "Then", "There", "These", "They", "This", "We", "What", "When",
            "Why", "You")
_SIGNS = {"&": "and", "+": "plus", "=": "equals", "@": "at", "%": "percent", "×": "times", "÷": "divided by",
          "±": "plus or minus", "°": "degrees", "²": "squared", "³": "cubed", "§": "section", "#": "hash"}
_NUMBERED = ("act", "article", "book", "chapter", "class", "part", "phase", "scene", "section", "stage", "title",
             "type", "volume", "war")
# fmt: on
_WHOLE = r"(?:[1-9]\d{0,2}(?:,\d{3}){1,6}(?!\d)|\d++)"
_NUMBER = rf"(?<!\d)(?:{_WHOLE}(?:\.\d++)?|(?<![\w.])\.\d++)"
_MONTH = "|".join([*_MONTHS, *(rf"{month[:3]}\.?" for month in _MONTHS if month != "May"), r"Sept\.?"])
_OPENER = rf"(?: (?:{'|'.join(_OPENERS)})\b(?!\.)| *$)"
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_YEAR = r"(?:1[1-9]|20)\d\d"


def cardinal(number: int) -> str:
    """A whole number from 0 to below a thousand trillion."""
    if number < 20:
        return _ONES[number]
    if number < 100:
        return _TENS[number // 10] + (f"-{_ONES[number % 10]}" if number % 10 else "")
    name, size = next(scale for scale in _SCALES.items() if number >= scale[1])
    return f"{cardinal(number // size)} {name}" + (f" {cardinal(number % size)}" if number % size else "")


def digits(text: str) -> str:
    """One by one."""
    return " ".join(_ONES[int(digit)] for digit in text if digit.isdecimal())


def _number(text: str) -> str:
    whole, point, fraction = text.replace(",", "").partition(".")
    is_code = len(whole) > (15 if "," in text or whole.endswith("0000") else 9) or whole.startswith("0")
    words = digits(whole) if is_code or not whole else cardinal(int(whole))
    return f"{words} point {digits(fraction)}".strip() if point else words


def _ordinal(text: str) -> str:
    head, last = re.split(r"\b(?=\w+$)", _number(text.lstrip("0") or "0"))
    return head + _ORDINALS.get(last, re.sub("y$", "ie", last) + "th")


def _pair(text: str) -> str:
    """The last two digits of a year or a time."""
    return f"oh {_ONES[int(text)]}" if text[0] == "0" else cardinal(int(text))


def _year(text: str) -> str:
    if 2000 <= int(text) < 2010:
        return cardinal(int(text))
    return f"{cardinal(int(text[:2]))} {'hundred' if text[2:] == '00' else _pair(text[2:])}"


def _month(text: str) -> str:
    return next(month for month in _MONTHS if month.startswith(text[:3]))


def _describes(match: re.Match[str]) -> bool:
    """In "a $5 bill" and "a 5 km run" the unit has no plural."""
    before, after = match.string[max(match.start() - 4, 0) : match.start()], match.string[match.end() : match.end() + 2]
    return bool(re.search(r"\b[Aa]n? $", before) and re.fullmatch(" [a-z]", after))


def _unit(match: re.Match[str]) -> str:
    return f"{_number(match[1])} {_UNITS[match[2]].replace('|', 's' * (match[1] != '1' and not _describes(match)))}"


def _money(match: re.Match[str]) -> str:
    one, many, small_one, small_many = _CURRENCIES[match[1]]
    many = one if _describes(match) else many
    if scale := (match[3] or match[4] or "").lower():
        return f"{_number(match[2])} {_AMOUNTS.get(scale, scale)} {many}"
    whole, _, fraction = match[2].partition(".")
    if len(fraction) > 2:
        return f"{_number(match[2])} {many}"
    whole, cents = whole.lstrip("0") or "0", int(fraction.ljust(2, "0"))
    parts = [f"{_number(whole)} {one if whole == '1' else many}"] if whole != "0" or not cents else []
    parts += [f"{cardinal(cents)} {small_one if cents == 1 else small_many}"] if cents else []
    return " and ".join(parts)


def _time(match: re.Match[str]) -> str:
    hour, minutes, seconds, half = match.groups()
    words = [cardinal(int(hour))]
    if minutes and minutes != "00":
        words.append(_pair(minutes))
    elif not half:
        words.append("o'clock" if 0 < int(hour) <= 12 else "hundred")
    if seconds and int(seconds):
        words.append(f"and {cardinal(int(seconds))} second{'s' * (seconds != '01')}")
    return " ".join([*words, *([f"{half.upper()} M"] if half else [])])


def _fraction(match: re.Match[str]) -> str:
    whole, top, bottom, unit = match.groups()
    unit = f" {_UNITS[unit].replace('|', 's' * bool(whole))}" if unit else ""
    if int(top) >= int(bottom):
        return f"{_number(whole) if whole else ''} {_number(top)} {_number(bottom)}{unit}"  # As in 24/7.
    one = {"2": "half", "4": "quarter", "100": "hundredth"}.get(bottom) or _ordinal(bottom)
    part = f"{'a' if whole and one[0] != 'e' else 'one'} {one}" if top == "1" else f"{_number(top)} {one}s"
    return (f"{_number(whole)} and {part}" if whole else part) + unit


def roman(text: str) -> int:
    """The value of a numeral of I, V and X."""
    values = [{"I": 1, "V": 5, "X": 10}[letter] for letter in text]
    return sum(-value if value < after else value for value, after in zip(values, [*values[1:], 0], strict=True))


def _numbered(match: re.Match[str]) -> str:
    number = roman(match[2])
    if match[1].lower() in _NUMBERED:
        return f"{match[1]} {cardinal(number)}"
    return f"{match[1]} the {_ordinal(str(number))}" if len(match[2]) > 1 else match[0]  # Not Malcolm X.


def _abbreviation(match: re.Match[str]) -> str:
    key, rest = match[1].lower(), match.string[match.end() : match.end() + 2]
    before = match.string[max(match.start() - 20, 0) : match.start()]
    ends = not rest.strip() or rest[1:].isupper()
    if match[1] in _ALSO_WORDS:
        return match[0]
    if key == "ft" and re.search(r"\d ?$", before):
        return ("foot" if re.search(r"\b1 ?$", before) else "feet") + "." * ends
    if key in ("st", "dr") and not rest[1:].isupper() and re.search(r"\b[A-Z0-9]\w* $", before):
        return {"st": "Street", "dr": "Drive"}[key] + "." * ends
    words = TITLES.get(key) or _SHORT[key] + "." * ends
    return words.capitalize() if match[1][0].isupper() else words


def _either(keys: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(keys, key=len, reverse=True)))


_CLOCK = r"(?i: ?([ap])(?:\.m(?:\.(?! (?-i:[A-Z])|$))?|m)(?!\w))"
_RULES: list[tuple[str, Callable[[re.Match[str]], str]]] = [
    (r"\b(?:No|no|NO)\. ?(?=\d)|#(?=\d)", lambda m: "number "),
    (rf"(?<![\w.])((?i:{_either(TITLES | _SHORT)}))\.(?![a-z])", _abbreviation),
    (r"\b(Mr|Mrs|Ms|Dr|vs)(?= [A-Z])", _abbreviation),
    (rf"(?<![\w.])((?i:{_either(_BEFORE_NUMBERS)}))\. ?(?=\d)", lambda m: _BEFORE_NUMBERS[m[1].lower()]),
    (
        rf"\b(Mon|Tues?|Wed|Thu(?:rs?)?|Fri|Sat|Sun)\.?(?=,? (?:{_MONTH}) \d)",
        lambda m: next(day for day in _WEEKDAYS if day.startswith(m[1])),
    ),
    (rf"\bPh\.? ?D(?:\.(?!{_OPENER}))?(?!\w)", lambda m: "P H D"),
    (
        rf"(?<![\w.'])([A-HJ-Z]|I(?=\. [A-Z]\.))\.(?= [A-Z])(?!{_OPENER})",
        lambda m: m[1],
    ),  # An initial ends no sentence.
    (r"(?<!\d)([1-9])['′] ?(1[01]|\d)(?:[\"″”]|'')", lambda m: f"{m[1]} foot {m[2]}"),
    (r"(?<![\d.,])(1) ?ft\b|(?<=\d) ?ft\b", lambda m: "one foot" if m[1] else " feet"),
    (r"(?<=\d) ?in\.(?= [a-z])", lambda m: " inches"),
    (r"(?<=[Cc]all |[Dd]ial )(?:911|999|112|411)(?![\d-]|[.,]\d)", lambda m: digits(m[0])),
    (
        r"(?<![\w)])\+\d{1,3}(?:[ -]\d{2,5}){2,5}(?!\d)",
        lambda m: "plus " + ", ".join(map(digits, re.findall(r"\d+", m[0]))),
    ),
    (
        r"(?<![\d-])(?:\+?1[- ])?(?:\(\d{3}\) ?|\d{3}[-.])\d{3}[-.]\d{4}(?!\d)"
        r"|(?<![\d$-])[2-9]\d\d-(?!\d000)(?!(?<=0-)\d\d00)\d{4}(?![\d-])",
        lambda m: ", ".join(map(digits, re.findall(r"\d+", m[0]))),
    ),
    (
        rf"(?<!\d)({_YEAR})-(0[1-9]|1[0-2])-({_DAY})(?!\d)",
        lambda m: f"{_MONTHS[int(m[2]) - 1]} {_ordinal(m[3])}, {_year(m[1])}",
    ),
    (  # Month first, unless that cannot be.
        rf"(?<![\d/])(0?[1-9]|1[0-2])/({_DAY})/({_YEAR})(?!\d)|(?<![\d/])({_DAY})/(0?[1-9]|1[0-2])/({_YEAR})(?!\d)",
        lambda m: f"{_MONTHS[int(m[1] or m[5]) - 1]} {_ordinal(m[2] or m[4])}, {_year(m[3] or m[6])}",
    ),
    (
        rf"(?<![\d/])(0?[1-9]|1[0-2])/({_DAY})/(\d\d)(?![\d/])",
        lambda m: f"{_MONTHS[int(m[1]) - 1]} {_ordinal(m[2])}, {_pair(m[3])}",
    ),
    (
        rf"\b({_MONTH}) ({_DAY})-({_DAY})(?!\w|[.,:]\d)",
        lambda m: f"{_month(m[1])} {_ordinal(m[2])} to {_ordinal(m[3])}",
    ),
    (
        rf"(?<![\w.,:/-])([Tt]he )?({_DAY})(?:st|nd|rd|th)? ({_MONTH})(?!\w| {_DAY}(?!\d))",
        lambda m: (
            f"{m[1] or 'the '}{_ordinal(m[2])} of {_month(m[3])}" + "." * (m.end() == len(m.string) and m[0][-1] == ".")
        ),
    ),
    (rf"\b({_MONTH}) ({_DAY})(?:st|nd|rd|th)?(?!\w|[.,:]\d)", lambda m: f"{_month(m[1])} {_ordinal(m[2])}"),
    (rf"\b({_MONTH})(?= {_YEAR}\b)", lambda m: _month(m[1])),
    (rf"(?<![\d:])([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d))?(?!\d){_CLOCK}?", _time),
    (rf"(?<![\d.])(1[0-2]|[1-9])()(){_CLOCK}", _time),
    (r"(?<!\d)0\d++(?:-\d++)+", lambda m: ", ".join(map(digits, m[0].split("-")))),
    (r"(?<=\d):(?=\d)", lambda m: " to "),
    (r"(?<=\d) ?- ?(?=[\d.]{1,16} ?=)", lambda m: " minus "),
    (r"(?<=\d)(?<!\b0) ?[*x] ?(?=\d)|(?<=\d)x\b", lambda m: " times "),
    (r"(?<=\d) ?([<>]) ?(?=\d)", lambda m: f" is {'less' if m[1] == '<' else 'greater'} than "),
    (rf"([$£€¥])({_NUMBER})-(?=\d)", lambda m: f"{m[2]} to {m[1]}"),
    (r"(?<![\w)%-])-(?=[$£€¥]?\.?\d)", lambda m: "minus "),
    (r"(?<=[\d%])[-~](?=[$£€¥]?\d)(?!\d++-\d)(?<!-\d-)(?<!-\d\d-)(?<!-\d{3}-)", lambda m: " to "),
    (r"~(?=\d)", lambda m: "about "),
    (rf"([$£€¥]) ?({_NUMBER})(?: ({_either(_SCALES)})\b|((?i:bn|[kmb]))\b)?", _money),
    (rf"({_NUMBER}) ?([$£€¥])", lambda m: f"{_number(m[1])} {_CURRENCIES[m[2]][m[1] != '1']}"),
    (rf"(?<![\d/.])(?:(\d{{1,3}}) +)?([1-9]\d?)/([1-9]\d{{0,2}})(?![\d/])(?: *({_either(_UNITS)})(?!\w))?", _fraction),
    (rf"({_NUMBER}) ?({_either(_UNITS)})(?!\w)", _unit),
    (rf"({_NUMBER})k\b", lambda m: f"{_number(m[1])} thousand"),
    (rf"(?<!\d)({_WHOLE})(?i:st|nd|rd|th)\b", lambda m: _ordinal(m[1])),
    (
        rf"(?<!\d)(?:({_YEAR})|'?([1-9]0))'?s\b",
        lambda m: re.sub("y$", "ie", _year(m[1]) if m[1] else cardinal(int(m[2]))) + "s",
    ),
    (r"(?<![\d.])\d++(?:\.\d++){2,}", lambda m: " point ".join(map(_number, m[0].split(".")))),
    (rf"(?<!\d)(?<!\d[.,]){_YEAR}(?![\d%]|[.,]\d)", lambda m: _year(m[0])),
    (_NUMBER, lambda m: _number(m[0])),
    (
        r"(?<![\w.])(?:[A-Z]\.){2,}",
        lambda m: " ".join(m[0][::2]) + "." * bool(re.match(_OPENER, m.string[m.end() : m.end() + 8])),
    ),
    (r"(?:(?<=\w)\.[\w-]{1,63}+){0,4}(?<=\w)\.(?:com|org|net|edu|gov|io)\b", lambda m: m[0].replace(".", " dot ")),
    (r"\b([A-Z][a-z]++) (?=[IVX])(X{0,3}(?:IX|IV|V?I{0,3}))(?![\w'-])(?<! )(?<! I(?= [a-z]))", _numbered),
    (_either(_SIGNS), lambda m: f" {_SIGNS[m[0]]} "),
]


def normalize(text: str) -> str:
    """`text` in words. It must be folded."""
    for pattern, words in _RULES:

        def spaced(match: re.Match[str], words: Callable[[re.Match[str]], str] = words) -> str:
            before, after = match.string[match.start() - 1 : match.start()], match.string[match.end() : match.end() + 1]
            return " " * before.isalnum() + words(match) + " " * after.isalnum()

        text = re.sub(pattern, spaced, text)
    return re.sub(" +", " ", text)
