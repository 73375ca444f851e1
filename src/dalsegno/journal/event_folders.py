"""Which folders of TensorBoard event files belong to one run."""

import functools
import itertools
import re
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dalsegno import files
from dalsegno.journal.event_reader import read_events

# A second writer's folder, as VITS and Keras have. Its name becomes the prefix of its tags.
_SPLIT = re.compile(r"(?i)train(ing)?|val(id|idation)?|eval|test|dev")
# Lightning and the Hugging Face Trainer begin a new folder at each start, also when they resume.
_LAUNCH = re.compile(r"version_\d+|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_.*")
_EVENTS_TO_PEEK = 2000


class EventRun(NamedTuple):
    """A run's folders, oldest first, and its event files in the order of their writing, each with its tags' prefix."""

    folders: list[Path]
    files: dict[Path, str]


class _Start(NamedTuple):
    """The first step of a folder's most frequent scalar, and the distance to its second."""

    step: int
    interval: int


def group_runs(found: Mapping[Path, Sequence[Path]], root: Path) -> list[EventRun]:
    """The runs that the event files in `found`, by folder, make up. None reaches above `root`."""
    by_folder: dict[Path, dict[Path, str]] = defaultdict(dict)
    for folder, paths in sorted(found.items()):
        is_split = folder != root and _SPLIT.fullmatch(folder.name)
        for path in sorted(paths, key=_time_order):
            by_folder[folder.parent if is_split else folder][path] = f"{folder.name}/" if is_split else ""
    runs: list[EventRun] = []
    for folder in sorted(by_folder, key=lambda each: (each.parent, _time_order(next(iter(by_folder[each]))), each)):
        run = EventRun([folder], by_folder[folder])
        if runs and _is_continued(runs[-1], run):
            earlier = runs.pop()
            run = EventRun([*earlier.folders, folder], earlier.files | run.files)
        runs.append(run)
    return runs


def _time_order(path: Path) -> list[str | int]:
    """An event file's name begins with the time of its making, and ends with a count."""
    return files.natural_order(path.name)


def _is_continued(earlier: EventRun, later: EventRun) -> bool:
    """Whether `later` begins in the middle of training, at a step that `earlier` had about reached."""
    before, after = earlier.folders[-1], later.folders[0]
    if before.parent != after.parent or not (_LAUNCH.fullmatch(before.name) and _LAUNCH.fullmatch(after.name)):
        return False
    try:
        old, new = (_peek(path, path.stat().st_size) for path in (next(iter(run.files)) for run in (earlier, later)))
        if old is None or new is None or new.step <= max(old.step, 1.5 * new.interval):
            return False
        reached = max(_find_last_step(path, path.stat().st_size) for path in earlier.files)
    except OSError:
        return False
    return new.step <= reached + old.interval + new.interval


@functools.lru_cache(maxsize=4096)
def _peek(path: Path, size: int) -> _Start | None:
    """`size` is only part of the cache's key."""
    steps = defaultdict(list)
    for _, event in itertools.islice(read_events(path), _EVENTS_TO_PEEK):
        for value in event.summary.value if event else ():
            if event and value.HasField("simple_value"):
                steps[value.tag].append(event.step)
    most = max((sorted(set(each)) for each in steps.values()), key=len, default=[])
    return _Start(most[0], max(b - a for a, b in itertools.pairwise(most))) if len(most) > 1 else None


@functools.lru_cache(maxsize=4096)
def _find_last_step(path: Path, size: int) -> int:
    """`size` is only part of the cache's key."""
    return max(deque((event.step for _, event in read_events(path) if event), maxlen=100), default=0)
