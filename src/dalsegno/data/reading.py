"""The one reader of data sets, whatever their layout."""

import dataclasses
import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from dalsegno import files
from dalsegno.audio.decoding import SUFFIXES
from dalsegno.data.clips import Clip, Listing
from dalsegno.data.lists import delimited, fields, folders, jsonlines, kaldi
from dalsegno.errors import DataError, listing

MAX_BYTES = 2**31
PREPARED = "prepared.json"
PREPARED_VERSION = 1
MANIFEST = "manifest.jsonl"
_LISTS = ("metadata.csv", "metadata.jsonl", "metadata.list", "metadata.tsv", MANIFEST, "filelist.txt")


def read(path: files.StrPath, *, columns: str | Sequence[str] | None = None) -> list[Clip]:
    """The clips of a folder or a list, in a fixed order. No audio is opened, and nothing in the list is run.

    What is skipped or assumed on the way, such as a title row, is told in one warning.

    Args:
        columns: The list's columns in order, such as `"path,speaker,-,text"`, where they cannot be told otherwise.

    Raises:
        DataError: With every row that gives no clip, or that names a command.
    """
    found = survey(Path(path), columns)
    if errors := [problem for problem in found.problems if problem.severity == "error"]:
        raise DataError(listing(errors, limit=20, separator="\n"))
    if remarks := [*map(str, found.problems), *found.notes]:
        warnings.warn(f"{path}: {listing(remarks, separator=' ')}", stacklevel=2)
    return found.clips


def survey(path: Path, columns: str | Sequence[str] | None = None) -> Listing:
    """As `read`, but with problems and notes in the result. It raises only if there is nothing to go on with."""
    names = None if columns is None else fields.named_columns(columns)
    if not path.exists():
        raise DataError(f"{path} does not exist. Name a folder of recordings, or a list of them.")
    found = _of_folder(path, names) if path.is_dir() else _of_file(path, names)
    if not found.clips and not found.problems:
        remedy = "Name a folder with audio files, or a list of 'path|text' lines."
        raise DataError(" ".join([f"{path} holds no recordings.", *found.notes, remedy]))
    if names and found.layout in ("folder", "Kaldi", "JSON Lines", "recording"):
        found.notes.append("The column names are not used: this is not a list in columns.")
    return found


def _text_of(path: Path) -> str:
    return files.read_text(path, max_bytes=MAX_BYTES, error=DataError)


def _of_file(path: Path, columns: list[str] | None) -> Listing:
    if path.suffix.lower() in SUFFIXES:
        return Listing("recording", [Clip(path=path)])
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".zip", ".gz", ".tar", ".parquet"):
        raise DataError(f"{path} is not a text file. Unpack it, or save the sheet as CSV.")
    if path.suffix.lower() == ".scp" or (path.name in kaldi.MEMBERS and path.with_name("wav.scp").is_file()):
        return kaldi.read(path if path.suffix.lower() == ".scp" else path.with_name("wav.scp"), _text_of)
    if path.name == MANIFEST and path.with_name(PREPARED).is_file():
        prepared_state(path.parent)
    text = _text_of(path)
    opening = "".join(text[:4096].split())[:2]
    if opening in ('{"', "[{", "{'") or path.suffix.lower() in (".json", ".jsonl"):
        return jsonlines.read(path, text)
    return delimited.read(path, text, columns)


def _of_folder(path: Path, columns: list[str] | None) -> Listing:
    if (path / PREPARED).is_file():
        if not prepared_state(path)["finished"]:
            raise DataError(
                f"{path} is only partly prepared. Run the same dalsegno prepare command again to finish it."
            )
        return _of_file(path / MANIFEST, None)
    if (path / "wav.scp").is_file():
        return _of_file(path / "wav.scp", columns)
    loose = folders.read(path)
    places = [
        path,
        *(path / name for name in sorted(os.listdir(path)) if fields.split_named(name) and (path / name).is_dir()),
    ]
    lists = [found for place in places if (found := _list_in(place))]
    if not lists:
        return loose
    parts = [_of_file(each, columns) for each in (lists[:1] if lists[0].parent == path else lists)]
    listed = Listing(f"{parts[0].layout}, from {lists[0].name}")
    listed.notes = [note for part in [*parts, loose] for note in part.notes if not note.startswith("Files that")]
    listed.problems = [problem for part in parts for problem in part.problems]
    # What the list leaves open, the folder may tell.
    unlisted = {os.path.abspath(clip.path): clip for clip in loose.clips}
    on_disk = dict(unlisted)
    for clip in (clip for part in parts for clip in part.clips):
        unlisted.pop(place := os.path.abspath(clip.path), None)
        own = on_disk.get(place, clip)
        text = clip.text or (own.text if clip.end is None else None)
        listed.clips.append(
            dataclasses.replace(clip, text=text, speaker=clip.speaker or own.speaker, split=clip.split or own.split)
        )
    if unlisted:
        listed.clips += unlisted.values()
        some = listing((clip.path.name for clip in unlisted.values()), limit=3)
        listed.notes.append(
            f"{len(unlisted):,} recordings are not in {lists[0].name}, and are used too: {some}. "
            "To leave them out, name the list in place of the folder."
        )
    return listed


def _list_in(folder: Path) -> Path | None:
    present = {name.lower(): name for name in os.listdir(folder)}
    return next((folder / present[name] for name in _LISTS if name in present), None)


def prepared_state(folder: Path) -> dict[str, object]:
    """What `prepare` recorded about a folder of its own."""
    try:
        state: dict[str, object] = json.loads((folder / PREPARED).read_bytes())
        version = state["version"]
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"{folder / PREPARED} is damaged, or not dalsegno's. Prepare the data into a new folder."
        ) from error
    if version != PREPARED_VERSION:
        raise DataError(
            f"{folder} has format version {version}, and this dalsegno reads {PREPARED_VERSION}. Upgrade it."
        )
    return state
