"""Reading users' text files, writing files atomically, and file names and sizes."""

import errno
import hashlib
import itertools
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from dalsegno import held_files
from dalsegno.errors import ConfigError, Error, FileInUse, require_int

StrPath = str | os.PathLike[str]

OUTPUT_RECORD = ".dalsegno-outputs"

# Plain ASCII is valid text in these too, with another meaning.
_ASCII_LOOKALIKES = ("utf-7", "hz")
_COMMON_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "gb18030", "cp932")
# A scheme has two letters or more, unlike a drive. fsspec chains schemes with `::`.
_URL = re.compile(r"(?:[a-z][a-z0-9+.-]+::)*[a-z][a-z0-9+.-]+:(?:[/\\]+|$)", re.IGNORECASE)
_URL_IN_PATH = re.compile(r"[/\\](?:s3a?|gc?s|az|abfss?|oss|hdfs|hf|https?|s?ftp):(?:[/\\]+|$)", re.IGNORECASE)
_SYSTEM_FILES = {".ds_store", "thumbs.db", "desktop.ini", ".ipynb_checkpoints", "lost+found", "__macosx"}


def is_system_file(name: str) -> bool:
    """Whether this entry is the bookkeeping of an operating system, a notebook or dalsegno, and no person's file."""
    return name.lower() in _SYSTEM_FILES or name == OUTPUT_RECORD or name.startswith(("._", ".nfs"))


def read_text(path: Path, *, max_bytes: int, error: type[Error]) -> str:
    """The text of a user's file in whatever encoding it was saved, with `\\n` line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as cause:
        raise error(f"{path}: {cause.strerror}. Check the path.") from cause
    if len(data) > max_bytes:
        raise error(f"{path} is over the limit of {format_size(max_bytes)}. Check that it is the right file.")
    return decode_text(data, path, error=error)


def decode_text(data: bytes, source: StrPath, *, error: type[Error]) -> str:
    """As `read_text`, for bytes that came from `source`."""
    import chardet

    encodings = _COMMON_ENCODINGS if len(data) < 1000 else None  # A sentence is too little to tell rare ones apart.
    try:
        found = chardet.detect(
            data, max_bytes=max(len(data), 1), include_encodings=encodings, exclude_encodings=_ASCII_LOOKALIKES
        )
        text = data.decode(found["encoding"] or "utf-8")
    except UnicodeError as cause:
        raise error(f"{source} is not text. Check that it is the right file, and save it as UTF-8.") from cause
    return text.replace("\r\n", "\n").replace("\r", "\n")


def real_path(path: StrPath) -> Path:
    """The absolute path with links followed. Unlike `Path.resolve`, it does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def refuse_url(path: StrPath) -> None:
    """Raise if a place to write to is a URL, also one whose slashes `Path` has collapsed, or that was made absolute."""
    text = os.fspath(path)
    if match := _URL.match(text) or _URL_IN_PATH.search(text):
        local = os.path.abspath(text)
        if match.start() and os.path.isdir(text[: match.end()]):
            return
        url = re.sub(r":[/\\]*(?=[^:]*$)", "://", match[0].lstrip("/\\")) + text[match.end() :].replace("\\", "/")
        raise ConfigError(
            f"{url} is a URL, and dalsegno writes only to a file system. Name a local path. For a run, give the URL "
            "as mirror= (--mirror); anything else you can copy with a sync tool, such as rclone or aws s3 sync."
            + (f" What was written to this URL earlier is on the local disk: {local}" if os.path.exists(local) else "")
        )


def cache_folder() -> Path:
    """Where to keep what is learnt about the user's data, which may be read-only and is not ours."""
    return Path(os.environ.get("DALSEGNO_CACHE") or "~/.cache/dalsegno").expanduser()


def make_folder(folder: Path) -> None:
    """Create a folder that the user has named, with its parents, unless it exists. A URL is refused."""
    refuse_url(folder)
    folder.mkdir(parents=True, exist_ok=True)


def digest(path: Path) -> str:
    """A hash of a file's bytes."""
    state = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(2**20):
            state.update(block)
    return state.hexdigest()


def fsync(path: Path) -> None:
    """Flush a file's contents, or a folder's entries, to the disk."""
    is_folder = path.is_dir()
    if is_folder and os.name == "nt":
        return  # Windows cannot open a folder; NTFS journals renames itself.
    descriptor = held_files.retry(lambda: os.open(path, os.O_RDONLY if is_folder else os.O_RDWR), path)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network and FUSE file systems have no such operation for folders.
        if not is_folder or error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise
    finally:
        os.close(descriptor)


def temp_path(path: Path) -> Path:
    """Where `atomic_write` writes before it replaces `path`."""
    return path.with_name(f".{path.name}.partial")


@contextmanager
def atomic_write(path: Path, *, durable: bool = True, concurrent: bool = False) -> Iterator[Path]:
    """Yield a name to write to; it takes the place of `path` once the block has succeeded.

    `concurrent` is for a file that another process may be replacing at the same time.
    """
    temporary = temp_path(path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}") if concurrent else path)
    try:
        yield temporary
        if durable:
            fsync(temporary)
        held_files.replace(temporary, path)
    finally:
        with suppress(FileInUse):  # It would hide the error that matters.
            held_files.delete(temporary)
    if durable:
        fsync(path.parent)


def write_text(path: Path, text: str) -> None:
    """Replace a file with UTF-8 text, atomically and durably. One that is in use may stay if it has that text."""
    content = text.encode("utf-8", "backslashreplace")
    try:
        with atomic_write(path) as temporary:
            temporary.write_bytes(content)
    except FileInUse:
        if not os.access(path, os.R_OK) or path.read_bytes() != content:
            raise


def format_size(count: float) -> str:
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


def unique_path(path: Path) -> Path:
    """`path`, or the first of `path-2`, `path-3`, ... that does not exist."""
    others = (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([path], others) if not os.path.lexists(name))


def natural_order(name: str) -> list[str | int]:
    """A key that sorts `run-9` before `run-10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,100})", name))]


def common_prefix(paths: Iterable[Sequence[str]]) -> list[str]:
    """The leading parts that all these paths have in common."""
    columns = itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
    return [parts[0] for parts in columns]


def parse_size(size: int | str, name: str) -> int:
    """Bytes in a number, or in text such as `500MB` or `1 GiB`. `name` is the argument's, for the error."""
    if not isinstance(size, str):
        return require_int(size, name)
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt]?)(i?)b?", size.strip().lower())):
        raise ConfigError(f"{name} must be a size such as '500MB' or '2GiB', not {size!r}.")
    return require_int(int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")), name)
