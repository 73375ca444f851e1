"""A short digest of a batch or a state, to tell whether two are the same."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash


def digest(value: Any) -> str:
    """Of the tensors, arrays, numbers and text inside."""
    state = xxhash.xxh3_64()
    for piece in _pieces(value, 0):
        state.update(piece)
    return state.hexdigest()


def _pieces(value: Any, depth: int) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        dense = value.detach().to_dense().cpu().resolve_conj().reshape(-1)
        yield dense.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
    elif isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        yield value.tobytes()
    elif isinstance(value, str | bytes | int | float | Path):
        yield ascii(value).encode()
    elif depth < 8:
        inside = value if isinstance(value, Mapping | list | tuple) else getattr(value, "__dict__", ())
        for item in inside.values() if isinstance(inside, Mapping) else inside:
            yield from _pieces(item, depth + 1)
