"""Choosing a device, and moving nested data to one."""

import copy
import dataclasses
import os
import re
import warnings
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from dalsegno import nvidia
from dalsegno.errors import ConfigError, format_list

DeviceLike = str | int | torch.device


def choose_device(wanted: DeviceLike | Sequence[DeviceLike] = "auto", *, fallback: bool = True) -> torch.device:
    """Return the device to compute on.

    Args:
        wanted: A device's name, a GPU's number, or a list of those to try in order. `"auto"` is CUDA, else MPS, else
            the CPU. Under `torchrun`, `"auto"` and `"cuda"` are this rank's GPU.
        fallback: Whether to warn and return the CPU if this machine has no such device. Otherwise that is an error.
    """
    available = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        available.append("mps")
    available.append("cpu")
    rank_gpu = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    aliases = {"cuda": rank_gpu, "auto": rank_gpu if torch.cuda.device_count() else available[0], "mps:0": "mps"}
    given = [str(each).strip().lower() for each in ([wanted] if isinstance(wanted, DeviceLike) else wanted)]
    names = [f"cuda:{name}" if name.isdecimal() else aliases.get(name, name) for name in given]
    choices = f"Set device to one of: auto, {format_list(available, limit=20)}."
    for name in names:
        if not re.fullmatch(r"cpu|mps|cuda:\d+", name):
            raise ConfigError(f"There is no device '{name}' anywhere. {choices}")
    if found := [name for name in names if name in available]:
        return torch.device(found[0])
    absent = f"There is no device {' or '.join(map(repr, dict.fromkeys(names)))} here"
    why = describe_unused_gpu() if any(name.startswith("cuda") for name in names) else None
    if not fallback:
        raise ConfigError(f"{absent}. {choices}" + (f"\n{why}" if why else ""))
    warnings.warn(f"{absent}, so the CPU is used." + (f" {why}" if why else ""), stacklevel=2)
    return torch.device("cpu")


def describe_unused_gpu() -> str | None:
    """If the machine has a GPU and PyTorch finds none, the cause and the remedy."""
    if torch.cuda.device_count():
        return None
    unused = nvidia.explain_unused(nvidia.list_gpus(), str(torch.__version__), torch.version.cuda)
    return " ".join(unused) if unused else None


def to_device(
    data: Any, device: DeviceLike | None = None, *, dtype: torch.dtype | None = None, non_blocking: bool = False
) -> Any:
    """Move all tensors in a batch to a device. Numeric arrays become tensors on the way.

    Args:
        data: A tensor or array, or any nesting of mappings, lists, tuples and dataclasses. These keep their types, and
            other objects pass through.
        device: The device to move to. `None` leaves each tensor where it is.
        dtype: The dtype to cast floating-point tensors to. Others keep theirs.
        non_blocking: Whether to copy asynchronously, as in `Tensor.to`.
    """

    def move(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            value = torch.from_numpy(np.require(value, value.dtype.newbyteorder("="), ["C", "W"]))
        if isinstance(value, Tensor):
            return value.to(
                device=device, dtype=dtype if value.is_floating_point() else None, non_blocking=non_blocking
            )
        if isinstance(value, PackedSequence):  # Its batch sizes belong on the CPU.
            return PackedSequence(
                move(value.data), value.batch_sizes, move(value.sorted_indices), move(value.unsorted_indices)
            )
        if isinstance(value, (list, tuple)) and not isinstance(value, torch.Size):  # torch 2.6 compiles no union.
            items = [move(item) for item in value]
            return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
        if isinstance(value, Mapping):
            entries = {key: move(item) for key, item in value.items()}
            if type(value) is dict:
                return entries
            if all(entries[key] is item for key, item in value.items()):
                return value
            result: Any = copy.copy(value) if isinstance(value, MutableMapping) else {}
            for key, item in entries.items():
                result[key] = item
            return result
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            result = copy.copy(value)
            for field in dataclasses.fields(value):
                if hasattr(value, field.name):
                    object.__setattr__(result, field.name, move(getattr(value, field.name)))
            return result
        return value

    return move(data)
