"""JSON Lines, as NeMo, WeNet and `dalsegno prepare` write them, and a JSON array of the same rows."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dalsegno.data.clips import Listing
from dalsegno.data.lists import fields
from dalsegno.errors import DataError, listing

_BOOKKEEPING = {"key", "source", "source_start", "source_end"}  # WeNet's and our own.


def read(source: Path, text: str) -> Listing:
    """A line that is not a JSON object is a problem of its own."""
    result, records = Listing("JSON Lines"), []
    keys: set[str] = set()
    assign = functools.cache(fields.assign)
    for line, row in _rows(source, text):
        chosen = assign(tuple(row)) if isinstance(row, dict) else {}
        values = {field: row[key] for field, key in chosen.items() if row[key] is not None}
        if isinstance(values.get("path"), dict):  # As Hugging Face exports an audio column.
            values["path"] = values["path"].get("path") or ""
        if not isinstance(row, dict):
            cause = f"it is not valid JSON ({row})" if isinstance(row, Exception) else "it is not a JSON object"
        elif nested := [chosen[field] for field, value in values.items() if isinstance(value, dict | list)]:
            cause = f"its '{nested[0]}' is not text or a number"
        else:
            if not values.get("text"):  # An empty `normalized_text` gives way to `text`.
                other = assign(tuple(key for key in row if isinstance(row[key], str) and row[key])).get("text")
                values["text"] = row[other] if other else ""
            keys.update(row)
            records.append(fields.Record(line, {field: str(value).strip() for field, value in values.items()}))
            continue
        result.problems.append(
            fields.malformed(source, line, cause, 'Write each line like {"path": "a.wav", "text": "..."}')
        )
    if unused := sorted(key for key in keys - _BOOKKEEPING if not fields.is_known(key)):
        result.notes.append(f"Keys that are not used: {listing(unused)}.")
    fields.add_clips(result, source, records)
    return result


def _rows(source: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each row, or its error. The items of an array are numbered as if they were lines."""
    if text.lstrip().startswith("["):
        try:
            yield from enumerate(json.loads(text), 1)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{source} is not valid JSON: {error}. Correct it there.") from error
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                yield number, ValueError(getattr(error, "msg", "it nests too deep, or a number is too long"))
