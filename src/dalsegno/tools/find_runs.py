"""Finding the runs in and below some folders, ours and other programs'."""

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from dalsegno import files
from dalsegno.checkpoint import store
from dalsegno.errors import CheckpointError, ConfigError
from dalsegno.journal import event_files, event_folders, launch_log
from dalsegno.run import directory
from dalsegno.tools.logged_runs import ForeignRun, LoggedRun, OwnRun

MAX_RUNS = 500


class RunFinder:
    """The runs below `roots`. A run that is found again is the same object, with all that it has read."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots = roots
        self._runs: dict[Path, LoggedRun] = {}
        self._warned: set[str] = set()

    def find(self, *, require: bool = False) -> list[LoggedRun]:
        """Look for them. With `require`, each root must have one."""
        runs: dict[Path, LoggedRun] = {}
        for root in self._roots:
            below = list(self._find_below(root))
            if require and not below:
                what = "is not a dalsegno run, and has neither runs nor TensorBoard event files below it"
                raise CheckpointError(f"{root} {what if root.exists() else 'does not exist'}. Check the path.")
            runs |= {files.real_path(run.path): run for run in below}
            if len(runs) > MAX_RUNS:
                raise ConfigError(f"{root} makes it more than {MAX_RUNS} runs. Name folders that hold fewer.")
        self._runs = runs
        return list(runs.values())

    def _find_below(self, root: Path) -> Iterator[LoggedRun]:
        if root.is_file():
            if event_files.is_event_file(root.name):
                yield self._foreign_run(event_folders.EventRun([root], {root: ""}))
            return
        events: dict[Path, list[Path]] = {}
        seen: set[Path] = set()
        for name, inner, names in os.walk(root, onerror=self._skip_unreadable, followlinks=True):
            folder, real = Path(name), files.real_path(name)
            inner[:] = sorted((each for each in inner if not each.startswith(".")), key=files.natural_order)
            if real in seen:
                inner.clear()
                continue
            seen.add(real)
            try:
                known = self._runs.get(real)
                may_be_run = launch_log.NAME in names or store.FOLDER in inner
                if may_be_run and (isinstance(known, OwnRun) or directory.is_run(folder)):
                    inner.clear()
                    yield known if isinstance(known, OwnRun) else OwnRun(folder)
                elif found := [folder / each for each in names if event_files.is_event_file(each)]:
                    events[folder] = found
            except (CheckpointError, OSError) as error:
                if folder == root:
                    raise
                inner.clear()
                self._warn(f"A run is left out. {error}")
        yield from map(self._foreign_run, event_folders.group_runs(events, root))

    def _foreign_run(self, events: event_folders.EventRun) -> ForeignRun:
        run = self._runs.get(files.real_path(events.folders[0]))
        if not isinstance(run, ForeignRun):
            return ForeignRun(events)
        run.events = events
        return run

    def _skip_unreadable(self, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            self._warn(f"{error.filename} is left out: {error.strerror}.")

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, stacklevel=1)


def name_runs(runs: Sequence[LoggedRun]) -> list[str]:
    """Each run's path, less the folders that all of them lie in."""
    parts = [Path(os.path.abspath(run.path)).parts for run in runs]
    shared = len(files.common_prefix([each[:-1] for each in parts])) if parts else 0
    return ["/".join(each[shared:]) for each in parts]
