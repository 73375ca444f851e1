"""Saving in the background: the loop waits for one copy of the state, and a thread does the rest.

Each rank has such a thread, and they take every stage together, so that a save succeeds or fails on all.
"""

import dataclasses
import shutil
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno import files
from dalsegno.checkpoint import finite, retention, tensorfile
from dalsegno.checkpoint.flusher import Flusher
from dalsegno.checkpoint.manifest import Entry, Manifest, of_rank
from dalsegno.checkpoint.snapshots import Snapshots
from dalsegno.checkpoint.store import Store, checksum
from dalsegno.checkpoint.tree import Encoded
from dalsegno.errors import CheckpointError, Error, listing
from dalsegno.ranks import Ranks


class Part(NamedTuple):
    """One object on its way to disk. `tolerated` gives the non-finite values that a tensor may hold."""

    entry: Entry
    state: Encoded
    tolerated: Callable[[str], frozenset[str]]


class Saver:
    """Writes one checkpoint at a time. A failure is raised by the next call of any method.

    Attributes:
        manifests: The published checkpoints, on the primary rank. Read it only after `wait`.
        warnings: Messages for the loop's thread to take.
    """

    def __init__(self, store: Store, keep: retention.Keep, ranks: Ranks) -> None:
        """`ranks` is for this saver's thread alone."""
        self.manifests = store.manifests() if ranks.primary else {}
        self.warnings: deque[str] = deque()
        self._store, self._keep, self._ranks = store, keep, ranks
        self._snapshots = Snapshots[tuple[str, str]]()
        self._thread: threading.Thread | None = None
        self._failure: BaseException | None = None
        self._short_of_space = False
        self._abandoned = False
        self._publishing = threading.Lock()

    def save(self, step: int, parts: Mapping[str, Part], describe: Callable[[], Manifest] | None) -> None:
        """Copy the parts and return. The primary's `describe` is called in the background, just before publishing."""
        self.wait()
        taken = self._snapshots.take(
            {(name, key): live for name, part in parts.items() for key, live in part.state.tensors.items()}
        )
        copies = {
            name: part._replace(state=Encoded(part.state.tree, {key: taken[name, key] for key in part.state.tensors}))
            for name, part in parts.items()
        }
        job = step, copies, describe, Flusher()
        self._thread = threading.Thread(target=self._work, args=job, name="saver", daemon=True)
        self._thread.start()

    def amend(self, manifest: Manifest) -> None:
        """Replace the manifest of a published checkpoint, at once."""
        with self._writing(manifest.step):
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
        """The same, and leave a failure for later."""
        while self._thread is not None and self._thread.is_alive():
            self._thread.join(0.1)  # In slices, so that Ctrl-C gets through on Windows.

    def abandon(self) -> None:
        """Make sure that a save under way changes nothing more, without waiting for it."""
        with self._publishing:
            self._abandoned = True

    def check_space(self, parts: Iterable[Part]) -> None:
        """Warn, once until there is room again, if one more checkpoint of this size would not fit."""
        needed = sum(tensor.nbytes for part in parts for tensor in part.state.tensors.values())
        needed = max([needed, *(manifest.size for manifest in self.manifests.values())])
        free = shutil.disk_usage(self._store.folder.parent).free
        short = free < 1.05 * needed
        if short and not self._short_of_space:
            self.warnings.append(
                f"The next checkpoint needs {files.size_text(needed)}, and the disk of {self._store.folder.parent} "
                f"has {files.size_text(free)} free. Free some space, or the run will stop at its next save."
            )
        self._short_of_space = short

    def _work(
        self, step: int, parts: Mapping[str, Part], describe: Callable[[], Manifest] | None, flusher: Flusher
    ) -> None:
        ranks, draft = self._ranks, self._store.path(step, "partial-")
        try:
            with self._writing(step), ExitStack() as stack:

                def begin() -> dict[str, dict[str, str]]:
                    with self._writing(step):
                        stack.enter_context(self._store.drafting(step))
                    return digests

                try:
                    digests = {name: tensorfile.digests(part.state) for name, part in parts.items() if ranks.size > 1}
                    own = self._unlike(ranks.on_primary(begin), digests, parts)
                    result = self._written(draft, own, flusher)
                    found = self._non_finite(parts)  # Only now, since the disk is busy meanwhile.
                finally:
                    unflushed = flusher.finish()
                faults, written = ranks.gathered(found), ranks.gathered(unflushed or result)
                ranks.on_primary(lambda: self._refuse(step, faults))
                ranks.on_primary(lambda: self._publish(step, draft, written, describe))
            if ranks.primary:
                with self._writing(step):
                    self.check_space(parts.values())
        except BaseException as error:
            self._failure = error
            if not isinstance(error, Error):
                ranks.close()

    def _unlike(
        self,
        first: Mapping[str, Mapping[str, str]],
        digests: Mapping[str, Mapping[str, str]],
        parts: Mapping[str, Part],
    ) -> Mapping[str, Part]:
        """What this rank must write, given the digests of the primary's parts and of its own."""
        if self._ranks.primary:
            return parts
        own = {}
        for name, part in parts.items():
            if odd := {key for key, digest in digests[name].items() if first.get(name, {}).get(key) != digest}:
                tensors = {key: tensor for key, tensor in part.state.tensors.items() if key in odd}
                own[name] = part._replace(state=Encoded(part.state.tree, tensors))
        return own

    def _written(self, draft: Path, parts: Mapping[str, Part], flusher: Flusher) -> dict[str, Entry] | OSError:
        rank, entries = self._ranks.rank, {}
        paths = {name: draft / of_rank(part.entry.file, rank) for name, part in parts.items()}
        try:
            draft.mkdir(exist_ok=True)  # It exists, but a network file system may still remember otherwise.
            for name, path in paths.items():
                tensorfile.write(path, parts[name].state)
                flusher.add(path)
            for name, path in paths.items():
                facts: dict[str, Any] = {"file": path.name, "bytes": path.stat().st_size, "xxh3": checksum(path)}
                entries[of_rank(name, rank)] = dataclasses.replace(parts[name].entry, rank=rank, **facts)
        except OSError as error:
            return error
        return entries

    def _publish(
        self, step: int, draft: Path, written: list[dict[str, Entry] | OSError], describe: Callable[[], Manifest] | None
    ) -> None:
        assert describe is not None
        with self._writing(step):
            entries: dict[str, Entry] = {}
            for rank, each in enumerate(written):
                if isinstance(each, OSError):
                    raise OSError(each.errno, f"{each.strerror or each} on rank {rank}") if rank else each
                entries |= each
            manifest = dataclasses.replace(describe(), files=entries)
            self._store.seal(draft, manifest)
            with self._publishing:
                if not self._abandoned:
                    self._store.publish(draft, step)
                    self.manifests[step] = manifest
                    self._prune()

    def _prune(self) -> None:
        # What the user has deleted by hand no longer counts among the last few.
        present = set(self._store.steps())
        self.manifests = {step: manifest for step, manifest in self.manifests.items() if step in present}
        for step in retention.unwanted(self.manifests.values(), self._keep):
            try:
                self._store.prune(step)
            except (OSError, Error) as error:
                self.warnings.append(f"The old checkpoint of step {step} could not be deleted yet: {error}")
            else:
                del self.manifests[step]

    def _non_finite(self, parts: Mapping[str, Part]) -> list[str]:
        return [
            f"{name}.{key} holds {' and '.join(sorted(faults))}"
            for name, part in parts.items()
            for key, tensor in part.state.tensors.items()
            if (faults := finite.faults(tensor) - part.tolerated(key))
        ]

    def _refuse(self, step: int, faults: list[list[str]]) -> None:
        if found := list(dict.fromkeys(fault for each in faults for fault in each)):
            raise CheckpointError(
                f"Step {step} was not saved, because its state is not finite: {listing(found, limit=3)}. "
                f"{self._survivor()} An exact resume would meet the same values: lower the learning rate, or skip "
                "updates whose gradient is not finite (run.indices tells which items the batch holds)."
            )

    @contextmanager
    def _writing(self, step: int) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CheckpointError(
                f"Step {step} could not be saved in {self._store.folder}: {error.strerror or error}. "
                f"{self._survivor()} Free some space or mend the cause, then run the same command again."
            ) from error

    def _survivor(self) -> str:
        if not self.manifests:
            return "The run has no checkpoint yet."
        return f"The checkpoint of step {max(self.manifests)} is intact."
