"""The one reader of data sets, whatever their layout."""

import dataclasses
import gc
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from dalsegno import files
from dalsegno.audio.decoding import SUFFIXES
from dalsegno.data.clips import Clip, ScanResult
from dalsegno.data.lists import corpora, delimited, fields, folders, jsonlines, kaldi, speaker_names
from dalsegno.errors import DataError, format_list

MAX_BYTES = fields.MAX_BYTES
PREPARED = "prepared.json"
PREPARED_VERSION = 1
SHARDED_VERSION = 2  # That of a folder whose clips are in tar files.
SHARDS = "shards"
MANIFEST = "manifest.jsonl"
_LIST_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.list", "metadata.tsv", MANIFEST, "filelist.txt")


def read(path: files.StrPath, *, columns: str | Sequence[str] | None = None) -> list[Clip]:
    """List the clips of a data set, in a fixed order. No audio is opened, and nothing in a list is executed.

    One warning tells of all that was skipped or assumed on the way, such as a title row.

    Args:
        path: A folder of recordings, or a file that lists them, such as `metadata.csv`.
        columns: The list's columns in order, such as `"path,speaker,-,text"`, where `-` is one to ignore. Give them
            only if they cannot be detected.

    Raises:
        DataError: Some rows give no clip, or name a command to run. The message lists them.
    """
    found = scan_dataset(Path(path), columns)
    if errors := [problem for problem in found.problems if problem.severity == "error"]:
        raise DataError(format_list(errors, limit=20, separator="\n"))
    if remarks := [*map(str, found.problems), *found.notes]:
        warnings.warn(f"{path}: {format_list(remarks, separator=' ')}", stacklevel=2)
    return found.clips


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Clips form no cycles, and looking for some again and again as they pile up slows a long list down."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def scan_dataset(path: Path, columns: str | Sequence[str] | None = None, *, known_corpora: bool = True) -> ScanResult:
    """Like `read`, but return the problems and notes. It raises only if it finds neither a clip nor a problem.

    Without `known_corpora`, a published corpus is read as any other folder or list is.
    """
    names = None if columns is None else fields.parse_columns(columns)
    if not path.exists():
        raise DataError(f"{path} does not exist. Name a folder of recordings, or a list of them.")
    if path.is_dir():
        found = _scan_folder(path, names, known_corpora)
    elif known_corpora and not names and (of_corpus := _scan_corpus_transcripts(path)):
        found = of_corpus
    else:
        found = _scan_file(path, names)
    if not found.clips and not found.problems:
        remedy = "Name a folder with audio files, or a list of 'path|text' lines."
        raise DataError(" ".join([f"{path} holds no recordings.", *found.notes, remedy]))
    without_columns = ("folder", "Kaldi", "JSON Lines", "recording", *(corpus.name for corpus in corpora.CORPORA))
    if names and found.layout in without_columns and (path.is_dir() or found.layout != "LJSpeech"):
        found.notes.append("The column names are not used: this is not a list in columns.")
    if known_corpora:
        corpora.remove_pause_marks(found)
    found.problems += speaker_names.check_spelling(found.clips)
    return found


def _read_list_text(path: Path) -> str:
    return files.read_text(path, max_bytes=MAX_BYTES, error=DataError)


def _scan_file(path: Path, columns: list[str] | None) -> ScanResult:
    if path.suffix.lower() in SUFFIXES:
        return folders.read_recording(path)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".zip", ".gz", ".tar", ".parquet"):
        raise DataError(f"{path} is not a text file. Unpack it, or save the sheet as CSV.")
    if path.suffix.lower() == ".scp" or (path.name in kaldi.MEMBERS and path.with_name("wav.scp").is_file()):
        return kaldi.read(path if path.suffix.lower() == ".scp" else path.with_name("wav.scp"), _read_list_text)
    if path.name == MANIFEST and path.with_name(PREPARED).is_file() and "shards" in read_prepared_state(path.parent):
        return _parse_list(path, columns).below(path.parent)
    return _parse_list(path, columns).find_audio()


def _parse_list(path: Path, columns: list[str] | None) -> fields.ListEntries:
    text = _read_list_text(path)
    first_characters = "".join(text[:4096].split())[:2]
    if first_characters in ('{"', "[{", "{'") or path.suffix.lower() in (".json", ".jsonl"):
        return jsonlines.parse(path, text)
    return delimited.parse(path, text, columns)


def _scan_corpus_transcripts(path: Path) -> ScanResult | None:
    """The clips that this file has the text of, if it is a published corpus's."""
    if (folder := corpora.find_corpus_folder(path)) is None:
        return None
    whole, absolute = folders.read(folder, known_corpora=True), Path(os.path.abspath(path))
    clips = [clip for clip in whole.clips if clip.source == absolute]
    notes = [note for note in whole.notes if not note.startswith("Files that")]
    return ScanResult(whole.layout, clips, [], notes, whole.has_published_splits) if clips else None


def _scan_folder(path: Path, columns: list[str] | None, known_corpora: bool) -> ScanResult:
    if (path / PREPARED).is_file():
        if not read_prepared_state(path)["finished"]:
            raise DataError(
                f"{path} is only partly prepared. Run the same dalsegno prepare command again to finish it."
            )
        return _scan_file(path / MANIFEST, None)
    if (path / "wav.scp").is_file():
        return _scan_file(path / "wav.scp", columns)
    list_folders = [
        path,
        *(
            path / name
            for name in sorted(os.listdir(path))
            if fields.split_from_folder_name(name) and (path / name).is_dir()
        ),
    ]
    lists = [found for folder in list_folders if (found := _find_list(folder))]
    if lists and lists[0].parent == path:
        lists = lists[:1]
    from_folder = folders.read(path, known_corpora=known_corpora, read_elsewhere=lists)
    if not lists:
        return from_folder
    parts = [_scan_file(each, columns) for each in lists]
    listed = ScanResult(f"{parts[0].layout}, from {lists[0].name}")
    listed.notes = [note for part in [*parts, from_folder] for note in part.notes if not note.startswith("Files that")]
    listed.problems = [problem for part in parts for problem in part.problems]
    for part in parts:
        for remedy, paths in part.absent.items():
            listed.absent.setdefault(remedy, []).extend(paths)
    # What the list leaves open, the folder may tell.
    unlisted = {os.path.abspath(clip.path): clip for clip in from_folder.clips}
    on_disk = dict(unlisted)
    for clip in (clip for part in parts for clip in part.clips):
        absolute = os.path.abspath(clip.path)
        unlisted.pop(absolute, None)
        own = on_disk.get(absolute, clip)
        text = clip.text or (own.text if clip.end is None else None)
        speaker, split = clip.speaker or own.speaker, clip.split or own.split
        if (text, speaker, split) != (clip.text, clip.speaker, clip.split):
            clip = dataclasses.replace(clip, text=text, speaker=speaker, split=split)
        listed.clips.append(clip)
    if unlisted:
        listed.clips += unlisted.values()
        some = format_list((clip.path.name for clip in unlisted.values()), limit=3)
        listed.notes.append(
            f"{len(unlisted):,} recordings are not in {lists[0].name}, and are used too: {some}. "
            "To leave them out, name the list in place of the folder."
        )
    return listed


def _find_list(folder: Path) -> Path | None:
    present = {name.lower(): name for name in os.listdir(folder)}
    return next((folder / present[name] for name in _LIST_NAMES if name in present), None)


def read_prepared_state(folder: Path) -> dict[str, object]:
    """Read what `prepare` recorded about its output folder, and check its version."""
    try:
        state: dict[str, object] = json.loads((folder / PREPARED).read_bytes())
        version = state["version"]
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"{folder / PREPARED} is damaged, or not dalsegno's. Prepare the data into a new folder."
        ) from error
    if version not in (PREPARED_VERSION, SHARDED_VERSION):
        raise DataError(
            f"{folder} has format version {version}, and this dalsegno reads {SHARDED_VERSION}. Upgrade it."
        )
    return state
