"""What one rank writes to the run's folder. `primary_writer` has rank 0's share, which is most of it."""

from collections.abc import Iterable, Mapping
from typing import Any

from dalsegno.checkpoint.rank_files import ObjectState
from dalsegno.checkpoint.saver import CheckpointSaver
from dalsegno.journal.console import RunConsole
from dalsegno.journal.metrics import Row
from dalsegno.run.loop_state import LoopState


class RunWriter:
    """The interface by which a rank writes to the folder. This base writes nothing, and serves until it is open."""

    def __init__(self, console: RunConsole) -> None:
        self.console = console

    def begin_loop(self, step: int, states: Iterable[ObjectState], details: dict[str, Any]) -> None:
        """Record that the loop begins after `step`. `details` go into this launch's row of `starts.jsonl`."""

    def add_rows(self, rows: Iterable[Row]) -> bool:
        """Hand rows to the journal, and return whether they hold a new best."""
        return False

    def show_progress(self, step: int) -> None:
        """Advance the progress bar."""

    def reset_best(self, step: int, *, amend: bool) -> None:
        """Let only later steps compete. With `amend`, the checkpoint that `step` already has records that."""

    def warn_if_best_missing(self) -> None:
        """Warn, once, if the value that decides the best checkpoint has never been logged."""

    def save(
        self, step: int, states: Mapping[str, ObjectState], labels: list[str], loop: LoopState, *, may_postpone: bool
    ) -> None:
        """Start a checkpoint in the background. With `may_postpone`, the loop goes on after this step."""

    def has_postponed_save(self) -> bool:
        """Whether the last save was dropped, so that another is due."""
        return False

    def amend_metrics(self, step: int) -> None:
        """Bring the manifest of `step` up to date with the log."""

    def flush_log(self) -> None:
        """Return when the rows of the steps that have ended can be read from the folder."""

    def check(self) -> None:
        """Give the warnings, and raise the failures, of work in the background."""

    def wait(self) -> None:
        """Return when the save under way is published, or raise its failure."""

    def join(self) -> None:
        """As `wait`, but leave a failure for later."""

    def close(self, *, outcome: str, step: int, wait: bool) -> None:
        """Record how this launch ended, and release the folder. With `wait`, pending writes are finished first."""


class SecondaryWriter(RunWriter):
    """The writer of every rank but the primary. It writes only that rank's files of a checkpoint."""

    def __init__(self, saver: CheckpointSaver) -> None:
        super().__init__(RunConsole(None))
        self._saver = saver

    def save(
        self, step: int, states: Mapping[str, ObjectState], labels: list[str], loop: LoopState, *, may_postpone: bool
    ) -> None:
        self._saver.save(step, states, None)

    def check(self) -> None:
        self._saver.check()

    def wait(self) -> None:
        self._saver.wait()

    def join(self) -> None:
        self._saver.join()

    def close(self, *, outcome: str, step: int, wait: bool) -> None:
        if wait:
            self._saver.wait()
