"""`Run`: the contract between a training loop and its folder."""

import atexit
import enum
import os
import sys
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import TracebackType
from typing import Any, NoReturn, Self

import torch
from torch.nn.parallel import DistributedDataParallel

from dalsegno import files, seeding
from dalsegno.checkpoint.manifest import Manifest
from dalsegno.checkpoint.retention import Best, Keep
from dalsegno.checkpoint.saver import Part
from dalsegno.checkpoint.store import Store
from dalsegno.config.values import fields_of, to_plain
from dalsegno.errors import CheckpointError, ConfigError, Error, listing, whole_number
from dalsegno.files import StrPath
from dalsegno.journal import relay
from dalsegno.journal.console import Console, as_text
from dalsegno.journal.journal import capture
from dalsegno.journal.relay import Sink
from dalsegno.legacy.parts import EXTRAS
from dalsegno.ranks import Lost
from dalsegno.run import conditions, course, resuming, wrappers
from dalsegno.run.archive import Archive, Terms
from dalsegno.run.cadence import Cadence
from dalsegno.run.course import Course
from dalsegno.run.feeds import Position
from dalsegno.run.pace import Pace
from dalsegno.run.probe import Probe
from dalsegno.run.signals import EXIT_UNFINISHED, Signals
from dalsegno.run.team import Team
from dalsegno.run.tracking import Tracked, Tracker

_LOADER = "_loader"
_RANK = "_rank"


class _Phase(enum.Enum):
    BEFORE = enum.auto()
    LOOP = enum.auto()
    AFTER = enum.auto()
    BROKEN = enum.auto()  # Left in the middle of a step, by `break` or an exception.
    CLOSED = enum.auto()


class Run:
    """A training run that can be killed anywhere, and goes on from its folder to the same bits.

    Creating one locks the folder and seeds `random`, NumPy and torch, so build models afterwards. Use it
    in a `with` block, or call `close`. Under `torch.distributed`, every rank creates it and closes it.

    Args:
        folder: New, empty, or an earlier start's.
        config: A mapping, dataclass, pydantic model or `argparse.Namespace` to record. A later start with
            other values is refused.
        save_every: A number of steps, a time such as `"10min"`, or `None` for forced saves only.
        keep: Which checkpoints stay.
        best: `lowest(name)` or `highest(name)` of a logged value.
        deterministic: Use PyTorch's deterministic algorithms, which exact resume needs on CUDA.
        allow_changes: Dotted config keys that may differ between starts, and `"track.NAME"` for objects
            that may come or go.
        restart: Move the old run into `earlier/`, and begin anew.
        sinks: Further receivers of logged rows, such as `WandB`.
        media_budget: Bytes, or a size such as `"500MB"`, for samples in `media/` and in TensorBoard's files together.
            Past it, old samples are thinned evenly.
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
    ) -> None:
        if config is not None and fields_of(config) is None:
            raise ConfigError(
                f"config must be a mapping, dataclass, model or Namespace, not {config!r}. See load_config."
            )
        if not isinstance(keep, Keep) or not isinstance(best, Best | None):
            raise ConfigError("Write keep= and best= like keep=ds.Keep(last=5), best=ds.lowest('val/loss').")
        self._cadence = Cadence(save_every)
        self._seed = whole_number(seed, "seed", least=0)
        self._folder = Path(folder).expanduser().absolute()
        terms = Terms(
            config=to_plain({} if config is None else config),
            seed=self._seed,
            keep=keep,
            best=best,
            allowed=[allow_changes] if isinstance(allow_changes, str) else list(allow_changes),
            restart=restart,
            sinks=relay.checked(sinks),
            media_budget=files.size_from(media_budget, "media_budget"),
        )
        self._phase, self._process = _Phase.BEFORE, os.getpid()
        self._step = 0
        self._values: dict[str, Any] = {}
        self._labels: list[str] = []
        self._save_wanted = self._stopped = self._last = False
        self._course: Course | None = None
        self._ddp: list[DistributedDataParallel] = []
        self._loop: Generator[Any, None, None] | None = None
        self._archive: Archive | None = None
        self._console = Console(None)
        self._probe = Probe.of(self._folder)
        self._exits = ExitStack()
        self._team = Team(self._exits)
        self._ranks = self._team.ranks
        self._signals = Signals()
        self._exits.callback(self._signals.release)
        try:
            self._take_up(self._open(terms), terms.allowed)
            if deterministic:
                self._exits.enter_context(conditions.deterministic())
        except BaseException as error:
            self._close(error)
            raise
        atexit.register(self._close_at_exit)
        # This also stops MKL from choosing thread counts of its own, as fetching without workers would.
        torch.set_num_threads(torch.get_num_threads())
        torch.manual_seed(self._seed % 2**63)  # For devices that `reseed` does not know.
        seeding.reseed(self._seed, "build")

    def _open(self, terms: Terms) -> Manifest | None:
        try:
            return self._team.open(self._folder, terms)
        finally:
            self._archive = self._team.archive
            self._console = self._archive.console if self._archive else self._console

    def _take_up(self, manifest: Manifest | None, allowed: list[str]) -> None:
        self._earlier = manifest.loop if manifest else {}
        self._step = self._saved_step = manifest.step if manifest else 0
        self._began = time.monotonic()
        states = None
        if manifest:
            path = Store(self._folder).path(manifest.step)
            states = resuming.states(path, manifest, lambda name, kind: True, rank=self._ranks.rank)
        own, self._loader_state = (states or {}).pop(_RANK, {}), (states or {}).pop(_LOADER, {}).get("state")
        self._earlier_ranks = self._earlier.get("conditions", {}).get("processes", self._ranks.size)
        if self._earlier_ranks != self._ranks.size:
            own, self._loader_state = {}, None  # The data is divided anew, so no rank's place in it holds.
        self._position = Position(**self._earlier.get("position", {}) | own.get("position", {}))
        # A checkpoint of step 0 may have been saved before everything was tracked, and holds no progress.
        imported = self._earlier.get("imported", False)
        allowed = [*allowed, f"track.{EXTRAS}"] if imported else allowed if self._step else ["track"]
        built = own.get("settings", self._earlier.get("settings", {}))
        self._tracker = Tracker(states, built, allowed, imported=imported)

    @property
    def step(self) -> int:
        """The step under way, from 1. Outside the loop, the last one done."""
        return self._step

    @property
    def epoch(self) -> int:
        """The epoch of this step, from 1."""
        return self._position.epoch

    @property
    def epoch_ended(self) -> bool:
        """Whether this step has its epoch's last batch."""
        return self._position.ended

    @property
    def last(self) -> bool:
        """Whether this is the planned last step."""
        return self._last

    @property
    def indices(self) -> list[Any] | None:
        """The data set indices of this step's items; `None` unless the loader is a map-style DataLoader."""
        return self._course.indices if self._course else None

    @property
    def elapsed(self) -> float:
        """Seconds spent over all starts, without the work that a kill lost."""
        return float(self._earlier.get("elapsed", 0)) + time.monotonic() - self._began

    @property
    def resumed(self) -> bool:
        """Whether this start found a checkpoint."""
        return bool(self._earlier)

    def every(self, n: int) -> bool:
        """Whether the step is a multiple of `n`."""
        return self._step % (n if type(n) is int and n > 0 else whole_number(n, "The n of run.every(n)")) == 0

    def track(self, /, **objects: Any) -> None:
        """Save these objects in every checkpoint, and restore them now if the run resumes.

        Each has `state_dict` and `load_state_dict`, or is a random generator or a dict. Call it before the loop.
        """
        self._require_open()
        if self._course is not None:
            raise ConfigError("run.track came after run.steps. Track everything before the loop, to have it restored.")
        for notice in self._tracker.add(objects):
            self.info(notice)

    def steps(
        self,
        loader: Iterable[Any] | None = None,
        *,
        until: int | None = None,
        epochs: int | None = None,
        accumulate: int | None = None,
    ) -> Iterator[Any]:
        """The batches that are still to train on, or without a loader the step numbers.

        Args:
            until: The last step, counted over all starts.
            epochs: The last epoch, likewise. With neither, the loop goes on until `stop`.
            accumulate: Give lists of this many batches, fewer at the end of an epoch.
        """
        self._require_open()
        if self._course is not None:
            raise ConfigError(
                "run.steps can be called once. In place of an outer loop over epochs, write "
                "'for batch in run.steps(loader, epochs=N)' and look at run.epoch and run.epoch_ended."
            )
        feed = None if loader is None else course.feed_for(loader, self._seed, self._ranks, self._warn)
        if feed:
            feed.state, self._loader_state = self._loader_state, None
        plan = Course(feed, self._position, until, epochs, accumulate)
        for notice in self._tracker.complete(primary=self._ranks.primary):
            self.info(notice)
        self._ddp = self._find_ddp()
        for wrapper in self._ddp:
            wrappers.make_exact(wrapper)
        self._course, self._loop = plan, self._iterate(plan)
        # Not the loop itself: the caller must hold the only reference to this one, for `break` to close it.
        return self._watched(self._loop)

    def log(self, values: Mapping[str, Any]) -> None:
        """Record numbers, 0-dim tensors, text and media such as `Audio`. A nested mapping gives `group/name`.

        Values logged before the loop belong to step 0, so a run that resumes later has them already. Values
        logged after it join the last step.
        """
        self._require_open()
        capture(values, self._values)
        if self._phase in (_Phase.AFTER, _Phase.BROKEN) and self._ranks.size == 1:  # Several ranks pool on closing.
            self._file_late_values()
        elif self._is_past_the_start():
            self._values.clear()

    def info(self, message: Any, all_ranks: bool = False) -> None:
        """Print text, or a mapping as lines, to standard error and `log.txt`. Other ranks print only if asked."""
        if self._ranks.primary:
            self._console.info(as_text(message))
        elif all_ranks:
            self._console.info(f"[rank {self._ranks.rank}] {as_text(message)}")

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Tracked modules in eval mode, no gradients and the same random stream every time; all put back after."""
        modes = [
            (part, part.training) for module in self._tracker.of_type(torch.nn.Module) for part in module.modules()
        ]
        generators = self._tracker.of_type(torch.Generator)
        try:
            for module in self._tracker.of_type(torch.nn.Module):
                module.eval()
            with (
                torch.no_grad(),
                wrappers.unsynchronised(self._ddp if self._course else self._find_ddp()),
                seeding.apart(self._seed, "evaluating", self._ranks.rank, generators=generators),
            ):
                yield
        finally:
            for part, training in modes:  # Parents first, and by `train`, which some modules override.
                if part.training != training:
                    part.train(training)

    def save(self, pin: str | None = None) -> None:
        """Save at the end of this step, or at once outside the loop. A `pin` labels it, and it is never pruned."""
        self._require_open()
        if pin is not None and (not isinstance(pin, str) or pin.isdecimal() or pin in ("", "latest", "best")):
            raise ConfigError(
                f"pin must be a label such as 'before-gan', and not a number, 'latest' or 'best': {pin!r}."
            )
        if self._phase is _Phase.BROKEN:
            raise CheckpointError(
                f"Step {self._step} was left halfway, by break or an exception, so it cannot be saved. "
                "To end the loop early and save, call run.stop() in it."
            )
        if self._is_past_the_start():
            return
        self._labels += [pin] if pin else []
        self._save_wanted = True
        if self._phase is not _Phase.LOOP:
            self._team.meet("run.save()", self._save_at_once)

    def stop(self) -> None:
        """End the loop after this step, and save. The run is then finished, until `until` or `epochs` is raised."""
        self._require_open()
        self._stopped = self._stopped or self._phase in (_Phase.BEFORE, _Phase.LOOP)

    def close(self) -> None:
        """Finish writing, and release the folder and the signal handlers. It may be called again."""
        self._close(None, sys.exception())  # In a `finally` block, that is the exception on its way out.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self._close(error)

    def _close_at_exit(self) -> None:
        """The script may be dying of an exception, so other ranks are not waited for."""
        self._close(None, alone=True)

    def _leave_soon(self, reason: str) -> None:
        """Act as on SIGTERM."""
        self._signals.reason = self._signals.reason or reason

    def _forget_best(self) -> None:
        """Values up to this step were measured on something else, and no longer compete."""
        if self._archive:
            self._archive.forget_best(self._step)

    def _find_ddp(self) -> list[DistributedDataParallel]:
        return wrappers.around(self._tracker.of_type(torch.nn.Module)) if self._ranks.size > 1 else []

    def _watched(self, loop: Iterator[Any]) -> Iterator[Any]:
        yield from loop

    def _iterate(self, plan: Course) -> Generator[Any, None, None]:
        self._signals.defer()
        try:
            self._begin(plan)
            pace = Pace()
            while not (self._stopped or self._last):
                asked = time.perf_counter()
                batch = plan.fetch(self._step + 1)
                if plan.is_past():
                    break
                pace.fetched(
                    time.perf_counter() - asked if plan.feed else 0, len(plan.indices or ()) * self._ranks.size
                )
                self._step, self._position = self._step + 1, plan.position
                self._last = plan.is_over(self._step)
                if self._probe:
                    self._probe.before(batch, plan.indices)
                seeding.reseed(self._seed, "step", self._step, self._ranks.rank)
                yield batch
                del batch
                self._values = self._values | pace.figures(self._step, last=self._last or self._stopped)
                self._end_step(plan)
            self._team.wait()
            self._phase = _Phase.AFTER
            if self._ranks.any(self._signals.reason is not None)[0]:
                self._leave()
        finally:
            if self._phase is _Phase.LOOP:
                self._phase = _Phase.BROKEN
            self._signals.resume()
            self._console.end()
            if not self._signals.impatient:
                plan.close()
                self._team.join()
        seeding.reseed(self._seed, "after", self._step, self._ranks.rank)

    def _begin(self, plan: Course) -> None:
        """Say how the loop starts, and finish step 0."""
        self._team.meet("run.steps()", self._save_at_once)
        plan.share(self._ranks, self._earlier_ranks, self._warn)
        at_start, self._phase = not self._is_past_the_start(), _Phase.LOOP
        self._last = plan.is_over(self._step) or (
            self._earlier.get("finished", False) and self._earlier["limits"] == plan.limits()
        )
        self._stopped |= self._earlier.get("stopped", False) and not plan.is_raised(self._earlier["limits"])
        self._last, self._stopped = self._ranks.any(self._last, self._stopped)
        self._conditions = conditions.current(self._ranks.size) | plan.facts()
        inexact = []
        if self.resumed and (self._stopped or self._last):
            ended = "was stopped" if self._stopped else "is finished"
            self.info(f"The run {ended} at step {self._step:,}: nothing to train, unless its limit is raised.")
        elif self.resumed:
            self.info(f"Resuming {self._folder} after step {self._step:,}.")
            inexact = conditions.differences(self._earlier["conditions"], self._conditions)
            if inexact := inexact + (plan.feed.doubts() if plan.feed else []):
                self._warn(f"This resume is not exact to the bit: {'; '.join(inexact)}.")
        self._planned = plan.planned(self._step)
        self._planned = self._planned and max(self._planned, self._step)
        if self._archive:
            self._archive.begin(
                (tracked.part() for tracked in self._tracker.objects.values()),
                hardware=conditions.hardware(),
                threads=torch.get_num_threads(),
                loader=plan.feed.method if plan.feed else None,
                planned=self._planned,
                inexact=inexact,
            )
            self._console.begin(self._step, self._planned)
        if at_start and self._file_values():
            self._save()
        self._cadence.restart()

    def _end_step(self, plan: Course) -> None:
        step, archive = self._step, self._archive
        due = self._save_wanted or self._cadence.is_due(step) or bool(plan.feed and plan.feed.spent)
        due = due or bool(archive and archive.is_milestone(step))
        if self._probe:
            settle = archive.wait if archive else self._team.join
            due = self._probe.after(step, self.epoch_ended, self._tracker, self._ranks, settle) or due
        values, self._values = self._values, {}
        reasons = due, self._last, self._stopped, self._signals.reason is not None
        best, due, self._last, self._stopped, leaving = self._team.end_step(step, values, *reasons)
        if archive:
            self._console.advance(step, archive.journal.latest)
        if best or due or self._last or self._stopped or leaving:
            self._save()
        if leaving:
            self._team.wait()
            self._phase = _Phase.AFTER
            self._leave()

    def _file_values(self) -> bool:
        """Hand what was logged outside the loop to the journal, and return whether it holds a new best."""
        values, self._values = self._values, {}
        self._team.hold(self._step, values)
        return self._team.file()

    def _file_late_values(self) -> None:
        self._file_values()
        if self._archive and self._phase is _Phase.AFTER:
            self._archive.amend(self._step)

    def _save_at_once(self) -> None:
        self._file_values()
        self._save()
        self._team.wait()

    def _save(self) -> None:
        for warning in self._tracker.regrouped():
            self._warn(warning)
        plan = self._course if self._phase is not _Phase.BEFORE else None
        loop = {
            "position": course.stored(self._position),
            "elapsed": round(self.elapsed, 3),
            "limits": plan.limits() if plan else None,
            "planned": self._planned if plan else None,
            "finished": self._last,
            "stopped": self._stopped and plan is not None,
            "conditions": self._conditions if plan else {},
            "settings": self._tracker.settings(),
        }

        def state() -> dict[str, Part]:
            objects = dict(self._tracker.objects)
            if plan and plan.feed and plan.feed.state is not None:
                objects[_LOADER] = Tracked(_LOADER, {"state": plan.feed.state})
            if self._ranks.size > 1:  # The manifest has the primary's.
                place = {name: value for name, value in vars(self._position).items() if name != "indices"}
                objects[_RANK] = Tracked(_RANK, {"position": place, "settings": loop["settings"]})
            return {name: tracked.part() for name, tracked in objects.items()}

        self._team.save(self._step, state, self._labels, loop)
        self._labels, self._save_wanted = [], False
        self._saved_step = self._step
        self._cadence.restart()

    def _leave(self) -> NoReturn:
        reason = self._signals.reason or "a signal to another rank"
        self.info(f"Saved step {self._step:,} and leaving on {reason}. The same command goes on from here.")
        leaving = SystemExit(EXIT_UNFINISHED)
        self._loop = None  # It is running this very call.
        self._close(leaving)
        self._signals.pass_on()
        raise leaving

    def _close(self, error: BaseException | None, passing: BaseException | None = None, *, alone: bool = False) -> None:
        if self._phase is _Phase.CLOSED or os.getpid() != self._process:
            return
        atexit.unregister(self._close_at_exit)
        with self._exits:
            if self._loop is not None:
                with suppress(ValueError):  # `close` was called by the loader, from inside the loop.
                    self._loop.close()
            try:
                # An exception that is being handled explains a broken loop, but is no reason to keep quiet otherwise.
                broken = self._phase is _Phase.BROKEN
                self._finish_writing(
                    error or (passing if broken else None), together=not (error or passing or broken or alone)
                )
            finally:
                self._phase, self._console = _Phase.CLOSED, Console(None)
        if broken and self._signals.reason and not (error or passing):  # It came, and no step ended to honour it.
            raise SystemExit(EXIT_UNFINISHED)

    def _finish_writing(self, error: BaseException | None, *, together: bool) -> None:
        outcome = self._outcome(error)
        try:
            with ExitStack() as last:
                last.callback(self._team.close, outcome=outcome, step=self._step, patient=not self._signals.impatient)
                if outcome.startswith("failed"):
                    self._console.file(f"The run {outcome}")
                if together and self._ranks.size > 1:
                    with suppress(Lost):  # That rank tells of its own failure.
                        self._team.meet("run.close()", self._save_at_once)
                        self._file_late_values()
                self._team.hold(self._step, self._values)
                if (names := self._team.file_own()) and error is None and self._phase is not _Phase.BROKEN:
                    if self._archive and self._phase is _Phase.AFTER:
                        self._archive.amend(self._step)
                    elif not self._archive:
                        self._console.warn(
                            f"What rank {self._ranks.rank} logged outside the loop ({listing(names)}) is not recorded. "
                            "Close the run on every rank, before destroy_process_group."
                        )
                if error is None and self._phase is _Phase.BROKEN and self._step > self._saved_step:
                    self._warn(
                        f"The loop was left in step {self._step:,}, so {self._step - self._saved_step:,} steps were "
                        "not saved" + (", although run.save() was called" if self._save_wanted else "") + ". To end it "
                        "early and save, call run.stop() and let the step finish, without break."
                    )
                if self._archive and self._phase is _Phase.AFTER and self._step:
                    self._archive.check_best()
        except Error as failure:
            if error is None or isinstance(error, SystemExit):
                raise
            if str(failure) != str(error):
                error.add_note(f"While closing the run: {failure}")

    def _outcome(self, error: BaseException | None) -> str:
        if isinstance(error, KeyboardInterrupt) or (isinstance(error, SystemExit) and error.code == EXIT_UNFINISHED):
            return f"interrupted by {self._signals.reason or 'Ctrl-C'}"
        if isinstance(error, Exception):
            return f"failed: {type(error).__name__}: {str(error)[:500]}"
        if self._phase is _Phase.AFTER:
            return "stopped" if self._stopped else "finished"
        return "left the loop" if self._phase is _Phase.BROKEN else "closed before the loop"

    def _is_past_the_start(self) -> bool:
        """Whether this is code before the loop, run again for a step 0 that is long done."""
        return self._phase is _Phase.BEFORE and self._step > 0

    def _warn(self, text: str) -> None:
        if self._ranks.primary:
            self._console.warn(text)

    def _require_open(self) -> None:
        if self._phase is _Phase.CLOSED:
            raise Error(
                f"The run in {self._folder} is closed. Make this call inside its 'with' block, or before close()."
            )
