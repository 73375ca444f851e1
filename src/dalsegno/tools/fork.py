"""Starting a new run from any checkpoint of another."""

import dataclasses
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dalsegno import files, held_files
from dalsegno.checkpoint import resolve, retention, serialization
from dalsegno.checkpoint.manifest import CheckpointDamaged, Manifest, read_error
from dalsegno.checkpoint.store import FOLDER, CheckpointStore, verify
from dalsegno.config import sources
from dalsegno.errors import CheckpointError, FileInUse, os_error_remedy
from dalsegno.journal import launch_log, media_store, metrics
from dalsegno.journal.tensorboard import TensorBoardWriter
from dalsegno.run import directory, environment, loading
from dalsegno.run.loop_state import LoopState


def fork_run(source: Path, at: int | str, out: Path) -> int:
    """Copy a checkpoint, the best one before it and the history up to it into `out`, and return its step.

    `source` is only read. `out` appears whole or not at all.
    """
    if source.exists() and not loading.is_native(source):
        raise CheckpointError(f"{source} is no dalsegno run or checkpoint. For another project's, use dalsegno import.")
    run = source.parent.parent if resolve.is_checkpoint(source) and source.parent.name == FOLDER else source
    with create_run_folder(out, run) as temp_folder:
        store = CheckpointStore(temp_folder)
        manifest = resolve.read_checkpoint(source, at, lambda path, found: _copy_checkpoint(path, found, store))
        earlier = [each for each in CheckpointStore(run).manifests().values() if each.step < manifest.step]
        if (best := retention.best_checkpoint([*earlier, manifest])) and best is not manifest:
            resolve.read_checkpoint(run, best.step, lambda path, found: _copy_checkpoint(path, found, store))
        copy_history(run, temp_folder, until=manifest.step)
        rows = [row for row in launch_log.read(run) if row["time"] <= manifest.time]
        record_origin(temp_folder, rows, manifest, forked_from=str(run.absolute()), outcome="forked")
    return manifest.step


@contextmanager
def create_run_folder(out: Path, source: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `out` once the block has succeeded. Nothing is written inside `source`."""
    files.refuse_url(out)
    if os.path.lexists(out) and (not out.is_dir() or any(out.iterdir())):
        raise CheckpointError(f"{out} exists already. Name a new folder.")
    if files.real_path(out).is_relative_to(files.real_path(source)):
        raise CheckpointError(f"{out} lies inside {source}. Name a folder beside it.")
    temp_folder = files.unique_path(files.temp_path(out.absolute()))
    try:
        temp_folder.mkdir(parents=True)
        yield temp_folder
        if out.exists():
            held_files.retry(out.rmdir, out)
        held_files.rename(temp_folder, out)
        files.fsync(out.absolute().parent)
    except OSError as error:
        cause = error.strerror if isinstance(error, FileInUse) else error
        raise CheckpointError(f"{out} cannot be written: {cause}. {os_error_remedy(error)}.") from error
    finally:
        held_files.discard_tree(temp_folder)


def record_origin(out: Path, earlier: list[launch_log.Launch], manifest: Manifest, **origin: str) -> None:
    """Write the config and the launch records of a run that begins at `manifest`."""
    sources.write(out / directory.CONFIG, serialization.decode(manifest.config, {}))
    loop = LoopState.from_manifest(manifest)
    details = {
        "step": manifest.step,
        "last_step": manifest.step,
        "saved": True,
        "config": manifest.config,
        "seed": loop.seed,
        "planned": loop.planned,
    }
    launch_log.write(out, [*earlier, environment.describe_launch(1) | origin | details])


def copy_newest_intact(run: Path, steps: Sequence[int], store: CheckpointStore) -> int | None:
    """Copy the last of these checkpoints that is not damaged, and return its step."""
    source = CheckpointStore(run)
    for step in reversed(steps):
        with suppress(CheckpointDamaged):
            return _copy_checkpoint(source.find(step), verify(source.find(step)), store).step
    return None


def _copy_checkpoint(path: Path, manifest: Manifest, store: CheckpointStore) -> Manifest:
    with store.open_draft(manifest.step) as temp_folder:
        for entry in manifest.entries():
            try:
                shutil.copyfile(path / entry.file, temp_folder / entry.file)
            except FileNotFoundError as error:
                raise read_error(path / entry.file, error) from error
        # Whoever forks a stopped run wants to train further.
        loop = dataclasses.replace(LoopState.from_manifest(manifest), stopped=False)
        manifest = dataclasses.replace(manifest, loop=loop.to_json())
        store.seal(temp_folder, manifest)
        verify(temp_folder)
        store.publish(temp_folder, manifest.step)
    return manifest


def copy_history(run: Path, out: Path, *, until: int | None) -> None:
    """Copy the log and its samples, up to a step or else all of it."""
    writer, board = metrics.MetricsWriter(out, -1), TensorBoardWriter(out, 0)
    try:
        rows = metrics.read_rows(run) if (run / metrics.NAME).is_file() else ()
        for row in rows:
            if until is not None and row["step"] > until:
                break
            row = {name: value for name, value in row.items() if media_store.copy_to_run(run, out, value)}
            board.write(writer.add(row))
            writer.flush()
        writer.flush(durable=True)
    finally:
        writer.close()
        board.close()
