"""The `media` folder: where each sample lies, and thinning the samples to a budget. No torch."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno import files, held_files
from dalsegno.errors import FileInUse

FOLDER = "media"
_COPIES = 2  # TensorBoard's event files hold every sample again.
_AFTER_THINNING = 0.6


class MediaFile(NamedTuple):
    """One file under `media/`. `name` is that of its folder, and `cost` the bytes that it takes from the budget."""

    step: int
    name: str
    cost: int
    path: Path


def relative_path(name: str, step: int, suffix: str) -> str:
    """A sample's path within its run."""
    folder = ".".join(map(files.safe_name, name.split("/")))
    if folder != folder.lower() or len(folder) > 80:  # `Mel` and `mel` would be one folder on macOS and Windows.
        folder = files.safe_name(f"{name}/").lower()
    return f"{FOLDER}/{folder}/{step:08d}{suffix}"


def find_file(run: Path, entry: Any) -> Path | None:
    """The file that a row's entry names, if that is one of the run's samples and has not been thinned out."""
    name = entry.get("path") if isinstance(entry, dict) else None
    if not isinstance(name, str) or not re.fullmatch(rf"{FOLDER}/[\w-][\w.-]*/[0-9]+\.\w+", name):
        return None
    return run / name if (run / name).is_file() and not (run / name).is_symlink() else None


def copy_to_run(run: Path, other: Path, entry: Any) -> bool:
    """Copy an entry's file, if it names one, to another run. False if that file is gone."""
    if source := find_file(run, entry):
        (other / entry["path"]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, other / entry["path"])
    return bool(source) or not isinstance(entry, dict) or "path" not in entry


def list_files(run: Path) -> Iterator[MediaFile]:
    """The samples under `media/`, and those that a kill left half written."""
    for path in (run / FOLDER).glob("*/*"):
        if ours := re.fullmatch(r"\.?([0-9]{8,})\.(wav|png)(\.partial)?", path.name):
            with suppress(FileNotFoundError):
                yield MediaFile(int(ours[1]), path.parent.name, _COPIES * path.stat().st_size, path)


def files_to_delete(samples: Sequence[MediaFile], room: float) -> list[MediaFile]:
    """What to delete so that the rest fits and is evenly spread over the steps.

    Of each name, the newest stays, and the first in each stretch of steps. The stretches double until that fits.
    """
    ordered = sorted(samples)
    newest, width = {sample.name: sample for sample in ordered}, 1
    while True:
        firsts = {(sample.name, sample.step // width): sample for sample in reversed(ordered)}
        kept = sorted({*firsts.values(), *newest.values()})
        if sum(sample.cost for sample in kept) <= room or width > ordered[-1].step:
            break
        width *= 2
    while sum(sample.cost for sample in kept) > room:  # Too many names, as when each step has its own.
        kept = kept[::-1][::2][::-1] if len(kept) > 1 else []
    return sorted(set(ordered) - set(kept))


class MediaStore:
    """A run's `media` folder, kept within a budget of bytes that also covers the copies in TensorBoard's files.

    Attributes:
        removed: Files have been deleted since this was last set to false.
    """

    def __init__(self, run: Path, budget: int) -> None:
        self._run, self._budget = run, budget
        self._used = sum(sample.cost for sample in list_files(run))
        self.removed = False

    def store(self, name: str, step: int, suffix: str, data: bytes) -> str:
        """Write a sample, after making room for it, and return its path within the run."""
        cost, relative = _COPIES * len(data), relative_path(name, step, suffix)
        if cost > self._budget:
            raise OSError(f"it needs {files.format_size(cost)}, and media_budget is {files.format_size(self._budget)}")
        if self._used + cost > self._budget:
            samples = list(list_files(self._run))
            to_delete = files_to_delete(samples, min(_AFTER_THINNING * self._budget, self._budget - cost))
            for sample in to_delete:
                with suppress(FileInUse):  # A player has it open. The next thinning counts it again.
                    self._remove(sample)
            self._used = sum(sample.cost for sample in samples) - sum(sample.cost for sample in to_delete)
        (self._run / relative).parent.mkdir(parents=True, exist_ok=True)
        with files.atomic_write(self._run / relative, durable=False) as draft:
            draft.write_bytes(data)
        self._used += cost
        return relative

    def _remove(self, sample: MediaFile) -> None:
        self.removed = True
        held_files.delete(sample.path)
        with suppress(OSError):
            sample.path.parent.rmdir()
