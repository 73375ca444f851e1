"""What does not belong in a capture: a calibration pose at its start, and jumps; and missing travel."""

import numpy as np
from scipy import ndimage

from dalsegno.motion.animation import Animation, placed, uprighting
from dalsegno.motion.gait import Gait
from dalsegno.motion.skeleton import Floats, hips

_LEAST = 0.1  # Of the height. No smaller move counts, however still the frames around it are.
_TIMES = 5
_NEIGHBOURS = 9
_WATCHED_SECONDS, _WATCHED_RATE = 10, 20
_SPOT, _TREADMILL = 0.15, 0.25  # Heights, and heights a second.


def has_t_pose(animation: Animation) -> bool:
    """Whether the first frame stands apart, as the rest pose does that many converters put there."""
    moves = _moves(animation[: _NEIGHBOURS + 2])[0]
    return len(moves) > 1 and bool(moves[0] > max(_LEAST, _TIMES * float(np.median(moves[1:]))))


def survey(animation: Animation) -> tuple[list[int], float]:
    """The frames that are far from the one before, and the hips' median speed in heights a second."""
    if len(animation) < 2:
        return [], 0.0
    moves, travel = _moves(animation)
    usual = ndimage.median_filter(moves, _NEIGHBOURS, mode="mirror")
    jumps = np.flatnonzero(moves > np.maximum(_LEAST, _TIMES * usual)) + 1
    return jumps.tolist(), float(np.median(travel)) * animation.frame_rate


def is_in_place(animation: Animation, up: str) -> bool:
    """Whether it begins as on a treadmill: the hips stay over one spot, and no foot stands still."""
    rate = animation.frame_rate
    part = animation[: int(_WATCHED_SECONDS * rate) + 1 : max(int(rate / _WATCHED_RATE), 1)]
    ground = (part.positions()[:, hips(part.skeleton) or 0] @ uprighting(up).T)[:, ::2]
    if np.ptp(ground, axis=0).max() > _SPOT * part.skeleton.height:
        return False
    return (Gait(part, up).slide() or 0) > _TREADMILL


def _moves(animation: Animation) -> tuple[Floats, Floats]:
    """From each frame to the next, in heights: the furthest that a joint goes, and how far the hips go."""
    furthest = travel = np.zeros(len(animation) - 1)
    carrier = hips(animation.skeleton) or 0
    for joint, (_, places) in enumerate(placed(animation)):
        moves = np.linalg.norm(np.diff(places, axis=0), axis=1) / animation.skeleton.height
        furthest, travel = np.maximum(furthest, moves), moves if joint == carrier else travel
    return furthest, travel
