"""`dalsegno inspect`: finding out what a path is, and describing it. It only reads."""

from pathlib import Path
from typing import Any

from dalsegno.checkpoint import resolve
from dalsegno.errors import CheckpointError
from dalsegno.journal.metrics_reader import read_history
from dalsegno.mirror import index as indexes
from dalsegno.mirror import ownership
from dalsegno.mirror.download import local_copy
from dalsegno.mirror.storage import Storage
from dalsegno.run import directory
from dalsegno.tools.find_runs import RunFinder
from dalsegno.tools.inspect_run import RunFolder, summarise_checkpoint
from dalsegno.tools.logged_runs import ForeignRun


def summarise(path: Path) -> dict[str, Any]:
    """Describe a run or a checkpoint in strict JSON. Every checkpoint's files are checked, except in a mirror."""
    if url := indexes.url_to_read(path):
        return _summarise_mirror(url)
    if not path.exists():
        raise CheckpointError(f"{path} does not exist. Check the path.")
    if resolve.is_checkpoint(path):
        return summarise_checkpoint(path)
    if path.is_dir() and directory.is_run(path):
        return RunFolder(path, check_files=True).summarise(read_history(path))
    return _summarise_foreign(path)


def _summarise_foreign(path: Path) -> dict[str, Any]:
    from dalsegno.tools import inspect_foreign

    checkpoints = inspect_foreign.summarize_foreign(path)
    runs = RunFinder([path]).find() if path.is_dir() or not checkpoints else []
    if len(runs) == 1 and isinstance(runs[0], ForeignRun):
        runs[0].update()
        logs = runs[0].summarise() | {"path": str(path)}
        return logs | (checkpoints or {}) | {"logs": logs["logs"]}
    if checkpoints:
        return checkpoints
    if runs:
        raise CheckpointError(f"{path} has runs below it, such as {runs[0].path}. Name one, or use dalsegno runs.")
    raise CheckpointError(f"{path} is neither a run nor a checkpoint. Name the folder that training wrote to.")


def _summarise_mirror(url: str) -> dict[str, Any]:
    with local_copy(url) as folder:
        summary = RunFolder(folder, check_files=False).summarise(read_history(folder))
    index = indexes.read(Storage(url))
    for entry in summary["checkpoints"]:
        entry |= {
            "health": "not downloaded",
            "path": f"{url}/{index.checkpoints.get(entry['step'], '') if index else ''}",
        }
    is_running = index is not None and ownership.may_be_alive(index)
    return summary | {"path": url, "state": "running" if is_running else summary["state"]}
