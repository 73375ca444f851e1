"""A plain folder of recordings: subfolders are speakers, and a transcript may lie beside each file."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from dalsegno import files
from dalsegno.audio.decoding import SUFFIXES
from dalsegno.data.clips import Clip, Listing, Problem
from dalsegno.data.lists.fields import split_named
from dalsegno.data.lists.locating import AUDIO_FOLDERS
from dalsegno.errors import DataError, listing

_TRANSCRIPTS = (".normalized.txt", ".txt", ".lab")
_OUR_OWN = {"starts.jsonl": "a training run", "prepared.json": "prepared data"}


def read(root: Path) -> Listing:
    """In sorted order. Links are followed, each folder once."""
    result = Listing("folder")
    found: list[tuple[Path, list[Path]]] = []
    others: Counter[str] = Counter()
    for folder, names in _walk(root, result):
        by_case = {name.lower(): name for name in names}
        used = set()
        for name in names:
            stem, suffix = os.path.splitext(name.lower())
            if suffix in SUFFIXES:
                beside = [by_case[stem + ending] for ending in _TRANSCRIPTS if stem + ending in by_case]
                found.append((folder / name, [folder / each for each in beside]))
                used.update([name, *beside])
        others.update(os.path.splitext(name)[1].lower() or name for name in names if name not in used)
    if others:
        result.notes.append(f"Files that are not used: {listing(f'{n:,} {kind}' for kind, n in others.most_common())}.")

    places = [path.parent.relative_to(root).parts for path, _ in found]
    owners = [
        [part for part in parts if part.lower() not in AUDIO_FOLDERS and not split_named(part)] for parts in places
    ]
    # Folders that all clips share, such as VCTK's `wav48`, name no speaker if there are others below them.
    shared = len(files.shared_start(owners))
    level = shared if any(len(parts) > shared for parts in owners) else max(shared - 1, 0)
    for (path, transcripts), parts, owner in zip(found, places, owners, strict=True):
        split = next(filter(None, map(split_named, parts)), None)
        speaker = owner[level] if len(owner) > level else None
        text = next(filter(None, (_text(transcript, result) for transcript in transcripts)), None)
        result.clips.append(Clip(path=path, text=text, speaker=speaker, split=split))
    return result


def _text(transcript: Path, result: Listing) -> str | None:
    try:
        text = files.read_text(transcript, max_bytes=2**22, error=DataError)
        if not re.match(r"(\s*[\d.]+[ \t]+[\d.]+[ \t]+\S.*\n?){2}", text[:400]):
            return " ".join(text.split())
        cause, remedy = "it holds timed labels, not a transcript", "Put the text in a .txt file beside it"
    except DataError as error:
        cause = str(error).removeprefix(str(transcript)).lstrip(": ").partition(". ")[0]
        remedy = "Save it as UTF-8 text"
    result.problems.append(Problem(transcript, "unreadable-text", "warning", cause, remedy))
    return None


def _walk(root: Path, result: Listing) -> Iterator[tuple[Path, list[str]]]:
    def refuse(error: OSError) -> None:
        cause = f"the folder cannot be listed ({error.strerror})"
        result.problems.append(Problem(Path(error.filename), "unreadable", "error", cause, "Check its permissions"))

    seen, litter = set(), []
    for name, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        folder, real = Path(name), os.path.realpath(name)
        reason = next((what for marker, what in _OUR_OWN.items() if marker in names and folder != root), None)
        if reason or real in seen:
            result.notes.append(f"{folder} is left out: it is {reason or 'a link to a folder that was read already'}.")
            folders.clear()
            continue
        seen.add(real)
        hidden = {entry for entry in [*folders, *names] if files.is_litter(entry) or entry.startswith(".")}
        litter += sorted(hidden)
        folders[:] = sorted(set(folders) - hidden)
        yield folder, sorted(set(names) - hidden)
    if litter:
        result.notes.append(
            f"Skipped {len(litter):,} hidden or system files: {listing(dict.fromkeys(litter), limit=4)}."
        )
