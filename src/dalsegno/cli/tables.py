"""Plain text tables, which read the same on a terminal and in a file."""

import re
from collections.abc import Iterable, Sequence

from rich.cells import cell_len


def strip_control_characters(text: str) -> str:
    """Users' text without control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def format_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Aligned columns under a title; nothing if there are no rows."""
    body = [[strip_control_characters(cell) for cell in row] for row in rows]
    if not body:
        return ""
    lines = [list(header), *body] if header else body
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    padded = (
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        for line in lines
    )
    return "\n".join([title, *(f"  {line}".rstrip() for line in padded)])
