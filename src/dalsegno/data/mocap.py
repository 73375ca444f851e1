"""Folders of motion capture: listing, measuring and checking their BVH files.

`dalsegno.motion` is imported where it is used, so that checking audio does not wait for SciPy.
"""

import os
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xxhash

from dalsegno import progress
from dalsegno.audio.decoding import SUFFIXES
from dalsegno.data import file_checks
from dalsegno.data.check_report import CheckedClip, CheckReport, DataChecker, Requirements, format_count
from dalsegno.data.clips import Clip, Problem, ScanResult
from dalsegno.data.lists import folders
from dalsegno.errors import DataError, format_list

if TYPE_CHECKING:
    from dalsegno.motion import Animation, Skeleton

SET_FRAME_TIME = "Set 'Frame Time:' to the seconds between frames"
_SUFFIX = ".bvh"
_RATES = (5, 1000)
_SHORT_SECONDS = 0.5
_FASTEST = 7.0  # Heights a second, which is a sprinter's best.
_OTHER_UNIT = 1.6
_UNITS = {
    2.54: "inches and centimetres",
    10: "centimetres and millimetres",
    100: "metres and centimetres",
    1000: "metres and millimetres",
}


class MocapStats(NamedTuple):
    """The statistics of a BVH file. `jumps` are frames, counted from 1, and `speed` is in heights a second."""

    skeleton: "Skeleton"
    frame_rate: float
    frames: int
    declared_frames: int
    up: str
    t_pose: bool
    jumps: list[int]
    speed: float
    in_place: bool
    digest: str

    @property
    def seconds(self) -> float:
        """The length."""
        return self.frames / self.frame_rate


def is_motion(data: Path) -> bool:
    """Whether this is a BVH file, or a folder with some and with no audio."""
    found = False
    for _, names in folders.walk_folders(data, ScanResult("")) if data.is_dir() else [(data, [data.name])]:
        endings = {os.path.splitext(name)[1].lower() for name in names}
        if not endings.isdisjoint(SUFFIXES):
            return False
        found |= _SUFFIX in endings
    return found


def scan(data: Path, columns: str | None) -> ScanResult:
    """Every BVH file in and below a folder."""
    return file_checks.scan_files(data, columns, suffixes=[_SUFFIX], layout="BVH", contents="motion")


def load(clip: Clip) -> "Animation":
    """The clip's part of its file, without a leading T-pose. It repeats no warning that `check` gives."""
    from dalsegno.motion import bvh, capture_artifacts

    whole = bvh.read(clip.path).animation
    first = max(round(clip.start * whole.frame_rate), int(capture_artifacts.has_t_pose(whole)))
    return whole[first : None if clip.end is None else max(round(clip.end * whole.frame_rate), first + 1)]


def frame_rate_problem(frame_rate: float) -> str | None:
    """Why no capture has this rate, if so."""
    if _RATES[0] <= frame_rate <= _RATES[1]:
        return None
    return f"its frame time is {1 / frame_rate:g} s, which is {frame_rate:g} frames a second"


def measure_clips(clips: Sequence[Clip], cache: object) -> list[MocapStats | Problem]:
    """Each clip's statistics, or why it cannot be used. They are not cached."""
    return list(progress.track_progress(map(_measure_clip, clips), len(clips), "Checking"))


def add_problems(report: CheckReport, data: Path) -> None:
    """Add the problems of each clip, and of each against the rest."""
    from dalsegno.motion.features import bone_length, skeleton_difference

    items: list[CheckedClip[MocapStats]] = report.items
    all_stats = [item.stats for item in items]
    representatives: dict[Skeleton, Skeleton] = {}
    for stats in all_stats:
        if stats.skeleton not in representatives:
            alike = (kind for kind in representatives.values() if not skeleton_difference(stats.skeleton, kind))
            representatives[stats.skeleton] = next(alike, stats.skeleton)
    counts = Counter(representatives[stats.skeleton] for stats in all_stats)
    report.formats = {
        "frame_rates": Counter(f"{stats.frame_rate:.5g}" for stats in all_stats),
        "skeletons": Counter(f"{sum(map(bool, stats.skeleton.channels))} joints" for stats in all_stats),
        "up_axes": Counter(stats.up for stats in all_stats),
    }
    if not items:
        return
    usual = counts.most_common(1)[0][0]
    report.add(
        Problem.for_clip(clip, "skeleton", "error", f"unlike most clips, {difference}", "Retarget it, or remove it")
        for clip, stats in items
        if (difference := skeleton_difference(stats.skeleton, usual))
    )
    size = statistics.median_low(bone_length(item.stats.skeleton) for item in report.kept)
    height = statistics.median_low(item.stats.skeleton.height for item in report.kept)
    rate = Counter(round(item.stats.frame_rate, 2) for item in report.kept).most_common(1)[0][0]
    up, firsts = Counter(item.stats.up for item in report.kept).most_common(1)[0][0], dict[str, Clip]()
    for clip, stats in items:
        # Other skeletons have other bones, and compare by their height.
        is_usual = representatives[stats.skeleton] == usual
        ratio = bone_length(stats.skeleton) / size if is_usual else stats.skeleton.height / height
        ratio = ratio if is_usual or max(ratio, 1 / ratio) > _OTHER_UNIT else 1
        found = [*_check_clip(stats, report.requirements), *_compare_with_corpus(stats, ratio, rate, up)]
        if (first := firsts.setdefault(stats.digest, clip)) is not clip:
            found.append(("duplicate", f"it has the same motion as {first.path}", "Remove one of the two"))
        report.problems += [Problem.for_clip(clip, kind, "warning", cause, remedy) for kind, cause, remedy in found]


def _measure_clip(clip: Clip) -> MocapStats | Problem:
    from dalsegno.motion import animation, bvh, capture_artifacts

    try:
        whole, declared = bvh.read(clip.path)
    except bvh.BVHError as fault:
        return Problem(clip.path, fault.kind, "error", fault.cause, fault.remedy, clip.path, fault.line, clip)
    except DataError as error:
        cause, _, remedy = str(error).removeprefix(str(clip.path)).partition(". ")
        return Problem.for_clip(
            clip, "unreadable", "error", cause[2:] if cause[0] == ":" else f"it{cause}", remedy[:-1]
        )
    if len(whole) > 1 and (why := frame_rate_problem(whole.frame_rate)):
        return Problem.for_clip(clip, "frame-time", "error", why, SET_FRAME_TIME)
    t_pose = capture_artifacts.has_t_pose(whole)
    jumps, speed = capture_artifacts.measure_jumps_and_speed(whole[int(t_pose) :])
    digest = xxhash.xxh3_128_hexdigest((np.round(whole.values, 3) + 0.0).tobytes())
    frames = [frame + 1 + t_pose for frame in jumps]
    up = animation.up_axis(whole)
    in_place = capture_artifacts.is_in_place(whole[int(t_pose) :], up)
    return MocapStats(
        whole.skeleton, whole.frame_rate, len(whole), declared, up, t_pose, frames, speed, in_place, digest
    )


def _check_clip(stats: MocapStats, requirements: Requirements | None) -> Iterator[tuple[str, str, str]]:
    from dalsegno.motion import bvh

    if stats.frames > stats.declared_frames:
        yield "frame-count", bvh.describe_extra_frames(stats.declared_frames, stats.frames), bvh.SET_FRAMES
    if stats.t_pose:
        yield "t-pose", "its first frame is a pose apart from the rest", "Training leaves it out; other code may not"
    if stats.jumps:
        noun = "frames" if len(stats.jumps) > 1 else "frame"
        cause = f"a joint jumps at {noun} {format_list(stats.jumps, limit=5)}"
        yield "jump", cause, "Repair those frames, or cut the clip there"
    if stats.in_place:
        cause = "it steps on the spot with sliding feet, and would teach a model to do so when told to stand"
        yield "in-place", cause, "Export it with root motion, or remove it"
    if stats.speed > _FASTEST:
        cause = f"at {stats.frame_rate:.5g} fps it travels {stats.speed:.3g} times its height a second"
        yield "frame-time", cause, "Check 'Frame Time:', and that positions and offsets have one unit"
    length = f"it lasts {stats.seconds:.3g} s ({format_count(stats.frames, 'frame')})"
    if requirements and stats.seconds < (requirements.min_seconds or 0):
        yield (
            "too-short",
            f"{length}, and is dropped",
            f"Lower min_seconds from {requirements.min_seconds:g} to keep it",
        )
    elif stats.seconds < _SHORT_SECONDS and not requirements:  # A recipe has its own limit.
        yield "too-short", length, "Check how it was cut, or remove it"
    if requirements and stats.seconds > (requirements.max_seconds or np.inf):
        yield "too-long", f"{length}, and is dropped", f"Raise max_seconds from {requirements.max_seconds:g} to keep it"


def _compare_with_corpus(stats: MocapStats, size: float, rate: float, up: str) -> Iterator[tuple[str, str, str]]:
    if round(stats.frame_rate, 2) != rate:
        cause = f"it is at {stats.frame_rate:.5g} fps, and most clips at {rate:g}"
        yield "frame-rate", cause, "Training resamples it; check that its frame time is true"
    if (ratio := max(size, 1 / size)) > _OTHER_UNIT:
        hints = [f", as between {names}" for factor, names in _UNITS.items() if 0.8 < ratio / factor < 1.25]
        cause = f"its skeleton is {ratio:.3g} times {'larger' if size > 1 else 'smaller'} than most{''.join(hints)}"
        yield "units", cause, "Training scales it; for other code, export it in the others' unit"
    elif ratio > 1.02:
        cause = f"its skeleton is {abs(size - 1):.0%} {'larger' if size > 1 else 'smaller'} than most"
        yield "bones", cause, "Training puts its motion on the usual skeleton, where feet may slide; retarget it"
    if stats.up != up:
        yield "up-axis", f"its body stands along {stats.up}, and most along {up}", "Export it like the others"


CHECKER = DataChecker(scan=scan, measure=measure_clips, add_problems=add_problems)
