"""The one copy of the state that the loop waits for."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Generic, TypeVar

import torch
from torch import Tensor

Key = TypeVar("Key", bound=Hashable)


class SnapshotBuffers(Generic[Key]):
    """Contiguous CPU buffers that tensors are copied into for a save, and that the next save reuses."""

    def __init__(self) -> None:
        self._buffers: dict[Key, Tensor] = {}
        self._streams: dict[torch.device, torch.cuda.Stream] = {}

    def take(self, tensors: Mapping[Key, Tensor]) -> dict[Key, Tensor]:
        """Copy the tensors. The copies are complete on return, so nothing that the loop does next can change them."""
        self._buffers = {
            key: buffer
            for key, buffer in self._buffers.items()
            if key in tensors and (buffer.shape, buffer.dtype) == (tensors[key].shape, tensors[key].dtype)
        }
        self._buffers |= {key: _allocate_buffer(live) for key, live in tensors.items() if key not in self._buffers}
        gpus = {live.device for live in tensors.values() if live.is_cuda}
        for device in gpus:
            torch.cuda.synchronize(device)  # All its streams, since an optimiser may step on any.
            if device not in self._streams:
                self._streams[device] = torch.cuda.Stream(device)
            with torch.cuda.stream(self._streams[device]):
                for key, live in tensors.items():
                    if live.device == device:
                        self._buffers[key].copy_(live, non_blocking=True)
        for key, live in tensors.items():
            if not live.is_cuda:
                self._buffers[key].copy_(live)
        for device in gpus:
            self._streams[device].synchronize()
        return self._buffers


def _allocate_buffer(live: Tensor) -> Tensor:
    with torch.inference_mode(False):
        if live.is_cuda:
            with suppress(RuntimeError):  # A system may limit pinned memory, and a slow save is better than none.
                return torch.empty(live.shape, dtype=live.dtype, device="cpu", pin_memory=True)
        return torch.empty(live.shape, dtype=live.dtype, device="cpu")
