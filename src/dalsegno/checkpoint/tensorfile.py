"""One object's state as a safetensors file, with its tree in the file's metadata.

Where ranks differ, each has a file with its own tree, and with those tensors that are not as in rank 0's.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
import xxhash

from dalsegno.checkpoint import shards, tree
from dalsegno.checkpoint.manifest import Damaged

SUFFIX = ".safetensors"
# The only metadata key: safetensors orders several at random, and equal states should give equal files.
KEY = "dalsegno"


def write(path: Path, state: tree.Encoded) -> None:
    """Write contiguous CPU tensors. Every failure is an `OSError`."""
    try:
        safetensors.torch.save_file(state.tensors, path, {KEY: json.dumps(state.tree, separators=(",", ":"))})
    except safetensors.SafetensorError as error:
        raise OSError(str(error).rpartition("I/O error: ")[2]) from error
    # safetensors makes its files private; follow the folder, which was made under the user's umask.
    try:
        path.chmod(path.parent.stat().st_mode & 0o666)
    except PermissionError:
        return  # FAT and some network mounts have no modes.


def digests(state: tree.Encoded) -> dict[str, str]:
    """By these, ranks tell where they are alike: one for each contiguous CPU tensor, and under `""` the tree's."""
    found = {"": xxhash.xxh3_128_hexdigest(json.dumps(state.tree).encode())}
    for key, tensor in state.tensors.items():
        data = tensor.view(-1).view(torch.uint8).numpy().data if tensor.numel() else b""
        found[key] = f"{tensor.dtype} {list(tensor.shape)} {xxhash.xxh3_128_hexdigest(data)}"
    return found


def read(paths: Mapping[int, Path], rank: int = 0, *, to_devices: bool = False, borrow: bool = False) -> Any:
    """A rank's state, from an object's verified files by rank. The options are `tree.decode`'s."""
    first = _opened(paths[0]) if 0 in paths else tree.Encoded(None, {})

    def of(number: int) -> tree.Encoded:
        own = _opened(paths[number]) if number and number in paths else first
        return tree.Encoded(own.tree, first.tensors | own.tensors)

    state, pieces = of(rank), defaultdict[str, list[shards.Piece]](list)
    try:
        seen = set()  # Ranks of separate meshes may hold the same part. This rank's own comes first.
        for each in [state, *map(of, paths)] if any(tree.nodes(state.tree, "$sharded")) else ():
            for node in tree.nodes(each.tree, "$sharded"):
                key, offset = node["$sharded"], node["offset"]
                if offset is not None and (place := (key, *offset, each.tensors[key].shape)) not in seen:
                    seen.add(place)
                    pieces[key].append(shards.Piece(offset, each.tensors[key]))
        return tree.decode(state.tree, state.tensors, pieces=pieces, to_devices=to_devices, borrow=borrow)
    except (ValueError, KeyError, TypeError) as error:
        raise Damaged(f"{paths.get(rank) or paths[0]} cannot be decoded ({error})") from error


def _opened(path: Path) -> tree.Encoded:
    """Its tensors are views of the file."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return tree.Encoded(json.loads(file.metadata()[KEY]), {key: file.get_tensor(key) for key in file.keys()})  # noqa: SIM118
    except (safetensors.SafetensorError, FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise Damaged(f"{path} cannot be decoded ({error})") from error
    except RuntimeError as error:
        if path.exists():
            raise
        raise Damaged(f"{path} is missing") from error
