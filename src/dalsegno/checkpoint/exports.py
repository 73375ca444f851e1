"""The export: one model's weights in a safetensors file, with the config and conventions in its metadata."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors
import torch
import xxhash
from torch import Tensor

from dalsegno.checkpoint import serialization, tensorfile
from dalsegno.checkpoint.loaded import Checkpoint
from dalsegno.errors import CheckpointError

FORMAT = "dalsegno export"
VERSION = 1


def write(path: Path, name: str, checkpoint: Checkpoint) -> None:
    """Store the state `name` with the checkpoint's step, config, metrics and `conventions`."""
    # Tied weights are stored under each of their names, so that any safetensors reader finds them all.
    state = {
        key: value.detach().clone(memory_format=torch.contiguous_format) if isinstance(value, Tensor) else value
        for key, value in checkpoint[name].items()
    }
    weights = serialization.encode(state, name)
    metadata = {
        "config": checkpoint.config,
        "conventions": checkpoint.get("conventions"),
        "metrics": checkpoint.metrics,
    }
    encoded_metadata = serialization.encode(metadata, "the export")
    if encoded_metadata.tensors:
        raise CheckpointError("'conventions' holds tensors, and an export carries it as JSON. Track lists instead.")
    header = {"format": FORMAT, "version": VERSION, "name": name, "step": checkpoint.step, **encoded_metadata.tree}
    header["state"] = weights.tree
    tensorfile.write(
        path, serialization.EncodedState(header | {"checksum": _checksum(header, weights.tensors)}, weights.tensors)
    )


def is_export(path: Path) -> bool:
    """Whether `path` is an export by its first bytes, even if the rest is damaged."""
    with suppress(OSError), path.open("rb") as file:
        return f'{{\\"format\\":\\"{FORMAT}'.encode() in file.read(128)
    return False


def read(path: Path) -> Checkpoint:
    """Load an export, and check every byte against its checksum."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads(file.metadata()[tensorfile.KEY])
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            if header["version"] > VERSION:
                raise CheckpointError(f"{path} has format version {header['version']}. Upgrade dalsegno to read it.")
            if header.pop("checksum") != _checksum(header, tensors):
                raise ValueError("it does not match its checksum")
            state, config, conventions, metrics = (
                serialization.decode(header[key], tensors) for key in ("state", "config", "conventions", "metrics")
            )
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise CheckpointError(f"{path} is damaged ({error}). Copy or export it again.") from error
    states = {header["name"]: state} | ({} if conventions is None else {"conventions": conventions})
    return Checkpoint(states, path, header["step"], config, metrics)


def _checksum(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    state = xxhash.xxh3_64(json.dumps(header, separators=(",", ":")).encode())
    for key, tensor in sorted(tensors.items()):
        state.update(f"{key}{tensor.dtype}{list(tensor.shape)}".encode())
        state.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return state.hexdigest()
