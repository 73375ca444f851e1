"""Cutting a user's wave into frames for analysis, a block at a time so that memory stays bounded."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dalsegno.audio.decoding import BLOCK, Samples, split_stream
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


def frame_blocks(blocks: Iterable[Samples], centers: NDArray[np.int64], length: int) -> Iterator[Samples]:
    """Yield a stream's frames around `centers` in blocks `[frames, length]`, with silence beyond both ends."""
    pieces = (block[start : start + BLOCK] for block in blocks for start in range(0, len(block), BLOCK))
    padded = itertools.chain([np.zeros(length // 2, np.float32)], pieces, [np.zeros(length, np.float32)])
    count = max(_BLOCK_SAMPLES // length, 1)
    groups = [centers[start : start + count] for start in range(0, len(centers), count)]
    spans = split_stream(padded, ((group[0], group[-1] + length) for group in groups))
    for group, samples in zip(groups, spans, strict=True):
        yield np.lib.stride_tricks.sliding_window_view(samples, length)[group - group[0]]
