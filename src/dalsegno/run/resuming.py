"""Deciding where a run goes on from, and whether it may."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno.checkpoint import shards, tensorfile, tree
from dalsegno.checkpoint.manifest import Damaged, Manifest
from dalsegno.checkpoint.store import Store, verify
from dalsegno.config.values import Change, changes
from dalsegno.errors import CheckpointError, ConfigError, listing
from dalsegno.journal.starts import Start
from dalsegno.run.tracking import PLACES_ITS_TENSORS


class Choice(NamedTuple):
    """The checkpoint to resume, and the newer ones that are damaged, by step."""

    manifest: Manifest | None
    damaged: dict[int, str]


class ConfigChanged(ConfigError):
    """The config differs from the run's. The command line words the remedy its own way."""

    def __init__(self, summary: str, keys: list[str]) -> None:
        super().__init__(summary, keys)
        self.summary, self.keys = summary, keys

    def __str__(self) -> str:
        return (
            f"{self.summary}\nTo go on with the new values, pass allow_changes={self.keys}. "
            "To begin anew, use another folder, or pass restart=True, which sets the old run aside."
        )


def choose(store: Store, starts: Iterable[Start]) -> Choice:
    """The newest checkpoint that passes its checks. A run that ever had one never starts over unasked."""
    damaged: dict[int, str] = {}
    for step in reversed(store.steps()):
        try:
            return Choice(verify(store.path(step)), damaged)
        except Damaged as damage:
            damaged[step] = str(damage)
    remedy = "Restore one from a copy, or begin anew with restart=True (--restart), which sets the old run aside."
    if damaged or store.damaged():
        found = listing([*damaged.values(), *store.damaged()], separator="; ")
        raise CheckpointError(f"Every checkpoint of {store.folder.parent} is damaged: {found}. {remedy}")
    if any(start.get("saved") for start in starts):
        raise CheckpointError(
            f"{store.folder.parent} has had checkpoints, but none is left in {store.folder}. {remedy}"
        )
    return Choice(None, damaged)


def config_changes(
    folder: Path, manifest: Manifest, starts: Iterable[Start], config: Mapping[str, Any], seed: int, allowed: list[str]
) -> list[Change]:
    """How the config and seed differ from the checkpoint's. Raises unless each difference is allowed."""

    def since(stored: Any, stored_seed: int) -> list[Change]:
        found = changes(tree.decode(stored, {}), config)
        reseeded = stored_seed != seed and not any(change.key == "seed" for change in found)
        return found + [Change("seed", stored_seed, seed)] * reseeded

    if manifest.loop.get("imported"):  # Another program's config binds nobody.
        return []
    found = since(manifest.config, manifest.loop["seed"])
    refused = [change for change in found if not change.is_under(allowed) and not _is_inside(change.new, folder)]
    # A change that an earlier start accepted stands, even if that start was killed before it saved.
    if begun := [start for start in starts if "config" in start]:
        unsettled = {change.key for change in since(begun[-1]["config"], begun[-1]["seed"])}
        refused = [change for change in refused if change.key in unsettled]
    if refused:
        lines = listing(refused, limit=30, separator="\n  ")
        summary = (
            f"The config differs from the one that {folder} was trained with up to step {manifest.step}:\n  {lines}"
        )
        raise ConfigChanged(summary, [change.key for change in refused[:30]])
    return found


def _is_inside(value: Any, folder: Path) -> bool:
    """A config often holds its run's own path, which changes when the run is moved or forked."""
    try:
        return (
            isinstance(value, str)
            and bool(value)
            and Path(value).resolve().is_relative_to(folder.resolve())
            and not Path.cwd().is_relative_to(folder.resolve())
        )
    except (OSError, ValueError):
        return False


def states(
    folder: Path, manifest: Manifest, wanted: Callable[[str, str], bool], *, rank: int | None = None
) -> dict[str, Any]:
    """The states in a verified checkpoint that are wanted by name and kind.

    A `rank` gets its own if it has any, with tensors on their devices or as `shards.Stored`; a module's are views of
    the file. Without a rank, they are rank 0's, whole and on the CPU.
    """
    found = {}
    for name, entries in manifest.objects().items():
        entry = entries.get(rank or 0, entries.get(0))
        if entry and wanted(name, entry.kind):
            paths = {number: folder / each.file for number, each in entries.items()}
            to_devices = rank is not None and entry.kind not in PLACES_ITS_TENSORS
            # Step 0 may be saved again before it is restored, and Windows cannot rename a file that is in use.
            borrow = rank is not None and entry.kind in ("module", "ema") and manifest.step > 0
            state = tensorfile.read(paths, rank or 0, to_devices=to_devices, borrow=borrow)
            found[name] = shards.fitted(state) if rank is None else state
    return found
