"""Held-out audio in amounts that keep validation quick and evaluation within bounded memory."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from torch import Tensor

import dalsegno as ds
from dalsegno.data.clips import Clip

T = TypeVar("T")

SAMPLE_COUNT = 3


def evenly_spaced(items: Sequence[T], most: int) -> Sequence[T]:
    """Up to `most` items, evenly spaced."""
    return items[:: math.ceil(len(items) / most)]


def sample_media(
    number: int, step: int, rate: int, waves: tuple[Tensor, Tensor], mels: tuple[Tensor, Tensor]
) -> dict[str, Any]:
    """What the report shows of one validation clip. Each pair is the model's and then the real one."""
    values = {f"sample_{number}": ds.Audio(waves[0], rate), f"spectrogram_{number}": ds.Spectrogram(*mels)}
    if step == 0:
        values[f"target_{number}"] = ds.Audio(waves[1], rate)
    return values


def validation_clips(clips: Sequence[Clip], count: int = 32, seconds: float = 10) -> list[Clip]:
    """The beginnings of up to `count` clips, evenly spaced."""
    return [
        dataclasses.replace(clip, end=clip.start + min(clip.seconds, seconds)) for clip in evenly_spaced(clips, count)
    ]


def load_in_chunks(clips: Sequence[Clip], sample_rate: int, seconds: float = 60) -> Iterator[Tensor]:
    """Each clip's samples, and those of a clip over `seconds` in equal parts."""
    for clip in clips:
        whole = clip.seconds
        count = math.ceil(whole / seconds)
        for part in range(count):
            start = clip.start + part * whole / count
            yield dataclasses.replace(clip, start=start, end=start + whole / count).load(sample_rate)
