"""Finding the files that a list names, although it was written for another folder or another system."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dalsegno import files
from dalsegno.audio.decoding import SUFFIXES

AUDIO_FOLDERS = ("wavs", "wav", "clips", "audio", "audios", "recordings")
_SAMPLE = 24


class _Rule(NamedTuple):
    """Put a name, less its first `skip` parts, under `base`; and under the speaker's name if `by_speaker`."""

    base: Path
    skip: int = 0
    by_speaker: bool = False


class Locator:
    """One rule serves a whole list: the one that finds most of a sample of its rows."""

    def __init__(self, folder: Path, rows: Sequence[tuple[str, str | None]]) -> None:
        """`rows` are each row's name and speaker."""
        self._entries: dict[Path, dict[str, str]] = {}
        rows = [row for row in rows if row[0] and "\0" not in row[0]]
        sample = rows[:: len(rows) // _SAMPLE + 1]
        # Only folders that all rows share are dropped, so that two names never become one.
        shared = files.shared_start([_parts(name)[:-1] for name, _ in rows])
        self._rule, most = _Rule(folder), 0
        for rule in _rules(folder, min(len(shared), 32)):
            found = sum(self._existing(rule, *row) is not None for row in sample)
            if found > most:
                self._rule, most = rule, found
            if found == len(sample):
                break
        self.notes = []
        if self._rule.skip:
            self.notes.append(
                f"The list's folder {'/'.join(shared[: self._rule.skip])} is taken to be {self._rule.base}."
            )
        elif not self._rule.base.is_relative_to(folder) or ".." in self._rule.base.parts[len(folder.parts) :]:
            self.notes.append(f"The list's paths are taken from {self._rule.base}.")

    def find(self, name: str, speaker: str | None) -> Path:
        """The file, or where it was expected."""
        if found := self._existing(self._rule, name, speaker):
            return found
        path = _place(self._rule, name, speaker)
        return path if path.suffix.lower() in SUFFIXES else Path(f"{path}.wav")

    def _existing(self, rule: _Rule, name: str, speaker: str | None) -> Path | None:
        path = _place(rule, name, speaker)
        return path if os.path.isfile(path) else self._loosely(path, folder=False)

    def _loosely(self, path: Path, *, folder: bool) -> Path | None:
        """As Windows and macOS would find it, whatever the case; and an audio file also without its ending."""
        if folder and os.path.isdir(path):
            return path
        if path.parent == path or len(path.parts) > 64 or not (parent := self._loosely(path.parent, folder=True)):
            return None
        if parent not in self._entries:
            self._entries[parent] = _entries(parent)
        name = self._entries[parent].get(_folded(path.name) + "/" * folder)
        return parent / name if name else None


def _rules(folder: Path, shared: int) -> Iterator[_Rule]:
    near = [folder, *(folder / name for name in AUDIO_FOLDERS)]
    above = list(Path(os.path.abspath(folder)).parents)[:3]  # A project's root, for a list in its `filelists`.
    yield from map(_Rule, [*near, *above, Path.cwd()])
    # FastSpeech 2 keeps `raw_data/NAME/SPEAKER` beside `preprocessed_data/NAME`.
    raw = [base / "raw_data" / Path(os.path.abspath(folder)).name for base in above[1:2]]
    yield from (_Rule(base, by_speaker=True) for base in [*near, *raw])
    yield from (_Rule(base, skip) for skip in range(1, shared + 1) for base in [*near, *above[:1]])


def _parts(name: str) -> list[str]:
    """An absolute path's first part is empty."""
    return [part for index, part in enumerate(re.split(r"[\\/]", name)) if part != "." and (part or not index)]


def _place(rule: _Rule, name: str, speaker: str | None) -> Path:
    base = rule.base / speaker if rule.by_speaker and speaker else rule.base
    relative = "/".join(_parts(name)[rule.skip :]) if rule.skip else name.replace("\\", "/")
    return base / (os.path.expanduser(relative) if relative.startswith("~/") else relative)


def _entries(folder: Path) -> dict[str, str]:
    """A folder's entries by their folded names. Those of folders end in a slash."""
    try:
        found = sorted((entry.name, entry.is_dir()) for entry in os.scandir(folder))
    except OSError:
        return {}
    stems = [os.path.splitext(name) for name, is_folder in found if not is_folder]
    # A WAV comes last, and so wins, where one stem has several forms.
    audio = sorted((pair for pair in stems if pair[1].lower() in SUFFIXES), key=lambda pair: pair[1].lower() == ".wav")
    return {_folded(stem): stem + suffix for stem, suffix in audio} | {
        _folded(name) + "/" * is_folder: name for name, is_folder in found
    }


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
