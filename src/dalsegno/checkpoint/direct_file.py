"""Saving a large object with one pass of the processor over its bytes, since the loop needs the cores.

Its buffer is the body of its safetensors file already. So the disk can fetch it from there, and the page cache, which
would cost many times as much CPU time as all the rest, is left out.
"""

import errno
import itertools
import json
import mmap
import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray

from dalsegno.checkpoint import finite, tensorfile
from dalsegno.checkpoint.snapshots import HostBuffer, allocate_pages

MIN_BYTES = 2**22  # Less than this gains nothing.
MAX_HEADER_BYTES = 100_000_000  # safetensors reads no more.
_SCAN_BYTES = 2**20  # It stays in the cache between the checksum and the test for NaN.
_WRITE_BYTES = 2**26
_NUMPY_FLOATS = {torch.float16: "f2", torch.float32: "f4", torch.float64: "f8"}
_DTYPE_NAMES = {
    torch.bool: "BOOL",
    torch.bfloat16: "BF16",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
    **{getattr(torch, f"float{bits}"): f"F{bits}" for bits in (16, 32, 64)},
    **{getattr(torch, f"int{bits}"): f"I{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): f"U{bits}" for bits in (8, 16, 32, 64)},
}


class DirectFile:
    """The safetensors file of a tree and all the tensors of a buffer. `write` and `scan` may run at the same time.

    Attributes:
        header: What comes before the tensors, padded to whole pages.
        size: The file's bytes.
    """

    def __init__(self, tree: Any, buffer: HostBuffer) -> None:
        self._buffer = buffer
        entries: dict[str, Any] = {"__metadata__": tensorfile.metadata(tree)}
        end = 0
        for key, tensor in buffer.tensors.items():
            start, end = end, end + tensor.nbytes
            entries[key] = {"dtype": _DTYPE_NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": (start, end)}
        text = json.dumps(entries, separators=(",", ":")).encode()
        self.header = allocate_pages(8 + len(text))
        length = len(self.header) - 8
        self.header[:] = np.frombuffer(length.to_bytes(8, "little") + text.ljust(length), np.uint8)
        self._body = buffer.memory[:end]
        self.size = len(self.header) + end
        self._scanned: tuple[str, bool] | None = None

    def write(self, path: Path) -> None:
        """Write a new file. It still needs an fsync."""
        whole_pages = len(self._body) - len(self._body) % mmap.PAGESIZE
        with path.open("wb", buffering=0) as file:
            for part, is_aligned in (
                (self.header, True),
                (self._body[:whole_pages], True),
                (self._body[whole_pages:], False),
            ):
                rest = _write_direct(file.fileno(), part) if is_aligned else part
                while len(rest):
                    rest = rest[file.write(rest[:_WRITE_BYTES].data) :]

    def scan(self) -> tuple[str, bool]:
        """The file's checksum, and whether all its values are finite. Only the first call does the work."""
        self._scanned = self._scanned or self._scan()
        return self._scanned

    def _scan(self) -> tuple[str, bool]:
        digest, is_finite, end = xxhash.xxh3_64(self.header.data), True, 0
        for dtype, tensors in itertools.groupby(self._buffer.tensors.values(), lambda tensor: tensor.dtype):
            start, end = end, end + sum(tensor.nbytes for tensor in tensors)
            for offset in range(start, end, _SCAN_BYTES):
                chunk = self._body[offset : min(offset + _SCAN_BYTES, end)]
                digest.update(chunk.data)
                is_finite = is_finite and _is_finite(chunk, dtype)
        return digest.hexdigest(), is_finite


def scan_together(files: Sequence[DirectFile]) -> None:
    """Scan each file on a thread of its own. A file's checksum cannot be shared out among several."""
    threads = [threading.Thread(target=file.scan, name="saver", daemon=True) for file in files]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _is_finite(chunk: NDArray[np.uint8], dtype: torch.dtype) -> bool:
    if dtype in _NUMPY_FLOATS:
        return bool(np.isfinite(chunk.view(_NUMPY_FLOATS[dtype])).all())
    return not finite.non_finite_kinds(torch.from_numpy(chunk).view(dtype))


def _write_direct(descriptor: int, pages: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Write past the page cache, and return what is left because the system or the file system cannot do that."""
    if sys.platform != "linux":
        return pages
    import fcntl

    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | os.O_DIRECT)
        while len(pages):
            pages = pages[os.write(descriptor, pages[:_WRITE_BYTES].data) :]
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EFAULT, errno.ENOTSUP):
            raise
    finally:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)
    return pages
