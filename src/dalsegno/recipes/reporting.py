"""Keeping a recipe's `report.html` up to date while it trains."""

import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LEAST_SECONDS = 30.0
_REST = 50  # Times as long as the last one took, so that reports cost a fiftieth of one core at most.


def _write(folder: Path) -> str | None:
    """Write the report, and return why not if that fails.

    In a process of its own, it takes neither the GIL nor memory from training, and no signal meant for it.
    """
    command = [sys.executable, "-P", "-m", "dalsegno", "report", str(folder.absolute())]
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, start_new_session=True)
    except OSError as error:
        return str(error)
    last_line = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (last_line or f"status {result.returncode}") if result.returncode else None


@contextmanager
def reported(folder: Path) -> Iterator[threading.Event]:
    """Once the event is set, write the report now and then, and once more at the end.

    Set it when the run holds its folder. A report that fails never stops the run.
    """
    begun, ended = threading.Event(), threading.Event()

    def repeat() -> None:
        pause = _LEAST_SECONDS
        while not ended.wait(pause):
            began = time.monotonic()
            if begun.is_set():
                _write(folder)  # If the cause of a failure lasts, the one at the end tells of it.
            pause = max(_LEAST_SECONDS, _REST * (time.monotonic() - began))

    thread = threading.Thread(target=repeat, name="report", daemon=True)
    thread.start()
    try:
        yield begun
    except KeyboardInterrupt:
        begun.clear()
        raise
    finally:
        ended.set()
        if begun.is_set():
            thread.join()
            if failure := _write(folder):
                warnings.warn(f"{folder / 'report.html'} could not be written: {failure}", stacklevel=1)
