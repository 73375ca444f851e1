"""Measures of a clip's noise, hum, reverberation, edges and pauses, which need no model."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dalsegno.audio import decoding

# A shorter clip may have no pause in which to hear its noise, and a longer one has yet to be cut into sentences.
MIN_SECONDS, MAX_SECONDS = 1.0, 60.0
_MIN_RATE = 8000
_BAND_EDGES = np.array([140, 400, 700, 1100, 1600, 2400, 3400, 4800, 6800])
_LOW_BANDS = 4
_HOP_SECONDS = 0.016
_DECAY_HOPS = 3
_HUM_RATE, _HUM_WINDOW, _HUM_HARMONICS = 1000, 400, 6
_HUM_PROMINENCE_DB = 20
_NOTHING_DB = -120.0


class SignalQuality(NamedTuple):
    """Levels are in dB against the clip's own speech, so that gain does not change them.

    Attributes:
        start, end: The level of the first and of the last 20 ms.
        pause: The seconds of the longest pause inside the clip.
        noise: The level of what is left in the clip's quietest moments.
        low_noise, high_noise: The same as a mean of bands, below and above 1.6 kHz.
        high_noise_spread: How far the quiet moments differ above 1.6 kHz. In steady noise they hardly do.
        decay: How many dB the sound falls within 48 ms, where it falls fastest. A room slows that.
        hum: The level of steady tones at multiples of `mains` Hz.
    """

    start: float
    end: float
    pause: float
    noise: float
    low_noise: float
    high_noise: float
    high_noise_spread: float
    decay: float
    hum: float
    mains: float


def measure_quality(wave: decoding.Samples, rate: int, envelope: NDArray[np.float32]) -> SignalQuality | None:
    """Measure a mono wave, given its power in each hundredth of a second. `None` if it is too short or silent."""
    speech = float(envelope[envelope >= envelope.max() / 1000].mean())
    if len(wave) < MIN_SECONDS * rate or rate < _MIN_RATE or speech < 1e-12:
        return None
    wave = (wave - wave.mean()) / np.float32(speech**0.5)
    bands = _band_powers(wave, rate)
    quiet = np.sort((bands[2:] + bands[1:-1] + bands[:-2]) / 3, axis=0)
    floor, above_floor = (quiet[int(share * len(quiet))] for share in (0.03, 0.15))
    hum, mains = _measure_hum(wave, rate)
    values = SignalQuality(
        start=_to_db(wave[: rate // 50].var()),
        end=_to_db(wave[-rate // 50 :].var()),
        pause=(np.diff(np.flatnonzero(envelope > speech / 300)).max(initial=1) - 1) / 100,
        noise=_to_db(floor.sum()),
        low_noise=_to_db(floor[:_LOW_BANDS]).mean(),
        high_noise=_to_db(floor[_LOW_BANDS:]).mean(),
        high_noise_spread=(_to_db(above_floor) - _to_db(floor))[_LOW_BANDS:].mean(),
        decay=_measure_decay(_to_db(bands)),
        hum=hum,
        mains=mains,
    )
    return SignalQuality(*(round(float(value), 2) for value in values))


def _to_db(power: Any) -> Any:
    return 10 * np.log10(power + 10 ** (_NOTHING_DB / 10))


def _band_powers(wave: decoding.Samples, rate: int) -> NDArray[np.float32]:
    """`[frames, bands]`, in the bands that this rate has."""
    hop = round(_HOP_SECONDS * rate)
    size = -(-hop // 128) * 256
    window = np.hanning(2 * hop).astype(np.float32)
    edges = np.round(_BAND_EDGES[0.45 * rate > _BAND_EDGES] * size / rate).astype(int)
    frames = sliding_window_view(wave, 2 * hop)[::hop]
    padded = np.zeros((len(frames), size), np.float32)
    np.multiply(frames, window, out=padded[:, : 2 * hop])
    spectra = np.fft.rfft(padded, norm="ortho")[:, : edges[-1]]  # NumPy's default norm works in float64, and is slower.
    powers = np.add.reduceat(spectra.real**2 + spectra.imag**2, edges[:-1], axis=1)
    return np.asarray(powers * 2 / np.square(window).sum(), np.float32)


def _measure_decay(levels: NDArray[np.float32]) -> float:
    """Only falls from near a band's top count, so that long pauses do not thin them out."""
    before, after = levels[:-_DECAY_HOPS], levels[_DECAY_HOPS:]
    is_loud = before > before.max(0) - 35
    falls = np.sort(np.where(is_loud, before - after, -np.inf), axis=0)[::-1]
    return float(falls[is_loud.sum(0) // 25, np.arange(falls.shape[1])].mean())


def _measure_hum(wave: decoding.Samples, rate: int) -> tuple[float, int]:
    """The level and the frequency of mains hum: narrow peaks that are there four fifths of the time, as no voice is."""
    window = np.hanning(_HUM_WINDOW)
    frames = sliding_window_view(decoding.resample(wave, rate, _HUM_RATE), _HUM_WINDOW)[:: _HUM_WINDOW // 4]
    powers = np.abs(np.fft.rfft(frames * window, _HUM_RATE)) ** 2 * 2 / window.sum() ** 2  # A bin is 1 Hz.
    steady = np.sort(powers, axis=0)[len(powers) // 5]
    levels, found = _to_db(steady), []
    for mains in (50, 60):
        hertz = mains * np.arange(1, _HUM_HARMONICS + 1)
        beside = np.maximum(levels[hertz - 9] + levels[hertz - 12], levels[hertz + 9] + levels[hertz + 12]) / 2
        found.append((_to_db(steady[hertz[levels[hertz] - beside > _HUM_PROMINENCE_DB]].sum()), mains))
    return max(found)
