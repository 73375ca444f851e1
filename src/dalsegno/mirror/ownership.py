"""Taking a mirror for one launch, and telling whether a local run is the one that the mirror holds."""

import dataclasses
import json
import os
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from dalsegno import files
from dalsegno.checkpoint.store import CheckpointStore
from dalsegno.errors import CheckpointError, format_list
from dalsegno.mirror import index as indexes
from dalsegno.mirror.index import Index, MirrorTaken
from dalsegno.mirror.storage import Storage

NAME = ".mirror.json"
_SILENT_SECONDS = 3 * indexes.HEARTBEAT_SECONDS


@dataclasses.dataclass(frozen=True)
class Lineage:
    """What a run's folder records of its mirror: the URL, the run's id, and the launches that its state comes from."""

    url: str
    run: str
    launches: list[str]

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """`None` if the run has never had a mirror."""
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            stored = json.loads((folder / NAME).read_bytes())
            return cls(stored["url"], stored["run"], stored["launches"])
        return None

    def write(self, folder: Path) -> None:
        """Record it durably."""
        files.write_text(folder / NAME, json.dumps({"version": 1, **vars(self)}) + "\n")


def new_owner(run: str | None) -> Index:
    """The empty index of a launch in this process."""
    return Index(run=run or uuid.uuid4().hex, owner=uuid.uuid4().hex, host=socket.gethostname(), pid=os.getpid())


def is_behind(folder: Path, index: Index | None) -> bool:
    """Whether the mirror has a checkpoint that the run in `folder` has not come from, or has not reached."""
    if index is None or not index.checkpoints:
        return False
    lineage, steps = Lineage.read(folder), CheckpointStore(folder).steps()
    return not lineage or index.writer not in lineage.launches or max(steps, default=-1) < max(index.checkpoints)


def claim(storage: Storage, own: Index, check: Callable[[Index | None], object], say: Callable[[str], object]) -> Index:
    """Become the mirror's owner, unless another launch is alive. `check` may refuse what the mirror holds."""
    for _ in range(3):
        index = indexes.read(storage)
        if index and index.owner == own.owner:  # An earlier try has got through after all.
            return index
        if index is None:
            _refuse_foreign(storage)
        check(index)
        if index:
            _wait_for_silence(storage, index, say)
            kept = {"writer": index.writer, "checkpoints": index.checkpoints, "logs": index.logs}
            own = dataclasses.replace(own, run=index.run if index.checkpoints else own.run, **kept)  # type: ignore[arg-type]
        with suppress(MirrorTaken):
            return indexes.commit(storage, own, index)
    raise MirrorTaken(f"Other launches keep writing to the mirror {storage.url}. Stop them, or name another.")


def update(storage: Storage, index: Index) -> Index:
    """Commit an owner's changed index. Raises `MirrorTaken` if it is no longer the owner."""
    stored = indexes.read(storage)
    if stored is None or stored.owner != index.owner:
        raise indexes.describe_takeover(storage, stored)
    return indexes.commit(storage, index, stored)


def may_be_alive(index: Index) -> bool:
    """Whether the owner has neither ended nor missed three heartbeats."""
    if index.released or time.time() > index.time + _SILENT_SECONDS:
        return False
    return index.host != socket.gethostname() or _is_alive(index.pid)


def _refuse_foreign(storage: Storage) -> None:
    names = [name for name in storage.list("") if not files.is_system_file(name.rpartition("/")[2])]
    if foreign := [name for name in names if not name.startswith(f"{indexes.FOLDER}/")]:
        raise CheckpointError(
            f"{storage.url} is not a dalsegno mirror, and holds other files ({format_list(foreign, limit=3)}). Name "
            f"an unused place, such as {storage.url}/run."
        )


def _wait_for_silence(storage: Storage, index: Index, say: Callable[[str], object]) -> None:
    """Return once the last owner has missed three heartbeats. Should it come back, it finds that it has lost."""
    seconds = min(index.time + _SILENT_SECONDS - time.time(), _SILENT_SECONDS)
    if not may_be_alive(index):
        return
    say(f"Waiting up to {seconds:.0f} s, to see whether process {index.pid} on {index.host} still uses the mirror.")
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(0.5)
        now = indexes.read(storage)
        if now and now.number != index.number:
            if now.released:
                return
            raise MirrorTaken(
                f"The mirror {storage.url} is in use by process {now.pid} on {now.host}. Stop that job, or name "
                "another mirror."
            )


def _is_alive(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return False
