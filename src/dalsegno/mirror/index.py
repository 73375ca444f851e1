"""A mirror's index: what it holds, and which launch may write to it.

Each change is a new numbered file, and the highest number counts. A launch writes the next number only while the last
one is its own, so one that has lost the mirror changes nothing more.
"""

import dataclasses
import json
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from dalsegno.errors import CheckpointError
from dalsegno.files import StrPath
from dalsegno.mirror.storage import Storage, StorageError, folder_url, to_url

FORMAT = "dalsegno mirror"
VERSION = 1
FOLDER = "index"
HEARTBEAT_SECONDS = 15
_NAME = re.compile(rf"{FOLDER}/(\d{{10}})\.json")
_SAFE_NAME = re.compile(r"(?:(?!\.\.?(?:/|$))[^/\\:\0]+(?:/|$))+")


class MirrorTaken(CheckpointError):
    """The error for a mirror that another launch has written to."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Index:
    """The state of a mirror.

    Attributes:
        run: A random id of the run.
        owner, host, pid: A random id of the launch that may write, and where it runs.
        time: When the owner wrote this, by its clock.
        released: The owner has ended.
        writer: The launch that last changed the checkpoints.
        checkpoints: Each checkpoint's folder, by its step.
        logs: The files that hold the blocks of each of the run's other files, by its name in the run's folder.
    """

    run: str
    owner: str
    host: str
    pid: int
    number: int = 0
    time: float = 0
    released: bool = False
    writer: str | None = None
    checkpoints: dict[int, str] = dataclasses.field(default_factory=dict)
    logs: dict[str, list[str]] = dataclasses.field(default_factory=dict)


def is_safe_name(name: str) -> bool:
    """Whether a name from a mirror stays below the folder that it is joined to."""
    return _SAFE_NAME.fullmatch(name) is not None


def url_to_read(place: StrPath) -> str | None:
    """The URL of `place`, if it is a URL or a local folder that holds a mirror."""
    if url := to_url(place):
        return url
    names = (f"{FOLDER}/{path.name}" for path in Path(place).expanduser().glob(f"{FOLDER}/*.json"))
    return folder_url(place) if any(map(_NAME.fullmatch, names)) else None


def read(storage: Storage) -> Index | None:
    """The newest whole index, under the highest number that is taken. `None` if there is none."""
    for _ in range(10):
        numbers = _list_numbers(storage)
        try:
            for number in reversed(numbers):
                if index := _parse(storage, number):
                    return dataclasses.replace(index, number=numbers[-1])
        except FileNotFoundError:  # Its owner has replaced it meanwhile.
            continue
        return None
    raise StorageError(f"The mirror {storage.url} changes faster than it can be read.")


def commit(storage: Storage, index: Index, previous: Index | None) -> Index:
    """Store `index` as the successor of `previous`, which was just read. Raises `MirrorTaken` if another was first."""
    number = previous.number if previous else max(_list_numbers(storage), default=0)
    if previous is None and number and read(storage):
        raise MirrorTaken(f"Another launch has just begun to write to the mirror {storage.url}.")
    index = dataclasses.replace(index, number=number + 1, time=round(time.time(), 3))
    with suppress(FileExistsError):  # A request that was sent twice may have met its own file.
        storage.create(_name(index.number), json.dumps({"format": FORMAT, "version": VERSION, **vars(index)}).encode())
    if (stored := read(storage)) is None or stored.owner != index.owner:
        raise describe_takeover(storage, stored)
    if stored != index:
        raise StorageError(f"The mirror {storage.url} did not keep its index.")
    for old in _list_numbers(storage):
        if old < number:  # The one before stays, in case this one is damaged.
            storage.delete(_name(old))
    return index


def describe_takeover(storage: Storage, index: Index | None) -> CheckpointError:
    """The error for a launch that finds `index` in place of its own. With none, a mount may be away for a while."""
    if index is None:
        return StorageError(f"The mirror {storage.url} is no longer there. Unless it comes back, name a new one.")
    return MirrorTaken(f"Process {index.pid} on {index.host} has taken over the mirror {storage.url}.")


def _name(number: int) -> str:
    return f"{FOLDER}/{number:010d}.json"


def _list_numbers(storage: Storage) -> list[int]:
    return sorted(int(match[1]) for match in map(_NAME.fullmatch, storage.list(FOLDER)) if match)


def _parse(storage: Storage, number: int) -> Index | None:
    """`None` for a file that a kill has cut short."""
    try:
        body: dict[str, Any] = json.loads(storage.read(_name(number)))
        if body.pop("format") != FORMAT:
            return None
        if (version := body.pop("version")) != VERSION:
            raise CheckpointError(
                f"The mirror {storage.url} has format version {version}, and this dalsegno reads {VERSION}. Upgrade it."
            )
        body["checkpoints"] = {int(step): name for step, name in body["checkpoints"].items()}
        index = Index(**body)
        names = [*index.checkpoints.values(), *index.logs, *(each for blocks in index.logs.values() for each in blocks)]
        return index if all(map(is_safe_name, names)) else None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
