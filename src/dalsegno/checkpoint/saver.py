"""Saving in the background: the loop waits for one copy of the state, and a thread does the rest."""

import dataclasses
import shutil
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from dalsegno import files
from dalsegno.checkpoint import finite, retention, tensorfile
from dalsegno.checkpoint.manifest import Entry, Manifest
from dalsegno.checkpoint.store import Store, checksum
from dalsegno.checkpoint.tree import Encoded
from dalsegno.errors import CheckpointError, Error, listing


class Part(NamedTuple):
    """One object on its way to disk. `tolerated` gives the non-finite values that a tensor may hold."""

    entry: Entry
    state: Encoded
    tolerated: Callable[[str], frozenset[str]]


class Saver:
    """Writes one checkpoint at a time. A failure is raised by the next call of any method.

    Attributes:
        manifests: The published checkpoints. Read it only after `wait`.
        warnings: Messages for the loop's thread to take.
    """

    def __init__(self, store: Store, keep: retention.Keep) -> None:
        self.manifests = store.manifests()
        self.warnings: deque[str] = deque()
        self._store, self._keep = store, keep
        self._buffers: dict[tuple[str, str], Tensor] = {}
        self._thread: threading.Thread | None = None
        self._failure: BaseException | None = None
        self._short_of_space = False
        self._abandoned = False
        self._publishing = threading.Lock()

    def save(self, step: int, parts: Mapping[str, Part], describe: Callable[[], Manifest]) -> None:
        """Copy the parts and return. `describe` is called in the background, just before publishing."""
        self.wait()
        spare, self._buffers = self._buffers, {}
        copies = {}
        for name, part in parts.items():
            tensors = {}
            for key, live in part.state.tensors.items():
                buffer = spare.pop((name, key), None)
                if buffer is None or (buffer.shape, buffer.dtype) != (live.shape, live.dtype):
                    with torch.inference_mode(False):
                        buffer = torch.empty(live.shape, dtype=live.dtype, device="cpu")
                tensors[key] = self._buffers[name, key] = buffer.copy_(live)
            copies[name] = part._replace(state=Encoded(part.state.tree, tensors))
        self._thread = threading.Thread(target=self._work, args=(step, copies, describe), name="saver", daemon=True)
        self._thread.start()

    def amend(self, manifest: Manifest) -> None:
        """Replace the manifest of a published checkpoint, at once."""
        try:
            self._store.amend(manifest)
        except OSError as error:
            raise self._unwritten(manifest.step, error) from error
        self.manifests[manifest.step] = manifest

    def check(self) -> None:
        """Raise the failure of a finished save, once."""
        if self._failure is not None:
            failure, self._failure = self._failure, None
            raise failure

    def wait(self) -> None:
        """Return when no save is under way."""
        while self._thread is not None and self._thread.is_alive():
            self._thread.join(0.1)  # In slices, so that Ctrl-C gets through on Windows.
        self.check()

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

    def _work(self, step: int, parts: Mapping[str, Part], describe: Callable[[], Manifest]) -> None:
        try:
            self._refuse_non_finite(step, parts)
            with self._store.drafting(step) as draft:
                entries = {}
                for name, part in parts.items():
                    path = draft / part.entry.file
                    tensorfile.write(path, part.state)
                    entries[name] = dataclasses.replace(part.entry, bytes=path.stat().st_size, xxh3=checksum(path))
                manifest = dataclasses.replace(describe(), files=entries)
                self._store.seal(draft, manifest)
                with self._publishing:
                    if self._abandoned:
                        return
                    self._store.publish(draft, step)
                    self.manifests[step] = manifest
                    self._prune()
            self.check_space(parts.values())
        except OSError as error:
            self._failure = self._unwritten(step, error)
        except BaseException as error:
            self._failure = error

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

    def _refuse_non_finite(self, step: int, parts: Mapping[str, Part]) -> None:
        found = [
            f"{name}.{key} holds {' and '.join(sorted(faults))}"
            for name, part in parts.items()
            for key, tensor in part.state.tensors.items()
            if (faults := finite.faults(tensor) - part.tolerated(key))
        ]
        if found:
            raise CheckpointError(
                f"Step {step} was not saved, because its state is not finite: {listing(found, limit=3)}. "
                f"{self._survivor()} An exact resume would meet the same values: lower the learning rate, or skip "
                "updates whose gradient is not finite (run.indices tells which items the batch holds)."
            )

    def _unwritten(self, step: int, error: OSError) -> CheckpointError:
        failure = CheckpointError(
            f"Step {step} could not be saved in {self._store.folder}: {error.strerror or error}. {self._survivor()} "
            "Free some space or mend the cause, then run the same command again."
        )
        failure.__cause__ = error
        return failure

    def _survivor(self) -> str:
        if not self.manifests:
            return "The run has no checkpoint yet."
        return f"The checkpoint of step {max(self.manifests)} is intact."
