"""What travels with a motion model: its skeleton, and the scaler between animations and the flow's numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dalsegno.errors import CheckpointError, ConfigError
from dalsegno.motion import Animation, Features
from dalsegno.motion.features import Encoded
from dalsegno.motion.skeleton import Floats
from dalsegno.recipes.motion.config import Model

VERSION = 1
FINEST = 1e-3  # In heights. No component is magnified as if it varied less than this.
_LEAST_CONTROL = 0.1  # Likewise, in heights or radians a second.


class Body:
    """A pose becomes its principal components, with each feature weighted by how far it moves the body.

    Knees and elbows turn about one axis and some joints not at all, and a flow has no density for such features.

    Attributes:
        spreads: Each component's standard deviation in the data, in heights.
        pace: The usual forward speed in the data, in units a second.
        limits: The least and the greatest control in the data, with a margin.
        opening: A few real poses at that pace, scaled, and their control, not scaled.
    """

    def __init__(self, conventions: Mapping[str, Any]) -> None:
        if conventions["version"] != VERSION:
            raise CheckpointError(f"The model has version {conventions['version']}, not {VERSION}. Upgrade dalsegno.")
        self.features = Features.from_state_dict(conventions["features"])
        self.frame_rate, self.pace = float(conventions["frame_rate"]), float(conventions["pace"])
        self._mean, self._axes, self.spreads, self._control_mean, self._control_spreads = (
            np.array(conventions["scaler"][name])
            for name in ("mean", "axes", "spreads", "control_mean", "control_spreads")
        )
        self._weights = self.features._reaches()
        self.limits: Floats = np.array(conventions["limits"])
        self.opening = (
            self.poses(np.array(conventions["opening"]["poses"])),
            np.array(conventions["opening"]["control"]),
        )

    def poses(self, features: Floats) -> Tensor:
        """From the poses of `Features` to the flow's."""
        return torch.from_numpy((features - self._mean) * self._weights @ self._axes.T / self.spreads).float()

    def control(self, control: Floats) -> Tensor:
        """Likewise."""
        return torch.from_numpy((control - self._control_mean) / self._control_spreads).float()

    def unscaled(self, poses: Floats) -> Floats:
        """From the flow's poses to those of `Features`."""
        result: Floats = poses * self.spreads @ self._axes / self._weights + self._mean
        return result

    def unscaled_control(self, control: Floats) -> Floats:
        """Likewise."""
        result: Floats = control * self._control_spreads + self._control_mean
        return result

    def animation(self, poses: Tensor, control: Floats, start: Floats) -> Animation:
        """From the flow's poses, and the control as it was before scaling."""
        return self.features.decode(self.unscaled(poses.cpu().double().numpy()), control, self.frame_rate, start)


def fitted(features: Features, encoded: Sequence[Encoded], shape: Model) -> dict[str, Any]:
    """The conventions for a `Body`, from clips at the model's frame rate."""
    poses, control = np.concatenate([each.poses for each in encoded]), np.concatenate([e.control for e in encoded])
    if shape.components > poses.shape[1]:
        raise ConfigError(
            f"The model has {shape.components} components, and a pose of this skeleton only {poses.shape[1]} numbers. "
            f"Use model.components={poses.shape[1]}, without --init."
        )
    variances, axes = np.linalg.eigh(np.cov((poses * features._reaches()).T))
    scaler = {
        "mean": poses.mean(0),
        "axes": axes.T[::-1][: shape.components],
        "spreads": np.sqrt(variances[::-1][: shape.components].clip(FINEST**2)),
        "control_mean": control.mean(0),
        "control_spreads": np.maximum(control.std(0), _least_control(features)),
    }
    return {
        "version": VERSION,
        "features": features.state_dict(),
        "frame_rate": encoded[0].frame_rate,
        "scaler": {name: values.tolist() for name, values in scaler.items()},
        **habits(features, encoded, shape.context),
    }


def habits(features: Features, encoded: Sequence[Encoded], context: int) -> dict[str, Any]:
    """The conventions that describe the data, and on which no weight depends."""
    control, least = np.concatenate([each.control for each in encoded]), _least_control(features)
    moving = control[control[:, 0] > least[0], 0]
    pace = float(np.median(moving) if len(moving) else least[0])
    misses = [np.abs((each.control[:-context] - [pace, 0, 0]) / least).sum(1) for each in encoded]
    chosen = min(range(len(encoded)), key=lambda index: misses[index].min(initial=np.inf))
    frames = misses[chosen].argmin() + np.arange(context)
    return {
        "pace": pace,
        "limits": [(control.min(0) - least).tolist(), (control.max(0) + least).tolist()],
        "opening": {name: getattr(encoded[chosen], name)[frames].tolist() for name in ("poses", "control")},
    }


def _least_control(features: Features) -> Floats:
    return np.array([_LEAST_CONTROL * features.skeleton.height] * 2 + [_LEAST_CONTROL])
