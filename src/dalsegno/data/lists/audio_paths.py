"""Finding the files that a list names, although it was written for another folder or another system."""

import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dalsegno import files
from dalsegno.audio.decoding import SUFFIXES
from dalsegno.data.clips import ScanResult
from dalsegno.data.lists.folder_index import FolderIndex, FolderIndexes, lookup_key
from dalsegno.errors import format_list

AUDIO_FOLDERS = ("wavs", "wav", "clips", "audio", "audios", "recordings")
OUTPUT_MARKERS = {"starts.jsonl": "a training run", "prepared.json": "prepared data"}
_SAMPLE_ROWS = 24
_SEARCH_DEPTH, _SEARCH_FOLDERS = 4, 1000
_MANY_MISSING = 10
_UNTELLING_FOLDERS = {*AUDIO_FOLDERS, "data", "dataset", "train", "val", "dev", "test", "..", ""}


class _PathRule(NamedTuple):
    """A way to resolve a name: drop its first `skip` parts, and look under `base` or its speaker's folder there."""

    base: Path
    skip: int = 0
    by_speaker: bool = False


class AudioPathResolver:
    """A resolver from the names in a list to audio files.

    One rule serves the whole list: the one that finds the most files in a sample of its rows. If no customary rule
    finds any, the audio may have moved to a folder nearby, or only a few of the files may have been downloaded.
    """

    def __init__(self, source: Path, names: Sequence[str], speakers: Sequence[str | None]) -> None:
        """`names` and `speakers` are those of each row of the list `source`."""
        self._source, self._indexes = source, FolderIndexes()
        self._folders: dict[tuple[_PathRule, str, str | None], FolderIndex] = {}
        self._found = 0
        self._missing: list[Path] = []
        self._rivals: list[Path] = []
        # Only folders that all rows share are dropped, so that two names never become one.
        self._shared = files.common_prefix(map(_split_folder, {_split_name(name)[0] for name in names}))
        step = len(names) // _SAMPLE_ROWS + 1
        sample = list(zip(names[::step], speakers[::step], strict=True))
        customary = list(_customary_rules(source.parent, min(len(self._shared), 32)))
        self._rule = (
            self._best_for_sample(customary, sample)
            or self._best_for_any_row(customary, names, speakers)
            or self._search_nearby(sample, names, speakers)
            or customary[0]
        )
        self._chosen_folders: dict[str | tuple[str, str | None], FolderIndex] = {}

    def find(self, name: str, speaker: str | None) -> Path:
        """The file's path, or the path where it was expected."""
        folder, file = _split_name(name)
        key = (folder, speaker) if self._rule.by_speaker else folder
        if (index := self._chosen_folders.get(key)) is None:
            index = self._chosen_folders[key] = self._index(self._rule, folder, speaker)
        if found := index.find_file(file):
            self._found += 1
            return index.path / found
        path = index.path / (file if is_audio_name(file) else f"{file}.wav")
        self._missing.append(path)
        return path

    def report(self, scan: ScanResult) -> None:
        """Note where the files that `find` was asked for were taken to be, and in one sentence if many are absent."""
        rule, folder, missing = self._rule, self._source.parent, self._missing
        if rule.skip:
            old = "/".join(self._shared[: rule.skip]) or "/"
            scan.notes.append(f"The list's folder {old} is taken to be {rule.base}.")
        elif not rule.base.is_relative_to(folder) or ".." in rule.base.parts[len(folder.parts) :]:
            scan.notes.append(f"The list's paths are taken from {rule.base}.")
        if missing and not self._found:
            cause = self._explain_absence()
            remedy = "Move the list into the recordings' folder, or run the command from that folder"
        elif len(missing) >= _MANY_MISSING:
            cause = (
                f"{len(missing):,} of the {len(missing) + self._found:,} recordings in {self._source.name} are not "
                f"there, such as {missing[0]}"
            )
            remedy = "Finish the download or the copy, or continue with the other recordings"
        else:
            return
        scan.notes.append(f"{cause}. {remedy}.")
        scan.absent[remedy] = missing

    def _explain_absence(self) -> str:
        old = "/".join(self._shared)
        if old and not os.path.isdir(self._source.parent / old):
            cause = f"The folder {old}, in which {self._source.name} has its recordings, is gone"
        else:
            cause = f"None of the recordings in {self._source.name} is there, such as {self._missing[0]}"
        if self._rivals:
            cause += f", and several folders have files of those names: {format_list(self._rivals, limit=4)}"
        return cause

    def _index(self, rule: _PathRule, folder: str, speaker: str | None) -> FolderIndex:
        """The index of the folder that a rule makes of a name's folder."""
        key = (rule, folder, speaker if rule.by_speaker else None)
        if key not in self._folders:
            base = rule.base / speaker if rule.by_speaker and speaker and "\0" not in speaker else rule.base
            relative = "/".join(_split_folder(folder)[rule.skip :]) if rule.skip else folder
            path = base / (os.path.expanduser(relative) if relative.startswith("~/") else relative)
            self._folders[key] = self._indexes.get(path)
        return self._folders[key]

    def _exists(self, rule: _PathRule, name: str, speaker: str | None) -> bool:
        folder, file = _split_name(name)
        return self._index(rule, folder, speaker).find_file(file) is not None

    def _best_for_sample(self, rules: list[_PathRule], sample: list[tuple[str, str | None]]) -> _PathRule | None:
        best, most = None, 0
        for rule in rules:
            found = sum(self._exists(rule, *row) for row in sample)
            if found > most:
                best, most = rule, found
            if found == len(sample):
                break
        return best

    def _best_for_any_row(
        self, rules: list[_PathRule], names: Sequence[str], speakers: Sequence[str | None]
    ) -> _PathRule | None:
        """The rule that finds the most files of the whole list.

        A rule is tried on a row only if its folder has the row's speaker, or the next part of the row's name.
        """
        by_part, by_speaker = defaultdict[str, list[_PathRule]](list), defaultdict[str, list[_PathRule]](list)
        shared = "".join(f"{part}/" for part in self._shared)
        for rule in rules:
            index = self._index(rule, "" if rule.by_speaker else shared, None)
            for key in [*index.folders_by_key, *index.files_by_key]:
                (by_speaker if rule.by_speaker else by_part)[key].append(rule)
        found: Counter[_PathRule] = Counter()
        subfolders: dict[str, list[str]] = {}
        for name, speaker in zip(names, speakers, strict=True):
            folder, file = _split_name(name)
            if folder not in subfolders:
                subfolders[folder] = _split_folder(folder)[len(self._shared) :]
            part = subfolders[folder][0] if subfolders[folder] else file
            for rule in (*by_part.get(lookup_key(part), ()), *by_speaker.get(lookup_key(speaker or ""), ())):
                found[rule] += self._exists(rule, name, speaker)
        best = max(rules, key=lambda rule: found[rule], default=None)
        return best if best and found[best] else None

    def _search_nearby(
        self, sample: list[tuple[str, str | None]], names: Sequence[str], speakers: Sequence[str | None]
    ) -> _PathRule | None:
        """The one folder nearby that has taken the place of the folder which all rows share.

        Other corpora may have files of the same names. So a folder must have most of the files, unless it has the
        old folder's name; and the further from the list it is, the more must speak for it.
        """
        own = Path(os.path.abspath(self._source.parent))
        old = [lookup_key(part) for part in reversed(self._shared)]
        was_outside = bool(self._shared) and re.fullmatch(r"|~|\.\.|[A-Za-z]:", self._shared[0]) is not None
        scores: dict[_PathRule, tuple[int, int]] = {}
        namesakes = []
        for folder in self._nearby_folders(own):
            same = files.common_prefix([old, [lookup_key(part) for part in reversed(folder.parts)]])
            is_namesake = not _UNTELLING_FOLDERS.issuperset(same)
            if is_namesake or folder.is_relative_to(own.parent if was_outside else own):
                rule = _PathRule(folder, len(self._shared))
                found = sum(self._exists(rule, *row) for row in sample)
                if 2 * found > len(sample):
                    scores[rule] = (found, len(same))
                if is_namesake:
                    namesakes.append(rule)
        if not scores:
            return self._best_for_any_row(namesakes, names, speakers) if len(namesakes) == 1 else None
        top = max(scores.values())
        best = {files.real_path(rule.base): rule for rule, score in scores.items() if score == top}
        if len(best) > 1:
            self._rivals = [rule.base for rule in best.values()]
            return None
        return best.popitem()[1]

    def _nearby_folders(self, own: Path) -> Iterator[Path]:
        """Folders in the list's own and the two above it, except outputs and those with a list of the same name."""
        seen = set()
        for top in [own, *own.parents[:2]]:
            pending, budget = deque([(top, 0)]), _SEARCH_FOLDERS
            while pending and budget > 0 and top != top.parent:
                folder, depth = pending.popleft()
                if folder in seen:
                    continue
                seen.add(folder)
                index = self._indexes.get(folder)
                budget -= min(1 + len(index.files) // 100, 100)  # A large folder counts as several.
                if depth and any(name in index.files for name in (*OUTPUT_MARKERS, self._source.name)):
                    continue
                yield folder
                if depth < _SEARCH_DEPTH:
                    visible = (name for name in index.folders if not (name[0] == "." or files.is_system_file(name)))
                    pending.extend((folder / name, depth + 1) for name in visible)


def is_audio_name(cell: str) -> bool:
    """Whether a cell ends like an audio file's name."""
    return cell[cell.rfind(".") :].lower() in SUFFIXES


def _customary_rules(folder: Path, shared: int) -> Iterator[_PathRule]:
    near = [folder, *(folder / name for name in AUDIO_FOLDERS)]
    above = list(Path(os.path.abspath(folder)).parents)[:3]  # A project's root, for a list in its `filelists`.
    yield from map(_PathRule, [*near, *above, Path.cwd()])
    # FastSpeech 2 keeps `raw_data/NAME/SPEAKER` beside `preprocessed_data/NAME`.
    raw = [base / "raw_data" / Path(os.path.abspath(folder)).name for base in above[1:2]]
    yield from (_PathRule(base, by_speaker=True) for base in [*near, *raw])
    yield from (_PathRule(base, skip) for skip in range(1, shared + 1) for base in [*near, *above[:1]])
    yield from (_PathRule(Path.cwd(), skip) for skip in range(1, shared + 1))


def _split_name(name: str) -> tuple[str, str]:
    """A name's folder with its last slash, and the rest. Either kind of slash counts."""
    folder, slash, file = name.replace("\\", "/").rpartition("/")
    return folder + slash, file


def _split_folder(folder: str) -> list[str]:
    """The parts of a folder that ends with a slash. An absolute one's first part is empty."""
    return [part for index, part in enumerate(folder.split("/")[:-1]) if part != "." and (part or not index)]
