"""Making a run out of another project's checkpoint."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno import files
from dalsegno.checkpoint import serialization, tensorfile
from dalsegno.checkpoint.manifest import Manifest, ManifestEntry
from dalsegno.checkpoint.rank_files import ObjectState
from dalsegno.checkpoint.retention import Keep
from dalsegno.checkpoint.saver import CheckpointSaver
from dalsegno.config.values import to_plain
from dalsegno.distributed import RankGroup
from dalsegno.errors import CheckpointError
from dalsegno.folder_handle import FolderHandle
from dalsegno.interop import reading, state_splitting
from dalsegno.journal import metrics
from dalsegno.run import loading
from dalsegno.run.loaders.position import DataPosition
from dalsegno.run.loop_state import LoopState
from dalsegno.tools import fork


class ImportedObject(NamedTuple):
    """One object of an imported checkpoint, with the name that it had there."""

    old_name: str
    kind: str


class ImportResult(NamedTuple):
    """A summary of an import. `objects` is by the name to track, and `extras` are the keys of the dict of that name."""

    file: Path
    step: int
    epoch: int
    objects: dict[str, ImportedObject]
    extras: list[str]


def import_run(source: Path, at: str, out: Path, renames: Iterable[str]) -> ImportResult:
    """Make a run in `out` from a checkpoint of `source`, which is only read. `out` appears whole or not at all."""
    if loading.is_native(source):
        raise CheckpointError(f"{source} is already a dalsegno run. To continue it in a new folder, use fork.")
    with fork.create_run_folder(out, source) as temp_folder:
        checkpoint = loading.load(source, at)
        states, extras = state_splitting.split_states(checkpoint)
        named = state_splitting.rename_states(states, renames)
        if not named:
            raise CheckpointError(f"{checkpoint.path} holds no weights to import. Check that it is the right file.")
        kinds = {name: reading.state_kind(state) or "object" for name, (_, state) in named.items()}
        saved = {name: _encode_state(name, kinds[name], state) for name, (_, state) in named.items()}
        if extras:
            saved[state_splitting.EXTRAS] = _encode_state(state_splitting.EXTRAS, "dict", extras)
        step, epoch, now = checkpoint.step, reading.next_epoch(checkpoint), round(time.time(), 3)
        values = {name: metrics.to_json_number(value) for name, value in checkpoint.metrics.items()}
        loop = LoopState(imported=True, position=DataPosition(epoch), row={"step": step, "time": now, **values})
        config = serialization.encode(to_plain(checkpoint.config), "config").tree
        manifest = Manifest(
            step=step, time=now, metrics=checkpoint.metrics, labels=["imported"], config=config, loop=loop.to_json()
        )
        saver = CheckpointSaver(FolderHandle(temp_folder), Keep(), RankGroup())
        saver.save(step, saved, lambda: manifest)
        try:
            saver.wait()
        except CheckpointError as error:
            cause = str(error).partition(" The run has no checkpoint")[0]
            raise CheckpointError(f"{checkpoint.path}: {cause} Fix that, or choose another with --at.") from error
        fork.record_origin(temp_folder, [], manifest, imported_from=str(checkpoint.path.absolute()), outcome="imported")
    objects = {name: ImportedObject(old, kinds[name]) for name, (old, _) in named.items()}
    return ImportResult(checkpoint.path, step, epoch, objects, list(extras))


def _encode_state(name: str, kind: str, state: Any) -> ObjectState:
    encoded = serialization.encode(state, name)
    count = sum(tensor.numel() for tensor in encoded.tensors.values()) if kind == "module" else None
    tolerated = {"optimizer": (), "module": ("-inf", "inf")}.get(kind, ("-inf", "inf", "NaN"))
    entry = ManifestEntry(file=files.safe_name(name) + tensorfile.SUFFIX, kind=kind, parameters=count)
    return ObjectState(entry, encoded, lambda key: frozenset(tolerated))
