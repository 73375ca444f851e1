"""A run as the report sees it, whether dalsegno wrote it or it is another program's event files. It only reads."""

import abc
import json
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno.checkpoint.store import CheckpointStore
from dalsegno.config import sources
from dalsegno.config.values import diff_configs
from dalsegno.errors import ConfigError, format_list
from dalsegno.journal import launch_log, main_metric, metrics, verdicts
from dalsegno.journal.event_folders import EventRun
from dalsegno.journal.event_reader import EventReader
from dalsegno.journal.metrics_reader import MetricsReader
from dalsegno.journal.series import RunHistory
from dalsegno.run import directory
from dalsegno.tools.inspect_run import RunFolder

_ACTIVE_SECONDS = 600
_TRAINER_CONFIGS = {"args": "", "model_config": "model."}  # Texts that the Hugging Face Trainer logs, and key prefixes.


class Score(NamedTuple):
    """A run's best value of its main metric. `sign` is 1 if lower is better, and else -1."""

    name: str
    value: float
    step: int
    sign: int
    is_checkpoint: bool


class LoggedRun(abc.ABC):
    """A run that may be training. Its attributes are those of the last `update`.

    Attributes:
        config: Its values by dotted key.
    """

    reader: MetricsReader | EventReader

    def __init__(self, path: Path) -> None:
        self.path, self.history = path, RunHistory()
        self.config: dict[str, Any] = {}

    @abc.abstractmethod
    def update(self) -> bool:
        """Read what is new, and return whether there was anything."""

    @abc.abstractmethod
    def summarise(self) -> dict[str, Any]:
        """What `dalsegno inspect --json` prints."""

    def find_score(self) -> Score | None:
        """The best logged value of the metric that the verdicts go by."""
        metric = main_metric.choose(self.history.series, None)
        if metric is None or not len((buckets := self.history.series[metric.name].buckets).size):
            return None
        at = buckets.low.argmin()
        return Score(metric.name, float(buckets.low[at]), int(buckets.low_step[at]), 1, is_checkpoint=False)

    def _read_config(self, path: Path | None) -> list[str]:
        """Returns why it cannot be read, if so."""
        try:
            self.config = _flatten(sources.read_without_bases(path)) if path else {}
        except ConfigError as error:
            self.config = {}
            return [str(error)]
        return []


class OwnRun(LoggedRun):
    """A run's folder."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.reader = MetricsReader(path)
        self._stamp: object = None
        self._state = ""

    def update(self) -> bool:
        stamp: list[object] = [CheckpointStore(self.path).fingerprint()]
        stamp += [_stamp_of(self.path / name) for name in (launch_log.NAME, directory.CONFIG)]
        if is_changed := stamp != self._stamp:
            self._folder = RunFolder(self.path, check_files=False)
            self._config_notes = self._read_config(self.path / directory.CONFIG)
            self._stamp = stamp
        state, self._state = self._state, self._folder.read_state()
        if not (self.reader.update() or is_changed or state != self._state):
            return False
        self.history = self.reader.history()
        self._summary = summary = self._folder.summarise(self.history)
        starts = {start["step"] for start in summary["starts"] if start.get("last_step") != start["step"]}
        self.history.restarts = sorted(starts - {0})
        if summary["holes"]:
            self.history.notes.append(f"{metrics.NAME} lacks {metrics.format_holes(summary['holes'])}.")
        self.history.notes += self._config_notes
        return True

    def summarise(self) -> dict[str, Any]:
        return self._summary

    def find_score(self) -> Score | None:
        if not self._folder.best_rule:
            return super().find_score()
        if (best := self._summary["best"]) is None:
            return None
        return Score(best["name"], best["value"], best["step"], 1 if best["mode"] == "lowest" else -1, True)


class ForeignRun(LoggedRun):
    """Another program's TensorBoard event files.

    Attributes:
        events: They may be replaced, as more are found.
    """

    reader: EventReader

    def __init__(self, events: EventRun) -> None:
        super().__init__(events.folders[0])
        self.events, self.reader = events, EventReader(events.files)
        self._state = ""

    def update(self) -> bool:
        self.reader.files = self.events.files
        is_changed = self.reader.update()
        state, self._state = self._state, "active" if time.time() < self.reader.times[1] + _ACTIVE_SECONDS else "idle"
        if not is_changed and state == self._state:
            return False
        self.history, folders = self.reader.history(), self.events.folders
        if len(folders) > 1:
            names = format_list(each.name for each in folders)
            self.history.notes.append(
                f"This joins {names}, since each resumes from a step that the one before had reached."
            )
        self.history.notes += self._read_config(sources.find_config_near(folders[-1]))
        for name, prefix in _TRAINER_CONFIGS.items():
            with suppress(KeyError, ValueError, RecursionError):
                entries = self.history.samples[name]
                if isinstance(values := json.loads(entries[max(entries)]["text"]), dict):
                    self.config |= {prefix + key: value for key, value in _flatten(values).items()}
                    del self.history.samples[name]
        return True

    def summarise(self) -> dict[str, Any]:
        history, (began, ended), score = self.history, self.reader.times, self.find_score()
        logs = {
            "files": [str(path) for path in self.events.files],
            "last_step": history.last_step,
            "restarts": history.restarts,
            "metrics": {
                name: {"step": each.last_step, "value": metrics.to_json_number(each.last)}
                for name, each in history.series.items()
            },
            "notes": history.notes,
        }
        return {
            "path": str(self.path),
            "state": self._state,
            "step": history.last_step,
            "elapsed": ended - began if math.isfinite(ended - began) else None,
            "best": score and {"name": score.name, "mode": "lowest", "step": score.step, "value": score.value},
            "verdicts": [each._asdict() for each in verdicts.diagnose(history.series, None)],
            "checkpoints": [],
            "objects": {},
            "logs": logs,
        }


def _flatten(config: Mapping[Any, Any]) -> dict[str, Any]:
    return {change.key: change.new for change in diff_configs({}, config)}


def _stamp_of(path: Path) -> tuple[int, int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None
