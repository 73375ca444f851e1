"""Telling a user which recording an item came from, and writing it out to be heard."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sized
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils.data import ConcatDataset, Subset

from dalsegno import files
from dalsegno.audio import io
from dalsegno.data.clips import Clip
from dalsegno.errors import DataError
from dalsegno.run.replay.items import leaves_in, tensors_in
from dalsegno.run.replay.messages import ItemReport

RATE_NAMES = ("sample_rate", "sampling_rate", "sr")
_MIN_WAVE_SECONDS = 0.05
_MAX_CLIP_SECONDS = 60
_LISTENING_RATE = 44100


def find_clip(dataset: Any, index: Any) -> Clip | None:
    """The clip behind an item: from the data set's `clip` method, or a list of its with a file for each item."""
    if isinstance(dataset, Subset):
        return find_clip(dataset.dataset, dataset.indices[index])
    if isinstance(dataset, ConcatDataset):
        for part, end in zip(dataset.datasets, dataset.cumulative_sizes, strict=True):
            if index < end:
                return find_clip(part, index - end + len(part))  # type: ignore[arg-type]
    if isinstance(dataset, Tensor):  # Its `clip` is another thing.
        return None
    with suppress(TypeError):  # So may be that of a user's class.
        if isinstance(clip := getattr(dataset, "clip", lambda _: None)(index), Clip):
            return clip
    if not isinstance(dataset, Sized) or not hasattr(index, "__index__"):
        return None
    lists = [each for each in getattr(dataset, "__dict__", {}).values() if isinstance(each, list | tuple)]
    return clip_named_in([each[index] for each in lists if len(each) == len(dataset)])


def clip_named_in(value: Any) -> Clip | None:
    """The first clip, or name of an existing file, inside a value."""
    if isinstance(value, Clip):
        return value
    if isinstance(value, str | Path):
        return Clip(path=Path(value)) if os.path.isfile(value) else None
    if isinstance(value, Mapping):
        return clip_named_in(list(value.values()))
    if isinstance(value, list | tuple):
        for item in value:
            if clip := clip_named_in(item):
                return clip
    return None


def sample_rate_of(dataset: Any) -> int | None:
    """The rate that a data set has under one of the usual names."""
    if isinstance(dataset, Subset):
        return sample_rate_of(dataset.dataset)
    rates = (getattr(dataset, name, None) for name in (*RATE_NAMES, "_rate"))
    return next((rate for rate in rates if type(rate) is int and rate >= 1000), None)


def report_item(item: Any, clip: Clip | None, sample_rate: int | None, stem: Path) -> ItemReport:
    """Describe an item, and write its waves as files that begin with `stem`. If it has none, its clip is written."""
    tensors = [each.detach().cpu() for each in tensors_in(item) if each.is_floating_point() and not each.is_sparse]
    waves = list(_find_waves(tensors, sample_rate))
    magnitudes = [float(each.abs().nan_to_num(0, 0, 0).max()) for each in waves or tensors if each.numel()]
    texts = [each for each in leaves_in(item) if isinstance(each, str) and not os.path.isfile(each)]
    report = ItemReport(
        clip=_describe_clip(clip) if clip else None,
        text=(clip and clip.text) or next(iter(texts), None),
        peak=max(magnitudes, default=None),
        finite=all(each.isfinite().all() for each in tensors),
    )
    if clip:
        stem = stem.with_name(f"{stem.name}-{files.safe_name(Path(clip.path).stem)}")
    sounds = [(wave, sample_rate) for wave in waves if sample_rate]
    if clip and not sounds:
        with suppress(DataError):  # It may be motion, or features.
            rate = sample_rate or _LISTENING_RATE
            beginning = dataclasses.replace(clip, end=clip.start + min(clip.seconds, _MAX_CLIP_SECONDS))
            sounds = [(beginning.load(rate), rate)]
    for number, (wave, rate) in enumerate(sounds, 1):
        path = stem.with_name(stem.name + (f"-{number}.wav" if len(sounds) > 1 else ".wav"))
        audible = wave.float().nan_to_num(0, 0, 0)
        io.save(path, audible / max(1.0, float(audible.abs().max())), rate)
        report.audio.append(path.name)
    return report


def _find_waves(tensors: list[Tensor], sample_rate: int | None) -> Iterator[Tensor]:
    """Those of one or two channels that are too long to be frames, and not of one sign as a pitch contour is."""
    for tensor in tensors:
        wave = tensor.squeeze()
        has_shape = wave.ndim == 1 or (wave.ndim == 2 and len(wave) == 2)
        is_contour = bool((wave > 1).any() and not (wave < 0).any())
        if sample_rate and has_shape and wave.shape[-1] >= _MIN_WAVE_SECONDS * sample_rate and not is_contour:
            yield wave


def _describe_clip(clip: Clip) -> str:
    return str(clip.path) + (f" ({clip.start:.2f} to {clip.end:.2f} s)" if clip.start and clip.end else "")
