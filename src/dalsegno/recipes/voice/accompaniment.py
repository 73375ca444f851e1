"""Finding music behind a voice, by its notes: spectral peaks that are no harmonics of the tracked pitch.

One voice has one series of harmonics at a time. If the tracker follows an instrument, the voice's own peaks are the
ones left over. Drums alone have few such peaks.
"""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from dalsegno.audio import stft
from dalsegno.audio.decoding import Samples
from dalsegno.recipes.common import streams
from dalsegno.recipes.voice.content import RATE
from dalsegno.recipes.voice.features import FrameFeatures

REMEDY = "Give the voice alone and without echo, as a source separator such as Demucs makes it."
_WINDOW, _HOP, _CHUNK = 2048, 512, 512
_LOW_HERTZ, _HIGH_HERTZ = 70, 4000  # Mains hum is below.
_PROMINENCE_DB = 10
# For peaks that last so many frames, the dB against the voice's level that they need. A glide leaves brief, weak ones.
_MIN_LEVELS = {1: -10, 3: -20, 5: -30}
_MIN_SHARE, _MIN_SECONDS, _STRETCH_SECONDS = 0.1, 0.4, 20


def find_accompaniment(blocks: Iterable[Samples], features: FrameFeatures, frame_rate: float) -> float | None:
    """The second at which accompaniment is first heard in a wave at 16 kHz, or `None`.

    Args:
        features: The wave's own, not transposed, with `frame_rate` frames a second.
    """
    stray = _stray_frames(blocks, features, frame_rate)
    stretch = min(_STRETCH_SECONDS * RATE // _HOP, len(stray))
    counts = np.convolve(stray, np.ones(stretch), "valid")
    found = np.flatnonzero(counts >= max(_MIN_SHARE * stretch, _MIN_SECONDS * RATE / _HOP))
    if not len(found):
        return None
    # A voice alone has a stray frame now and then. The start is where they become more frequent than the threshold.
    excess_from = np.cumsum(stray[found[0] : found[0] + stretch][::-1] - _MIN_SHARE)[::-1]
    return float(found[0] + excess_from.argmax()) * _HOP / RATE


def _stray_frames(blocks: Iterable[Samples], features: FrameFeatures, frame_rate: float) -> NDArray[np.bool_]:
    """Every 32 ms, whether there are peaks that the pitch does not explain."""
    window, context, found = torch.hann_window(_WINDOW), max(_MIN_LEVELS) + _WINDOW // _HOP, []
    hertz = torch.fft.rfftfreq(_WINDOW, 1 / RATE)[: _HIGH_HERTZ * _WINDOW // RATE]
    chunks = streams.windows(map(torch.from_numpy, blocks), _CHUNK * _HOP, context * _HOP)
    for number, (chunk, before) in enumerate(chunks):
        spectra = stft.stft(functional.pad(chunk, (_WINDOW // 2, _WINDOW // 2)), window, _HOP)[:, : len(hertz)]
        power = spectra.abs().square() * (2 / window.sum() ** 2)  # So that a sine's peak is its mean square.
        seconds = (number * _CHUNK - before // _HOP + torch.arange(len(power)).double()) * (_HOP / RATE)
        f0 = features.f0[(seconds * frame_rate).round().long().clamp_max(len(features.f0) - 1)]
        stray = _peaks(power) & ~_is_harmonic(hertz, f0) & (hertz > _LOW_HERTZ)
        loud = [
            10 * (power * _steady(stray, frames)).sum(1).log10() > features.level[0] + decibels
            for frames, decibels in _MIN_LEVELS.items()
        ]
        found.append(torch.stack(loud).any(0)[before // _HOP :][:_CHUNK])
    return torch.cat(found).numpy()


def _peaks(power: Tensor) -> Tensor:
    """Where `[frames, bins]` stands out from the valleys on both sides."""
    valleys = -functional.max_pool1d(-functional.pad(power, (4, 4)), 4, 1)
    floor = torch.maximum(valleys[:, :-5], valleys[:, 5:])
    return (power == functional.max_pool1d(power, 5, 1, 2)) & (power > floor * 10 ** (_PROMINENCE_DB / 10))


def _is_harmonic(hertz: Tensor, f0: Tensor) -> Tensor:
    """`[frames, bins]`. The margin grows with the frequency, as the tracker's error does."""
    nearest = (hertz / f0[:, None]).round().clamp_min(1) * f0[:, None]
    return (hertz - nearest).abs() < hertz[1] + 0.015 * hertz


def _steady(peaks: Tensor, frames: int) -> Tensor:
    """The peaks that stay within a bin through so many frames around them."""
    near = functional.max_pool1d(peaks.float(), 3, 1, 1)
    held = functional.avg_pool1d(near.T, frames, 1, frames // 2).T
    return peaks & (held > 0.99)
