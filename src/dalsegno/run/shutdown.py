"""Closing a run, however it ends: normally, by an exception, on a signal, or with the interpreter."""

import atexit
import os
from contextlib import ExitStack, suppress
from typing import NoReturn

from dalsegno import notebook
from dalsegno.distributed import RankLost
from dalsegno.errors import Error, format_list
from dalsegno.journal.console import RunConsole
from dalsegno.run.checkpointer import Checkpointer
from dalsegno.run.coordinator import RankCoordinator
from dalsegno.run.loop import StepLoop
from dalsegno.run.loop_progress import LoopPhase, LoopProgress
from dalsegno.run.signals import EXIT_UNFINISHED, SignalHandler
from dalsegno.run.writer import RunWriter


class RunCloser:
    """The part of a run that finishes its writing, records its outcome and releases what it holds."""

    def __init__(
        self,
        progress: LoopProgress,
        coordinator: RankCoordinator,
        checkpointer: Checkpointer,
        loop: StepLoop,
        signals: SignalHandler,
        exits: ExitStack,
        *,
        restart: bool,
    ) -> None:
        """`exits` is unwound last. `restart` is the run's option."""
        self._restart = restart
        self._progress, self._coordinator, self._checkpointer = progress, coordinator, checkpointer
        self._loop, self._signals, self._exits = loop, signals, exits
        self._pid = os.getpid()

    def register_at_exit(self) -> None:
        """Close the run with the interpreter, if the script does not."""
        atexit.register(self._close_at_exit)

    def exit_unfinished(self) -> NoReturn:
        """Close the run and exit with status 75, after the step has been saved."""
        reason = self._signals.reason or "a signal to another rank"
        sequel = "Run the same command to resume."
        if notebook.is_kernel():
            sequel = "Run the cell again to resume."
        if self._restart:
            sequel = "To resume, leave out restart=True (--restart): with it, the run starts over."
        self._coordinator.info(f"Saved step {self._progress.step:,} and exiting on {reason}. {sequel}")
        self.close(SystemExit(EXIT_UNFINISHED))
        self._signals.call_previous_handlers()
        raise _unfinished()

    def close(
        self, error: BaseException | None, *, handled: BaseException | None = None, at_exit: bool = False
    ) -> None:
        """Close the run, once, and only in the process that opened it.

        Args:
            error: The exception that ends the run.
            handled: An exception that was being handled when `run.close()` was called. It explains a loop that was
                left in a step, but is no reason to keep quiet otherwise.
            at_exit: The script may be dying of an exception, so other ranks are not waited for.
        """
        progress = self._progress
        if progress.phase is LoopPhase.CLOSED or os.getpid() != self._pid:
            return
        atexit.unregister(self._close_at_exit)
        with self._exits:
            self._loop.close()
            broken = progress.phase is LoopPhase.BROKEN
            if broken and error is None:
                error = handled
            try:
                self._close_writer(error, with_other_ranks=not (error or handled or broken or at_exit))
            finally:
                progress.phase = LoopPhase.CLOSED
                self._coordinator.writer = RunWriter(RunConsole(None))
        if broken and self._signals.reason and error is None:  # A signal came, and no step ended to honor it.
            raise _unfinished()

    def _close_at_exit(self) -> None:
        self.close(None, at_exit=True)

    def _close_writer(self, error: BaseException | None, *, with_other_ranks: bool) -> None:
        """A failure here is raised, unless it would hide `error`."""
        writer, outcome = self._coordinator.writer, self._describe_outcome(error)
        try:
            with ExitStack() as stack:
                stack.callback(writer.close, outcome=outcome, step=self._progress.step, wait=not self._signals.forced)
                if outcome.startswith("failed"):
                    writer.console.file(f"The run {outcome}")
                self._flush_metrics(failed=error is not None, with_other_ranks=with_other_ranks)
                if error is None and self._progress.phase is LoopPhase.BROKEN:
                    self._warn_of_unsaved_steps()
                if error is None and self._progress.repeated_step is not None:
                    writer.console.warn(
                        f"The run is in stage {len(self._progress.ended_stages) + 1}, but the script did not call "
                        "run.steps that often, so nothing was trained. Keep the calls of the finished stages in it."
                    )
                if self._progress.phase is LoopPhase.AFTER and self._progress.step:
                    writer.warn_if_best_missing()
        except Error as failure:
            if error is None or isinstance(error, SystemExit):
                raise
            if str(failure) != str(error):
                error.add_note(f"While closing the run: {failure}")

    def _flush_metrics(self, *, failed: bool, with_other_ranks: bool) -> None:
        coordinator, ranks, phase = self._coordinator, self._coordinator.ranks, self._progress.phase
        if with_other_ranks and ranks.size > 1:
            with suppress(RankLost):  # That rank reports its own failure.
                coordinator.barrier("run.close()", self._checkpointer.save_and_wait)
                coordinator.flush_late_metrics()
        names = coordinator.flush_local_metrics()
        if not names or failed or phase is LoopPhase.BROKEN:
            return
        if not ranks.primary:
            coordinator.writer.console.warn(
                f"What rank {ranks.rank} logged outside the loop ({format_list(names)}) is not "
                "recorded. Close the run on every rank, before destroy_process_group."
            )
        elif phase is LoopPhase.AFTER:
            coordinator.writer.amend_metrics(self._progress.step)

    def _warn_of_unsaved_steps(self) -> None:
        step = self._progress.step
        if (unsaved := step - self._checkpointer.saved_step) > 0:
            despite = ", although run.save() was called" if self._checkpointer.save_requested else ""
            self._coordinator.warn(
                f"The loop was left in step {step:,}, so {unsaved:,} steps were not saved{despite}. To end it "
                "early and save, call run.stop() and let the step finish, without break."
            )

    def _describe_outcome(self, error: BaseException | None) -> str:
        if isinstance(error, KeyboardInterrupt) or (isinstance(error, SystemExit) and error.code == EXIT_UNFINISHED):
            return f"interrupted by {self._signals.reason or 'Ctrl-C'}"
        if isinstance(error, Exception):
            return f"failed: {type(error).__name__}: {str(error)[:500]}"
        if self._progress.phase is LoopPhase.AFTER:
            return "stopped" if self._progress.stopped else "finished"
        return "left the loop" if self._progress.phase is LoopPhase.BROKEN else "closed before the loop"


def _unfinished() -> BaseException:
    """A kernel does not exit on `SystemExit`, and shows it with a warning."""
    return notebook.TrainingInterrupted() if notebook.is_kernel() else SystemExit(EXIT_UNFINISHED)
