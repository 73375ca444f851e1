"""Rules for English money, measures, rates and fractions."""

import re

from dalsegno.text.english.numbers import NUMBER, SCALES, YEAR, cardinal, expand_number, expand_ordinal
from dalsegno.text.english.rules import NEW_SENTENCE, Rule, any_of, text_after, text_before

# fmt: off
# In a name, | marks where the plural's s goes.
CURRENCY_SIGNS = {"$": "dollar|", "£": "pound|", "€": "euro|", "¥": "yen", "₩": "won", "₹": "rupee|", "₽": "ruble|",
                  "₺": "lira", "₪": "shekel|", "₫": "dong", "₱": "peso|", "฿": "baht", "₦": "naira", "₴": "hryvnia|",
                  "₿": "bitcoin"}
_CURRENCIES = CURRENCY_SIGNS | {
    "US$": "U S dollar|", "USD": "U S dollar|", "A$": "Australian dollar|", "AU$": "Australian dollar|",
    "AUD": "Australian dollar|", "C$": "Canadian dollar|", "CA$": "Canadian dollar|", "CAD": "Canadian dollar|",
    "HK$": "Hong Kong dollar|", "HKD": "Hong Kong dollar|", "NZ$": "New Zealand dollar|", "NZD": "New Zealand dollar|",
    "S$": "Singapore dollar|", "SGD": "Singapore dollar|", "EUR": "euro|", "GBP": "pound|", "JPY": "yen", "CNY": "yuan",
    "RMB": "yuan", "KRW": "won", "INR": "rupee|", "Rs": "rupee|", "CHF": "Swiss franc|"}
_HUNDREDTHS = {"dollar|": ("cent", "cents"), "euro|": ("cent", "cents"), "pound|": ("penny", "pence")}
_SCALE_SUFFIXES = {"k": "thousand", "m": "million", "mn": "million", "b": "billion", "bn": "billion", "t": "trillion",
                   "tn": "trillion"}
_LENGTHS = {"km": "kilometer|", "m": "meter|", "cm": "centimeter|", "mm": "millimeter|", "μm": "micrometer|",
            "nm": "nanometer|", "mi": "mile|", "yd": "yard|", "yds": "yard|", "ft": "foot"}
_UNITS = _LENGTHS | {
    "kg": "kilogram|", "kgs": "kilogram|", "g": "gram|", "mg": "milligram|", "μg": "microgram|", "mcg": "microgram|",
    "lb": "pound|", "lbs": "pound|", "oz": "ounce|", "fl oz": "fluid ounce|", "L": "liter|", "ml": "milliliter|",
    "mL": "milliliter|", "dL": "deciliter|", "cc": "C C", "gal": "gallon|", "qt": "quart|", "tsp": "teaspoon|",
    "tbsp": "tablespoon|", "ha": "hectare|", "mol": "mole|", "mmol": "millimole|", "ns": "nanosecond|",
    "μs": "microsecond|", "ms": "millisecond|", "sec": "second|", "secs": "second|", "min": "minute|",
    "mins": "minute|", "h": "hour|", "hr": "hour|", "hrs": "hour|", "wk": "week|", "wks": "week|", "mo": "month|",
    "mos": "month|", "yr": "year|", "yrs": "year|", "mph": "mile| per hour", "kph": "kilometer| per hour",
    "mpg": "mile| per gallon", "rpm": "revolution| per minute", "bpm": "beat| per minute", "fps": "frame| per second",
    "ppm": "part| per million", "psi": "P S I", "KB": "kilobyte|", "kB": "kilobyte|", "MB": "megabyte|",
    "GB": "gigabyte|", "TB": "terabyte|", "PB": "petabyte|", "kbps": "kilobit| per second",
    "Mbps": "megabit| per second", "Gbps": "gigabit| per second", "px": "pixel|", "Hz": "hertz", "kHz": "kilohertz",
    "MHz": "megahertz", "GHz": "gigahertz", "dB": "decibel|", "W": "watt|", "kW": "kilowatt|", "MW": "megawatt|",
    "GW": "gigawatt|", "Wh": "watt hour|", "kWh": "kilowatt hour|", "MWh": "megawatt hour|", "hp": "horsepower",
    "V": "volt|", "mV": "millivolt|", "kV": "kilovolt|", "mA": "milliamp|", "mAh": "milliamp hour|", "Ω": "ohm|",
    "kPa": "kilopascal|", "hPa": "hectopascal|", "MPa": "megapascal|", "kJ": "kilojoule|", "kcal": "kilocalorie|",
    "cal": "calorie|", "°C": "degree| Celsius", "°F": "degree| Fahrenheit", "° C": "degree| Celsius",
    "° F": "degree| Fahrenheit", "°": "degree|", "¢": "cent|"}
_UNITS |= {symbol.lower(): _UNITS[symbol] for symbol in ("KB", "MB", "GB", "TB", "Mbps", "Gbps", "Hz", "kHz", "MHz",
                                                         "GHz", "dB", "kW", "kWh")}
_UNITS |= {symbol.upper(): _UNITS[symbol] for symbol in ("km", "cm", "kg", "lb", "lbs", "oz", "mph", "rpm")}
_UNITS |= {form.format(symbol): f"{power} {name}"
           for symbol, name in (_LENGTHS | {"in": "inch"}).items()
           for power, forms in (("square", ("{}²", "{}2", "sq {}", "sq. {}", "sq{}")),
                                ("cubic", ("{}³", "{}3", "cu {}", "cu. {}")))
           for form in forms}
# What follows the slash of a rate, besides the units.
_DIVISORS = {"s": "second", "s²": "second squared", "s2": "second squared", "d": "day", "y": "year", "l": "liter",
             "mth": "month", "pc": "piece", "ea": "item"}
_DIVISOR_WORDS = ("second", "minute", "hour", "day", "night", "week", "month", "quarter", "year", "annum", "person",
                  "head", "capita", "user", "unit", "item", "share", "page", "mile", "kilometer", "meter", "foot",
                  "inch", "acre", "gallon", "liter", "litre", "pound", "kilo", "ton", "barrel", "serving", "game")
# fmt: on
_SIGN = rf"(?:(?<![A-Za-z]){any_of(set(_CURRENCIES) - set(CURRENCY_SIGNS))}|{any_of(CURRENCY_SIGNS)})"
_SCALE = rf"(?i: {any_of(SCALES)}\b| (?:bn|mn|tn)\b|{any_of(_SCALE_SUFFIXES)}\b)"
_UNIT = rf"{any_of(_UNITS)}(?![\w&'])"
_LENGTH = rf"(?:{any_of([*_LENGTHS, 'px'])}\b|inch|feet|foot)"
_DIVISOR = rf"{any_of([*_UNITS, *_DIVISORS, *_DIVISOR_WORDS])}(?![\w&'])"
_FRACTION = r"(?<![\d/.,])(?:(\d{1,3})(?: +|-(?=\d\d?/\d)))?(\d{1,6}) ?/ ?([1-9]\d{0,5})(?![\d/]|[.,]\d)"


def _inflect(name: str, *, plural: bool) -> str:
    if plural:
        return re.sub("inch$", "inches", re.sub("foot$", "feet", name.replace("|", "s")))
    return name.replace("|", "")


def _modifies_noun(match: re.Match[str]) -> bool:
    """Whether the match modifies a noun. In "a $5 bill" and "a 5 km run" the unit has no plural."""
    return bool(re.search(r"\b[Aa]n? $", text_before(match, 4)) and re.fullmatch(" [a-z]", text_after(match, 2)))


def _scale_name(text: str) -> str:
    return _SCALE_SUFFIXES.get(text.strip().lower(), text.strip().lower())


def _expand_money(match: re.Match[str]) -> str:
    name, amount = _CURRENCIES[match["sign"]], match["amount"]
    one, many = _inflect(name, plural=False), _inflect(name, plural=not _modifies_noun(match))
    repeated = match.groupdict().get("word") or ""
    kept = "" if repeated.strip().lower() in (one.lower(), _inflect(name, plural=True).lower()) else repeated
    if match["scale"]:
        return f"{expand_number(amount)} {_scale_name(match['scale'])} {many}{kept}"
    whole, _, fraction = amount.partition(".")
    hundredths = _HUNDREDTHS.get(name.split()[-1])
    if fraction.strip("0") and (len(fraction) > 2 or not hundredths):
        return f"{expand_number(amount)} {many}{kept}"
    whole, cents = whole.lstrip("0") or "0", int(fraction[:2].ljust(2, "0"))
    parts = []
    if whole != "0" or not cents:
        parts.append(f"{expand_number(whole)} {one if whole == '1' else many}")
    if cents and hundredths:
        parts.append(f"{cardinal(cents)} {hundredths[cents != 1]}")
    return " and ".join(parts) + kept


def _expand_money_range(match: re.Match[str]) -> str:
    """The currency is said once, unless an end has cents: $5-10 is five to ten dollars."""
    sign, low, scale = match.groups()
    if "." in low and not scale and not re.match(rf"{_SIGN}?{NUMBER}{_SCALE}", text_after(match)):
        first = f"{sign}{low}"
    else:
        first = f"{expand_number(low)} {_scale_name(scale or '')}".strip()
    return f"{first} to {'' if re.match(_SIGN, text_after(match)) else sign}"


def _expand_measure(match: re.Match[str]) -> str:
    amount, scale, gap, symbol = match.groups()
    is_one = amount == "1" and not scale
    name = _inflect(_UNITS[symbol], plural=not (is_one or gap == "-" or _modifies_noun(match)))
    return f"{expand_number(amount)}{scale or ''} {name}"


def _expand_divisor(match: re.Match[str]) -> str:
    quantity, divisor = match.groups()
    name = _DIVISORS.get(divisor) or _inflect(_UNITS.get(divisor, divisor), plural=False)
    return f"{quantity} per {name}"


def _expand_fraction(match: re.Match[str]) -> str:
    whole, numerator, denominator, symbol = match.groups()
    top, bottom = int(numerator), int(denominator)
    is_years = re.fullmatch(YEAR, numerator) and (top + 1) % 100 == bottom % 100
    is_idiom = (top, bottom) in ((24, 7), (20, 20), (9, 11)) or (top + bottom == 100 and top % 10 == 0)
    if top >= bottom or is_idiom or is_years or (bottom > 100 and not re.fullmatch(r"[1-9]\d?0+", denominator)):
        between = "" if is_idiom or is_years else "over "
        before = f"{whole} {'and ' if between and bottom < 10 else ''}" if whole else ""
        return f"{before}{numerator} {between}{denominator} {symbol or ''}".strip()
    one = {2: "half", 4: "quarter"}.get(bottom) or expand_ordinal(denominator).removeprefix("one ")
    if top != 1:
        part = f"{expand_number(numerator)} {'halve' if bottom == 2 else one}s"
    elif whole and one[0] != "e":
        part = f"a {one}"
    else:
        part = f"one {one}"
    unit = f" {_inflect(_UNITS[symbol], plural=bool(whole))}" if symbol else ""
    return (f"{expand_number(whole)} and {part}" if whole else part) + unit


def _expand_inches(match: re.Match[str]) -> str:
    """A quotation mark after a number means inches, unless one has been opened before it."""
    if re.search(r'(?:(?<!\S)"|[(\[]"|“)[^"”]*$', text_before(match, 200)):
        return match[0]
    return f"{match[1]} {_inflect('inch', plural=match[1] != '1' and not _modifies_noun(match))}"


RULES: list[Rule] = [
    (rf"({_SIGN} ?{NUMBER}{_SCALE}?) ?/ ?(?=\d++ ?{_UNIT})", lambda m: f"{m[1]} per "),
    (
        rf"((?:{_SIGN} ?)?{NUMBER}(?:%| ?[^\W\d]{{1,12}}+[²³]?| ?[°¢$£€]){{0,2}}) ?/ ?({_DIVISOR})",
        _expand_divisor,
    ),
    (rf"({_SIGN} ?{NUMBER}{_SCALE}?)/([a-z]{{2,20}})\b", _expand_divisor),
    (rf"( per [a-z]{{2,20}})/({_DIVISOR})", _expand_divisor),
    (r"(?<![\d.])([1-9])['′] ?(1[01]|\d)(?:[\"″”]|''|′′)", lambda m: f"{m[1]} foot {m[2]}"),
    (
        r"(?<=\d)['′](?= ?[x×] ?\d| (?:long|tall|high|wide|deep)\b)|(?<=\d' [x×] \d)'|(?<=\d' [x×] \d\d)'",
        lambda m: "ft",
    ),
    (r"(?<![\w.,:])(\d\d?(?:\.\d\d?|/\d\d?)?)[\"”″](?![A-Za-wyz])", _expand_inches),
    (r"(?<![\d.,/])(1) ?in\.(?= [a-z])|(?<=\d) ?in\.(?= [a-z])|(?<=\d)in\b", lambda m: "1 inch" if m[1] else "inches"),
    (rf"(?<=\d)( ?{_UNIT})\.(?!{NEW_SENTENCE})(?=,| [a-z(\d])", lambda m: m[1]),
    (
        rf"(?:(?<=\d)|(?<=inches)) ?[x×] ?(?={NUMBER}(?: ?[x×] ?{NUMBER})? ?{_LENGTH})"
        r"|(?<=\d{3})[x×](?=\d{3})|(?:(?<=\d ft)|(?<=\d[cm]m)|(?<=\d [cm]m)|(?<=\dm)) [x×] (?=\d)",
        lambda m: " by ",
    ),
    (rf"({_SIGN})({NUMBER})({_SCALE})? ?- ?(?={_SIGN}?\d)(?:(?<! )|(?={_SIGN}))", _expand_money_range),
    (rf"(?<![\w)%°-])-(?={_SIGN}?\.?\d)", lambda m: "minus "),
    (rf"(?<=[Bb]etween )({NUMBER}%?)-(?=\d)", lambda m: f"{m[1]} and "),
    (rf"(?<![\w.])({NUMBER} ?{_UNIT})-(?={NUMBER} ?{_UNIT})", lambda m: f"{m[1]} to "),
    (r"(?<=[\d%])[-~](?=\.?\d)(?!\d++-\d|\d\d?/\d)(?<!-\d-)(?<!-\d\d-)(?<!-\d{3}-)", lambda m: " to "),
    (rf"(?<![\d.])({YEAR}) - (?={YEAR}\b)", lambda m: f"{m[1]} to "),
    (rf"~ ?(?={_SIGN}?\d)", lambda m: "about "),
    (
        rf"(?P<sign>{_SIGN})(?:(?<=Rs)\.)? ?(?P<amount>{NUMBER})(?P<scale>{_SCALE})?"
        r"(?P<word> (?:dollar|pound|euro)s?\b)?",
        _expand_money,
    ),
    (rf"(?P<amount>{NUMBER})(?P<scale>{_SCALE})? ?(?P<sign>(?<=\d){any_of(_CURRENCIES)}|{_SIGN})(?!\w)", _expand_money),
    (
        rf"({NUMBER})/(?=(?:5|10|100) (?:stars|points)\b)|(?<![\d.])(\d\.\d)/(?=(?:5|10)\b)",
        lambda m: f"{m[1] or m[2]} out of ",
    ),
    (
        r"\b((?i:rated|rating|scored?|gave it|give it)(?: of| is| was| an?|:)? \d\d?)/(?=\d)",
        lambda m: f"{m[1]} out of ",
    ),
    (rf"{_FRACTION}(?i:(?:st|nd|rd|th)s?\b)?(?: *({_UNIT}))?", _expand_fraction),
    (rf"(?<![A-Za-wyz])({NUMBER})( {any_of(SCALES)})?([ -]?)({_UNIT})(?<!-[A-Z])", _expand_measure),
    (r"(?<![\d.])(\d++\.\d++) ?s\b", lambda m: f"{m[1]} seconds"),
    (rf"(?<![A-Za-z])({NUMBER})(k|M|bn|mn)\b", lambda m: f"{expand_number(m[1])} {_scale_name(m[2])}"),
]
