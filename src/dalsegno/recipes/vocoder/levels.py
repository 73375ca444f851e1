"""Training crops at the levels that Vocos and HiFi-GAN train on."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dalsegno.audio import decoding
from dalsegno.data import Clip, Segments
from dalsegno.data.clips import sample_span


class PeakNormalizedSegments(Segments):
    """Segments whose whole clip is first scaled to a peak drawn evenly from `peak_db`, in dBFS. Silence stays silent."""

    def __init__(self, clips: Iterable[Clip], *, sample_rate: int, length: int, peak_db: tuple[float, float]) -> None:
        super().__init__(clips, sample_rate=sample_rate, length=length)
        self._peak_db = peak_db
        self._peaks: dict[Clip, float] = {}

    def __getitem__(self, index: int) -> Tensor:
        segment, clip = super().__getitem__(index), self.clip(index)
        if clip not in self._peaks:
            self._peaks[clip] = _read_peak(clip)
        low, high = self._peak_db
        decibels = low + (high - low) * torch.rand((), device="cpu").item()
        gain: float = 10 ** (decibels / 20) / (self._peaks[clip] or 1)
        return segment * gain


def _read_peak(clip: Clip) -> float:
    with decoding.open_audio(Path(clip.path)) as stream:
        first, count = sample_span(clip, stream.sample_rate)
        blocks = stream.blocks(first, first + count)
        return max((float(np.abs(decoding.downmix(block)).max()) for block in blocks), default=0)
