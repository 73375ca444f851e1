"""Where to trim and cut a recording, from the power of its frames alone."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# In frames of a hundredth of a second.
_MARGIN = 12
_SHORTEST_PAUSE = 6
_CLEAR_PAUSE = 50
_ALWAYS_CUT_PAUSE = 150


class AudioSlice(NamedTuple):
    """The frames `start:stop` of a recording. `forced` means that it ends in sound, for lack of a pause.

    `text` is its words, if it was found by alignment.
    """

    start: int
    stop: int
    forced: bool = False
    text: str | None = None


def detect_activity(envelope: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Which frames are not pauses: those above the noise, or near enough to the level of the speech."""
    levels = 10 * np.log10(np.maximum(envelope, 1e-12))
    # A level that the speech reaches, however much silence surrounds it and whatever single bang there is.
    speech = np.quantile(levels[levels >= np.sort(levels)[-min(30, len(levels))] - 30], 0.9)
    noise = np.quantile(levels[levels > -119], 0.05) if (levels > -119).any() else -120
    return np.asarray(levels >= np.clip(noise + 6, speech - 50, speech - 30))


def slice_at_pauses(envelope: NDArray[np.float32], limit: int | None, *, trim: bool) -> list[AudioSlice]:
    """Slices of at most `limit` frames that together hold every active frame. Without a limit, there is one."""
    active = detect_activity(envelope)
    edges = np.flatnonzero(np.diff(active, prepend=False, append=False))
    start, end = (max(edges[0] - _MARGIN, 0), min(edges[-1] + _MARGIN, len(active))) if trim else (0, len(active))
    if limit is None or end - start <= limit:
        return [AudioSlice(int(start), int(end))]
    pauses = edges[1:-1].reshape(-1, 2)
    pauses = pauses[pauses[:, 1] - pauses[:, 0] >= _SHORTEST_PAUSE]
    lengths = pauses[:, 1] - pauses[:, 0]
    # A slice that ends in a pause keeps a margin of it, and so does the next. They meet if it is short, or kept.
    margins = np.minimum(lengths // 2, _MARGIN) if trim else lengths // 2
    stops = pauses[:, 0] + margins
    starts = np.where(lengths > 2 * margins + 1, pauses[:, 1] - margins, stops)
    found: list[AudioSlice] = []
    while start < end:
        first, last = np.searchsorted(stops, [start, start + limit], side="right")
        breaks = np.flatnonzero(lengths[first:last] >= _ALWAYS_CUT_PAUSE)
        if end - start <= limit and not len(breaks):
            return [*found, AudioSlice(int(start), int(end))]
        if last > first:
            # The clearest pause wins, and a later one among equals; one that leaves a scrap on either side loses.
            kept, remaining = stops[first:last] - start, end - starts[first:last]
            scores = np.minimum(lengths[first:last], _CLEAR_PAUSE) / _CLEAR_PAUSE + 0.3 * kept / limit
            scores -= 0.6 * (np.minimum(kept, remaining) < min(100, limit // 4))
            chosen = first + (breaks[0] if len(breaks) else scores.argmax())
            found.append(AudioSlice(int(start), int(stops[chosen])))
            start = starts[chosen]
        else:
            half = start + (limit + 1) // 2
            cut = half + envelope[half : min(start + limit, max(end - limit // 4, half)) + 1].argmin()
            found.append(AudioSlice(int(start), int(cut), forced=bool(active[cut])))
            start = cut
    return found
