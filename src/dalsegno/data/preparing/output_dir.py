"""The output folder of `prepare`: its lock, and the log of finished work that lets it resume."""

import dataclasses
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno import files, held_files, locks
from dalsegno.config.values import diff_configs
from dalsegno.data import reading
from dalsegno.data.preparing import manifests
from dalsegno.data.preparing.conversion import PrepareOptions
from dalsegno.data.preparing.manifests import AUDIO, DONE, ClipLists, JsonRow
from dalsegno.errors import DataError, format_list

DROPPED = "dropped.jsonl"
_EARLIER_IDS = "ids from earlier sources"


class WrittenClip(NamedTuple):
    """What is recorded of a prepared clip: the digest of the recording that it was cut from, and its size in bytes."""

    source_digest: str
    size: int


def stored_settings(out: Path) -> Any:
    """What `out` was prepared with, if it was."""
    return reading.read_prepared_state(out)["settings"] if (out / reading.PREPARED).is_file() else None


@contextmanager
def open_output_dir(out: Path, settings: PrepareOptions, source: Path) -> Iterator["OutputDir"]:
    """Lock a folder that is new, empty, or was prepared from the same source with the same settings."""
    if earlier := stored_settings(out):
        if count := reading.read_prepared_state(out).get("shards"):
            raise DataError(f"{out} was prepared with --shards {count}. Add that, or name a new folder.")
        if different := diff_configs(earlier, dataclasses.asdict(settings)):
            raise DataError(
                f"{out} was prepared with other settings ({format_list(different)}). Use those, or a new folder."
            )
        before = str(reading.read_prepared_state(out)["source"])
        if os.path.exists(before) and not os.path.samefile(before, source):  # If it is gone, it may have moved.
            raise DataError(f"{out} was prepared from {before}, whose clips would be replaced. Name a new folder.")
    elif out.exists():
        own_files = (locks.NAME, files.temp_path(out / reading.PREPARED).name)
        if not out.is_dir() or any(
            name not in own_files and not files.is_system_file(name) for name in os.listdir(out)
        ):
            raise DataError(f"{out} holds other files. Name a new or empty folder for --out.")
    files.make_folder(out)
    with (
        locks.hold(out, lambda: f"Another dalsegno prepare is writing to {out}. Wait for it.", error=DataError),
        (out / DONE).open("a+b") as log,
    ):
        yield OutputDir(out, settings, source, log)


class OutputDir:
    """The locked output folder of `prepare`.

    Attributes:
        done: What this run or an earlier one recorded, by key.
        earlier_rows, rejected_rows: The last manifest's rows, and those that the user has rejected, by their ids.
    """

    def __init__(self, out: Path, settings: PrepareOptions, source: Path, log: Any) -> None:
        self._out, self._settings, self._log = out, settings, log
        self._source = os.path.abspath(source)
        self.done: dict[str, Any] = {}
        log.seek(0)
        for line in log:
            with suppress(ValueError, TypeError):  # A kill may have torn the last line.
                key, value = json.loads(line)
                self.done.pop(key, None)
                self.done[key] = value
        log.write(b"\n")
        self.earlier_rows, self.rejected_rows = lists = manifests.read_lists(out)
        self._rejected_paths = {row.get("path") for row in self.rejected_rows.values()}
        if self.rejected_rows:
            manifests.write_lists(out, lists)  # Before this run makes a deleted file again.
        if self.earlier_rows and reading.read_prepared_state(out)["source"] != self._source:
            self.record(_EARLIER_IDS, list(self.earlier_rows))  # Before the state forgets what the source was.
        self._write_state(finished=False)

    def record(self, key: str, value: Any) -> None:
        """Record finished work."""
        self.done.pop(key, None)  # So that `done` is in the order of writing.
        self.done[key] = value
        self._log.write(json.dumps([key, value]).encode() + b"\n")
        self._log.flush()

    def are_intact(self, pieces: Iterable[dict[str, Any]]) -> bool:
        """Whether recorded pieces are on the disk as they were written. A rejected one need not be."""
        needed = [each for each in pieces if "path" in each and each["path"] not in self._rejected_paths]
        try:
            return all((self._out / each["path"]).stat().st_size == each["bytes"] for each in needed)
        except OSError:
            return False

    def written_clips(self) -> dict[str, WrittenClip]:
        """Every clip that was ever written here, as it was written last, by its relative path."""
        return {
            piece["path"]: WrittenClip(result["digest"], piece["bytes"])
            for result in self.done.values()
            if isinstance(result, dict)
            for piece in result["pieces"]
            if "path" in piece
        }

    def ids_from_earlier_sources(self) -> set[str]:
        """The ids of the clips that came from a source which is gone, and which no later source has had."""
        return set(self.done.get(_EARLIER_IDS, ()))

    def write_lists(self, lists: ClipLists, dropped: list[JsonRow], orphans: Iterable[JsonRow]) -> None:
        """Write the lists of kept, rejected and dropped clips. `orphans` are the rows that have no source now."""
        manifests.write_lists(self._out, lists)
        manifests.write_rows(self._out / DROPPED, dropped)
        if earlier := self.ids_from_earlier_sources():
            self.record(_EARLIER_IDS, sorted(earlier.intersection(row["id"] for row in orphans)))

    def finish(self, summary: dict[str, Any]) -> None:
        """Mark the folder as whole."""
        for path in (self._out / AUDIO).glob("*/.*.wav.partial"):
            held_files.delete(path)
        self._write_state(finished=True, summary=summary)

    def _write_state(self, **state: Any) -> None:
        head = {"format": "dalsegno prepared data", "version": reading.PREPARED_VERSION}
        body = head | {"source": self._source, "settings": dataclasses.asdict(self._settings)} | state
        files.write_text(self._out / reading.PREPARED, json.dumps(body, indent=1) + "\n")
