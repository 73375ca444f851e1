"""Paths over the ground, and the control signal that describes one.

A path is `[frames, 3]`: x and z with y up, and the heading in radians. Heading 0 faces +z, and it grows to the left.
"""

import numpy as np
from scipy import ndimage

from dalsegno.motion.animation import Animation, placed, uprighting
from dalsegno.motion.skeleton import Floats, girdles, hips

SMOOTHING_SECONDS = 0.5  # With less, the sway of the strides would stay in the path, and a model would need it to step.
_STILL = 0.02  # Of the greatest speed.


def path_of(animation: Animation, up: str) -> Floats:
    """Where the hips go and where the body faces, both smoothed."""
    upright, carrier, sides = uprighting(up), hips(animation.skeleton) or 0, girdles(animation.skeleton)
    wanted = {carrier, *np.ravel(sides)}
    world = {joint: each for joint, each in enumerate(placed(animation)) if joint in wanted}
    lefts = [world[left][1] - world[right][1] for left, right in sides] or [world[carrier][0] @ upright[0]]
    left, place = np.sum(lefts, 0) @ upright.T, world[carrier][1] @ upright.T
    heading = np.unwrap(np.arctan2(-left[:, 2], left[:, 0]))
    return smoothed(np.stack([place[:, 0], place[:, 2], heading], 1), SMOOTHING_SECONDS * animation.frame_rate)


def through(places: Floats, times: Floats, frame_rate: float) -> Floats:
    """The path that is at these places after these seconds, facing the way it goes. Its corners are rounded."""
    moments = np.arange(round(times[-1] * frame_rate) + 1) / frame_rate
    ground = at(places, np.interp(moments, times, np.arange(len(times))))
    moves = np.diff(ground, axis=0, prepend=ground[:1])
    lengths = np.hypot(*moves.T)
    is_moving = lengths > _STILL * lengths.max()
    # While it stands it faces the way it came, and before its first move the way it will go.
    latest = np.maximum.accumulate(np.where(is_moving, np.arange(len(moves)), is_moving.argmax()))
    heading = np.unwrap(np.arctan2(*moves[latest].T))
    return smoothed(np.column_stack([ground, heading]), SMOOTHING_SECONDS * frame_rate)


def smoothed(values: Floats, sigma: float) -> Floats:
    """A line fitted around each frame with Gaussian weights. Unlike a mean, that keeps the speed at a clip's ends."""
    reach = max(min(int(3 * sigma), len(values)), 1)
    lags = np.arange(-reach, reach + 1) / max(sigma, 0.3)

    def moment(signal: Floats, power: int) -> Floats:
        result: Floats = ndimage.correlate1d(signal, np.exp(-(lags**2) / 2) * lags**power, 0, mode="constant")
        return result

    total, lag, square = (moment(np.ones((len(values), 1)), power) for power in range(3))
    square += 1e-12  # A single frame has no slope.
    return (square * moment(values, 0) - lag * moment(values, 1)) / (total * square - lag**2)


def control_of(path: Floats, frame_rate: float) -> Floats:
    """The forward, leftward and turning speed that lead to each frame, per second. The first repeats the second."""
    x, z, turn = (np.diff(path, axis=0) * frame_rate).T
    sin, cos = np.sin(path[1:, 2]), np.cos(path[1:, 2])
    speeds = np.stack([x * sin + z * cos, x * cos - z * sin, turn], 1)
    return np.concatenate([speeds[:1] if len(speeds) else np.zeros((1, 3)), speeds])


def followed(control: Floats, frame_rate: float, start: Floats) -> Floats:
    """The inverse of `control_of`, given the path's first row."""
    forward, left, turn = np.concatenate([np.zeros((1, 3)), control[1:] / frame_rate]).T
    heading = start[2] + turn.cumsum()
    sin, cos = np.sin(heading), np.cos(heading)
    x, z = (forward * sin + left * cos).cumsum(), (forward * cos - left * sin).cumsum()
    return np.stack([start[0] + x, start[1] + z, heading], 1)


def at(values: Floats, frames: Floats) -> Floats:
    """Rows between the rows, by linear interpolation. Beyond the ends they stay as they are there."""
    frames = frames.clip(0, len(values) - 1)
    before = frames.astype(np.int64)
    share = (frames - before)[:, None]
    result: Floats = (1 - share) * values[before] + share * values[np.minimum(before + 1, len(values) - 1)]
    return result


def on_ground(path: Floats) -> Floats:
    """The path's places, `[frames, 3]` with y up."""
    return np.stack([path[:, 0], np.zeros(len(path)), path[:, 1]], 1)


def in_world(path: Floats, up: str) -> Floats:
    """The same with this axis up."""
    return on_ground(path) @ uprighting(up)
