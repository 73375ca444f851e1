"""The problems that results show: a wrong text, no speech, and another voice."""

import dataclasses
import difflib
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from dalsegno.data.clips import Clip, Problem
from dalsegno.data.listening import speaker_outliers, transcripts
from dalsegno.data.listening.cache import RecognitionResult
from dalsegno.data.quartiles import MIN_PEERS, Quartiles
from dalsegno.errors import format_list

# A recogniser that suits a corpus badly is trusted less, but only so far: every text of a list may be wrong.
_MAX_SCORE_LIMIT = 3.0
_UNRELATED_SHARE, _SWAPPED_SHARE = 0.5, 0.7
_SWAP_CANDIDATES = 20
_OTHER_SPEAKER_NOVELTY = 0.5
# Two voices are both less periodic and less like the speaker than usual. Neither shows them by itself.
_OVERLAP_DB, _MIN_APERIODIC_DB, _DB_PER_NOVELTY = 6, 2.5, 12


@dataclasses.dataclass
class RecognizedClip:
    """A clip with its result. Where the text was edited since, nothing is known against the new one."""

    clip: Clip
    result: RecognitionResult

    @property
    def differences(self) -> list[transcripts.WordDifference]:
        """Where its present text differs from what was heard."""
        return self.result.differences if self.result.text == self.clip.text else []

    @property
    def text_score(self) -> float:
        """The score of its clearest difference."""
        return max((each.score for each in self.differences), default=0)

    @functools.cached_property
    def written_words(self) -> list[str]:
        """The letters of each word of its text."""
        return [word.letters for word in transcripts.split_words(self.clip.text or "", self.result.language)]

    @functools.cached_property
    def heard_words(self) -> list[str]:
        """The letters of each word that was heard."""
        return [word.letters for word in transcripts.split_words(self.result.heard, self.result.language)]


def check_texts(items: Sequence[RecognizedClip], notes: list[str]) -> Iterator[Problem]:
    """A warning for each clip without words, or with other words than its text. The clips are in their list's order."""
    by_model = defaultdict(list)
    for item in items:
        if not any(map(str.isalnum, item.result.heard)):
            remedy = "Listen to it, and remove it if nobody speaks"
            yield Problem.for_clip(item.clip, "no-speech", "warning", "no word is heard in it", remedy)
        elif item.clip.text:
            by_model[item.result.model, item.result.language].append(item)
    for (model, _), group in by_model.items():
        problems = list(_find_wrong_texts(group))
        if len(group) >= MIN_PEERS and 2 * len(problems) > len(group):
            notes.append(
                f"{model} hears other words than the text in most clips. "
                "Check that the list's rows are not shifted, and name the language with --language."
            )
        yield from problems


def check_voices(items: Sequence[RecognizedClip]) -> Iterator[Problem]:
    """A warning for each clip whose voice is unlike its speaker's. A speaker with few clips cannot be judged."""
    by_speaker = defaultdict(list)
    for item in items:
        by_speaker[item.clip.speaker, item.result.model, len(item.result.voice.embedding)].append(item)
    for (speaker, _, _), group in by_speaker.items():
        if len(group) < speaker_outliers.MIN_CLIPS:
            continue
        novelty = speaker_outliers.measure_novelty([item.result.voice for item in group])
        aperiodic = np.array([item.result.voice.aperiodicity for item in group])
        aperiodic -= np.median(aperiodic)
        overlap = aperiodic + _DB_PER_NOVELTY * novelty
        novelty_limit = Quartiles.of(novelty.tolist()).upper_limit(_OTHER_SPEAKER_NOVELTY)
        overlap_limit = Quartiles.of(overlap.tolist()).upper_limit(_OVERLAP_DB)
        others = f"the other clips of {speaker}" if speaker else "the other clips"
        for index, item in enumerate(group):
            if novelty[index] > novelty_limit:
                distance = f"{np.exp(novelty[index]):.1f} times the usual distance from {others}"
                cause = f"it sounds like another speaker or microphone, at {distance}"
            elif overlap[index] > overlap_limit and aperiodic[index] > _MIN_APERIODIC_DB:
                cause = f"two may speak at once: part of it is {aperiodic[index]:.0f} dB less periodic than {others}"
            else:
                continue
            remedy = "Listen to it, and remove it or name its speaker"
            yield Problem.for_clip(item.clip, "other-voice", "warning", cause, remedy)


def _find_wrong_texts(items: Sequence[RecognizedClip]) -> Iterator[Problem]:
    """A text that is wholly wrong is sought in the rows beside it, and among others that are wholly wrong."""
    limit = Quartiles.of([item.text_score for item in items]).upper_limit(0) if len(items) >= MIN_PEERS else 1
    limit = min(max(limit, 1), _MAX_SCORE_LIMIT)
    wrong = {index: _is_unrelated(item) for index, item in enumerate(items) if item.text_score >= limit}
    unrelated = [items[index] for index, is_unrelated in wrong.items() if is_unrelated][:_SWAP_CANDIDATES]
    for index, is_unrelated in wrong.items():
        item = items[index]
        if is_unrelated:
            cause = _describe_unrelated(item, [*items[max(index - 2, 0) : index + 3], *unrelated])
        else:
            cause = _describe_differences(item.differences, limit / 2)
        yield Problem.for_clip(item.clip, "wrong-text", "warning", cause, "Listen to it, and correct its text")


def _similarity(one: Sequence[str], other: Sequence[str]) -> float:
    return difflib.SequenceMatcher(None, one, other, autojunk=False).ratio()


def _is_unrelated(item: RecognizedClip) -> bool:
    """Most words differ, and not only by their spelling."""
    if _similarity(item.heard_words, item.written_words) >= _UNRELATED_SHARE:
        return False
    return _similarity("".join(item.heard_words), "".join(item.written_words)) < _UNRELATED_SHARE + 0.1


def _describe_unrelated(item: RecognizedClip, candidates: Sequence[RecognizedClip]) -> str:
    cause = f'it is heard as "{item.result.heard}"'
    owner = max(candidates, key=lambda each: _similarity(item.heard_words, each.written_words))
    if _similarity(item.heard_words, owner.written_words) < _SWAPPED_SHARE:
        return f"{cause}, which is not its text"
    name = f"line {owner.clip.line}" if owner.clip.line and owner.clip.source == item.clip.source else owner.clip.path
    return f"{cause}, which is like the text of {name}"


def _describe_differences(differences: Sequence[transcripts.WordDifference], min_score: float) -> str:
    parts = []
    for written, heard, score in differences:
        if score < min_score:
            continue
        if written and heard:
            parts.append(f'its text has "{written}" where "{heard}" is heard')
        elif written:
            parts.append(f'its text has "{written}", which is not heard')
        else:
            parts.append(f'its text lacks "{heard}"')
    return format_list(parts, limit=4, separator="; ")
