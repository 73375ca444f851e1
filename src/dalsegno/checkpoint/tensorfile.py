"""One object's state as a safetensors file, with its tree in the file's metadata.

Where ranks differ, each has a file with its own tree, and with those tensors that are not as in rank 0's.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
import xxhash

from dalsegno.checkpoint import serialization, shards
from dalsegno.checkpoint.manifest import CheckpointDamaged

SUFFIX = ".safetensors"
# The only metadata key: safetensors orders several at random, and equal states should give equal files.
KEY = "dalsegno"


def write(path: Path, state: serialization.EncodedState) -> None:
    """Write contiguous CPU tensors. Every failure is an `OSError`."""
    try:
        safetensors.torch.save_file(state.tensors, path, metadata(state.tree))
    except safetensors.SafetensorError as error:
        raise OSError(str(error).rpartition("I/O error: ")[2]) from error
    # safetensors makes its files private; follow the folder, which was made under the user's umask.
    try:
        path.chmod(path.parent.stat().st_mode & 0o666)
    except PermissionError:
        return  # FAT and some network mounts have no modes.


def metadata(tree: Any) -> dict[str, str]:
    """The metadata of a file with this tree."""
    return {KEY: json.dumps(tree, separators=(",", ":"))}


def hash_state(state: serialization.EncodedState) -> dict[str, str]:
    """Hashes by which ranks compare states: one for each contiguous CPU tensor, and the tree's under `""`."""
    hashes = {"": xxhash.xxh3_128_hexdigest(json.dumps(state.tree).encode())}
    return hashes | {key: hash_tensor(tensor) for key, tensor in state.tensors.items()}


def hash_tensor(tensor: torch.Tensor) -> str:
    """A contiguous CPU tensor's type, shape and a hash of its bytes."""
    # `numpy()` would forbid the tensor's owner ever to resize it.
    data = np.from_dlpack(tensor.view(-1).view(torch.uint8)).data if tensor.numel() else b""
    return f"{tensor.dtype} {list(tensor.shape)} {xxhash.xxh3_128_hexdigest(data)}"


def read(
    paths: Mapping[int, Path],
    rank: int = 0,
    *,
    frozen: Mapping[int, Path] | None = None,
    to_devices: bool = False,
    borrow: bool = False,
) -> Any:
    """A rank's state, from an object's verified files by rank, and those of its `frozen` tensors.

    The other options are those of `decode`.
    """

    def open_files(number: int) -> serialization.EncodedState:
        state = _open_file(paths[number])
        if frozen and number in frozen:
            state.tensors.update(_open_file(frozen[number]).tensors)
        return state

    primary = open_files(0) if 0 in paths else serialization.EncodedState(None, {})

    def state_of_rank(number: int) -> serialization.EncodedState:
        own = open_files(number) if number and number in paths else primary
        return serialization.EncodedState(own.tree, primary.tensors | own.tensors)

    state = state_of_rank(rank)
    try:
        shard_lists = {}
        if any(serialization.find_nodes(state.tree, "$sharded")):
            shard_lists = _collect_shards([state, *map(state_of_rank, paths)])
        return serialization.decode(
            state.tree, state.tensors, shard_lists=shard_lists, to_devices=to_devices, borrow=borrow
        )
    except (ValueError, KeyError, TypeError) as error:
        raise CheckpointDamaged(f"{paths.get(rank) or paths[0]} cannot be decoded ({error})") from error


def _collect_shards(states: list[serialization.EncodedState]) -> dict[str, list[shards.Shard]]:
    """Each sharded tensor's shards. Ranks of separate meshes may hold the same one, and then the first counts."""
    shard_lists, seen = defaultdict(list), set()
    for state in states:
        for node in serialization.find_nodes(state.tree, "$sharded"):
            key, offset = node["$sharded"], node["offset"]
            if offset is not None and (region := (key, *offset, state.tensors[key].shape)) not in seen:
                seen.add(region)
                shard_lists[key].append(shards.Shard(offset, state.tensors[key]))
    return shard_lists


def _open_file(path: Path) -> serialization.EncodedState:
    """One file's tree and tensors. The tensors are views of the file."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            return serialization.EncodedState(json.loads(file.metadata()[KEY]), tensors)
    except (safetensors.SafetensorError, FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise CheckpointDamaged(f"{path} cannot be decoded ({error})") from error
    except RuntimeError as error:
        if path.exists():
            raise
        raise CheckpointDamaged(f"{path} is missing") from error
