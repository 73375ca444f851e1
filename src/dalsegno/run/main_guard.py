"""Explaining a script that has loader workers and no `if __name__ == "__main__":`.

A worker that is not forked imports the script again, and so runs all of it that is not guarded.
"""

import linecache
import multiprocessing
import sys
import traceback

from dalsegno.errors import ConfigError

_REMEDY = (
    'Put the code that trains under `if __name__ == "__main__":`, and keep data set classes and collate functions '
    "above it. Or use num_workers=0."
)


def refuse_in_starting_worker() -> None:
    """Raise if this process is a worker that is still importing its parent's script."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__mp_main__":
            raise ConfigError(
                f"A worker process has imported {frame.f_code.co_filename}, which began the run again. {_REMEDY}"
            )


def explain_lost_worker(error: Exception) -> None:
    """Add the remedy to the error that the parent of such a worker gets, which is the last thing on the screen."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    is_lost = isinstance(error, BrokenPipeError | EOFError) or "exited unexpectedly" in str(error)
    is_spawned = multiprocessing.get_start_method(allow_none=True) in ("spawn", "forkserver")
    if is_lost and is_spawned and script and not any("__main__" in line for line in linecache.getlines(script)):
        error.add_note(f"Each of the loader's workers runs {script} again, because it has no guard. {_REMEDY}")
