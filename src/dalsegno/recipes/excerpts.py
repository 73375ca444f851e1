"""Held-out audio in amounts that keep validation quick and evaluation within bounded memory."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

from torch import Tensor

from dalsegno.data.clips import Clip


def spread(clips: Sequence[Clip], count: int = 32, seconds: float = 10) -> list[Clip]:
    """The beginnings of up to `count` clips, evenly spaced."""
    chosen = clips[:: -(-len(clips) // count)]
    return [dataclasses.replace(clip, end=clip.start + min(clip.seconds, seconds)) for clip in chosen]


def pieces(clips: Sequence[Clip], sample_rate: int, seconds: float = 60) -> Iterator[Tensor]:
    """Each clip's samples, and those of a clip over `seconds` in equal parts."""
    for clip in clips:
        whole = clip.seconds
        count = math.ceil(whole / seconds)
        for part in range(count):
            start = clip.start + part * whole / count
            yield dataclasses.replace(clip, start=start, end=start + whole / count).load(sample_rate)
