"""Kaldi data folders: `wav.scp`, and `segments`, `text` and `utt2spk` where they exist."""

import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from dalsegno.data.clips import Clip, Problem, ScanResult
from dalsegno.data.lists import fields
from dalsegno.data.lists.audio_paths import AudioPathResolver
from dalsegno.errors import format_list

MEMBERS = ("wav.scp", "segments", "text", "utt2spk")
_IN_ARCHIVE = re.compile(r"\.ark:\d+$")


class _Table:
    """A Kaldi table: each line's first word, which is its key, with the rest of the line and the line's number."""

    def __init__(self, path: Path, text: str, result: ScanResult) -> None:
        self.rows: dict[str, int] = {}
        self.lines: list[int] = []
        self.values: list[str] = []
        for number, key, value in _split_lines(text):
            if key in self.rows:
                result.problems.append(_repeated_key(path, number, key, self.lines[self.rows[key]]))
            else:
                self.rows[key] = len(self.lines)
                self.lines.append(number)
                self.values.append(value)


def read(scp: Path, read_text: Callable[[Path], str]) -> ScanResult:
    """Read a Kaldi data folder. An entry that is a command is reported, and never run."""
    result = ScanResult("Kaldi")
    recordings = utterances = _Table(scp, read_text(scp), result)
    source = scp
    if scp.with_name("segments").is_file():
        source = scp.with_name("segments")
        utterances = _Table(source, read_text(source), result)
    texts, orphans = _read_column(scp.with_name("text"), read_text, utterances, result)
    speakers, _ = _read_column(scp.with_name("utt2spk"), read_text, utterances, result)
    speakers = [speaker and sys.intern(speaker) for speaker in speakers]
    names = [entry for entry in recordings.values if entry and "\0" not in entry and not _is_command(entry)]
    resolver = AudioPathResolver(scp, names, [None] * len(names))
    paths: list[Path | None] = [None] * len(recordings.values)
    for name, row in utterances.rows.items():
        line, key, start, end = utterances.lines[row], name, 0.0, None
        try:
            if utterances is not recordings:
                key, start, end = _parse_segment(utterances.values[row])
            index = recordings.rows.get(key)
            if index is None or not (entry := recordings.values[index]) or "\0" in entry:
                raise ValueError(f"{scp.name} has no path for '{key}'")
        except ValueError as error:
            result.problems.append(fields.malformed_row(source, line, str(error), "Correct the line, or remove it"))
            continue
        is_command = _is_command(entry)
        path = paths[index] = paths[index] or (scp.parent / key if is_command else resolver.find(entry, None))
        clip = Clip(path=path, text=texts[row], speaker=speakers[row], start=start, end=end, source=source, line=line)
        result.clips.append(clip)
        if is_command:
            cause = (
                f"its entry is a command or an archive, which is never run or opened: {' '.join(entry.split())[:100]}"
            )
            remedy = "Convert the audio once, and put the file's path in its place"
            result.problems.append(Problem(path, "command", "error", cause, remedy, scp, recordings.lines[index], clip))
    resolver.report(result)
    if orphans:
        result.notes.append(
            f"{len(orphans):,} transcripts have no audio in {source.name}: {format_list(orphans, limit=3)}."
        )
    return result


def _read_column(
    path: Path, read_text: Callable[[Path], str], utterances: _Table, result: ScanResult
) -> tuple[list[str | None], list[str]]:
    """A table's value for each utterance, and those of its keys that are no utterance."""
    values: list[str | None] = [None] * len(utterances.lines)
    lines, orphans = [0] * len(values), []
    for number, key, value in _split_lines(read_text(path) if path.is_file() else ""):
        row = utterances.rows.get(key)
        if row is None:
            orphans.append(key)
        elif lines[row]:
            result.problems.append(_repeated_key(path, number, key, lines[row]))
        else:
            values[row], lines[row] = value or None, number
    return values, sorted(orphans)


def _parse_segment(value: str) -> tuple[str, float, float | None]:
    recording, *times = value.split() or [""]
    if len(times) not in (2, 3):
        raise ValueError("it is not 'utterance recording start end'")
    return recording, *fields.parse_time_range({"start": times[0], "end": times[1]})


def _is_command(entry: str) -> bool:
    return entry.endswith("|") or entry == "-" or (".ark:" in entry and _IN_ARCHIVE.search(entry) is not None)


def _split_lines(text: str) -> Iterator[tuple[int, str, str]]:
    for number, line in enumerate(fields.iter_lines(text), 1):
        if words := line.split(maxsplit=1):
            yield number, words[0], words[1].strip() if len(words) > 1 else ""


def _repeated_key(path: Path, line: int, key: str, first_line: int) -> Problem:
    return fields.malformed_row(path, line, f"'{key}' is also on line {first_line}", "Remove one of the two")
