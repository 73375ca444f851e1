"""Finding NaN and infinity in tensors, with NumPy, so that the saving thread starts no thread pool of torch's."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

ANY = frozenset({"NaN", "inf", "-inf"})
_CHUNK = 2**21


def faults(tensor: Tensor) -> frozenset[str]:
    """Which of `ANY` a tensor holds."""
    if not tensor.is_floating_point():
        return frozenset()
    flat = tensor.detach().cpu().contiguous().view(-1)
    is_bfloat = flat.dtype == torch.bfloat16
    flat = flat.view(torch.int16) if is_bfloat else flat.float() if flat.element_size() == 1 else flat
    values: NDArray[Any] = np.from_dlpack(flat)  # `numpy()` would forbid the tensor's owner ever to resize it.
    found: set[str] = set()
    for start in range(0, len(values), _CHUNK):
        chunk = values[start : start + _CHUNK]
        if is_bfloat:
            chunk = (chunk.astype(np.int32) << 16).view(np.float32)
        if not np.isfinite(chunk).all():
            tests = (("NaN", np.isnan), ("inf", np.isposinf), ("-inf", np.isneginf))
            found |= {name for name, test in tests if test(chunk).any()}
    return frozenset(found)
