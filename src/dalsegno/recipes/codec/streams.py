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
    held, before = None, 0
    for block in blocks:
        held = block if held is None else torch.cat([held, block], -1)
        while held.shape[-1] >= before + size + context:
            yield held[..., : before + size + context], before
            held, before = held[..., max(before + size - context, 0) :], min(before + size, context)
    while held is not None and held.shape[-1] > before:
        yield held, before
        held, before = held[..., max(before + size - context, 0) :], min(before + size, context)


def resampled(blocks: Iterable[Tensor], rate: int, new_rate: int, *, multiple: int = 1) -> Iterator[Tensor]:
    """A float32 wave at another rate, with the silence after it that makes its length `covering` the original."""
    stream = soxr.ResampleStream(rate, new_rate, 1) if rate != new_rate else None
    taken = given = 0
    for block in blocks:
        taken += len(block)
        for part in block.split(rate):  # However much the rate rises, a second at a time is little.
            made = part if stream is None else torch.from_numpy(stream.resample_chunk(part.contiguous().numpy()))
            given += len(made)
            yield made
    rest = torch.zeros(0, dtype=torch.float32)
    if stream is not None:
        rest = torch.from_numpy(stream.resample_chunk(rest.numpy(), last=True))
    yield functional.pad(rest, (0, covering(taken, rate, new_rate, multiple) * multiple - given - len(rest)))


def covering(samples: int, rate: int, new_rate: int, hop_length: int) -> int:
    """How many hops at `new_rate` it takes to cover `samples` at `rate`."""
    return -(-samples * new_rate // (rate * hop_length))


def first(blocks: Iterable[Tensor], samples: int) -> Iterator[Tensor]:
    """The wave up to this length."""
    for block in blocks:
        yield block[: max(samples, 0)]
        samples -= len(block)
