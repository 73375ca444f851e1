"""Tensors that are divided among ranks, as FSDP2 divides them: each rank's piece, and any part of the whole again."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Piece(NamedTuple):
    """Part of a tensor, and where in the whole it begins."""

    offset: Sequence[int]
    data: Tensor


def is_sharded(value: Any) -> bool:
    """Whether it is a `DTensor`. That class is slow to import, and whoever has one has imported it."""
    home = sys.modules.get("torch.distributed.tensor")
    return home is not None and isinstance(value, home.DTensor)


def local(tensor: Any) -> Tensor:
    """What this rank holds of a tensor: a view, and all of an ordinary one."""
    return tensor.detach().to_local() if is_sharded(tensor) else tensor  # type: ignore[no-any-return]


def piece(tensor: Any) -> Piece:
    """This rank's piece of a `DTensor`."""
    (chunk,) = tensor.__create_chunk_list__()
    return Piece(list(chunk.offsets), local(tensor))


def is_spare(tensor: Any) -> bool:
    """Whether a lower rank holds the same piece of a `DTensor`."""
    places = zip(tensor.placements, tensor.device_mesh.get_coordinate(), strict=True)
    return any(placement.is_replicate() and coordinate for placement, coordinate in places)


class Stored:
    """A tensor in the files of several ranks. Only what is asked for is read."""

    def __init__(self, shape: Sequence[int], pieces: Sequence[Piece]) -> None:
        if not pieces or sum(each.data.numel() for each in pieces) != math.prod(shape):
            raise ValueError(f"the shards of a tensor of shape {list(shape)} do not make it whole")
        self.shape, self.dtype, self.pieces = torch.Size(shape), pieces[0].data.dtype, pieces


def fitted(state: Any, live: Any = None, weights: Mapping[torch.Size, Tensor] | None = None) -> Any:
    """`state` with each tensor divided as the one in its place in `live` is, or whole. Containers change in place.

    A sharded tensor that has no place there yet is divided as the one of its shape in `weights` is.
    """
    if isinstance(state, dict | list):
        for key in state if isinstance(state, dict) else range(len(state)):
            if isinstance(state[key], dict | list | tuple | Tensor | Stored):
                state[key] = fitted(state[key], _inside(live, key), weights)
    elif type(state) is tuple:
        return tuple(fitted(list(state), live, weights))
    elif isinstance(state, Stored):
        like = live if isinstance(live, Tensor) else (weights or {}).get(state.shape)
        return (
            _divided(state, like) if is_sharded(like) else _filled(torch.empty(state.shape, dtype=state.dtype), state)
        )
    elif is_sharded(live) and isinstance(state, Tensor) and not is_sharded(state) and state.ndim:
        return _divided(Stored(state.shape, [Piece([0] * state.ndim, state.detach())]), live)
    return state


def _inside(live: Any, key: Any) -> Any:
    """A tensor stands for all below it, as a weight does for its optimiser's state."""
    if isinstance(live, list | tuple):
        return live[key] if isinstance(key, int) and key < len(live) else None
    return live.get(key) if isinstance(live, Mapping) else live


def _divided(stored: Stored, like: Any) -> Tensor:
    from torch.distributed import tensor as dtensor

    placements = like.placements if like.shape == stored.shape else None
    result: Tensor = dtensor.empty(
        stored.shape, dtype=stored.dtype, device_mesh=like.device_mesh, placements=placements
    )
    offset, data = piece(result)
    _filled(data, stored, offset)
    return result


def _filled(target: Tensor, stored: Stored, offset: Sequence[int] | None = None) -> Tensor:
    for start, data in stored.pieces:
        source, part = data, target
        for axis, shift in enumerate(a - b for a, b in zip(start, offset or [0] * len(start), strict=True)):
            first, end = max(shift, 0), min(shift + data.shape[axis], target.shape[axis])
            if end <= first:
                break
            source, part = source.narrow(axis, first - shift, end - first), part.narrow(axis, first, end - first)
        else:
            part.copy_(source)
    return target
