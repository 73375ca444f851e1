"""A run's folder: recognizing it, locking it, and setting an old run aside."""

import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dalsegno import files, held_files, locks, shell
from dalsegno.checkpoint import store
from dalsegno.errors import CheckpointError, format_list
from dalsegno.folder_handle import FolderHandle
from dalsegno.journal import console, launch_log, media_store, metrics, rewound, tensorboard, wandb
from dalsegno.mirror import ownership
from dalsegno.run import main_guard, provenance

CONFIG = "config.yaml"
REPORT = "report.html"
CORPUS = "corpus"
FEATURES = "features"
MEASURES = ".measures.json"
RESTORING = ".restoring"  # A download from the mirror that is under way.
REHEARSAL = ".rehearsal"  # A dry run inside the run's folder. `dalsegno verify` ignores it.
_EARLIER = "earlier"
_MOVING = ".restarting"
# What Hydra, Slurm or the script itself may have put into a new run's folder. No run has a file of such a name.
_TOLERATED = re.compile(r"(?is)config\.json|\.hydra|\.submitit|.*\.(out|err|log)")
# `starts.jsonl` goes last, so that the folder is recognisably a run until it is empty.
_CONTENTS = (
    store.FOLDER,
    CONFIG,
    *console.NAMES,
    "wandb",
    wandb.STATE,
    metrics.NAME,
    media_store.FOLDER,
    rewound.FOLDER,
    tensorboard.FOLDER,
    REPORT,
    provenance.FOLDER,
    ownership.NAME,
    launch_log.NAME,
)


@contextmanager
def lock_folder(folder: Path) -> Iterator[FolderHandle]:
    """Lock a folder that is new, empty or a run's."""
    main_guard.refuse_in_starting_worker()
    _refuse_foreign(folder)
    folder.mkdir(parents=True, exist_ok=True)
    handle = FolderHandle(folder)
    with ExitStack() as stack:
        with handle.readable_errors():
            stack.enter_context(locks.hold(handle.path, lambda: _describe_lock_holder(folder), error=CheckpointError))
        yield handle


def refuse_if_taken(folder: Path) -> None:
    """Raise now what `lock_folder` would raise, without creating anything."""
    _refuse_foreign(folder)
    if (folder / locks.NAME).exists():
        with lock_folder(files.real_path(folder)):
            pass


def remove_rehearsal(folder: Path) -> None:
    """Delete the dry run in a run's folder."""
    held_files.discard_tree(folder / REHEARSAL)


def is_run(folder: Path) -> bool:
    """Whether dalsegno made this folder, or at least the checkpoints in it."""
    return bool(launch_log.read(folder) or (folder / _MOVING).is_dir() or store.CheckpointStore(folder).manifests())


def set_aside(folder: Path, *, restart: bool) -> Path | None:
    """Move the run into `earlier/`, on `restart` or if a killed process had begun to. Returns its new path."""
    moving = folder / _MOVING
    present = [name for name in _CONTENTS if (folder / name).exists()]
    if present == [ownership.NAME] and not moving.is_dir():
        return None
    if not moving.is_dir() and not (restart and present):
        return None
    moving.mkdir(exist_ok=True)
    for name in present:
        held_files.rename(folder / name, moving / name)
    return held_files.rename(moving, new_earlier_path(folder))


def new_earlier_path(folder: Path) -> Path:
    """An unused path in `earlier/`, for a run that is set aside."""
    (folder / _EARLIER).mkdir(exist_ok=True)
    return files.unique_path(folder / _EARLIER / time.strftime("%Y-%m-%d_%H-%M-%S"))


def is_record(name: str) -> bool:
    """Whether this entry of a run's folder is part of its record, and so neither a cache nor the user's."""
    return name in (*_CONTENTS, locks.NAME)


def _refuse_foreign(folder: Path) -> None:
    files.refuse_url(folder)
    real = files.real_path(folder)
    if any(map(os.path.islink, (real, *real.parents))):
        raise CheckpointError(f"{folder} leads into a loop of links. Fix the link, or name another folder.")
    if folder.is_file():
        raise CheckpointError(f"{folder} is a file. Name a new folder for the run.")
    if folder.is_dir() and not is_run(folder) and (foreign := _list_foreign_files(folder)):
        raise CheckpointError(
            f"{folder} is not a dalsegno run, and holds other files ({format_list(foreign, limit=4)}). "
            f"Name a new or empty folder, such as {folder / 'run'}."
        )


def _list_foreign_files(folder: Path) -> list[str]:
    drafts = (files.temp_path(folder / name).name for name in (launch_log.NAME, ownership.NAME))
    ours = {locks.NAME, RESTORING, ownership.NAME, *drafts}
    if any(is_run(earlier) for earlier in (folder / _EARLIER).glob("*")):
        return []  # Killed between setting a run aside and beginning the next.
    names = (name for name in os.listdir(folder) if name not in ours and not files.is_system_file(name))
    return sorted(name for name in names if not _TOLERATED.fullmatch(name))


def _describe_lock_holder(folder: Path) -> str:
    launches = launch_log.read(folder)
    if not launches or "outcome" in launches[-1]:
        return f"{folder} is in use by a job that is just starting. Wait for it, or name another folder."
    launch = launches[-1]
    if (launch["pid"], launch["host"]) == (os.getpid(), socket.gethostname()):
        return (
            f"{folder} is in use by another Run in this process (pid {launch['pid']}). Call its close() first, or use "
            "'with ds.Run(...)'."
        )
    since = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(launch["time"]))
    return (
        f"{folder} is in use by process {launch['pid']} on {launch['host']}, started {since} as: "
        f"{shell.join(launch['command'])[:300]}\nStop that job, or name another folder."
    )
