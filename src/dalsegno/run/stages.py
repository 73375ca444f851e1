"""Successive calls of `run.steps`, each of which is a stage: finding the one to resume in, and planning each."""

from collections.abc import Mapping
from typing import Any

from dalsegno import seeding
from dalsegno.errors import ConfigError
from dalsegno.run.checkpointer import Checkpointer
from dalsegno.run.coordinator import RankCoordinator
from dalsegno.run.loaders.cursor import LoaderCursor, make_resumable
from dalsegno.run.loaders.fast_forward import FastForwardLoader
from dalsegno.run.loaders.plan import UNNAMED, StepPlan
from dalsegno.run.loaders.position import DataPosition
from dalsegno.run.loop_progress import LoopPhase, LoopProgress


class StagePlanner:
    """The part of a run that turns a call of `run.steps` into a plan, or passes over a stage that is long done."""

    def __init__(
        self, seed: int, progress: LoopProgress, coordinator: RankCoordinator, checkpointer: Checkpointer
    ) -> None:
        self._seed, self._progress, self._coordinator, self._checkpointer = seed, progress, coordinator, checkpointer
        self._passed = 0

    def pass_finished_stage(self, limits: dict[str, Any]) -> bool:
        """Return whether the stage that is called for ended before the checkpoint that the run has resumed from."""
        progress = self._progress
        if progress.phase is LoopPhase.BROKEN:
            raise ConfigError(
                "run.steps cannot begin another stage after a loop that was left by break or an exception. To end a "
                "stage early, call run.stop() in it."
            )
        if progress.is_in_stage:
            raise ConfigError(
                "run.steps was called before the loop of its last call had ended. Stages follow one another. To "
                "validate, iterate over that loader yourself, inside 'with run.evaluating():'."
            )
        if progress.plan or self._passed == len(progress.ended_stages):
            return False
        stage = progress.ended_stages[self._passed]
        self._passed += 1
        if limits != stage["limits"]:
            self._coordinator.warn(
                f"Stage {self._passed} ended at step {stage['step']:,}, and the run is in a later one, so its new "
                f"limit has no effect. To train it further: dalsegno fork RUN --at {stage['step']} --out NEW_RUN"
            )
        progress.repeated_step = stage["step"]
        seeding.reseed(self._seed, "after", stage["step"], self._coordinator.ranks.rank)
        return True

    def plan(self, loader: Any, *, fast_forward: bool, **options: Any) -> StepPlan:
        """The plan of the next stage. The `options` are those of `StepPlan`."""
        progress, ranks, warn = self._progress, self._coordinator.ranks, self._coordinator.warn
        is_new = progress.plan is not None
        number = len(progress.ended_stages) + (2 if is_new else 1)
        seed = self._seed if number == 1 else seeding.derive_seeds(self._seed, "stage", number)[0]
        positions = {} if is_new else progress.positions or {UNNAMED: progress.position}
        states = self._checkpointer.pop_loader_states()
        cursors = {}
        for name, each in _name_loaders(loader).items():
            own_seed = seeding.derive_seeds(seed, "loader", name)[0] if name else seed
            resumable = make_resumable(each, own_seed, ranks, warn)
            resumable.state = states.get(name)
            if isinstance(resumable, FastForwardLoader):
                resumable.fast_forward = fast_forward
            cursors[name] = LoaderCursor(resumable, positions.get(name, DataPosition()), ranks, warn)
        return StepPlan(cursors, seed, **options)


def _name_loaders(loader: Any) -> dict[str, Any]:
    if not isinstance(loader, Mapping):
        return {} if loader is None else {UNNAMED: loader}
    for name, each in loader.items():
        if not isinstance(name, str) or not name or isinstance(each, str | Mapping):
            raise ConfigError(
                f"run.steps takes a mapping from names to loaders, but got a {type(each).__name__} under {name!r}. "
                "Write it as run.steps({'paired': loader_a, 'unpaired': loader_b})."
            )
    if not loader:
        raise ConfigError("run.steps got an empty mapping. Put a loader into it, or pass none to count steps.")
    return dict(loader)
