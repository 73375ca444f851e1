"""Choosing a device and a precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dalsegno import ops


def choose_device(name: str) -> torch.device:
    """A device that is named must exist. A GPU becomes the current one."""
    device = ops.choose_device(name, fallback=False)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """`auto` is mixed precision on CUDA, in bfloat16 where the GPU has it, and float32 elsewhere."""
    if precision != "auto":
        dtype: torch.dtype = getattr(torch, precision)
        return dtype
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


@contextmanager
def cudnn_benchmark(*, enabled: bool) -> Iterator[None]:
    """If `enabled`, have cuDNN time its algorithms for each new shape of a convolution, and keep the fastest."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = before or enabled
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before
