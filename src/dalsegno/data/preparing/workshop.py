"""The output folder of `prepare`: whose it is, and the record of finished work that lets it resume."""

import dataclasses
import json
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from dalsegno import files
from dalsegno.config.values import changes
from dalsegno.data import reading
from dalsegno.data.preparing.converting import Settings
from dalsegno.errors import DataError, listing

AUDIO = "audio"
DROPPED = "dropped.jsonl"
_DONE = ".done.jsonl"
_LOCK = ".lock"


def earlier_settings(out: Path) -> Any:
    """What `out` was prepared with, if it was."""
    return reading.prepared_state(out)["settings"] if (out / reading.PREPARED).is_file() else None


@contextmanager
def opened(out: Path, settings: Settings, source: Path) -> Iterator["Workshop"]:
    """Hold a folder that is new, empty, or was prepared from the same source with the same settings."""
    if earlier := earlier_settings(out):
        if different := changes(earlier, dataclasses.asdict(settings)):
            raise DataError(
                f"{out} was prepared with other settings ({listing(different)}). Use those, or a new folder."
            )
        before = str(reading.prepared_state(out)["source"])
        if os.path.exists(before) and not os.path.samefile(before, source):  # If it is gone, it may have moved.
            raise DataError(f"{out} was prepared from {before}, whose clips would be replaced. Name a new folder.")
    elif out.exists():
        ours = (_LOCK, files.draft_of(out / reading.PREPARED).name)
        if not out.is_dir() or any(name not in ours and not files.is_litter(name) for name in os.listdir(out)):
            raise DataError(f"{out} holds other files. Name a new or empty folder for --out.")
    out.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(out / _LOCK, timeout=0), (out / _DONE).open("a+b") as record:
            yield Workshop(out, settings, source, record)
    except filelock.Timeout:
        raise DataError(f"Another dalsegno prepare is writing to {out}. Wait for it.") from None


class Workshop:
    """`done` maps a key to what was recorded under it, by this start or an earlier one."""

    def __init__(self, out: Path, settings: Settings, source: Path, record: Any) -> None:
        self._out, self._settings, self._record = out, settings, record
        self._source = os.path.abspath(source)
        self._mark(finished=False)
        self.done: dict[str, Any] = {}
        record.seek(0)
        for line in record:
            with suppress(ValueError, TypeError):  # A kill may have torn the last line.
                key, value = json.loads(line)
                self.done[key] = value
        record.write(b"\n")

    def remember(self, key: str, value: Any) -> None:
        """Record finished work."""
        self.done[key] = value
        self._record.write(json.dumps([key, value]).encode() + b"\n")
        self._record.flush()

    def is_whole(self, pieces: Iterable[dict[str, Any]]) -> bool:
        """Whether recorded pieces are on the disk as they were written."""
        try:
            return all((self._out / each["path"]).stat().st_size == each["bytes"] for each in pieces if "path" in each)
        except OSError:
            return False

    def earlier_rows(self) -> dict[str, dict[str, Any]]:
        """The last manifest's rows by their ids."""
        path, rows = self._out / reading.MANIFEST, dict[str, Any]()
        text = files.read_text(path, max_bytes=reading.MAX_BYTES, error=DataError) if path.is_file() else ""
        for number, line in enumerate(text.split("\n"), 1):
            try:
                rows |= {(row := json.loads(line))["id"]: row} if line.strip() else {}
            except (ValueError, KeyError, TypeError) as error:
                raise DataError(
                    f"{path}, line {number} is not a manifest's row. Correct it, or delete the file."
                ) from error
        return rows

    def finish(self, rows: list[dict[str, Any]], dropped: list[dict[str, Any]], summary: dict[str, Any]) -> None:
        """Write the lists, and then delete the clips that we once wrote and that they no longer name."""
        for name, lines in ((reading.MANIFEST, rows), (DROPPED, dropped)):
            files.write_text(self._out / name, "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines))
        self._tidy({row["path"] for row in rows})
        self._mark(finished=True, summary=summary)

    def _tidy(self, wanted: Collection[str]) -> None:
        written = {
            each.get("path") for value in self.done.values() if isinstance(value, dict) for each in value["pieces"]
        }
        for path in (self._out / AUDIO).glob("*/*"):
            name = path.relative_to(self._out).as_posix()
            if (name in written and name not in wanted) or path.name.endswith(".wav.partial"):
                path.unlink()

    def _mark(self, **state: Any) -> None:
        head = {"format": "dalsegno prepared data", "version": reading.PREPARED_VERSION}
        body = head | {"source": self._source, "settings": dataclasses.asdict(self._settings)} | state
        files.write_text(self._out / reading.PREPARED, json.dumps(body, indent=1) + "\n")
