"""Cutting a recording into the sentences of its text, from what a recogniser heard.

Runs of letters that were written and heard alike say roughly where each sentence is. There it is fitted to the heard
words, and it is kept only if it has a pause at both ends and the recogniser finds no wrong word in it. One that fails,
or is too long, is tried again in parts.
"""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dalsegno.data.aligning import matching
from dalsegno.data.aligning.transcript import UNSPACED, Break, Transcript

if TYPE_CHECKING:
    from dalsegno.data.aligning.recognized_spans import RecognizedSpans

# In letters.
_ANCHOR, _UNSPACED_ANCHOR = 8, 3
_MAX_FITTED = 700
_SLACK = 80
_MAX_WINDOW = 2000

_MAX_JOINED = 4
_MIN_FRAGMENT_WORDS = 3
_CLEAR_PAUSE = 0.25


class TimedText(NamedTuple):
    """Seconds of a recording, with their words."""

    start: float
    end: float
    text: str


class SentenceAlignment(NamedTuple):
    """The `clips` of a recording, the speech that no text matched, and the text that no speech did.

    Each is in order. Unmatched text has no length, and starts where the clip before it ends.
    """

    clips: list[TimedText]
    unmatched_speech: list[TimedText]
    unmatched_text: list[TimedText]


class _Match(NamedTuple):
    """Words `first:stop` of the text, fitted to the heard spans `first_span:stop_span`."""

    first: int
    stop: int
    first_span: int
    stop_span: int
    letters: str
    edits: int


def align_sentences(transcript: Transcript, heard: "RecognizedSpans", max_seconds: float) -> SentenceAlignment:
    """Find the text's sentences among what was heard."""
    taken, matches = np.zeros(len(heard.texts), bool), []
    found = _SentenceMatcher(transcript, heard, max_seconds).match_all() if heard.letters else []
    # A sentence that was skipped may fit part of a similar one. The fuller and closer match wins.
    for match in sorted(found, key=lambda match: 2 * match.edits - len(match.letters)):
        if not taken[match.first_span : match.stop_span].any():
            taken[match.first_span : match.stop_span] = True
            matches.append(match)
    matches.sort()
    gaps = heard.gaps
    clips = [
        TimedText(gaps[each.first_span].start, gaps[each.stop_span].end, transcript.text(each.first, each.stop))
        for each in matches
    ]
    speech = [
        TimedText(gaps[first].start, gaps[stop].end, " ".join(heard.texts[first:stop]))
        for first, stop in np.flatnonzero(np.diff(~taken, prepend=False, append=False)).reshape(-1, 2)
    ]
    stops = [0, *(match.stop for match in matches)]
    firsts = [*(match.first for match in matches), len(transcript.words)]
    text = [
        TimedText(time, time, transcript.text(stop, first))
        for stop, first, time in zip(stops, firsts, [0, *(clip.end for clip in clips)], strict=True)
        if stop < first
    ]
    return SentenceAlignment(sorted(clips), speech, text)


class _SentenceMatcher:
    """The search for each sentence of a text among the heard spans."""

    def __init__(self, transcript: Transcript, heard: "RecognizedSpans", max_seconds: float) -> None:
        self._transcript, self._heard, self._max_seconds = transcript, heard, max_seconds
        spelled = list(map(functools.cache(heard.spell), (word.strip() for word in transcript.words)))
        self._offsets = np.cumsum([0, *map(len, spelled)])
        self._anchor = _UNSPACED_ANCHOR if re.search(f"[{UNSPACED}\uac00-\ud7af]{{9}}", heard.letters) else _ANCHOR
        self._written_at, self._heard_at = matching.find_anchors("".join(spelled), heard.letters, self._anchor)
        self._pauses = self._estimate_pauses()
        self._mismatch = functools.lru_cache(16)(heard.mismatch)

    def match_all(self) -> Iterator[_Match]:
        """Yield every match that passes. Two of them may claim the same speech."""
        stops = (np.flatnonzero(self._transcript.breaks == Break.SENTENCE) + 1).tolist()
        first = 0
        for number, stop in enumerate(stops):
            if stop <= first:
                continue
            match = self._fit(first, stop)
            if not self._has_same_words(match):
                match = self._fit_with_following(first, stops[number : number + _MAX_JOINED]) or match
                stop = match.stop if match else stop
            # With no pause after it, a sentence is taken together with the next.
            if match and stop < stops[-1] and not self._heard.pauses[match.stop_span] and self._has_same_words(match):
                continue
            yield from self._match_or_split(first, stop, match)
            first = stop

    def _fit_with_following(self, first: int, stops: list[int]) -> _Match | None:
        """The match of several sentences that each fail alone, as they do when they were heard as one phrase."""
        for start, stop in itertools.pairwise(stops):
            if self._has_same_words(self._fit(start, stop)):
                break
            if self._has_same_words(match := self._fit(first, stop)):
                return match
        return None

    def _match_or_split(self, first: int, stop: int, match: _Match | None) -> Iterator[_Match]:
        pending = [(first, stop, match)]
        while pending:
            first, stop, match = pending.pop()
            too_long = self._offsets[stop] - self._offsets[first] > _MAX_FITTED
            if match:
                before, after = self._heard.gaps[match.first_span], self._heard.gaps[match.stop_span]
                too_long = after.end - before.start > self._max_seconds
                if not too_long and before.pause and after.pause and self._has_same_words(match):
                    breaks = self._transcript.breaks
                    is_sentence = breaks[first - 1] == breaks[stop - 1] == Break.SENTENCE
                    if is_sentence or stop - first >= _MIN_FRAGMENT_WORDS:
                        yield match
                    continue
            if cut := self._choose_cut(first, stop, anywhere=bool(too_long)):
                pending += [(cut, stop, self._fit(cut, stop)), (first, cut, self._fit(first, cut))]

    def _has_same_words(self, match: _Match | None) -> bool:
        if not match or match.edits > 0.4 * len(match.letters):
            return False
        return self._mismatch(match.letters, match.first_span, match.stop_span) <= 1

    def _choose_cut(self, first: int, stop: int, *, anywhere: bool) -> int | None:
        """The word to start the second part with: after punctuation, at a pause and near the middle, if it can be."""
        breaks, pauses = self._transcript.breaks[first : stop - 1], self._pauses[first + 1 : stop]
        if not len(breaks):
            return None
        from_middle = np.abs(2 * np.arange(1, stop - first) / (stop - first) - 1)
        scores = (pauses > 0) * (2 + breaks / 2) + breaks / 4 + 2 * np.minimum(pauses, 0.5) - 1.5 * from_middle**2
        if not anywhere:
            scores[(breaks == Break.NONE) & (pauses < _CLEAR_PAUSE)] = -np.inf
        elif len(breaks) > 2000:
            scores[from_middle > 0.8] = -np.inf  # Or else text without punctuation could take quadratic time.
        return first + 1 + int(scores.argmax()) if np.isfinite(scores.max()) else None

    def _estimate_pauses(self) -> np.ndarray:
        """The pause before each word, as far as the nearest anchor on either side tells."""
        pauses = np.zeros(len(self._offsets))
        if len(self._written_at):
            by_letter = np.zeros(len(self._heard.letters) + 1)
            by_letter[self._heard.offsets] = self._heard.pauses
            after = np.searchsorted(self._written_at, self._offsets)
            before = np.searchsorted(self._written_at, self._offsets - self._anchor, "right") - 1
            for anchor in (before.clip(0), after.clip(max=len(self._written_at) - 1)):
                distance = self._offsets - self._written_at[anchor]
                places = (self._heard_at[anchor] + distance).clip(0, len(by_letter) - 1)
                pauses = np.maximum(pauses, by_letter[places] * (np.abs(distance) < 3 * self._anchor))
        return pauses

    def _fit(self, first: int, stop: int) -> _Match | None:
        """The heard spans that are most like words `first:stop`, near where the anchors put them."""
        start, end = int(self._offsets[first]), int(self._offsets[stop])
        if end - start > _MAX_FITTED or not (windows := self._windows(start, end)):
            return None
        if not (letters := self._heard.spell(self._transcript.text(first, stop))):
            return None
        fits, offsets = [], self._heard.offsets
        for expected, low, high in windows:
            lowest = max(int(np.searchsorted(offsets, low, "right")) - 1, 0)
            cuts = offsets[lowest : np.searchsorted(offsets, high) + 1]
            no_pause = 1500 * (self._heard.pauses[lowest : lowest + len(cuts)] == 0)
            distance = np.abs(cuts - expected).clip(max=499)  # Less than an edit: it only chooses among equals.
            heard = self._heard.letters[cuts[0] : cuts[-1]]
            cost, begin, finish = matching.best_fit(letters, heard, cuts - cuts[0], no_pause + distance, no_pause)
            edits = int(cost - no_pause[begin] - distance[begin] - no_pause[finish]) // 1000
            if begin < finish:
                fits.append((cost, _Match(first, stop, lowest + begin, lowest + finish, letters, edits)))
        return min(fits)[1] if fits else None

    def _windows(self, start: int, end: int) -> list[tuple[int, int, int]]:
        """Where to look for written letters `start:end` among the heard ones: the likeliest start, and the limits."""
        first, stop = np.searchsorted(self._written_at, [start, max(end - self._anchor + 1, start)])
        size, reach = len(self._heard.letters), (end - start) * 3 // 2 + _SLACK
        if first < stop:
            middle = (first + stop) // 2
            expected = int(self._heard_at[middle] - self._written_at[middle]) + start
            return [(min(max(expected, 0), size), min(expected - _SLACK, size), max(expected + reach, 0))]
        if end - start > 12 * self._anchor:
            return []  # It cannot have been said with not one run of letters heard right.
        low = int(self._heard_at[first - 1]) if first else 0
        high = int(self._heard_at[first]) if first < len(self._heard_at) else size
        expected = low + start - int(self._written_at[first - 1]) if first else 0
        if high - low < _MAX_WINDOW:
            return [(expected, low - reach, high + reach)]
        return [(expected, low - reach, low + _MAX_WINDOW // 2), (high, high - _MAX_WINDOW // 2, high + reach)]
