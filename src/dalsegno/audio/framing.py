"""Cutting a user's wave into frames for analysis, a block at a time so that memory stays bounded."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dalsegno.audio.decoding import Samples
from dalsegno.errors import DataError, whole_number

_BLOCK_SAMPLES = 2**18


def checked(wave: Tensor, sample_rate: int, hop_length: int, purpose: str) -> Samples:
    """The samples, if they are one channel of finite floats."""
    whole_number(sample_rate, "sample_rate")
    whole_number(hop_length, "hop_length")
    if not isinstance(wave, Tensor):
        raise DataError(f"{purpose} needs a tensor, not {type(wave).__name__}. Use torch.as_tensor(wave).")
    if wave.ndim != 1 or not len(wave) or not wave.is_floating_point():
        raise DataError(
            f"{purpose} needs one channel of float samples, [samples], not {wave.dtype} of shape "
            f"{list(wave.shape)}. Take one wave at a time, as audio.load gives it."
        )
    samples: Samples = wave.detach().float().cpu().numpy()
    if not np.isfinite(samples).all():
        raise DataError(f"{purpose} cannot be measured in a wave that holds NaN or infinity. Check what made it.")
    return samples


def blocks(samples: Samples, centres: NDArray[np.int64], length: int) -> Iterator[Samples]:
    """Blocks `[frames, length]` of the frames around `centres`, with silence beyond both ends."""
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, (length // 2, length)), length)
    count = max(_BLOCK_SAMPLES // length, 1)
    for start in range(0, len(centres), count):
        yield frames[centres[start : start + count]]
