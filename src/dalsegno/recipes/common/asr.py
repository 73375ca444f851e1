"""How much of some speech a recogniser gets wrong."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Iterable, Sequence

import numpy as np
from torch import Tensor

from dalsegno import progress
from dalsegno.audio import decoding
from dalsegno.data import recognition
from dalsegno.errors import DataError
from dalsegno.text import Frontend, characters, english, mandarin_numbers

DEFAULT_MODEL = "openai/whisper-base"
_BATCH_SIZE = 8


@dataclasses.dataclass(frozen=True)
class EditCounts:
    """The counts of edits from what was meant to what was heard. In Mandarin a word is a toneless syllable."""

    words: int = 0
    substituted: int = 0
    deleted: int = 0
    inserted: int = 0

    def __add__(self, other: "EditCounts") -> "EditCounts":
        return EditCounts(*(a + b for a, b in zip(dataclasses.astuple(self), dataclasses.astuple(other), strict=True)))

    @property
    def rate(self) -> float:
        """The word error: 0 is perfect, and insertions can take it past 1."""
        return (self.substituted + self.deleted + self.inserted) / max(self.words, 1)


class SpeechRecognizer:
    """A speech recognizer: Whisper, by its Hugging Face name or folder. It needs the `transcribe` extra."""

    def __init__(
        self, language: str, model: str = DEFAULT_MODEL, option: str = "--whisper", device: str = "cpu"
    ) -> None:
        self.language = language
        self._whisper = recognition.Whisper(model, language, option, device)

    def transcribe(self, waves: Sequence[Tensor], sample_rate: int) -> list[str]:
        """The text of each mono wave. One of over 30 seconds is heard in equal parts."""
        parts = []
        for number, wave in enumerate(waves):
            samples = decoding.resample(wave.detach().float().cpu().numpy(), sample_rate, recognition.RATE)
            count = max(math.ceil(len(samples) / (recognition.MAX_SECONDS * recognition.RATE)), 1)
            parts += [(number, part) for part in np.array_split(samples, count)]
        texts = [""] * len(waves)
        starts = range(0, len(parts), _BATCH_SIZE)
        progress_bar = progress.track_progress(starts, len(starts), "Recognising") if len(starts) > 1 else starts
        for start in progress_bar:
            numbers, batch = zip(*parts[start : start + _BATCH_SIZE], strict=True)
            for number, text in zip(numbers, self._whisper.transcribe_waves(batch), strict=True):
                texts[number] = f"{texts[number]} {text}".strip()
        return texts

    def errors(self, waves: Sequence[Tensor], sample_rate: int, texts: Iterable[str]) -> EditCounts:
        """The edits over all the waves, against what each should say."""
        pairs = zip(texts, self.transcribe(waves, sample_rate), strict=True)
        return sum((count_word_edits(meant, heard, self.language) for meant, heard in pairs), EditCounts())


def count_word_edits(meant: str, heard: str, language: str) -> EditCounts:
    """The edits from one text to another. Case, punctuation and the way of writing numbers do not count.

    A recogniser writes "five two" as "5, 2", "5-2" or "52", so its digits count as a number or one by one,
    whichever fits better.
    """
    heard = re.sub("[{}]", " ", characters.fold_unicode(heard))
    digits = mandarin_numbers.spell_digits if language == "zh" else english.spell_digits
    one_by_one = re.sub(r"\d+", lambda match: f" {digits(match[0])} ", heard)
    reference, found = _split_words(meant, language), [_split_words(one_by_one, language)]
    with contextlib.suppress(DataError):  # What it wrote may look like mistyped pinyin.
        found.append(_split_words(heard, language))
    return min((count_edits(reference, each) for each in reversed(found)), key=lambda errors: errors.rate)


def _split_words(text: str, language: str) -> list[str]:
    reading = Frontend(language, sandhi=False)(text)
    said = reading.pronunciation if language == "zh" else characters.strip_accents(reading.normalized)
    return re.findall(r"[^\W\d_]+", said.lower().replace("'", ""))


def count_edits(meant: Sequence[str], heard: Sequence[str]) -> EditCounts:
    """The fewest edits between two sequences of words, compared as they are."""
    # Each cell is the edits in all, then those substituted, deleted and inserted.
    row = [(count, 0, 0, count) for count in range(len(heard) + 1)]
    for count, word in enumerate(meant, 1):
        above, row = row, [(count, 0, count, 0)]
        for position, other in enumerate(heard):
            corner, up, left, differs = above[position], above[position + 1], row[position], word != other
            row.append(
                min(
                    (corner[0] + differs, corner[1] + differs, corner[2], corner[3]),
                    (up[0] + 1, up[1], up[2] + 1, up[3]),
                    (left[0] + 1, left[1], left[2], left[3] + 1),
                )
            )
    return EditCounts(len(meant), *row[-1][1:])
