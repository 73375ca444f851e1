"""Making a run out of another project's checkpoint."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno import files
from dalsegno.checkpoint import tensorfile, tree
from dalsegno.checkpoint.manifest import Entry, Manifest
from dalsegno.checkpoint.retention import Keep
from dalsegno.checkpoint.saver import Part, Saver
from dalsegno.checkpoint.store import Store
from dalsegno.config.values import to_plain
from dalsegno.errors import CheckpointError
from dalsegno.journal import metrics
from dalsegno.legacy import parts, reading
from dalsegno.ranks import Ranks
from dalsegno.run import course, forking, loading
from dalsegno.run.feeds import Position


class Imported(NamedTuple):
    """`objects` has the old name and the kind for each name to track. `extras` are the keys of that dict."""

    file: Path
    step: int
    epoch: int
    objects: dict[str, tuple[str, str]]
    extras: list[str]


def import_run(source: Path, at: str, out: Path, renames: Iterable[str]) -> Imported:
    """`source` is only read. `out` appears whole or not at all."""
    if loading.is_ours(source):
        raise CheckpointError(f"{source} is dalsegno's own already. To go on from it in a new folder, use fork.")
    with forking.new_run(out, source) as draft:
        checkpoint = loading.load(source, at)
        states, extras = parts.divided(checkpoint)
        named = parts.renamed(states, renames)
        if not named:
            raise CheckpointError(f"{checkpoint._path} holds no weights to import. Check that it is the right file.")
        kinds = {name: reading.kind_of(state) or "object" for name, (_, state) in named.items()}
        saved = {name: _part(name, kinds[name], state) for name, (_, state) in named.items()}
        saved |= {parts.EXTRAS: _part(parts.EXTRAS, "dict", extras)} if extras else {}
        step, epoch, now = checkpoint.step, reading.next_epoch(checkpoint), round(time.time(), 3)
        figures = {name: metrics.stored(value) for name, value in checkpoint.metrics.items()}
        loop = {
            "imported": True,
            "position": course.stored(Position(epoch)),
            "elapsed": 0,
            "limits": None,
            "planned": None,
            "finished": False,
            "stopped": False,
            "conditions": {},
            "settings": {},
            "seed": 0,
            "row": {"step": step, "time": now, **figures},
        }
        config = tree.encode(to_plain(checkpoint.config), "config").tree
        manifest = Manifest(
            step=step, time=now, metrics=checkpoint.metrics, labels=["imported"], config=config, loop=loop
        )
        saver = Saver(Store(draft), Keep(), Ranks())
        saver.save(step, saved, lambda: manifest)
        try:
            saver.wait()
        except CheckpointError as error:
            cause = str(error).partition(" The run has no checkpoint")[0]
            raise CheckpointError(f"{checkpoint._path}: {cause} Mend that, or choose another with --at.") from error
        forking.record_origin(draft, [], manifest, imported_from=str(checkpoint._path.absolute()), outcome="imported")
    objects = {name: (old, kinds[name]) for name, (old, _) in named.items()}
    return Imported(checkpoint._path, step, epoch, objects, list(extras))


def _part(name: str, kind: str, state: Any) -> Part:
    encoded = tree.encode(state, name)
    count = sum(tensor.numel() for tensor in encoded.tensors.values()) if kind == "module" else None
    tolerated = {"optimizer": (), "module": ("-inf", "inf")}.get(kind, ("-inf", "inf", "NaN"))
    entry = Entry(file=files.safe_name(name) + tensorfile.SUFFIX, kind=kind, parameters=count)
    return Part(entry, encoded, lambda key: frozenset(tolerated))
