"""What `dalsegno inspect` tells about an export, or about another project's checkpoints. It only reads."""

from pathlib import Path
from typing import Any

from dalsegno.checkpoint import exports, tree
from dalsegno.checkpoint.contents import Checkpoint
from dalsegno.checkpoint.manifest import Damaged
from dalsegno.config import sources
from dalsegno.errors import CheckpointError
from dalsegno.journal import metrics
from dalsegno.legacy import layouts, parts, reading


def summarise(path: Path) -> dict[str, Any]:
    """Strict JSON. Every checkpoint is opened, and the newest whole one is described."""
    is_export = exports.is_export(path)
    found = layouts.found(path)
    if not found:
        raise CheckpointError(f"{path} is neither a run nor a checkpoint. Name the folder that training wrote to.")
    entries, newest = [], None
    for saved in sorted(found, key=lambda each: each.is_best):
        inside = [file for each in saved.paths for file in (each.iterdir() if each.is_dir() else [each])]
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
        except Damaged as damage:
            entries.append(entry | {"health": f"damaged: {damage}"})
            continue
        figures = {name: metrics.stored(value) for name, value in checkpoint.metrics.items()}
        entries.append(entry | {"step": checkpoint.step, "metrics": figures, "health": "ok"})
        if newest is None or checkpoint.step > newest["step"]:
            newest = _described(checkpoint, None if is_export else sources.beside(checkpoint._path))
    entries.sort(key=lambda entry: -1 if entry["step"] is None else entry["step"])
    return {"path": str(path), "checkpoints": entries} | (newest or {"step": None, "objects": {}})


def _described(checkpoint: Checkpoint, config: Path | None) -> dict[str, Any]:
    states, extras = parts.divided(checkpoint)
    objects = {}
    for name, state in states.items():
        if not state:
            continue
        kind, tensors = reading.kind_of(state), tree.encode(state, name).tensors.values()
        count = sum(tensor.numel() for tensor in tensors) if kind == "module" else None
        objects[name] = {"kind": kind, "parameters": count, "bytes": sum(tensor.nbytes for tensor in tensors)}
    return {"step": checkpoint.step, "objects": objects, "extras": list(extras), "config": config and str(config)}
