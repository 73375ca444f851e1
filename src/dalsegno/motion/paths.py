"""Paths over the ground, and the control signal that describes one.

A path is `[frames, 3]`: x and z with y up, and the heading in radians. Heading 0 faces +z, and it grows to the left.
"""

import numpy as np
from scipy import ndimage

from dalsegno.motion.animation import Animation, forward_kinematics, rotation_to_y_up
from dalsegno.motion.skeleton import Floats, find_hips, girdle_pairs

SMOOTHING_SECONDS = 0.5  # With less, the sway of the strides would stay in the path, and a model would need it to step.
_STANDING_SPEED = 0.02  # Of the greatest speed.


def extract_path(animation: Animation, up: str) -> Floats:
    """An animation's path: where the hips go and where the body faces, both smoothed."""
    upright, hips_joint, sides = (
        rotation_to_y_up(up),
        find_hips(animation.skeleton) or 0,
        girdle_pairs(animation.skeleton),
    )
    wanted = {hips_joint, *np.ravel(sides)}
    world = {joint: each for joint, each in enumerate(forward_kinematics(animation)) if joint in wanted}
    lefts = [world[left].positions - world[right].positions for left, right in sides] or [
        world[hips_joint].matrices @ upright[0]
    ]
    left, position = np.sum(lefts, 0) @ upright.T, world[hips_joint].positions @ upright.T
    heading = np.unwrap(np.arctan2(-left[:, 2], left[:, 0]))
    return smooth_frames(
        np.stack([position[:, 0], position[:, 2], heading], 1), SMOOTHING_SECONDS * animation.frame_rate
    )


def path_from_waypoints(positions: Floats, times: Floats, frame_rate: float) -> Floats:
    """The path that is at these positions after these seconds, facing the way it goes. Its corners are rounded."""
    moments = np.arange(round(times[-1] * frame_rate) + 1) / frame_rate
    ground = interpolate_frames(positions, np.interp(moments, times, np.arange(len(times))))
    moves = np.diff(ground, axis=0, prepend=ground[:1])
    lengths = np.hypot(*moves.T)
    is_moving = lengths > _STANDING_SPEED * lengths.max()
    # While it stands it faces the way it came, and before its first move the way it will go.
    latest = np.maximum.accumulate(np.where(is_moving, np.arange(len(moves)), is_moving.argmax()))
    heading = np.unwrap(np.arctan2(*moves[latest].T))
    return smooth_frames(np.column_stack([ground, heading]), SMOOTHING_SECONDS * frame_rate)


def smooth_frames(values: Floats, sigma: float) -> Floats:
    """Smooth by local linear regression with Gaussian weights. Unlike a mean, that keeps the speed at the ends."""
    reach = max(min(int(3 * sigma), len(values)), 1)
    lags = np.arange(-reach, reach + 1) / max(sigma, 0.3)

    def moment(signal: Floats, power: int) -> Floats:
        result: Floats = ndimage.correlate1d(signal, np.exp(-(lags**2) / 2) * lags**power, 0, mode="constant")
        return result

    total, lag, square = (moment(np.ones((len(values), 1)), power) for power in range(3))
    square += 1e-12  # A single frame has no slope.
    return (square * moment(values, 0) - lag * moment(values, 1)) / (total * square - lag**2)


def path_to_control(path: Floats, frame_rate: float) -> Floats:
    """The forward, leftward and turning speed that lead to each frame, per second. The first repeats the second."""
    x, z, turn = (np.diff(path, axis=0) * frame_rate).T
    sin, cos = np.sin(path[1:, 2]), np.cos(path[1:, 2])
    speeds = np.stack([x * sin + z * cos, x * cos - z * sin, turn], 1)
    return np.concatenate([speeds[:1] if len(speeds) else np.zeros((1, 3)), speeds])


def control_to_path(control: Floats, frame_rate: float, start: Floats) -> Floats:
    """Integrate a control signal from the path's first row. This is the inverse of `path_to_control`."""
    forward, left, turn = np.concatenate([np.zeros((1, 3)), control[1:] / frame_rate]).T
    heading = start[2] + turn.cumsum()
    sin, cos = np.sin(heading), np.cos(heading)
    x, z = (forward * sin + left * cos).cumsum(), (forward * cos - left * sin).cumsum()
    return np.stack([start[0] + x, start[1] + z, heading], 1)


def interpolate_frames(values: Floats, frames: Floats) -> Floats:
    """The rows at fractional `frames`, by linear interpolation. Beyond the ends they are the first or last row."""
    frames = frames.clip(0, len(values) - 1)
    before = frames.astype(np.int64)
    share = (frames - before)[:, None]
    result: Floats = (1 - share) * values[before] + share * values[np.minimum(before + 1, len(values) - 1)]
    return result


def ground_positions(path: Floats) -> Floats:
    """The path's positions, `[frames, 3]` with y up."""
    return np.stack([path[:, 0], np.zeros(len(path)), path[:, 1]], 1)


def world_positions(path: Floats, up: str) -> Floats:
    """The path's positions, `[frames, 3]` with the axis `up` up."""
    return ground_positions(path) @ rotation_to_y_up(up)
