"""The one copy of the state that the loop waits for."""

import mmap
import os
import weakref
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Key = tuple[str, str]  # An object's name, and a tensor's key in its state.

_CUDA_HOST_REGISTER_PORTABLE = 1


class HostBuffer:
    """One allocation of whole pages, which holds contiguous CPU tensors like the given ones, without gaps.

    Attributes:
        memory: Its bytes.
        tensors: The views of it, in the order of their addresses.
    """

    def __init__(self, like: Mapping[str, Tensor]) -> None:
        size = sum(tensor.nbytes for tensor in like.values())
        gpu = next((live.device for live in like.values() if live.is_cuda and live.nbytes), None)
        self.memory = allocate_pages(size) if gpu is None else _map_shared_pages(size)
        self.tensors: dict[str, Tensor] = {}
        start = 0
        # The widest types come first, so that every tensor is aligned.
        for key, live in sorted(like.items(), key=lambda item: (-item[1].element_size(), str(item[1].dtype), item[0])):
            with torch.inference_mode(False):
                if live.nbytes:
                    part = torch.from_numpy(self.memory[start : start + live.nbytes])
                    self.tensors[key] = part.view(live.dtype).view(live.shape)
                else:
                    self.tensors[key] = torch.empty(live.shape, dtype=live.dtype, device="cpu")
            start += live.nbytes
        if gpu is not None:
            self._pin(gpu)

    def fits(self, like: Mapping[str, Tensor]) -> bool:
        """Whether it has a place for each of these tensors, and for no other."""
        return like.keys() == self.tensors.keys() and all(
            (own.shape, own.dtype) == (like[key].shape, like[key].dtype) for key, own in self.tensors.items()
        )

    def _pin(self, gpu: torch.device) -> None:
        """PyTorch's own `pin_memory` would round the size up to a power of two, and never give the memory back."""
        with torch.cuda.device(gpu):
            address = self.memory.ctypes.data
            status = torch.cuda.cudart().cudaHostRegister(address, self.memory.nbytes, _CUDA_HOST_REGISTER_PORTABLE)
        if int(status) == 0:
            weakref.finalize(self, _unpin, self.memory, gpu, os.getpid()).atexit = False
            return
        # A system may limit pinned memory, and a slow save is better than none. CUDA keeps the error for the next
        # kernel's launch, which must not be the loop's.
        with suppress(RuntimeError):
            torch.ones(1, device=gpu)


class SnapshotBuffers:
    """A buffer for each object, which its tensors are copied into for a save, and which the next save reuses."""

    def __init__(self) -> None:
        self.buffers: dict[str, HostBuffer] = {}
        self._streams: dict[torch.device, torch.cuda.Stream] = {}

    def take(self, tensors: Mapping[Key, Tensor]) -> dict[Key, Tensor]:
        """Copy the tensors. The copies are complete on return, so nothing that the loop does next can change them."""
        copies = self._allocate(tensors)
        gpus = {live.device for live in tensors.values() if live.is_cuda}
        for device in gpus:
            torch.cuda.synchronize(device)  # All its streams, since an optimiser may step on any.
            if device not in self._streams:
                self._streams[device] = torch.cuda.Stream(device)
            with torch.cuda.stream(self._streams[device]):
                for key, live in tensors.items():
                    if live.device == device:
                        copies[key].copy_(live, non_blocking=True)
        for key, live in tensors.items():
            if live.is_mps and copies[key].data_ptr() % 4:  # Metal copies only to aligned addresses.
                copies[key].copy_(live.cpu())
            elif not live.is_cuda:
                copies[key].copy_(live)
        for device in gpus:
            self._streams[device].synchronize()
        return copies

    def _allocate(self, tensors: Mapping[Key, Tensor]) -> dict[Key, Tensor]:
        objects: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for (name, key), live in tensors.items():
            objects[name][key] = live
        # What no longer fits is freed before anything is allocated.
        self.buffers = {name: own for name, own in self.buffers.items() if name in objects and own.fits(objects[name])}
        self.buffers |= {name: HostBuffer(like) for name, like in objects.items() if name not in self.buffers}
        return {(name, key): self.buffers[name].tensors[key] for name, key in tensors}


def allocate_pages(size: int) -> NDArray[np.uint8]:
    """At least `size` bytes, in pages that nothing else shares."""
    size += -size % mmap.PAGESIZE
    memory = np.empty(size + mmap.PAGESIZE, np.uint8)
    start = -memory.ctypes.data % mmap.PAGESIZE
    return memory[start : start + size]


def _map_shared_pages(size: int) -> NDArray[np.uint8]:
    """Pages for a GPU to write to. A private page could be copied on write after a fork, away from under the GPU."""
    return np.frombuffer(mmap.mmap(-1, size + -size % mmap.PAGESIZE), np.uint8)


def _unpin(memory: NDArray[np.uint8], gpu: torch.device, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker cannot use CUDA.
        with torch.cuda.device(gpu):
            torch.cuda.cudart().cudaHostUnregister(memory.ctypes.data)
