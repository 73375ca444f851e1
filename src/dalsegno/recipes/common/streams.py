"""Signals of any length as streams of blocks along their last axis, so that memory stays bounded."""

from collections.abc import Iterable, Iterator

import soxr
import torch
from torch import Tensor
from torch.nn import functional


def windows(blocks: Iterable[Tensor], size: int, context: int = 0) -> Iterator[tuple[Tensor, int]]:
    """Each `size` items with up to `context` more on either side, and how many of those come before.

    The windows are the same however the signal was cut into blocks.
    """
    buffer, before = None, 0
    for block in blocks:
        buffer = block if buffer is None else torch.cat([buffer, block], -1)
        while buffer.shape[-1] >= before + size + context:
            yield buffer[..., : before + size + context], before
            buffer, before = buffer[..., max(before + size - context, 0) :], min(before + size, context)
    while buffer is not None and buffer.shape[-1] > before:
        yield buffer, before
        buffer, before = buffer[..., max(before + size - context, 0) :], min(before + size, context)


def resample(blocks: Iterable[Tensor], rate: int, new_rate: int, *, multiple: int = 1) -> Iterator[Tensor]:
    """A float32 wave at another rate, padded with silence to a `multiple` that covers the original."""
    stream = soxr.ResampleStream(rate, new_rate, 1) if rate != new_rate else None
    samples_in = samples_out = 0
    for block in blocks:
        samples_in += len(block)
        for part in block.split(rate):  # However much the rate rises, a second at a time is little.
            resampled = part if stream is None else torch.from_numpy(stream.resample_chunk(part.contiguous().numpy()))
            samples_out += len(resampled)
            yield resampled
    rest = torch.zeros(0, dtype=torch.float32)
    if stream is not None:
        rest = torch.from_numpy(stream.resample_chunk(rest.numpy(), last=True))
    length = count_frames(samples_in, rate, new_rate, multiple) * multiple
    yield functional.pad(rest, (0, length - samples_out - len(rest)))


def count_frames(samples: int, rate: int, new_rate: int, hop_length: int) -> int:
    """How many hops at `new_rate` it takes to cover `samples` at `rate`."""
    return -(-samples * new_rate // (rate * hop_length))


def truncate(blocks: Iterable[Tensor], samples: int) -> Iterator[Tensor]:
    """The wave up to this length."""
    for block in blocks:
        yield block[: max(samples, 0)]
        samples -= len(block)
