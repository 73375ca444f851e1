"""Opening a run's mirror: taking it for this launch, and restoring the folder from it if that is behind."""

import dataclasses
import os
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from dalsegno import held_files
from dalsegno.checkpoint import retention
from dalsegno.checkpoint.manifest import CheckpointDamaged
from dalsegno.checkpoint.store import CheckpointStore
from dalsegno.errors import CheckpointError, format_list
from dalsegno.folder_handle import FolderHandle
from dalsegno.journal import console, launch_log, metrics, wandb
from dalsegno.journal.console import RunConsole
from dalsegno.mirror import download, ownership
from dalsegno.mirror import index as indexes
from dalsegno.mirror.index import Index
from dalsegno.mirror.ownership import Lineage
from dalsegno.mirror.process import UploadProcess
from dalsegno.mirror.storage import Storage, StorageError
from dalsegno.run import directory, provenance

_LOG_PATTERNS = (
    launch_log.NAME,
    directory.CONFIG,
    metrics.NAME,
    console.NAMES[0],
    wandb.STATE,
    f"{provenance.FOLDER}/*",
)
_SECONDS_TO_CONNECT = 10


def open_mirror(
    url: str, handle: FolderHandle, keep: retention.Keep, output: RunConsole, *, restart: bool
) -> tuple[UploadProcess, list[str]]:
    """Start the uploads for the locked folder, which then holds the newest state of the run.

    It also returns messages for the run's log, which may not exist before.
    """
    folder = handle.path
    storage, lineage, notices = Storage(url), None if restart else Lineage.read(folder), list[str]()
    has_checkpoints = not restart and bool(CheckpointStore(folder).steps())
    own = ownership.new_owner(lineage.run if lineage else None)
    launches = [*(lineage.launches if lineage else ()), own.owner]

    def say(text: str) -> None:
        print(text, file=sys.stderr)  # A log.txt would make a new folder look like another program's.

    def check(index: Index | None) -> None:
        if index and index.checkpoints and index.run != own.run and (restart or has_checkpoints):
            cause = "restart would begin another" if restart else "this folder holds another"
            raise CheckpointError(
                f"The mirror {url} holds a run up to step {max(index.checkpoints):,}, and {cause}. Name a new mirror; "
                "or, to resume the mirror's run, use an empty folder and no restart."
            )

    try:
        if has_checkpoints:
            _probe(storage)
        index = ownership.claim(storage, own, check, say)
    except StorageError as error:
        if not has_checkpoints:
            raise CheckpointError(
                f"{error} It may hold this run, so training cannot begin without it. Check the URL, the credentials "
                "and that the bucket exists; or leave the mirror out."
            ) from None
        output.warn(f"{error} Training continues, and the mirror will catch up.")
        Lineage(url, own.run, launches).write(folder)
        return UploadProcess(url, own, folder, _LOG_PATTERNS, keep, failing=True), notices
    try:
        behind = ownership.is_behind(folder, index)
        if old_run := directory.set_aside(folder, restart=restart or behind):
            reason = "The mirror has gone further than this folder. " if behind else ""
            notices.append(f"{reason}The old run is now in {old_run}.")
        if behind:
            Lineage(url, index.run, []).write(folder)  # Should this be killed, the next launch restores again.
            index = _restore(storage, index, folder, notices)
            launches = [index.writer or "", own.owner]
        Lineage(url, index.run, launches).write(folder)
    except BaseException:
        with suppress(CheckpointError):
            ownership.update(storage, dataclasses.replace(index, released=True))
        raise
    return UploadProcess(url, index, folder, _LOG_PATTERNS, keep, failing=False), notices


def _probe(storage: Storage) -> None:
    """Raise soon if the mirror does not answer, where its client would try for minutes."""
    answer = Future[object]()

    def ask() -> None:
        try:
            answer.set_result(indexes.read(storage))
        except CheckpointError as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        answer.result(_SECONDS_TO_CONNECT)
    except TimeoutError:
        raise StorageError(f"The mirror {storage.url} has not answered in {_SECONDS_TO_CONNECT} s.") from None


def _restore(storage: Storage, index: Index, folder: Path, notices: list[str]) -> Index:
    """Download the newest intact checkpoint, the best and the pinned ones, the log and the samples."""
    draft = folder / directory.RESTORING
    held_files.delete_tree(draft)
    draft.mkdir()
    by_step = download.read_manifests(storage, index)
    damaged = {
        step: f"the manifest of step {step} cannot be read" for step in index.checkpoints.keys() - by_step.keys()
    }
    best, steps = retention.best_checkpoint(by_step.values()), list[int]()
    for step, manifest in sorted(by_step.items(), reverse=True):
        if not steps or manifest is best or manifest.labels:
            try:
                download.download_checkpoint(storage, index, manifest, draft)
                steps.append(step)
            except CheckpointDamaged as damage:
                damaged[step] = str(damage)
    if not steps:
        held_files.discard_tree(draft)
        found = format_list(damaged.values(), separator="; ")
        raise CheckpointError(
            f"Every checkpoint in the mirror {storage.url} is damaged: {found}. Restore one from a copy, or name a "
            "new mirror to start over."
        )
    if incomplete := download.download_logs(storage, index, draft):
        notices.append(f"The mirror has lost the end of {format_list(incomplete)}.")
    download.download_media(storage, draft)
    for name in sorted(os.listdir(draft), key=lambda each: each != launch_log.NAME):  # That one makes it a run.
        if directory.is_record(name):
            held_files.replace(draft / name, folder / name)
    held_files.discard_tree(draft)
    notices.append(f"Restored step {steps[0]:,} from the mirror {storage.url}.")
    if not damaged:
        return index
    notices.append(f"The mirror drops what is damaged there: {format_list(damaged.values(), separator='; ')}.")
    intact = {step: name for step, name in index.checkpoints.items() if step not in damaged}
    return ownership.update(storage, dataclasses.replace(index, checkpoints=intact))
