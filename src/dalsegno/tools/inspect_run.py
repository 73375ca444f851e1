"""What can be told about a run or a checkpoint that dalsegno wrote. It only reads."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno import locks
from dalsegno.checkpoint import manifest as manifests
from dalsegno.checkpoint import retention
from dalsegno.checkpoint.manifest import CheckpointDamaged, Manifest
from dalsegno.checkpoint.store import CheckpointStore, verify
from dalsegno.journal import launch_log, metrics, rewound, verdicts
from dalsegno.journal.series import RunHistory
from dalsegno.run.loop_state import LoopState


class _CheckpointInfo(NamedTuple):
    """A checkpoint's entry in the summary, and its manifest if it is intact."""

    entry: dict[str, Any]
    manifest: Manifest | None


def summarise_checkpoint(path: Path) -> dict[str, Any]:
    """Describe one of our checkpoints in strict JSON."""
    entry, manifest = _inspect_checkpoint(path, check_files=True)
    return {"path": str(path), "step": entry["step"], "checkpoints": [entry], "objects": _describe_objects(manifest)}


class RunFolder:
    """A run's checkpoints and launches at one moment. Without `check_files`, only the manifests are checked.

    Attributes:
        best_rule: What the run's `best=` watches.
    """

    def __init__(self, path: Path, *, check_files: bool) -> None:
        store, self._launches = CheckpointStore(path), launch_log.read(path)
        checked = _inspect_checkpoints(store, check_files=check_files)
        intact = [manifest for _, manifest in checked if manifest]
        best, newest = retention.best_checkpoint(intact), intact[-1] if intact else None
        loop = LoopState.from_manifest(newest) if newest else None
        for entry, manifest in checked:
            entry["best"] = manifest is not None and manifest is best
        self._path, self._newest, self.best_rule = path, newest, newest.best if newest else None
        self._facts = {
            "planned": next((launch["planned"] for launch in reversed(self._launches) if "planned" in launch), None),
            "resumes_after": newest.step if newest else None,
            "epoch": loop.position.epoch if loop and loop.position.batches else None,
            "elapsed": loop.elapsed if loop else None,
            "best": best
            and best.best
            and best.best | {"step": best.step, "value": best.metrics.get(best.best["name"])},
            "checkpoints": [entry for entry, _ in checked],
            "set_aside": [each.name for each in store.damaged()],
            "rewound": [f"{rewound.FOLDER}/{each.path.name}" for each in rewound.list_from(path, -1)],
            "objects": _describe_objects(newest),
            "starts": [{key: value for key, value in launch.items() if key != "config"} for launch in self._launches],
        }

    def read_state(self) -> str:
        """Whether it is running now, or else how it ended."""
        return _describe_status(self._path, self._launches, self._newest)

    def summarise(self, history: RunHistory) -> dict[str, Any]:
        """Describe the run in strict JSON."""
        return {
            "path": str(self._path),
            "state": self.read_state(),
            "step": max(history.last_step, self._newest.step if self._newest else 0),
            "verdicts": [each._asdict() for each in verdicts.diagnose(history.series, self.best_rule)],
            "holes": _find_holes(history, self._launches),
        } | self._facts


def _find_holes(record: RunHistory, launches: list[launch_log.Launch]) -> list[tuple[int, int]]:
    """The first and last step of each stretch without rows. An imported run has none before its first step."""
    start = next((launch["step"] for launch in launches if "imported_from" in launch), 1)
    if record.first_step is not None and record.first_step > start:
        return [(start, record.first_step - 1), *record.holes]
    return record.holes


def _inspect_checkpoints(store: CheckpointStore, *, check_files: bool) -> list[_CheckpointInfo]:
    found: list[_CheckpointInfo] = []
    while not found and (steps := store.steps()):
        for path in map(store.find, steps):
            info = _inspect_checkpoint(path, check_files=check_files)
            if info.manifest or path.exists():  # A live run may prune one while it is checked; that is no damage.
                found.append(info)
    return found


def _inspect_checkpoint(path: Path, *, check_files: bool) -> _CheckpointInfo:
    number = path.name.rpartition("step-")[2]
    entry: dict[str, Any] = {"step": int(number) if number.isdecimal() else None, "path": str(path)}
    entry |= {"bytes": None, "labels": [], "permanent": False, "metrics": {}}
    with suppress(CheckpointDamaged):
        listed = manifests.read(path)
        entry |= {"step": listed.step, "bytes": listed.size, "labels": listed.labels, "permanent": listed.permanent}
        entry["metrics"] = {name: metrics.to_json_number(value) for name, value in listed.metrics.items()}
    try:
        return _CheckpointInfo(entry | {"health": "ok"}, verify(path) if check_files else manifests.read(path))
    except CheckpointDamaged as damage:
        return _CheckpointInfo(entry | {"health": f"damaged: {damage}"}, None)


def _describe_objects(manifest: Manifest | None) -> dict[str, Any]:
    if manifest is None:
        return {}
    found = {}
    for name, by_rank in manifest.objects().items():
        first = by_rank[min(by_rank)]
        size = sum(each.bytes for each in [*by_rank.values(), *manifest.frozen_of(name).values()])
        found[name] = {"kind": first.kind, "parameters": first.parameters, "bytes": size}
    return found


def _describe_status(path: Path, launches: list[launch_log.Launch], newest: Manifest | None) -> str:
    # A launch that never reached its loop, such as a script that only looked, says nothing about training.
    trained = [launch for launch in launches if launch.get("outcome") != "closed before the loop"] or launches
    if launches and "outcome" not in launches[-1] and locks.is_held(path):
        return "running"
    if trained and "outcome" in trained[-1]:
        return str(trained[-1]["outcome"])
    last_planned = trained[-1].get("planned") if trained else None
    if newest and LoopState.from_manifest(newest).finished and last_planned in (None, newest.step):
        return "finished"
    return "killed"
