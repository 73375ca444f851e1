"""What `dalsegno replay` has a run do: work in a scratch folder, examine one step, and exit."""

import dataclasses
import functools
import math
import os
import sys
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, NoReturn

from torch import Tensor

from dalsegno import seeding
from dalsegno.data.clips import Clip
from dalsegno.journal.console import RunConsole
from dalsegno.run.checkpointer import Checkpointer
from dalsegno.run.coordinator import RankCoordinator
from dalsegno.run.directory import REHEARSAL
from dalsegno.run.loaders.map_style import MapStyleLoader
from dalsegno.run.loaders.plan import StepPlan
from dalsegno.run.options import RunOptions
from dalsegno.run.replay import clips, messages, probes
from dalsegno.run.replay.blame import assign_blame
from dalsegno.run.replay.items import StepItems
from dalsegno.run.replay.messages import Findings, ItemReport, ReplayRequest
from dalsegno.run.writer import RunWriter
from dalsegno.state.snapshot import StateSnapshot

_SECONDS_TO_BE_KILLED = 60


class ReplayHook:
    """A hook that takes over the loop at the requested step. Until then the run trains as usual, but saves nothing.

    Attributes:
        options: The script's options, for the scratch folder and with no sink.
        in_trial: The step is being run again, on another choice of its items.
        find_clip: Gives the clip behind a data set index, in place of what the data set tells.
    """

    def __init__(self, request: ReplayRequest, options: RunOptions) -> None:
        self.step, self._request = request.step, request
        self.options = dataclasses.replace(
            options,
            folder=request.redirect(options.folder),
            sinks=(),
            restart=False,
            deadline=None,
            mirror=None,
            allow_changes=[*options.allow_changes, *map(str, options.config), "seed"],  # The report lists them.
        )
        self.in_trial = False
        self.find_clip: Callable[[Any], Clip | None] | None = None

    @classmethod
    def from_environment(cls, options: RunOptions) -> "ReplayHook | None":
        """The hook, if this process is a replay."""
        request = ReplayRequest.from_environment()
        return cls(request, options) if request and options.folder.name != REHEARSAL else None

    def begin_loop(self, plan: StepPlan) -> None:
        """Have the loader remember how it made a step's batches."""
        if isinstance(plan.loader, MapStyleLoader):
            plan.loader.keep_requests(plan.accumulate or 1)

    def examine(
        self, batch: Any, plan: StepPlan, checkpointer: Checkpointer, coordinator: RankCoordinator
    ) -> Generator[Any, None, None]:
        """Yield the batch to the loop's body and watch it, then yield the batch of each trial, and then exit."""
        assert checkpointer.implicit
        objects, ranks, scratch = checkpointer.registry.objects, coordinator.ranks, self._request.scratch
        step_items, snapshot = StepItems(batch, plan), StateSnapshot(objects, checkpointer.implicit)
        parameters = probes.name_parameters(objects.values())
        findings = Findings(
            rank=ranks.rank,
            items=self._report_items(step_items, f"rank{ranks.rank}-" if ranks.size > 1 else ""),
            broken_weights=[
                name for each, name in parameters.items() if probes.describe_non_finite(each) not in ("", "-inf")
            ],
        )

        for item in findings.items:
            item.clip = item.clip and coordinator.folder.readable(item.clip)

        def run_body(given: Any) -> Generator[Any, None, dict[str, float]]:
            seeding.reseed(self.options.seed, "step", self.step, ranks.rank)
            with probes.record_gradient_norms(parameters) as norms:
                if not self.in_trial:
                    findings.gradients = norms
                yield given
            return _numbers_in(coordinator.values) | {messages.GRADIENT_NORM: math.hypot(*norms.values())}

        def trial(positions: Sequence[int]) -> Generator[Any, None, dict[str, float]]:
            snapshot.restore()
            coordinator.values.clear()
            return run_body(step_items.batch_of(positions))

        probe = probes.NonFiniteProbe(objects.values(), len(findings.items))
        try:
            with probe.watching(parameters):
                values = yield from run_body(batch)
            findings.ended = True
        finally:  # The script may raise, or leave its loop, on what it meets.
            findings.values = _numbers_in(coordinator.values)
            findings.non_finite, findings.non_finite_rows = probe.sentences, probe.rows
            findings.write(scratch)
        coordinator.flush_metrics()
        coordinator.writer.close(outcome="replayed", step=self.step, wait=True)
        coordinator.writer = RunWriter(RunConsole(None))
        self.in_trial = True
        if not any(ranks.any(not step_items.items or not snapshot.restorable or bool(findings.broken_weights))):
            findings.blame = yield from assign_blame(values, self._request.recent, findings.items, trial, ranks)
            findings.write(scratch)
        self.exit(coordinator)

    def exit(self, coordinator: RankCoordinator) -> NoReturn:
        """Have the whole command killed. What a script does after its loop, such as saving a model, must not happen.

        Merely exiting would let a shell script, or the parent of `torch.multiprocessing.spawn`, go on.
        """
        sys.stdout.flush()
        coordinator.ranks.any(False)  # Others may still be writing.
        (self._request.scratch / messages.DONE).touch()
        time.sleep(_SECONDS_TO_BE_KILLED)
        os._exit(1)

    def _report_items(self, step_items: StepItems, prefix: str) -> list[ItemReport]:
        dataset, indices = step_items.dataset, step_items.indices
        find_clip = self.find_clip or functools.partial(clips.find_clip, dataset)
        sample_rate = self._request.sample_rate or clips.sample_rate_of(dataset) or self._request.likely_sample_rate
        reports = []
        for position in range(len(indices or step_items.items)):
            item = step_items.items[position] if step_items.items else None
            clip = (find_clip(indices[position]) if indices else None) or clips.clip_named_in(item)
            stem = self._request.scratch / messages.AUDIO_FOLDER / f"{prefix}{position + 1:02d}"
            reports.append(report := clips.report_item(item, clip, sample_rate, stem))
            if indices:
                index = indices[position]
                report.index = str(index.tolist() if hasattr(index, "tolist") else index)
        return reports


def _numbers_in(values: dict[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in values.items() if isinstance(value, int | float | Tensor)}
