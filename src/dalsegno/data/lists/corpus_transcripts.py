"""The files in which published corpora keep their transcripts. Each parser gives every recording's name and label."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno import files
from dalsegno.data.clips import Problem
from dalsegno.data.lists import delimited, fields, jsonlines
from dalsegno.data.lists.audio_paths import is_audio_name
from dalsegno.errors import DataError

_HANZI = "[\u3400-\u9fff]"
_PINYIN = re.compile(r"[a-zü]+[1-5]")
_PAUSE_MARK = re.compile(r"#[1-4](?!\d)")
_ESD_EMOTION = re.compile(r"\t\s*\w+$|\s*(Neutral|Angry|Happy|Sad|Surprise)$|\s(中立|生气|快乐|伤心|惊喜)$")


class Label(NamedTuple):
    """What a corpus says about one recording, and on which line."""

    line: int
    text: str | None
    phonemes: str | None = None
    speaker: str | None = None
    language: str | None = None
    split: Any = None


Labels = Iterator[tuple[str, Label] | Problem]


def name_and_text(path: Path, text: str) -> Labels:
    """`NAME text`, as in LibriSpeech, MLS and AISHELL-1."""
    for line, name, rest in _split_lines(text):
        yield name, Label(line, _join_words(rest))


def libritts(path: Path, text: str) -> Labels:
    """`NAME original normalized`, between tabs."""
    for line, name, rest in _split_lines(text):
        yield name, Label(line, _join_words(rest.rpartition("\t")[2]))


def festvox(path: Path, text: str) -> Labels:
    """`( NAME "text" )`, as in CMU Arctic."""
    for number, line in enumerate(fields.iter_lines(text), 1):
        if match := re.match(r'\s*\(\s*([^\s"]+)\s*"(.*)"', line):
            yield match[1], Label(number, _join_words(match[2].replace('\\"', '"')))


def esd(path: Path, text: str) -> Labels:
    """`NAME text emotion`, between tabs. A few of the published lines lack a tab, or have one too many."""
    for line, name, rest in _split_lines(text):
        yield name, Label(line, _join_words(_ESD_EMOTION.sub("", " ".join(re.split(" +", rest)))))


def timit(path: Path, text: str) -> Labels:
    """The first sample, the last one, and the text."""
    yield path.stem, Label(1, _join_words(re.sub(r"^\s*\d+\s+\d+\s", "", text)))


def baker(path: Path, text: str) -> Labels:
    """`NAME text` with pause marks, and below it a line of pinyin."""
    name, label = "", Label(0, None)
    for line, first, rest in _split_lines(text):
        if first.isdecimal():
            if name:
                yield name, label
            name, label = first, Label(line, _join_words(remove_pause_marks(rest)))
        else:
            label = label._replace(phonemes=" ".join([first, *rest.split()]))
    if name:
        yield name, label


def aishell3(path: Path, text: str) -> Labels:
    """`NAME.wav`, and each character with its pinyin."""
    for line, name, rest in _split_lines(text):
        words = rest.split()
        pinyin = " ".join(word for word in words if _PINYIN.fullmatch(word))
        characters = _join_words(" ".join(word for word in words if not _PINYIN.fullmatch(word)))
        yield _stem(name), Label(line, characters, pinyin or None)


def thchs30(path: Path, text: str) -> Labels:
    """A line each of words, pinyin and phones. In a split's folder it may be only the path of that file in `data`."""
    if text.strip() == f"../data/{path.name}":
        text = files.read_text(path.parent.parent / "data" / path.name, max_bytes=2**22, error=DataError)
    words, pinyin, *_ = [*text.replace(" l =", "").strip().split("\n"), ""]
    yield path.name.partition(".")[0], Label(1, _join_words(words), _join_words(pinyin))


def magicdata(path: Path, text: str) -> Labels:
    """`NAME.wav speaker text` below a header, with marks for fillers and noises."""
    for line, name, rest in _split_lines(text):
        if name != "UtteranceID":
            yield _stem(name), Label(line, _join_words(re.sub(r"^\S+|\[(FIL|SPK)\]", "", rest)))


def primewords(path: Path, text: str) -> Labels:
    """A JSON array, whose items are numbered as if they were lines."""
    try:
        for number, row in enumerate(json.loads(text), 1):
            yield _stem(row["file"]), Label(number, _join_words(row["text"]), speaker=str(row["user_id"]))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(f"{path}: it is not the published JSON array ({error!r}). Download it again.") from error


def wenetspeech4tts(path: Path, text: str) -> Labels:
    """`NAME text`, and below it the words' times."""
    yield from name_and_text(path, text.strip().partition("\n")[0])


def hifi_tts(path: Path, text: str) -> Labels:
    """JSON Lines, in a file whose name ends with its split. A recording is known by its book and its name."""
    split = fields.SPLITS.get(path.stem.rpartition("_")[2])
    entries = jsonlines.parse(path, text)
    yield from entries.scan.problems
    for name, label in _list_labels(entries):
        yield "/".join(name.split("/")[-2:]), label._replace(split=split)


def list_in_columns(path: Path, text: str) -> Labels:
    """LJ Speech's `metadata.csv`, or Common Voice's lists, which are named after their splits."""
    split = fields.SPLITS.get(path.stem)
    entries = delimited.parse(path, text, None)
    yield from entries.scan.problems
    for name, label in _list_labels(entries):
        *folders, stem = name.split("/")
        if not folders or folders[-1] in ("wavs", "clips"):
            yield stem, label._replace(split=label.split or split)


def has_pause_marks(text: str) -> bool:
    """Whether Chinese text has the marks `#1` to `#4`, with which Baker and others show its prosody."""
    return "#" in text and re.search(f"{_HANZI}{_PAUSE_MARK.pattern}", text) is not None


def remove_pause_marks(text: str) -> str:
    """The text without them. Its punctuation stays, and shows the longer pauses."""
    return re.sub(rf"(?<=[A-Za-z]){_PAUSE_MARK.pattern}(?=[A-Za-z])|({_PAUSE_MARK.pattern})", _space_or_nothing, text)


def _space_or_nothing(mark: re.Match[str]) -> str:
    return "" if mark[1] else " "


def _list_labels(entries: fields.ListEntries) -> Iterator[tuple[str, Label]]:
    if any(others and ("start" in others) for others in entries.others):
        raise DataError(f"{entries.source}: it cuts recordings into stretches. Name that list in place of the folder.")
    columns = entries.names, entries.lines, entries.texts, entries.speakers, entries.others
    for name, line, text, speaker, others in zip(*columns, strict=True):
        phonemes, language, split = map((others or {}).get, ("phonemes", "language", "split"))
        yield _stem(name.replace("\\", "/")), Label(line, text, phonemes, speaker, language, split)


def _split_lines(text: str) -> Iterator[tuple[int, str, str]]:
    """Each line's number, first word and rest."""
    for number, line in enumerate(fields.iter_lines(text), 1):
        if words := line.lstrip("\ufeff").split(maxsplit=1):
            yield number, words[0], "".join(words[1:]).strip()


def _stem(name: str) -> str:
    return os.path.splitext(name)[0] if is_audio_name(name) else name


def _join_words(text: str) -> str | None:
    """Text with single spaces, and none between Chinese characters, where corpora put them to mark words."""
    text = " ".join(text.split())
    return (text if text.isascii() else re.sub(f"(?<={_HANZI}) (?={_HANZI})", "", text)) or None
