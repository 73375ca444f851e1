"""The `rewound` folder: the rows and samples that lay beyond the checkpoint of a resume.

They are moved there, and deleted only once the run has logged the same again. Safe to kill between any two lines.
"""

import filecmp
import functools
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dalsegno import files, held_files
from dalsegno.errors import FileInUse
from dalsegno.journal import media_store, metrics, value_names
from dalsegno.journal.metrics import Row

FOLDER = "rewound"


class RewoundSteps(NamedTuple):
    """One folder under `rewound/`. It has a `metrics.jsonl` and a `media/`, as a run has."""

    first: int
    last: int
    path: Path

    def rows(self) -> Iterator[Row]:
        """The rows, oldest first."""
        return metrics.read_rows_after(self.path, -1)


def set_aside(run: Path, step: int) -> RewoundSteps | None:
    """Copy the rows after `step`, which the caller may then cut off, and move their samples. `None` without any."""
    samples = [sample for sample in media_store.list_files(run) if sample.step > step]
    last = max([(metrics.last_row(run) or {"step": step})["step"], *(sample.step for sample in samples)])
    if last <= step:
        return None
    folder = files.unique_path(run / FOLDER / f"steps-{step + 1}-to-{last}")
    folder.mkdir(parents=True)
    with files.atomic_write(folder / metrics.NAME) as copy, copy.open("wb") as file:
        file.writelines(metrics.read_lines_after(run, step))
    for parent in (folder.parent, run):
        files.fsync(parent)
    for sample in samples:
        target = folder / sample.path.relative_to(run)
        target.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileInUse):  # A player has it open. No row names it any more.
            held_files.retry(functools.partial(shutil.move, sample.path, target), sample.path)
        with suppress(OSError):
            sample.path.parent.rmdir()
    return RewoundSteps(step + 1, last, folder)


def list_from(run: Path, step: int) -> list[RewoundSteps]:
    """What is set aside and reaches `step` or beyond, by its last step."""
    matches = ((re.fullmatch(r"steps-(\d+)-to-(\d+)(-\d+)?", path.name), path) for path in (run / FOLDER).glob("*"))
    found = [RewoundSteps(int(match[1]), int(match[2]), path) for match, path in matches if match]
    return sorted((each for each in found if each.last >= step), key=lambda each: each.last)


def delete_if_repeated(run: Path, steps: RewoundSteps) -> None:
    """Delete what was set aside if the run has all of it again, timings apart. Whatever a user put there stays."""
    samples, new_rows = list(media_store.list_files(steps.path)), metrics.read_rows_after(run, steps.first - 1)
    for old in steps.rows():
        new = next((row for row in new_rows if row["step"] >= old["step"]), {})
        if any(new.get(name) != value for name, value in old.items() if not value_names.is_timing(name)):
            return
    for sample in samples:
        again = run / sample.path.relative_to(steps.path)
        if again.exists() and not filecmp.cmp(sample.path, again, shallow=False):  # Or it has been thinned out since.
            return
    rows = steps.path / metrics.NAME
    for path in [*(sample.path for sample in samples), files.temp_path(rows), rows]:
        held_files.delete(path)
    media = steps.path / media_store.FOLDER
    for folder in [*media.glob("*"), media, steps.path, steps.path.parent]:
        with suppress(OSError):
            folder.rmdir()
