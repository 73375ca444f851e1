"""Which clips are held out."""

import dataclasses
import hashlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from dalsegno import files
from dalsegno.data.clips import Clip

HELD_OUT_SHARE = 0.1
MAX_HELD_OUT = 100
_MICROPHONE = re.compile(r"(?i)[ _.-]mic[ _-]?\d+$")


def stable_names(clips: Sequence[Clip], root: Path | None = None) -> list[str]:
    """For each clip a name that survives moving or re-encoding the corpus, and listing it another way.

    It is the path below `root`, by default the deepest folder that holds them all.
    """
    paths = [os.path.splitext(os.path.abspath(clip.path))[0].split(os.sep) for clip in clips]
    top = files.common_prefix([parts[:-1] for parts in paths]) if root is None else os.path.abspath(root).split(os.sep)
    stems = ("/".join(parts[len(files.common_prefix([top, parts[:-1]])) :]) for parts in paths)
    return [
        unicodedata.normalize("NFC", stem) + (f"@{clip.start:.3f}" if clip.start else "")
        for stem, clip in zip(stems, clips, strict=True)
    ]


def remove_microphone(stem: str) -> str:
    """A recording's name without the ending that tells its microphone, such as VCTK's `_mic1`."""
    return _MICROPHONE.sub("", stem)


def group_takes(spans: Sequence[tuple[files.StrPath, float, float]]) -> list[int]:
    """For each clip's path, start and end, the index of the first clip of the same take.

    Clips are one take if their paths differ only in the microphone, and they share over half of the shorter one's time.
    """
    by_recording = defaultdict(list)
    for index, (path, _, _) in enumerate(spans):
        stem = os.path.splitext(path)[0]
        if (recording := remove_microphone(stem)) != stem:
            by_recording[recording].append(index)
    firsts = list(range(len(spans)))

    def first_of(index: int) -> int:
        while firsts[index] != index:
            firsts[index] = firsts[firsts[index]]
            index = firsts[index]
        return index

    for indexes in by_recording.values():
        sounding: list[int] = []
        for index in sorted(indexes, key=lambda each: spans[each][1]):
            path, start, end = spans[index]
            sounding = [other for other in sounding if spans[other][2] > start]
            for other in sounding:
                other_path, other_start, other_end = spans[other]
                shorter = min(end - start, other_end - other_start)
                if other_path != path and 2 * (min(end, other_end) - start) > shorter:
                    low, high = sorted((first_of(index), first_of(other)))
                    firsts[high] = low
            sounding.append(index)
    return [first_of(index) for index in range(len(spans))]


def choose_held_out(candidates: Iterable[str]) -> list[str]:
    """The names to hold out: those that hash into the lowest `HELD_OUT_SHARE`.

    There is at least one, and at most `MAX_HELD_OUT` or half. Within those bounds, a name's side does not depend on
    the other names.
    """
    ranked = sorted((hash_fraction(name), name) for name in set(candidates))
    count = min(sum(fraction < HELD_OUT_SHARE for fraction, _ in ranked), MAX_HELD_OUT, len(ranked) // 2)
    return sorted(name for _, name in ranked[: max(count, 1)])


def split_single_take(clips: Sequence[Clip]) -> list[tuple[Clip, Clip]]:
    """Each microphone's clip of a single take as a part to train on, and the last tenth to hold out."""
    boundary = min(clip.start + (1 - HELD_OUT_SHARE) * clip.seconds for clip in clips)
    return [(dataclasses.replace(clip, end=boundary), dataclasses.replace(clip, start=boundary)) for clip in clips]


def hash_fraction(name: str) -> float:
    """A number from 0 to 1 that depends on the name alone."""
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:8], "big") / 2**64
