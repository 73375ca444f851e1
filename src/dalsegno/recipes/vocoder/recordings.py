"""From a recording to its log-mel, whole or as a stream of blocks."""

import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from dalsegno.audio import MelTransform, decoding
from dalsegno.recipes.common import streams


def covering_mel(transform: MelTransform, wave: Tensor) -> Tensor:
    """A spectrogram whose frames cover the whole wave, also its last, incomplete hop."""
    if transform.mel.padding == "same":
        wave = functional.pad(wave, (0, -len(wave) % transform.mel.hop_length))
    result: Tensor = transform(wave.to(transform.window.device))
    return result


def covering_mel_blocks(transform: MelTransform, wave: Iterable[Tensor], chunk: int = 2048) -> Iterator[Tensor]:
    """The frames of `covering_mel`, for a wave that comes in blocks."""
    hop = transform.mel.hop_length
    for window, before in streams.windows(wave, chunk * hop, math.ceil(transform.mel.n_fft / hop) * hop):
        frames = covering_mel(transform, window)[:, before // hop :]
        is_last = len(window) - before <= chunk * hop  # Centred frames are one more than the hops.
        yield frames if is_last else frames[:, :chunk]


def read_wave_blocks(path: Path, sample_rate: int) -> tuple[Iterator[Tensor], int]:
    """What `audio.load` gives, in blocks, and its length. A first pass checks the whole file, and finds its level."""
    length, ceiling = 0, 1.0
    with decoding.open_audio(path) as stream:
        rate = stream.sample_rate
        for block in stream.blocks():
            length += len(block)
            ceiling = max(ceiling, float(abs(decoding.downmix(block)).max()))
    if rate == sample_rate:
        return _decode(path), length
    decoding.require_plausible_rate(path, rate)
    length = streams.count_frames(length, rate, sample_rate, 1)

    def resampled() -> Iterator[Tensor]:
        padded = itertools.chain(_decode(path), [torch.zeros(rate // sample_rate + 1)])
        return streams.truncate(streams.resample(padded, rate, sample_rate), length)

    overshoot = max(1.0, *(block.abs().max().item() / ceiling for block in resampled() if len(block)))
    return (block / overshoot for block in resampled()), length


def _decode(path: Path) -> Iterator[Tensor]:
    with decoding.open_audio(path) as stream:
        for block in stream.blocks():
            yield torch.from_numpy(decoding.downmix(block))
