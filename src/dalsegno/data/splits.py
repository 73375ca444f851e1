"""Which clips are held out."""

import dataclasses
import hashlib
import os
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from dalsegno import files
from dalsegno.data.clips import Clip

SHARE = 0.1
MOST = 100


def names(clips: Sequence[Clip], root: Path | None = None) -> list[str]:
    """For each clip a name that survives moving or re-encoding the corpus, and listing it another way.

    It is the path below `root`, by default the deepest folder that holds them all.
    """
    paths = [os.path.splitext(os.path.abspath(clip.path))[0].split(os.sep) for clip in clips]
    top = files.shared_start([parts[:-1] for parts in paths]) if root is None else os.path.abspath(root).split(os.sep)
    stems = ("/".join(parts[len(files.shared_start([top, parts[:-1]])) :]) for parts in paths)
    return [
        unicodedata.normalize("NFC", stem) + (f"@{clip.start:.3f}" if clip.start else "")
        for stem, clip in zip(stems, clips, strict=True)
    ]


def choose(candidates: Iterable[str]) -> list[str]:
    """The names to hold out: those that hash into the lowest `SHARE`, at least one, and at most `MOST` or half.

    Within those bounds, a name's side does not depend on the other names.
    """
    ranked = sorted((lot(name), name) for name in set(candidates))
    count = min(sum(drawn < SHARE for drawn, _ in ranked), MOST, len(ranked) // 2)
    return sorted(name for _, name in ranked[: max(count, 1)])


def cut(clip: Clip) -> tuple[Clip, Clip]:
    """A single recording as a part to train on, and its last tenth to hold out."""
    at = clip.start + (1 - SHARE) * clip.seconds
    return dataclasses.replace(clip, end=at), dataclasses.replace(clip, start=at)


def lot(name: str) -> float:
    """A number from 0 to 1 that depends on the name alone."""
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:8], "big") / 2**64
