"""SubRip (.srt) and WebVTT (.vtt) files, reduced to what is spoken and when."""

import html
import re
from pathlib import Path
from typing import NamedTuple

from dalsegno import files
from dalsegno.errors import DataError

SUFFIXES = (".srt", ".vtt")
_MAX_BYTES = 2**25
_WIDE = "[\u3001-\u30ff\u3400-\u9fff\uff01-\uff1f]"  # Chinese and Japanese, with their punctuation.
_TIME = r"(?:(\d{1,4}):)?(\d{1,2}):(\d{1,2})(?:[.,:](\d{1,9}))?"
_TIMING = re.compile(rf"\s*{_TIME}\s*(?:-{{1,3}}>|[–—]>|→)\s*{_TIME}(?![\d:])")
_MARKUP = re.compile(r"<rt>[^<]*|</?[A-Za-z\d][^<>]*>|\{\\[^{}]*\}")
# Sounds in brackets, notes of music, and the dash, the arrows or the capitals that show who speaks.
_NOT_SPOKEN = re.compile(
    r"\[[^\[\]]*\]|【[^【】]*】|\([A-Z ]+\)|^ *[(（][^()（）]*[)）] *$|[♪♫]|^ *(?:[-–—]|>>+)? *[A-Z][A-Z .]+:(?= |$)"
    r"|^ *(?:[-–—](?!\d)|>>+)",
    re.MULTILINE,
)


class Cue(NamedTuple):
    """One subtitle: its times in seconds, and its words without markup."""

    start: float
    end: float
    text: str


def read(path: Path) -> list[Cue]:
    """The cues that have words, in the order of time. Raises `DataError` with the line of a faulty time."""
    lines = files.read_text(path, max_bytes=_MAX_BYTES, error=DataError).lstrip("\ufeff").split("\n")
    if not any(map(str.strip, lines[1::2])):  # Line ends that were converted twice.
        lines = lines[::2]
    timings = []
    for index, line in enumerate(lines):
        if match := _TIMING.match(line):
            timings.append((index, _seconds(*match.groups()[:4]), _seconds(*match.groups()[4:])))
        elif "-->" in line and re.search(r"\d:\d", line):
            raise DataError(f"{path}: line {index + 1} has no times like 00:01:02,500 --> 00:01:04,000. Correct it.")
    if not timings:
        raise DataError(f"{path}: it has no line of times like 00:01:02,500 --> 00:01:04,000. Save it as SRT or VTT.")
    # YouTube's automatic captions time each word, and begin each cue with the last line of the one before.
    rolling = any(re.search(r"<\d\d:\d\d[\d:.]*><c>", line) for line in lines)
    cues, last_line = [], None
    for (index, start, end), following in zip(timings, [*(each[0] for each in timings[1:]), None], strict=True):
        shown = _cue_lines(lines[index + 1 : following], is_last=following is None)
        new = shown[1:] if rolling and shown[:1] == [last_line] else shown
        last_line = shown[-1] if shown else last_line
        text = join_lines(_NOT_SPOKEN.sub(" ", "\n".join(new)))
        if any(map(str.isalnum, text)):
            cues.append(Cue(start, max(start, end), text))
    return sorted(cues, key=lambda cue: cue.start)


def join_lines(text: str) -> str:
    """The text on one line. Lines of Chinese or Japanese are joined without a space."""
    return " ".join(re.sub(rf"(?<={_WIDE})\n+(?={_WIDE})", "", text).split())


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return int(hours or 0) * 3600 + int(minutes) * 60 + float(f"{seconds}.{fraction or 0}")


def _cue_lines(lines: list[str], *, is_last: bool) -> list[str]:
    """The text among the lines between two timings, which may also hold comments and the next cue's name."""
    # The line before a timing is that cue's name if a blank line sets it off, or else if it is a number.
    if lines and not is_last:
        is_set_off = len(lines) > 1 and not lines[-2].strip()
        lines = lines[:-1] if is_set_off or lines[-1].strip().isdecimal() else lines
    first, *others = "\n".join(lines).split("\n\n")
    blocks = [first, *(block for block in others if not re.match(r"\s*(NOTE|STYLE|REGION)\b", block))]
    plain = html.unescape(_MARKUP.sub("", re.sub(r"(?i)<br ?/?>|\\N", "\n", "\n".join(blocks))))
    return [" ".join(line.split()) for line in plain.split("\n") if line.strip()]
