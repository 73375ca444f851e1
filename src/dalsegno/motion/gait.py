"""Measures of how well a body walks."""

import numpy as np

from dalsegno.motion.animation import Animation, uprighting
from dalsegno.motion.skeleton import Floats, feet, hips

_SWING, _STANCE = 0.6, 0.25  # A foot's speed in heights a second. Between the two it stays in the state it was in.


class Gait:
    """Lengths are in heights of the skeleton. Without joints named as feet, the measures of feet are `None`."""

    def __init__(self, animation: Animation, up: str) -> None:
        self._skeleton = animation.skeleton
        self._places = animation.positions() @ uprighting(up).T / animation.skeleton.height
        speeds = np.linalg.norm(np.diff(self._places[..., ::2], axis=0), axis=2) * animation.frame_rate
        # A foot rolls from heel to toe, so it is as slow as its slowest joint.
        self._feet: list[Floats] = [speeds[:, side].min(1) for side in feet(self._skeleton) if side and len(speeds)]

    def slide(self) -> float | None:
        """The mean speed over the ground of whichever foot is slower. It is 0 if one always stands still."""
        return float(np.minimum(*self._feet).mean()) if self._feet else None

    def steps(self) -> list[int]:
        """The foot of each swing, in order: 0 for the left, 1 for the right."""
        swings = []
        for side, speeds in enumerate(self._feet):
            decided = np.flatnonzero((speeds > _SWING) | (speeds < _STANCE))
            swings += [(frame, side) for frame in decided[1:][np.diff((speeds[decided] > _SWING).astype(int)) > 0]]
        return [side for _, side in sorted(swings)]

    def alternation(self) -> float | None:
        """The share of steps that follow one of the other foot."""
        return float(np.abs(np.diff(steps)).mean()) if len(steps := self.steps()) > 1 else None

    def tilt(self) -> float:
        """The greatest angle in degrees between the vertical and the line from the hips to the highest joint."""
        line = self._places[:, self._places[..., 1].mean(0).argmax()] - self._places[:, hips(self._skeleton) or 0]
        return float(np.degrees(np.arctan2(np.hypot(line[:, 0], line[:, 2]), line[:, 1])).max())
