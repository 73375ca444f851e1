"""Printing text that holds users' names, which a terminal must show and not obey."""

import re
from typing import TextIO

# All control characters but the tab and the line feed, and those that reverse the direction of what follows.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    """`text` with each control character written out as `\\u001b` or the like, which JSON also reads back."""
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def echo(*values: object, sep: str = " ", end: str = "\n", file: TextIO | None = None, flush: bool = False) -> None:
    """`print`, with control characters escaped."""
    print(escape_control_characters(sep.join(map(str, values))), end=end, file=file, flush=flush)
