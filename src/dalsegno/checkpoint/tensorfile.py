"""One object's state as a safetensors file, with its tree in the file's metadata."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch

from dalsegno.checkpoint import tree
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


def read(path: Path, *, to_devices: bool = False) -> Any:
    """The state in a file whose checksum has been verified."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            return tree.decode(json.loads(file.metadata()[KEY]), tensors, to_devices=to_devices)
    except (safetensors.SafetensorError, FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise Damaged(f"{path} cannot be decoded ({error})") from error
    except RuntimeError as error:
        if path.exists():
            raise
        raise Damaged(f"{path} is missing") from error
