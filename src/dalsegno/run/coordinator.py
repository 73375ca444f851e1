"""Making the ranks of a run act as one. A single process pays for no messages."""

import socket
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, Literal, NamedTuple

from dalsegno import distributed
from dalsegno.checkpoint.manifest import Manifest
from dalsegno.checkpoint.rank_files import ObjectState
from dalsegno.checkpoint.saver import CheckpointSaver
from dalsegno.errors import CheckpointError, Error
from dalsegno.folder_handle import FolderHandle
from dalsegno.journal import launch_log, metrics
from dalsegno.journal.console import RunConsole
from dalsegno.journal.non_finite import INDICES, IndicesByRank
from dalsegno.run.loop_progress import LoopPhase, LoopProgress
from dalsegno.run.loop_state import LoopState
from dalsegno.run.metric_reducer import MetricReducer
from dalsegno.run.options import RunOptions
from dalsegno.run.primary_writer import PrimaryWriter
from dalsegno.run.writer import RunWriter, SecondaryWriter

BarrierCall = Literal["run.save()", "run.steps()", "run.close()"]


class StepVotes(NamedTuple):
    """A rank's reasons to save the step that ends. One rank's vote counts for all."""

    save: bool
    last: bool
    stopped: bool
    signaled: bool
    out_of_time: bool


class RankCoordinator:
    """The collective operations of a run: opening, logging, voting and saving.

    Every rank must call each method in the same order, unless its docstring says that it is local.

    Attributes:
        folder: The run's folder, once it is open. Reach its files through this, and never by the folder's name.
        writer: This rank's writer.
        values: What this rank has logged at this step, and not yet passed on.
    """

    folder: FolderHandle

    def __init__(self, options: RunOptions, progress: LoopProgress, exits: ExitStack) -> None:
        self._options, self._progress = options, progress
        # Savers talk from their own threads, so they need a group of their own.
        self.ranks, self._saver_ranks = distributed.RankGroup(), distributed.RankGroup()
        exits.callback(self._saver_ranks.close)
        exits.callback(self.ranks.close)
        self.writer = RunWriter(RunConsole(None))
        self.values: dict[str, Any] = {}
        self._reducer = MetricReducer(self.ranks, options.best.name if options.best else None)
        self._best_reset_requested = False

    def open(self) -> Manifest | None:
        """Lock the folder, and return the checkpoint to resume from."""
        folder = self._options.folder

        def lock() -> Manifest | None:
            try:
                self.writer = writer = PrimaryWriter(self._options, self._saver_ranks)
            except CheckpointError as error:
                if self.ranks.size < distributed.get_world_size():
                    error.add_note("Under torchrun, call torch.distributed.init_process_group before ds.Run.")
                raise
            self.folder = writer.folder
            return writer.resumed

        def require_shared_folder() -> None:
            if not (folder / launch_log.NAME).is_file():
                raise CheckpointError(
                    f"Rank {self.ranks.rank} on {socket.gethostname()} finds no run in {folder}. Give all ranks the "
                    "same folder, on a file system that all machines share."
                )

        manifest = self.ranks.run_on_primary(lock)
        self.ranks.each(require_shared_folder)
        if self.ranks.size > 1 and distributed.may_hang_on_restart():
            self.warn(
                "After a restart by torchrun, PyTorch's init_process_group can hang or fail on the addresses of the "
                "old processes. Start torchrun with TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 in its environment."
            )
        if not self.ranks.primary:
            self.folder = FolderHandle(folder)
            self.writer = SecondaryWriter(CheckpointSaver(self.folder, self._options.keep, self._saver_ranks))
        return manifest

    def info(self, text: str) -> None:
        """Print a message on the primary. This is local."""
        if self.ranks.primary:
            self.writer.console.info(text)

    def warn(self, text: str) -> None:
        """Print a warning on the primary. This is local."""
        if self.ranks.primary:
            self.writer.console.warn(text)

    def request_best_reset(self) -> None:
        """Reset the best value. This is local: another rank's request reaches the primary with its next message."""
        if self.ranks.primary:
            self._reset_best()
        else:
            self._best_reset_requested = True

    def sync_best_reset(self) -> None:
        """Outside the loop, carry out a reset that any rank has requested."""
        if any(self.ranks.any(self._best_reset_requested)):
            self._reset_best()

    def flush_metrics(self) -> bool:
        """Outside the loop, hand all ranks' values to the journal, and return whether they hold a new best."""
        self.sync_best_reset()
        self._buffer_values()
        return self._write_reduced_rows()

    def flush_late_metrics(self) -> None:
        """After the loop, add all ranks' values to the last step and to its checkpoint."""
        self.flush_metrics()
        if self._progress.phase is LoopPhase.AFTER:
            self.writer.amend_metrics(self._progress.step)

    def flush_local_metrics(self) -> list[str]:
        """Hand the primary's values to the journal, and return the names that this rank held. This is local."""
        self._buffer_values()
        rows = self._reducer.pop_local_rows()
        unreduced = self.ranks.size > 1 and self._progress.phase in (LoopPhase.LOOP, LoopPhase.BROKEN)
        self.writer.add_rows([row | {metrics.PRIMARY_ONLY: 1} for row in rows] if unreduced else rows)
        return list(dict.fromkeys(name for row in rows for name in row if name not in (*metrics.RESERVED, INDICES)))

    def end_step(self, own: StepVotes) -> StepVotes:
        """Pass on the step's values, and return the votes of all ranks together. A new best is a vote to save.

        This is the one message that a step costs. What has failed in any rank's background is raised on all.
        """
        values, progress = self.values, self._progress
        values[INDICES] = IndicesByRank({self.ranks.rank: progress.plan.indices if progress.plan else None})
        if self.ranks.size == 1:  # There is nothing to buffer or to agree on.
            self.writer.check()
            self.values = {}
            is_best = self.writer.add_rows([{"step": progress.step, "time": time.time(), **values}])
            return own._replace(save=True) if is_best else own
        self.values = {}
        flush_due, failure = self._reducer.add(progress.step, values), None
        try:
            self.writer.check()
        except Error as error:
            failure = error
        failed, flush_due, reset_best, *flags = self.ranks.any(
            failure is not None, flush_due, self._best_reset_requested, *own
        )
        if failed:
            self.ranks.each(lambda: self._raise_failure(failure))
        if reset_best:
            self._reset_best()
        votes = StepVotes._make(flags)
        if (flush_due or any(votes)) and self._write_reduced_rows():
            return votes._replace(save=True)
        return votes

    def barrier(self, call: BarrierCall, save: Callable[[], None]) -> None:
        """Outside the loop, wait for all ranks. One that waits to begin or to close joins the saves of the others."""
        while True:
            saving, beginning, closing = self.ranks.any(
                call == "run.save()",
                call == "run.steps()",
                call == "run.close()",
                waiting=f" in {call}. Every rank must get there",
            )
            if not saving and beginning and closing:
                raise distributed.RankLost(
                    "One rank has closed its run, and another begins the loop. Call run.steps on all."
                )
            if saving:
                save()
            if not saving or call == "run.save()":
                return

    def save(
        self,
        collect: Callable[[], Mapping[str, ObjectState]],
        labels: list[str],
        loop: LoopState,
        *,
        may_postpone: bool,
    ) -> None:
        """Start a checkpoint with the states that each rank collects, all ranks' `labels` and the primary's `loop`."""
        states: dict[str, ObjectState] = {}

        def prepare() -> list[str]:
            self.writer.wait()
            states.update(collect())
            return labels

        all_labels = [label for of_rank in self.ranks.each(prepare) for label in of_rank]
        self.writer.save(self._progress.step, states, all_labels, loop, may_postpone=may_postpone)

    def wait(self) -> None:
        """Return once the last save is published."""
        self.ranks.each(self.writer.wait)

    def join(self) -> None:
        """Finish a save under way while the process group is sure to exist. This is local."""
        if self.ranks.size > 1:
            self.writer.join()

    def _reset_best(self) -> None:
        self._best_reset_requested = False
        # After the loop, no later checkpoint would record it.
        self.writer.reset_best(self._progress.step, amend=self._progress.phase is LoopPhase.AFTER)

    def _buffer_values(self) -> None:
        values, self.values = self.values, {}
        if values:
            self._reducer.add(self._progress.step, values)

    def _write_reduced_rows(self) -> bool:
        rows = self._reducer.reduce_rows()
        return self.ranks.run_on_primary(lambda: self.writer.add_rows(rows))

    def _raise_failure(self, own: Error | None) -> None:
        if own is not None:
            raise own
        self.writer.wait()
