"""Recognizing that a device has run out of memory, and naming a batch size to try."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dalsegno.errors import Error
from dalsegno.recipes.api.config import RecipeConfig

_PHRASES = ("DefaultCPUAllocator", "out of memory", "ALLOC_FAILED", "Storage size calculation overflowed")
SMALLER_MODEL = "Choose a smaller --preset or shorter clips (max_seconds), or close other programs that use the device."


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch has an error class for this only on CUDA, and not for cuBLAS or cuFFT. Elsewhere the message tells."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in _PHRASES)


def batch_keys(config: RecipeConfig, batch_size: int) -> str:
    """The overrides for a smaller batch, with as many items in each update as before."""
    return f"batch_size={batch_size} accumulate={math.ceil(config.batch_size * config.accumulate / batch_size)}"


@contextmanager
def explained(config: RecipeConfig, device: torch.device) -> Iterator[None]:
    """Turn running out of memory in training into an error with the remedy."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        remedy = SMALLER_MODEL
        if config.batch_size > 1:
            keys = batch_keys(config, config.batch_size // 2)
            remedy = f"To resume with smaller batches, add: {keys} --allow-change batch_size --allow-change accumulate"
        raise Error(
            f"{device} ran out of memory with batch_size={config.batch_size}. The checkpoints are intact. {remedy}"
        ) from error
