"""`manifest.json`: what a checkpoint holds, with a checksum of every file and of itself."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import xxhash

from dalsegno.errors import CheckpointError

NAME = "manifest.json"
FORMAT = "dalsegno checkpoint"
VERSION = 1


class Damaged(CheckpointError):
    """A checkpoint is not as it was written."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    """One tracked object's file, of one rank. `parameters` counts a module's weights, each tied one once."""

    file: str
    kind: str
    parameters: int | None = None
    bytes: int = 0
    xxh3: str = ""
    rank: int = 0


def of_rank(name: str, rank: int) -> str:
    """An object's key in `files`, or its file's name, for a rank. No tracked name starts with an underscore."""
    return f"_rank{rank}.{name}" if rank else name


@dataclasses.dataclass(frozen=True, kw_only=True)
class Manifest:
    """`config` is in the tagged JSON of `tree`; `loop` is the run's own record of where it stood."""

    step: int
    time: float
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    labels: list[str] = dataclasses.field(default_factory=list)
    permanent: bool = False
    best: dict[str, Any] | None = None
    files: dict[str, Entry] = dataclasses.field(default_factory=dict)
    config: Any = None
    loop: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def size(self) -> int:
        """Bytes on disk, without the manifest."""
        return sum(entry.bytes for entry in self.files.values())

    def objects(self) -> dict[str, dict[int, Entry]]:
        """Each tracked name's files, by rank. A rank that is like rank 0 has none."""
        found: dict[str, dict[int, Entry]] = {}
        for key, entry in self.files.items():
            found.setdefault(key.removeprefix(of_rank("", entry.rank)), {})[entry.rank] = entry
        return found

    def to_json(self) -> str:
        """The file's text."""
        body = {"format": FORMAT, "version": VERSION, **vars(self)}
        body["metrics"] = {name: value if value - value == 0 else repr(value) for name, value in self.metrics.items()}
        body["files"] = {name: vars(entry) for name, entry in self.files.items()}
        return json.dumps({**body, "checksum": _checksum(body)}, indent=1, allow_nan=False) + "\n"


def read(folder: Path) -> Manifest:
    """The manifest in a checkpoint's folder. Raises `Damaged` unless it is as it was written."""
    path = folder / NAME
    try:
        body = json.loads(path.read_bytes())
        intact = body.pop("checksum") == _checksum(body) and body.pop("format") == FORMAT
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        intact = False
    if not intact:
        raise Damaged(f"{path} does not match its checksum")
    if (version := body.pop("version")) != VERSION:
        raise CheckpointError(f"{folder} has format version {version}, and this dalsegno reads {VERSION}. Upgrade it.")
    body["metrics"] = {
        name: float(value) if isinstance(value, str) else value for name, value in body["metrics"].items()
    }
    body["files"] = {name: Entry(**entry) for name, entry in body["files"].items()}
    if any(Path(entry.file).name != entry.file for entry in body["files"].values()):
        raise Damaged(f"{path} names a file outside its folder")
    return Manifest(**body)


def unreadable(path: Path, error: OSError) -> CheckpointError:
    """A missing file is damage. Any other fault may pass, so it must not cost a checkpoint."""
    if isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError):
        return Damaged(f"{path} is missing")
    return CheckpointError(
        f"{path} cannot be read: {error.strerror}. Mend that and try again, or move {path.parent.name} out of "
        "its folder to go on from the checkpoint before it."
    )


def _checksum(body: dict[str, Any]) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(body, separators=(",", ":")).encode())
