"""Sharded tensors, as FSDP2 makes them: taking each rank's shard, and resharding what was stored."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Shard(NamedTuple):
    """One rank's part of a tensor, with its offset in the whole."""

    offset: Sequence[int]
    data: Tensor


def is_sharded(value: Any) -> bool:
    """Whether it is a `DTensor`. That class is slow to import, and whoever has one has imported it."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def local_tensor(tensor: Any) -> Tensor:
    """What this rank holds of a tensor: a view, and all of an ordinary one."""
    return tensor.detach().to_local() if is_sharded(tensor) else tensor  # type: ignore[no-any-return]


def local_shard(tensor: Any) -> Shard:
    """This rank's shard of a `DTensor`."""
    (chunk,) = tensor.__create_chunk_list__()
    return Shard(list(chunk.offsets), local_tensor(tensor))


def is_replica(tensor: Any) -> bool:
    """Whether a lower rank holds the same shard of a `DTensor`."""
    places = zip(tensor.placements, tensor.device_mesh.get_coordinate(), strict=True)
    return any(placement.is_replicate() and coordinate for placement, coordinate in places)


class ShardedTensorRef:
    """A reference to a tensor whose shards are in the files of several ranks. Only what is asked for is read."""

    def __init__(self, shape: Sequence[int], shards: Sequence[Shard]) -> None:
        if not shards or sum(each.data.numel() for each in shards) != math.prod(shape):
            raise ValueError(f"the shards of a tensor of shape {list(shape)} do not make it whole")
        self.shape, self.dtype, self.shards = torch.Size(shape), shards[0].data.dtype, shards


def reshard(state: Any, live: Any = None, weights: Mapping[torch.Size, Tensor] | None = None) -> Any:
    """`state` with each tensor sharded as the one in its place in `live` is, or whole. Containers change in place.

    A sharded tensor that has no place there yet is sharded as the one of its shape in `weights` is.
    """
    if isinstance(state, dict | list):
        for key in state if isinstance(state, dict) else range(len(state)):
            if isinstance(state[key], dict | list | tuple | Tensor | ShardedTensorRef):
                state[key] = reshard(state[key], _live_child(live, key), weights)
    elif type(state) is tuple:
        return tuple(reshard(list(state), live, weights))
    elif isinstance(state, ShardedTensorRef):
        like = live if isinstance(live, Tensor) else (weights or {}).get(state.shape)
        if is_sharded(like):
            return _shard_like(state, like)
        return _copy_shards(torch.empty(state.shape, dtype=state.dtype), state)
    elif is_sharded(live) and isinstance(state, Tensor) and not is_sharded(state) and state.ndim:
        return _shard_like(ShardedTensorRef(state.shape, [Shard([0] * state.ndim, state.detach())]), live)
    return state


def _live_child(live: Any, key: Any) -> Any:
    """The live counterpart of a child. A tensor stands for all below it, as a weight does for its optimiser's state."""
    if isinstance(live, list | tuple):
        return live[key] if isinstance(key, int) and key < len(live) else None
    return live.get(key) if isinstance(live, Mapping) else live


def _shard_like(stored: ShardedTensorRef, like: Any) -> Tensor:
    from torch.distributed import tensor as dtensor

    placements = like.placements if like.shape == stored.shape else None
    result: Tensor = dtensor.empty(
        stored.shape, dtype=stored.dtype, device_mesh=like.device_mesh, placements=placements
    )
    offset, data = local_shard(result)
    _copy_shards(data, stored, offset)
    return result


def _copy_shards(target: Tensor, stored: ShardedTensorRef, offset: Sequence[int] | None = None) -> Tensor:
    for start, data in stored.shards:
        source, part = data, target
        for axis, shift in enumerate(a - b for a, b in zip(start, offset or [0] * len(start), strict=True)):
            first, end = max(shift, 0), min(shift + data.shape[axis], target.shape[axis])
            if end <= first:
                break
            source, part = source.narrow(axis, first - shift, end - first), part.narrow(axis, first, end - first)
        else:
            part.copy_(source)
    return target
