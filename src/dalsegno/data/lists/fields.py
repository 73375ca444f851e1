"""What a list's columns can be called, and turning a row of them into a clip."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno.audio.decoding import SUFFIXES
from dalsegno.data.clips import Clip, Listing, Problem
from dalsegno.data.lists.locating import Locator
from dalsegno.errors import DataError, suggest

# For each field, the names that it goes by, the preferred one first.
_NAMES = {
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
SPLITS: dict[str, Any] = {"train": "train", "training": "train", "test": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val")
MODEL_LABELLED = "model-labelled"
AUDIO_ENDING = rf"(?i:{'|'.join(map(re.escape, sorted(SUFFIXES)))})"


class Record(NamedTuple):
    """A row's text under our field names."""

    line: int
    fields: dict[str, str]


def names_audio(cell: str) -> bool:
    """Whether a cell ends like an audio file's name."""
    return cell[cell.rfind(".") :].lower() in SUFFIXES


def assign(names: Iterable[str]) -> dict[str, str]:
    """For each field, the one of `names` that stands for it."""
    given = {re.sub(r"[\W_]", "", name.lower()): name for name in names}
    choices = {
        field: [given[alias] for alias in aliases.split() if alias in given] for field, aliases in _NAMES.items()
    }
    return {field: found[0] for field, found in choices.items() if found}


def is_known(name: str) -> bool:
    """Whether a name stands for some field."""
    return bool(assign([name]))


def split_named(folder: str) -> Any:
    """The split that a folder's name stands for, as `dev` and LibriSpeech's `dev-clean` do."""
    return SPLITS.get(re.sub(r"-(clean|other)\b.*", "", folder.lower()))


def named_columns(columns: str | Sequence[str]) -> list[str]:
    """The fields that the user has named, in order. `-` leaves a column out."""
    names = [name.strip().lower() for name in (re.split("[,|]", columns) if isinstance(columns, str) else columns)]
    for name in names:
        if name != "-" and name not in _NAMES:
            raise DataError(f"There is no column '{name}'. {suggest(name, _NAMES)} Write - for one to leave out.")
        if name != "-" and names.count(name) > 1:
            raise DataError(f"The columns name '{name}' twice. Write - for one of them.")
    if "path" not in names:
        raise DataError("One of the columns must be 'path', as in path,speaker,text.")
    return names


def malformed(source: Path, line: int, cause: str, remedy: str) -> Problem:
    """A row that gives no clip."""
    return Problem(source, "malformed", "error", cause, remedy, source, line)


def add_clips(listing: Listing, source: Path, records: Sequence[Record]) -> None:
    """Find each record's audio, and add its clip or its problem."""
    locator = Locator(
        source.parent, [(record.fields.get("path", ""), record.fields.get("speaker")) for record in records]
    )
    listing.notes += locator.notes
    for line, fields in records:
        try:
            if not fields.get("path") or "\0" in fields["path"]:
                raise ValueError("it names no audio file")
            start, end = stretch(fields)
            if (split := fields.get("split", "").lower()) and split not in SPLITS:
                raise ValueError(f"its split is '{split}', not train, val or test")
        except ValueError as error:
            listing.problems.append(malformed(source, line, str(error), "Correct the line, or remove it"))
            continue
        clip = Clip(  # A spreadsheet may have turned the speaker 7 into 7.0.
            path=locator.find(fields["path"], fields.get("speaker")),
            text=fields.get("text") or None,
            speaker=re.sub(r"^(\d+)\.0+$", r"\1", fields.get("speaker", "")) or None,
            language=fields.get("language", "").lower() or None,
            phonemes=fields.get("phonemes", "").strip("{} ") or None,
            split=SPLITS.get(split),
            model_labelled=fields.get("text_source", "").startswith(MODEL_LABELLED),
            start=start,
            end=end,
            source=source,
            line=line,
        )
        listing.clips.append(clip)


def stretch(fields: Mapping[str, str]) -> tuple[float, float | None]:
    """The start and end in seconds. A duration counts only beside a start: alone it is a rounded remark."""
    start, end = _seconds(fields, "start"), None if fields.get("end") == "-1" else _seconds(fields, "end")
    if end is None and start is not None and (duration := _seconds(fields, "duration")) is not None:
        end = start + duration
    if end is not None and end <= (start or 0):
        raise ValueError(f"it ends at {end:g} s, which is not after its start at {start or 0:g} s")
    return start or 0.0, end


def _seconds(fields: Mapping[str, str], name: str) -> float | None:
    if not (text := fields.get(name)):
        return None
    try:
        if 0 <= (value := float(text.replace(",", "."))) < 1e9:
            return value
    except ValueError:
        pass
    raise ValueError(f"its {name} is '{text[:40]}', not a number of seconds")
