"""What the primary rank writes to the run's folder: the launch record, the config, the journal and manifests."""

import dataclasses
import json
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import xxhash

from dalsegno.checkpoint import serialization
from dalsegno.checkpoint.manifest import Manifest
from dalsegno.checkpoint.rank_files import ObjectState
from dalsegno.checkpoint.saver import CheckpointSaver
from dalsegno.checkpoint.store import CheckpointStore
from dalsegno.config import sources
from dalsegno.distributed import RankGroup
from dalsegno.errors import CheckpointError, FileInUse, format_list, os_error_remedy, suggest
from dalsegno.journal import launch_log, metrics, rewound
from dalsegno.journal.console import RunConsole
from dalsegno.journal.journal import JournalWriter
from dalsegno.mirror.process import UploadProcess
from dalsegno.run import directory, environment, launch_changes, provenance, resume
from dalsegno.run.best import BestTracker
from dalsegno.run.log_check_reporter import LogCheckReporter
from dalsegno.run.loop_state import LoopState
from dalsegno.run.mirroring import open_mirror
from dalsegno.run.options import RunOptions
from dalsegno.run.writer import RunWriter


class PrimaryWriter(RunWriter):
    """The writer of rank 0. It holds the folder's lock, the journal and the saver.

    Attributes:
        folder: The folder that it has locked.
        resumed: The checkpoint that the run resumes from.
    """

    def __init__(self, options: RunOptions, saver_ranks: RankGroup) -> None:
        """Check everything first, so that a launch which is refused leaves the run as it was."""
        self._options = options
        self._config = serialization.encode(options.config, "config").tree
        with self._explain_os_errors(), ExitStack() as stack:
            self.folder = stack.enter_context(directory.lock_folder(options.folder))
            super().__init__(RunConsole(self.folder))
            self._folder_name = str(self.folder)
            with self.folder.readable_errors(), self._explain_os_errors():
                self._open(saver_ranks, stack)
            stack.enter_context(self.console.capture_log_records())
            self._lock = stack.pop_all()

    def _open(self, saver_ranks: RankGroup, stack: ExitStack) -> None:
        options, folder = self._options, self.folder.path
        self._mirror: UploadProcess | None = None
        self._signaled, self._waits = False, True
        if options.mirror:
            self._mirror, notices = open_mirror(
                options.mirror, self.folder, options.keep, self.console, restart=options.restart
            )
            stack.callback(self._close_mirror, self._mirror)
        else:
            old_run = directory.set_aside(folder, restart=options.restart)
            notices = [f"The old run is now in {old_run}."] if old_run else []
        store, self._launches = CheckpointStore(folder), launch_log.read(folder)
        store.recover()
        self.resumed, damaged = resume.find_resume_point(store, self._launches)
        changes = resume.check_config(self.resumed, self._launches, options) if self.resumed else []
        self._launches.append(environment.describe_launch(saver_ranks.size))
        self._record_launch(
            step=self.resumed.step if self.resumed else 0,
            folder=str(options.given_folder),
            saved=self.resumed is not None,
            changes={change.key: serialization.encode([change.old, change.new], change.key).tree for change in changes},
        )
        self._record_launch(**provenance.record(folder))
        if self.resumed and (packages := provenance.changed_packages(folder, self._launches[:-1], self._launches[-1])):
            notices.append(f"Packages have changed since the last launch: {format_list(packages, limit=20)}.")
        for notice in notices:
            self.console.info(notice)
        if self.resumed:
            for step, damage in damaged.items():
                self.console.warn(
                    f"The checkpoint of step {step} is damaged: {damage}. It is now {store.set_aside(step)}, "
                    f"and the run resumes from step {self.resumed.step}."
                )
        else:
            sources.write(folder / directory.CONFIG, options.config)
        for change in changes:
            self.console.info(f"Config change: {change}")
        self._saver = CheckpointSaver(self.folder, options.keep, saver_ranks)
        self._best = BestTracker(options.best, self.resumed, self._saver.manifests.values())
        row = LoopState.from_manifest(self.resumed).row if self.resumed else None
        self._journal = JournalWriter(self.folder, options.config, row, options.sinks, options.media_budget)
        self._log_checks = LogCheckReporter(
            self.folder,
            self.console,
            self._journal,
            self._try_to_record,
            saver_ranks.size,
            is_recipe="recipe" in options.config,
        )
        self._has_begun = False

    def _begin_writing(self) -> None:
        """Take the log back to the resumed step, and settle the retention. Merely opening a run does neither."""
        if self._has_begun:
            return
        keep, launch = self._options.keep, self._launches[-1]
        with self.folder.readable_errors(), self._explain_os_errors():
            self.folder.check()
            plan = launch_changes.plan_retention(keep, self._saver.manifests.values(), self._launches)
            self._record_launch(keep=plan.to_json(keep))
            self._saver.protected_until = plan.protected_until
            logged = (metrics.last_row(self.folder.path) or {"step": 0})["step"]
            is_checked = self.resumed is not None and "config" in launch
            set_aside = self._journal.begin(launch_changes.reasons_to_differ(self._launches) if is_checked else None)
        self._has_begun = True
        if self._mirror:
            self._mirror.begin(plan.protected_until)
        if plan.notice:
            self.console.info(plan.notice)
        if set_aside:
            self.console.info(
                f"The log beyond this point is kept in {set_aside.relative_to(self.folder.path)} until it is repeated."
            )
        if self.resumed and logged + 1 < self.resumed.step and not LoopState.from_manifest(self.resumed).imported:
            hole = metrics.format_holes([(logged + 1, self.resumed.step - 1)])
            kept = [each for each in rewound.list_from(self.folder.path, logged + 1) if each.first < self.resumed.step]
            where = f" Look for them in {format_list(each.path for each in kept)}." if kept else ""
            self.console.info(f"The history has a hole: {metrics.NAME} lacks {hole}.{where}")

    def begin_loop(self, step: int, states: Iterable[ObjectState], details: dict[str, Any]) -> None:
        with self.folder.readable_errors(), self._explain_os_errors():
            self.folder.check()
            if self.resumed:  # This launch's config has proved usable, and becomes the run's.
                sources.write(self.folder.path / directory.CONFIG, self._options.config)
            states = list(states)
            devices = {tensor.device.type for each in states for tensor in each.state.tensors.values()}
            tracked = json.dumps([sorted(each.entry.file for each in states), details["tracked"]], sort_keys=True)
            details = details | {"devices": sorted(devices), "tracked": xxhash.xxh3_64_hexdigest(tracked.encode())}
            self._record_launch(config=self._config, seed=self._options.seed, **details)
            self._saver.check_space(sum(tensor.nbytes for each in states for tensor in each.state.tensors.values()))
        self._begin_writing()
        self.check()
        self.console.begin(step, details["planned"])

    def add_rows(self, rows: Iterable[metrics.Row]) -> bool:
        improved = False
        for row in rows:
            self._begin_writing()
            improved |= self._best.update(row)
            self._journal.add(row)
        return improved

    def show_progress(self, step: int) -> None:
        self.console.advance(step, self._journal.latest)

    def reset_best(self, step: int, *, amend: bool) -> None:
        self._best.reset(step)
        if amend:
            self.wait()
            if (manifest := self._saver.manifests.get(step)) and manifest.best != self._best.to_json():
                self._saver.amend(dataclasses.replace(manifest, best=self._best.to_json()))

    def warn_if_best_missing(self) -> None:
        if (name := self._best.pop_missing_name()) is not None:
            self._journal.flush().result()
            self.console.warn(
                f"best= watches '{name}', which has not been logged as a number so far, so no checkpoint is "
                f"kept as the best. {suggest(name, self._journal.latest)}"
            )

    def save(
        self, step: int, states: Mapping[str, ObjectState], labels: list[str], loop: LoopState, *, may_postpone: bool
    ) -> None:
        """Start a checkpoint. It is published after the log up to its step is on the disk."""
        self._begin_writing()
        self.wait()
        if str(self.folder) != self._folder_name and self.folder.path.stat().st_nlink:
            self._folder_name = str(self.folder)
            self.console.info(f"The run's folder has been moved to {self.folder}. The run continues there.")
        flushed_row, best, replaced = self._journal.flush(), self._best.to_json(), self._saver.manifests.get(step)
        if self._best.looks_misspelled(self._journal.latest):
            self.warn_if_best_missing()

        def build_manifest() -> Manifest:
            row = flushed_row.result()
            return Manifest(
                step=step,
                time=round(time.time(), 3),
                metrics=metrics.numbers_in(row),
                labels=list(dict.fromkeys([*(replaced.labels if replaced else ()), *labels])),
                permanent=self._options.is_permanent(step) or bool(replaced and replaced.permanent),
                best=best,
                config=self._config,
                loop=dataclasses.replace(loop, seed=self._options.seed, row=row).to_json(),
            )

        def describe_cause() -> str:
            flushed_row.result()
            return self._log_checks.describe_cause(max(self._saver.manifests, default=-1), step)

        may_postpone = may_postpone and not labels and not self._options.is_permanent(step) and step != self._best.step
        self._saver.save(step, states, build_manifest, describe_cause, may_postpone=may_postpone)

    def has_postponed_save(self) -> bool:
        return self._saver.postponed

    def amend_metrics(self, step: int) -> None:
        self.wait()
        row, manifest = self._journal.flush().result(), self._saver.manifests.get(step)
        if manifest is None or row.get("step") != step:
            return
        loop = LoopState.from_manifest(manifest)
        if row != loop.row:
            loop = dataclasses.replace(loop, row=row)
            self._saver.amend(dataclasses.replace(manifest, metrics=metrics.numbers_in(row), loop=loop.to_json()))

    def flush_log(self) -> None:
        if self._has_begun:
            self._journal.flush().result()

    def check(self) -> None:
        self._log_checks.report_new()
        for messages in (self._journal.warnings, self._saver.warnings):
            while messages:
                self.console.warn(messages.popleft())
        if self._mirror and self._mirror.messages:
            self._report_mirror(self._mirror)
        if self._saver.manifests and not self._launches[-1]["saved"]:
            with suppress(OSError):  # It is tried again at the next step.
                self._record_launch(saved=True)
        self._saver.check()
        self._journal.check()

    def wait(self) -> None:
        self._saver.wait()
        self.check()

    def join(self) -> None:
        self._saver.join()

    def close(self, *, outcome: str, step: int, wait: bool) -> None:
        self._signaled, self._waits = outcome.startswith("interrupted"), wait
        with self._lock:
            try:
                if wait:
                    self._saver.wait()
            except BaseException as error:
                outcome = f"failed: {error}"
                raise
            finally:
                self._saver.abandon()
                self.console.end()
                self._journal.close(wait=wait)
                self._try_to_record(outcome=outcome, last_step=step, saved=bool(self._saver.manifests))
                self._log_checks.report_new()
            self.check()

    def _close_mirror(self, mirror: UploadProcess) -> None:
        try:
            if self._waits:
                mirror.finish(signaled=self._signaled, say=self.console.info)
        finally:
            mirror.close()
        self._report_mirror(mirror)

    def _report_mirror(self, mirror: UploadProcess) -> None:
        while mirror.messages:
            is_warning, text = mirror.messages.popleft()
            (self.console.warn if is_warning else self.console.info)(text)

    def _record_launch(self, **details: Any) -> None:
        self.folder.check()
        launch_log.write(self.folder.path, [*self._launches[:-1], self._launches[-1] | details])
        self._launches[-1] |= details

    def _try_to_record(self, **details: Any) -> None:
        """What cannot be written now goes with the next record."""
        self._launches[-1] |= details
        try:
            self._record_launch()
        except FileInUse as error:
            if "outcome" in details:  # No other record follows.
                self.console.info(f"{error.strerror}, so this launch will be listed as killed. Nothing else is lost.")
        except OSError:
            pass

    @contextmanager
    def _explain_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CheckpointError(
                f"{error.filename or self._options.folder} cannot be used: {error.strerror or error}. "
                f"{os_error_remedy(error)}, then run the same command again."
            ) from error
