"""Detecting artifacts in motion capture: a calibration pose at the start, jumps, and walking in place."""

import numpy as np
from scipy import ndimage

from dalsegno.motion.animation import Animation, forward_kinematics, rotation_to_y_up
from dalsegno.motion.gait import GaitMetrics
from dalsegno.motion.skeleton import Floats, find_hips

_MIN_JUMP = 0.1  # Of the height. No smaller move counts, however still the frames around it are.
_JUMP_RATIO = 5
_MEDIAN_FRAMES = 9
_IN_PLACE_SECONDS, _IN_PLACE_RATE = 10, 20
_IN_PLACE_RANGE, _TREADMILL_SLIDE = 0.15, 0.25  # Heights, and heights a second.


def has_t_pose(animation: Animation) -> bool:
    """Whether the first frame stands apart, as the rest pose does that many converters put there."""
    displacements, _ = _frame_displacements(animation[: _MEDIAN_FRAMES + 2])
    return len(displacements) > 1 and bool(
        displacements[0] > max(_MIN_JUMP, _JUMP_RATIO * float(np.median(displacements[1:])))
    )


def measure_jumps_and_speed(animation: Animation) -> tuple[list[int], float]:
    """The frames that are far from the one before, and the hips' median speed in heights a second."""
    if len(animation) < 2:
        return [], 0.0
    displacements, travel = _frame_displacements(animation)
    median = ndimage.median_filter(displacements, _MEDIAN_FRAMES, mode="mirror")
    jumps = np.flatnonzero(displacements > np.maximum(_MIN_JUMP, _JUMP_RATIO * median)) + 1
    return jumps.tolist(), float(np.median(travel)) * animation.frame_rate


def is_in_place(animation: Animation, up: str) -> bool:
    """Whether it begins as on a treadmill: the hips stay over one spot, and no foot stands still."""
    rate = animation.frame_rate
    part = animation[: int(_IN_PLACE_SECONDS * rate) + 1 : max(int(rate / _IN_PLACE_RATE), 1)]
    ground = (part.positions()[:, find_hips(part.skeleton) or 0] @ rotation_to_y_up(up).T)[:, ::2]
    if np.ptp(ground, axis=0).max() > _IN_PLACE_RANGE * part.skeleton.height:
        return False
    return (GaitMetrics(part, up).slide() or 0) > _TREADMILL_SLIDE


def _frame_displacements(animation: Animation) -> tuple[Floats, Floats]:
    """From each frame to the next, in heights: the furthest that a joint goes, and how far the hips go."""
    furthest = travel = np.zeros(len(animation) - 1)
    hips_joint = find_hips(animation.skeleton) or 0
    for joint, world in enumerate(forward_kinematics(animation)):
        displacements = np.linalg.norm(np.diff(world.positions, axis=0), axis=1) / animation.skeleton.height
        furthest = np.maximum(furthest, displacements)
        if joint == hips_joint:
            travel = displacements
    return furthest, travel
