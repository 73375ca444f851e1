"""Metrics of how well a body walks."""

import numpy as np

from dalsegno.motion.animation import Animation, rotation_to_y_up
from dalsegno.motion.skeleton import Floats, find_feet, find_hips

_SWING_SPEED, _STANCE_SPEED = (
    0.6,
    0.25,
)  # A foot's speed in heights a second. Between the two it stays in the state it was in.


class GaitMetrics:
    """The gait metrics of one animation: foot sliding, steps and tilt.

    Lengths are in heights of the skeleton. Without joints named as feet, the metrics of feet are `None`.
    """

    def __init__(self, animation: Animation, up: str) -> None:
        self._skeleton = animation.skeleton
        self._positions = animation.positions() @ rotation_to_y_up(up).T / animation.skeleton.height
        speeds = np.linalg.norm(np.diff(self._positions[..., ::2], axis=0), axis=2) * animation.frame_rate
        # A foot rolls from heel to toe, so it is as slow as its slowest joint.
        self._foot_speeds: list[Floats] = [
            speeds[:, side].min(1) for side in find_feet(self._skeleton) if side and len(speeds)
        ]

    def slide(self) -> float | None:
        """The mean speed over the ground of whichever foot is slower. It is 0 if one always stands still."""
        return float(np.minimum(*self._foot_speeds).mean()) if self._foot_speeds else None

    def steps(self) -> list[int]:
        """The foot of each swing, in order: 0 for the left, 1 for the right."""
        swings = []
        for side, speeds in enumerate(self._foot_speeds):
            decided = np.flatnonzero((speeds > _SWING_SPEED) | (speeds < _STANCE_SPEED))
            swings += [
                (frame, side) for frame in decided[1:][np.diff((speeds[decided] > _SWING_SPEED).astype(int)) > 0]
            ]
        return [side for _, side in sorted(swings)]

    def alternation(self) -> float | None:
        """The share of steps that follow one of the other foot."""
        return float(np.abs(np.diff(steps)).mean()) if len(steps := self.steps()) > 1 else None

    def tilt(self) -> float:
        """The greatest angle in degrees between the vertical and the line from the hips to the highest joint."""
        line = (
            self._positions[:, self._positions[..., 1].mean(0).argmax()]
            - self._positions[:, find_hips(self._skeleton) or 0]
        )
        return float(np.degrees(np.arctan2(np.hypot(line[:, 0], line[:, 2]), line[:, 1])).max())
