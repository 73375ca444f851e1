"""`starts.jsonl`: a row for each time that a run was started or resumed. It carries the folder's format version."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from dalsegno import files
from dalsegno.errors import CheckpointError

NAME = "starts.jsonl"
VERSION = 1
SKIPPED = "skipped_steps"

Launch = dict[str, Any]


def read(folder: Path) -> list[Launch]:
    """The rows that are ours, oldest first; none if the folder is not a run."""
    path = folder / NAME
    if not path.is_file():
        return []
    rows = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            row = json.loads(line)
            if row["format"] > VERSION and "dalsegno" in row["versions"]:
                raise CheckpointError(
                    f"{folder} has format version {row['format']}, and this dalsegno reads {VERSION}. Upgrade it."
                )
            if "dalsegno" in row["versions"] and row.keys() >= {"time", "command", "host", "pid", "step"}:
                rows.append(row)
    return rows


def skipped_steps(launches: list[Launch]) -> set[int]:
    """The steps whose batches the run leaves out. The newest row that has the key tells."""
    return set(next((row[SKIPPED] for row in reversed(launches) if SKIPPED in row), ()))


def write(folder: Path, launches: list[Launch]) -> None:
    """Replace the file."""
    files.write_text(folder / NAME, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in launches))
