"""Keeping a recipe's `report.html` up to date while it trains."""

import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dalsegno import files, notebook
from dalsegno.folder_handle import FolderHandle

_MIN_PAUSE_SECONDS = 30.0
_PAUSE_FACTOR = 50  # Times as long as the last one took, so that reports cost a fiftieth of one core at most.


def _write_in_subprocess(folder: Path) -> str | None:
    """Write the report, and return why not if that fails.

    In a process of its own, it takes neither the GIL nor memory from training, and no signal meant for it.
    """
    command = [sys.executable, "-P", "-m", __name__, str(folder.absolute())]
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, start_new_session=True)
    except OSError as error:
        return str(error)
    last_line = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (last_line or f"status {result.returncode}") if result.returncode else None


@contextmanager
def keep_report_current() -> Iterator[Callable[[FolderHandle], None]]:
    """Yield a function to call with a run's folder. From then on, write its report now and then, and at the end.

    A notebook also shows it at the end. A report that fails never stops the run.
    """
    folders: list[FolderHandle] = []
    ended = threading.Event()

    def write(folder: FolderHandle) -> str | None:
        try:
            folder.check()
        except OSError as error:
            return error.strerror
        return _write_in_subprocess(folder.path)

    def repeat() -> None:
        pause = _MIN_PAUSE_SECONDS
        while not ended.wait(pause):
            began = time.monotonic()
            for folder in folders:
                write(folder)  # If the cause of a failure lasts, the one at the end tells of it.
            pause = max(_MIN_PAUSE_SECONDS, _PAUSE_FACTOR * (time.monotonic() - began))

    thread = threading.Thread(target=repeat, name="report", daemon=True)
    thread.start()
    try:
        yield folders.append
    except KeyboardInterrupt as interrupt:
        if not isinstance(interrupt, notebook.TrainingInterrupted):
            folders.clear()
        raise
    finally:
        ended.set()
        for folder in folders:
            thread.join()
            if failure := write(folder):
                message = f"{folder.path / 'report.html'} could not be written: {failure}"
                warnings.warn(folder.readable(message), stacklevel=1)
            elif notebook.is_kernel():
                _display(Path(str(folder)))


def _display(folder: Path) -> None:
    from dalsegno.report import embedded

    notebook.display({"text/html": embedded.report_html(folder), "text/plain": f"The report of {folder}"})


def _main(folder: Path) -> None:
    from dalsegno.errors import Error
    from dalsegno.report import runs

    try:
        runs.write([files.real_path(folder)], folder / runs.NAME)
    except (Error, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
