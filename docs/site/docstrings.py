"""What the reference reads from docstrings, which have Google's sections."""

import inspect
from typing import Any

import docstring_parser


def parse(value: Any) -> docstring_parser.Docstring:
    """A method without a docstring has that of the method which it overrides."""
    return docstring_parser.parse(inspect.getdoc(value) or "", docstring_parser.Style.GOOGLE)


def descriptions(value: Any) -> dict[str, str]:
    """The text of each entry under `Args:` and `Attributes:`. A class has those of its bases too."""
    owners = [value]
    if inspect.isclass(value):
        owners = [base for base in reversed(value.__mro__) if base.__module__.startswith("dalsegno")]
    return {entry.arg_name.lstrip("*"): one_line(entry.description) for each in owners for entry in parse(each).params}


def one_line(text: str | None) -> str:
    return " ".join((text or "").split())
