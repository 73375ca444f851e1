"""Audio files to float tensors and back."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dalsegno import files
from dalsegno.audio import encoding
from dalsegno.audio.decoding import Samples, read, require_plausible_rate, resample
from dalsegno.errors import DataError


def load(
    path: files.StrPath, sample_rate: int | None = None, *, mono: bool = True, trim_db: float | None = None
) -> tuple[Tensor, int]:
    """Read a recording, and return its float32 samples, with full scale at ±1, and its sample rate.

    Args:
        path: A WAV, FLAC, Ogg, Opus, MP3 or AIFF file. The `m4a` extra adds M4A and the sound of videos.
        sample_rate: The rate to resample to, in Hz. The default is the file's own. If resampling would push the wave
            past full scale, all of it is turned down just enough.
        mono: Whether to average the channels into `[samples]`. Otherwise the shape is `[channels, samples]`.
        trim_db: Cut off both ends where they are this many decibels below the loudest part.

    Raises:
        DataError: The file is missing, unreadable, cut short or empty, or holds NaN or infinity.
    """
    samples, rate = read(Path(path), mono=mono)
    if sample_rate is not None and sample_rate != rate:
        require_plausible_rate(Path(path), rate)
        ceiling = max(1.0, float(np.abs(samples).max()))
        samples, rate = resample(samples, rate, sample_rate), sample_rate
        samples /= max(1.0, float(np.abs(samples).max()) / ceiling)
    if trim_db is not None:
        samples = samples[non_silent_range(samples, trim_db)]
    return torch.from_numpy(np.ascontiguousarray(samples.T)), rate


def save(path: files.StrPath, wave: Tensor | NDArray[Any], sample_rate: int) -> None:
    """Write a wave to an audio file. Missing folders are made, and a failure leaves an older file as it was.

    Args:
        path: The file. Its ending chooses the format: `.wav`, `.flac` or `.aiff` in 16 bits, `.ogg` or `.mp3`.
        wave: Float samples, `[samples]` or `[channels, samples]`. Those beyond ±1 are clipped.
        sample_rate: The wave's sample rate in Hz.

    Raises:
        DataError: The wave is not float, has another shape or holds NaN, or the file cannot be written.
    """
    path = Path(path)
    tensor = wave.detach().cpu() if isinstance(wave, Tensor) else torch.from_numpy(np.array(wave))
    if not tensor.is_floating_point():
        raise DataError(f"{path}: samples must be floats in [-1, 1], not {tensor.dtype}. Divide 16-bit ones by 32768.")
    if tensor.ndim not in (1, 2) or (tensor.ndim == 2 and not 0 < len(tensor) <= 64):
        raise DataError(f"{path}: a wave must be [samples] or [channels, samples], not {list(tensor.shape)}.")
    if tensor.isnan().any():
        raise DataError(f"{path}: the wave holds NaN, so it was not written. Check the model that made it.")
    encoding.write(path, tensor.float().numpy().T, sample_rate)


def non_silent_range(samples: Samples, decibels: float, frame: int = 2048, hop: int = 512) -> slice:
    """The slice that leaves out both ends where they are `decibels` or more below the loudest frame."""
    power = np.square(samples.reshape(len(samples), -1)).mean(1)
    running = np.concatenate([[0], np.cumsum(np.pad(power, frame // 2), dtype=np.float64)])
    energy = (running[frame:] - running[:-frame])[::hop]
    loud = np.flatnonzero(energy > energy.max() * 10 ** (-abs(decibels) / 10))
    return slice(loud[0] * hop, (loud[-1] + 1) * hop) if len(loud) else slice(None)
