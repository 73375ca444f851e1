"""Trying, in a temporary folder, each operation that a run relies on."""

import mmap
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import psutil

from dalsegno import files, locks
from dalsegno.errors import Error
from dalsegno.tools.doctor.problem import Problem

_LOW_SPACE = 2**30
_REPLACEMENTS = 50
_ELSEWHERE = "Keep runs on a local disk. If this is a mounted bucket, give its URL to --mirror."
# It ends as a killed job does, without releasing the lock.
_LOCK_HOLDER = """
import os, pathlib, sys
from dalsegno import errors, locks
with locks.hold(pathlib.Path(sys.argv[1]), str, error=errors.Error):
    print("held", flush=True)
    sys.stdin.read()
    os._exit(0)
"""


def check_folder(folder: Path) -> tuple[dict[str, Any], list[Problem]]:
    """Probe the file system of `folder`, which need not exist yet. Nothing is left behind."""
    real = files.real_path(folder)
    existing = next(each for each in (real, *real.parents) if os.path.lexists(each))
    facts: dict[str, Any] = {"path": str(real), "file_system": _find_file_system(existing), "free": None, "probes": {}}
    problems = []
    try:
        facts["free"] = shutil.disk_usage(existing).free
        problems += _check_disk(facts["file_system"], facts["free"])
        with tempfile.TemporaryDirectory(prefix=".dalsegno-doctor-", dir=existing) as temporary:
            for probe in _PROBES:
                (scratch := Path(temporary, probe.name)).mkdir()
                try:
                    probe.run(scratch)
                    facts["probes"][probe.name] = True
                except (OSError, Error, NotImplementedError, UnicodeError) as error:
                    facts["probes"][probe.name] = False
                    cause = str(getattr(error, "strerror", None) or error).replace(str(scratch), str(existing))
                    message = f"{probe.meaning}: {cause.removesuffix('.')}."
                    problems.append(Problem(probe.severity, probe.name, message, probe.remedy))
    except OSError as error:
        message = f"No folder can be made and removed in {existing}: {error.strerror or error}."
        problems.append(Problem("error", "not-writable", message, "Name a folder that you may write to."))
    return facts, problems


def _find_file_system(path: Path) -> str | None:
    mounts = [each for each in psutil.disk_partitions(all=True) if path.is_relative_to(each.mountpoint)]
    # Of two mounts at one place, the later hides the earlier.
    return str(max(reversed(mounts), key=lambda each: len(each.mountpoint)).fstype) if mounts else None


def _check_disk(file_system: str | None, free: int) -> list[Problem]:
    problems, kind = [], (file_system or "").lower()
    if free < _LOW_SPACE:
        message = f"The disk has only {files.format_size(free)} free, and a run keeps several checkpoints."
        problems.append(Problem("warning", "low-space", message, "Free some space, or keep runs on another disk."))
    if kind in ("tmpfs", "ramfs"):
        message = f"The folder is in memory ({kind}), so a restart of the machine loses its runs."
        problems.append(Problem("warning", "in-memory", message, "Keep runs on a disk, or add --mirror with one."))
    if kind in ("vfat", "msdos", "fat", "fat32"):
        message = "FAT holds no file of 4 GiB or more, which a large model's checkpoint has."
        problems.append(Problem("warning", "file-size", message, "Keep large models' runs on another disk."))
    return problems


def _probe_write(folder: Path) -> None:
    data = os.urandom(2**20)
    (folder / "file").write_bytes(data)
    if (folder / "file").read_bytes() != data:
        raise Error("it reads back differently")


def _probe_fsync(folder: Path) -> None:
    (folder / "file").write_bytes(b"data")
    files.fsync(folder / "file")
    files.fsync(folder)


def _probe_replace(folder: Path) -> None:
    """Another thread looks on, and must always find one of the two whole files."""
    target, draft, sizes, done = folder / "file", folder / "draft", set(), threading.Event()

    def watch() -> None:
        while not done.is_set():
            try:
                sizes.add(target.stat().st_size)
            except FileNotFoundError:
                sizes.add(0)
            except OSError:  # Windows refuses a look at a file that is being replaced.
                pass

    def replace(size: int) -> None:
        draft.write_bytes(bytes(size))
        os.replace(draft, target)

    target.write_bytes(bytes(1000))
    replace(2000)
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        for index in range(_REPLACEMENTS):
            with suppress(PermissionError):  # And the replacement of one that is being looked at.
                replace(2000 if index % 2 else 1000)
    finally:
        done.set()
        watcher.join()
    if sizes - {1000, 2000}:
        raise Error("it was missing or incomplete for a moment")


def _probe_rename(folder: Path) -> None:
    (folder / "draft").mkdir()
    (folder / "draft/file").write_bytes(b"data")
    (folder / "draft").rename(folder / "final")
    if (folder / "draft").exists() or (folder / "final/file").read_bytes() != b"data":
        raise Error("the old name is still there, or the contents have changed")


def _probe_lock(folder: Path) -> None:
    command, pipe = [sys.executable, "-P", "-c", _LOCK_HOLDER, str(folder)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as holder:
        assert holder.stdout
        was_taken = holder.stdout.readline().strip() == b"held"
        was_seen = was_taken and locks.is_held(folder)
        errors = holder.communicate()[1].decode(errors="replace")
    if not was_taken:
        raise Error(errors.strip().rpartition("\n")[2].partition(": ")[2].partition(". Use ")[0])
    if not was_seen:
        raise Error("a second process could take it too")
    deadline = time.monotonic() + 2  # Windows frees a dead process's locks a little later.
    while locks.is_held(folder):
        if time.monotonic() > deadline:
            raise Error("it stays after its process has died, so a killed run would not resume by itself")
        time.sleep(0.05)


def _probe_mmap(folder: Path) -> None:
    (folder / "file").write_bytes(b"data")
    with (folder / "file").open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
        if view[:] != b"data":
            raise Error("it reads back differently")


def _probe_hard_link(folder: Path) -> None:
    (folder / "file").write_bytes(b"data")
    (folder / "link").hardlink_to(folder / "file")
    if not (folder / "link").samefile(folder / "file"):
        raise Error("the link is a copy")


def _probe_names(folder: Path) -> None:
    (folder / "录音 1").write_bytes(b"")
    if os.listdir(folder) != ["录音 1"]:
        raise Error("it is listed under another name")


def _probe_long_path(folder: Path) -> None:
    deep = folder / ("a" * 100) / ("b" * 100) / ("c" * 100)
    deep.mkdir(parents=True)


class _Probe(NamedTuple):
    name: str
    run: Callable[[Path], None]
    severity: Literal["error", "warning"]
    meaning: str
    remedy: str


_PROBES = (
    _Probe("write", _probe_write, "error", "A file cannot be written", "Check the free space and your quota."),
    _Probe("fsync", _probe_fsync, "error", "A checkpoint cannot be flushed to the disk", _ELSEWHERE),
    _Probe("atomic-replace", _probe_replace, "error", "A file cannot be replaced atomically", _ELSEWHERE),
    _Probe("rename-folder", _probe_rename, "error", "A finished checkpoint's folder cannot be renamed", _ELSEWHERE),
    _Probe(
        "lock",
        _probe_lock,
        "error",
        "The lock that keeps a second job out of a run does not work",
        "Keep runs on a local disk, or have this one mounted with locks (Lustre's flock option; NFS's lock service).",
    ),
    _Probe("mmap", _probe_mmap, "error", "A checkpoint cannot be mapped into memory", _ELSEWHERE),
    _Probe(
        "hard-link",
        _probe_hard_link,
        "warning",
        "Each checkpoint will hold its own copy of any frozen weights, since hard links do not work",
        "To fine-tune a large model, keep the run on another disk, or lower keep.last.",
    ),
    _Probe(
        "unicode-name",
        _probe_names,
        "warning",
        "A file cannot have a Chinese name",
        "Set PYTHONUTF8=1, or give folders and logged values ASCII names.",
    ),
    _Probe(
        "long-path",
        _probe_long_path,
        "warning",
        "A path of over 260 characters does not work",
        "Keep runs near the top of the drive. On Windows, you can also set LongPathsEnabled in the registry.",
    ),
)
