"""Holding on to a folder, whatever happens to its name."""

import errno
import os
import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dalsegno import files
from dalsegno.errors import Error


class FolderHandle:
    """An open folder. What is written below `path`, after `check`, never lands in another folder that took its name.

    On Linux, `path` leads through the folder's descriptor, so it follows a move, also one made on another machine of
    a network file system. Windows moves no folder while a file in it is open. Elsewhere `check` raises after a move.

    The descriptor lives as long as this object, so whoever still uses `path`, such as a thread, must keep the object.
    `str()` gives the folder's name as it is now, for messages.
    """

    def __init__(self, folder: Path) -> None:
        self.path = self._opened_as = files.real_path(folder)
        self._descriptor: int | None = None
        if os.name != "nt":
            self._descriptor = os.open(self.path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor).atexit = False  # A run may close with the interpreter.
            self.path = _descriptor_path(self._descriptor) or self.path

    def __str__(self) -> str:
        return str(self.path) if self.path == self._opened_as else os.readlink(self.path)

    def check(self) -> None:
        """Raise `OSError` if `path` no longer leads to this folder."""
        if self._descriptor is None or self.path != self._opened_as:
            return
        if not self.path.exists() or not os.path.samestat(self.path.stat(), os.fstat(self._descriptor)):
            raise OSError(errno.ESTALE, "the run's folder has been moved or deleted")

    def readable(self, text: str) -> str:
        """`text` with the folder's name in place of `path`."""
        return re.sub(rf"{re.escape(str(self.path))}(?!\d)", lambda _: str(self), text)

    @contextmanager
    def readable_errors(self) -> Iterator[None]:
        """Make the message of an `Error` that leaves the block `readable`."""
        try:
            yield
        except Error as error:
            error.args = tuple(self.readable(each) if isinstance(each, str) else each for each in error.args)
            raise


def _descriptor_path(descriptor: int) -> Path | None:
    """A path to what is open as `descriptor`, which child processes can use too, if the system has one."""
    with suppress(OSError):
        path = Path("/proc", os.readlink("/proc/self"), "fd", str(descriptor))
        if os.path.samestat(path.stat(), os.fstat(descriptor)):
            return path
    return None
