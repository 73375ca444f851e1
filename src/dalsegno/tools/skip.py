"""`dalsegno skip`: record steps whose batches a run is not to train on, and take the run back to before them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dalsegno import files, held_files
from dalsegno.checkpoint.store import CheckpointStore
from dalsegno.errors import CheckpointError, ConfigError, format_list
from dalsegno.journal import launch_log
from dalsegno.run import directory, environment
from dalsegno.tools import fork
from dalsegno.tools.replay import require_launches

_MAX_STEPS = 100_000


class SkipResult(NamedTuple):
    """All steps that the run now skips, the step that it will go on after, and where its later checkpoints went."""

    skipped: list[int]
    resumes_after: int
    set_aside: Path | None


def parse_steps(words: Sequence[str]) -> set[int]:
    """The steps in words such as `50`, `1,200` and `50-60`. A comma groups thousands, as our messages print them."""
    number, steps = r"([0-9]{1,3}(?:,[0-9]{3}){1,4}|[0-9]{1,15})", set[int]()
    for word in words:
        match = re.fullmatch(rf"{number}(?:-{number})?,?", word)
        first, last = (int((each or match[1]).replace(",", "")) for each in match.groups()) if match else (0, 0)
        if not 0 < first <= last:
            raise ConfigError(f"'{word}' is not a step or a range of steps. Write them from 1 up, as in: 50 53 60-70.")
        if len(steps) + last - first >= _MAX_STEPS:
            raise ConfigError(f"At most {_MAX_STEPS:,} steps can be skipped at once. Check '{word}'.")
        steps.update(range(first, last + 1))
    if not steps:
        raise ConfigError("Name the steps to skip, as in: dalsegno skip RUN 50.")
    return steps


def skip_steps(run: Path, steps: set[int], *, undo: bool) -> SkipResult:
    """Add `steps` to those that the run skips, or with `undo` take them out.

    Checkpoints that depend on the change are moved into `earlier/` first, so a kill leaves a run that resumes exactly.
    """
    require_launches(run)
    with directory.lock_folder(files.real_path(run)) as handle, handle.readable_errors():
        folder = handle.path
        store, launches = CheckpointStore(folder), launch_log.read(folder)
        store.recover()
        before = launch_log.skipped_steps(launches)
        if undo and (unknown := steps - before):
            raise ConfigError(f"{run} does not skip step {format_list(sorted(unknown))}. See: dalsegno inspect")
        after = before - steps if undo else before | steps
        first = min(before ^ after, default=None)
        later = [step for step in store.steps() if first and step >= first]
        if first and any("imported_from" in launch and launch["step"] >= first for launch in launches):
            raise CheckpointError(f"{run} was imported after step {first:,}. Choose a step that it has trained itself.")
        archive = _set_aside(folder, later, launches) if later else None
        resumes_after = max(store.steps(), default=0)
        if first:
            if not store.steps():  # Or else the run would refuse to start over.
                launches = [launch | {"saved": False} for launch in launches]
            row = {"step": resumes_after, "last_step": resumes_after, "saved": bool(store.steps())}
            own = environment.describe_launch(1) | row | {launch_log.SKIPPED: sorted(after), "outcome": "set to go on"}
            launch_log.write(folder, [*launches, own])
        return SkipResult(sorted(after), resumes_after, archive and run / archive.relative_to(folder))


def _set_aside(folder: Path, steps: list[int], launches: list[launch_log.Launch]) -> Path:
    """Make a run of its own in `earlier/`, with these checkpoints and a copy of the history."""
    archive = directory.new_earlier_path(folder)
    source, target = CheckpointStore(folder), CheckpointStore(archive)
    target.folder.mkdir(parents=True)
    launch_log.write(archive, launches)
    if (folder / directory.CONFIG).is_file():
        (archive / directory.CONFIG).write_bytes((folder / directory.CONFIG).read_bytes())
    fork.copy_history(folder, archive, until=None)
    for step in reversed(steps):
        held_files.rename(source.path(step), target.path(step))
    for changed in (target.folder, archive, archive.parent, source.folder):
        files.fsync(changed)
    return archive
