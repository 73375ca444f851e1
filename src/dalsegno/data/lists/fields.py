"""What a list's columns can be called, and turning a row of them into a clip."""

import functools
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dalsegno.audio.decoding import SUFFIXES
from dalsegno.data.clips import Clip, Problem, ScanResult
from dalsegno.data.lists.audio_paths import AudioPathResolver
from dalsegno.errors import DataError, suggest

# For each field, the names that it goes by, the preferred one first.
_ALIASES = {
    "path": "path audiofilepath audiopath audiofile wavfilename wavpath wavfile filepath filename audio wav file "
    "路径 音频 文件 文件名 name id",
    "text": "normalizedtext textnormalized normalizedtranscription text sentence transcript transcription txt 文本",
    "speaker": "speaker speakername speakerid spk spkid clientid 说话人",
    "language": "language lang locale 语言",
    "phonemes": "phonemes phones",
    "split": "split",
    "start": "start offset starttime begin begintime",
    "end": "end endtime",
    "duration": "duration",
    "text_source": "textsource",
}
_OTHER_FIELDS = frozenset(_ALIASES) - {"path", "text", "speaker", "duration"}
SPLITS: dict[str, Any] = {"train": "train", "training": "train", "test": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val")
MODEL_LABELLED = "model-labelled"
AUDIO_ENDING = rf"(?i:{'|'.join(map(re.escape, sorted(SUFFIXES)))})"
_SPREADSHEET_ERRORS = {"#NAME?", "#VALUE!", "#REF!", "#N/A", "#DIV/0!", "#ERROR!", "#NOM?", "#¿NOMBRE?", "Err:509"}
_CHUNK = 2**20
MAX_BYTES = 2**31


def iter_lines(text: str) -> Iterator[str]:
    """The lines of `text.split("\\n")`, without holding them all."""
    start = 0
    while (end := text.find("\n", start + _CHUNK)) >= 0:
        yield from text[start:end].split("\n")
        start = end + 1
    yield from text[start:].split("\n")


def match_fields(names: Iterable[str]) -> dict[str, str]:
    """Map each field to the one of `names` that stands for it."""
    given = {re.sub(r"[\W_]", "", name.lower()): name for name in names}
    choices = {
        field: [given[alias] for alias in aliases.split() if alias in given] for field, aliases in _ALIASES.items()
    }
    return {field: found[0] for field, found in choices.items() if found}


def is_known_field(name: str) -> bool:
    """Whether a name stands for some field."""
    return bool(match_fields([name]))


def split_from_folder_name(folder: str) -> Any:
    """The split that a folder's name stands for, as `dev` and LibriSpeech's `dev-clean` do."""
    return SPLITS.get(re.sub(r"-(clean|other)\b.*", "", folder.lower()))


def parse_columns(columns: str | Sequence[str]) -> list[str]:
    """Parse and check the columns that the user has named. `-` leaves a column out."""
    names = [name.strip().lower() for name in (re.split("[,|]", columns) if isinstance(columns, str) else columns)]
    for name in names:
        if name != "-" and name not in _ALIASES:
            raise DataError(f"There is no column '{name}'. {suggest(name, _ALIASES)} Write - for one to leave out.")
        if name != "-" and names.count(name) > 1:
            raise DataError(f"The columns name '{name}' twice. Write - for one of them.")
    if "path" not in names:
        raise DataError("One of the columns must be 'path', as in path,speaker,text.")
    return names


def malformed_row(source: Path, line: int, cause: str, remedy: str) -> Problem:
    """The problem for a row that gives no clip."""
    return Problem(source, "malformed", "error", cause, remedy, source, line)


class ListEntries:
    """The rows of a list in any layout, before their audio is looked for.

    They are kept by column, since an object for each of a million rows would cost as much again as its clip.
    """

    def __init__(self, source: Path, layout: str) -> None:
        self.source, self.scan = source, ScanResult(layout)
        self.lines: list[int] = []
        self.names: list[str] = []
        self.texts: list[str | None] = []
        self.speakers: list[str | None] = []
        self.others: list[dict[str, Any] | None] = []

    def add(self, line: int, fields: Mapping[str, str]) -> None:
        """Add a row, given its values under our field names; or its problem."""
        name, text, speaker = fields.get("path"), fields.get("text"), fields.get("speaker")
        try:
            if not name or "\0" in name:
                raise ValueError("it names no audio file")
            others = None if _OTHER_FIELDS.isdisjoint(fields) else _parse_other_fields(fields)
        except ValueError as error:
            self.reject(line, str(error), "Correct the line, or remove it")
            return
        if text in _SPREADSHEET_ERRORS or speaker in _SPREADSHEET_ERRORS:
            cause = f"a spreadsheet has saved {text if text in _SPREADSHEET_ERRORS else speaker} for a failed formula"
            self.reject(line, cause, "Type the cell again, in a column that is formatted as text")
            return
        self.lines.append(line)
        self.names.append(name)
        self.texts.append(text or None)
        self.speakers.append(_parse_speaker(speaker) if speaker else None)
        self.others.append(others)

    def reject(self, line: int, cause: str, remedy: str) -> None:
        """Add the problem of a row that gives no clip."""
        self.scan.problems.append(malformed_row(self.source, line, cause, remedy))

    def find_audio(self) -> ScanResult:
        """Turn the rows into clips. This uses them up, so that the clips can take their memory."""
        resolver = AudioPathResolver(self.source, self.names, self.speakers)
        self._make_clips(resolver.find)
        resolver.report(self.scan)
        return self.scan

    def below(self, folder: Path) -> ScanResult:
        """As `find_audio`, for names that are known to be paths below `folder`."""
        self._make_clips(lambda name, speaker: folder / name)
        return self.scan

    def _make_clips(self, find: Callable[[str, str | None], Path]) -> None:
        source = self.source
        self.names.reverse()
        for line, text, speaker, others in zip(self.lines, self.texts, self.speakers, self.others, strict=True):
            path = find(self.names.pop(), speaker)
            self.scan.clips.append(
                Clip(path=path, text=text, speaker=speaker, source=source, line=line, **others or {})
            )
            if others:
                others.clear()


@functools.lru_cache(maxsize=2**14)
def _parse_speaker(cell: str) -> str:
    """A spreadsheet may have turned the speaker 7 into 7.0. The cache also lets a speaker's rows share one string."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", cell)


def _parse_other_fields(fields: Mapping[str, str]) -> dict[str, Any] | None:
    """The arguments of `Clip` that few lists give."""
    others: dict[str, Any] = {}
    if fields.get("start") or fields.get("end"):
        others["start"], others["end"] = parse_time_range(fields)
    if split := fields.get("split", "").lower():
        if split not in SPLITS:
            raise ValueError(f"its split is '{split}', not train, val or test")
        others["split"] = SPLITS[split]
    if language := fields.get("language"):
        others["language"] = sys.intern(language.lower())
    if phonemes := fields.get("phonemes", "").strip("{} "):
        others["phonemes"] = phonemes
    if fields.get("text_source", "").startswith(MODEL_LABELLED):
        others["model_labelled"] = True
    return others or None


def parse_time_range(fields: Mapping[str, str]) -> tuple[float, float | None]:
    """The start and end in seconds. A duration counts only beside a start, since alone it is usually rounded."""
    start = _parse_seconds(fields, "start")
    end = None if fields.get("end") == "-1" else _parse_seconds(fields, "end")
    if end is None and start is not None and (duration := _parse_seconds(fields, "duration")) is not None:
        end = start + duration
    if end is not None and end <= (start or 0):
        raise ValueError(f"it ends at {end:g} s, which is not after its start at {start or 0:g} s")
    return start or 0.0, end


def _parse_seconds(fields: Mapping[str, str], name: str) -> float | None:
    if not (text := fields.get(name)):
        return None
    try:
        if clock := re.fullmatch(r"(?:(\d{1,4}):)?(\d{1,2}):(\d\d[.,]\d+)|(\d{1,4}):(\d\d):(\d\d)", text):
            hours, minutes, seconds = clock.groups()[:3] if clock[2] else clock.groups()[3:]
            return 3600 * int(hours or 0) + 60 * int(minutes) + float(seconds.replace(",", "."))
        if 0 <= (value := float(text.replace(",", "."))) < 1e9:
            return value
    except ValueError:
        pass
    raise ValueError(f"its {name} is '{text[:40]}', not a number of seconds or a time like 0:01:02.5")
