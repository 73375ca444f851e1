"""Kaldi data folders: `wav.scp`, and `segments`, `text` and `utt2spk` where they exist."""

import re
from collections.abc import Callable
from pathlib import Path

from dalsegno.data.clips import Clip, Listing, Problem
from dalsegno.data.lists import fields
from dalsegno.data.lists.locating import Locator
from dalsegno.errors import listing

MEMBERS = ("wav.scp", "segments", "text", "utt2spk")


def read(scp: Path, read_text: Callable[[Path], str]) -> Listing:
    """An entry that is a command is reported, and never run."""
    result = Listing("Kaldi")
    recordings, segments, texts, speakers = (
        _table(path, read_text(path), result) if path.is_file() else None
        for path in (scp, *map(scp.with_name, MEMBERS[1:]))
    )
    recordings, texts, speakers = recordings or {}, texts or {}, speakers or {}
    locator = Locator(scp.parent, [(entry, None) for _, entry in recordings.values() if not _is_command(entry)])
    result.notes += locator.notes
    source = scp if segments is None else scp.with_name("segments")
    for name, (line, rest) in (recordings if segments is None else segments).items():
        recording, *times = [name] if segments is None else rest.split() or [""]
        try:
            if segments is not None and len(times) not in (2, 3):
                raise ValueError("it is not 'utterance recording start end'")
            start, end = fields.stretch(dict(zip(("start", "end"), times, strict=False)))
            if recording not in recordings or not recordings[recording][1] or "\0" in recordings[recording][1]:
                raise ValueError(f"{scp.name} has no path for '{recording}'")
        except ValueError as error:
            result.problems.append(fields.malformed(source, line, str(error), "Correct the line, or remove it"))
            continue
        scp_line, entry = recordings[recording]
        clip = Clip(
            path=scp.parent / recording if _is_command(entry) else locator.find(entry, None),
            text=texts.get(name, (0, ""))[1] or None,
            speaker=speakers.get(name, (0, ""))[1] or None,
            start=start,
            end=end,
            source=source,
            line=line,
        )
        result.clips.append(clip)
        if _is_command(entry):
            cause = (
                f"its entry is a command or an archive, which is never run or opened: {' '.join(entry.split())[:100]}"
            )
            remedy = "Convert the audio once, and put the file's path in its place"
            result.problems.append(Problem(clip.path, "command", "error", cause, remedy, scp, scp_line, clip))
    if orphans := sorted(texts.keys() - (recordings if segments is None else segments).keys()):
        result.notes.append(
            f"{len(orphans):,} transcripts have no audio in {source.name}: {listing(orphans, limit=3)}."
        )
    return result


def _is_command(entry: str) -> bool:
    return entry.endswith("|") or entry == "-" or re.search(r"\.ark:\d+$", entry) is not None


def _table(path: Path, text: str, result: Listing) -> dict[str, tuple[int, str]]:
    """Each line's first word, with its line number and the rest."""
    table: dict[str, tuple[int, str]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if words := line.split(maxsplit=1):
            if words[0] in table:
                cause = f"'{words[0]}' is also on line {table[words[0]][0]}"
                result.problems.append(fields.malformed(path, number, cause, "Remove one of the two"))
            else:
                table[words[0]] = number, "".join(words[1:]).strip()
    return table
