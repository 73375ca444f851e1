"""Flushing a checkpoint's files on a thread, so that the disk works while the next file is written and checked."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from dalsegno import files
from dalsegno.errors import FileInUse


class FsyncThread:
    """A thread that calls fsync on the files of one save, and writes those that need only the disk's time.

    Create it on the loop's thread: Python starts no thread once the script has ended.
    """

    def __init__(self) -> None:
        self._paths: queue.SimpleQueue[tuple[Path, Callable[[Path], None] | None] | None] = queue.SimpleQueue()
        self._failure: BaseException | None = None
        self._thread = threading.Thread(target=self._work, name="saver", daemon=True)
        self._thread.start()

    def add(self, path: Path, write: Callable[[Path], None] | None = None) -> None:
        """Queue a file that has been written completely, or that `write` will write."""
        self._paths.put((path, write))

    def finish(self) -> OSError | None:
        """Wait for all files, and return the first failure. The system reports one only once, so it must be heeded."""
        self._paths.put(None)
        self._thread.join()
        if self._failure is None or isinstance(self._failure, OSError):
            return self._failure
        raise self._failure

    def _work(self) -> None:
        try:
            while job := self._paths.get():
                path, write = job
                if write:
                    write(path)
                with suppress(FileInUse):  # Sealing the checkpoint flushes every file again.
                    files.fsync(path)
        except BaseException as error:
            self._failure = error
