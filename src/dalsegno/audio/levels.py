"""Loudness frame by frame."""

import math

import numpy as np
import scipy.fft
import torch
from numpy.typing import NDArray
from torch import Tensor

from dalsegno.audio import framing

SILENCE = -100.0
_WINDOW_SECONDS = 0.04
_NOTE_SECONDS, _WHISPER_SECONDS = 0.06, 0.15  # What each lasts at least.
_HEADROOM = 9  # Decibels by which an attack or a consonant may pass the level that is held.
# The K-weighting of ITU-R BS.1770 at 48 kHz: a shelf and a high-pass, each as numerator and denominator.
_STAGES = (
    ((1.53512485958697, -2.69169618940638, 1.19839281085285), (1, -1.69065929318241, 0.73248077421585)),
    ((1, -2, 1), (1, -1.99004745483398, 0.99007225036621)),
)


def loudness(wave: Tensor, sample_rate: int, hop_length: int) -> Tensor:
    """The K-weighted level of `[samples]` over 40 ms around each frame, in LUFS, and at least -100.

    The frames are those of `pitch`. A full-scale sine of 1 kHz has -3.

    Raises:
        DataError: The wave is not one channel of finite floats.
    """
    samples = framing.checked(wave, sample_rate, hop_length, "Loudness")
    window = np.hanning(2 * max(round(_WINDOW_SECONDS * sample_rate / 2), 1) + 1).astype(np.float32)
    size = scipy.fft.next_fast_len(len(window), real=True)
    weights = _k_weights(np.fft.rfftfreq(size, 1 / sample_rate)) * 2 / (size * np.square(window).sum())
    centres = np.arange(len(samples) // hop_length + 1, dtype=np.int64) * hop_length
    powers = [
        np.abs(scipy.fft.rfft((frames - (frames @ window / window.sum())[:, None]) * window, size)) ** 2 @ weights
        for frames in framing.blocks(samples, centres, len(window))
    ]
    levels = 10 * np.log10(np.concatenate(powers) + 1e-30) - 0.691
    return torch.from_numpy(levels.clip(min=SILENCE)).float().to(wave.device)


def ceiling(decibels: NDArray[np.floating], periodic: NDArray[np.bool_], frames_a_second: float) -> float:
    """The highest level that belongs to the voice, which a knock or a click, soon over, may far exceed."""

    def held(values: NDArray[np.floating], seconds: float) -> float:
        count = min(math.ceil(seconds * frames_a_second), len(values))
        return float(np.lib.stride_tricks.sliding_window_view(values, count).min(1).max())

    highest, note = float(decibels.max()), held(np.where(periodic, decibels, -np.inf), _NOTE_SECONDS)
    return highest if note == -math.inf else min(highest, max(note, held(decibels, _WHISPER_SECONDS)) + _HEADROOM)


def _k_weights(hertz: NDArray[np.floating]) -> NDArray[np.float64]:
    z = np.exp(2j * np.pi * np.minimum(hertz, 24000) / 48000)
    return np.asarray(np.prod([np.abs(np.polyval(b, z) / np.polyval(a, z)) ** 2 for b, a in _STAGES], 0))
