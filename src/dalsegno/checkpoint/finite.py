"""Finding NaN and infinity in tensors, with NumPy, so that the saving thread starts no thread pool of torch's."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

ALL_KINDS = frozenset({"NaN", "inf", "-inf"})
_CHUNK = 2**21


def non_finite_kinds(tensor: Tensor) -> frozenset[str]:
    """The kinds of non-finite value that a tensor holds: `NaN`, `inf` and `-inf`."""
    if not tensor.is_floating_point():
        return frozenset()
    flat = tensor.detach().cpu().contiguous().view(-1)
    is_bfloat = flat.dtype == torch.bfloat16
    if is_bfloat:
        flat = flat.view(torch.int16)
    elif flat.element_size() == 1:
        flat = flat.float()
    values: NDArray[Any] = np.from_dlpack(flat)  # `numpy()` would forbid the tensor's owner ever to resize it.
    kinds: set[str] = set()
    for start in range(0, len(values), _CHUNK):
        chunk = values[start : start + _CHUNK]
        if is_bfloat:
            chunk = (chunk.astype(np.int32) << 16).view(np.float32)
        if not np.isfinite(chunk).all():
            tests = (("NaN", np.isnan), ("inf", np.isposinf), ("-inf", np.isneginf))
            kinds |= {name for name, test in tests if test(chunk).any()}
    return frozenset(kinds)
