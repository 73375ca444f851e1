"""Padding sequences into batches, and cutting segments out of batches."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dalsegno.errors import DataError, require_int
from dalsegno.ops.masks import as_lengths


class PaddedBatch(NamedTuple):
    """The result of `pad`, a named tuple.

    Attributes:
        values: The padded sequences, with the batch as the first axis.
        lengths: Each sequence's length before padding, as int64 `[batch]`.
    """

    values: Tensor
    lengths: Tensor


def pad(items: Iterable[Any], value: float = 0, *, axis: int = -1) -> PaddedBatch:
    """Stack sequences of different lengths into a batch, padding each at its end.

    Args:
        items: Tensors or arrays. The batch gets the widest of their dtypes, and the first one's device.
        value: What to pad with. For log-mels use the value of silence, since 0 is loud there.
        axis: The items' time axis.
    """
    tensors = [item if isinstance(item, Tensor) else torch.from_numpy(np.array(item)) for item in items]
    if not tensors:
        raise DataError("There is nothing to pad. A batch must have at least one item.")
    if not -tensors[0].ndim <= axis < tensors[0].ndim:
        raise DataError(f"Items of shape {list(tensors[0].shape)} have no axis {axis} to pad. Name their time axis.")
    time = axis % tensors[0].ndim
    before, after = tensors[0].shape[:time], tensors[0].shape[time + 1 :]
    for each in tensors:
        if (each.ndim, each.shape[:time], each.shape[time + 1 :]) != (tensors[0].ndim, before, after):
            raise DataError(
                f"Items differ in more than axis {axis}: {tuple(tensors[0].shape)} and {tuple(each.shape)}. "
                "Name the time axis, and give all items the same channels or bands."
            )
    dtype = functools.reduce(torch.promote_types, [each.dtype for each in tensors])
    if dtype.is_floating_point and not all(each.is_floating_point() for each in tensors):
        dtype = torch.promote_types(dtype, torch.float32)
    if not (dtype.is_floating_point or dtype.is_complex) and (value % 1 or (value < 0 and not dtype.is_signed)):
        raise DataError(
            f"{dtype} cannot be padded with {value}. Pad whole numbers with a whole number that they can hold."
        )
    lengths = [each.shape[time] for each in tensors]
    values = tensors[0].new_full((len(tensors), *before, max(lengths), *after), value, dtype=dtype)
    for row, each in enumerate(tensors):
        values[row].narrow(time, 0, lengths[row]).copy_(each)
    return PaddedBatch(values, torch.tensor(lengths, device=values.device))


def pad_batches(items: Sequence[Any], batch_size: int, value: float = 0, *, axis: int = -1) -> list[PaddedBatch]:
    """Split sequences into batches in their order, and pad each batch to its own longest sequence.

    Args:
        items: Tensors or arrays.
        batch_size: The number of items in a batch. The last batch may have fewer.
        value: What to pad with.
        axis: The items' time axis.
    """
    size = require_int(batch_size, "batch_size")
    return [pad(items[start : start + size], value, axis=axis) for start in range(0, len(items), size)]


def slice_segments(x: Tensor, starts: Tensor, size: int, *, lengths: Tensor | None = None, value: float = 0) -> Tensor:
    """Cut one segment from each row of a batch, and return them as `[batch, ..., size]`.

    Args:
        x: The batch, `[batch, ..., time]`.
        starts: The first frame of each row's segment, `[batch]`.
        size: The number of frames in a segment.
        lengths: Each row's length without its padding, `[batch]`.
        value: What stands for frames that are outside `x` or past a row's length.
    """
    starts = _require_one_per_row(starts, x, "starts")
    time = x.shape[-1]
    ends = time if lengths is None else _require_one_per_row(lengths, x, "lengths").clamp(max=time)[:, None]
    if _can_use_strided_copy(x) and size and starts.min() >= 0 and (starts[:, None] + size <= ends).all():
        # Every segment that could be asked for, as one view. Choosing among them copies whole runs of frames.
        row = x.numel() // len(x)
        segments = x.as_strided((x.numel() - row + time - size + 1, row // time, size), (1, time, 1))
        return segments.index_select(0, torch.arange(0, x.numel(), row, device="cpu") + starts).view(
            *x.shape[:-1], size
        )
    indices = starts[:, None] + torch.arange(size, device=x.device)
    shape = (len(x), *[1] * (x.ndim - 2), size)
    source = x if time else functional.pad(x, (0, 1))
    taken = source.gather(-1, indices.clamp(0, max(time - 1, 0)).view(shape).expand(*x.shape[:-1], size))
    return taken.masked_fill_(((indices < 0) | (indices >= ends)).view(shape), value)


def random_segments(
    x: Tensor, size: int, *, lengths: Tensor | None = None, value: float = 0, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    """Cut a random segment from each row of a batch, and return the segments and their int64 starts.

    Every segment that fits is equally likely. A row that is too short starts at 0, and is padded.

    Args:
        x: The batch, `[batch, ..., time]`.
        size: The number of frames in a segment.
        lengths: Each row's length without its padding, `[batch]`.
        value: What to pad a short row with.
        generator: The source of the random starts. The default is torch's global one.
    """
    if isinstance(size, Tensor) and size.ndim:
        raise DataError("random_segments takes the size second. Write random_segments(x, size, lengths=lengths).")
    time = x.shape[-1]
    ends = (
        torch.full((len(x),), time, device=x.device) if lengths is None else _require_one_per_row(lengths, x, "lengths")
    )
    device = x.device if generator is None else generator.device
    draws = torch.randint(2**62, (len(x),), generator=generator, device=device).to(x.device)
    starts = draws % (ends.clamp(max=time) - size + 1).clamp(min=1)
    return slice_segments(x, starts, size, lengths=lengths, value=value), starts


def _can_use_strided_copy(x: Tensor) -> bool:
    """Whether the fast path is safe: reading the starts syncs no device, breaks no graph, and no gradient is needed."""
    tracing: bool = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    recording = tracing or torch.compiler.is_compiling() or x.requires_grad
    return not recording and x.is_cpu and x.is_contiguous() and x.numel() > 0


def _require_one_per_row(numbers: Tensor, x: Tensor, name: str) -> Tensor:
    numbers = as_lengths(numbers)
    if x.ndim < 2 or numbers.shape != x.shape[:1]:
        raise DataError(
            f"{name} must have one number for each row of a batch [batch, ..., time], but has the shape "
            f"{list(numbers.shape)} beside {list(x.shape)}."
        )
    return numbers.to(x.device)
