"""The K-weighting of ITU-R BS.1770, and a clip's gated loudness. No torch, and none of SciPy's slow imports."""

import functools

import numpy as np
from numpy.typing import NDArray

from dalsegno.audio.decoding import Samples

OFFSET_DB = -0.691
# At 48 kHz: a shelf and a high-pass, each as numerator and denominator.
_BIQUADS = (
    ((1.53512485958697, -2.69169618940638, 1.19839281085285), (1, -1.69065929318241, 0.73248077421585)),
    ((1, -2, 1), (1, -1.99004745483398, 0.99007225036621)),
)


@functools.lru_cache(8)
def k_weights(size: int, sample_rate: int) -> NDArray[np.float64]:
    """Factors for the squared bins of a real FFT, whose sum is then the weighted signal's energy."""
    z = np.exp(2j * np.pi * np.minimum(np.fft.rfftfreq(size, 1 / sample_rate), 24000) / 48000)
    return np.asarray(np.prod([np.abs(np.polyval(b, z) / np.polyval(a, z)) ** 2 for b, a in _BIQUADS], 0) * 2 / size)


def integrated_loudness(samples: Samples, sample_rate: int) -> float:
    """LUFS over blocks of 0.4 s, less those 10 dB under the mean. A shorter clip is measured as its own repetition.

    The standard's gate at -70 is taken from the peak, so that a quiet recording has a loudness too.
    """
    hop = max(round(sample_rate / 10), 1)
    peak = max(float(np.abs(samples).max()), 1e-9)
    repeated = np.tile(samples / np.float32(peak), 5 * hop // len(samples) + 1)
    # Sine windows that overlap by half share out each sample's energy, and let no rumble leak into the band.
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(repeated, hop // 2, "reflect"), 2 * hop)[::hop]
    window = np.sin(np.pi * (np.arange(2 * hop, dtype=np.float32) + 0.5) / (2 * hop))
    spectra = np.fft.rfft(frames * window, norm="forward")  # Unscaled, NumPy works in float64, at a seventh the speed.
    powers = np.einsum("fb,b->f", spectra.real**2 + spectra.imag**2, k_weights(2 * hop, sample_rate)) * 4 * hop
    blocks = np.convolve(powers, np.ones(4) / 4, "valid")
    blocks = blocks[blocks >= min(10 ** ((-70 - OFFSET_DB) / 10), blocks.max())]
    power = blocks[blocks >= blocks.mean() / 10].mean()
    return float(10 * np.log10(power * peak**2 + 1e-30) + OFFSET_DB)
