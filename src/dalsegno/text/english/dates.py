"""Rules for English dates and times of day."""

import re

from dalsegno.text.english.numbers import YEAR, cardinal, expand_in_pairs, expand_ordinal, expand_two_digits
from dalsegno.text.english.rules import NEW_SENTENCE, Rule, any_of, text_after, text_before, with_full_stop

# fmt: off
MONTHS = ("January", "February", "March", "April", "May", "June", "July", "August", "September", "October",
          "November", "December")
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_TIME_ZONES = ("utc", "gmt", "bst", "cet", "cest", "est", "edt", "cst", "cdt", "mst", "mdt", "pst", "pdt", "ist", "jst")
# fmt: on
_MONTH_NAME = rf"(?i:{any_of(MONTHS)}|{any_of(['Sept', *(month[:3] for month in MONTHS)])})(?![A-Za-z])"
_MONTH = rf"{_MONTH_NAME}(?:(?<![A-Za-z]{{5}})(?<!(?i:may))(?<!(?i:june|july))\.)?"  # With an abbreviation's stop.
_MONTH_NUMBER = r"(?:1[0-2]|0?[1-9])"
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_SUFFIX = r"(?i:st|nd|rd|th)"
_SHORT_WEEKDAY = r"(?:Mon|Tues?|Wed|Thu(?:rs?)?|Fri|Sat|Sun)"
_START, _END = r"(?<![\d/$£€])(?<!\d[.-])", r"(?![\d/]|[.-]\d)"
_THE = r"(?:\b(?P<the>[Tt]he|THE) )?"
_AM_PM = r"(?i: ?([ap])(?:\. ?m(?:\.(?! (?-i:[A-Z][a-z]|[AI]\b)|$))?|m)(?!\w))"
_CLOCK = r"(?:[01]?\d|2[0-4])"
_ZONE = "|".join(r"\.?".join(zone) for zone in _TIME_ZONES)
_ERA = r"(?:B\.? ?C\.?E|B\.? ?C|A\.? ?D|C\.?E)\b"


def _month_name(text: str) -> str:
    if text.isdecimal():
        return MONTHS[int(text) - 1]
    return next(month for month in MONTHS if month.startswith(text[:3].capitalize()))


def _weekday_name(text: str) -> str:
    return next(day for day in WEEKDAYS if day.startswith(text))


def _expand_year(text: str) -> str:
    if len(text) == 2:
        return "two thousand" if text == "00" else expand_two_digits(text)
    return expand_in_pairs(text)


def _month_first(month: str, day: str, year: str | None = None) -> str:
    return f"{_month_name(month)} {expand_ordinal(day)}" + (f", {_expand_year(year)}" if year else "")


def _day_first(match: re.Match[str], day: str, month: str, year: str | None = None) -> str:
    words = f"{match['the'] or 'the'} {expand_ordinal(day)} of {_month_name(month)}"
    return words + (f" {_expand_year(year)}" if year else "")


def _is_verb(month: str, match: re.Match[str]) -> bool:
    """Whether it is the "may" of "5 may go" or the "march" of "they march 20 miles"."""
    if month.istitle() or month.lower().rstrip(".") not in ("may", "march", "mar"):
        return False
    has_preposition = re.search(r"(?i)\b(?:on|by|due|from|until|till|since|before|after|dated) $", text_before(match))
    has_year = re.match(rf",? {YEAR}\b", text_after(match))
    return not (has_preposition or has_year or re.search(rf"\d{_SUFFIX}", match[0]))


def _expand_numeric_date(match: re.Match[str]) -> str:
    """The month is first, unless it cannot be or full stops part the numbers."""
    first, second, year = match["first"], match["second"], match["year"]
    is_version = match["mark"] != "/" and len(year) == 2 and not (len(first) == len(second) == 2 and "0" in match[0])
    if is_version or min(int(first), int(second)) > 12:
        return match[0]
    if int(first) > 12 or (match["mark"] == "." and int(second) <= 12):
        return _day_first(match, first, second, year)
    return f"{match['the'] or ''} {_month_first(first, second, year)}".strip()


def _expand_short_date(match: re.Match[str]) -> str:
    """3/14 is a date after a weekday or a word such as "on", and so is 03/14. Otherwise it is a fraction."""
    month, day = match.groups()
    cues = rf"(?:\b(?i:on|due|until|till|since|dated)|{any_of(WEEKDAYS)}|\b{_SHORT_WEEKDAY}\.?),? \(?$"
    is_share = day in ("2", "3", "4", "8") and re.match(r" (?!at\b|and\b)[a-z]", text_after(match))
    has_cue = re.search(cues, text_before(match)) and not is_share and match[0] != "9/11"
    if has_cue or "0" in (month[0], day[0]):
        return _month_first(month, day)
    return match[0]


def _expand_day_and_month(match: re.Match[str]) -> str:
    if _is_verb(match["month"], match):
        return match[0]
    if match["last"]:
        words = f"{match['the'] or 'the'} {expand_ordinal(match['day'])} to the {expand_ordinal(match['last'])}"
        words += f" of {_month_name(match['month'])}"
    else:
        words = _day_first(match, match["day"], match["month"])
    ends = match[0].endswith(".") and re.match(NEW_SENTENCE, text_after(match))
    return with_full_stop(words, ends_sentence=bool(ends))


def _expand_month_and_day(match: re.Match[str]) -> str:
    month, day, last = match.groups()
    if _is_verb(month, match):
        return match[0]
    return _month_first(month, day) + (f" to {expand_ordinal(last)}" if last else "")


def _count(number: str, unit: str) -> str:
    return f"{cardinal(int(number))} {unit}{'' if int(number) == 1 else 's'}"


def _expand_time(match: re.Match[str]) -> str:
    hour, minutes, seconds, meridiem = match.groups()
    if seconds and int(seconds) and not meridiem and not re.search(r"\b[Aa]t $", text_before(match)):
        return f"{_count(hour, 'hour')} {_count(minutes, 'minute')} and {_count(seconds, 'second')}"
    words = [cardinal(int(hour))]
    if minutes and minutes != "00":
        words.append(expand_two_digits(minutes))
    elif not meridiem and not text_after(match).startswith(" o'clock"):
        words.append("o'clock" if 0 < int(hour) <= 12 else "hundred")
    if seconds and int(seconds):
        words.append(f"and {_count(seconds, 'second')}")
    if meridiem:
        words.append(f"{meridiem.upper()} M")
    return " ".join(words)


def _spell(text: str) -> str:
    return " ".join(filter(str.isalpha, text.upper()))


def _expand_decade(match: re.Match[str]) -> str:
    return re.sub("y$", "ie", expand_in_pairs(match[1] or match[2])) + "s"


WEEKDAY_RULES: list[Rule] = [
    (
        rf"\b({_SHORT_WEEKDAY})\.? ?- ?({_SHORT_WEEKDAY})\b(?:\.(?!{NEW_SENTENCE}))?",
        lambda m: f"{_weekday_name(m[1])} to {_weekday_name(m[2])}",
    ),
    (
        rf"\b({_SHORT_WEEKDAY})\.?(?=,? (?:{_MONTH} \d|{_DAY}{_SUFFIX}? {_MONTH}|\(?\d\d?[/:]\d|\d\d?{_AM_PM}))",
        lambda m: _weekday_name(m[1]),
    ),
    (rf"\b(Mon|Tues?|Thu(?:rs?)?|Fri)\.(?!{NEW_SENTENCE})", lambda m: _weekday_name(m[1])),
]
DATE_RULES: list[Rule] = [
    (rf"(?<=\d{{4}}-\d\d-\d\d)T(?={_CLOCK}:\d\d)", lambda m: "at"),
    (
        rf"{_START}({YEAR})([-/.])({_MONTH_NUMBER}|{_MONTH_NAME})\2({_DAY}){_END}",
        lambda m: _month_first(m[3], m[4], m[1]),
    ),
    (
        rf"{_THE}{_START}(?P<first>{_DAY})(?P<mark>[-/.])(?P<second>{_DAY})(?P=mark)(?P<year>{YEAR}|\d\d){_END}",
        _expand_numeric_date,
    ),
    (
        rf"{_THE}{_START}(?P<day>{_DAY})(?P<mark>[-/.]?)(?P<month>{_MONTH_NAME})(?P=mark)(?P<year>{YEAR}|\d\d){_END}",
        lambda m: _day_first(m, m["day"], m["month"], m["year"]),
    ),
    (rf"\b({_MONTH_NAME})([-/.])({_DAY})\2({YEAR}|\d\d){_END}", lambda m: _month_first(m[1], m[3], m[4])),
    (rf"{_START}(0[1-9]|1[0-2])/((?:19|20)\d\d){_END}", lambda m: f"{_month_name(m[1])} {_expand_year(m[2])}"),
    (rf"{_START}({_MONTH_NUMBER})/({_DAY}){_END}", _expand_short_date),
    (
        rf"{_THE}(?<![\w.,:/$£€-])(?P<day>{_DAY}){_SUFFIX}?(?:-(?P<last>{_DAY}){_SUFFIX}?)?"
        rf"(?:-|(?<=[A-Za-z]) of | )(?P<month>{_MONTH})(?!\.? {_DAY}{_SUFFIX}?(?![\w:]|{_AM_PM}))",
        _expand_day_and_month,
    ),
    (
        rf"(?<!th of )(?<![nr]d of )(?<!st of )\b({_MONTH})(?:[ -]|(?<=\.))({_DAY}){_SUFFIX}?"
        rf"(?: ?- ?({_DAY}){_SUFFIX}?)?(?![\w%]|[.:]\d|,\d{{3}}(?!\d))",
        _expand_month_and_day,
    ),
    (
        rf"\b({_MONTH})[ -](?={YEAR}\b|'\d\d\b)",
        lambda m: m[0] if m[1].upper() == "MAY" else f"{_month_name(m[1])} ",
    ),
    (
        rf"(?<![\d.,])(\d{{1,4}}) ?({_ERA})(?:\.(?!{NEW_SENTENCE}))?",
        lambda m: f"{expand_in_pairs(m[1])} {_spell(m[2])}",
    ),
    (r"\bA\.? ?D\.? (\d{1,4})(?![\d%]|[.,]\d)", lambda m: f"A D {expand_in_pairs(m[1])}"),
]
DECADE_RULES: list[Rule] = [
    (r"(?<=\d0s) ?- ?(?='?\d{1,3}0s\b)", lambda m: " to "),
    (rf"(?<![\d.])(?:({YEAR})|'?([1-9]0))'?s\b", _expand_decade),
]
TIME_RULES: list[Rule] = [
    (
        rf"(?<![\d.,$£€])({_CLOCK})\.([0-5]\d)(?=(?: ?- ?\d\d?(?:\.\d\d)?)?{_AM_PM}| o'clock| (?i:{_ZONE})\b)",
        lambda m: f"{m[1]}:{m[2]}",
    ),
    (
        rf"(?<=\b[Aa]t )({_CLOCK})\.([0-5]\d)(?= (?:sharp|tonight|tomorrow|(?:in the|this) (?:morn|aftern|even)))",
        lambda m: f"{m[1]}:{m[2]}",
    ),
    (  # A range: 2pm-5pm, 9:00 - 17:00, 2-5 p.m.
        rf"(?<![\d.])(\d\d?(?::\d\d)?{_AM_PM}|\d\d?:\d\d|noon|midnight) ?[-~] ?"
        rf"(?=\d\d?(?::\d\d|{_AM_PM})|noon|midnight)",
        lambda m: f"{m[1]} to ",
    ),
    (rf"(?<![\d.-])(\d\d?) ?[-~] ?(?=\d\d?(?::\d\d)?{_AM_PM})", lambda m: f"{m[1]} to "),
    (
        rf"(?i)(?<!\d)(\d\d?(?::\d\d){{0,2}} ?[ap]\.?m|\d\d?(?::\d\d){{1,2}})(?:(?<=m)\.)? ?({_ZONE})\b"
        rf"(?:(?<=\.[a-z])\.(?-i:(?!{NEW_SENTENCE})))?",
        lambda m: f"{m[1]} {_spell(m[2])}",
    ),
    (rf"(?<![\d:])({_CLOCK}):([0-5]\d)(?::([0-5]\d))?(?!\d){_AM_PM}?", _expand_time),
    (rf"(?<![\d.])(1[0-2]|0?[1-9])()(){_AM_PM}", _expand_time),
]
