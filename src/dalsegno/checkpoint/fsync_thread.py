"""Flushing a checkpoint's files on a thread, so that the disk works while the next file is written and checked."""

import queue
import threading
from contextlib import suppress
from pathlib import Path

from dalsegno import files
from dalsegno.errors import FileInUse


class FsyncThread:
    """A thread that calls fsync on the files of one save.

    Create it on the loop's thread: Python starts no thread once the script has ended.
    """

    def __init__(self) -> None:
        self._paths: queue.SimpleQueue[Path | None] = queue.SimpleQueue()
        self._failure: OSError | None = None
        self._thread = threading.Thread(target=self._work, name="saver", daemon=True)
        self._thread.start()

    def add(self, path: Path) -> None:
        """Queue a file that has been written completely."""
        self._paths.put(path)

    def finish(self) -> OSError | None:
        """Wait for all files, and return the first failure. The system reports one only once, so it must be heeded."""
        self._paths.put(None)
        self._thread.join()
        return self._failure

    def _work(self) -> None:
        try:
            while path := self._paths.get():
                with suppress(FileInUse):  # Sealing the checkpoint flushes every file again.
                    files.fsync(path)
        except OSError as error:
            self._failure = error
