"""What `dalsegno inspect` tells about an export, or about another project's checkpoints. It only reads."""

from pathlib import Path
from typing import Any

from dalsegno.checkpoint import exports, serialization
from dalsegno.checkpoint.loaded import Checkpoint
from dalsegno.checkpoint.manifest import CheckpointDamaged
from dalsegno.config import sources
from dalsegno.interop import layouts, reading, state_splitting
from dalsegno.journal import metrics


def summarize_foreign(path: Path) -> dict[str, Any] | None:
    """Describe the checkpoints in `path`, if any, in strict JSON. Each is opened, and the newest's objects listed."""
    is_export = exports.is_export(path)
    found = layouts.find_checkpoints(path)
    if not found:
        return None
    entries, newest = [], None
    for saved in sorted(found, key=lambda each: each.is_best):
        inside = [file for each in saved.paths for file in _list_files(each)]
        entry: dict[str, Any] = {
            "step": saved.number,
            "path": str(saved.paths[0]),
            "files": [each.name for each in saved.paths],
            "bytes": sum(file.stat().st_size for file in inside),
            "best": saved.is_best,
            "metrics": {},
        }
        try:
            checkpoint = exports.read(path) if is_export else reading.read(saved)
        except CheckpointDamaged as damage:
            entries.append(entry | {"health": f"damaged: {damage}"})
            continue
        values = {name: metrics.to_json_number(value) for name, value in checkpoint.metrics.items()}
        entries.append(entry | {"step": checkpoint.step, "metrics": values, "health": "ok"})
        if newest is None or checkpoint.step > newest["step"]:
            newest = _describe_contents(checkpoint, None if is_export else sources.find_config_near(checkpoint.path))
    entries.sort(key=lambda entry: -1 if entry["step"] is None else entry["step"])
    return {"path": str(path), "checkpoints": entries} | (newest or {"step": None, "objects": {}})


def _list_files(path: Path) -> list[Path]:
    return list(path.iterdir()) if path.is_dir() else [path]


def _describe_contents(checkpoint: Checkpoint, config: Path | None) -> dict[str, Any]:
    states, extras = state_splitting.split_states(checkpoint)
    objects = {}
    for name, state in states.items():
        if not state:
            continue
        kind, tensors = reading.state_kind(state), serialization.encode(state, name).tensors.values()
        count = sum(tensor.numel() for tensor in tensors) if kind == "module" else None
        objects[name] = {"kind": kind, "parameters": count, "bytes": sum(tensor.nbytes for tensor in tensors)}
    return {"step": checkpoint.step, "objects": objects, "extras": list(extras), "config": config and str(config)}
