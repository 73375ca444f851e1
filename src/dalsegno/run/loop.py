"""The generator behind `run.steps`: what happens before the first step, around each, and after the last."""

import itertools
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from typing import Any, NoReturn

import torch

from dalsegno import seeding
from dalsegno.journal import launch_log
from dalsegno.run import environment, main_guard
from dalsegno.run.checkpointer import Checkpointer
from dalsegno.run.coordinator import RankCoordinator, StepVotes
from dalsegno.run.loaders.plan import StepPlan
from dalsegno.run.loop_progress import LoopPhase, LoopProgress
from dalsegno.run.options import RunOptions
from dalsegno.run.replay.hook import ReplayHook
from dalsegno.run.signals import SignalHandler
from dalsegno.run.throughput import ThroughputMeter
from dalsegno.run.verify_hook import VerifyHook
from dalsegno.state.implicit import ImplicitState

_SKIPPED_BATCH = "skipped_batch"


class StepLoop:
    """The training loop's driver. It fetches and seeds each step, then has it logged and, if due, saved."""

    def __init__(
        self,
        options: RunOptions,
        progress: LoopProgress,
        coordinator: RankCoordinator,
        checkpointer: Checkpointer,
        signals: SignalHandler,
        verify_hook: VerifyHook | None,
        replay: ReplayHook | None,
        exact_scripting: ExitStack,
    ) -> None:
        """Closing `exact_scripting` lets TorchScript optimize again."""
        self._replay, self._exact_scripting = replay, exact_scripting
        self._options, self._progress, self._coordinator = options, progress, coordinator
        self._checkpointer, self._signals, self._verify_hook = checkpointer, signals, verify_hook
        self._ranks = coordinator.ranks
        self._skipped: set[int] = set()
        self._stages_reached = 1  # By any launch so far.
        self._inexact_reasons: list[str] = []
        self._unchecked_conditions: dict[str, Any] = {}  # Those of a checkpoint that ended its stage.
        self._on_skip: Callable[[], object] | None = None
        self._generator: Generator[Any, None, None] | None = None

    def start(
        self, plan: StepPlan, exit_unfinished: Callable[[], NoReturn], on_skip: Callable[[], object] | None
    ) -> Iterator[Any]:
        """Return the batches. `exit_unfinished` is called once a signal or the time limit has had a step saved."""
        self._progress.is_in_stage, self._on_skip = True, on_skip
        self._generator = self._iterate(plan, exit_unfinished)
        return _delegate(self._generator)

    def close(self) -> None:
        """End a loop that was left in a step. It does nothing when the loop itself, or its loader, closes the run."""
        if self._generator is not None and not self._generator.gi_running:  # type: ignore[attr-defined]
            self._generator.close()

    def _iterate(self, plan: StepPlan, exit_unfinished: Callable[[], NoReturn]) -> Generator[Any, None, None]:
        progress, coordinator, ranks, seed = self._progress, self._coordinator, self._ranks, self._options.seed
        self._signals.enter_loop()
        try:
            implicit = self._begin(plan)
            meter, interrupted = ThroughputMeter(), False
            while not (progress.stopped or progress.last or interrupted):
                fetch_began = time.perf_counter()
                batch = plan.fetch(progress.step + 1)
                if plan.is_past_last_epoch():
                    break
                data_seconds = time.perf_counter() - fetch_began if plan.cursors else 0
                meter.add_step(data_seconds, len(plan.indices or ()) * ranks.size)
                progress.begin_step(plan)
                if self._verify_hook:
                    self._verify_hook.before_step(batch, plan.indices, self._checkpointer.registry)
                if progress.last:
                    implicit.begin_last_step()
                seeding.reseed(seed, "step", progress.step, ranks.rank)
                if self._replay and progress.step == self._replay.step:
                    yield from self._replay.examine(batch, plan, self._checkpointer, coordinator)
                elif progress.step in self._skipped:
                    self._skip_step()
                else:
                    yield batch
                del batch
                implicit.end_step()
                coordinator.values.update(meter.pop_metrics(progress.step, last=progress.last or progress.stopped))
                interrupted = self._end_step(plan)
            coordinator.wait()
            if self._replay and len(progress.ended_stages) + 1 >= self._stages_reached:
                self._replay.exit(coordinator)
            progress.phase, progress.is_in_stage = LoopPhase.AFTER, False
            # A signal may also have come during that last save.
            if interrupted or any(ranks.any(self._signals.reason is not None)):
                exit_unfinished()
        except Exception as error:
            main_guard.explain_lost_worker(error)
            raise
        finally:
            if progress.phase is LoopPhase.LOOP:
                progress.phase = LoopPhase.BROKEN
            self._signals.exit_loop()
            if self._checkpointer.implicit:
                self._checkpointer.implicit.end_loop()
            coordinator.writer.console.end()
            if not self._signals.forced:
                plan.close()
                coordinator.join()
        seeding.reseed(seed, "after", progress.step, ranks.rank)

    def _begin(self, plan: StepPlan) -> ImplicitState:
        """Settle whether there is anything to train, record the launch, and finish step 0."""
        progress, coordinator, checkpointer = self._progress, self._coordinator, self._checkpointer
        coordinator.barrier("run.steps()", checkpointer.save_and_wait)
        coordinator.sync_best_reset()
        follows_a_stage = progress.plan is not None
        if follows_a_stage:
            coordinator.flush_late_metrics()
        plan.shard(self._ranks.size if follows_a_stage else checkpointer.saved_world_size)
        progress.begin_stage(plan)
        restored = progress.restored
        finished = plan.is_finished(progress.step) or (restored.finished and restored.limits == plan.limits())
        stopped = progress.stopped or (restored.stopped and not plan.extends(restored.limits or {}))
        progress.last, progress.stopped = self._ranks.any(finished, stopped)
        progress.conditions = environment.resume_conditions(self._ranks.size) | plan.resume_conditions()
        if environment.is_never_exact(progress.conditions):
            self._exact_scripting.close()
        reasons = self._follow_stage(plan) if follows_a_stage else self._resume(plan)
        if reasons:
            coordinator.warn(f"This resume is not exact to the bit: {'; '.join(reasons)}.")
        self._inexact_reasons = [*self._inexact_reasons, *reasons]
        planned = plan.estimate_last_step(progress.step)
        progress.planned = max(planned, progress.step) if planned else planned
        self._skipped, self._stages_reached = self._ranks.run_on_primary(self._read_launches)
        if self._replay:
            self._replay.begin_loop(plan)
        details = {
            "hardware": environment.describe_hardware(),
            "threads": torch.get_num_threads(),
            "loader": plan.loader.method if plan.loader else None,
            "planned": progress.planned,
            "inexact": self._inexact_reasons,
            "tracked": checkpointer.registry.settings_to_json(),
            launch_log.SKIPPED: sorted(self._skipped),
        }
        if progress.ended_stages:
            details["stage"] = len(progress.ended_stages) + 1
        states = (tracked.encode_state() for tracked in checkpointer.registry.objects.values())
        coordinator.writer.begin_loop(progress.step, states, details)
        if progress.step == 0 and coordinator.flush_metrics():
            checkpointer.save()
        self._options.save_interval.restart()
        assert checkpointer.implicit
        return checkpointer.implicit

    def _read_launches(self) -> tuple[set[int], int]:
        """The steps to skip, and the last stage that any launch has reached."""
        launches = launch_log.read(self._coordinator.folder.path)
        return launch_log.skipped_steps(launches), max((each.get("stage", 1) for each in launches), default=1)

    def _follow_stage(self, plan: StepPlan) -> list[str]:
        """Say that a new stage begins. If the launch has resumed just before it, return why that is not exact."""
        progress, stage = self._progress, len(self._progress.ended_stages) + 1
        self._checkpointer.begin_loop(training=True)
        if progress.last:
            self._coordinator.warn(
                f"Stage {stage} has nothing to train: the run is at step {progress.step:,} already. until= counts the "
                "steps of all stages, so write until=run.step + N for N more."
            )
            return []
        self._coordinator.info(f"Stage {stage} begins after step {progress.step:,}.")
        stored, self._unchecked_conditions = self._unchecked_conditions, {}
        return environment.inexact_reasons(stored, environment.resume_conditions(self._ranks.size)) if stored else []

    def _resume(self, plan: StepPlan) -> list[str]:
        """Finish restoring, say where the run resumes, and return the reasons why that is not exact."""
        progress, coordinator = self._progress, self._coordinator
        if not progress.resumed:
            return self._checkpointer.begin_loop(training=True)
        if progress.stopped or progress.last:
            ended = "was stopped" if progress.stopped else "is finished"
            subject = f"Stage {len(progress.ended_stages) + 1}" if progress.ended_stages else "The run"
            self._unchecked_conditions = progress.restored.conditions
            coordinator.info(
                f"{subject} {ended} at step {progress.step:,}: nothing to train, unless its limit is raised."
            )
            self._checkpointer.begin_loop(training=False)
            return []
        stage = f", in stage {len(progress.ended_stages) + 1}" if progress.ended_stages else ""
        coordinator.info(f"Resuming {self._options.folder} after step {progress.step:,}{stage}.")
        reasons = environment.inexact_reasons(progress.restored.conditions, progress.conditions)
        return reasons + self._checkpointer.begin_loop(training=True) + plan.resume(progress.restored.conditions)

    def _skip_step(self) -> None:
        """Pass over the loop's body, for a step that `dalsegno skip` has named."""
        step = self._progress.step
        self._coordinator.values[_SKIPPED_BATCH] = 1
        if step - 1 not in self._skipped:
            last = next(each for each in itertools.count(step) if each + 1 not in self._skipped)
            steps = f"step {step:,}" if last == step else f"steps {step:,} to {last:,}"
            self._coordinator.info(f"Skipping {steps}, as 'dalsegno skip' has asked.")
        if self._on_skip:
            self._on_skip()

    def _end_step(self, plan: StepPlan) -> bool:
        """Log the step and save it if any rank has a reason to. Returns whether the process must now exit."""
        progress, coordinator, deadline = self._progress, self._coordinator, self._options.deadline
        exhausted = plan.exhausted
        save = self._checkpointer.is_due(progress.step) or exhausted
        if self._verify_hook:
            save |= self._verify_hook.after_step(progress, self._checkpointer, self._ranks, coordinator.writer.wait)
        votes = coordinator.end_step(
            StepVotes(
                save=save,
                last=progress.last,
                stopped=progress.stopped,
                signaled=self._signals.reason is not None,
                out_of_time=deadline is not None and time.monotonic() >= deadline,
            )
        )
        progress.last, progress.stopped = votes.last, votes.stopped
        coordinator.writer.show_progress(progress.step)
        if any(votes) and not self._replay:
            may_end = exhausted or any(votes._replace(save=False))
            self._checkpointer.save(may_postpone=not may_end)
        if votes.out_of_time and not (votes.last or votes.stopped):  # A loop that ends anyway is not cut short.
            self._signals.request_exit("the time limit")
            return True
        return votes.signaled


def _delegate(generator: Iterator[Any]) -> Iterator[Any]:
    """The script holds the only reference to this wrapper, so `break` closes it, and it closes `generator`."""
    yield from generator
