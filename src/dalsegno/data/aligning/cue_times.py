"""Cutting a recording by the times of its subtitles alone, for when there is no recogniser.

Those times are seldom exact, so each is moved to the pause that it must mean. Where two pauses are as likely, or there
is none, the cues on both sides stay together.
"""

import itertools
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from dalsegno.data.aligning.pauses import Pauses
from dalsegno.data.aligning.sentences import SentenceAlignment, TimedText
from dalsegno.data.aligning.transcript import Break, Transcript, find_break
from dalsegno.data.lists.subtitles import Cue

_TOLERANCE = 0.6
_SHORTEST_PAUSE = 0.2
_MAX_PACE_RATIO = 2.0


class _CueGroup(NamedTuple):
    """Cues `first:stop`, and the numbers of the pauses before and after them, where those are known."""

    first: int
    stop: int
    before: int | None
    after: int | None


def align_cues(cues: Sequence[Cue], pauses: Pauses, max_seconds: float) -> SentenceAlignment:
    """Cut at the pauses between cues, into sentences where they fit."""

    def text_of(group: _CueGroup) -> str:
        transcript = Transcript("\n".join(cue.text for cue in cues[group.first : group.stop]))
        return transcript.text(0, len(transcript.words))

    def stretch_of(group: _CueGroup) -> TimedText | None:
        if group.before is None or group.after is None or group.before >= group.after:
            return None
        start, end = pauses.gap_at(group.before).start, pauses.gap_at(group.after).end
        return TimedText(start, end, text_of(group)) if end - start <= max_seconds else None

    def pace(clip: TimedText) -> float:
        return (sum(map(str.isalnum, clip.text)) + 3) / (clip.end - clip.start)

    def has_unspoken_cue(group: _CueGroup) -> bool:
        """Whether a cue is over much too soon for its words. Among its neighbours, that would not show."""
        longest = (TimedText(cue.start, cue.end + _TOLERANCE, cue.text) for cue in cues[group.first : group.stop])
        return max(map(pace, longest)) > usual * _MAX_PACE_RATIO

    groups: list[_CueGroup] = []
    for group in _group_cues(cues, pauses):
        if groups and groups[-1].after == group.before:
            joined = groups[-1]._replace(stop=group.stop, after=group.after)
            last = cues[group.first - 1].text.split()[-1]
            goes_on = find_break(last, cues[group.first].text) < Break.SENTENCE
            if goes_on and stretch_of(joined) and pauses.gap_at(group.before or 0).pause < 1:
                groups[-1] = joined
                continue
        groups.append(group)
    stretches = list(map(stretch_of, groups))
    usual = statistics.median([pace(clip) for clip in stretches if clip] or [0])
    clips: list[TimedText] = []
    unmatched = []
    for group, clip in zip(groups, stretches, strict=True):
        is_clear = clip and (not clips or clip.start >= clips[-1].end - 1e-6) and not has_unspoken_cue(group)
        if clip and is_clear and usual / _MAX_PACE_RATIO < pace(clip) < usual * _MAX_PACE_RATIO:
            clips.append(clip)
        else:
            unmatched.append(TimedText(cues[group.first].start, cues[group.first].start, text_of(group)))
    times = [0, *itertools.chain.from_iterable(clip[:2] for clip in clips), pauses.seconds]
    between = zip(times[::2], times[1::2], strict=True)
    return SentenceAlignment(
        clips, [TimedText(*each, "") for each in between if len(pauses.overlapping(*each)) > 1], unmatched
    )


def _group_cues(cues: Sequence[Cue], pauses: Pauses) -> list[_CueGroup]:
    """The smallest groups of cues that can be told from their neighbours."""
    groups, first, before = [], 0, _find_pause(pauses, stop=cues[0].start)
    for number, (cue, following) in enumerate(itertools.pairwise(cues), 1):
        if following.start - cue.end > 2 * _TOLERANCE:  # There may be speech between them that has no subtitle.
            after, next_before = _find_pause(pauses, start=cue.end), _find_pause(pauses, stop=following.start)
        else:
            # A cue often stays on the screen through the pause, so the start of the next says more than its end.
            after = next_before = _find_pause(pauses, stop=following.start)
            if after is None or pauses.starts[after] > cue.end + _TOLERANCE or (before or 0) >= after:
                continue
        groups.append(_CueGroup(first, number, before, after))
        first, before = number, next_before
    return [*groups, _CueGroup(first, len(cues), before, _find_pause(pauses, start=cues[-1].end))]


def _find_pause(pauses: Pauses, *, start: float | None = None, stop: float | None = None) -> int | None:
    """The pause that starts, or else stops, at about this time, unless another there is half as long or more."""
    time = start or stop or 0
    near = pauses.overlapping(time - _TOLERANCE, time + _TOLERANCE)
    lengths = sorted(((pauses.gap_at(number).pause, number) for number in near), reverse=True)
    if not lengths or lengths[0][0] < max(_SHORTEST_PAUSE, 2 * lengths[1][0] if len(lengths) > 1 else 0):
        return None
    number = lengths[0][1]
    if start is None:
        return number if pauses.stops[number] < time + 2 * _TOLERANCE else None
    return number if pauses.starts[number] > time - 4 * _TOLERANCE else None
