"""How far speech is from a recording of the same text, measured without any trained model."""

from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.spatial
from numpy.typing import NDArray
from torch import Tensor

from dalsegno import audio
from dalsegno.recipes.common import judges

_MEL = audio.Mel(sample_rate=judges.RATE, n_fft=512, win_length=512, hop_length=256, n_mels=40, f_min=60, f_max=7000)
_FLOOR = -7.0  # About 50 dB under the loud bands, so that the noise in pauses does not count.
_TELEPHONE_BANDS = 30
_COEFFICIENTS = 6  # The finer ones tell more of the speaker and the pitch than of the words.


class Distances(NamedTuple):
    """Two comparisons of speech with a recording of its text, each after dynamic time warping.

    Attributes:
        spectral: The root mean square difference of the log-mels, in nepers.
        mismatch: The distance of the cepstra, without either voice's average, over their distance with the recording
            played backwards. Speech that says something else, or nothing, is no nearer to one than to the other, and
            gets about 1.
    """

    spectral: float
    mismatch: float


def measure_distances(made: Tensor, real: Tensor, sample_rate: int) -> Distances:
    """Compare two mono waves. Time and memory grow with the product of their lengths."""
    to_mel = audio.MelTransform(_MEL)
    mels = [to_mel(judges.standardize(wave, sample_rate)).clamp_min(_FLOOR).T.double().numpy() for wave in (made, real)]
    ours, theirs = map(_normalized_cepstra, mels)
    forwards, backwards = warped_distance(ours, theirs), warped_distance(ours, theirs[::-1])
    return Distances(warped_distance(*mels) / _MEL.n_mels**0.5, forwards / backwards if backwards else 1.0)


def warped_distance(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    """The mean Euclidean distance between two sequences `[frames, features]`, along their best monotonic alignment.

    A diagonal move counts twice, so every alignment has the same total weight (Sakoe and Chiba, 1978).
    """
    costs = scipy.spatial.distance.cdist(first, second)
    totals = costs[0].cumsum() + costs[0, 0]
    for row in costs[1:]:
        entering = totals + row
        entering[1:] = np.minimum(entering[1:], totals[:-1] + 2 * row[1:])
        along = row.cumsum()
        totals = along + np.minimum.accumulate(entering - along)  # The best place to have entered this row.
    return float(totals[-1]) / (len(first) + len(second))


def _normalized_cepstra(log_mel: NDArray[np.float64]) -> NDArray[np.float64]:
    """From the band that even a telephone recording has."""
    cepstra: NDArray[np.float64] = scipy.fft.dct(log_mel[:, :_TELEPHONE_BANDS], norm="ortho")[:, :_COEFFICIENTS]
    cepstra -= cepstra.mean(0)
    return cepstra / (float(cepstra.std()) + 1e-3)
