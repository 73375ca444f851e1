"""Starting a new run from any checkpoint of another."""

import dataclasses
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dalsegno import files
from dalsegno.checkpoint import finding, retention, tree
from dalsegno.checkpoint.manifest import Manifest, unreadable
from dalsegno.checkpoint.store import FOLDER, Store, verify
from dalsegno.config import sources
from dalsegno.errors import CheckpointError
from dalsegno.journal import metrics, shelf, starts
from dalsegno.journal.tensorboard import TensorBoard
from dalsegno.run import conditions, folder, loading


def fork(source: Path, at: int | str, out: Path) -> int:
    """Copy a checkpoint, the best one before it and the history up to it into `out`, and return its step.

    `source` is only read. `out` appears whole or not at all.
    """
    if source.exists() and not loading.is_ours(source):
        raise CheckpointError(f"{source} is no dalsegno run or checkpoint. For another project's, use dalsegno import.")
    run = source.parent.parent if finding.is_checkpoint(source) and source.parent.name == FOLDER else source
    with new_run(out, run) as draft:
        store = Store(draft)
        manifest = finding.opened(source, at, lambda path, found: _copy_checkpoint(path, found, store))
        earlier = [each for each in Store(run).manifests().values() if each.step < manifest.step]
        if (best := retention.best_of([*earlier, manifest])) and best is not manifest:
            finding.opened(run, best.step, lambda path, found: _copy_checkpoint(path, found, store))
        _copy_history(run, draft, manifest)
        rows = [row for row in starts.read(run) if row["time"] <= manifest.time]
        record_origin(draft, rows, manifest, forked_from=str(run.absolute()), outcome="forked")
    return manifest.step


@contextmanager
def new_run(out: Path, source: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `out` once the block has succeeded. Nothing is written inside `source`."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise CheckpointError(f"{out} exists already. Name a new folder.")
    if out.resolve().is_relative_to(source.resolve()):
        raise CheckpointError(f"{out} lies inside {source}. Name a folder beside it.")
    draft = files.unused(files.draft_of(out.absolute()))
    try:
        draft.mkdir(parents=True)
        yield draft
        if out.exists():
            out.rmdir()
        draft.rename(out)
        files.sync(out.absolute().parent)
    except OSError as error:
        raise CheckpointError(f"{out} cannot be written: {error}. Free some space or mend the cause.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def record_origin(out: Path, earlier: list[starts.Start], manifest: Manifest, **origin: str) -> None:
    """Write the config and the starts of a run that begins at `manifest`."""
    sources.write(out / folder.CONFIG, tree.decode(manifest.config, {}))
    place = {"step": manifest.step, "last_step": manifest.step, "saved": True}
    terms = {"config": manifest.config, "seed": manifest.loop["seed"], "planned": manifest.loop["planned"]}
    starts.write(out, [*earlier, conditions.start_row(1) | origin | place | terms])


def _copy_checkpoint(path: Path, manifest: Manifest, store: Store) -> Manifest:
    with store.drafting(manifest.step) as draft:
        for entry in manifest.files.values():
            try:
                shutil.copyfile(path / entry.file, draft / entry.file)
            except FileNotFoundError as error:
                raise unreadable(path / entry.file, error) from error
        # Whoever forks a stopped run wants to go on.
        manifest = dataclasses.replace(manifest, loop=manifest.loop | {"stopped": False})
        store.seal(draft, manifest)
        verify(draft)
        store.publish(draft, manifest.step)
    return manifest


def _copy_history(run: Path, out: Path, manifest: Manifest) -> None:
    writer, board = metrics.Writer(out, -1), TensorBoard(out, 0)
    try:
        for row in metrics.rows(run) if (run / metrics.NAME).is_file() else ():
            if row["step"] > manifest.step:
                break
            row = {name: value for name, value in row.items() if shelf.copy(run, out, value)}
            board.write(writer.add(row))
            writer.flush()
        writer.flush(durable=True)
    finally:
        writer.close()
        board.close()
