"""Reading what `torch.save` wrote, in the zip format or the one before 1.6, without running anything in it.

Every class and function that the pickle names becomes a `PickleStub`, which only records what it is given.
"""

import io
import mmap
import pickle
import zipfile
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = {
    "Float": torch.float32,
    "Double": torch.float64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Untyped": torch.uint8,
    "Bool": torch.bool,
    "ComplexFloat": torch.complex64,
    "ComplexDouble": torch.complex128,
}


class UnsupportedFile(Exception):
    """The error for a file that may be intact, but is not of a kind that can be read."""


class PickleStub:
    """An inert record of a pickled object: `name(*args)`, its `state`, its dict `pairs` and its list `items`."""

    name: ClassVar[str] = ""
    args: tuple[Any, ...]
    state: Any
    pairs: list[tuple[Any, Any]]
    items: list[Any]

    def __new__(cls, *args: Any, **_: Any) -> Self:
        self = super().__new__(cls)
        self.args, self.state, self.pairs, self.items = args, None, [], []
        return self

    def __call__(self, *args: Any) -> "PickleStub":
        return PickleStub(*args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs.append((key, value))

    def append(self, item: Any) -> None:
        self.items.append(item)


class _StubUnpickler(pickle._Unpickler):
    """An unpickler that makes stubs. It is the Python one, since the C one sizes a table by a number from the file."""

    def __init__(self, file: Any, max_bytes: int) -> None:
        super().__init__(file, encoding="latin1")
        self.storages: dict[str, Tensor] = {}
        self._bytes_left = max_bytes

    def find_class(self, module: str, name: str) -> type[PickleStub]:
        return type("PickleStub", (PickleStub,), {"name": f"{module}.{name}"})

    def get_extension(self, code: int) -> None:
        raise UnsupportedFile("it names a class by a registered code")

    def persistent_load(self, pid: Any) -> Any:
        """A storage is handed out empty, and filled once the whole pickle has been read."""
        if pid[0] == "module":  # Before 1.6, a module's class came with its source code.
            return pid[1]
        _, storage_type, key, _, count, *view = pid
        if (dtype := _STORAGES.get(storage_type.name.rpartition(".")[2].removesuffix("Storage"))) is None:
            raise UnsupportedFile(f"it holds a {storage_type.name}")
        if key not in self.storages:
            self._bytes_left -= count * dtype.itemsize
            if self._bytes_left < 0:
                raise EOFError
            self.storages[key] = torch.empty(count, dtype=dtype, device="cpu")
        return self.storages[key][view[0][1] :] if view and view[0] else self.storages[key]


def read(path: Path) -> Any:
    """The file's object, as stubs, containers and flat tensors. Damage raises anything but `UnsupportedFile`."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(2)
        if start == b"PK":
            return _read_zip(zipfile.ZipFile(file), size)
        if len(start) < 2:
            raise EOFError
        if start[0] != pickle.PROTO[0]:
            raise ValueError("it does not begin as a PyTorch file does")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            return _read_legacy(view, size)


def _read_zip(archive: zipfile.ZipFile, size: int) -> Any:
    members = {each.filename.partition("/")[2]: each for each in archive.infolist()}
    if "constants.pkl" in members:
        raise UnsupportedFile("it is a TorchScript program, which cannot be opened without running it")
    if "data.pkl" not in members:
        raise UnsupportedFile("it is a zip archive of other files, so unpack it first")
    if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
        raise UnsupportedFile("it was saved on a big-endian machine")
    if (max_bytes := sum(each.file_size for each in members.values())) > 100 * size:
        raise UnsupportedFile("it unpacks to over 100 times its size")
    if not any(each.CRC for each in members.values()):  # Saved with PyTorch's checksums turned off.
        for each in members.values():
            del each.CRC
    reader = _StubUnpickler(io.BytesIO(archive.read(members["data.pkl"])), max_bytes)
    content = reader.load()
    for key, storage in reader.storages.items():
        with archive.open(members[f"data/{key}"]) as member:
            _fill_storage(storage, member)
            member.read()  # Its checksum is compared at its end.
    return content


def _read_legacy(view: mmap.mmap, size: int) -> Any:
    if _StubUnpickler(view, 0).load() != _OLD_MAGIC:
        raise UnsupportedFile("it is a pickle that torch.save did not write")
    _, system = _StubUnpickler(view, 0).load(), _StubUnpickler(view, 0).load()
    if not system["little_endian"]:
        raise UnsupportedFile("it was saved on a big-endian machine")
    reader = _StubUnpickler(view, size)
    content = reader.load()
    for key in _StubUnpickler(view, 0).load():
        storage = reader.storages.pop(key)
        if int.from_bytes(view.read(8), "little") != len(storage):
            raise EOFError
        _fill_storage(storage, view)
    if reader.storages:
        raise EOFError
    return content


def _fill_storage(storage: Tensor, source: Any) -> None:
    target = storage.view(torch.uint8).numpy().data
    for start in range(0, len(target), 2**24):
        wanted = min(2**24, len(target) - start)
        if len(data := source.read(wanted)) < wanted:
            raise EOFError
        target[start : start + wanted] = data
