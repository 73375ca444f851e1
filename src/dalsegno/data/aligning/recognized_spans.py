"""What a recogniser hears in a long recording, and how far a stretch of that is from a text.

The recording is heard in parts, and each part's result is cached, so a kill or a corrected text costs little.
"""

import abc
import difflib
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from dalsegno import progress
from dalsegno.audio import decoding
from dalsegno.audio.decoding import Samples
from dalsegno.data import recognition
from dalsegno.data.aligning.pauses import Gap, Pauses
from dalsegno.data.aligning.transcript import UNSPACED, make_speller
from dalsegno.data.features import FeatureCache
from dalsegno.data.recognition import RATE, CtcRecognizer, Whisper
from dalsegno.text.characters import strip_accents

_PART_FRAMES, _CONTEXT_FRAMES = 3000, 50
_TOP_TOKENS = 8  # Of each frame, so that memory does not depend on the size of the vocabulary.
_FLOOR = -14.0  # The least log-probability of a token, relative to the frame's best.
_WINDOW_SECONDS = 0.5
# In nats. A CTC model often respells a word, and seldom makes one up or misses it.
_MAX_LOSS, _MAX_LOSS_AT_WORD = 24.0, 6.0
_WORD_MARGIN_FRAMES = 8
_PHRASE_PAUSE = 0.25
_PHRASE_BATCH = 8
_UNKNOWN_LETTERS = "????"


class RecognizedSpans(abc.ABC):
    """A recording as a row of spans, which are words or phrases. A clip can only begin and end between two.

    Attributes:
        texts: Of each span, as the recogniser wrote it.
        letters: Of all spans, as `spell` gives them.
        offsets: Where each span starts in `letters`, and then their number.
        gaps: The one before each span, and then the one after the last.
        pauses: The length of each gap's pause.
    """

    def __init__(
        self, texts: Sequence[str], spelled: Sequence[str], gaps: Sequence[Gap], spell: Callable[[str], str]
    ) -> None:
        self.texts, self.gaps, self.spell = texts, gaps, spell
        self.letters = "".join(spelled)
        self.offsets = np.cumsum([0, *map(len, spelled)])
        self.pauses = np.array([gap.pause for gap in gaps])

    @abc.abstractmethod
    def mismatch(self, letters: str, first: int, stop: int) -> float:
        """How far spans `first:stop` are from the letters, where they differ most. Up to 1 counts as the same words."""


class CtcSpans(RecognizedSpans):
    """The words that a CTC model hears, with the likeliest tokens of every frame."""

    def __init__(
        self, model: CtcRecognizer, language: str, blocks: Iterable[Samples], pauses: Pauses, cache: Path
    ) -> None:
        self._model = model
        self._tokens, self._scores = self._recognize(blocks, pauses.seconds, cache)
        self._frames, texts = self._greedy_words()
        times = [-10.0, *(self._frames.ravel() * model.frame_seconds).tolist(), pauses.seconds + 10]
        gaps = list(map(pauses.gap_between, times[::2], times[1::2]))
        spell = make_speller(language, by_sound=False)

        def spell_as_model(text: str) -> str:
            return "".join(each if each in model.vocabulary else strip_accents(each) for each in spell(text))

        super().__init__(texts, [text.replace("'", "") for text in texts], gaps, spell_as_model)

    def mismatch(self, letters: str, first: int, stop: int) -> float:
        """By the log-probability that forcing the letters on the frames loses, against the model's own reading."""
        if letters == self.letters[self.offsets[first] : self.offsets[stop]]:
            return 0
        step = self._model.frame_seconds
        frames = slice(int(self.gaps[first].start / step), math.ceil(self.gaps[stop].end / step))
        # A letter that the model lacks, such as a digit, is in no frame.
        tokens = np.array([self._model.vocabulary.get(letter, -1) for letter in letters])
        states = np.insert(tokens, np.arange(len(tokens) + 1), self._model.blank)
        kinds, columns = np.unique(states, return_inverse=True)
        found = self._tokens[frames, :, None] == kinds
        scores = np.where(found, self._scores[frames, :, None].astype(np.float32), _FLOOR).max(1)
        losses = -best_path_scores(scores[:, columns], states)
        worst = np.convolve(losses, np.ones(round(_WINDOW_SECONDS / step))).max() / _MAX_LOSS
        for start, end in self._find_added_or_missing_words(letters, first, stop):
            near = slice(max(start - _WORD_MARGIN_FRAMES - frames.start, 0), end + _WORD_MARGIN_FRAMES - frames.start)
            worst = max(worst, losses[near].sum() / _MAX_LOSS_AT_WORD)
        return float(worst)

    def _find_added_or_missing_words(self, letters: str, first: int, stop: int) -> Iterator[tuple[int, int]]:
        """The frames of each heard word that the letters lack, and of each gap in which they have a few more.

        A short word costs too little to be noticed otherwise. It is known by three matching letters on either side.
        """
        written, heard = f"   {letters}   ", f"   {self.letters[self.offsets[first] : self.offsets[stop]]}   "
        places = (self.offsets[first : stop + 1] - self.offsets[first] + 3).tolist()
        edges = [0, *self._frames[first:stop].ravel().tolist(), len(self._tokens)]  # Of gaps and words in turn.
        for number, place in enumerate(places):
            before, after = heard[place - 3 : place], heard[place : place + 3]
            if before + after not in written and re.search(f"{re.escape(before)}.{{1,3}}{re.escape(after)}", written):
                yield edges[2 * number], edges[2 * number + 1]
            if number + 1 < len(places):
                end = places[number + 1]
                if heard[place - 3 : end + 3] not in written and before + heard[end : end + 3] in written:
                    yield edges[2 * number + 1], edges[2 * number + 2]

    def _recognize(
        self, blocks: Iterable[Samples], seconds: float, cache: Path
    ) -> tuple[NDArray[np.int32], NDArray[np.float16]]:
        """Each frame's best tokens, and their log-probabilities relative to the very best."""
        model, hop = self._model, self._model.hop_length

        def top_tokens(wave: torch.Tensor) -> torch.Tensor:
            scores, tokens = torch.from_numpy(model.log_probs(wave.numpy())).topk(_TOP_TOKENS)
            return torch.stack([tokens, (scores - scores[:, :1]).clamp(min=_FLOOR) * 1000], 1).short()

        cached = FeatureCache(cache, top_tokens, [model.name, _TOP_TOKENS, _FLOOR])
        starts = range(0, int(seconds * RATE / hop) - 2, _PART_FRAMES)
        spans = [(max(at - _CONTEXT_FRAMES, 0) * hop, (at + _PART_FRAMES + _CONTEXT_FRAMES) * hop) for at in starts]
        waves = progress.track_progress(decoding.split_stream(blocks, spans), len(spans), "Aligning")
        parts = [
            cached(torch.from_numpy(wave)).numpy()[min(at, _CONTEXT_FRAMES) :][:_PART_FRAMES]
            for at, wave in zip(starts, waves, strict=True)
        ]
        both = np.concatenate(parts)
        self._word_ends = both[:, 0, 0] == model.vocabulary.get(" ", -1)
        # Spaces and apostrophes are not compared, so they count as blanks.
        is_letter = np.isin(both[:, 0], [number for letter, number in model.vocabulary.items() if letter not in " '"])
        return np.where(is_letter, both[:, 0], model.blank).astype(np.int32), (both[:, 1] / 1000).astype(np.float16)

    def _greedy_words(self) -> tuple[NDArray[np.int64], list[str]]:
        """The first frame of each word and the one after its last, and its letters."""
        letter_of = {number: letter for letter, number in self._model.vocabulary.items()}
        best, unspaced = self._tokens[:, 0], re.compile(f"[{UNSPACED}]")
        frames: list[list[int]] = []
        texts: list[str] = []
        for frame in np.flatnonzero(best != self._model.blank).tolist():
            letter, last = letter_of[best[frame]], frames[-1][1] if frames else -100
            if frame == last and best[frame - 1] == best[frame]:
                frames[-1][1] += 1
            elif frame - last > 20 or self._word_ends[last:frame].any() or unspaced.match(letter):
                frames.append([frame, frame + 1])
                texts.append(letter)
            else:
                frames[-1][1] = frame + 1
                texts[-1] += letter
        return np.array(frames, np.int64), texts


class WhisperSpans(RecognizedSpans):
    """The phrases between a recording's pauses, each transcribed alone, since Whisper's own times are too rough."""

    def __init__(self, model: Whisper, language: str, blocks: Iterable[Samples], pauses: Pauses, cache: Path) -> None:
        is_long = pauses.stops - pauses.starts >= _PHRASE_PAUSE
        gaps = [pauses.gap_at(number) for number in is_long.nonzero()[0].tolist()]
        # A click or a breath is part of the pause around it: heard alone, it would be given words.
        merged = gaps[:1]
        for gap in gaps[1:]:
            before = merged[-1]
            sound = gap.end - before.start - min(pauses.margin, before.pause / 2) - min(pauses.margin, gap.pause / 2)
            if sound < 0.12:
                merged[-1] = Gap(before.end, gap.start, max(before.pause, gap.pause))
            else:
                merged.append(gap)
        spans = [
            (round(before.start * RATE), round(min(after.end, before.start + recognition.MAX_SECONDS) * RATE))
            for before, after in itertools.pairwise(merged)
        ]
        waves = progress.track_progress(decoding.split_stream(blocks, spans), len(spans), "Aligning")
        texts = list(_transcribe_cached(model, language, waves, cache))
        spell = make_speller(language, by_sound=True)
        # What was heard only in part, or as nothing, must match no text.
        spelled = []
        for text, (start, stop) in zip(texts, spans, strict=True):
            letters = spell(text) or _UNKNOWN_LETTERS
            if stop - start >= recognition.MAX_SECONDS * RATE - 1:
                letters += _UNKNOWN_LETTERS
            spelled.append(letters)
        super().__init__(texts, spelled, merged, spell)

    def mismatch(self, letters: str, first: int, stop: int) -> float:
        """By spelling. One letter more or less passes, or two for two others, in up to a tenth of the letters."""
        heard = self.letters[self.offsets[first] : self.offsets[stop]]
        changes = [
            (to_end - to_start, end - start)
            for kind, start, end, to_start, to_end in difflib.SequenceMatcher(None, letters, heard, False).get_opcodes()
            if kind != "equal"
        ]
        if re.search(rf"[\d{UNSPACED}\uac00-\ud7af]", "".join(set(letters) ^ set(heard))):
            return math.inf  # One of these is a whole word.
        worst = max((max(abs(one - other), max(one, other) / 2) for one, other in changes), default=0)
        return max(worst, 10 * sum(map(max, changes)) / len(letters))


def _transcribe_cached(model: Whisper, language: str, waves: Iterator[Samples], cache: Path) -> Iterator[str]:
    def transcribe(batch: list[Samples], _: torch.Tensor) -> torch.Tensor:
        texts = [" ".join(text.split()) + "\n" for text in model.transcribe_waves(batch)]
        return torch.tensor(list("".join(texts).encode()), dtype=torch.uint8)

    while batch := list(itertools.islice(waves, _PHRASE_BATCH)):
        cached = FeatureCache(cache, functools.partial(transcribe, batch), [model.name, language])
        yield from cached(torch.from_numpy(np.concatenate(batch))).numpy().tobytes().decode().split("\n")[:-1]


def best_path_scores(scores: NDArray[np.float32], states: NDArray[np.int64]) -> NDArray[np.float32]:
    """Viterbi's CTC alignment: each frame's score on the best path through `[frames, states]`.

    `states` are tokens with blanks before, between and after them. With too few frames, the scores are `-inf`.
    """
    skip = np.where(states[2:] != states[:-2], 0, -np.inf)
    options = np.full((3, len(states)), -np.inf)
    total = np.where(np.arange(len(states)) == 0, 0, -np.inf)
    steps = np.empty(scores.shape, np.int8)
    for frame, row in enumerate(scores):
        options[0], options[1, 1:], options[2, 2:] = total, total[:-1], total[:-2] + skip
        steps[frame], total = options.argmax(0), options.max(0) + row
    state = len(states) - 2 + int(total[-2:].argmax())
    if not np.isfinite(total[state]):
        return np.array([-np.inf], np.float32)
    path = np.empty(len(scores), np.float32)
    for frame in reversed(range(len(scores))):
        path[frame] = scores[frame, state]
        state -= int(steps[frame, state])
    return path
