"""`manifest.json`: what a checkpoint holds, with a checksum of every file and of itself."""

import dataclasses
import json
import math
from pathlib import Path, PurePath
from typing import Any

import xxhash

from dalsegno.errors import CheckpointError

NAME = "manifest.json"
FORMAT = "dalsegno checkpoint"
VERSION = 2  # It adds `frozen`. A checkpoint that has no frozen tensors is written as version 1.


class CheckpointDamaged(CheckpointError):
    """The error for a checkpoint whose files are missing or differ from what was written."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ManifestEntry:
    """The manifest's description of one file, which holds one tracked object's state on one rank.

    `parameters` counts a module's weights, each tied one once.
    """

    file: str
    kind: str
    parameters: int | None = None
    bytes: int = 0
    xxh3: str = ""
    rank: int = 0


def name_for_rank(name: str, rank: int) -> str:
    """An object's key in `files`, or its file's name, for a rank. No tracked name starts with an underscore."""
    return f"_rank{rank}.{name}" if rank else name


@dataclasses.dataclass(frozen=True, kw_only=True)
class Manifest:
    """The contents of a checkpoint's `manifest.json`.

    `config` is in the tagged JSON of `serialization`, and `loop` is the state that the loop resumes from.
    `frozen` has, under the keys of `files`, the files of those tensors that stay the same from save to save.
    """

    step: int
    time: float
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    labels: list[str] = dataclasses.field(default_factory=list)
    permanent: bool = False
    best: dict[str, Any] | None = None
    files: dict[str, ManifestEntry] = dataclasses.field(default_factory=dict)
    frozen: dict[str, ManifestEntry] = dataclasses.field(default_factory=dict)
    config: Any = None
    loop: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def size(self) -> int:
        """The bytes of its files, without the manifest."""
        return sum(entry.bytes for entry in self.entries())

    def entries(self) -> list[ManifestEntry]:
        """Those of all its files."""
        return [*self.files.values(), *self.frozen.values()]

    def frozen_of(self, name: str) -> dict[int, ManifestEntry]:
        """The files of a tracked name's frozen tensors, by rank."""
        return {entry.rank: entry for key, entry in self.frozen.items() if key == name_for_rank(name, entry.rank)}

    def objects(self) -> dict[str, dict[int, ManifestEntry]]:
        """Each tracked name's files, by rank. A rank that is like rank 0 has none."""
        by_name: dict[str, dict[int, ManifestEntry]] = {}
        for key, entry in self.files.items():
            by_name.setdefault(key.removeprefix(name_for_rank("", entry.rank)), {})[entry.rank] = entry
        return by_name

    def to_json(self) -> str:
        """The file's text."""
        body = {"format": FORMAT, "version": VERSION if self.frozen else 1, **vars(self)}
        body["metrics"] = {
            name: value if isinstance(value, int) or math.isfinite(value) else repr(value)
            for name, value in self.metrics.items()
        }
        body["files"] = {name: vars(entry) for name, entry in self.files.items()}
        body["frozen"] = {name: vars(entry) for name, entry in self.frozen.items()}
        if not self.frozen:
            del body["frozen"]
        return json.dumps({**body, "checksum": _checksum(body)}, indent=1, allow_nan=False) + "\n"


def read(folder: Path) -> Manifest:
    """The manifest in a checkpoint's folder. Raises `CheckpointDamaged` unless it is as it was written."""
    try:
        return parse((folder / NAME).read_bytes(), folder)
    except OSError as error:
        raise read_error(folder / NAME, error) from error


def parse(content: bytes, folder: PurePath | str) -> Manifest:
    """As `read`, from the bytes of the manifest in `folder`."""
    path = folder / NAME if isinstance(folder, PurePath) else f"{folder}/{NAME}"
    try:
        body = json.loads(content)
        intact = body.pop("checksum") == _checksum(body) and body.pop("format") == FORMAT
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        intact = False
    if not intact:
        raise CheckpointDamaged(f"{path} does not match its checksum")
    if (version := body.pop("version")) not in range(1, VERSION + 1):
        raise CheckpointError(f"{folder} has format version {version}, and this dalsegno reads {VERSION}. Upgrade it.")
    body["metrics"] = {
        name: float(value) if isinstance(value, str) else value for name, value in body["metrics"].items()
    }
    for key in ("files", "frozen"):
        body[key] = {name: ManifestEntry(**entry) for name, entry in body.get(key, {}).items()}
    manifest = Manifest(**body)
    if any(Path(entry.file).name != entry.file for entry in manifest.entries()):
        raise CheckpointDamaged(f"{path} names a file outside its folder")
    return manifest


def read_error(path: Path, error: OSError) -> CheckpointError:
    """The error for a failed read. A missing file is damage; any other fault may pass, so it does not count as such."""
    if isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError):
        return CheckpointDamaged(f"{path} is missing")
    return CheckpointError(
        f"{path} cannot be read: {error.strerror}. Fix that and try again, or move {path.parent.name} out of "
        "its folder to resume from the checkpoint before it."
    )


def _checksum(body: dict[str, Any]) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(body, separators=(",", ":")).encode())
