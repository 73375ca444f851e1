"""Folders of files in a format that only a recipe knows: listing them, and checking what can be checked."""

import functools
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dalsegno import files, progress
from dalsegno.data.check_report import CheckReport, DataChecker
from dalsegno.data.clips import Clip, Problem, ScanResult
from dalsegno.data.lists import folders
from dalsegno.data.lists.fields import split_from_folder_name
from dalsegno.errors import DataError, format_list


class FileStats(NamedTuple):
    """A file's length, and a digest of its bytes."""

    seconds: float
    digest: str


def build_checker(suffixes: Sequence[str], seconds: Callable[[Path], float]) -> DataChecker:
    """The checker for files with these endings, which `seconds` opens."""
    endings = [suffix.lower() for suffix in ([suffixes] if isinstance(suffixes, str) else suffixes)]

    def measure(clips: Sequence[Clip], cache: object) -> Iterator[FileStats | Problem]:
        return progress.track_progress((_measure_file(clip, seconds) for clip in clips), len(clips), "Checking")

    scan = functools.partial(scan_files, suffixes=endings, layout=f"{format_list(endings)} files", contents="data")
    return DataChecker(scan=scan, measure=measure, add_problems=_add_problems)


def scan_files(data: Path, columns: str | None, *, suffixes: Sequence[str], layout: str, contents: str) -> ScanResult:
    """Every file with one of these endings in and below a folder. Folders such as `train` and `val` are splits."""
    remedy = f"Name a folder of {format_list(suffixes)} files."
    if not data.exists():
        raise DataError(f"{data} does not exist. {remedy}")
    result, others = ScanResult(layout), Counter[str]()
    for folder, names in folders.walk_folders(data, result) if data.is_dir() else [(data.parent, [data.name])]:
        split = next(filter(None, map(split_from_folder_name, folder.parts[len(data.parts) :])), None)
        for name in names:
            ending = os.path.splitext(name)[1].lower()
            if ending in suffixes:
                result.clips.append(Clip(path=folder / name, split=split))
            else:
                others[ending or name] += 1
    if others:
        counts = (f"{count:,} {ending}" for ending, count in others.most_common())
        result.notes.append(f"Files that are not used: {format_list(counts)}.")
    if not result.clips and not result.problems:
        raise DataError(" ".join([f"{data} holds no {contents}.", *result.notes, remedy]))
    if columns:
        result.notes.append("The column names are not used: this is not a list in columns.")
    return result


def _measure_file(clip: Clip, seconds: Callable[[Path], float]) -> FileStats | Problem:
    try:
        length = float(seconds(clip.path))
        digest = files.digest(clip.path)
    except Exception as error:  # The recipe's reader may fail in any way, and one bad file must not hide the others.
        cause = f"it cannot be read ({str(error).rstrip('.') or type(error).__name__})"
        return Problem.for_clip(clip, "unreadable", "error", cause, "Repair it, or remove it")
    if not 0 < length < math.inf:
        return Problem.for_clip(clip, "empty", "error", f"it lasts {length:g} s", "Repair it, or remove it")
    return FileStats(length, digest)


def _add_problems(report: CheckReport, data: Path) -> None:
    report.formats = {"suffixes": Counter(item.clip.path.suffix.lower() for item in report.items)}
    firsts: dict[str, Clip] = {}
    for clip, stats in report.items:
        first = firsts.setdefault(stats.digest, clip)
        if first is not clip:
            cause = f"it has the same bytes as {first.path}"
            report.problems.append(Problem.for_clip(clip, "duplicate", "warning", cause, "Remove one of the two"))
