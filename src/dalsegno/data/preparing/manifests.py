"""The two lists of a prepared folder: the clips to train on, and those that the user has rejected.

A clip is rejected in `review`, or by deleting its row or its file. To notice a deleted row, `.listed` holds the ids
and paths that the manifest had when it was written.
"""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno import files
from dalsegno.data import reading
from dalsegno.errors import DataError

AUDIO = "audio"
REMOVED = "removed"
REJECTED = "rejected.jsonl"
DONE = ".done.jsonl"
_LISTED = ".listed"

JsonRow = dict[str, Any]


class ClipLists(NamedTuple):
    """Rows by their ids. Of a row that was deleted by hand, little but the id is known until the next `prepare`."""

    kept: dict[str, JsonRow]
    rejected: dict[str, JsonRow]


def read_lists(out: Path) -> ClipLists:
    """Both lists, with what the user has deleted since they were written among the rejected.

    If the whole manifest or every clip is gone, that rejects nothing: the folder is to be made again.
    """
    kept = read_rows(out / reading.MANIFEST)
    rejected = read_rows(out / REJECTED)
    if (out / reading.MANIFEST).is_file():
        rejected = _read_listed(out) | rejected
    missing = {key for key, row in kept.items() if not os.path.isfile(out / str(row.get("path")))}
    if len(missing) < len(kept):
        rejected |= {key: kept.pop(key) for key in list(kept) if key in missing}
    return ClipLists(kept, {key: row for key, row in rejected.items() if key not in kept})


def write_lists(out: Path, lists: ClipLists) -> None:
    """Replace both lists, in such an order that a kill loses no row and rejects none by mistake."""
    listed, stored = _read_listed(out), read_rows(out / REJECTED)
    if (either := stored | lists.rejected) != stored:
        write_rows(out / REJECTED, either.values())
    if not (out / _LISTED).is_file() or not listed.keys() <= lists.kept.keys():
        listed = {key: row for key, row in listed.items() if key in lists.kept}
        write_rows(out / _LISTED, listed.values())
    write_rows(out / reading.MANIFEST, lists.kept.values())
    if either != lists.rejected:
        write_rows(out / REJECTED, lists.rejected.values())
    if (now := {key: {"id": key, "path": row.get("path")} for key, row in lists.kept.items()}) != listed:
        write_rows(out / _LISTED, now.values())


def _read_listed(out: Path) -> dict[str, JsonRow]:
    if (out / _LISTED).is_file():
        return read_rows(out / _LISTED)
    if not ((out / DONE).is_file() and (out / reading.PREPARED).is_file()):
        return {}
    if not reading.read_prepared_state(out)["finished"]:
        return {}
    # A folder from before there was such a file. Its log has a label for every clip that was ever listed.
    ids = re.findall(r'(?m)^\["label ([\w-]+)"', (out / DONE).read_text("utf-8", "replace"))
    removed = read_rows(out / REMOVED / reading.MANIFEST)
    return {key: {"id": key} for key in ids if key not in removed}


def is_clip_path(name: object) -> bool:
    """Whether a stored path lies in `audio/`. Lists and logs may have come with someone else's folder."""
    parts = Path(name).parts if isinstance(name, str) else ()
    return len(parts) == 3 and parts[0] == AUDIO and ".." not in parts


def read_rows(path: Path) -> dict[str, JsonRow]:
    """A manifest's rows by their ids. There are none if it does not exist."""
    rows: dict[str, JsonRow] = {}
    text = files.read_text(path, max_bytes=reading.MAX_BYTES, error=DataError) if path.is_file() else ""
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                row = json.loads(line)
                rows[row["id"]] = row
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(
                f"{path}, line {number} is not a manifest's row. Correct it, or delete that line."
            ) from error
    return rows


def write_rows(path: Path, rows: Iterable[JsonRow]) -> None:
    """Replace a file with one row of JSON on each line."""
    files.write_text(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
