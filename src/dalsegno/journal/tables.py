"""A logged table of text, such as transcripts beside their references."""

from collections.abc import Mapping, Sequence
from typing import Any

from dalsegno.errors import ConfigError

_MAX_CELLS = 1000
_MAX_CHARACTERS = 100_000


def is_table(value: Any) -> bool:
    """Whether `value` is a list of rows, each of which maps its columns' names to its cells."""
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(row, Mapping) for row in value)


def to_entry(name: str, table: Sequence[Mapping[Any, Any]]) -> dict[str, Any]:
    """The table's entry in a row of the log. It is text, and has its `cells` too, with the header first."""
    columns = list(dict.fromkeys(key for row in table[:_MAX_CELLS] for key in row))
    if len(columns) * len(table) <= _MAX_CELLS:
        cells = [list(map(str, columns)), *([_format_cell(row.get(key)) for key in columns] for row in table)]
        text = "\n".join("\t".join(" ".join(cell.split()) for cell in row) for row in cells)
        if len(text) <= _MAX_CHARACTERS:
            return {"type": "text", "text": text, "cells": cells}
    raise ConfigError(
        f"'{name}' cannot be logged: a table has at most {_MAX_CELLS:,} cells and {_MAX_CHARACTERS:,} characters. "
        "Log a few of its rows."
    )


def _format_cell(value: Any) -> str:
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if value is None:
        return ""
    return f"{value:.5g}" if isinstance(value, float) else str(value)
