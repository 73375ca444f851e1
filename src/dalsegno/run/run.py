"""`Run`: the public face of a training run. It builds the run's parts, and passes each call to one of them."""

import dataclasses
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import TracebackType
from typing import Any, Self

import torch
from torch.nn.parallel import DistributedDataParallel

from dalsegno import seeding
from dalsegno.checkpoint.retention import Best, Keep
from dalsegno.errors import ConfigError, Error, require_int
from dalsegno.files import StrPath
from dalsegno.journal.console import format_message
from dalsegno.journal.journal import capture_values
from dalsegno.journal.sinks import Sink
from dalsegno.run import environment
from dalsegno.run.checkpointer import Checkpointer
from dalsegno.run.coordinator import RankCoordinator
from dalsegno.run.loop import StepLoop
from dalsegno.run.loop_progress import LoopPhase, LoopProgress
from dalsegno.run.options import RunOptions
from dalsegno.run.replay.hook import ReplayHook
from dalsegno.run.shutdown import RunCloser
from dalsegno.run.signals import SignalHandler
from dalsegno.run.stages import StagePlanner
from dalsegno.run.verify_hook import VerifyHook
from dalsegno.state import unwrap

_REPEATS_TO_WARN_OF = 3


class Run:
    """A training run that can be killed anywhere, and resumes from its folder with bit-identical results.

    Creating one locks the folder and seeds `random`, NumPy and torch, so build models afterwards. Use it
    in a `with` block, or call `close`. Under `torch.distributed`, every rank creates it and closes it.

    Args:
        folder: A new or empty folder, or that of a run to resume.
        config: A mapping, dataclass, pydantic model or `argparse.Namespace` to record. A resume with
            other values is refused.
        save_every: A number of steps, a time such as `"10min"`, or `None` for forced saves only.
        keep: Which checkpoints stay.
        best: `lowest(name)` or `highest(name)` of a logged value.
        deterministic: Use PyTorch's deterministic algorithms, which exact resume needs on CUDA.
        allow_changes: Dotted config keys that may differ between launches, and `"track.NAME"` for objects
            that may come or go.
        restart: Move the old run into `earlier/`, and begin anew.
        sinks: Further receivers of logged rows, such as `WandB`.
        media_budget: Bytes, or a size such as `"500MB"`, for samples in `media/` and in TensorBoard's files together.
            Past it, old samples are thinned evenly.
        time_limit: Seconds, or a time such as `"8h"`, counted from now. The first step to end after it is saved, and
            the process exits with status 75, as on SIGTERM, unless the loop ends with that step anyway.
        mirror: A URL such as `"s3://bucket/runs/v1"`, or a folder, that gets the checkpoints and the log in the
            background. A machine that lacks the run resumes from there.
    """

    def __init__(
        self,
        folder: StrPath,
        config: Any = None,
        *,
        seed: int = 0,
        save_every: int | str | None = "10min",
        keep: Keep = Keep(last=5),
        best: Best | None = None,
        deterministic: bool = False,
        allow_changes: Iterable[str] = (),
        restart: bool = False,
        sinks: Iterable[Sink] = (),
        media_budget: int | str = "1GiB",
        time_limit: float | str | None = None,
        mirror: StrPath | None = None,
    ) -> None:
        options = RunOptions.from_arguments(
            folder,
            config,
            seed=seed,
            save_every=save_every,
            keep=keep,
            best=best,
            allow_changes=allow_changes,
            restart=restart,
            sinks=sinks,
            media_budget=media_budget,
            time_limit=time_limit,
            mirror=mirror,
        )
        self._replay = replay = ReplayHook.from_environment(options)
        options = replay.options if replay else options
        verify_hook, exits = VerifyHook.from_environment(options.folder), ExitStack()
        self._options = options = dataclasses.replace(options, mirror=None) if verify_hook else options
        self._progress = progress = LoopProgress()
        self._coordinator = coordinator = RankCoordinator(options, progress, exits)
        self._ranks = coordinator.ranks
        self._logged_before_loop: Counter[str] | None = Counter()
        signals = SignalHandler()
        exits.callback(signals.uninstall)
        self._checkpointer = checkpointer = Checkpointer(options, progress, coordinator)
        exact_scripting = exits.enter_context(ExitStack())
        self._loop = StepLoop(
            options, progress, coordinator, checkpointer, signals, verify_hook, replay, exact_scripting
        )
        self._stages = StagePlanner(options.seed, progress, coordinator, checkpointer)
        self._closer = RunCloser(progress, coordinator, checkpointer, self._loop, signals, exits, restart=restart)
        try:
            manifest = coordinator.open()
            self._folder = coordinator.folder
            progress.start_clock()
            if manifest:
                checkpointer.restore(manifest)
            exact_scripting.enter_context(environment.unoptimized_torchscript())
            if deterministic:
                exits.enter_context(environment.use_deterministic_algorithms())
        except BaseException as error:
            self._closer.close(error)
            raise
        self._closer.register_at_exit()
        # This also stops MKL from choosing thread counts of its own, as fetching without workers would.
        torch.set_num_threads(torch.get_num_threads())
        torch.manual_seed(options.seed % 2**63)  # For devices that `reseed` does not know.
        seeding.reseed(options.seed, "build")

    @property
    def step(self) -> int:
        """The step under way, from 1. Outside the loop, the last one done; after a stage, that stage's last."""
        repeated_step = self._progress.repeated_step
        return self._progress.step if repeated_step is None else repeated_step

    @property
    def epoch(self) -> int:
        """The epoch of this step, from 1."""
        return self._progress.position.epoch

    @property
    def epoch_ended(self) -> bool:
        """Whether this step has its epoch's last batch."""
        return self._progress.epoch_ended

    @property
    def last(self) -> bool:
        """Whether this is the planned last step."""
        return self._progress.last

    @property
    def indices(self) -> list[Any] | None:
        """The data set indices of this step's items; `None` unless the loader is a map-style DataLoader.

        With a mapping of loaders, each is a pair of the loader's name and the index.
        """
        return self._progress.plan.indices if self._progress.plan else None

    @property
    def elapsed(self) -> float:
        """Seconds spent over all launches, without the work that a kill lost."""
        return self._progress.elapsed

    @property
    def resumed(self) -> bool:
        """Whether this launch found a checkpoint."""
        return self._progress.resumed

    def every(self, n: int) -> bool:
        """Whether the step is a multiple of `n`."""
        if type(n) is not int or n <= 0:
            n = require_int(n, "The n of run.every(n)")
        return self.step % n == 0

    def track(self, /, **objects: Any) -> None:
        """Save these objects in every checkpoint, and restore them now if the run resumes.

        Each has `state_dict` and `load_state_dict`, or is a random generator or a dict. Call it before the loop,
        or between two stages.
        """
        self._require_open()
        if self._progress.is_in_stage:
            raise ConfigError("run.track came after run.steps. Track everything before the loop, to have it restored.")
        for notice in self._checkpointer.registry.add(objects):
            self.info(notice)

    def steps(
        self,
        loader: Iterable[Any] | None = None,
        *,
        until: int | None = None,
        epochs: int | None = None,
        accumulate: int | None = None,
        on_skip: Callable[[], object] | None = None,
        weights: Mapping[str, float] | None = None,
        fast_forward: bool = True,
    ) -> Iterator[Any]:
        """The batches that are still to train on, or without a loader the step numbers.

        A mapping of loaders gives a mapping of batches, and its first loader counts the epochs. A call that follows a
        finished loop begins the next stage.

        Args:
            until: The last step, counted over all launches and stages.
            epochs: This stage's last epoch. With neither, the loop runs until `stop`.
            accumulate: Give lists of this many batches, fewer at the end of an epoch.
            on_skip: Called in place of the loop's body, at a step that `dalsegno skip` has named.
            weights: How often each loader of a mapping is drawn. A step then gets one `(name, batch)`.
            fast_forward: Whether a resume reads a stream that cannot skip again, to find its place.
        """
        self._require_open()
        if self._stages.pass_finished_stage({"until": until, "epochs": epochs}):
            return iter(())
        plan = self._stages.plan(
            loader, until=until, epochs=epochs, accumulate=accumulate, weights=weights, fast_forward=fast_forward
        )
        for notice in self._checkpointer.finish_restoring():
            self.info(notice)
        self._checkpointer.ddp_wrappers = self._find_ddp_wrappers()
        for wrapper in self._checkpointer.ddp_wrappers:
            unwrap.make_ddp_exact(wrapper)
        return self._loop.start(plan, self._closer.exit_unfinished, on_skip)

    def log(self, values: Mapping[str, Any]) -> None:
        """Record numbers, 0-dim tensors, text, tables, matplotlib figures and media such as `Audio`.

        A table is a list of dicts, and a nested mapping gives `group/name`.

        Values logged before the loop belong to step 0, so a run that resumes later has them already. Values
        logged after it join the last step.
        """
        self._require_open()
        if self._progress.phase is LoopPhase.LOOP:
            capture_values(values, self._coordinator.values)
            return
        captured: dict[str, Any] = {}
        capture_values(values, captured)
        self._coordinator.values |= captured
        if self._progress.phase is LoopPhase.BEFORE:
            self._warn_of_repeated_names(captured)
        if self._progress.is_repeating_setup:
            self._coordinator.values.clear()
        elif self._progress.phase is not LoopPhase.BEFORE and self._ranks.size == 1:  # Several ranks flush on closing.
            self._coordinator.flush_late_metrics()

    def info(self, message: Any, all_ranks: bool = False) -> None:
        """Print text, or a mapping as lines, to standard error and `log.txt`. Other ranks print only if asked."""
        if self._ranks.primary:
            self._coordinator.info(format_message(message))
        elif all_ranks:
            self._coordinator.writer.console.info(f"[rank {self._ranks.rank}] {format_message(message)}")

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Tracked modules in eval mode, no gradients and the same random stream every time; all put back after."""
        registry = self._checkpointer.registry
        modules, generators = registry.instances_of(torch.nn.Module), registry.instances_of(torch.Generator)
        modes = [(submodule, submodule.training) for module in modules for submodule in module.modules()]
        try:
            for module in modules:
                module.eval()
            with (
                torch.no_grad(),
                unwrap.no_buffer_sync(self._find_ddp_wrappers()),
                seeding.fork_rng(self._options.seed, "evaluating", self._ranks.rank, generators=generators),
            ):
                yield
        finally:
            for submodule, training in modes:  # Parents first, and by `train`, which some modules override.
                if submodule.training != training:
                    submodule.train(training)

    def save(self, pin: str | None = None) -> None:
        """Save at the end of this step, or at once outside the loop. A `pin` labels it, and it is never pruned."""
        self._require_open()
        self._checkpointer.request_save(pin)

    def stop(self) -> None:
        """End the loop after this step, and save. The run is then finished, until `until` or `epochs` is raised."""
        self._require_open()
        if self._progress.phase in (LoopPhase.BEFORE, LoopPhase.LOOP) and self._progress.repeated_step is None:
            self._progress.stopped = True

    def reset_best(self) -> None:
        """Let only the steps after this one compete for the best checkpoint, as when the validation set changes.

        A call on any rank counts for all. Before the loop it acts at every launch that calls it, a resume included.
        """
        self._require_open()
        if self._options.best is None:
            raise ConfigError("run.reset_best() has nothing to reset. Give the Run best=, as in ds.lowest('val/loss').")
        if self._progress.repeated_step is None:
            self._coordinator.request_best_reset()

    def close(self) -> None:
        """Finish writing, and release the folder and the signal handlers. It may be called again."""
        self._closer.close(None, handled=sys.exception())  # In a `finally` block, that is the exception on its way out.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self._closer.close(error)

    def _warn_of_repeated_names(self, names: Iterable[str]) -> None:
        if self._logged_before_loop is None:
            return
        self._logged_before_loop.update(list(names))
        for name, count in self._logged_before_loop.most_common(1):
            if count == _REPEATS_TO_WARN_OF:
                self._logged_before_loop = None
                self._coordinator.warn(
                    f"'{name}' has been logged {count} times before the loop. All of that belongs to step 0, where "
                    "only the last value is kept. Steps advance only in 'for batch in run.steps(...)', so another "
                    "trainer's callback cannot log through a Run."
                )

    def _find_ddp_wrappers(self) -> list[DistributedDataParallel]:
        if self._ranks.size == 1 or self._progress.is_in_stage:
            return self._checkpointer.ddp_wrappers
        return unwrap.find_ddp_wrappers(self._checkpointer.registry.instances_of(torch.nn.Module))

    def _require_open(self) -> None:
        if self._progress.phase is LoopPhase.CLOSED:
            raise Error(
                f"The run in {self._options.folder} is closed. Make this call inside its 'with' block, or before "
                "close()."
            )
