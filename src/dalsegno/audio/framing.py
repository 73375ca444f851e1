"""Cutting a user's wave into frames for analysis, a block at a time so that memory stays bounded."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dalsegno.audio.decoding import Samples
from dalsegno.errors import DataError, require_int

_BLOCK_SAMPLES = 2**18


def validate_wave(wave: Tensor, sample_rate: int, hop_length: int, purpose: str) -> Samples:
    """Check that the wave is one channel of finite floats, and return it as a NumPy array."""
    require_int(sample_rate, "sample_rate")
    require_int(hop_length, "hop_length")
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


def frame_blocks(samples: Samples, centers: NDArray[np.int64], length: int) -> Iterator[Samples]:
    """Yield the frames around `centers` in blocks `[frames, length]`, with silence beyond both ends."""
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, (length // 2, length)), length)
    count = max(_BLOCK_SAMPLES // length, 1)
    for start in range(0, len(centers), count):
        yield frames[centers[start : start + count]]
