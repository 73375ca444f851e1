"""The one rule for a command's output files: what dalsegno did not write is never lost.

A command records a digest of each output in a hidden file beside it. A file that matches its record is replaced
quietly. Any other file is the user's, also an output that has been edited since. If `--out` names it, it is kept under
another name; if it merely lies in a folder that `--out` names, the command refuses.
"""

import json
import os
import shutil
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dalsegno import files, held_files
from dalsegno.errors import DataError, format_list

_VERSION = 1

_protected: set[Path] = set()


def record_outputs(paths: Iterable[Path]) -> None:
    """Note that these files, as they are now, are dalsegno's own."""
    for path in paths:
        # Without its record, a file only counts as the user's.
        with suppress(OSError):
            line = json.dumps({"version": _VERSION, "name": path.name, "xxh3_128": files.digest(path)})
            with (path.parent / files.OUTPUT_RECORD).open("a", encoding="ascii") as record:
                record.write(f"{line}\n")


def find_user_files(paths: Iterable[Path]) -> list[Path]:
    """Those of the paths at which a file stands that is not a recorded output."""
    by_folder = defaultdict(list)
    for path in paths:
        if os.path.isfile(path):
            by_folder[path.parent].append(path)
    found = []
    for folder, existing in by_folder.items():
        recorded = _read_record(folder)
        found += [path for path in existing if not recorded or files.digest(path) not in recorded]
    return found


def refuse_user_files(paths: Iterable[Path]) -> None:
    """Raise if writing to these paths, which the user has not named one by one, would replace a file of theirs."""
    if found := find_user_files(paths):
        raise DataError(
            f"This would replace files that dalsegno did not write, or that were changed since: "
            f"{format_list(found, limit=5)}. Nothing was written. Choose another folder for --out, or move them away."
        )


@contextmanager
def keep_user_file(path: Path, is_own: Callable[[Path], bool] | None = None) -> Iterator[None]:
    """Around writing to a path that the user has named: a file of theirs that is replaced stays as `NAME.bak`.

    Args:
        is_own: For a format that shows by itself who wrote it. By default the folder's record tells.
    """
    if path in _protected or not os.path.isfile(path) or (is_own(path) if is_own else not find_user_files([path])):
        yield
        return
    # A copy made beforehand survives a kill, and any way of writing.
    backup = files.unique_path(path.with_name(f"{path.name}.bak"))
    with files.atomic_write(backup) as copy:
        shutil.copyfile(path, copy)
    with suppress(OSError):  # Some file systems have no modes or times.
        shutil.copystat(path, backup)
    _protected.add(path)
    try:
        yield
    finally:
        _protected.discard(path)
        if os.path.isfile(path) and files.digest(path) == files.digest(backup):
            backup.chmod(0o600)  # Windows deletes no read-only file.
            held_files.delete(backup)
        else:
            warnings.warn(
                f"{path} held a file that dalsegno did not write, or that was changed since. "
                f"That file is kept as {backup.name}.",
                stacklevel=3,
            )


def _read_record(folder: Path) -> set[str]:
    """The digests of the outputs in a folder."""
    digests = set()
    with suppress(OSError):
        for line in (folder / files.OUTPUT_RECORD).read_bytes().splitlines():
            with suppress(ValueError, KeyError, TypeError, RecursionError):  # A kill may have torn a line.
                digests.add(json.loads(line)["xxh3_128"])
    return digests
