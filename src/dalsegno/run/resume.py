"""Choosing the checkpoint that a run resumes from, checking the config against it, and reading it."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno import files
from dalsegno.checkpoint import serialization, shards, tensorfile
from dalsegno.checkpoint.manifest import CheckpointDamaged, Manifest
from dalsegno.checkpoint.store import CheckpointStore, verify
from dalsegno.config.values import ABSENT, ConfigChange, diff_configs
from dalsegno.errors import CheckpointError, ConfigError, format_list
from dalsegno.journal.launch_log import Launch
from dalsegno.run import directory
from dalsegno.run.loop_state import LoopState
from dalsegno.run.options import RunOptions
from dalsegno.state.tracked import KINDS_THAT_COPY


class ResumePoint(NamedTuple):
    """The checkpoint to resume, and the newer ones that are damaged, by step."""

    manifest: Manifest | None
    damaged: dict[int, str]


class ConfigChanged(ConfigError):
    """The error for a config that differs from the run's. The command line words the remedy its own way."""

    def __init__(self, summary: str, keys: list[str]) -> None:
        super().__init__(summary, keys)
        self.summary, self.keys = summary, keys

    def __str__(self) -> str:
        return (
            f"{self.summary}\nTo resume with the new values, pass allow_changes={self.keys}. "
            "To start over, use another folder, or pass restart=True, which sets the old run aside."
        )


def find_resume_point(store: CheckpointStore, launches: Iterable[Launch]) -> ResumePoint:
    """The newest checkpoint that passes its checks. A run that ever had one never starts over unasked."""
    damaged: dict[int, str] = {}
    for step in reversed(store.steps()):
        try:
            return ResumePoint(verify(store.path(step)), damaged)
        except CheckpointDamaged as damage:
            damaged[step] = str(damage)
    remedy = "Restore one from a copy, or start over with restart=True (--restart), which sets the old run aside."
    if damaged or store.damaged():
        found = format_list([*damaged.values(), *store.damaged()], separator="; ")
        raise CheckpointError(f"Every checkpoint of {store.folder.parent} is damaged: {found}. {remedy}")
    if any(launch.get("saved") for launch in launches):
        raise CheckpointError(
            f"{store.folder.parent} has had checkpoints, but none is left in {store.folder}. {remedy}"
        )
    return ResumePoint(None, damaged)


def check_config(manifest: Manifest, launches: Iterable[Launch], options: RunOptions) -> list[ConfigChange]:
    """Return how the config and seed differ from the checkpoint's. Raises unless each difference is allowed."""

    def changes_since(stored_config: Any, stored_seed: int) -> list[ConfigChange]:
        found = diff_configs(serialization.decode(stored_config, {}), options.config)
        if stored_seed != options.seed and not any(change.key == "seed" for change in found):
            found.append(ConfigChange("seed", stored_seed, options.seed))
        return found

    folder, loop = options.folder, LoopState.from_manifest(manifest)
    if loop.imported:  # Another program's config is not compared.
        return []
    found = changes_since(manifest.config, loop.seed)
    trained = [launch for launch in launches if "config" in launch]

    def is_refused(change: ConfigChange) -> bool:
        return not change.is_under(options.allow_changes) and not _moved_with_run(change, trained, folder)

    refused = list(filter(is_refused, found))
    # A change that an earlier launch accepted stands, even if that launch was killed before it saved.
    if trained:
        new_keys = {each.key for each in changes_since(trained[-1]["config"], trained[-1]["seed"]) if is_refused(each)}
        refused = [change for change in refused if change.key in new_keys]
    if refused:
        lines = format_list(refused, limit=30, separator="\n  ")
        summary = (
            f"The config differs from the one that {folder} was trained with up to step {manifest.step}:\n  {lines}"
        )
        raise ConfigChanged(summary, [change.key for change in refused[:30]])
    return found


def _moved_with_run(change: ConfigChange, launches: list[Launch], folder: Path) -> bool:
    """Whether both values name the same place in the run, before and after it was moved, copied or forked."""
    old, new = change.old, change.new
    if old is ABSENT or not all(isinstance(each, str) and each and "\0" not in each for each in (old, new)):
        return False
    new_path = files.real_path(os.path.expanduser(new))
    if not new_path.is_relative_to(folder):
        return False
    inner, old = new_path.relative_to(folder), os.path.expanduser(old)
    if recorded := [launch for launch in launches if "folder" in launch]:
        pairs = [(Path(each["directory"], old), Path(each["folder"], inner)) for each in recorded]
        return any(files.real_path(value) in (files.real_path(place), new_path) for value, place in pairs)
    # Where the run was has not been recorded. That folder must at least be gone now, or be a run.
    parts, depth = Path(old).parts, len(Path(old).parts) - len(inner.parts)
    old_folder = Path(*parts[:depth])
    return parts[depth:] == inner.parts and (not os.path.exists(old_folder) or directory.is_run(old_folder))


def read_states(
    folder: Path, manifest: Manifest, wanted: Callable[[str, str], bool], *, rank: int | None = None
) -> dict[str, Any]:
    """The states in a verified checkpoint that are wanted by name and kind.

    A `rank` gets its own if it has any, with tensors on their devices or as `shards.ShardedTensorRef`; a module's
    are views of the file. Without a rank, they are rank 0's, whole and on the CPU.
    """
    found = {}
    for name, entries in manifest.objects().items():
        entry = entries.get(rank or 0, entries.get(0))
        if entry and wanted(name, entry.kind):
            paths = {number: folder / each.file for number, each in entries.items()}
            to_devices = rank is not None and entry.kind not in KINDS_THAT_COPY
            # Step 0 may be saved again before it is restored, and Windows cannot rename a file that is in use.
            borrow = rank is not None and entry.kind in ("module", "ema") and manifest.step > 0
            frozen = {number: folder / each.file for number, each in manifest.frozen_of(name).items()}
            state = tensorfile.read(paths, rank or 0, frozen=frozen, to_devices=to_devices, borrow=borrow)
            found[name] = shards.reshard(state) if rank is None else state
    return found
