"""`Run`: the public face of a training run. It builds the run's parts, and passes each call to one of them."""

import dataclasses
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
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
    """A training run, which seeds your loop, logs it, saves its checkpoints and resumes it after any interruption.

    Creating one seeds `random`, NumPy and torch, so build your models afterwards. Use it in a `with` block, or call
    `close`. Under `torch.distributed`, every rank creates it and closes it.

    Args:
        folder: Where the run keeps its checkpoints and logs. If the folder is new or empty, training starts from the
            beginning. If it holds a run, training resumes from the newest checkpoint.
        config: Your hyperparameters, as a mapping, dataclass, pydantic model or `argparse.Namespace`. They are saved
            with the run, and resuming with other values is an error.
        seed: The number from which all of the run's random draws are derived.
        save_every: How often to save: a number of steps, a time such as `"10min"`, or `None` for no periodic saves.
        keep: Which checkpoints to keep. The others are deleted as new ones are saved.
        best: `lowest(name)` or `highest(name)`, to save and keep the step at which that logged value is best.
        deterministic: Whether to use PyTorch's deterministic algorithms, which exact resume needs on CUDA.
        allow_changes: The config keys that may change when the run resumes, such as `"optim.lr"`. `"track.NAME"` lets a
            tracked object be added or removed.
        restart: Whether to move an existing run into the subfolder `earlier/` and start from the beginning.
        sinks: Other destinations for logged values, such as `WandB`.
        media_budget: The disk space for logged audio and images, TensorBoard's copies included, in bytes or as in
            `"500MB"`. Beyond it, older samples are thinned evenly.
        time_limit: How long this process may train, in seconds or as in `"8h"`. If the loop has not ended by then, it
            finishes its step, saves, and exits with status 75.
        mirror: A URL such as `"s3://bucket/runs/v1"`, or a second folder, to which the checkpoints and the log are
            copied in the background. A machine that lacks the run resumes from that copy.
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
        """The current step, counted from 1. Before the loop and after each stage, it is the last step done by then."""
        repeated_step = self._progress.repeated_step
        return self._progress.step if repeated_step is None else repeated_step

    @property
    def epoch(self) -> int:
        """The epoch of the current step, counted from 1."""
        return self._progress.position.epoch

    @property
    def epoch_ended(self) -> bool:
        """Whether the current step has the last batch of its epoch."""
        return self._progress.epoch_ended

    @property
    def last(self) -> bool:
        """Whether the current step is the last one that `until` or `epochs` allows."""
        return self._progress.last

    @property
    def indices(self) -> list[Any] | None:
        """The data set indices of this step's items; `None` unless the loader is a map-style DataLoader.

        With a mapping of loaders, each is a pair of the loader's name and the index.
        """
        return self._progress.plan.indices if self._progress.plan else None

    @property
    def elapsed(self) -> float:
        """The seconds that the run has taken over all its launches, without the work that an interruption lost."""
        return self._progress.elapsed

    @property
    def resumed(self) -> bool:
        """Whether the folder had a checkpoint to resume from."""
        return self._progress.resumed

    def every(self, n: int) -> bool:
        """Return whether the current step is a multiple of `n`.

        Args:
            n: The interval in steps.
        """
        if type(n) is not int or n <= 0:
            n = require_int(n, "The n of run.every(n)")
        return self.step % n == 0

    def track(self, /, **objects: Any) -> None:
        """Save these objects in every checkpoint, and restore them now if the run resumes. Call it outside the loop.

        Args:
            **objects: Each object under a name of your choice, as in `model=model`. It has `state_dict` and
                `load_state_dict`, or is a random generator or a dict.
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
        """Iterate over the batches that remain, epoch after epoch. A call after a finished loop begins a new stage.

        Args:
            loader: A `DataLoader` or another iterable. A mapping of loaders yields a mapping of batches, and its first
                loader counts the epochs. Without a loader, the step numbers are yielded.
            until: The step to end with, counted over all launches and stages.
            epochs: The epoch to end this stage with. With neither limit, the loop runs until you call `stop`.
            accumulate: Yield lists of this many batches, for gradient accumulation. An epoch's last may be shorter.
            on_skip: A function to call in place of the loop's body, at a step that `dalsegno skip` has named.
            weights: How often to draw each loader of a mapping. Each step then gets one `(name, batch)` pair.
            fast_forward: Whether to resume a stream that cannot seek by reading it again up to its position.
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
        """Record values for the current step. Before the loop that is step 0, and after it the last step.

        Args:
            values: Names with their numbers, 0-dim tensors, text, tables (lists of dicts), matplotlib figures or media
                such as `Audio`. A nested mapping gives names such as `group/name`.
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
        """Print a message to standard error, and write it to the run's `log.txt`.

        Args:
            message: Text, or a mapping to print with a line for each key.
            all_ranks: Whether every rank prints its message, and not only rank 0.
        """
        if self._ranks.primary:
            self._coordinator.info(format_message(message))
        elif all_ranks:
            self._coordinator.writer.console.info(f"[rank {self._ranks.rank}] {format_message(message)}")

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Open a block for validation, with tracked modules in eval mode, no gradients and fixed random draws."""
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
        """Save a checkpoint at the end of the current step, or at once outside the loop.

        Args:
            pin: A label. The checkpoint is then never deleted, and `load(folder, at=label)` opens it.
        """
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

    def _repr_html_(self) -> str:
        from dalsegno.report import embedded

        self._coordinator.writer.flush_log()
        return embedded.report_html(Path(str(self._folder)))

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
                "close(). To continue training, create the Run again."
            )
