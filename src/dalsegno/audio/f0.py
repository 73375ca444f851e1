"""Pitch and voicing, by autocorrelation and a best path through its peaks (Boersma, 1993)."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy.fft
import torch
from numpy.typing import NDArray
from torch import Tensor

from dalsegno.audio import framing
from dalsegno.audio.decoding import resample
from dalsegno.audio.frame_loudness import voice_peak_level
from dalsegno.errors import ConfigError

Array = NDArray[np.float32]

RATE = 16000
_MIN_HERTZ, _MAX_HERTZ = 20, 4000
_PERIODS = 3  # Of the lowest pitch, in a window.
_OVERSAMPLING = 2  # Lags to a sample. A bright voice's peaks are too narrow for a parabola through whole ones.
_CANDIDATES = 8
_VOICING_THRESHOLD = 0.45  # The correlation that a frame needs.
_SILENCE_THRESHOLD = 0.01  # Frames below this share of the loudest one's amplitude need more.
_OCTAVE_COST = 0.01  # Multiples of a period correlate as well as the period, so the shortest gets a bonus.
_RINGING_SECONDS = 0.012  # Seconds within which a resonance has died away.
_OCTAVE_JUMP_COST, _VOICING_CHANGE_COST = (
    0.35,
    0.14,
)  # What it costs to move an octave, and to start or stop, between frames 10 ms apart.


class PitchTrack(NamedTuple):
    """The result of `pitch`, a named tuple.

    Attributes:
        hertz: The fundamental frequency of each frame, as float32 `[frames]`.
        voiced: Whether each frame has a pitch, as bool `[frames]`.
    """

    hertz: Tensor
    voiced: Tensor


def pitch(wave: Tensor, sample_rate: int, hop_length: int, *, f_min: float = 60, f_max: float = 1400) -> PitchTrack:
    """Estimate the fundamental frequency of one voice or instrument, at any recording level.

    Frame `i` is centred on sample `i * hop_length`, and there are `samples // hop_length + 1` frames. Through unvoiced
    frames, `hertz` glides from one voiced neighbour to the next. It is 0 only if no frame is voiced.

    Args:
        wave: One channel of float samples, `[samples]`.
        sample_rate: The wave's sample rate in Hz.
        hop_length: The samples from one frame to the next.
        f_min: The lowest pitch to look for, in Hz.
        f_max: The highest pitch to look for, in Hz.

    Raises:
        DataError: The wave is not one channel of finite floats.
    """
    samples = framing.validate_wave(wave, sample_rate, hop_length, "PitchTrack")
    if not _MIN_HERTZ <= f_min < f_max <= _MAX_HERTZ:
        raise ConfigError(f"Pitch needs {_MIN_HERTZ} <= f_min < f_max <= {_MAX_HERTZ} Hz, not {f_min} and {f_max}.")
    resampled = resample((samples - samples.mean()) / (np.abs(samples).max() or 1), sample_rate, RATE)
    hertz, voiced = pitch_of_stream([resampled], len(samples), sample_rate, hop_length, f_min, f_max)
    return PitchTrack(hertz.to(wave.device), voiced.to(wave.device))


def pitch_of_stream(
    blocks: Iterable[Array], length: int, sample_rate: int, hop_length: int, f_min: float, f_max: float
) -> PitchTrack:
    """`pitch` for a wave that had `length` samples at `sample_rate`. Only each frame's candidates are held.

    Args:
        blocks: The wave at `RATE`, with a mean of 0 and a peak of about 1.
    """
    centers = np.rint(np.arange(length // hop_length + 1) * (hop_length * RATE / sample_rate)).astype(np.int64)
    window = np.hanning(2 * round(_PERIODS * RATE / f_min / 2) + 1).astype(np.float32)
    octaves, strengths = np.zeros((2, len(centers), _CANDIDATES), np.float32)
    levels, done = np.zeros(len(centers), np.float32), 0
    for frames in framing.frame_blocks(blocks, centers, len(window)):
        rows, done = slice(done, done + len(frames)), done + len(frames)
        octaves[rows], strengths[rows], levels[rows] = _find_candidates(frames, window, f_min, f_max)

    loudest = voice_peak_level(
        20 * np.log10(levels.clip(min=1e-6)), strengths.max(1) > _VOICING_THRESHOLD, sample_rate / hop_length
    )
    unvoiced = _VOICING_THRESHOLD + np.maximum(
        0, 2 - levels / 10 ** (loudest / 20) * (1 + _VOICING_THRESHOLD) / _SILENCE_THRESHOLD
    )
    path = _viterbi(octaves, np.column_stack([strengths, unvoiced]), 0.01 * sample_rate / hop_length)
    voiced = path < _CANDIDATES
    hertz = np.zeros(len(path))
    voiced_frames = np.flatnonzero(voiced)
    if len(voiced_frames):
        hertz = 2 ** np.interp(np.arange(len(path)), voiced_frames, octaves[voiced_frames, path[voiced_frames]])
    return PitchTrack(torch.from_numpy(hertz).float(), torch.from_numpy(voiced))


def _find_candidates(frames: Array, window: Array, f_min: float, f_max: float) -> tuple[Array, Array, Array]:
    """Each frame's best peaks as log2 of Hz, their strengths, and the frame's amplitude."""
    rate = RATE * _OVERSAMPLING
    first, last = math.floor(rate / f_max), math.ceil(rate / f_min)
    frames = frames - (frames @ window / window.sum())[:, None]
    correlation = _autocorrelation(frames * window, last + 2) / _autocorrelation(window, last + 2)
    before, peak, after = (correlation[:, first + shift : last + 1 + shift] for shift in (-1, 0, 1))
    is_peak = (peak > before) & (peak >= after)
    offset = np.where(is_peak, (after - before) / np.maximum(2 * (2 * peak - before - after), 1e-9), 0)
    height = peak + (after - before) * offset / 4
    lags = np.arange(first, last + 1, dtype=np.float32) + offset
    octaves = np.log2(rate / lags)
    # A formant rings for a few of its periods, in a consonant or a creak. A high note correlates later too.
    later = np.rint(lags * np.maximum(min(_RINGING_SECONDS * rate, last) // lags, 1)).astype(np.int64)
    lasting = np.take_along_axis(correlation, later, 1) + 0.15
    # A note that starts or ends looks like ringing too, and the multiples of its period must not gain by that.
    best_peak = np.where(is_peak, height + _OCTAVE_COST * octaves, -np.inf).argmax(1)[:, None]
    periods = lags / np.take_along_axis(lags, best_peak, 1)
    is_multiple = (periods > 1.5) & (np.abs(periods - np.rint(periods)) < 0.1)
    height = np.minimum(height, np.where(is_multiple, np.take_along_axis(lasting, best_peak, 1), lasting))
    # A correlation above 1 comes from a change of level within the window, and is no better for it.
    strengths = np.minimum(height, 1 / np.maximum(height, 1e-9)) - _OCTAVE_COST * (math.log2(f_max) - octaves)
    strengths = np.pad(np.where(is_peak, strengths, -np.inf), ((0, 0), (0, _CANDIDATES)), constant_values=-np.inf)
    best = np.argpartition(-strengths, _CANDIDATES - 1)[:, :_CANDIDATES]
    # At the centre alone: a window that only grazes a note would find that note's pitch in the silence beside it.
    middle = frames[:, len(window) // 3 : -(len(window) // 3)]
    return (
        np.take_along_axis(octaves, np.minimum(best, last - first), 1),
        np.take_along_axis(strengths, best, 1),
        middle.std(1),
    )


def _autocorrelation(frames: Array, lags: int) -> Array:
    """The autocorrelation at the first `lags` lags, normalized to 1 at lag 0."""
    size = scipy.fft.next_fast_len(frames.shape[-1] + lags // _OVERSAMPLING + 1, real=True)
    values: Array = scipy.fft.irfft(np.abs(scipy.fft.rfft(frames, size)) ** 2, size * _OVERSAMPLING)[..., :lags]
    values /= np.maximum(values[..., :1], 1e-20)
    return values


def _viterbi(octaves: Array, strengths: Array, cost_scale: float) -> NDArray[np.int64]:
    """The candidate chosen in each frame. The last column of `strengths` stands for unvoiced."""
    costs = np.full((_CANDIDATES + 1, _CANDIDATES + 1), _VOICING_CHANGE_COST * cost_scale)
    costs[-1, -1] = 0
    backpointers, totals = np.zeros(strengths.shape, np.int8), strengths[0].astype(np.float64)
    for frame in range(1, len(strengths)):
        costs[:-1, :-1] = _OCTAVE_JUMP_COST * cost_scale * np.abs(octaves[frame, :, None] - octaves[frame - 1])
        options = totals - costs
        backpointers[frame], totals = options.argmax(1), options.max(1) + strengths[frame]
    path = np.full(len(strengths), totals.argmax())
    for frame in range(len(path) - 1, 0, -1):
        path[frame - 1] = backpointers[frame, path[frame]]
    return path
