"""Finding the items that are responsible for a step's loss, by running the step again with and without them.

A loop's body is opaque, so nothing is inferred from inside it. Each trial has a batch of the original's size, since
models may depend on that.
"""

import math
import statistics
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple

from dalsegno.distributed import RankGroup
from dalsegno.journal import value_names
from dalsegno.run.replay.messages import GRADIENT_NORM, Blame, ItemReport

# Yields a batch of the items at these positions to the loop, and returns the values that it gave.
Trial = Callable[[Sequence[int]], Generator[Any, None, dict[str, float]]]

MIN_RECENT_VALUES = 3  # Distinct ones: a counter or a setting may be constant and then jump.
_SPIKE_DEVIATIONS = 6  # Median absolute deviations above the recent median: about four standard deviations.
_RARE_SHARE = 1 / 5  # Of the recent values, which may be as high: a faulty clip comes again in each epoch.
_OUTLIER_RATIO = 10  # Of an item's gradient norm to the median item's.
_CURED_SHARE = 1 / 3  # Of a spike's height, which may remain without the culprits.


class _Symptom(NamedTuple):
    """The value to explain, and what it usually is."""

    name: str
    value: float
    usual: float

    def is_gone(self, values: Mapping[str, float]) -> bool:
        """Whether a trial that gave these values is free of it."""
        value = values.get(self.name, math.nan)
        if not math.isfinite(self.value):
            return math.isfinite(value)
        return value - self.usual <= _CURED_SHARE * (self.value - self.usual)


def spike_height(value: float, recent: Sequence[float]) -> float:
    """How far a value lies above its recent ones, in median absolute deviations; 0 unless that makes it a spike."""
    recent = [each for each in recent if math.isfinite(each)]
    if len(set(recent)) < MIN_RECENT_VALUES:
        return 0
    if sum(each >= value for each in recent) > _RARE_SHARE * len(recent):
        return 0
    median = statistics.median(recent)
    deviations = [abs(each - median) for each in recent]
    height = (value - median) / (statistics.median(deviations) or statistics.fmean(deviations))
    return height if height >= _SPIKE_DEVIATIONS else 0


def assign_blame(
    values: Mapping[str, float],
    recent: Mapping[str, Sequence[float]],
    items: Sequence[ItemReport],
    trial: Trial,
    ranks: RankGroup,
) -> Generator[Any, None, Blame]:
    """Try each item alone, and then the batch without the suspects. If that cures nothing, try it without each item.

    The body may hold collective calls, so every rank makes the same number of trials.
    """
    count = len(items)
    counts = ranks.gather_object(count)
    rounds = [position % count for position in range(ranks.run_on_primary(lambda: max(counts)))]
    alone = {}
    for position in rounds:
        alone[position] = yield from trial([position] * count)

    symptom = _find_symptom(values, recent)
    blame = Blame(watched=symptom.name if symptom else GRADIENT_NORM, symptom=None)
    scores = [alone[position].get(blame.watched, math.nan) for position in range(count)]
    for item, score in zip(items, scores, strict=True):
        item.alone = score
    by_score = sorted(
        (position for position in range(count) if math.isfinite(scores[position])), key=scores.__getitem__
    )
    ordinary = by_score[(len(by_score) - 1) // 2] if by_score else 0
    if symptom:
        blame.symptom = "spike" if math.isfinite(symptom.value) else "not finite"
    elif by_score and scores[by_score[-1]] > _OUTLIER_RATIO * scores[ordinary] > 0:
        blame.symptom, symptom = "outlier", _Symptom(GRADIENT_NORM, values[GRADIENT_NORM], 0)
    suspects = _choose_suspects(symptom, scores, scores[ordinary]) if symptom else []

    def trial_without(positions: Sequence[int]) -> Generator[Any, None, dict[str, float]]:
        substitute = (ordinary + 1) % count if ordinary in positions else ordinary
        return trial([substitute if position in positions else position for position in range(count)])

    def blame_if_cured(positions: list[int], result: Mapping[str, float]) -> None:
        if symptom and positions and not blame.culprits and symptom.is_gone(result):
            blame.cause, blame.culprits, blame.without = "items", positions, result[symptom.name]

    # Where the whole batch does not give the symptom again, some state is not tracked, and a cure proves nothing.
    repeated = yield from trial(range(count))
    if symptom and symptom.is_gone(repeated):
        symptom = None
    blame_if_cured(suspects, (yield from trial_without(suspects)))
    # Batch normalization, for one, hides an item that stands alone.
    if any(ranks.any(symptom is not None and not blame.culprits and count > 1)):
        for position in rounds:
            blame_if_cured([position], (yield from trial_without([position])))
    if symptom and count > 1 and not blame.culprits and not symptom.is_gone(alone[ordinary]):
        blame.cause = "weights"
    if blame.symptom == "outlier" and not blame.culprits:
        blame.symptom = None
    return blame


def _find_symptom(values: Mapping[str, float], recent: Mapping[str, Sequence[float]]) -> _Symptom | None:
    """A value that is not finite, or else the highest spike. Losses come first, and held-out values do not count."""
    names = [name for name in values if not value_names.is_held_out(name) and not value_names.is_timing(name)]
    names.sort(key=lambda name: not value_names.is_loss(name))
    for name in names:
        is_never_finite = bool(recent.get(name)) and not any(map(math.isfinite, recent[name]))
        if not math.isfinite(values[name]) and (not is_never_finite or value_names.is_loss(name)):
            return _Symptom(name, values[name], 0)
    heights = {name: height for name in names if (height := spike_height(values[name], recent.get(name, ())))}
    if not heights:
        return None
    name = max(heights, key=lambda each: (value_names.is_loss(each), heights[each]))
    return _Symptom(name, values[name], statistics.median(filter(math.isfinite, recent[name])))


def _choose_suspects(symptom: _Symptom, scores: Sequence[float], ordinary: float) -> list[int]:
    """The items that give the symptom alone, unless all do."""
    if math.isfinite(symptom.value):
        highest = max(filter(math.isfinite, scores), default=ordinary)
        margin = max((highest - ordinary) / 4, (1 - _CURED_SHARE) * (symptom.value - symptom.usual))
        suspects = [position for position, score in enumerate(scores) if score - ordinary >= margin]
    else:
        suspects = [position for position, score in enumerate(scores) if not math.isfinite(score)]
    return suspects if len(suspects) < len(scores) else []
