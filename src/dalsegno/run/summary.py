"""What `dalsegno inspect` tells about a run or a checkpoint. It only reads."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from dalsegno.checkpoint import finding, retention
from dalsegno.checkpoint import manifest as manifests
from dalsegno.checkpoint.manifest import Damaged, Manifest
from dalsegno.checkpoint.store import Store, verify
from dalsegno.errors import CheckpointError
from dalsegno.journal import metrics, series, starts, verdicts
from dalsegno.run import folder


def summarise(path: Path) -> dict[str, Any]:
    """Strict JSON. Every checkpoint's files are checked."""
    if not path.exists():
        raise CheckpointError(f"{path} does not exist. Check the path.")
    if finding.is_checkpoint(path):
        entry, manifest = _checkpoint(path)
        return {"path": str(path), "step": entry["step"], "checkpoints": [entry], "objects": _objects(manifest)}
    if path.is_file() or not folder.is_run(path):
        from dalsegno.run import outside

        return outside.summarise(path)
    return of_run(path, series.read(path), check_files=True)


def of_run(path: Path, record: series.Record, *, check_files: bool) -> dict[str, Any]:
    """The same for a run whose record has been read. Without `check_files`, only manifests are checked."""
    store, rows = Store(path), starts.read(path)
    checked: list[tuple[dict[str, Any], Manifest | None]] = []
    # A live run may prune one while it is being checked; that is no damage.
    while not checked and (steps := store.steps()):
        checked = [
            pair for path in map(store.find, steps) if (pair := _checkpoint(path, check_files))[1] or path.exists()
        ]
    good = [manifest for _, manifest in checked if manifest]
    best, newest = retention.best_of(good), good[-1] if good else None
    for entry, manifest in checked:
        entry["best"] = manifest is not None and manifest is best
    return {
        "path": str(path),
        "state": _state(path, rows, newest),
        "step": max(record.last_step, newest.step if newest else 0),
        "planned": next((start["planned"] for start in reversed(rows) if "planned" in start), None),
        "resumes_after": newest.step if newest else None,
        "epoch": newest.loop["position"]["epoch"] if newest and newest.loop["position"]["batches"] else None,
        "elapsed": newest.loop["elapsed"] if newest else None,
        "best": best and best.best and best.best | {"step": best.step, "value": best.metrics.get(best.best["name"])},
        "verdicts": [each._asdict() for each in verdicts.judge(record.series, newest.best if newest else None)],
        "checkpoints": [entry for entry, _ in checked],
        "set_aside": [each.name for each in store.damaged()],
        "objects": _objects(newest),
        "starts": [{key: value for key, value in start.items() if key != "config"} for start in rows],
    }


def _checkpoint(path: Path, check_files: bool = True) -> tuple[dict[str, Any], Manifest | None]:
    """A checkpoint's description, and its manifest if it is in good health."""
    number = path.name.rpartition("step-")[2]
    entry: dict[str, Any] = {"step": int(number) if number.isdecimal() else None, "path": str(path)}
    entry |= {"bytes": None, "labels": [], "permanent": False, "metrics": {}}
    with suppress(Damaged):
        listed = manifests.read(path)
        entry |= {"step": listed.step, "bytes": listed.size, "labels": listed.labels, "permanent": listed.permanent}
        entry["metrics"] = {name: metrics.stored(value) for name, value in listed.metrics.items()}
    try:
        return entry | {"health": "ok"}, verify(path) if check_files else manifests.read(path)
    except Damaged as damage:
        return entry | {"health": f"damaged: {damage}"}, None


def _objects(manifest: Manifest | None) -> dict[str, Any]:
    found = {}
    for name, by_rank in manifest.objects().items() if manifest else ():
        first, size = by_rank[min(by_rank)], sum(each.bytes for each in by_rank.values())
        found[name] = {"kind": first.kind, "parameters": first.parameters, "bytes": size}
    return found


def _state(path: Path, rows: list[starts.Start], newest: Manifest | None) -> str:
    # A start that never reached its loop, such as a script that only looked, says nothing about training.
    telling = [row for row in rows if row.get("outcome") != "closed before the loop"] or rows
    if rows and "outcome" not in rows[-1] and folder.is_held(path):
        return "running"
    if telling and "outcome" in telling[-1]:
        return str(telling[-1]["outcome"])
    if newest and newest.loop["finished"] and (not telling or telling[-1].get("planned") in (None, newest.step)):
        return "finished"
    return "killed"
