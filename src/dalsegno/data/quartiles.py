"""What is usual in a corpus, so that a clip is judged against its own kind."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from dalsegno.data.check_report import CheckedClip

M = TypeVar("M")
MIN_PEERS = 5


class Quartiles(NamedTuple):
    """The quartiles of one measure."""

    low: float
    median: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Quartiles":
        """Take the quartiles of some values."""
        return cls(*np.quantile(values, [0.25, 0.5, 0.75]).tolist())

    def upper_limit(self, margin: float) -> float:
        """The highest value that is usual: within `margin` of the median, or not far outside the quartiles."""
        return max(self.median + margin, self.high + 2 * (self.high - self.low))

    def lower_limit(self, margin: float) -> float:
        """The lowest value that is usual."""
        return min(self.median - margin, self.low - 2 * (self.high - self.low))


def group_with_peers(
    items: Sequence[CheckedClip[M]],
) -> list[tuple[Sequence[CheckedClip[M]], Sequence[CheckedClip[M]]]]:
    """Groups of clips, each with the clips that set its norm: the speaker's own, or all if the speaker has few."""
    by_speaker = defaultdict(list)
    for item in items:
        by_speaker[item.clip.speaker].append(item)
    few = [item for group in by_speaker.values() if len(group) < MIN_PEERS for item in group]
    groups = [(group, group) for group in by_speaker.values() if len(group) >= MIN_PEERS]
    return [*groups, (few, items)] if few and len(items) >= MIN_PEERS else [*groups]
