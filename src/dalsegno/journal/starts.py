"""`starts.jsonl`: a row for each time that a run was started. It carries the folder's format version."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from dalsegno import files
from dalsegno.errors import CheckpointError

NAME = "starts.jsonl"
VERSION = 1

Start = dict[str, Any]


def read(folder: Path) -> list[Start]:
    """The rows that are ours, oldest first; none if the folder is not a run."""
    path = folder / NAME
    found = []
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            row = json.loads(line)
            if row["format"] > VERSION and "dalsegno" in row["versions"]:
                raise CheckpointError(
                    f"{folder} has format version {row['format']}, and this dalsegno reads {VERSION}. Upgrade it."
                )
            if "dalsegno" in row["versions"] and row.keys() >= {"time", "command", "host", "pid", "step"}:
                found.append(row)
    return found


def write(folder: Path, starts: list[Start]) -> None:
    """Replace the file."""
    files.write_text(folder / NAME, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in starts))
