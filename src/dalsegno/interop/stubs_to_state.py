"""From a pickle's stubs to plain state: tensors, containers, and state dicts in place of modules and optimisers."""

import math
import posixpath
import re
from collections import Counter, OrderedDict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.interop.pickles import PickleStub, UnsupportedFile

MAX_DEPTH = 60
MAX_VALUES = 1_000_000
WRAPPER = "_wrapper"
_CONTAINERS: dict[str, Any] = {"set": set, "frozenset": frozenset, "Size": torch.Size, "deque": list}


def build_state(content: Any) -> dict[Any, Any]:
    """A file's entries by name. A file that is one model or one bare state dict has it under `"model"`.

    An object that holds an optimiser gives that under its name, and its other attributes under `NAME_wrapper`.
    """
    builder, entries = _StateBuilder(), {}
    if "_modules" in _attributes(content) or not _dict_items(content):
        return {"model": builder.build(content)}
    for key, item in _dict_items(content):
        fields = _attributes(item)
        if "param_groups" in _attributes(fields.get("optimizer")) and not fields.keys() & {"_modules", "last_epoch"}:
            item, entries[f"{key}{WRAPPER}"] = fields["optimizer"], builder.build(_without(fields, "optimizer"))
        entries[builder.build(key)] = builder.build(item)
    if all(isinstance(value, Tensor) for value in entries.values()):
        return {"model": builder.build(content)}
    return entries


def _dict_items(node: Any) -> list[tuple[Any, Any]]:
    """The items of a dict or of any subclass of one. Python 2 passed them as an argument."""
    if isinstance(node, PickleStub):
        first = node.args[0] if node.args and node.name.startswith("collections.") else None
        return node.pairs or (list(dict(first).items()) if isinstance(first, dict | list) else [])
    return list(node.items()) if isinstance(node, dict) else []


def _attributes(node: Any) -> dict[str, Any]:
    state = node.state if isinstance(node, PickleStub) else None
    if isinstance(state, tuple) and len(state) == 2:
        instance_dict, slots = state
        state = instance_dict or slots
    return state if isinstance(state, dict) else {}


def _without(fields: dict[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key != name}


class _BuiltValue(NamedTuple):
    """A converted node and its count of values. The node is held, so that its id is not given to another."""

    node: Any
    value: Any
    size: int


class _StateBuilder:
    """A converter from stubs to plain state, within limits on depth and size."""

    def __init__(self) -> None:
        self._done: dict[int, _BuiltValue] = {}
        self._open: set[int] = set()
        self._count = 0

    def build(self, node: Any) -> Any:
        self._check_limits(len(self._open))
        if isinstance(node, type):
            name = getattr(node, "name", "")
            dtype = vars(torch).get(name.removeprefix("torch."))
            return dtype if isinstance(dtype, torch.dtype) else name
        if not isinstance(node, PickleStub | dict | list | tuple | set | frozenset):
            return bytes(node) if isinstance(node, bytearray) else node
        if id(node) in self._open:
            return "<itself>"
        if id(node) in self._done:  # Built once, but counted each time: whoever walks the result meets it again.
            self._count += self._done[id(node)].size
        else:
            self._open.add(id(node))
            before = self._count
            if isinstance(node, PickleStub):
                built = self._build_object(node)
            else:
                built = dict(self._build_pairs(node)) if isinstance(node, dict) else type(node)(map(self.build, node))
            self._open.remove(id(node))
            self._done[id(node)] = _BuiltValue(node, built, self._count - before)
        self._check_limits(0)
        return self._done[id(node)].value

    def _check_limits(self, depth: int) -> None:
        self._count += 1
        if self._count > MAX_VALUES or depth > MAX_DEPTH:
            raise UnsupportedFile(f"it holds over {MAX_VALUES:,} values, or nests over {MAX_DEPTH} deep")

    def _build_pairs(self, node: Any) -> Iterator[tuple[Any, Any]]:
        for key, item in _dict_items(node):
            name = self.build(key)
            yield str(name) if isinstance(name, dict | list | set) else name, self.build(item)

    def _build_object(self, stub: PickleStub) -> Any:
        module_name, _, name = stub.name.rpartition(".")
        fields, args = _attributes(stub), stub.args
        if module_name.startswith("torch.") and name.startswith("_rebuild"):
            return self._build_tensor(name, args)
        if "_parameters" in fields and "_modules" in fields:
            return OrderedDict(self._module_state(stub, ""))
        if "param_groups" in fields and "state" in fields:
            return self._optimizer_state(fields)
        if module_name.startswith("numpy.") and name in ("scalar", "_reconstruct"):
            return self._build_array(stub)
        if stub.name == "_codecs.encode":
            return args[0].encode("latin1")
        if stub.name == "torch.device":
            return ":".join(map(str, args))
        if module_name.startswith("pathlib"):
            return posixpath.join("", *args)
        if module_name.startswith("omegaconf.") and (held := fields.keys() & {"_content", "_val"}):
            return self.build(fields[held.pop()])
        if name in _CONTAINERS and module_name in ("builtins", "__builtin__", "torch", "collections"):
            return _CONTAINERS[name](self.build([*(args[0] if args else ()), *stub.items]))
        if module_name == "collections" or stub.pairs:
            mapping: Any = {"OrderedDict": OrderedDict, "Counter": Counter}.get(name, dict)(
                dict(self._build_pairs(stub))
            )
            if "_metadata" in fields and name == "OrderedDict":
                mapping._metadata = self.build(fields["_metadata"])
            return mapping
        if fields:  # A scheduler's state dict is its attributes without its optimiser.
            return self.build(_without(fields, "optimizer") if "last_epoch" in fields else fields)
        return self.build(stub.items or args) or f"<{stub.name}>"

    def _build_tensor(self, name: str, args: tuple[Any, ...]) -> Tensor:
        if name.startswith(("_rebuild_parameter", "_rebuild_device_tensor")):
            return torch.as_tensor(self.build(args[0]))
        if name.startswith("_rebuild_from_type"):
            return self._build_tensor(args[0].name.rpartition(".")[2], args[2])
        has_dtype = name == "_rebuild_tensor_v3"
        if not re.fullmatch(r"_rebuild_tensor(_v[23])?", name) or any(args[7 if has_dtype else 6 :]):
            raise UnsupportedFile(f"it holds a tensor that is sparse, quantised or otherwise special ({name})")
        storage, offset, size, stride = args[0], args[1], self.build(args[2]), self.build(args[3])
        if math.prod(size) > max(len(storage), 2**24):
            raise UnsupportedFile("it holds a tensor far larger than its data")
        flat: Tensor = storage.view(self.build(args[6])) if has_dtype else storage
        return flat.as_strided(size, stride, flat.storage_offset() + offset)

    def _module_state(self, module: PickleStub, prefix: str) -> Iterator[tuple[str, Tensor]]:
        self._check_limits(prefix.count("."))
        fields = _attributes(module)
        unsaved = self.build(fields.get("_non_persistent_buffers_set", ()))
        for name, tensor in [*_dict_items(fields["_parameters"]), *_dict_items(fields.get("_buffers"))]:
            if tensor is not None and name not in unsaved:
                yield prefix + name, self.build(tensor)
        for name, child in _dict_items(fields["_modules"]):
            if child is not None:
                yield from self._module_state(child, f"{prefix}{name}.")

    def _optimizer_state(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Its state is keyed by the parameters themselves, which a state dict numbers in order."""
        groups = [dict(_dict_items(group)) for group in fields["param_groups"]]
        numbers = {weight: n for n, weight in enumerate(weight for group in groups for weight in group["params"])}
        state = {numbers[weight]: entry for weight, entry in _dict_items(fields["state"]) if weight in numbers}
        groups = [group | {"params": [numbers[weight] for weight in group["params"]]} for group in groups]
        return {"state": self.build(state), "param_groups": self.build(groups)}

    def _build_array(self, stub: PickleStub) -> Any:
        shape, kind, by_columns, data = stub.state[-4:] if stub.state else ((), stub.args[0], False, stub.args[-1])
        if not re.fullmatch(r"[biufcSU]\d+", kind.args[0]):
            return self.build(data)
        data = self.build(data)
        flat = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, kind.state[1] + kind.args[0])
        return flat.reshape(shape, order="F" if by_columns else "C").copy() if stub.state else flat.item()
