"""Rules for English postal addresses, where St. is a street and not a saint."""

import re

from dalsegno.text.english.dates import MONTHS, WEEKDAYS
from dalsegno.text.english.numbers import YEAR, expand_in_pairs, spell_digits
from dalsegno.text.english.rules import (
    NEW_SENTENCE,
    SENTENCE_STARTERS,
    Rule,
    any_of,
    text_after,
    text_before,
    with_full_stop,
)

# fmt: off
_STREETS = {"St": "Street", "Ave": "Avenue", "Av": "Avenue", "Rd": "Road", "Dr": "Drive", "Blvd": "Boulevard",
            "Ln": "Lane", "Ct": "Court", "Pl": "Place", "Sq": "Square", "Ter": "Terrace", "Cir": "Circle",
            "Cres": "Crescent", "Trl": "Trail", "Plz": "Plaza", "Hwy": "Highway", "Pkwy": "Parkway", "Fwy": "Freeway",
            "Expy": "Expressway", "Tpke": "Turnpike"}
_DIRECTIONS = {"N": "North", "S": "South", "E": "East", "W": "West", "NE": "Northeast", "NW": "Northwest",
               "SE": "Southeast", "SW": "Southwest"}
_STATES = {
    "AL": "Alabama", "AK": "Alaska", "AZ": "Arizona", "AR": "Arkansas", "CA": "California", "CO": "Colorado",
    "CT": "Connecticut", "DE": "Delaware", "DC": "D C", "FL": "Florida", "GA": "Georgia", "HI": "Hawaii", "ID": "Idaho",
    "IL": "Illinois", "IN": "Indiana", "IA": "Iowa", "KS": "Kansas", "KY": "Kentucky", "LA": "Louisiana", "ME": "Maine",
    "MD": "Maryland", "MA": "Massachusetts", "MI": "Michigan", "MN": "Minnesota", "MS": "Mississippi", "MO": "Missouri",
    "MT": "Montana", "NE": "Nebraska", "NV": "Nevada", "NH": "New Hampshire", "NJ": "New Jersey", "NM": "New Mexico",
    "NY": "New York", "NC": "North Carolina", "ND": "North Dakota", "OH": "Ohio", "OK": "Oklahoma", "OR": "Oregon",
    "PA": "Pennsylvania", "RI": "Rhode Island", "SC": "South Carolina", "SD": "South Dakota", "TN": "Tennessee",
    "TX": "Texas", "UT": "Utah", "VT": "Vermont", "VA": "Virginia", "WA": "Washington", "WV": "West Virginia",
    "WI": "Wisconsin", "WY": "Wyoming"}
# After a name and a comma, these can be nothing but states. The others may be words or degrees, as OK and MD are.
_PLAIN_STATES = ("AZ", "CA", "FL", "IL", "KS", "KY", "MN", "NH", "NJ", "NM", "NV", "NY", "NC", "TN", "TX", "VT", "WA",
                 "WV", "WI", "WY")
_SAINTS = ("Albans", "Andrew", "Anne", "Anthony", "Augustine", "Bernard", "Catherine", "Charles", "Clair", "Croix",
           "David", "Denis", "Edmunds", "Francis", "George", "Germain", "Helen", "Ives", "James", "John", "Joseph",
           "Jude", "Laurent", "Lawrence", "Louis", "Luci", "Luke", "Mark", "Martin", "Mary", "Matthew", "Michael",
           "Nicholas", "Patrick", "Paul", "Peter", "Stephen", "Thomas", "Vincent")
_NOT_STREET_NAMES = (*SENTENCE_STARTERS, *WEEKDAYS, *MONTHS, "Mount", "Port", "Fort", "Dear")
# fmt: on
_NAME = r"(?:[A-Z][A-Za-z'-]{0,20}|\d{1,3}(?:st|nd|rd|th))"
_ABBREVIATED = rf"(?:(?i:{any_of(set(_STREETS) - {'St', 'Dr', 'Ct', 'Av'})})|[Ss]t|Dr|Ct|Av)"
_STREET = rf"(?:{any_of([*_STREETS.values(), 'Way', 'Broadway'])}|street|avenue|road)\b"
_DIRECTION = any_of(_DIRECTIONS)
_REST_OF_ADDRESS = rf" (?:{_DIRECTION}\b|(?:Apt|Apartment|Ste|Suite|Unit|Floor|Station|Bridge|Journal)\b|#)"
_ZIP = r"\d{5}(?:-\d{4})?(?!\d|[.,]\d)"


def _is_street(key: str, before: str, after: str) -> bool:
    """Whether an abbreviation that follows a word with a capital ends a street's name."""
    if before.split()[-1] in _NOT_STREET_NAMES:
        return False
    if key not in ("St", "Dr"):
        return True
    place = re.search(rf"\b(?:(\d+)|[Oo]n|[Aa]t|along|down|up|off|onto|into|of|to|and) (?:{_NAME}\.? ){{1,3}}$", before)
    if not re.match(" [A-Z]", after) or re.match(_REST_OF_ADDRESS, after):
        return True
    if re.match(NEW_SENTENCE, after):
        return key == "St" or bool(place)  # Ask Dr. He.
    if key == "Dr":
        return bool(place and place[1] and not re.fullmatch(YEAR, place[1]))
    return bool(place or before.split()[-1][0].isdecimal()) and not after[1:].startswith(_SAINTS)


def _expand_street(match: re.Match[str]) -> str:
    key, after = match[2].capitalize(), text_after(match)
    if not _is_street(key, text_before(match, 60) + match[1], after):
        return match[0]
    ends = match[3] and re.match(r" ?$| [A-Z]", after) and not re.match(_REST_OF_ADDRESS, after)
    return match[1] + with_full_stop(_STREETS[key], ends_sentence=bool(ends))


def _expand_house_number(match: re.Match[str]) -> str:
    number, direction = match.groups()
    if re.search(r"\b(?:[Ii]n|[Ss]ince|[Bb]y|[Tt]he) $", text_before(match)) and not direction:
        return match[0]  # In 1929 Wall Street crashed.
    words = spell_digits(number) if len(number) > 4 else expand_in_pairs(number)
    return f"{words} {_DIRECTIONS[direction]} " if direction else f"{words} "


def _expand_state(match: re.Match[str]) -> str:
    has_zip = re.match(rf",? {_ZIP}", text_after(match))
    has_street = re.search(rf"{_STREET}[^.!?]*$", text_before(match, 50)) and not re.match(" [a-z]", text_after(match))
    return _STATES[match[0]] if has_zip or has_street or match[0] in _PLAIN_STATES else match[0]


RULES: list[Rule] = [
    (rf"\b({_NAME} )({_ABBREVIATED})\b(?!['-])(\.)?", _expand_street),
    (rf"(?<![\d.,$£€-])(\d{{1,5}}) (?:({_DIRECTION})\.? )?(?=(?:{_NAME} ){{1,3}}{_STREET})", _expand_house_number),
    (
        rf"\b({_STREET}) ({_DIRECTION})\b(?:\.(?!{NEW_SENTENCE}))?(?!['-])",
        lambda m: f"{m[1]} {_DIRECTIONS[m[2]]}",
    ),
    (rf"(?<=[a-z.], ){any_of(_STATES)}\b", _expand_state),
    (
        rf"(?<=[a-z.], )({any_of(_STATES.values())},? )({_ZIP})",
        lambda m: m[1] + ", ".join(map(spell_digits, m[2].split("-"))),
    ),
]
