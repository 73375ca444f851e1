"""Bringing a mirror up to date with a run's folder: checkpoints, the log and samples."""

import dataclasses
import re
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

from dalsegno.checkpoint import manifest as manifests
from dalsegno.checkpoint import retention
from dalsegno.checkpoint.manifest import Manifest, ManifestEntry
from dalsegno.checkpoint.store import CheckpointStore
from dalsegno.mirror import download, ownership
from dalsegno.mirror.index import Index
from dalsegno.mirror.storage import Storage

_LOG_BLOCK = 2**20
_UPLOAD_BLOCK = 2**23
_OWN_FILE = re.compile(
    r"checkpoints/step-\d{8,}-[0-9a-f]{8}/([^/]+\.safetensors|manifest\.json)(\.partial)?"
    r"|log/.+\.\d{5,}-[0-9a-f]{8}-[0-9a-f]{16}(\.partial)?"
)


class Uploader:
    """The writer of a mirror that this launch owns. A method that fails can be called again.

    Attributes:
        in_a_hurry: Leave an upload as soon as there is a newer checkpoint.
        protected_until: No checkpoint up to this step is pruned.
    """

    def __init__(
        self,
        storage: Storage,
        index: Index,
        folder: Path,
        log_patterns: Sequence[str],
        keep: retention.Keep,
        report: Callable[[str, str], None],
    ) -> None:
        """`report` takes the kind of an event, `progress` or `warning`, and its text."""
        self._storage, self._index, self._folder, self._store = storage, index, folder, CheckpointStore(folder)
        self._log_patterns, self._keep, self._report = log_patterns, keep, report
        self.in_a_hurry = False
        self.protected_until = -1
        self._remote = download.read_manifests(storage, index)
        self._damaged: list[Manifest] = []
        self._log_blocks: dict[str, tuple[tuple[int, int], list[str]]] = {}  # With the file's size and time.
        self._remote_media = set(storage.list(download.MEDIA))
        self._media: dict[str, int | None] = dict.fromkeys(self._remote_media & self._list_media().keys())
        self._index_lock = threading.Lock()

    def commit(self, **changes: Any) -> None:
        """Store the index with these changes. Without any, this is a heartbeat. Any thread may call it."""
        with self._index_lock:
            self._index = ownership.update(self._storage, dataclasses.replace(self._index, **changes))

    def upload_checkpoints(self) -> int | None:
        """Upload the newest checkpoint that the mirror lacks, and return its step. A best or pinned one follows."""
        local = self._store.manifests()
        pending = [step for step in sorted(local, reverse=True) if self._is_pending(local[step])]
        if not pending:
            return None
        unclaimed = set(retention.unclaimed_steps(local.values(), self._keep))
        for step in [pending[0], *[each for each in pending[1:] if each not in unclaimed][:1]]:
            with suppress(FileNotFoundError, InterruptedError):  # It was pruned before it was opened, or has given way.
                self._upload_checkpoint(local[step])
        return pending[0]

    def upload_log(self) -> None:
        """Upload what is new in the log and among the samples."""
        if (logs := self._upload_log_blocks()) != self._index.logs:
            self._commit_and_clear(logs=logs)
        local = self._list_media()
        changed = [name for name, time in local.items() if self._media.get(name, -1) not in (time, None)]
        gone = self._media.keys() - local.keys() if local else set()  # A folder that was deleted thins nothing.
        if changed or gone:
            self.commit()
        before = self._store.fingerprint()
        for name in changed:
            with suppress(FileNotFoundError):
                self._storage.write(name, (self._folder / name).read_bytes())
                self._media[name] = local[name]
                self._report("progress", name)
            if self._store.fingerprint() != before:  # A checkpoint comes first.
                return
        for name in gone:
            self._storage.delete(name)
            del self._media[name]
        self._media |= {name: time for name, time in local.items() if self._media.get(name, -1) is None}

    def _is_pending(self, manifest: Manifest) -> bool:
        remote = self._remote.get(manifest.step)
        return (remote is None or remote.to_json() != manifest.to_json()) and manifest not in self._damaged

    def _upload_checkpoint(self, manifest: Manifest) -> None:
        step, old = manifest.step, self._remote.get(manifest.step)
        self.commit()  # Nothing is sent to a mirror that has been lost.
        if old and old.entries() == manifest.entries():
            folder = self._index.checkpoints[step]
        else:
            folder = f"checkpoints/step-{step:08d}-{uuid.uuid4().hex[:8]}"
            with ExitStack() as stack:  # What is open can be read to its end, even if the run prunes it.
                local = self._store.find(step)
                opened = {entry: stack.enter_context((local / entry.file).open("rb")) for entry in manifest.entries()}
                for entry, file in opened.items():
                    if not self._copy_from_mirror(entry, folder) and not self._upload_file(step, entry, file, folder):
                        self._give_up(manifest, entry)
                        return
        self._storage.write(f"{folder}/{manifests.NAME}", manifest.to_json().encode())
        remote, present = self._remote | {step: manifest}, self._store.manifests()
        for each in retention.steps_to_prune(list(remote.values()), self._keep):
            if each > self.protected_until and each not in present:
                del remote[each]
        folders = self._index.checkpoints | {step: folder}
        checkpoints = {each: folders[each] for each in sorted(remote)}
        logs = self._upload_log_blocks()
        if not self._store.folder.is_dir():  # Its path goes with a killed launch, so the log may not have been read.
            return
        try:
            self._commit_and_clear(checkpoints=checkpoints, logs=logs, writer=self._index.owner)
        finally:
            if self._index.checkpoints == checkpoints:
                self._remote = remote

    def _give_up(self, manifest: Manifest, entry: ManifestEntry) -> None:
        if self._store.manifests().get(manifest.step) == manifest:  # Or else it was saved again meanwhile.
            self._damaged.append(manifest)
            self._report("warning", f"The checkpoint of step {manifest.step} is not mirrored: {entry.file} is damaged.")

    def _copy_from_mirror(self, entry: ManifestEntry, folder: str) -> bool:
        """Have the store copy a file of frozen tensors from a checkpoint that it has."""
        for step, manifest in sorted(self._remote.items(), reverse=True):
            if entry in manifest.frozen.values():
                with suppress(FileNotFoundError):
                    self._storage.copy(f"{self._index.checkpoints[step]}/{entry.file}", f"{folder}/{entry.file}")
                    return True
        return False

    def _upload_file(self, step: int, entry: ManifestEntry, file: BinaryIO, folder: str) -> bool:
        """Returns whether what was read matches its checksum."""
        digest = xxhash.xxh3_64()

        def blocks() -> Iterator[bytes]:
            while block := file.read(_UPLOAD_BLOCK):
                if self.in_a_hurry and self._is_pending_after(step):
                    raise InterruptedError
                digest.update(block)
                yield block
                self._report("progress", entry.file)

        self._storage.upload(f"{folder}/{entry.file}", blocks())
        return digest.hexdigest() == entry.xxh3

    def _is_pending_after(self, step: int) -> bool:
        return any(each > step and each not in self._remote for each in self._store.steps()[-1:])

    def _upload_log_blocks(self) -> dict[str, list[str]]:
        """Upload the blocks that have changed, which for a growing log is the last, and return all files' blocks."""
        logs = dict(self._index.logs)
        for path in (path for pattern in self._log_patterns for path in self._folder.glob(pattern)):
            name = path.relative_to(self._folder).as_posix()
            with suppress(FileNotFoundError), path.open("rb") as file:
                status = path.stat()
                stamp, blocks = self._log_blocks.get(name, (None, logs.get(name, [])))
                if stamp != (status.st_size, status.st_mtime_ns):
                    blocks = list(self._upload_blocks(name, file, blocks))
                self._log_blocks[name], logs[name] = ((status.st_size, status.st_mtime_ns), blocks), blocks
        return logs

    def _upload_blocks(self, name: str, file: BinaryIO, old: list[str]) -> Iterator[str]:
        for number, content in enumerate(iter(lambda: file.read(_LOG_BLOCK), b"")):
            digest = download.block_digest(content)
            if number < len(old) and old[number].endswith(digest):
                yield old[number]
            else:
                block = f"log/{name}.{number:05d}-{self._index.owner[:8]}-{digest}"
                self._storage.write(block, content)
                self._report("progress", name)
                yield block

    def _commit_and_clear(self, **changes: Any) -> None:
        """Commit, and delete what the index no longer names. It is listed first, so none of it is a later owner's."""
        names = [*self._storage.list("checkpoints"), *self._storage.list("log")]
        self.commit(**changes)
        wanted = {*self._index.checkpoints.values(), *(each for blocks in self._index.logs.values() for each in blocks)}
        for name in sorted(names, key=lambda each: not each.endswith(manifests.NAME)):
            if _OWN_FILE.fullmatch(name) and name not in wanted and name.rpartition("/")[0] not in wanted:
                self._storage.delete(name)

    def _list_media(self) -> dict[str, int]:
        found = {}
        for path in (self._folder / download.MEDIA).glob("*/[!.]*"):
            with suppress(FileNotFoundError):
                found[path.relative_to(self._folder).as_posix()] = path.stat().st_mtime_ns
        return found
