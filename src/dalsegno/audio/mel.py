"""A mel spectrogram's whole definition as a value, and the transform that computes it."""

import dataclasses
import math
from typing import Any, Literal, get_args, get_origin

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from dalsegno.audio import stft
from dalsegno.errors import ConfigError, DataError, suggest

_PRESETS: dict[str, dict[str, Any]] = {
    "hifigan": {},
    "tacotron2": {"padding": "center", "epsilon": 0.0},
    "vocos": {
        "sample_rate": 24000,
        "n_mels": 100,
        "f_max": None,
        "padding": "center",
        "scale": "htk",
        "norm": "none",
        "epsilon": 0.0,
        "floor": 1e-7,
    },
}
_LOG_FACTOR = {"ln": 1.0, "log10": 1 / math.log(10), "db": 20 / math.log(10)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mel:
    """All the settings of a log-mel spectrogram. The defaults are HiFi-GAN's.

    Two models can share spectrograms only if their settings are equal. To store them in a config or a checkpoint, use
    `dataclasses.asdict(mel)` and `Mel(**fields)`.

    Attributes:
        sample_rate: The audio's sample rate in Hz.
        n_fft: The size of the Fourier transform, in samples.
        hop_length: The samples from one frame to the next.
        win_length: The window's length in samples. The window is centred within `n_fft`.
        window: The window function.
        padding: `"center"` pads `n_fft // 2` on each side and gives `samples // hop_length + 1` frames. `"same"` pads
            `n_fft - hop_length` in all and gives `samples // hop_length`.
        pad_mode: `"reflect"` pads with the mirrored wave, and `"constant"` with zeros.
        n_mels: The number of mel bands.
        f_min: The bottom of the lowest band in Hz.
        f_max: The top of the highest band in Hz. `None` is half the sample rate.
        scale: The formula that converts hertz to mels.
        norm: `"slaney"` gives every band's filter the same area, and `"none"` the same peak.
        power: The exponent of the spectrum, 1 for magnitudes or 2 for powers.
        epsilon: A small number that is added to each squared magnitude.
        log: The logarithm to take. `"db"` is `20 / power * log10`.
        floor: Smaller values are raised to this before the logarithm.
    """

    sample_rate: int = 22050
    n_fft: int = 1024
    hop_length: int = 256
    win_length: int = 1024
    window: Literal["hann", "hamming"] = "hann"
    padding: Literal["same", "center"] = "same"
    pad_mode: Literal["reflect", "constant"] = "reflect"
    n_mels: int = 80
    f_min: float = 0.0
    f_max: float | None = 8000.0
    scale: Literal["slaney", "htk"] = "slaney"
    norm: Literal["slaney", "none"] = "slaney"
    power: Literal[1, 2] = 1
    epsilon: float = 1e-9
    log: Literal["ln", "log10", "db"] = "ln"
    floor: float = 1e-5

    @classmethod
    def named(cls, name: str, **changes: Any) -> "Mel":
        """Return the settings of a published model.

        Args:
            name: `"hifigan"`, `"tacotron2"` or `"vocos"`.
            **changes: Settings to change, such as `n_mels=100`.
        """
        if name not in _PRESETS:
            raise ConfigError(f"There is no mel definition named '{name}'. {suggest(name, _PRESETS)}")
        return cls(**_PRESETS[name] | changes)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if get_origin(field.type) is Literal and value not in get_args(field.type):
                raise ConfigError(f"mel {field.name} cannot be {value!r}. {suggest(value, get_args(field.type))}")
            if field.type is int and not (isinstance(value, int) and 0 < value <= 2**20):
                raise ConfigError(f"mel {field.name} must be a whole number from 1 to {2**20}, not {value!r}.")
        if not self.hop_length <= self.win_length <= self.n_fft:
            raise ConfigError(
                f"mel needs hop_length <= win_length <= n_fft, but has {self.hop_length}, {self.win_length} and "
                f"{self.n_fft}. A usual choice is win_length = n_fft = {4 * self.hop_length}."
            )
        nyquist, f_max = self.sample_rate / 2, _effective_f_max(self)
        if not 0 <= self.f_min < f_max <= nyquist:
            raise ConfigError(
                f"mel needs 0 <= f_min < f_max <= {nyquist:g} (half of sample_rate), but has f_min {self.f_min:g} "
                f"and f_max {f_max:g}. For the whole band, set f_min to 0 and f_max to {nyquist:g}."
            )
        if not (self.floor > 0 and self.epsilon >= 0):
            raise ConfigError(f"mel needs floor > 0 and epsilon >= 0, but has {self.floor} and {self.epsilon}.")


def _effective_f_max(mel: Mel) -> float:
    return mel.sample_rate / 2 if mel.f_max is None else mel.f_max


def filterbank(mel: Mel) -> NDArray[np.float64]:
    """The triangular mel filters, `[n_mels, n_fft // 2 + 1]`."""
    low, high = _hertz_to_mel(np.array([mel.f_min, _effective_f_max(mel)]), mel.scale)
    edges = _mel_to_hertz(np.linspace(low, high, mel.n_mels + 2), mel.scale)
    bins = np.fft.rfftfreq(mel.n_fft, 1 / mel.sample_rate)
    filters = np.stack([np.interp(bins, edges[band : band + 3], [0, 1, 0]) for band in range(mel.n_mels)])
    if mel.norm == "slaney":
        filters *= 2 / (edges[2:] - edges[:-2])[:, None]
    return filters


# Slaney's scale is linear up to 1 kHz (15 mels), then rises 27 mels for each factor of 6.4.
def _hertz_to_mel(hertz: NDArray[np.float64], scale: str) -> NDArray[np.float64]:
    if scale == "htk":
        return 2595 * np.log10(1 + hertz / 700)
    return np.where(hertz < 1000, hertz * 0.015, 15 + 27 * np.log(np.maximum(hertz, 1000) / 1000) / np.log(6.4))


def _mel_to_hertz(mels: NDArray[np.float64], scale: str) -> NDArray[np.float64]:
    if scale == "htk":
        return 700 * (10 ** (mels / 2595) - 1)
    return np.where(mels < 15, mels / 0.015, 1000 * 6.4 ** ((mels - 15) / 27))


def left_padding(mel: Mel) -> int:
    """How many samples the first frame reaches before the signal's start."""
    return mel.n_fft // 2 if mel.padding == "center" else (mel.n_fft - mel.hop_length) // 2


def log_factor(mel: Mel) -> float:
    """What the natural logarithm is multiplied by."""
    return _LOG_FACTOR[mel.log] / (mel.power if mel.log == "db" else 1)


class MelTransform(nn.Module):
    """A module that computes log-mel spectrograms, in float32 even under autocast.

    It is differentiable, has no state to save, and gives at least one frame however short the wave is.

    Args:
        mel: The spectrogram's settings.
    """

    window: Tensor
    filters: Tensor

    def __init__(self, mel: Mel) -> None:
        super().__init__()
        self.mel = mel
        window = {"hann": torch.hann_window, "hamming": torch.hamming_window}[mel.window](mel.win_length)
        margin = mel.n_fft - mel.win_length
        self.register_buffer("window", functional.pad(window, (margin // 2, margin - margin // 2)), persistent=False)
        self.register_buffer("filters", torch.from_numpy(filterbank(mel)).float(), persistent=False)

    def forward(self, wave: Tensor) -> Tensor:
        """Return log-mel spectrograms `[..., n_mels, frames]`.

        Args:
            wave: Float samples `[..., samples]` in [-1, 1], at the sample rate of `mel`.
        """
        mel = self.mel
        if wave.ndim == 0 or wave.shape[-1] == 0 or not wave.is_floating_point():
            raise DataError(
                f"A mel spectrogram needs float samples in [-1, 1] along the last axis, not {wave.dtype} "
                f"of shape {list(wave.shape)}."
            )
        left = left_padding(mel)
        right = mel.n_fft - left - (mel.hop_length if mel.padding == "same" else 0)
        right = max(right, mel.n_fft - left - wave.shape[-1])
        with torch.autocast(wave.device.type, enabled=False):
            if mel.pad_mode == "reflect":
                padded = stft.reflect_pad(wave.float(), left, right)
            else:
                padded = functional.pad(wave.float(), (left, right))
            spectra = stft.stft(padded, self.window.to(wave.device), mel.hop_length)
            magnitudes = stft.magnitude(spectra, mel.epsilon)
            bands = (magnitudes if mel.power == 1 else magnitudes.square()) @ self.filters.to(wave.device).T
            return (bands.clamp_min(mel.floor).log() * log_factor(mel)).transpose(-1, -2)
