"""Giving a new checkpoint its file of frozen tensors, as a hard link to that of an earlier checkpoint.

A file's name tells its content. A run keeps two copies on the disk, and successive checkpoints take them in turn, so
that damage to one never takes both of the last two checkpoints.
"""

import json
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import xxhash

from dalsegno.checkpoint import manifest as manifests
from dalsegno.checkpoint import tensorfile
from dalsegno.checkpoint.store import CheckpointStore, checksum
from dalsegno.errors import CheckpointError, format_list


class _Copy(NamedTuple):
    """One copy of a file on the disk, and the steps of the checkpoints that share it, newest first."""

    path: Path
    steps: list[int]


def file_name(object_file: str, digests: Mapping[str, str]) -> str:
    """The name of the file for an object's frozen tensors, which have these digests."""
    content = xxhash.xxh3_64_hexdigest(json.dumps(digests, sort_keys=True).encode())
    return f"{object_file.removesuffix(tensorfile.SUFFIX)}.frozen-{content}{tensorfile.SUFFIX}"


def reuse(
    store: CheckpointStore, step: int, target: Path, *, single: bool, warn: Callable[[str], object]
) -> str | None:
    """Make `target` from an intact file of its name in another checkpoint, and return its checksum, if there is one.

    With `single`, one copy on the disk is enough.
    """
    copies = _list_copies(store, step, target.name)
    for copy in [*copies[1:], *copies[:1]]:
        if (digest := _verified_checksum(copy.path)) is None:
            warn(
                f"{copy.path} is damaged, and with it the checkpoints of step {format_list(sorted(copy.steps))}, "
                "which share that file. To repair them all, copy the file of that name from a newer checkpoint over it."
            )
            continue
        # A link to a write-protected file could not be flushed.
        if (single or copy is not copies[0]) and os.access(copy.path, os.W_OK):
            with suppress(OSError, NotImplementedError):  # FAT and many network mounts have no hard links.
                target.hardlink_to(copy.path)
                return digest
        shutil.copyfile(copy.path, target)
        return digest if checksum(target) == digest else None
    return None


def _list_copies(store: CheckpointStore, step: int, name: str) -> list[_Copy]:
    """The copies of a file. The first is that of the checkpoint before `step`."""
    by_inode: dict[int, _Copy] = {}
    for other in sorted(store.steps(), key=lambda each: (each < step, each), reverse=True):
        path = store.find(other) / name
        with suppress(OSError):
            by_inode.setdefault(path.stat().st_ino, _Copy(path, [])).steps.append(other)
    return list(by_inode.values())


def _verified_checksum(path: Path) -> str | None:
    with suppress(OSError, CheckpointError):
        digest = checksum(path)
        if any((each.file, each.xxh3) == (path.name, digest) for each in manifests.read(path.parent).frozen.values()):
            return digest
    return None
