"""Training crops that are changed to stand for other voices, microphones and rooms."""

import math
from collections.abc import Iterable

import numpy as np
import scipy.signal
import soxr
import torch
from torch import Tensor

from dalsegno.data import Clip, Segments

_SLOWEST, _FASTEST = 0.6, 1.25
_EQUALIZER_POINTS, _EQUALIZER_DB = 8, 5


class AugmentedSegments(Segments):
    """Segments of which a `share` get a random speed, equalizer and noise floor, and half of those reverberation."""

    def __init__(self, clips: Iterable[Clip], *, sample_rate: int, length: int, share: float) -> None:
        super().__init__(clips, sample_rate=sample_rate, length=math.ceil(length * _FASTEST) + 1)
        self._rate, self._kept, self._share = sample_rate, length, share

    def __getitem__(self, index: int) -> Tensor:
        segment, rate = super().__getitem__(index), self._rate
        rng = np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))
        if rng.random() >= self._share:
            return segment[: self._kept]
        speed = math.exp(rng.uniform(math.log(_SLOWEST), math.log(_FASTEST)))
        wave = soxr.resample(segment.numpy(), rate * speed, rate)[: self._kept]
        if rng.random() < 0.5:
            size = round(rng.uniform(0.05, 0.4) * rate)
            response = rng.standard_normal(size) * np.exp(-7 * np.arange(size) / size)
            response *= 10 ** (rng.uniform(-25, -5) / 20) / np.linalg.norm(response)
            wave = wave + scipy.signal.fftconvolve(wave, response)[: self._kept]
        spectrum = np.fft.rfft(wave, 2 * self._kept)
        points = _EQUALIZER_DB * rng.standard_normal(_EQUALIZER_POINTS)
        decibels = np.interp(np.linspace(0, 1, len(spectrum)) ** 0.5, np.linspace(0, 1, len(points)), points)
        wave = np.fft.irfft(spectrum * 10 ** (decibels / 20))[: self._kept]
        wave += rng.standard_normal(self._kept) * 10 ** (rng.uniform(-90, -60) / 20)
        return torch.from_numpy(wave / max(np.abs(wave).max(), 1)).float()
