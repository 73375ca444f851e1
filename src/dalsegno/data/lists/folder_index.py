"""Looking files up by listing each folder once, which costs far less than asking for each file by its name."""

import functools
import os
import re
import unicodedata
from pathlib import Path

from dalsegno.audio.decoding import SUFFIXES

_MAX_DEPTH = 64


class FolderIndex:
    """The entries of one folder. It is empty if the folder cannot be listed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: dict[str, str] = {}  # Each name maps to itself, so that a clip's path can share the string.
        self.folders: list[str] = []
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    if _is_folder(entry):
                        self.folders.append(entry.name)
                    else:
                        self.files[entry.name] = entry.name
        except OSError:
            pass
        self.folders.sort()

    def find_file(self, name: str) -> str | None:
        """A file's name here. It may be given in another letter case, or without its audio suffix."""
        if not self.files:
            return None
        if found := self.files.get(name):
            return found
        for suffix in self._audio_suffixes:
            if found := self.files.get(name + suffix):
                return found
        if found := self.files_by_key.get(lookup_key(name)):
            return found
        # A spreadsheet takes the id 000012 for a number, and saves it as 12 or 12.0.
        number = re.fullmatch(r"([1-9]\d*|0)(?:[.,]0+)?", name)
        return self._files_by_number.get(number[1]) if number else None

    def find_folder(self, name: str) -> str | None:
        """A subfolder's name here, which may be given in another letter case."""
        return self.folders_by_key.get(lookup_key(name))

    @functools.cached_property
    def folders_by_key(self) -> dict[str, str]:
        """The subfolders by their `lookup_key`."""
        return {lookup_key(name): name for name in self.folders}

    @functools.cached_property
    def files_by_key(self) -> dict[str, str]:
        """The files by their `lookup_key`. Audio files are also there without their suffix."""
        names = sorted(self.files)
        stems = {
            lookup_key(name.removesuffix(suffix)): name
            for suffix in reversed(self._audio_suffixes)
            for name in names
            if name.endswith(suffix)
        }
        return stems | {lookup_key(name): name for name in names}

    @functools.cached_property
    def _audio_suffixes(self) -> list[str]:
        """The audio suffixes that occur here. Where one stem has several, the first wins, and that is a WAV."""
        found = {name[name.rfind(".") :] for name in self.files}
        audio = [suffix for suffix in found if suffix.lower() in SUFFIXES]
        return sorted(audio, key=lambda suffix: (suffix.lower() == ".wav", suffix), reverse=True)

    @functools.cached_property
    def _files_by_number(self) -> dict[str, str | None]:
        """Audio files whose stem is a number, without its leading zeros. `None` if two have the same number."""
        found: dict[str, str | None] = {}
        for stem, name in self.files_by_key.items():
            if stem.isdecimal() and stem != name:
                number = stem.lstrip("0") or "0"
                found[number] = None if number in found else name
        return found


class FolderIndexes:
    """The `FolderIndex` of every folder that has been asked for."""

    def __init__(self) -> None:
        self._indexes: dict[Path, FolderIndex] = {}

    def get(self, path: Path) -> FolderIndex:
        """A folder's index. The folder is found in any letter case, as Windows and macOS do."""
        if path not in self._indexes:
            found = path
            if not os.path.isdir(path) and path.parent != path and len(path.parts) <= _MAX_DEPTH:
                parent = self.get(path.parent)
                if name := parent.find_folder(path.name):
                    found = parent.path / name
            self._indexes[path] = FolderIndex(found)
        return self._indexes[path]


def lookup_key(name: str) -> str:
    """What names have in common that differ only in letter case or Unicode form."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that loops, or leads where we may not look.
        return False
