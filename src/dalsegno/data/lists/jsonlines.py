"""JSON Lines, as NeMo, WeNet and `dalsegno prepare` write them, and a JSON array of the same rows."""

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dalsegno.data.lists import fields
from dalsegno.errors import DataError, format_list

_IGNORED_KEYS = {"key", "source", "source_start", "source_end", "source_clipped"}  # WeNet's and our own.


def parse(source: Path, text: str) -> fields.ListEntries:
    """Parse a JSON list. Each line that is not a JSON object is reported as a problem."""
    entries = fields.ListEntries(source, "JSON Lines")
    keys: set[str] = set()

    @functools.lru_cache(maxsize=1024)
    def assign(names: tuple[str, ...]) -> dict[str, str]:
        keys.update(names)
        return fields.match_fields(names)

    for line, row in _parse_rows(source, text):
        try:
            if not isinstance(row, dict):
                raise ValueError(
                    f"it is not valid JSON ({row})" if isinstance(row, Exception) else "it is not a JSON object"
                )
            values = {
                field: value.strip() if isinstance(value := row[key], str) else _format_value(field, key, value)
                for field, key in assign(tuple(row)).items()
            }
        except ValueError as error:
            entries.reject(line, str(error), 'Write each line like {"path": "a.wav", "text": "..."}')
            continue
        if not values.get("text"):  # An empty `normalized_text` gives way to `text`.
            other = assign(tuple(key for key in row if isinstance(row[key], str) and row[key])).get("text")
            values["text"] = row[other].strip() if other else ""
        entries.add(line, values)
    if unused := sorted(key for key in keys - _IGNORED_KEYS if not fields.is_known_field(key)):
        entries.scan.notes.append(f"Keys that are not used: {format_list(unused)}.")
    return entries


def _format_value(field: str, key: str, value: Any) -> str:
    if field == "path" and isinstance(value, dict):  # As Hugging Face exports an audio column.
        value = value.get("path")
    if isinstance(value, dict | list):
        raise ValueError(f"its '{key}' is not text or a number")
    return "" if value is None else str(value).strip()


def _parse_rows(source: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each row, or its error. The items of an array are numbered as if they were lines."""
    if re.match(r"\s*\[", text):
        try:
            yield from enumerate(json.loads(text), 1)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{source} is not valid JSON: {error}. Correct it there.") from error
        return
    for number, line in enumerate(fields.iter_lines(text), 1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                yield number, ValueError(getattr(error, "msg", "it nests too deep, or a number is too long"))
