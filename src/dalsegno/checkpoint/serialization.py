"""Nested state as strict JSON plus tensors, and back with every type intact. Nothing is pickled.

A value that JSON lacks is an object whose first key starts with `$`, such as `{"$tuple": [1, 2]}`.
"""

import base64
import json
import math
import pathlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.checkpoint import shards
from dalsegno.config.values import Config, to_plain
from dalsegno.errors import CheckpointError

MAX_DEPTH = 64

_ShardLists = Mapping[str, list[shards.Shard]]
_SEQUENCES: dict[str, Any] = {"$tuple": tuple, "$set": set, "$frozenset": frozenset, "$size": torch.Size}
_MAPPINGS: dict[str, Any] = {"$dict": dict, "$ordered": OrderedDict, "$counter": Counter, "$default": defaultdict}
_USUAL_METADATA = {"version": 1}
_MAPPING_TYPES = frozenset(_MAPPINGS.values())
_TAGS = {kind: tag for tag, kind in (_SEQUENCES | _MAPPINGS).items()}
_FACTORIES = {kind.__name__: kind for kind in (int, float, str, bool, list, dict, set)}
_DTYPES = {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}
_STORABLE = {
    getattr(torch, name)
    for name in "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float8_e4m3fn float8_e5m2 "  # noqa: SIM905
    "bfloat16 float16 float32 float64 complex32 complex64 complex128".split()
}


class EncodedState(NamedTuple):
    """A state split into a JSON tree and its live tensors, by dotted path. A tied tensor is there once."""

    tree: Any
    tensors: dict[str, Tensor]


def encode(state: Any, name: str) -> EncodedState:
    """Split `state`. A `CheckpointError` names, starting from `name`, a value that cannot be stored."""
    encoder = _StateEncoder(name)
    return EncodedState(encoder.encode(state, ()), encoder.tensors)


def decode(
    tree: Any,
    tensors: Mapping[str, Tensor],
    *,
    shard_lists: _ShardLists | None = None,
    to_devices: bool = False,
    borrow: bool = False,
) -> Any:
    """The state again, in memory of its own. `to_devices` returns tensors to the device that they came from.

    A sharded tensor becomes a `ShardedTensorRef` of its `shard_lists`. With `borrow`, the plain tensors at the top of a
    module's state dict are those of `tensors` themselves, for a caller that is about to copy them.
    """
    top = [node for _, node in tree.get("$ordered", ())] if borrow and isinstance(tree, dict) else []
    plain = [node["$tensor"] for node in top if isinstance(node, dict) and node.keys() - {"device"} == {"$tensor"}]
    borrowed = {key: tensors[key] for key in plain}
    return _StateDecoder(tensors, shard_lists or {}, to_devices=to_devices, decoded=borrowed).decode(tree)


def find_nodes(tree: Any, tag: str) -> Iterator[dict[str, Any]]:
    """Yield every node of the tree that has this tag."""
    if isinstance(tree, dict) and tag in tree:
        yield tree
    elif isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            if isinstance(child, dict | list):
                yield from find_nodes(child, tag)


class _SeenTensor(NamedTuple):
    """A tensor's JSON node. The tensor is held, so that its address is not given to another."""

    node: dict[str, Any]
    tensor: Tensor


class _StateEncoder:
    """A walk over one state that builds its JSON tree and collects its tensors."""

    def __init__(self, name: str) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._name = name
        self._seen: dict[tuple[Any, ...], _SeenTensor] = {}

    def encode(self, value: Any, path: tuple[Any, ...]) -> Any:
        kind = type(value)
        if value is None or kind in (bool, str):
            return value
        if kind is int:
            return value if abs(value) < 2**63 else {"$int": hex(value)}
        if kind is float:
            return value if math.isfinite(value) else {"$float": repr(value)}
        if isinstance(value, Tensor):
            return self._encode_tensor(value, path)
        if len(path) >= MAX_DEPTH:
            raise self._unstorable_error(path[:6], f"it contains itself, or nests over {MAX_DEPTH} deep")
        if kind in _MAPPING_TYPES:
            return self._encode_mapping(value, path)
        if kind is list and all(type(item) is str for item in value):
            return list(value)
        if kind in (list, deque) or kind in _TAGS:
            ordered = sorted(value, key=repr) if kind in (set, frozenset) else value
            items = [self.encode(item, (*path, index)) for index, item in enumerate(ordered)]
            if kind is deque:
                return {"$deque": items, "maxlen": value.maxlen}
            return items if kind is list else {_TAGS[kind]: items}
        return self._encode_leaf(value, path)

    def _encode_leaf(self, value: Any, path: tuple[Any, ...]) -> Any:
        kind = type(value)
        if kind.__module__ == Config.__module__:  # A part of a loaded config.
            return self.encode(to_plain(value), path)
        if kind is complex:
            return {"$complex": [repr(value.real), repr(value.imag)]}
        if kind is bytes:
            return {"$bytes": base64.b64encode(value).decode()}
        if kind is range:
            return {"$range": [value.start, value.stop, value.step]}
        if kind in (torch.dtype, torch.device):
            return {f"${kind.__name__}": str(value)}
        if isinstance(value, pathlib.Path):
            return {"$path": value.as_posix()}
        if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind not in "OVT":
            array = np.asarray(value)
            if kind is not np.ndarray:
                return {"$scalar": array.tobytes().hex(), "dtype": array.dtype.str}
            data = self._add_tensor(torch.from_numpy(np.frombuffer(bytearray(array.tobytes()), np.uint8)), path)
            return {"$array": data, "dtype": array.dtype.str, "shape": list(array.shape)}
        if hasattr(value, "state_dict"):
            raise self._unstorable_error(path, f"it is a {kind.__name__}", "Track it under a name of its own")
        raise self._unstorable_error(path, f"it is a {kind.__name__}" + (" of objects" if kind is np.ndarray else ""))

    def _encode_mapping(self, value: Any, path: tuple[Any, ...]) -> Any:
        if type(value) is dict and all(type(key) is str and not key.startswith("$") for key in value):
            return {key: self.encode(item, (*path, key)) for key, item in value.items()}
        pairs = [
            [key if type(key) is str else self.encode(key, (*path, key)), self.encode(item, (*path, key))]
            for key, item in value.items()
        ]
        node: dict[str, Any] = {_TAGS[type(value)]: pairs}
        if factory := getattr(value, "default_factory", None):
            if factory not in _FACTORIES.values():
                raise self._unstorable_error(path, "it is a defaultdict with a factory of its own", "Use a plain dict")
            node["factory"] = factory.__name__
        if hasattr(value, "_metadata"):
            node["metadata"] = self._encode_metadata(value._metadata, (*path, "_metadata"))
        return node

    def _encode_metadata(self, metadata: Any, path: tuple[Any, ...]) -> Any:
        """A state dict has an entry for each submodule, nearly always this one, and the loop waits for them all."""
        if type(metadata) is OrderedDict and all(type(key) is str for key in metadata) and not vars(metadata):
            return {
                "$ordered": [
                    [key, {"version": 1} if item == _USUAL_METADATA else self.encode(item, (*path, key))]
                    for key, item in metadata.items()
                ]
            }
        return self.encode(metadata, path)

    def _encode_tensor(self, tensor: Tensor, path: tuple[Any, ...]) -> Any:
        """The loop waits for this, tensor by tensor, so an ordinary one meets few of torch's calls."""
        ordinary, dtype = type(tensor) in (Tensor, torch.nn.Parameter), tensor.dtype
        if not ordinary and torch.nn.parameter.is_lazy(tensor):
            return {"$lazy": None}
        if not ordinary and shards.is_sharded(tensor):
            return self._encode_dtensor(tensor, path)
        if not ordinary or tensor.is_meta or dtype not in _STORABLE:
            what = f"it is a {type(tensor).__name__} of {tensor.dtype} on {tensor.device}"
            raise self._unstorable_error(path, what, "Only ordinary tensors with data can be stored")
        if tensor.is_sparse:
            parts = self.encode([tensor._indices(), tensor._values()], path)
            return {"$sparse": parts, "shape": list(tensor.shape), "coalesced": tensor.is_coalesced()}
        if tensor.layout != torch.strided or tensor.is_nested:
            raise self._unstorable_error(path, f"its layout is {tensor.layout}", "Store it dense or as sparse COO")
        device, deferred = None if tensor.is_cpu else tensor.device, (tensor.is_conj(), tensor.is_neg())
        identity = (tensor.data_ptr(), tensor.shape, tensor.stride(), dtype, device, deferred)
        if identity in self._seen and tensor.numel():
            return self._seen[identity].node
        data = tensor.detach() if tensor.requires_grad else tensor
        data = data.resolve_conj().resolve_neg() if any(deferred) else data
        node: dict[str, Any] = {
            "$tensor": self._add_tensor(torch.view_as_real(data) if dtype.is_complex else data, path)
        }
        if dtype.is_complex:
            node["complex"] = True
        if not data.is_contiguous():
            node["strides"] = list(torch.empty_like(data, device="meta").stride())
        if device is not None:
            node["device"] = str(device)
        if tensor.requires_grad and tensor.is_leaf:
            node["grad"] = True
        self._seen[identity] = _SeenTensor(node, tensor)
        return node

    def _encode_dtensor(self, tensor: Any, path: tuple[Any, ...]) -> Any:
        if tensor.is_meta or tensor.is_complex() or any(each.is_partial() for each in tensor.placements):
            what = f"it is a DTensor of {tensor.dtype} on {tensor.device}, placed as {list(tensor.placements)}"
            raise self._unstorable_error(path, what, "Only real ones with data, sharded or replicated, can be stored")
        offset, data = shards.local_shard(tensor)
        # By storage, since an empty shard has no address, and all ranks must find the same ties.
        identity = (data.untyped_storage()._cdata, data.storage_offset(), tensor.shape, tensor.dtype)
        if identity not in self._seen:
            is_replica = shards.is_replica(tensor)
            key = self._add_tensor(data.new_empty(0) if is_replica else data, path)
            self._seen[identity] = _SeenTensor(
                {"$sharded": key, "shape": list(tensor.shape), "offset": None if is_replica else offset},
                data,
            )
        return self._seen[identity].node

    def _add_tensor(self, tensor: Tensor, path: tuple[Any, ...]) -> str:
        key = ".".join(map(str, path)).encode(errors="replace").decode() or "value"
        while key in self.tensors or key == "__metadata__":
            key += f"#{len(self.tensors)}"
        self.tensors[key] = tensor
        return key

    def _unstorable_error(
        self, path: tuple[Any, ...], reason: str, remedy: str = "Keep tensors, arrays, numbers, text and containers"
    ) -> CheckpointError:
        location = self._name + "".join(f"[{key!r}]" for key in path)
        return CheckpointError(f"{location} cannot be stored in a checkpoint: {reason}. {remedy}.")


_LEAVES: dict[str, Callable[[Any], Any]] = {
    "$int": lambda text: int(text, 16),
    "$float": float,
    "$complex": lambda parts: complex(*map(float, parts)),
    "$bytes": base64.b64decode,
    "$range": lambda parts: range(*parts),
    "$dtype": _DTYPES.__getitem__,
    "$device": torch.device,
    "$path": pathlib.Path,
    "$lazy": lambda _: torch.nn.UninitializedParameter(),
}


class _StateDecoder:
    """A walk over a JSON tree that rebuilds the state from it and from the stored tensors."""

    def __init__(
        self, tensors: Mapping[str, Tensor], shard_lists: _ShardLists, *, to_devices: bool, decoded: dict[str, Tensor]
    ) -> None:
        self._stored, self._shard_lists, self._to_devices, self._decoded = tensors, shard_lists, to_devices, decoded

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        tag = next(iter(node), "")
        if not tag.startswith("$"):
            return {key: self.decode(item) for key, item in node.items()}
        body = node[tag]
        if tag == "$tensor":
            if body not in self._decoded:
                self._decoded[body] = self._decode_tensor(node)
            return self._decoded[body]
        if tag == "$sharded":
            return shards.ShardedTensorRef(node["shape"], self._shard_lists[body])
        if tag in _LEAVES:
            return _LEAVES[tag](body)
        if tag in _SEQUENCES:
            return _SEQUENCES[tag](self.decode(body))
        if tag in _MAPPINGS:
            mapping = _MAPPINGS[tag](_FACTORIES[node["factory"]]) if "factory" in node else _MAPPINGS[tag]()
            for key, item in self.decode(body):
                mapping[key] = item
            if "metadata" in node:
                mapping._metadata = self.decode(node["metadata"])
            return mapping
        if tag == "$deque":
            return deque(self.decode(body), node["maxlen"])
        if tag == "$sparse":
            indices, values = self.decode(body)
            return torch.sparse_coo_tensor(
                indices, values, node["shape"], is_coalesced=node["coalesced"], check_invariants=True
            )
        if tag == "$scalar":
            return np.frombuffer(bytes.fromhex(body), node["dtype"])[0]
        if tag == "$array":
            return np.frombuffer(self._stored[body].numpy(), node["dtype"]).reshape(node["shape"]).copy()
        raise ValueError(f"unknown kind of value {json.dumps(tag)}")

    def _decode_tensor(self, node: dict[str, Any]) -> Tensor:
        stored = self._stored[node["$tensor"]]
        if node.get("complex"):
            stored = torch.view_as_complex(stored.clone())
        device = _available_device(torch.device(node.get("device", "cpu") if self._to_devices else "cpu"))
        # A copy: what safetensors returns is a view of the file.
        tensor = torch.empty_strided(
            stored.shape, node.get("strides", stored.stride()), dtype=stored.dtype, device=device
        )
        return tensor.copy_(stored).requires_grad_(node.get("grad", False))


def _available_device(device: torch.device) -> torch.device:
    """That device if it exists. In a job of several ranks, it stands for this rank's device of its kind."""
    backend = torch.get_device_module(device.type)
    if not backend.is_available():
        return torch.device("cpu")
    shared = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.device(device.type) if shared or (device.index or 0) >= backend.device_count() else device
