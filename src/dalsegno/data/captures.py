"""Folders of motion capture: listing, measuring and judging their BVH files.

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
from dalsegno.data.clips import Clip, Listing, Problem
from dalsegno.data.findings import Findings, Item, Needs
from dalsegno.data.lists import folders
from dalsegno.data.lists.fields import split_named
from dalsegno.errors import DataError, listing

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


class Take(NamedTuple):
    """What is known of a BVH file. `jumps` are frames, counted from 1, and `speed` is in heights a second."""

    skeleton: "Skeleton"
    frame_rate: float
    frames: int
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
    for _, names in folders._walk(data, Listing("")) if data.is_dir() else [(data, [data.name])]:
        endings = {os.path.splitext(name)[1].lower() for name in names}
        if not endings.isdisjoint(SUFFIXES):
            return False
        found |= _SUFFIX in endings
    return found


def survey(data: Path, columns: str | None) -> Listing:
    """Every BVH file in and below a folder. Folders such as `train` and `val` are splits."""
    if not data.exists():
        raise DataError(f"{data} does not exist. Name a folder of BVH files.")
    result, others = Listing("BVH"), Counter[str]()
    for folder, names in folders._walk(data, result) if data.is_dir() else [(data.parent, [data.name])]:
        split = next(filter(None, map(split_named, folder.parts[len(data.parts) :])), None)
        for name in names:
            if (ending := os.path.splitext(name)[1].lower()) == _SUFFIX:
                result.clips.append(Clip(path=folder / name, split=split))
            else:
                others[ending or name] += 1
    if others:
        result.notes.append(f"Files that are not used: {listing(f'{n:,} {kind}' for kind, n in others.most_common())}.")
    if not result.clips and not result.problems:
        raise DataError(" ".join([f"{data} holds no motion.", *result.notes, "Name a folder of .bvh files."]))
    if columns:
        result.notes.append("The column names are not used: this is not a list in columns.")
    return result


def load(clip: Clip) -> "Animation":
    """The clip's part of its file, without a leading T-pose."""
    from dalsegno.motion import bvh, glitches

    whole = bvh.load(clip.path)
    first = max(round(clip.start * whole.frame_rate), int(glitches.has_t_pose(whole)))
    return whole[first : None if clip.end is None else max(round(clip.end * whole.frame_rate), first + 1)]


def implausible_rate(frame_rate: float) -> str | None:
    """Why no capture has this rate, if so."""
    if _RATES[0] <= frame_rate <= _RATES[1]:
        return None
    return f"its frame time is {1 / frame_rate:g} s, which is {frame_rate:g} frames a second"


def of(clips: Sequence[Clip]) -> list[Take | Problem]:
    """Each clip's measures, or why it cannot be used."""
    return list(progress.counted(map(_measured, clips), len(clips), "Checking"))


def judge(findings: Findings) -> None:
    """Add the problems of each clip, and of each against the rest."""
    from dalsegno.motion.features import bone_length, how_differs

    items: list[Item[Take]] = findings.items
    takes = [item.measure for item in items]
    kinds: dict[Skeleton, Skeleton] = {}
    for take in takes:
        if take.skeleton not in kinds:
            alike = (kind for kind in kinds.values() if not how_differs(take.skeleton, kind))
            kinds[take.skeleton] = next(alike, take.skeleton)
    counts = Counter(kinds[take.skeleton] for take in takes)
    findings.formats = {
        "frame_rates": Counter(f"{take.frame_rate:.5g}" for take in takes),
        "skeletons": Counter(f"{sum(map(bool, take.skeleton.channels))} joints" for take in takes),
        "up_axes": Counter(take.up for take in takes),
    }
    if not items:
        return
    usual = counts.most_common(1)[0][0]
    findings.add(
        Problem.of(clip, "skeleton", "error", f"unlike most clips, {difference}", "Retarget it, or remove it")
        for clip, take in items
        if (difference := how_differs(take.skeleton, usual))
    )
    size = statistics.median_low(bone_length(item.measure.skeleton) for item in findings.kept)
    height = statistics.median_low(item.measure.skeleton.height for item in findings.kept)
    rate = Counter(round(item.measure.frame_rate, 2) for item in findings.kept).most_common(1)[0][0]
    up, firsts = Counter(item.measure.up for item in findings.kept).most_common(1)[0][0], dict[str, Clip]()
    for clip, take in items:
        is_usual = kinds[take.skeleton] == usual  # Other skeletons have other bones, and compare by their height.
        ratio = bone_length(take.skeleton) / size if is_usual else take.skeleton.height / height
        ratio = ratio if is_usual or max(ratio, 1 / ratio) > _OTHER_UNIT else 1
        found = [*_of_one(take, findings.needs), *_against(take, ratio, rate, up)]
        if (first := firsts.setdefault(take.digest, clip)) is not clip:
            found.append(("duplicate", f"it has the same motion as {first.path}", "Remove one of the two"))
        findings.problems += [Problem.of(clip, kind, "warning", cause, remedy) for kind, cause, remedy in found]


def _measured(clip: Clip) -> Take | Problem:
    from dalsegno.motion import animation, bvh, glitches

    try:
        whole = bvh.load(clip.path)
    except bvh.BVHFault as fault:
        return Problem(clip.path, fault.kind, "error", fault.cause, fault.remedy, clip.path, fault.line, clip)
    except DataError as error:
        cause, _, remedy = str(error).removeprefix(str(clip.path)).partition(". ")
        return Problem.of(clip, "unreadable", "error", cause[2:] if cause[0] == ":" else f"it{cause}", remedy[:-1])
    if len(whole) > 1 and (why := implausible_rate(whole.frame_rate)):
        return Problem.of(clip, "frame-time", "error", why, SET_FRAME_TIME)
    t_pose = glitches.has_t_pose(whole)
    jumps, speed = glitches.survey(whole[int(t_pose) :])
    digest = xxhash.xxh3_128_hexdigest((np.round(whole.values, 3) + 0.0).tobytes())
    frames = [frame + 1 + t_pose for frame in jumps]
    up = animation.up_axis(whole)
    in_place = glitches.is_in_place(whole[int(t_pose) :], up)
    return Take(whole.skeleton, whole.frame_rate, len(whole), up, t_pose, frames, speed, in_place, digest)


def _of_one(take: Take, needs: Needs | None) -> Iterator[tuple[str, str, str]]:
    if take.t_pose:
        yield "t-pose", "its first frame is a pose apart from the rest", "Training leaves it out; other code may not"
    if take.jumps:
        cause = f"a joint jumps at frame{'s' * (len(take.jumps) > 1)} {listing(take.jumps, limit=5)}"
        yield "jump", cause, "Repair those frames, or cut the clip there"
    if take.in_place:
        cause = "it steps on the spot with sliding feet, and would teach a model to do so when told to stand"
        yield "in-place", cause, "Export it with root motion, or remove it"
    if take.speed > _FASTEST:
        cause = f"at {take.frame_rate:.5g} fps it travels {take.speed:.3g} times its height a second"
        yield "frame-time", cause, "Check 'Frame Time:', and that positions and offsets have one unit"
    length = f"it lasts {take.seconds:.3g} s ({take.frames:,} frame{'s' * (take.frames > 1)})"
    if needs and take.seconds < (needs.min_seconds or 0):
        yield "too-short", f"{length}, and is dropped", f"Lower min_seconds from {needs.min_seconds:g} to keep it"
    elif take.seconds < _SHORT_SECONDS and not needs:  # A recipe has its own limit.
        yield "too-short", length, "Check how it was cut, or remove it"
    if needs and take.seconds > (needs.max_seconds or np.inf):
        yield "too-long", f"{length}, and is dropped", f"Raise max_seconds from {needs.max_seconds:g} to keep it"


def _against(take: Take, size: float, rate: float, up: str) -> Iterator[tuple[str, str, str]]:
    if round(take.frame_rate, 2) != rate:
        cause = f"it is at {take.frame_rate:.5g} fps, and most clips at {rate:g}"
        yield "frame-rate", cause, "Training resamples it; check that its frame time is true"
    if (ratio := max(size, 1 / size)) > _OTHER_UNIT:
        hints = [f", as between {names}" for factor, names in _UNITS.items() if 0.8 < ratio / factor < 1.25]
        cause = f"its skeleton is {ratio:.3g} times {'larger' if size > 1 else 'smaller'} than most{''.join(hints)}"
        yield "units", cause, "Training scales it; for other code, export it in the others' unit"
    elif ratio > 1.02:
        cause = f"its skeleton is {abs(size - 1):.0%} {'larger' if size > 1 else 'smaller'} than most"
        yield "bones", cause, "Training puts its motion on the usual skeleton, where feet may slide; retarget it"
    if take.up != up:
        yield "up-axis", f"its body stands along {take.up}, and most along {up}", "Export it like the others"
