"""Ways to keep a training step from waiting for the GPU."""

from typing import Any

import torch
from torch import Tensor, nn


def copy_async(tensor: Tensor, device: torch.device | str) -> Tensor:
    """Queue a copy to `device`. One to the CPU is complete only after the next host sync."""
    # MPS may read the source later, when it could be gone.
    is_safe = "mps" not in (tensor.device.type, torch.device(device).type)
    return tensor.to(device, non_blocking=is_safe)


class InitializedOnce(nn.Module):
    """The base of a module that its first batch initializes, and that records this in a buffer."""

    _seen_initialized = False

    def is_initialized(self, flag: Tensor) -> bool:
        """The buffer's value. Once true, it is read off the device again only after a state has been loaded."""
        if not self._seen_initialized:
            self._seen_initialized = bool(flag)
        return self._seen_initialized

    def mark_initialized(self, flag: Tensor) -> None:
        """Set the buffer."""
        flag.fill_(True)
        self._seen_initialized = True

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._seen_initialized = False
        super()._load_from_state_dict(*args, **kwargs)
