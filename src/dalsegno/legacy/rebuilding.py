"""From a pickle's stubs to plain state: tensors, containers, and state dicts in place of modules and optimisers."""

import math
import posixpath
import re
from collections import Counter, OrderedDict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dalsegno.legacy.pickles import Stub, Unsupported

MAX_DEPTH = 60
MAX_VALUES = 1_000_000
WRAPPER = "_wrapper"
_CONTAINERS: dict[str, Any] = {"set": set, "frozenset": frozenset, "Size": torch.Size, "deque": list}


def rebuilt(content: Any) -> dict[Any, Any]:
    """A file's entries by name. A file that is one model or one bare state dict has it under `"model"`.

    An object that holds an optimiser gives that under its name, and its other attributes under `NAME_wrapper`.
    """
    builder, entries = _Builder(), {}
    if "_modules" in _attributes(content) or not _entries(content):
        return {"model": builder.value(content)}
    for key, item in _entries(content):
        fields = _attributes(item)
        if "param_groups" in _attributes(fields.get("optimizer")) and not fields.keys() & {"_modules", "last_epoch"}:
            item, entries[f"{key}{WRAPPER}"] = fields["optimizer"], builder.value(_without(fields, "optimizer"))
        entries[builder.value(key)] = builder.value(item)
    if all(isinstance(value, Tensor) for value in entries.values()):
        return {"model": builder.value(content)}
    return entries


def _entries(node: Any) -> list[tuple[Any, Any]]:
    """Of a dict or any subclass of one. Python 2 passed them as an argument."""
    if isinstance(node, Stub):
        first = node.args[0] if node.args and node.name.startswith("collections.") else None
        return node.pairs or (list(dict(first).items()) if isinstance(first, dict | list) else [])
    return list(node.items()) if isinstance(node, dict) else []


def _attributes(node: Any) -> dict[str, Any]:
    state = node.state if isinstance(node, Stub) else None
    state = state[0] or state[1] if isinstance(state, tuple) and len(state) == 2 else state  # With `__slots__`.
    return state if isinstance(state, dict) else {}


def _without(fields: dict[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key != name}


class _Builder:
    def __init__(self) -> None:
        self._done: dict[int, tuple[Any, Any, int]] = {}
        self._open: set[int] = set()
        self._count = 0

    def value(self, node: Any) -> Any:
        self._visit(len(self._open))
        if isinstance(node, type):
            name = getattr(node, "name", "")
            dtype = vars(torch).get(name.removeprefix("torch."))
            return dtype if isinstance(dtype, torch.dtype) else name
        if not isinstance(node, Stub | dict | list | tuple | set | frozenset):
            return bytes(node) if isinstance(node, bytearray) else node
        if id(node) in self._open:
            return "<itself>"
        if id(node) in self._done:  # Built once, but counted each time: whoever walks the result meets it again.
            self._count += self._done[id(node)][2]
        else:
            self._open.add(id(node))
            before = self._count
            if isinstance(node, Stub):
                built = self._object(node)
            else:
                built = dict(self._pairs(node)) if isinstance(node, dict) else type(node)(map(self.value, node))
            self._open.remove(id(node))
            self._done[id(node)] = node, built, self._count - before
        self._visit(0)
        return self._done[id(node)][1]

    def _visit(self, depth: int) -> None:
        self._count += 1
        if self._count > MAX_VALUES or depth > MAX_DEPTH:
            raise Unsupported(f"it holds over {MAX_VALUES:,} values, or nests over {MAX_DEPTH} deep")

    def _pairs(self, node: Any) -> Iterator[tuple[Any, Any]]:
        for key, item in _entries(node):
            name = self.value(key)
            yield str(name) if isinstance(name, dict | list | set) else name, self.value(item)

    def _object(self, stub: Stub) -> Any:
        home, _, name = stub.name.rpartition(".")
        fields, args = _attributes(stub), stub.args
        if home.startswith("torch.") and name.startswith("_rebuild"):
            return self._tensor(name, args)
        if "_parameters" in fields and "_modules" in fields:
            return OrderedDict(self._weights(stub, ""))
        if "param_groups" in fields and "state" in fields:
            return self._optimizer(fields)
        if home.startswith("numpy.") and name in ("scalar", "_reconstruct"):
            return self._array(stub)
        if stub.name == "_codecs.encode":
            return args[0].encode("latin1")
        if stub.name == "torch.device":
            return ":".join(map(str, args))
        if home.startswith("pathlib"):
            return posixpath.join("", *args)
        if home.startswith("omegaconf.") and (held := fields.keys() & {"_content", "_val"}):
            return self.value(fields[held.pop()])
        if name in _CONTAINERS and home in ("builtins", "__builtin__", "torch", "collections"):
            return _CONTAINERS[name](self.value([*(args[0] if args else ()), *stub.items]))
        if home == "collections" or stub.pairs:
            mapping: Any = {"OrderedDict": OrderedDict, "Counter": Counter}.get(name, dict)(dict(self._pairs(stub)))
            if "_metadata" in fields and name == "OrderedDict":
                mapping._metadata = self.value(fields["_metadata"])
            return mapping
        if fields:  # A scheduler's state dict is its attributes without its optimiser.
            return self.value(_without(fields, "optimizer") if "last_epoch" in fields else fields)
        return self.value(stub.items or args) or f"<{stub.name}>"

    def _tensor(self, name: str, args: tuple[Any, ...]) -> Tensor:
        if name.startswith(("_rebuild_parameter", "_rebuild_device_tensor")):
            return torch.as_tensor(self.value(args[0]))
        if name.startswith("_rebuild_from_type"):
            return self._tensor(args[0].name.rpartition(".")[2], args[2])
        typed = name == "_rebuild_tensor_v3"
        if not re.fullmatch(r"_rebuild_tensor(_v[23])?", name) or any(args[6 + typed :]):
            raise Unsupported(f"it holds a tensor that is sparse, quantised or otherwise special ({name})")
        storage, offset, size, stride = args[0], args[1], self.value(args[2]), self.value(args[3])
        if math.prod(size) > max(len(storage), 2**24):
            raise Unsupported("it holds a tensor far larger than its data")
        flat: Tensor = storage.view(self.value(args[6])) if typed else storage
        return flat.as_strided(size, stride, flat.storage_offset() + offset)

    def _weights(self, module: Stub, prefix: str) -> Iterator[tuple[str, Tensor]]:
        self._visit(prefix.count("."))
        fields = _attributes(module)
        unsaved = self.value(fields.get("_non_persistent_buffers_set", ()))
        for name, tensor in [*_entries(fields["_parameters"]), *_entries(fields.get("_buffers"))]:
            if tensor is not None and name not in unsaved:
                yield prefix + name, self.value(tensor)
        for name, child in _entries(fields["_modules"]):
            if child is not None:
                yield from self._weights(child, f"{prefix}{name}.")

    def _optimizer(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Its state is keyed by the parameters themselves, which a state dict numbers in order."""
        groups = [dict(_entries(group)) for group in fields["param_groups"]]
        numbers = {weight: n for n, weight in enumerate(weight for group in groups for weight in group["params"])}
        state = {numbers[weight]: entry for weight, entry in _entries(fields["state"]) if weight in numbers}
        groups = [group | {"params": [numbers[weight] for weight in group["params"]]} for group in groups]
        return {"state": self.value(state), "param_groups": self.value(groups)}

    def _array(self, stub: Stub) -> Any:
        shape, kind, by_columns, data = stub.state[-4:] if stub.state else ((), stub.args[0], False, stub.args[-1])
        if not re.fullmatch(r"[biufcSU]\d+", kind.args[0]):
            return self.value(data)
        data = self.value(data)
        flat = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, kind.state[1] + kind.args[0])
        return flat.reshape(shape, order="F" if by_columns else "C").copy() if stub.state else flat.item()
