"""What travels with a motion model: its skeleton, and the scaler between animations and the flow's numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dalsegno.errors import CheckpointError, ConfigError
from dalsegno.motion import Animation, Features
from dalsegno.motion.features import EncodedMotion, pose_layout
from dalsegno.motion.skeleton import Floats
from dalsegno.recipes.motion.config import MoGlowConfig

VERSION = 1
MIN_STD = 1e-3  # In heights. No component is magnified as if it varied less than this.
_MIN_CONTROL_STD = 0.1  # Likewise, in heights or radians a second.


class PoseScaler:
    """A scaler from poses to their principal components, each feature weighted by how far it moves the body.

    Knees and elbows turn about one axis and some joints not at all, and a flow has no density for such features.

    Attributes:
        stds: Each component's standard deviation in the data, in heights.
        pace: The usual forward speed in the data, in units a second.
        limits: The least and the greatest control in the data, with a margin.
        seed_frames: A few real poses at that pace, scaled, and their control, not scaled.
    """

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        if metadata["version"] != VERSION:
            raise CheckpointError(f"The model has version {metadata['version']}, not {VERSION}. Upgrade dalsegno.")
        self.features = Features.from_state_dict(metadata["features"])
        self.frame_rate, self.pace = float(metadata["frame_rate"]), float(metadata["pace"])
        self._mean, self._axes, self.stds, self._control_mean, self._control_stds = (
            np.array(metadata["scaler"][name])
            for name in ("mean", "axes", "spreads", "control_mean", "control_spreads")
        )
        self._weights = pose_layout(self.features).weights
        self.limits: Floats = np.array(metadata["limits"])
        self.seed_frames = (
            self.scale_poses(np.array(metadata["opening"]["poses"])),
            np.array(metadata["opening"]["control"]),
        )

    def scale_poses(self, features: Floats) -> Tensor:
        """From the poses of `Features` to the flow's."""
        return torch.from_numpy((features - self._mean) * self._weights @ self._axes.T / self.stds).float()

    def scale_control(self, control: Floats) -> Tensor:
        """From speeds in the skeleton's units to standardized ones."""
        return torch.from_numpy((control - self._control_mean) / self._control_stds).float()

    def unscale_poses(self, poses: Floats) -> Floats:
        """From the flow's poses to those of `Features`."""
        result: Floats = poses * self.stds @ self._axes / self._weights + self._mean
        return result

    def unscale_control(self, control: Floats) -> Floats:
        """From standardized speeds to those in the skeleton's units."""
        result: Floats = control * self._control_stds + self._control_mean
        return result

    def to_animation(self, poses: Tensor, control: Floats, start: Floats) -> Animation:
        """The animation for the flow's poses, and the control as it was before scaling."""
        return self.features.decode(self.unscale_poses(poses.cpu().double().numpy()), control, self.frame_rate, start)


def fit_scaler(features: Features, encoded: Sequence[EncodedMotion], config: MoGlowConfig) -> dict[str, Any]:
    """The metadata for a `PoseScaler`, from clips at the model's frame rate."""
    poses, control = np.concatenate([each.poses for each in encoded]), np.concatenate([e.control for e in encoded])
    if config.components > poses.shape[1]:
        raise ConfigError(
            f"The model has {config.components} components, and a pose of this skeleton only {poses.shape[1]} numbers. "
            f"Use model.components={poses.shape[1]}, without --init."
        )
    variances, axes = np.linalg.eigh(np.cov((poses * pose_layout(features).weights).T))
    scaler = {
        "mean": poses.mean(0),
        "axes": axes.T[::-1][: config.components],
        "spreads": np.sqrt(variances[::-1][: config.components].clip(MIN_STD**2)),
        "control_mean": control.mean(0),
        "control_spreads": np.maximum(control.std(0), _min_control_stds(features)),
    }
    return {
        "version": VERSION,
        "features": features.state_dict(),
        "frame_rate": encoded[0].frame_rate,
        "scaler": {name: values.tolist() for name, values in scaler.items()},
        **data_statistics(features, encoded, config.context),
    }


def data_statistics(features: Features, encoded: Sequence[EncodedMotion], context: int) -> dict[str, Any]:
    """The metadata that describes the data, and on which no weight depends."""
    control, least = np.concatenate([each.control for each in encoded]), _min_control_stds(features)
    moving = control[control[:, 0] > least[0], 0]
    pace = float(np.median(moving) if len(moving) else least[0])
    distances = [np.abs((each.control[:-context] - [pace, 0, 0]) / least).sum(1) for each in encoded]
    chosen = min(range(len(encoded)), key=lambda index: distances[index].min(initial=np.inf))
    frames = distances[chosen].argmin() + np.arange(context)
    return {
        "pace": pace,
        "limits": [(control.min(0) - least).tolist(), (control.max(0) + least).tolist()],
        "opening": {name: getattr(encoded[chosen], name)[frames].tolist() for name in ("poses", "control")},
    }


def _min_control_stds(features: Features) -> Floats:
    return np.array([_MIN_CONTROL_STD * features.skeleton.height] * 2 + [_MIN_CONTROL_STD])
