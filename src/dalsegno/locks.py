"""Keeping a second process out of a folder, by a lock on its file `.lock`."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from dalsegno.errors import Error

NAME = ".lock"
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL)


@contextmanager
def hold(folder: Path, describe_holder: Callable[[], str], *, error: type[Error]) -> Iterator[None]:
    """Lock an existing folder, or raise `error`. The operating system frees the lock of a killed process.

    Where `flock` is not implemented at all, the file's existence is the lock, and a kill may leave that behind.
    """
    lock = filelock.FileLock(folder / NAME, thread_local=False)
    try:
        lock.acquire(timeout=0.25)  # Long enough to outlast a check by `is_held`.
    except filelock.Timeout:
        message = describe_holder()
        if _lacks_flock(folder):
            message += (
                "\nThis file system has no flock, so the lock may be left from a killed job, or from a copy. If "
                f"nothing is running there, delete {folder / NAME}"
            )
        raise error(message) from None
    except OSError as cause:
        if cause.errno not in _NO_LOCKS:
            raise
        raise error(
            f"{folder} cannot be locked against a second job: its file system has no flock ({cause.strerror}). Use "
            "a local disk, or have the file system mounted with locks (Lustre's flock option; NFS's lock service)."
        ) from cause
    try:
        yield
    finally:
        lock.release()


def is_held(folder: Path) -> bool:
    """Whether a live process has locked the folder."""
    try:
        with filelock.FileLock(folder / NAME, timeout=0):
            return False
    except filelock.Timeout:
        return True
    except OSError:  # Another user's folder, or a read-only one.
        return False


def _lacks_flock(folder: Path) -> bool:
    try:
        with filelock.FileLock(folder / NAME, timeout=0, fallback_to_soft=False):
            return False
    except OSError as cause:
        return cause.errno in _NO_LOCKS
