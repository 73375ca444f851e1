"""Loudness frame by frame."""

import math
from collections.abc import Iterable

import numpy as np
import scipy.fft
import torch
from numpy.typing import NDArray
from torch import Tensor

from dalsegno.audio import framing, lufs
from dalsegno.audio.decoding import Samples

SILENCE_LUFS = -100.0
_WINDOW_SECONDS = 0.04
_NOTE_SECONDS, _WHISPER_SECONDS = 0.06, 0.15  # What each lasts at least.
_HEADROOM_DB = 9  # Decibels by which an attack or a consonant may pass the level that is held.


def loudness(wave: Tensor, sample_rate: int, hop_length: int) -> Tensor:
    """Return the loudness of each frame in LUFS, which is the K-weighted level of the 40 ms around it.

    The frames are those of `pitch`. A full-scale sine of 1 kHz measures -3, and silence -100.

    Args:
        wave: One channel of float samples, `[samples]`.
        sample_rate: The wave's sample rate in Hz.
        hop_length: The samples from one frame to the next.

    Raises:
        DataError: The wave is not one channel of finite floats.
    """
    samples = framing.validate_wave(wave, sample_rate, hop_length, "Loudness")
    return loudness_of_stream([samples], len(samples), sample_rate, hop_length).to(wave.device)


def loudness_of_stream(blocks: Iterable[Samples], length: int, sample_rate: int, hop_length: int) -> Tensor:
    """`loudness` for `length` samples that come in blocks."""
    window = np.hanning(2 * max(round(_WINDOW_SECONDS * sample_rate / 2), 1) + 1).astype(np.float32)
    size = scipy.fft.next_fast_len(len(window), real=True)
    weights = lufs.k_weights(size, sample_rate) / np.square(window).sum()
    centers = np.arange(length // hop_length + 1, dtype=np.int64) * hop_length
    powers = [
        np.abs(scipy.fft.rfft((frames - (frames @ window / window.sum())[:, None]) * window, size)) ** 2 @ weights
        for frames in framing.frame_blocks(blocks, centers, len(window))
    ]
    levels = 10 * np.log10(np.concatenate(powers) + 1e-30) + lufs.OFFSET_DB
    return torch.from_numpy(levels.clip(min=SILENCE_LUFS)).float()


def voice_peak_level(decibels: NDArray[np.floating], periodic: NDArray[np.bool_], frame_rate: float) -> float:
    """The highest level that belongs to the voice, which a knock or a click, soon over, may far exceed."""

    def sustained_level(values: NDArray[np.floating], seconds: float) -> float:
        count = min(math.ceil(seconds * frame_rate), len(values))
        return float(np.lib.stride_tricks.sliding_window_view(values, count).min(1).max())

    highest, note = float(decibels.max()), sustained_level(np.where(periodic, decibels, -np.inf), _NOTE_SECONDS)
    return (
        highest
        if note == -math.inf
        else min(highest, max(note, sustained_level(decibels, _WHISPER_SECONDS)) + _HEADROOM_DB)
    )
