"""Where the loop is now. The parts of a run share this one record."""

import enum
import time
from typing import Any

from dalsegno.run.loaders.plan import StepPlan
from dalsegno.run.loaders.position import DataPosition
from dalsegno.run.loop_state import LoopState


class LoopPhase(enum.Enum):
    """The part of the script that is running, relative to its loop. Between two stages it is `AFTER`."""

    BEFORE = enum.auto()
    LOOP = enum.auto()
    AFTER = enum.auto()
    BROKEN = enum.auto()  # Left in the middle of a step, by `break` or an exception.
    CLOSED = enum.auto()


class LoopProgress:
    """The live state of the loop. `StepLoop` advances it, and `RunCloser` sets its last phase.

    Attributes:
        restored: The state in the checkpoint that this launch resumed from, or else the defaults.
        position, positions, ended_stages: As in `LoopState`, and for this rank.
        repeated_step: While the code after a stage that is long done runs again, the step at which that one ended.
        is_in_stage: `run.steps` has been called, and that loop has not ended.
        plan: What `run.steps` was asked for, once a loop has begun.
        planned: The last step, if it can be told.
        conditions: What must stay the same for a resume to be exact, once the loop has begun.
    """

    def __init__(self) -> None:
        self.phase = LoopPhase.BEFORE
        self.step = 0
        self.position = DataPosition()
        self.positions: dict[str, DataPosition] = {}
        self.ended_stages: list[dict[str, Any]] = []
        self.repeated_step: int | None = None
        self.is_in_stage = False
        self.epoch_ended = False
        self.last = False
        self.stopped = False
        self.resumed = False
        self.restored = LoopState()
        self.plan: StepPlan | None = None
        self.planned: int | None = None
        self.conditions: dict[str, Any] = {}
        self._launch_time = time.monotonic()

    def resume(self, step: int, state: LoopState) -> None:
        """Continue from a checkpoint. The positions in `state` are this rank's own."""
        self.step, self.restored, self.resumed = step, state, True
        self.position, self.positions, self.ended_stages = state.position, state.positions, state.ended_stages
        self.epoch_ended = state.position.ended

    def begin_stage(self, plan: StepPlan) -> None:
        """Take up `plan`. Unless it is the launch's first, it follows the last one from the start."""
        if self.plan is not None:
            self.ended_stages = [*self.ended_stages, {"step": self.step, "limits": self.plan.limits()}]
            self.restored = LoopState(elapsed=self.restored.elapsed)
            self.position, self.positions = DataPosition(), {}
            self.epoch_ended = self.last = self.stopped = False
        self.plan, self.repeated_step, self.phase = plan, None, LoopPhase.LOOP

    def begin_step(self, plan: StepPlan) -> None:
        """Count the step whose batch has just been fetched."""
        self.step += 1
        self.position, self.epoch_ended = plan.position or self.position, plan.epoch_ended
        if plan.is_named:
            self.positions = {name: cursor.position for name, cursor in plan.cursors.items()}
        elif plan.cursors and self.positions:
            self.positions = {}
        self.last = plan.is_finished(self.step)

    def start_clock(self) -> None:
        """Count this launch's share of `elapsed` from now."""
        self._launch_time = time.monotonic()

    @property
    def elapsed(self) -> float:
        """Seconds over all launches."""
        return self.restored.elapsed + time.monotonic() - self._launch_time

    @property
    def is_repeating_setup(self) -> bool:
        """Whether the code before the loop is running again, for a step 0 that is long done."""
        return self.phase is LoopPhase.BEFORE and self.step > 0

    def to_state(self, settings: dict[str, Any]) -> LoopState:
        """The state to store now. The writer adds the seed and the logged row."""
        plan = self.plan
        return LoopState(
            position=self.position.for_storage(),
            positions={name: each.for_storage() for name, each in self.positions.items()},
            ended_stages=self.ended_stages,
            elapsed=round(self.elapsed, 3),
            limits=plan.limits() if plan else None,
            planned=self.planned,
            finished=self.last,
            stopped=self.stopped and plan is not None,
            conditions=self.conditions,
            settings=settings,
        )
