"""Masks from lengths, and alignments from durations. All counting is done in int64."""

import torch
from torch import Tensor
from torch.nn import functional

from dalsegno.errors import DataError

_FIXED_POINT_ONE = 2**24  # Fractions of a frame are summed as whole numbers of this part.


def length_mask(lengths: Tensor, size: int | None = None) -> Tensor:
    """Return a bool mask `[..., size]` that is true at the valid positions, and false at the padding.

    Args:
        lengths: Each sequence's length.
        size: The mask's width. The default is the longest length, and reading that waits for the device.
    """
    lengths = as_lengths(lengths)
    return torch.arange(_max_length(lengths) if size is None else size, device=lengths.device) < lengths[..., None]


def padding_mask(lengths: Tensor, min_size: int = 0) -> Tensor:
    """Return a bool mask that is true at the padding, as `key_padding_mask` in PyTorch's attention takes it.

    Args:
        lengths: Each sequence's length.
        min_size: The mask is as wide as the longest length, and at least this wide.
    """
    return ~length_mask(lengths, max(_max_length(as_lengths(lengths)), min_size))


def causal_mask(size: int, *, device: torch.device | str | None = None) -> Tensor:
    """Return a bool mask `[size, size]`, true where a row may attend, as `scaled_dot_product_attention` takes it.

    Args:
        size: The sequence's length.
        device: The device to make the mask on.
    """
    return torch.ones(size, size, dtype=torch.bool, device=device).tril()


def alignment_path(durations: Tensor, mask: Tensor) -> Tensor:
    """Turn the tokens' durations into a one-hot alignment of frames to tokens, with the shape and dtype of `mask`.

    A fractional running total rounds up. Frames past the total are zero, and what does not fit is cut.

    Args:
        durations: The number of frames for each token, `[..., tokens]`.
        mask: A tensor `[..., frames, tokens]` that is nonzero where both the frame and the token are valid.
    """
    if mask.ndim < 2 or durations.shape != (*mask.shape[:-2], mask.shape[-1]):
        raise DataError(
            f"alignment_path takes durations [..., tokens] and a mask [..., frames, tokens], not "
            f"{list(durations.shape)} and {list(mask.shape)}."
        )
    is_valid, message = (durations >= 0).all(), "Durations must not be negative or NaN. Clamp them to at least 0."
    if torch.compiler.is_compiling():
        torch._assert_async(is_valid, message)
    elif not is_valid:
        raise DataError(message)
    frames = mask.shape[-2]
    ends = (durations.float().clamp(max=frames) * _FIXED_POINT_ONE).long().cumsum(-1)[..., None, :]
    ends = ends - (ends >> 23)  # Fractions such as 1.2 and 0.8 must not pass a whole number by their rounding.
    times = torch.arange(frames, device=mask.device)[:, None] * _FIXED_POINT_ONE
    return ((times < ends) & (times >= functional.pad(ends, (1, 0))[..., :-1])).to(mask.dtype) * mask


def as_lengths(lengths: Tensor) -> Tensor:
    """Lengths as int64, rounded up."""
    lengths = torch.as_tensor(lengths)
    return (lengths.ceil() if lengths.is_floating_point() else lengths).long()


def _max_length(lengths: Tensor) -> int:
    return max(int(lengths.max()), 0) if lengths.numel() else 0
