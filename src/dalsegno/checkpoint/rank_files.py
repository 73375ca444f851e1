"""One rank's share of a save: copying its states, and writing those files of a checkpoint that are its own."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from dalsegno.checkpoint import direct_file, finite, frozen_files, tensorfile
from dalsegno.checkpoint.frozen import FrozenTensors
from dalsegno.checkpoint.fsync_thread import FsyncThread
from dalsegno.checkpoint.manifest import ManifestEntry, name_for_rank
from dalsegno.checkpoint.serialization import EncodedState
from dalsegno.checkpoint.snapshots import SnapshotBuffers
from dalsegno.checkpoint.store import CheckpointStore, checksum
from dalsegno.parallel import cpu_count

Digests = dict[str, dict[str, str]]  # By object, as `tensorfile.hash_state` gives them.

_SCAN_AT_ONCE_BYTES = 2**25  # Less than this is scanned in a few milliseconds.


class ObjectState(NamedTuple):
    """One tracked object's state, ready to save.

    Attributes:
        tolerated: It gives the non-finite values that a tensor may hold.
        frozen: The keys of the parameters that require no gradient.
    """

    entry: ManifestEntry
    state: EncodedState
    tolerated: Callable[[str], frozenset[str]]
    frozen: Collection[str] = ()


class WrittenFiles(NamedTuple):
    """What a rank reports to the primary. `edited` names the frozen tensors whose saved values are unknown."""

    files: dict[str, ManifestEntry]
    frozen: dict[str, ManifestEntry]
    edited: list[str]
    warnings: list[str]
    non_finite: list[str]
    error: OSError | None = None


class RankFiles:
    """The writer of one rank's files. `snapshot` runs on the loop's thread, and then the rest, in order, on another."""

    def __init__(self, store: CheckpointStore, rank: int, *, single_copy: bool) -> None:
        """With `single_copy`, frozen tensors are on the disk once, and not twice."""
        self._store, self._rank, self._single_copy = store, rank, single_copy
        self._buffers = SnapshotBuffers()
        self._frozen: dict[str, FrozenTensors] = {}
        self._copies: dict[str, ObjectState] = {}
        self._edited: list[str] = []
        self._direct_files: dict[str, direct_file.DirectFile] = {}
        self._found_finite: set[str] = set()
        self._warned: set[str] = set()

    def snapshot(self, objects: Mapping[str, ObjectState], *, may_postpone: bool) -> None:
        """Copy every tensor that is not known to be on the disk already."""
        self._frozen = {name: self._frozen.get(name) or FrozenTensors() for name in objects}
        live: dict[tuple[str, str], Tensor] = {}
        for name, item in objects.items():
            unchanged = self._frozen[name].find_unchanged(item.state.tensors, may_postpone=may_postpone)
            live |= {(name, key): tensor for key, tensor in item.state.tensors.items() if key not in unchanged}
        self._copies = {name: item._replace(state=EncodedState(item.state.tree, {})) for name, item in objects.items()}
        self._direct_files = {}
        buffers = self._buffers.take(live)
        for name, key in live:
            self._copies[name].state.tensors[key] = buffers[name, key]
        # A loop that computes on every core would lose twice as much to a scan beside it as it does by waiting.
        if 1 < cpu_count() <= torch.get_num_threads() and not self._rank and all(each.is_cpu for each in live.values()):
            large = [name for name, each in self._buffers.buffers.items() if each.memory.nbytes >= _SCAN_AT_ONCE_BYTES]
            files = (self._as_direct_file(name, self._copies[name].state.tensors) for name in large)
            direct_file.scan_together([file for file in files if file])

    def examine(self, *, with_digests: bool) -> Digests:
        """Settle which tensors are frozen. Returns the digests by which ranks compare their states, if asked."""
        self._edited = [f"{name}.{key}" for name, frozen in self._frozen.items() for key in frozen.find_edited()]
        digests: Digests = {}
        for name, item in self._copies.items():
            frozen = self._frozen[name]
            digests[name] = frozen.digests | tensorfile.hash_state(item.state) if with_digests else {}
            if not self._edited:
                frozen.update(item.state.tensors, digests[name], item.frozen)
        return digests

    def write(self, step: int, draft: Path, own: Digests, primary: Digests, fsync_thread: FsyncThread) -> WrittenFiles:
        """Write all on the primary rank, and on any other what differs from the primary's."""
        result = WrittenFiles({}, {}, self._edited, [], [])
        self._found_finite = set()
        if self._edited:
            return result
        paths, direct_files = {}, {}
        try:
            draft.mkdir(exist_ok=True)  # It exists, but a network file system may still remember otherwise.
            for name, item in self._copies.items():
                frozen = self._frozen[name].digests
                keys = {"", *item.state.tensors, *frozen}
                if self._rank:
                    keys = {key for key in keys if primary.get(name, {}).get(key) != own[name][key]}
                if not keys:
                    continue
                tensors = {key: each for key, each in item.state.tensors.items() if key in keys and key not in frozen}
                paths[name] = draft / name_for_rank(item.entry.file, self._rank)
                if direct := self._as_direct_file(name, tensors.keys()):
                    direct_files[name] = direct
                    fsync_thread.add(paths[name], direct.write)
                else:
                    tensorfile.write(paths[name], EncodedState(item.state.tree, tensors))
                    fsync_thread.add(paths[name])
                if digests := {key: digest for key, digest in frozen.items() if key in keys}:
                    self._write_frozen(
                        step, name, draft / frozen_files.file_name(paths[name].name, digests), digests, result
                    )
            for name, path in paths.items():
                if direct := direct_files.get(name):
                    size, (digest, is_finite) = direct.size, direct.scan()
                    if is_finite:
                        self._found_finite.add(name)
                else:
                    size, digest = path.stat().st_size, checksum(path)
                result.files[name_for_rank(name, self._rank)] = self._describe(name, path, size, digest)
        except OSError as error:
            return result._replace(error=error)
        return result

    def find_non_finite(self) -> list[str]:
        """A description of each copied tensor that holds values which it may not."""
        return [
            f"{name}.{key} holds {' and '.join(sorted(kinds))}"
            for name, item in self._copies.items()
            if name not in self._found_finite
            for key, tensor in item.state.tensors.items()
            if (kinds := finite.non_finite_kinds(tensor) - item.tolerated(key))
        ]

    def release(self) -> int:
        """Let go of the loop's own tensors, and return the bytes that were copied."""
        for frozen in self._frozen.values():
            frozen.skipped = {}
        copies, self._copies, self._direct_files = self._copies, {}, {}
        return sum(tensor.nbytes for item in copies.values() for tensor in item.state.tensors.values())

    def _as_direct_file(self, name: str, keys: Collection[str]) -> direct_file.DirectFile | None:
        """The object's file, if it is large and has all of its buffer: no part is frozen, or left to another rank."""
        buffer = self._buffers.buffers.get(name)
        if buffer is None or buffer.memory.nbytes < direct_file.MIN_BYTES or len(keys) < len(buffer.tensors):
            return None
        if name not in self._direct_files:
            self._direct_files[name] = direct_file.DirectFile(self._copies[name].state.tree, buffer)
        file = self._direct_files[name]
        return file if len(file.header) <= direct_file.MAX_HEADER_BYTES else None

    def _write_frozen(self, step: int, name: str, path: Path, keys: Collection[str], result: WrittenFiles) -> None:
        def warn_once(message: str) -> None:
            if message not in self._warned:
                self._warned.add(message)
                result.warnings.append(message)

        digest = frozen_files.reuse(self._store, step, path, single=self._single_copy, warn=warn_once)
        if digest is None:
            frozen = self._frozen[name]
            copies = frozen.copy_skipped(keys) if frozen.skipped else self._copies[name].state.tensors
            if copies is None:
                result.edited.append(name)
                return
            tensorfile.write(path, EncodedState(None, {key: copies[key] for key in keys}))
            digest = checksum(path)
        result.frozen[name_for_rank(name, self._rank)] = self._describe(name, path, path.stat().st_size, digest)

    def _describe(self, name: str, path: Path, size: int, digest: str) -> ManifestEntry:
        entry = self._copies[name].entry
        return dataclasses.replace(entry, rank=self._rank, file=path.name, bytes=size, xxh3=digest)
