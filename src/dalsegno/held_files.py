"""Renaming and deleting files that another program may have open.

Windows refuses both while a virus scanner, an indexer or a viewer holds the file, and so do its disks when they are
mounted elsewhere. Most let go at once, so each call here tries again for a while before it raises `FileInUse`.
"""

import errno
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from dalsegno.errors import FileInUse

T = TypeVar("T")

RETRY_SECONDS = 2.0

# These have outlasted the retries, and get one try from then on. A viewer left open would else slow every step.
_still_held: set[Path] = set()


def rename(source: Path, target: Path) -> Path:
    """Give a file or a folder a name that is not taken, and return that."""
    retry(lambda: os.rename(source, target), source)
    return target


def replace(source: Path, target: Path) -> None:
    """Put a file in the place of another, atomically."""
    retry(lambda: os.replace(source, target), target if os.path.lexists(target) else source)


def delete(path: Path) -> None:
    """Delete a file, if it exists."""
    retry(lambda: path.unlink(missing_ok=True), path)


def delete_tree(folder: Path) -> None:
    """Delete a folder with all that is in it, if it exists."""
    if os.path.lexists(folder):
        retry(lambda: shutil.rmtree(folder), folder)


def discard_tree(folder: Path) -> None:
    """Delete as much of a temporary folder as can be deleted."""
    with suppress(OSError):
        delete_tree(folder)
    shutil.rmtree(folder, ignore_errors=True)


def retry(action: Callable[[], T], path: Path) -> T:
    """The result of an action on `path`, which is tried again while the system refuses it."""
    deadline, pause = time.monotonic() + (0 if path in _still_held else RETRY_SECONDS), 0.005
    while True:
        try:
            result = action()
        except OSError as error:
            if not _is_refusal(error):
                raise
            if time.monotonic() >= deadline:
                _still_held.add(path)
                raise FileInUse(error.errno, f"{_find_held(path)} is in use or protected ({error.strerror})") from error
            time.sleep(pause)
            pause = min(2 * pause, 0.1)
        else:
            _still_held.discard(path)
            return result


def _is_refusal(error: OSError) -> bool:
    return isinstance(error, PermissionError) or error.errno == errno.EBUSY


def _find_held(path: Path) -> Path:
    """Windows renames no folder while a file below it is open, and does not say which. That file refuses too."""
    for parent, _, names in os.walk(path):
        for file in (Path(parent, name) for name in names):
            try:
                os.rename(file, file)
            except OSError as error:
                if _is_refusal(error):
                    return file
    return path
