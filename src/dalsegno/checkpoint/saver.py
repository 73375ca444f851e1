"""Saving in the background: the loop waits for one copy of what has changed, and a thread does the rest.

Each rank has such a thread, and they take every stage together, so that a save succeeds or fails on all.
"""

import dataclasses
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dalsegno import files
from dalsegno.checkpoint import retention
from dalsegno.checkpoint.fsync_thread import FsyncThread
from dalsegno.checkpoint.manifest import Manifest, ManifestEntry
from dalsegno.checkpoint.rank_files import Digests, ObjectState, RankFiles, WrittenFiles
from dalsegno.checkpoint.store import CheckpointStore
from dalsegno.distributed import RankGroup
from dalsegno.errors import CheckpointError, Error, FileInUse, format_list, os_error_remedy
from dalsegno.folder_handle import FolderHandle

_PUBLISH_SECONDS = 60.0  # A virus scanner may read all of a large file before it lets go.


class CheckpointSaver:
    """The background writer of a run's checkpoints, one at a time. The next call of a method raises a failure.

    Attributes:
        manifests: The published checkpoints, on the primary rank. Read it only after `wait`.
        protected_until: No checkpoint up to this step is pruned.
        warnings: Messages for the loop's thread to take.
        postponed: The last save was dropped, because a frozen tensor had been edited. Another is due at once.
    """

    def __init__(self, folder: FolderHandle, keep: retention.Keep, ranks: RankGroup) -> None:
        """`ranks` is for this saver's thread alone."""
        self._folder, self._store = folder, CheckpointStore(folder.path)
        self.manifests = self._store.manifests() if ranks.primary else {}
        self.protected_until = -1
        self.warnings: deque[str] = deque()
        self._keep, self._ranks = keep, ranks
        self.postponed = False
        self._rank_files = RankFiles(self._store, ranks.rank, single_copy=keep.last == 1)
        self._thread: threading.Thread | None = None
        self._failure: BaseException | None = None
        self._describe_cause: Callable[[], str] | None = None
        self._short_of_space = False
        self._unpruned: set[int] = set()
        self._abandoned = False
        self._publishing = threading.Lock()

    def save(
        self,
        step: int,
        objects: Mapping[str, ObjectState],
        make_manifest: Callable[[], Manifest] | None,
        describe_cause: Callable[[], str] | None = None,
        *,
        may_postpone: bool = False,
    ) -> None:
        """Copy the states and return.

        In the background, the primary calls `make_manifest` just before publishing, or `describe_cause` for the end
        of its error if the state is not finite. `may_postpone` says that a later step would serve as well, which
        lets the frozen tensors be checked in the background.
        """
        self.wait()
        self._describe_cause, self.postponed = describe_cause, False
        self._rank_files.snapshot(objects, may_postpone=may_postpone)
        job = step, make_manifest, FsyncThread()
        self._thread = threading.Thread(target=self._write_checkpoint, args=job, name="saver", daemon=True)
        self._thread.start()

    def amend(self, manifest: Manifest) -> None:
        """Replace the manifest of a published checkpoint, at once."""
        with self._explain_os_errors(manifest.step):
            self._store.amend(manifest)
        self.manifests[manifest.step] = manifest

    def check(self) -> None:
        """Raise the failure of a finished save, once."""
        if self._failure is not None:
            failure, self._failure = self._failure, None
            raise failure

    def wait(self) -> None:
        """Return when no save is under way."""
        self.join()
        self.check()

    def join(self) -> None:
        """Wait as `wait` does, but leave a failure for `check` to raise."""
        while self._thread is not None and self._thread.is_alive():
            self._thread.join(0.1)  # In slices, so that Ctrl-C gets through on Windows.

    def abandon(self) -> None:
        """Make sure that a save under way changes nothing more, without waiting for it."""
        self._abandoned = True
        with self._publishing:
            pass

    def check_space(self, size: int) -> None:
        """Warn, once until there is room again, if one more checkpoint of this size would not fit."""
        needed = max([size, *(manifest.size for manifest in self.manifests.values())])
        free = shutil.disk_usage(self._folder.path).free
        short = free < 1.05 * needed
        if short and not self._short_of_space:
            self.warnings.append(
                f"The next checkpoint needs {files.format_size(needed)}, and the disk of {self._folder} "
                f"has {files.format_size(free)} free. Free some space, or the run will stop at its next save."
            )
        self._short_of_space = short

    def _write_checkpoint(
        self, step: int, make_manifest: Callable[[], Manifest] | None, fsync_thread: FsyncThread
    ) -> None:
        ranks, draft, own = self._ranks, self._store.path(step, "partial-"), self._rank_files
        try:
            with self._explain_os_errors(step), ExitStack() as stack:

                def begin() -> Digests:
                    with self._explain_os_errors(step):
                        stack.enter_context(self._store.open_draft(step))
                    return digests

                try:
                    digests = own.examine(with_digests=ranks.size > 1)
                    result = own.write(step, draft, digests, ranks.run_on_primary(begin), fsync_thread)
                    result = result._replace(non_finite=own.find_non_finite())  # Only now: the disk is busy meanwhile.
                finally:
                    fsync_error = fsync_thread.finish()
                    size = own.release()
                written = ranks.gather_object(result._replace(error=fsync_error or result.error))
                self.postponed = ranks.run_on_primary(lambda: self._publish(step, draft, written, make_manifest))
            if ranks.primary:
                with self._explain_os_errors(step):
                    self.check_space(size)
        except BaseException as error:
            self._failure = error
            if not isinstance(error, Error):
                ranks.close()

    def _publish(
        self,
        step: int,
        draft: Path,
        written: list[WrittenFiles],
        make_manifest: Callable[[], Manifest] | None,
    ) -> bool:
        """Publish the draft, or return `True` if the save must be postponed."""
        assert make_manifest is not None
        self._refuse_non_finite(step, [each.non_finite for each in written])
        self.warnings.extend(warning for each in written for warning in each.warnings)
        if edited := [name for each in written for name in each.edited]:
            self.warnings.append(
                f"Step {step} was not saved, because the frozen {format_list(edited, limit=3)} changed at about that "
                "time, such as through .data. The next step is saved in its place, and this will not happen again."
            )
            return True
        with self._explain_os_errors(step):
            entries: dict[str, ManifestEntry] = {}
            frozen: dict[str, ManifestEntry] = {}
            for rank, each in enumerate(written):
                if each.error and rank == 0:
                    raise each.error
                if each.error:
                    raise OSError(each.error.errno, f"{each.error.strerror or each.error} on rank {rank}")
                entries |= each.files
                frozen |= each.frozen
            manifest = dataclasses.replace(make_manifest(), files=entries, frozen=frozen)
            deadline, flush = time.monotonic() + _PUBLISH_SECONDS, self._store.seal
            while True:
                try:
                    flush(draft, manifest)
                    self._publish_sealed(draft, manifest)
                    return False
                except FileInUse as error:
                    if time.monotonic() >= deadline or self._abandoned:
                        raise CheckpointError(
                            f"Step {step} is saved as {draft}, but cannot be given its name: {error.strerror}. "
                            f"{os_error_remedy(error)}, then resume the run. It continues from step {step}."
                        ) from error
                flush = self._store.flush
                time.sleep(0.2)

    def _publish_sealed(self, draft: Path, manifest: Manifest) -> None:
        with self._publishing:
            if not self._abandoned:
                self._folder.check()
                self._store.publish(draft, manifest.step)
                self.manifests[manifest.step] = manifest
                self._prune()

    def _prune(self) -> None:
        self._store.finish_pruning()
        # What the user has deleted by hand no longer counts among the last few.
        present = set(self._store.steps())
        self.manifests = {step: manifest for step, manifest in self.manifests.items() if step in present}
        for step in retention.steps_to_prune(self.manifests.values(), self._keep):
            if step <= self.protected_until:
                continue
            try:
                self._store.prune(step)
            except (OSError, Error) as error:
                if step not in self._unpruned:
                    self._unpruned.add(step)
                    cause = error.strerror if isinstance(error, FileInUse) else error
                    self.warnings.append(
                        f"The old checkpoint of step {step} could not be deleted yet: {cause}. "
                        "Training continues, and each save tries again."
                    )
            else:
                del self.manifests[step]

    def _refuse_non_finite(self, step: int, faults: list[list[str]]) -> None:
        if distinct := list(dict.fromkeys(fault for each in faults for fault in each)):
            raise CheckpointError(
                f"Step {step} was not saved, because its state is not finite: {format_list(distinct, limit=3)}. "
                f"{self._describe_last_save()} An exact resume would meet the same values: lower the learning "
                "rate, or skip updates whose gradient is not finite (run.indices tells which items the batch holds)."
                + (f"\n{self._describe_cause()}" if self._describe_cause else "")
            )

    @contextmanager
    def _explain_os_errors(self, step: int) -> Iterator[None]:
        try:
            self._folder.check()
            with self._folder.readable_errors():
                yield
        except OSError as error:
            cause = self._folder.readable(str(error.strerror or error))
            raise CheckpointError(
                f"Step {step} could not be saved in {self._folder}: {cause}. "
                f"{self._describe_last_save()} {os_error_remedy(error)}, then resume the run."
            ) from error

    def _describe_last_save(self) -> str:
        if not self.manifests:
            return "The run has no checkpoint yet."
        step = max(self.manifests)
        return f"The checkpoint of step {step} is {'intact' if self._store.path(step).exists() else 'no longer there'}."
