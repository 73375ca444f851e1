"""Taking a folder for a run: whose it is, its lock, and setting an old run aside."""

import os
import shlex
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from dalsegno import files
from dalsegno.checkpoint import store
from dalsegno.errors import CheckpointError, listing
from dalsegno.journal import console, starts

CONFIG = "config.yaml"
CORPUS = "corpus"
FEATURES = "features"
MEASURES = ".measures.json"
REHEARSAL = ".rehearsal"
_LOCK = ".lock"
_EARLIER = "earlier"
_MOVING = ".restarting"
# `starts.jsonl` goes last, so that the folder is recognisably a run until it is empty.
_CONTENTS = (
    store.FOLDER,
    CONFIG,
    *console.NAMES,
    "wandb",
    "wandb.json",
    "metrics.jsonl",
    "media",
    "tensorboard",
    "report.html",
    starts.NAME,
)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold a folder that is new, empty or a run's. The operating system frees the lock of a killed process."""
    _refuse_foreign(folder)
    folder.mkdir(parents=True, exist_ok=True)
    lock = _lock(folder)
    try:
        lock.acquire(timeout=0.25)  # Long enough to outlast a glance by `is_held`.
    except filelock.Timeout:
        raise CheckpointError(f"{folder} is in use by {_holder(folder)}") from None
    try:
        yield
    finally:
        lock.release()


def refuse_if_taken(folder: Path) -> None:
    """Raise now what `claimed` would raise, without creating anything."""
    _refuse_foreign(folder)
    if (folder / _LOCK).exists():
        with claimed(folder):
            pass


def remove_rehearsal(folder: Path) -> None:
    """Delete a recipe's trial run."""
    shutil.rmtree(folder / REHEARSAL, ignore_errors=True)


def is_run(folder: Path) -> bool:
    """Whether dalsegno made this folder, or at least the checkpoints in it."""
    return bool(starts.read(folder) or (folder / _MOVING).is_dir() or store.Store(folder).manifests())


def is_held(folder: Path) -> bool:
    """Whether a live process has the folder."""
    try:
        with _lock(folder).acquire(timeout=0):
            return False
    except filelock.Timeout:
        return True
    except OSError:  # Another user's folder, or a read-only one.
        return False


def set_aside(folder: Path, *, asked: bool) -> Path | None:
    """Move the run into `earlier/`, if `asked` or if a killed process had begun to. Returns its new place."""
    moving = folder / _MOVING
    present = [name for name in _CONTENTS if (folder / name).exists()]
    if not moving.is_dir() and not (asked and present):
        return None
    moving.mkdir(exist_ok=True)
    for name in present:
        (folder / name).rename(moving / name)
    (folder / _EARLIER).mkdir(exist_ok=True)
    return moving.rename(files.unused(folder / _EARLIER / time.strftime("%Y-%m-%d_%H-%M-%S")))


def _lock(folder: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(folder / _LOCK, thread_local=False)


def _refuse_foreign(folder: Path) -> None:
    if folder.is_file():
        raise CheckpointError(f"{folder} is a file. Name a new folder for the run.")
    if folder.is_dir() and not is_run(folder) and (foreign := _foreign(folder)):
        raise CheckpointError(
            f"{folder} is not a dalsegno run, and holds other files ({listing(foreign, limit=4)}). "
            f"Name a new or empty folder, such as {folder / 'run'}."
        )


def _foreign(folder: Path) -> list[str]:
    ours = {_LOCK, files.draft_of(folder / starts.NAME).name}
    if any(is_run(earlier) for earlier in (folder / _EARLIER).glob("*")):
        return []  # Killed between setting a run aside and beginning the next.
    return sorted(name for name in os.listdir(folder) if name not in ours and not files.is_litter(name))


def _holder(folder: Path) -> str:
    rows = starts.read(folder)
    if not rows or "outcome" in rows[-1]:
        return "a job that is just starting. Wait for it, or name another folder."
    row = rows[-1]
    if (row["pid"], row["host"]) == (os.getpid(), socket.gethostname()):
        return f"another Run in this process (pid {row['pid']}). Call its close() first, or use 'with ds.Run(...)'."
    since = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(row["time"]))
    return (
        f"process {row['pid']} on {row['host']}, started {since} as: {shlex.join(row['command'])[:300]}\n"
        "Stop that job, or name another folder."
    )
