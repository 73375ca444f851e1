"""Random access to the members of an uncompressed tar file, through an index. A member's path is `FILE.tar/NAME`.

An index is two lines of JSON: a header, and each member's name, offset and size. That of a tar file which `write` made
lies beside it. Any other's is made on first use, and kept in the user's cache.
"""

import functools
import io
import itertools
import json
import os
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import xxhash

from dalsegno import files
from dalsegno.errors import DataError

SUFFIX = ".tar"
_VERSION = 1


class Member(NamedTuple):
    """A file inside a tar file, and where its bytes are."""

    name: str
    offset: int
    size: int


def write(path: Path, contents: Iterable[tuple[str, bytes]]) -> None:
    """Write a tar file of these names and bytes, and its index."""
    with files.atomic_write(path) as temporary, tarfile.open(temporary, "w") as archive:
        for name, content in contents:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    files.write_text(_own_index(path), _build_index(path))


def split_name(name: str) -> tuple[str, str]:
    """A member's sample key and its extension. As in WebDataset, the key ends at the first dot of the file's name."""
    folder, slash, file = name.rpartition("/")
    stem, _, extension = file.partition(".")
    return folder + slash + stem, extension


def group_samples(members: Iterable[Member]) -> Iterator[list[Member]]:
    """The runs of members that share a key."""
    return (list(run) for _, run in itertools.groupby(members, lambda member: split_name(member.name)[0]))


def count_samples(path: Path) -> int:
    """The number of samples in a tar file."""
    return int(_read_index(path, with_members=False)[0]["samples"])


def list_members(path: Path) -> list[Member]:
    """The files in a tar file, in its order, without hidden ones such as those that macOS adds."""
    return _read_index(path, with_members=True)[1]


def read_members(path: Path, members: Iterable[Member]) -> list[bytes]:
    """The bytes of these members."""
    contents = []
    with path.open("rb") as file:
        for member in members:
            file.seek(member.offset)
            contents.append(file.read(member.size))
            if len(contents[-1]) != member.size:
                raise DataError(f"{path} is cut short, in {member.name}. Copy it again.")
    return contents


def containing_file(path: Path) -> Path:
    """The tar file that `path` lies in, or else `path` itself."""
    return path.parent if path.parent.suffix == SUFFIX and os.path.isfile(path.parent) else path


def open_member(path: Path) -> BinaryIO | None:
    """The bytes of `FILE.tar/NAME` as a file in memory, or `None` if there is no such member."""
    archive = containing_file(path)
    if archive == path:
        return None
    member = _members_by_name(archive, archive.stat().st_mtime_ns).get(path.name)
    return io.BytesIO(read_members(archive, [member])[0]) if member else None


@functools.cache
def _members_by_name(path: Path, modified: int) -> dict[str, Member]:
    """`modified` is only part of the cache's key."""
    return {member.name: member for member in list_members(path)}


def _own_index(path: Path) -> Path:
    return path.with_name(f"{path.name}.index")


def _read_index(path: Path, *, with_members: bool) -> tuple[dict[str, Any], list[Member]]:
    def parse(lines: Iterator[str]) -> tuple[dict[str, Any], list[Member]]:
        header = json.loads(next(lines))
        if header["version"] != _VERSION:
            raise ValueError
        if header["bytes"] != status.st_size:
            raise DataError(f"{path} has {status.st_size:,} bytes in place of {header['bytes']:,}. Copy it again.")
        return header, list(map(Member._make, json.loads(next(lines)))) if with_members else []

    try:
        status = path.stat()
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}. Correct the path.") from error
    key = os.fsencode(f"{files.real_path(path)}|{status.st_size}|{status.st_mtime_ns}")
    cached = files.cache_folder() / f"tar-indexes-{_VERSION}" / xxhash.xxh3_128_hexdigest(key)
    for index in (_own_index(path), cached):
        with suppress(OSError, ValueError, KeyError, TypeError, StopIteration), index.open(encoding="ascii") as file:
            return parse(file)
    text = _build_index(path)
    with suppress(OSError):  # Without a cache, the tar file is scanned each time.
        cached.parent.mkdir(parents=True, exist_ok=True)
        with files.atomic_write(cached, durable=False, concurrent=True) as temporary:
            temporary.write_text(text, encoding="ascii")
    return parse(iter(text.splitlines()))


def _build_index(path: Path) -> str:
    members = []
    try:
        with tarfile.open(path, "r:") as archive:
            for info in archive:
                if info.isdir() or info.name.rpartition("/")[2].startswith("."):
                    continue
                if not info.isreg() or info.issparse():
                    raise DataError(
                        f"{info.name} in {path} is a link or a sparse file. Pack it again with plain files, as "
                        "tar --dereference --hard-dereference does."
                    )
                members.append(Member(info.name, info.offset_data, info.size))
            if path.stat().st_size < archive.offset + tarfile.BLOCKSIZE:
                raise tarfile.ReadError("its end is missing")
    except (tarfile.TarError, OSError) as error:
        raise DataError(
            f"{path} cannot be read as a plain tar file ({error}). Decompress it if it is compressed, or copy it again."
        ) from error
    header = {"version": _VERSION, "bytes": path.stat().st_size, "samples": sum(1 for _ in group_samples(members))}
    return f"{json.dumps(header)}\n{json.dumps(members, separators=(',', ':'))}\n"
