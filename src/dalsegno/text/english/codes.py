"""Rules for what English reads out piece by piece: web addresses, phone numbers and other codes."""

import re

from dalsegno.text.english.numbers import YEAR, expand_in_pairs, spell_digits
from dalsegno.text.english.rules import Rule, any_of

# fmt: off
# None is a common word, since "done.it" is more often a space left out than an Italian site.
_ENDINGS = ("com", "org", "net", "edu", "gov", "mil", "info", "biz", "io", "ai", "co", "dev", "app", "tv", "uk", "eu",
            "de", "fr", "es", "nl", "ch", "se", "pl", "ru", "cn", "jp", "kr", "ca", "au", "nz", "br", "txt", "pdf",
            "doc", "docx", "xlsx", "csv", "json", "xml", "html", "jpg", "png", "gif", "wav", "mp3", "mp4", "zip", "exe",
            "py", "js")
_SIGNS = {".": "dot", "/": "slash", "\\": "backslash", "-": "dash", "_": "underscore", ":": "colon", "@": "at",
          "?": "question mark", "=": "equals", "&": "and", "#": "hash", "%": "percent", "+": "plus", "~": "tilde"}
# What follows one of these names a thing and counts nothing.
_BEFORE_CODES = ("pin", "passcode", "password", "zip", "zip code", "postal code", "area code", "security code",
                 "verification code", "access code", "code is", "extension", "ssn", "isbn", "ending in", "ending with",
                 *(f"{thing} number" for thing in ("phone", "telephone", "mobile", "cell", "fax", "account", "card",
                                                   "order", "serial", "tracking", "reference", "confirmation",
                                                   "security", "my", "your")))
_BEFORE_LABELS = ("room", "suite", "apartment", "flight", "route", "highway", "interstate", "gate", "Boeing")
# fmt: on
_ADDRESS = re.compile(
    r"(?i:[a-z]{2,10}://|www\.\w)|[\w.+-]++@[\w-]++\.\w|(?:~?/[A-Za-z][\w.-]*+){2}|[A-Z]:\\\w"
    rf"|(?:[\w-]++\.){{1,6}}(?:{any_of(_ENDINGS)}|COM|ORG|NET)(?![\w-])"
)
_GROUP = r"(?:[ .-]?\(\d{1,4}\)|[ .-]?\d{1,12}+)"


def _expand_address(match: re.Match[str]) -> str:
    address = match[0].rstrip(".:?-")
    if not _ADDRESS.match(address):
        return match[0]
    words = []
    for part in re.finditer(r"[^\W\d_]+|\d+|.", address):
        is_country = len(part[0]) == 2 and address[part.start() - 1] == "." and part[0] != "co"
        if part[0].isdecimal():
            words.append(spell_digits(part[0]))
        elif part[0].isalpha() and (is_country or not re.search("(?i)[aeiouy]", part[0])):
            words.append(" ".join(part[0].lower()))
        else:
            words.append(_SIGNS.get(part[0], part[0]))
    return " ".join(words) + match[0][len(address) :]


def _spell_groups(text: str) -> str:
    """Digit by digit, with a pause after each group. A toll-free number's 800 is eight hundred."""
    groups = re.findall(r"\d+", text)
    words = list(map(spell_digits, groups))
    if groups[:2] == ["1", "800"] or (groups[0] == "800" and len(groups) == 3):
        words[groups.index("800")] = "eight hundred"
    return ("plus " if text.startswith("+") else "") + ", ".join(words)


def _count_digits(text: str) -> int:
    return sum(map(str.isdecimal, text))


def _expand_international(match: re.Match[str]) -> str:
    """+1.5 and +20000000 are amounts."""
    needed = 7 if len(re.findall(r"\d+", match[0])) > 2 else 10
    return _spell_groups(match[0]) if _count_digits(match[0]) >= needed and not match[0].endswith("00000") else match[0]


def _expand_hyphenated(match: re.Match[str]) -> str:
    """Three groups or more are a code, unless all are short, as in 4-4-2, or all are years."""
    groups = match[0].split("-")
    if max(map(len, groups)) < 3 or all(re.fullmatch(YEAR, group) for group in groups):
        return match[0]
    return _spell_groups(match[0])


ADDRESS_RULES: list[Rule] = [
    (r"(?:\w|(?<!\S)~?/)[\w.@:/\\?=&#%+~-]*+", _expand_address),
]
PHONE_RULES: list[Rule] = [
    (
        r"(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)(?<!\.000)",
        lambda m: " dot ".join(map(spell_digits, m[0].split("."))),
    ),
    (rf"(?<![\w)])\+\d{{1,14}}+{_GROUP}{{0,6}}+", _expand_international),
    (
        r"(?<![\d-])(?:1[- .]?)?\(\d{2,5}\)[ -]?\d{3,4}[-. ]?\d{3,4}(?!\d)"
        r"|(?<![\d-])(?:1[- .])?\d{3}[-. ]\d{3,4}[-. ]\d{4}(?!-?\d)"
        r"|(?<![\d.,:/-])0\d{1,4}(?:(?: \d{3,6}){2,3}| \d{6,8}|(?: \d\d){4})(?!\d)"
        r"|(?<!\d)(?<!\d )(?!(?:1[5-9]|20)\d\d (?:1[5-9]|20)\d\d)\d{4}(?: \d{4}){3}(?!\d)",
        lambda m: _spell_groups(m[0]),
    ),
    (r"(?<![\d-])1-8(\d)\1-(?=[A-Z\d-]{0,8}[A-Z])", lambda m: _spell_groups(m[0]) + ", "),
    (r"(?<!\d)(?<!\d[.,-])\d++(?:-\d++){2,}+", _expand_hyphenated),
    (r"(?<!\d)(?<!\d[.,:])0\d++(?:-\d++)+", lambda m: _spell_groups(m[0])),
    (r"(?<![\d$£€-])[2-9]\d\d-(?!\d000)(?!(?<=0-)\d\d00)\d{4}(?![\d-])", lambda m: _spell_groups(m[0])),
    (r"(?<=[Cc]all |[Dd]ial )(?:911|999|112|[2-8]11)(?![\d-]|[.,]\d)", lambda m: spell_digits(m[0])),
    (
        r"\b((?i:(?:call|dial|text|reach|phone|fax|tel|mobile|cell)(?: me| us| him| her| them)?(?: at| on|[:.])?) )"
        r"(\d{3,4}[ -]\d{4}|\d{7,}+)(?<!00000)(?!\d|[.,]\d)",
        lambda m: m[1] + _spell_groups(m[2]),
    ),
    (
        rf"\b((?i:{any_of(_BEFORE_CODES)}(?: is|:)?) )(\d{{3,}}+(?:-\d++)?)(?!%|[.,]\d)",
        lambda m: m[1] + _spell_groups(m[2]),
    ),
    (
        rf"\b((?i:{any_of(_BEFORE_LABELS)}) (?:number )?)(\d{{3,4}})(?![\d%]|[.,]\d)",
        lambda m: m[1] + expand_in_pairs(m[2]),
    ),
]
SERIAL_RULES: list[Rule] = [
    (r"(?<=[A-Za-z])\d{5,}+(?![.,]\d)", lambda m: spell_digits(m[0])),
    (r"(?:(?<=[A-Za-z])|(?<=[A-Z]-))\d{3,4}(?!\d|[.,]\d)", lambda m: expand_in_pairs(m[0])),
]
