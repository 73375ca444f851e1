"""Keeping a second process out of a folder, by a lock on its file `.lock`.

We call `flock` ourselves, because filelock before version 4 leaves the lock with forked workers when their parent is
killed, and takes a file system without locks for a busy one. It serves on Windows, and where `flock` is missing.
"""

import errno
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from dalsegno.errors import Error

NAME = ".lock"
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL)
_descriptors: set[int] = set()


@contextmanager
def hold(folder: Path, describe_holder: Callable[[], str], *, error: type[Error]) -> Iterator[None]:
    """Lock an existing folder, or raise `error`. The operating system frees the lock of a killed process.

    Where `flock` is not implemented at all, the file's existence is the lock, and a kill may leave that behind.
    """
    with ExitStack() as stack:
        try:
            has_flock = _acquire(folder / NAME, stack, timeout=0.25)  # Long enough to outlast a check by `is_held`.
        except _LockFileExists:
            raise error(
                f"{describe_holder()}\nThis file system has no flock, so the lock may be left from a killed job, or "
                f"from a copy. If nothing is running there, delete {folder / NAME}"
            ) from None
        except filelock.Timeout:
            raise error(describe_holder()) from None
        except OSError as cause:
            if cause.errno not in _NO_LOCKS:
                raise
            raise error(
                f"{folder} cannot be locked against a second job: its file system has no flock ({cause.strerror}). Use "
                "a local disk, or have the file system mounted with locks (Lustre's flock option; NFS's lock service)."
            ) from cause
        if not has_flock:
            warnings.warn(
                "flock not supported by this file system, so a lock file stands in, which a kill may leave behind.",
                stacklevel=1,
            )
        yield


def is_held(folder: Path) -> bool:
    """Whether a live process has locked the folder."""
    try:
        with ExitStack() as stack:
            _acquire(folder / NAME, stack, timeout=0)
    except filelock.Timeout:
        return True
    except OSError:  # Another user's folder, or a read-only one.
        pass
    return False


class _LockFileExists(filelock.Timeout):
    """The timeout where the file's existence is the lock."""


if sys.platform == "win32":

    def _acquire(path: Path, stack: ExitStack, timeout: float) -> bool:
        stack.enter_context(filelock.FileLock(path, timeout, thread_local=False))
        return True

else:
    import fcntl

    def _acquire(path: Path, stack: ExitStack, timeout: float) -> bool:
        """Lock until `stack` closes, or raise `filelock.Timeout`. Returns whether the system would free the lock."""
        try:
            descriptor, is_new = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666), True
        except FileExistsError:
            descriptor, is_new = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), False
        _descriptors.add(descriptor)
        stack.callback(_close, descriptor, os.getpid())
        try:
            _flock(descriptor, path, timeout)
        except OSError as cause:
            if cause.errno != errno.ENOSYS:
                raise
            if is_new:
                path.unlink()
            try:
                stack.enter_context(filelock.SoftFileLock(path, timeout, thread_local=False))
            except filelock.Timeout:
                raise _LockFileExists(str(path)) from None
            return False
        stack.callback(_unlock, descriptor, os.getpid())
        return True

    def _flock(descriptor: int, path: Path, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while True:
            try:
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):  # Some file systems say EACCES for a lock that is taken.
                if time.monotonic() >= deadline:
                    raise filelock.Timeout(str(path)) from None
                time.sleep(0.02)

    def _unlock(descriptor: int, owner: int) -> None:
        """Closing would not free the lock while a child that is just starting has a copy of the descriptor."""
        if os.getpid() == owner:
            fcntl.flock(descriptor, fcntl.LOCK_UN)

    def _close(descriptor: int, owner: int) -> None:
        if os.getpid() == owner:
            _descriptors.remove(descriptor)
            os.close(descriptor)

    def _close_inherited() -> None:
        while _descriptors:
            os.close(_descriptors.pop())

    os.register_at_fork(after_in_child=_close_inherited)
