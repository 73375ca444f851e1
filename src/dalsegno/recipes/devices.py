"""Choosing a device and a precision."""

import re

import torch

from dalsegno.errors import ConfigError


def choose(name: str) -> torch.device:
    """`auto` is CUDA, else MPS, else the CPU. A device that is named must exist."""
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    present += ["mps"] * torch.backends.mps.is_available()
    wanted = re.sub(r"^cuda$", "cuda:0", name.lower())
    if wanted == "auto":
        wanted = present[min(1, len(present) - 1)]
    if wanted not in present:
        raise ConfigError(f"There is no device '{name}' here. Set device to one of: auto, {', '.join(present)}.")
    if wanted.startswith("cuda"):
        torch.cuda.set_device(wanted)
    return torch.device(wanted)


def dtype_for(precision: str, device: torch.device) -> torch.dtype:
    """`auto` is mixed precision on CUDA, in bfloat16 where the GPU has it, and float32 elsewhere."""
    if precision != "auto":
        dtype: torch.dtype = getattr(torch, precision)
        return dtype
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
