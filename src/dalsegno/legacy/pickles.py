"""Reading what `torch.save` wrote, in the zip format or the one before 1.6, without running anything in it.

Every class and function that the pickle names becomes a `Stub`, which only records what it is given.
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


class Unsupported(Exception):
    """The file may be whole, but is not of a kind that can be read."""


class Stub:
    """Stands for an object: `name(*args)`, then given `state`, the entries `pairs` and the list items `items`."""

    name: ClassVar[str] = ""
    args: tuple[Any, ...]
    state: Any
    pairs: list[tuple[Any, Any]]
    items: list[Any]

    def __new__(cls, *args: Any, **_: Any) -> Self:
        self = super().__new__(cls)
        self.args, self.state, self.pairs, self.items = args, None, [], []
        return self

    def __call__(self, *args: Any) -> "Stub":
        return Stub(*args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs.append((key, value))

    def append(self, item: Any) -> None:
        self.items.append(item)


class _Reader(pickle._Unpickler):
    """Python's own unpickler, since the C one sizes a table by a number from the file."""

    def __init__(self, file: Any, room: int) -> None:
        super().__init__(file, encoding="latin1")
        self.storages: dict[str, Tensor] = {}
        self._room = room

    def find_class(self, module: str, name: str) -> type[Stub]:
        return type("Stub", (Stub,), {"name": f"{module}.{name}"})

    def get_extension(self, code: int) -> None:
        raise Unsupported("it names a class by a registered code")

    def persistent_load(self, pid: Any) -> Any:
        """A storage is handed out empty, and filled once the whole pickle has been read."""
        if pid[0] == "module":  # Before 1.6, a module's class came with its source code.
            return pid[1]
        _, kind, key, _, count, *view = pid
        if (dtype := _STORAGES.get(kind.name.rpartition(".")[2].removesuffix("Storage"))) is None:
            raise Unsupported(f"it holds a {kind.name}")
        if key not in self.storages:
            self._room -= count * dtype.itemsize
            if self._room < 0:
                raise EOFError
            self.storages[key] = torch.empty(count, dtype=dtype, device="cpu")
        return self.storages[key][view[0][1] :] if view and view[0] else self.storages[key]


def read(path: Path) -> Any:
    """The file's object, as stubs, containers and flat tensors. A damaged file raises anything but `Unsupported`."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(2)
        if start == b"PK":
            return _zipped(zipfile.ZipFile(file), size)
        if len(start) < 2:
            raise EOFError
        if start[0] != pickle.PROTO[0]:
            raise ValueError("it does not begin as a PyTorch file does")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            return _unzipped(view, size)


def _zipped(archive: zipfile.ZipFile, size: int) -> Any:
    members = {each.filename.partition("/")[2]: each for each in archive.infolist()}
    if "constants.pkl" in members:
        raise Unsupported("it is a TorchScript program, which cannot be opened without running it")
    if "data.pkl" not in members:
        raise Unsupported("it is a zip archive of other files, so unpack it first")
    if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
        raise Unsupported("it was saved on a big-endian machine")
    if (room := sum(each.file_size for each in members.values())) > 100 * size:
        raise Unsupported("it unpacks to over 100 times its size")
    if not any(each.CRC for each in members.values()):  # Saved with PyTorch's checksums turned off.
        for each in members.values():
            del each.CRC
    reader = _Reader(io.BytesIO(archive.read(members["data.pkl"])), room)
    content = reader.load()
    for key, storage in reader.storages.items():
        with archive.open(members[f"data/{key}"]) as member:
            _fill(storage, member)
            member.read()  # Its checksum is compared at its end.
    return content


def _unzipped(view: mmap.mmap, size: int) -> Any:
    if _Reader(view, 0).load() != _OLD_MAGIC:
        raise Unsupported("it is a pickle that torch.save did not write")
    _, system = _Reader(view, 0).load(), _Reader(view, 0).load()
    if not system["little_endian"]:
        raise Unsupported("it was saved on a big-endian machine")
    reader = _Reader(view, size)
    content = reader.load()
    for key in _Reader(view, 0).load():
        storage = reader.storages.pop(key)
        if int.from_bytes(view.read(8), "little") != len(storage):
            raise EOFError
        _fill(storage, view)
    if reader.storages:
        raise EOFError
    return content


def _fill(storage: Tensor, source: Any) -> None:
    target = storage.view(torch.uint8).numpy().data
    for start in range(0, len(target), 2**24):
        wanted = min(2**24, len(target) - start)
        if len(data := source.read(wanted)) < wanted:
            raise EOFError
        target[start : start + wanted] = data
