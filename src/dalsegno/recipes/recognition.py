"""How much of some speech a recogniser gets wrong."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable, Sequence

import numpy as np
from torch import Tensor

from dalsegno import progress
from dalsegno.audio import decoding
from dalsegno.data.preparing import transcribing
from dalsegno.errors import DataError
from dalsegno.text import Frontend, characters, english, numerals

DEFAULT_MODEL = "openai/whisper-base"
_BATCH = 8


@dataclasses.dataclass(frozen=True)
class Errors:
    """Edits that turn what was meant into what was heard. In Mandarin a word is a syllable, without its tone."""

    words: int = 0
    substituted: int = 0
    deleted: int = 0
    inserted: int = 0

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(*(a + b for a, b in zip(dataclasses.astuple(self), dataclasses.astuple(other), strict=True)))

    @property
    def rate(self) -> float:
        """The word error: 0 is perfect, and insertions can take it past 1."""
        return (self.substituted + self.deleted + self.inserted) / max(self.words, 1)


class Recogniser:
    """Whisper, by its name on Hugging Face or from a folder. It needs the `transcribe` extra."""

    def __init__(self, language: str, model: str = DEFAULT_MODEL) -> None:
        self.language = language
        self._whisper = transcribing.Whisper(model, language)

    def transcribe(self, waves: Sequence[Tensor], sample_rate: int) -> list[str]:
        """The text of each mono wave. One of over 30 seconds is heard in equal parts."""
        parts = []
        for number, wave in enumerate(waves):
            samples = decoding.resample(wave.detach().float().cpu().numpy(), sample_rate, transcribing.RATE)
            count = max(-(-len(samples) // (transcribing.MAX_SECONDS * transcribing.RATE)), 1)
            parts += [(number, part) for part in np.array_split(samples, count)]
        texts = [""] * len(waves)
        starts = range(0, len(parts), _BATCH)
        for start in progress.counted(starts, len(starts), "Recognising") if len(starts) > 1 else starts:
            numbers, batch = zip(*parts[start : start + _BATCH], strict=True)
            for number, text in zip(numbers, self._whisper.hear(batch), strict=True):
                texts[number] = f"{texts[number]} {text}".strip()
        return texts

    def errors(self, waves: Sequence[Tensor], sample_rate: int, texts: Iterable[str]) -> Errors:
        """Over all the waves, against what each should say."""
        pairs = zip(texts, self.transcribe(waves, sample_rate), strict=True)
        return sum((compare(meant, heard, self.language) for meant, heard in pairs), Errors())


def compare(meant: str, heard: str, language: str) -> Errors:
    """Case, punctuation and the way of writing numbers do not count.

    A recogniser writes "five two" as "5, 2", "5-2" or "52", so its digits count as a number or one by one,
    whichever fits better.
    """
    heard = re.sub("[{}]", " ", characters.folded(heard))
    digits = numerals.digits if language == "zh" else english.digits
    one_by_one = re.sub(r"\d+", lambda match: f" {digits(match[0])} ", heard)
    reference, found = _words(meant, language), [_words(one_by_one, language)]
    with contextlib.suppress(DataError):  # What it wrote may look like mistyped pinyin.
        found.append(_words(heard, language))
    return min((_edits(reference, each) for each in reversed(found)), key=lambda errors: errors.rate)


def _words(text: str, language: str) -> list[str]:
    reading = Frontend(language, sandhi=False)(text)
    said = reading.pronunciation if language == "zh" else characters.unaccented(reading.normalized)
    return re.findall(r"[^\W\d_]+", said.lower().replace("'", ""))


def _edits(meant: Sequence[str], heard: Sequence[str]) -> Errors:
    # Each cell is the edits in all, then those substituted, deleted and inserted.
    row = [(count, 0, 0, count) for count in range(len(heard) + 1)]
    for count, word in enumerate(meant, 1):
        above, row = row, [(count, 0, count, 0)]
        for place, other in enumerate(heard):
            corner, up, left, differs = above[place], above[place + 1], row[place], word != other
            row.append(
                min(
                    (corner[0] + differs, corner[1] + differs, corner[2], corner[3]),
                    (up[0] + 1, up[1], up[2] + 1, up[3]),
                    (left[0] + 1, left[1], left[2], left[3] + 1),
                )
            )
    return Errors(len(meant), *row[-1][1:])
