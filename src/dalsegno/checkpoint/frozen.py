"""Knowing which of an object's tensors have not changed since the last save, so that they need no new copy.

PyTorch's version counter misses a write through `.data`, so every save hashes each tensor that it leaves out. That
happens on the loop wherever it is cheap or there is any doubt, and otherwise in the background.
"""

import ctypes
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from dalsegno.checkpoint import tensorfile

MIN_BYTES = 2**22  # Less than this is not worth a file of its own.
_MIN_TENSOR_BYTES = 2**14
_BACKGROUND_BYTES = 2**25  # Less than this is hashed in a few milliseconds.
_SAMPLE_BYTES = 64
_ROW_LENGTH = 1021  # It is odd, so that flipping every sign changes a row's sum.
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class FrozenTensors:
    """The tensors of one object that stay the same from save to save. They are stored in one file, or not at all.

    A save calls `find_unchanged` on the loop's thread, and then `find_edited` and `update` on the saver's.

    Attributes:
        digests: Those of the frozen tensors, by key.
        skipped: The live tensors that the save under way has not copied.
    """

    def __init__(self) -> None:
        self.digests: dict[str, str] = {}
        self.skipped: dict[str, Tensor] = {}
        self._device_sums: dict[str, str] = {}  # For the frozen tensors that are on an accelerator.
        self._signatures: dict[str, tuple[Any, ...]] = {}
        self._unverified: list[str] = []
        self._on_device: set[str] = set()
        self._samples: dict[str, bytes] = {}
        self._last_digests: dict[str, str] = {}
        self._regroup = False
        self._was_edited_unseen = False

    def find_unchanged(self, tensors: Mapping[str, Tensor], *, may_postpone: bool) -> Collection[str]:
        """The keys of the tensors that need no copy. With `may_postpone`, `find_edited` may still find that wrong."""
        self._on_device = {key for key, tensor in tensors.items() if not tensor.is_cpu}
        self.skipped, self._unverified = {}, []
        if self._regroup or not self.digests or not self.digests.keys() <= tensors.keys():
            return self._thaw()
        live = {key: tensors[key] for key in self.digests}
        is_large = sum(tensor.nbytes for tensor in live.values()) >= _BACKGROUND_BYTES
        later = may_postpone and is_large and not self._was_edited_unseen
        for key, tensor in live.items():
            signature = _signature(tensor)
            if later and tensor.is_cpu and self._signatures.get(key) == signature:
                self._unverified.append(key)
            elif not self._is_unchanged(key, tensor):
                return self._thaw()
            self._signatures[key] = signature
        self.skipped = live
        return live.keys()

    def find_edited(self) -> list[str]:
        """The skipped tensors that have changed after all, before the save or since."""
        edited = [key for key in self._unverified if not self._is_unchanged(key, self.skipped[key])]
        if edited:
            self._was_edited_unseen = True
            self._thaw()
        return edited

    def update(self, copies: Mapping[str, Tensor], known: Mapping[str, str], hints: Collection[str]) -> None:
        """Learn from a save's `copies` what is frozen.

        `known` has any digests that are at hand. `hints` are the keys that count as frozen at their first save.
        """
        large = {key: copy for key, copy in copies.items() if copy.nbytes >= _MIN_TENSOR_BYTES}
        samples = {key: _sample(copy) for key, copy in large.items()}
        digests = {
            key: known.get(key) or tensorfile.hash_tensor(copy)
            for key, copy in large.items()
            if self._samples.get(key, samples[key]) == samples[key]  # What plainly trains is never hashed.
        }
        unchanged = {
            key: digest
            for key, digest in digests.items()
            if self._last_digests.get(key) == digest or (key in hints and key not in self._samples)
        }
        is_worth_a_file = sum(large[key].nbytes for key in unchanged) >= MIN_BYTES
        self._regroup = is_worth_a_file and bool(self.skipped)
        if is_worth_a_file and not self.skipped:
            self.digests = unchanged
            self._device_sums = {key: _hash_sums(large[key]) for key in unchanged.keys() & self._on_device}
        self._samples = {key: self._samples[key] for key in self.skipped} | samples
        self._last_digests = self.digests | digests

    def copy_skipped(self, keys: Collection[str]) -> dict[str, Tensor] | None:
        """Copies of skipped tensors, for when their file is gone. `None` if the loop has changed one meanwhile."""
        copies = {key: self.skipped[key].to("cpu", copy=True).contiguous() for key in keys}
        if all(tensorfile.hash_tensor(copy) == self.digests[key] for key, copy in copies.items()):
            return copies
        self._thaw()
        return None

    def _is_unchanged(self, key: str, tensor: Tensor) -> bool:
        if tensor.is_cpu:
            return tensorfile.hash_tensor(tensor.contiguous()) == self.digests[key]
        return _hash_sums(tensor) == self._device_sums.get(key)

    def _thaw(self) -> Collection[str]:
        self.digests, self.skipped, self._signatures, self._unverified = {}, {}, {}, []
        return ()


def _signature(tensor: Tensor) -> tuple[Any, ...]:
    """What can be read at once, and shows every change except a write through `.data` to a part of the tensor."""
    version = None if tensor.is_inference() else tensor._version
    sample = _sample(tensor) if tensor.is_cpu else None
    return tensor.data_ptr(), version, tensor.shape, tensor.stride(), tensor.dtype, sample


def _sample(tensor: Tensor) -> bytes:
    """The bytes at the start of a CPU tensor, and for a contiguous one in its middle too."""
    address, size = tensor.data_ptr(), tensor.nbytes
    if size < 2 * _SAMPLE_BYTES or not tensor.is_contiguous():
        return ctypes.string_at(address, min(tensor.element_size(), size))
    return ctypes.string_at(address, _SAMPLE_BYTES) + ctypes.string_at(address + size // 2, _SAMPLE_BYTES)


def _hash_sums(tensor: Tensor) -> str:
    """A hash that an accelerator computes in place: of the sums of the bits as integers, by row and by column."""
    bits = tensor.reshape(-1).view(_INTEGERS[tensor.element_size()])
    end = len(bits) - len(bits) % _ROW_LENGTH
    rows = bits[:end].view(-1, _ROW_LENGTH)
    sums = torch.cat([rows.sum(0, dtype=bits.dtype), rows.sum(1, dtype=bits.dtype), bits[end:]])
    return f"{tensor.dtype} {list(tensor.shape)} {tensorfile.hash_tensor(sums.cpu())}"
