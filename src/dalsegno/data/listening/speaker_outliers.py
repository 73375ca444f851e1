"""Telling a clip with another voice in it from the rest of its speaker's, without a model of speakers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dalsegno.audio import decoding
from dalsegno.data.recognition import RATE

MIN_CLIPS = 12
_FRAME = RATE // 50
_REFERENCE_CLIPS = 256
_TYPICAL_SHARE = 0.75
_RIDGE = 0.3
# Periods are sought in the band of the first harmonics, at a rate that resolves them, from 60 to 500 Hz.
_BAND_RATE, _PERIOD_RATE = 2400, 12000
_HOP, _SHORTEST_PERIOD, _LONGEST_PERIOD = 120, 24, 200
_STRETCH_FRAMES = 60


class SpeakerFeatures(NamedTuple):
    """The sound of one clip's voice: an `embedding` of so many `seconds` of speech, and its `aperiodicity` in dB."""

    embedding: NDArray[np.float16]
    seconds: float
    aperiodicity: float


def measure_voice(wave: decoding.Samples, features: NDArray[np.float32]) -> SpeakerFeatures:
    """The embedding is the mean of a recogniser's `[frames, width]` features where the wave is loud.

    An encoder's first layer still holds the timbre that later ones discard. Frames are 20 ms apart.
    """
    count = min(len(features), len(wave) // _FRAME)
    powers = wave[: count * _FRAME].reshape(count, _FRAME).var(1)
    speech = features[:count][powers >= powers.max() / 1000]
    return SpeakerFeatures(speech.mean(0).astype(np.float16), len(speech) * _FRAME / RATE, _measure_aperiodicity(wave))


def _measure_aperiodicity(wave: decoding.Samples) -> float:
    """In dB, the share of the sound that no single pitch explains, in the 0.6 s of speech where that is largest.

    One voice is nearly periodic in its best frames, and two at once never are.
    """
    band = decoding.resample(decoding.resample(wave, RATE, _BAND_RATE), _BAND_RATE, _PERIOD_RATE).astype(np.float64)
    length = _HOP + _LONGEST_PERIOD
    frames = sliding_window_view(np.pad(band, (0, length)), length)[::_HOP]
    spectra = np.fft.rfft(frames, 512) * np.fft.rfft(frames[:, :_HOP], 512).conj()
    sums = np.pad(np.cumsum(frames**2, 1), ((0, 0), (1, 0)))
    energies = sums[:, _HOP:length] - sums[:, :_LONGEST_PERIOD]
    correlations = np.fft.irfft(spectra)[:, :_LONGEST_PERIOD] / np.sqrt(energies[:, :1] * energies + 1e-20)
    best = correlations[energies[:, 0] >= energies[:, 0].max() / 100, _SHORTEST_PERIOD:].max(1)
    levels = 10 * np.log10(1 - best.clip(0, 0.9999))
    stretches = sliding_window_view(levels, min(_STRETCH_FRAMES, len(levels)))
    return round(float(np.quantile(stretches, 0.3, axis=1).max()), 2)


def measure_novelty(voices: Sequence[SpeakerFeatures]) -> NDArray[np.float64]:
    """For each of one speaker's clips, the logarithm of its distance from the others over the usual distance.

    Clips differ most by what is said, so the distance is what is left after a ridge regression on typical clips.
    Those are the nearest three quarters, which keeps several clips of one stranger from vouching for each other.
    """
    embeddings = np.array([voice.embedding for voice in voices], np.float32)
    seconds = np.array([voice.seconds for voice in voices])
    novelty = _discount_length(np.linalg.norm(embeddings - np.median(embeddings, 0), axis=1), seconds)
    for _ in range(2):
        typical = np.flatnonzero(novelty <= np.quantile(novelty, _TYPICAL_SHARE))
        typical = typical[:: -(-len(typical) // _REFERENCE_CLIPS)]
        centred = embeddings - embeddings[typical].mean(0)
        variance = float(np.square(centred[typical]).sum(1).mean()) + 1e-9
        # A large constant makes the weights sum to 1. Otherwise each typical clip would be minus the sum of the rest.
        centred = np.pad(centred, ((0, 0), (0, 1)), constant_values=10 * variance**0.5)
        reference = centred[typical].astype(np.float64)
        gram, ridge = reference @ reference.T, _RIDGE * variance * np.eye(len(reference))
        weights = centred @ np.linalg.solve(gram + ridge, reference).T.astype(np.float32)
        distances = np.linalg.norm(centred - weights @ centred[typical], axis=1)
        distances[typical] /= 1 - weights[typical].diagonal()  # As if each had been left out of its own regression.
        novelty = _discount_length(distances, seconds)
    return novelty


def _discount_length(distances: NDArray[Any], seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    """A short clip has few sounds to average over, so it lies further out. Few clips give a poor slope."""
    logs = np.log(distances.astype(np.float64) + 1e-9)
    design, fitted = np.stack([np.ones(len(logs)), np.log(seconds)], 1), np.ones(len(logs), bool)
    for _ in range(3):
        intercept, slope = np.linalg.lstsq(design[fitted], logs[fitted], rcond=None)[0]
        rest = logs - intercept - np.clip(slope, -0.5, -0.2) * design[:, 1]
        fitted = rest <= np.quantile(rest, 0.8)
    return np.asarray(rest - np.median(rest))
