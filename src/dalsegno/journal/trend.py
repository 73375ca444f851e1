"""Whether a loss is falling, level or rising, judged against its own noise."""

import math
from typing import Literal, NamedTuple

import numpy as np

from dalsegno.journal.series import Floats

_MIN_VALUES_FOR_FLAT = 10
_MIN_GAIN = 0.02  # Of the scale, over the second half. Less than this is not worth calling progress.
_MAX_GAIN = 0.09  # A curve is flat only if it cannot have gained more.
_MIN_RISE = 0.05
_BLOCKS = 12


class Window(NamedTuple):
    """Successive values, by their steps and their median."""

    first_step: int
    last_step: int
    level: float


class Trend(NamedTuple):
    """A curve's shape, and the earlier and the recent values that show it.

    `short`, `noisy` and `jumped` are the reasons for which there may be nothing to say yet.
    """

    shape: Literal["falling", "flat", "rising", "exploded", "short", "noisy", "jumped"]
    before: Window
    after: Window


def find_trend(first_steps: Floats, last_steps: Floats, values: Floats) -> Trend:
    """The trend of at least one finite value, of which lower is better. Each may be a mean over several steps."""
    count = len(values)

    def window(start: int, size: int) -> Window:
        start = start % count
        return Window(
            int(first_steps[start]), int(last_steps[start + size - 1]), float(np.median(values[start:][:size]))
        )

    if count < 3:
        return Trend("short", window(0, 1), window(-1, 1))
    values = values.clip(-1e150, 1e150)
    size = min(max(count // 10, 1), 100)
    levels = np.median(np.lib.stride_tricks.sliding_window_view(values, size), 1)
    lowest = int(levels.argmin())
    best, recent, newest = window(lowest, size), window(-size, size), window(-1, 1)
    fall = float(values[: lowest + 1].max()) - best.level
    # A loss that began huge has a large fall, and one with a large constant in it has a high level.
    scale = max(min(fall, abs(best.level)), abs(best.level) / 50)
    later_fall = float(values[max(count // 10, 1) :].max()) - best.level
    noise = _estimate_noise(values)
    half = min(count // 2, count - 3)
    gain, error = _fit_gain(last_steps[half:], values[half:], noise)
    middle = window(half, size)
    is_falling = recent.level < middle.level and (
        gain > max(_MIN_GAIN * scale, 2 * error) or gain > max(_MIN_GAIN * later_fall, 3 * error)
    )

    rise = recent.level - best.level
    if rise > 10 * max(fall, abs(best.level), noise):
        return Trend("exploded", best, recent)
    is_sustained = size > 1 or values[-2] - best.level > noise
    least_rise = max(_MIN_RISE * scale, 4.5 * noise / min(size, 4) ** 0.5)
    if count >= 5 and is_sustained and rise > least_rise:
        if gain < 0 or rise > later_fall / 4:
            return Trend("rising", best, recent)
        return Trend("noisy", best, recent)
    if count >= 5 and newest.level - best.level > max(min(fall, 2 * later_fall) / 3, 8 * noise):
        return Trend("jumped", best, newest)
    if is_falling and (count >= _MIN_VALUES_FOR_FLAT or rise < noise):
        return Trend("falling", middle, recent)
    if count < _MIN_VALUES_FOR_FLAT:
        is_steady = (np.diff(values) < -_MIN_GAIN * scale).all()
        return Trend("falling" if is_steady else "short", window(0, 1), newest)
    if (
        max(gain + 2.5 * error, -gain) <= _MAX_GAIN * scale
        and gain < max(_MIN_GAIN * min(scale, later_fall), error) + error
    ):
        return Trend("flat", middle, recent)
    gain, error = _fit_gain(last_steps, values, noise)
    if abs(gain) <= 2 * error and gain + 2.5 * error <= _MIN_GAIN * abs(best.level):  # It has never fallen.
        return Trend("flat", window(0, size), recent)
    return Trend("noisy", middle, recent)


def _estimate_noise(values: Floats) -> float:
    """The scatter of single values. Differences of a high order are free of any smooth trend."""
    later = values[len(values) // 4 :] if len(values) >= 8 else values
    order = min(3 if len(later) < 30 else 2, len(later) - 1)
    return 1.5 * float(np.median(np.abs(np.diff(later, order)))) / math.sqrt(math.comb(2 * order, order))


def _fit_gain(steps: Floats, values: Floats, noise: float) -> tuple[float, float]:
    """How far a line through the values falls, and the standard error of that.

    The line goes through the medians of blocks, whose scatter also shows noise that wanders slowly.
    """
    blocks = min(len(values), _BLOCKS)
    x, y = (np.array([np.median(part) for part in np.array_split(each, blocks)]) for each in (steps, values))
    x = (x - x.mean()) / max(steps[-1] - steps[0], 1)
    spread = max(float(x @ x), 1e-12)
    slope = float(x @ (y - y.mean())) / spread
    scatter = math.sqrt(float(np.square(y - y.mean() - slope * x).sum()) / (blocks - 2))
    scatter = max(scatter, noise * (blocks / len(values)) ** 0.5)
    return -slope, scatter / spread**0.5
