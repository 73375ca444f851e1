"""Reading a stored log-mel, and telling from its values when it has another definition than the vocoder's."""

import math
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dalsegno.audio import MelTransform
from dalsegno.audio.mel import log_factor
from dalsegno.errors import DataError

_NOISE_RMS = 1e-3  # -60 dBFS. Some bands of a recording fall well below such noise, at least in its pauses.


def read_mel(path: Path, transform: MelTransform) -> Tensor:
    """The log-mel `[n_mels, frames]` in a `.npy` file. It warns of values that `transform` would hardly give."""
    try:
        array = np.lib.format.open_memmap(path, "r")  # It refuses pickles, and shapes that the file cannot hold.
    except Exception as error:  # NumPy's header parser lets several kinds through.
        raise DataError(f"{path} is not a NumPy array of numbers ({error}). Write it with numpy.save.") from error
    mel, shape = transform.mel, list(array.shape)
    values = array[0] if array.ndim == 3 and len(array) == 1 else array
    if values.ndim != 2 or mel.n_mels not in values.shape or not values.size or values.dtype.kind != "f":
        raise DataError(
            f"{path} is {array.dtype} {shape}, and this vocoder takes floats of shape [{mel.n_mels}, frames]."
        )
    log_mel = torch.from_numpy(np.array(values if len(values) == mel.n_mels else values.T, np.float32))
    if not log_mel.isfinite().all():
        raise DataError(f"{path} holds NaN or infinity. Clamp the mel to at least {mel.floor} before its logarithm.")
    if mismatch := describe_scale_mismatch(log_mel, transform):
        warnings.warn(f"{path} {mismatch}. Check its definition against 'mel' in the run's config.yaml.", stacklevel=2)
    return log_mel


def describe_scale_mismatch(log_mel: Tensor, transform: MelTransform) -> str | None:
    """Why the values seem to be on another scale, if they do."""
    mel = transform.mel
    low, high = (math.log(level) * log_factor(mel) for level in (mel.floor, mel.n_fft**mel.power))
    least, most = log_mel.min().item(), log_mel.max().item()
    ranges = (
        f"has values from {least:.3g} to {most:.3g}, and this vocoder's {mel.log} mels lie from {low:.3g} to {high:.3g}"
    )
    if least < low - (high - low) / 4 or most > high or least >= 0:
        return ranges
    # The least value may be another definition's floor, which digital silence reaches on any scale.
    above_floor = log_mel[log_mel > least] if most > least else log_mel
    if np.percentile(above_floor.numpy(), 1) > _noise_level(transform):
        return f"{ranges}. Nothing in it is quiet: unless it is of loud noise, it is in log10 or scaled, as to [-4, 4]"
    return None


def _noise_level(transform: MelTransform) -> float:
    """The log-mel of faint white noise in the band that takes least of it, and no less than ten times the floor."""
    mel, gains = transform.mel, transform.filters.sum(1)
    magnitude = _NOISE_RMS * transform.window.norm().item()
    level = magnitude**mel.power * gains[gains > 0].min().item()
    return math.log(max(level, 10 * mel.floor)) * log_factor(mel)
