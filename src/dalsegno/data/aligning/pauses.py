"""The pauses of a recording, and where in them a clip should end and begin."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_SHORTEST = 0.05
_CLEAR = 0.15  # Longer than the closure of a stop consonant.
_UNHEARD = 0.6  # A word's last letter is heard no longer than this before its end.


class Gap(NamedTuple):
    """What lies between two words: where a clip before it ends, where one after it starts, and its longest pause.

    All are in seconds. A `pause` of 0 means that it is no place for a cut.
    """

    end: float
    start: float
    pause: float


class Pauses:
    """The stretches of a recording that are near the level of its noise.

    Args:
        envelope: The power of each frame.
        margin: The seconds of a pause that a clip keeps at either end.

    Attributes:
        starts, stops: Of each pause, in seconds. The first starts before the recording, and the last stops after it.
    """

    def __init__(self, envelope: NDArray[np.float32], frame_seconds: float, margin: float) -> None:
        self.margin, self.seconds = margin, len(envelope) * frame_seconds
        levels = 10 * np.log10(np.maximum(envelope, 1e-12))
        speech = np.quantile(levels[levels >= np.sort(levels)[-min(30, len(levels))] - 30], 0.9)
        noise = np.quantile(levels[levels > -119], 0.05)
        sound = levels >= np.clip(noise + 8, speech - 38, speech - 15)
        edges = np.flatnonzero(np.diff(sound, prepend=False, append=False)) * frame_seconds
        starts, stops = np.append(-10.0, edges[1::2]), np.append(edges[::2], self.seconds + 10)
        long_enough = stops - starts >= _SHORTEST - 1e-6
        self.starts, self.stops = starts[long_enough], stops[long_enough]

    def overlapping(self, start: float, stop: float) -> range:
        """The numbers of the pauses that lie at least partly between two times."""
        return range(int(np.searchsorted(self.stops, start, "right")), int(np.searchsorted(self.starts, stop)))

    def gap_at(self, number: int) -> Gap:
        """The gap that is this one pause."""
        return self._gap_in(float(self.starts[number]), float(self.stops[number]))

    def gap_between(self, last_letter: float, next_letter: float) -> Gap:
        """The gap between the times at which the end of one word and the start of the next were heard."""
        gaps = [
            self._gap_in(max(float(self.starts[number]), last_letter), min(float(self.stops[number]), next_letter))
            for number in self.overlapping(last_letter, next_letter)
        ]
        longest = max((gap.pause for gap in gaps), default=0)
        if longest < _SHORTEST - 1e-6:
            if next_letter - last_letter < 0.3:
                return Gap(last_letter, next_letter, 0)
            # Nothing is said, but there is music or noise.
            return self._gap_in(last_letter + 0.1, next_letter - 0.1)
        clear = [gap for gap in gaps if gap.pause >= min(longest, _CLEAR)]
        end = min(clear[0].end, last_letter + _UNHEARD + self.margin)
        return Gap(end, max(clear[-1].start, next_letter - _UNHEARD - self.margin), longest)

    def _gap_in(self, start: float, stop: float) -> Gap:
        margin = min(self.margin, (stop - start) / 2)
        return Gap(min(start + margin, self.seconds), max(stop - margin, 0), stop - start)
