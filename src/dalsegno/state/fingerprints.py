"""A short digest of a batch or a state, to tell whether two are the same."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash

_MAX_LEAVES = 256
_MAX_ARRAYS = 4
_SAMPLES = 256


def digest(value: Any) -> str:
    """A hash of the tensors, arrays, numbers and text inside `value`."""
    hasher = xxhash.xxh3_64()
    for leaf in _iterate_leaves(value, 0):
        hasher.update(_to_buffer(leaf))
    return hasher.hexdigest()


def quick_digest(batch: Any) -> str | None:
    """A hash of a sample of a batch, cheap enough for every step. `None` if it holds nothing to tell it by.

    Tensors on an accelerator are left out, since reading one waits for the device. Text and numbers count only if
    there is no tensor or array, since they may be times or random ids.
    """
    leaves = list(itertools.islice(_iterate_leaves(batch, 0), _MAX_LEAVES))
    arrays = [each for each in leaves if isinstance(each, torch.Tensor | np.ndarray)]
    samples: list[Any] = []
    for each in arrays[:_MAX_ARRAYS]:
        if isinstance(each, np.ndarray):
            samples += [each.shape, each.flat[:: each.size // _SAMPLES | 1]]
        elif each.is_cpu and each.layout == torch.strided and not each.is_nested:
            samples += [tuple(each.shape), each.detach().reshape(-1)[:: each.numel() // _SAMPLES | 1]]
    if not arrays:
        samples = [each[-_SAMPLES:] if isinstance(each, bytes) else each for each in leaves]
    return digest(samples) if samples else None


def _to_buffer(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        dense = leaf.detach().to_dense().cpu().resolve_conj().reshape(-1)
        return dense.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
    return leaf.tobytes() if isinstance(leaf, np.ndarray | np.generic) else ascii(leaf).encode()


def _iterate_leaves(value: Any, depth: int) -> Iterator[Any]:
    is_array = isinstance(value, np.ndarray | np.generic) and value.dtype != object
    if is_array or isinstance(value, torch.Tensor | str | bytes | int | float | Path):
        yield value
    elif depth < 8:
        inside: Any = value if isinstance(value, Mapping | list | tuple) else getattr(value, "__dict__", ())
        if isinstance(inside, Mapping):
            inside = inside.values()
        for item in inside:
            yield from _iterate_leaves(item, depth + 1)
