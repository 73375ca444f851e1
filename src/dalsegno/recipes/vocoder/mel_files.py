"""Reading a stored log-mel, and telling from its values when it has another definition than the vocoder's."""

import math
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dalsegno.audio import Mel, MelTransform
from dalsegno.audio.mel import log_factor
from dalsegno.errors import DataError

_BLOCK_FRAMES = 4096
_NOISE_RMS = 1e-3  # -60 dBFS. Some bands of a recording fall well below such noise, at least in its pauses.


def read_mel_blocks(path: Path, transform: MelTransform) -> Iterator[Tensor]:
    """The log-mel in a `.npy` file, in blocks `[n_mels, frames]`.

    A first pass checks the whole file, and warns of values that `transform` would hardly give.
    """
    if mismatch := describe_scale_mismatch(_read_blocks(path, transform.mel), transform):
        warnings.warn(f"{path} {mismatch}. Check its definition against 'mel' in the run's config.yaml.", stacklevel=2)
    return _read_blocks(path, transform.mel)


def _read_blocks(path: Path, mel: Mel) -> Iterator[Tensor]:
    try:
        array = np.lib.format.open_memmap(path, "r")  # It refuses pickles, and shapes that the file cannot hold.
    except Exception as error:  # NumPy's header parser lets several kinds through.
        raise DataError(f"{path} is not a NumPy array of numbers ({error}). Write it with numpy.save.") from error
    values = array[0] if array.ndim == 3 and len(array) == 1 else array
    if values.ndim != 2 or mel.n_mels not in values.shape or not values.size or values.dtype.kind != "f":
        raise DataError(
            f"{path} is {array.dtype} {list(array.shape)}, and this vocoder takes floats of shape [{mel.n_mels}, frames]."
        )
    values = values if len(values) == mel.n_mels else values.T
    frames = values.shape[1]
    # The file is read, and the map gives only its layout: mapped pages would stay in the process's memory.
    with path.open("rb") as file:

        def read(first: int, count: int) -> NDArray[Any]:
            file.seek(array.offset + first * array.itemsize)
            return np.frombuffer(file.read(count * array.itemsize), array.dtype)

        for start in range(0, frames, _BLOCK_FRAMES):
            count = min(_BLOCK_FRAMES, frames - start)
            if values.flags.c_contiguous:
                block = np.stack([read(band * frames + start, count) for band in range(mel.n_mels)])
            else:
                block = read(start * mel.n_mels, count * mel.n_mels).reshape(count, mel.n_mels).T
            log_mel = torch.from_numpy(np.array(block, np.float32, order="C"))
            if not log_mel.isfinite().all():
                raise DataError(
                    f"{path} holds NaN or infinity. Clamp the mel to at least {mel.floor} before its logarithm."
                )
            yield log_mel


def describe_scale_mismatch(log_mel: Iterable[Tensor], transform: MelTransform) -> str | None:
    """Why the values in these blocks seem to be on another scale, if they do."""
    mel, noise = transform.mel, _noise_level(transform)
    low, high = (math.log(level) * log_factor(mel) for level in (mel.floor, mel.n_fft**mel.power))
    least, most, count, at_least, quiet = math.inf, -math.inf, 0, 0, 0
    for block in log_mel:
        if block.min().item() < least:
            least, at_least = block.min().item(), 0
        most, count = max(most, block.max().item()), count + block.numel()
        at_least += int((block == least).sum())
        quiet += int((block <= noise).sum())
    ranges = (
        f"has values from {least:.3g} to {most:.3g}, and this vocoder's {mel.log} mels lie from {low:.3g} to {high:.3g}"
    )
    if least < low - (high - low) / 4 or most > high or least >= 0:
        return ranges
    # The least value may be another definition's floor, which digital silence reaches on any scale.
    on_floor = at_least if most > least else 0
    if quiet - on_floor < 0.01 * (count - on_floor):
        return f"{ranges}. Nothing in it is quiet: unless it is of loud noise, it is in log10 or scaled, as to [-4, 4]"
    return None


def _noise_level(transform: MelTransform) -> float:
    """The log-mel of faint white noise in the band that takes least of it, and no less than ten times the floor."""
    mel, gains = transform.mel, transform.filters.sum(1)
    magnitude = _NOISE_RMS * transform.window.norm().item()
    level = magnitude**mel.power * gains[gains > 0].min().item()
    return math.log(max(level, 10 * mel.floor)) * log_factor(mel)
