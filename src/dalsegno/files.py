"""Reading users' text files, and writing files so that a crash leaves the old or the new one."""

import errno
import hashlib
import itertools
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from dalsegno.errors import ConfigError, Error, whole_number

StrPath = str | os.PathLike[str]

_COMMON_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "gb18030", "cp932")
_LITTER = {".ds_store", "thumbs.db", "desktop.ini", ".ipynb_checkpoints", "lost+found", "__macosx"}


def is_litter(name: str) -> bool:
    """Whether an operating system or a notebook made this entry, not a person."""
    return name.lower() in _LITTER or name.startswith(("._", ".nfs"))


def read_text(path: Path, *, max_bytes: int, error: type[Error]) -> str:
    """The text of a user's file in whatever encoding it was saved, with `\\n` line ends."""
    import chardet

    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as cause:
        raise error(f"{path}: {cause.strerror}. Check the path.") from cause
    if len(data) > max_bytes:
        raise error(f"{path} is over the limit of {size_text(max_bytes)}. Check that it is the right file.")
    likely = _COMMON_ENCODINGS if len(data) < 1000 else None  # A sentence is too little to tell rare ones apart.
    try:
        text = data.decode(chardet.detect(data, max_bytes=max_bytes, include_encodings=likely)["encoding"] or "utf-8")
    except UnicodeError as cause:
        raise error(f"{path} is not text. Check that it is the right file, and save it as UTF-8.") from cause
    return text.replace("\r\n", "\n").replace("\r", "\n")


def sync(path: Path) -> None:
    """Flush a file's contents, or a folder's entries, to the disk."""
    is_folder = path.is_dir()
    if is_folder and os.name == "nt":
        return  # Windows cannot open a folder; NTFS journals renames itself.
    descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network and FUSE file systems have no such operation for folders.
        if not is_folder or error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise
    finally:
        os.close(descriptor)


def draft_of(path: Path) -> Path:
    """Where `replacing` writes before it replaces `path`."""
    return path.with_name(f".{path.name}.partial")


@contextmanager
def replacing(path: Path, *, durable: bool = True, contested: bool = False) -> Iterator[Path]:
    """Yield a name to write to; it takes the place of `path` once the block has succeeded.

    `contested` is for a file that another process may be replacing at the same time.
    """
    draft = draft_of(path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}") if contested else path)
    try:
        yield draft
        if durable:
            sync(draft)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    if durable:
        sync(path.parent)


def write_text(path: Path, text: str) -> None:
    """Replace a file with UTF-8 text, atomically and durably."""
    with replacing(path) as draft:
        draft.write_bytes(text.encode("utf-8", "backslashreplace"))


def size_text(count: float) -> str:
    """A number of bytes for people: `512 B`, `4.0 MiB`."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def safe_name(name: str) -> str:
    """`name` as one file name that is valid on every system. Names that had to change stay distinct."""
    safe = re.sub(r"[^\w-]", "_", name)[:60]
    if safe == name and not re.fullmatch(r"|con|prn|aux|nul|(com|lpt)\d", name.lower()):
        return name
    return f"{safe}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"


def unused(path: Path) -> Path:
    """`path`, or the first of `path-2`, `path-3`, ... that does not exist."""
    others = (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([path], others) if not os.path.lexists(name))


def shared_start(paths: Iterable[Sequence[str]]) -> list[str]:
    """The leading parts that all these paths have in common."""
    columns = itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
    return [parts[0] for parts in columns]


def size_from(size: int | str, name: str) -> int:
    """Bytes in a number, or in text such as `500MB` or `1 GiB`. `name` is the argument's, for the error."""
    if not isinstance(size, str):
        return whole_number(size, name)
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt]?)(i?)b?", size.strip().lower())):
        raise ConfigError(f"{name} must be a size such as '500MB' or '2GiB', not {size!r}.")
    return whole_number(int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")), name)
