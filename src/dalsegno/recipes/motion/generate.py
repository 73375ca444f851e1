"""Using a trained flow: walking along a path, and measuring it."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from dalsegno import motion, warm_start
from dalsegno.data import mocap
from dalsegno.data.clips import Clip
from dalsegno.errors import CheckpointError, DataError
from dalsegno.motion import bvh, capture_artifacts, paths, waypoints
from dalsegno.motion.animation import as_floats, up_axis
from dalsegno.motion.features import bone_length, skeleton_difference
from dalsegno.motion.skeleton import Floats
from dalsegno.recipes.common import outputs
from dalsegno.recipes.motion import data, inference
from dalsegno.recipes.motion.config import MotionConfig
from dalsegno.recipes.motion.flow import MoGlow
from dalsegno.recipes.motion.scaler import PoseScaler

_CONTROLS = ("forward speed", "sideways speed", "turning speed")
_MIN_PACE = 0.2  # Of the usual pace.


class MotionGenerator:
    """A trained flow with its skeleton and scaler.

    Attributes:
        pace: The usual forward speed in its data, in the skeleton's units a second.
    """

    def __init__(
        self, config: MotionConfig, weights: Mapping[str, Any], metadata: Mapping[str, Any], device: torch.device
    ) -> None:
        if not metadata:
            raise CheckpointError(
                "MoGlow's files hold no skeleton and no scaler, so they make no BVH by themselves. "
                "Train from this one: dalsegno train motion --data FOLDER --init FILE --out RUN"
            )
        self._scaler = PoseScaler(metadata)
        self.skeleton, self.frame_rate, self.pace = self._scaler.features.skeleton, config.frame_rate, self._scaler.pace
        self._flow = MoGlow(config.model, torch.from_numpy(self._scaler.stds))
        warm_start(self._flow, weights)
        self._flow.to(device).eval()

    def walk(
        self,
        control: ArrayLike,
        start: ArrayLike = (0, 0, 0),
        *,
        temperature: float = inference.TEMPERATURE,
        seed: int = 0,
    ) -> motion.Animation:
        """Generate an animation that follows a control signal.

        Args:
            control: The speed forward, the speed to the left and the turning to the left in each frame, `[frames, 3]`.
            start: Where the path begins, as two coordinates on the ground and the heading.
            temperature: How much the motion varies. At 0 there is no noise.
            seed: The seed of the noise.
        """
        control = as_floats(control)
        if control.shape[1:] != (3,) or not len(control) or not np.isfinite(control).all():
            raise DataError(f"walk takes finite control of shape [frames, 3], not {list(control.shape)}.")
        poses = inference.sample_along_control(self._flow, self._scaler, control, temperature, seed)
        if len(diverged := (poses.abs().amax(1) >= inference.DIVERGED).nonzero()):
            raise DataError(
                f"The model diverged after {diverged[0].item() / self.frame_rate:.1f} s. "
                "Lower the temperature, ease the path, or train it longer."
            )
        return self._scaler.to_animation(poses, control, as_floats(start))

    def generate(
        self, source: str, out: Path, *, temperature: float = inference.TEMPERATURE, seed: int = 0
    ) -> list[Path]:
        """Generate motion along a path, as `dalsegno generate` does, and return the paths that were written.

        Args:
            source: A BVH file whose path to follow, a table of waypoints, or a folder of those.
            out: The BVH file or the folder to write.
            temperature: How much the motion varies. At 0 there is no noise.
            seed: The seed of the noise.
        """

        def convert(path: Path, target: Path) -> None:
            if target.suffix.lower() != bvh.SUFFIX:
                raise DataError(f"A motion model writes BVH, so --out must end in {bvh.SUFFIX}, unlike {target}.")
            route = self._path_from_bvh(path) if path.suffix.lower() == bvh.SUFFIX else self._path_from_waypoints(path)
            if len(route) < 2:
                raise DataError(
                    f"{path} gives no path: it is over within one frame at {self.frame_rate:g} fps. "
                    "Check that its times are in seconds."
                )
            control = paths.path_to_control(route, self.frame_rate)
            self._warn_if_out_of_range(control, path)
            bvh.save(target, self.walk(control, route[0], temperature=temperature, seed=seed))

        return outputs.convert_all(
            outputs.pair_with_outputs(Path(source), Path(out), {bvh.SUFFIX, ".csv"}, bvh.SUFFIX), convert
        )

    def evaluate(self, clips: Sequence[Clip]) -> dict[str, Any]:
        """Return the negative log-likelihood, and how fast the feet slide, each with its baseline.

        Args:
            clips: The BVH files to measure on.
        """
        encoded = (data.encode_clip(clip, self._scaler) for clip in clips)
        amounts = {"clips": len(clips), "seconds": round(sum(clip.seconds for clip in clips), 2)}
        return amounts | inference.compute_metrics(self._flow, self._scaler, encoded)

    def _path_from_bvh(self, file: Path) -> Floats:
        """Scaled to this body's size, so that the file's unit and skeleton do not matter."""
        animation = bvh.load(file)
        if capture_artifacts.has_t_pose(animation):
            animation = animation[1:]
        if len(animation) > 1 and (cause := mocap.frame_rate_problem(animation.frame_rate)):
            raise DataError(f"{file}: {cause}. {mocap.SET_FRAME_TIME}.")
        if len(animation) / animation.frame_rate > waypoints.MAX_SECONDS:
            raise DataError(f"{file} lasts over {waypoints.MAX_SECONDS:,} s. Check its 'Frame Time:', or cut it.")
        own, other = self.skeleton, animation.skeleton
        scale = own.height / other.height if skeleton_difference(own, other) else bone_length(own) / bone_length(other)
        return paths.extract_path(animation.resampled(self.frame_rate), up_axis(animation)) * [scale, scale, 1]

    def _path_from_waypoints(self, file: Path) -> Floats:
        points, times = waypoints.read(file, self._scaler.features.up, self.pace)
        legs = np.linalg.norm(np.diff(points, axis=0), axis=1)
        is_too_slow = (legs <= _MIN_PACE * self.pace * np.diff(times)).all()
        if (length := legs.sum()) and (length < self.skeleton.height or is_too_slow):
            warnings.warn(
                f"{file}: the path is {length:.3g} long and takes {times[-1]:.3g} s, but the body is "
                f"{self.skeleton.height:.3g} tall and usually goes {self.pace:.3g} a second. "
                "Waypoints are in the unit of the model's skeleton, and times in seconds.",
                stacklevel=2,
            )
        return paths.path_from_waypoints(points, times, self.frame_rate)

    def _warn_if_out_of_range(self, control: Floats, file: Path) -> None:
        low, high = self._scaler.limits
        beyond = np.maximum(np.minimum(low, 0) - control, control - high) / (high - low)
        frame, axis = np.unravel_index(beyond.argmax(), beyond.shape)
        if beyond[frame, axis] > 0.1:
            warnings.warn(
                f"{file}: at {frame / self.frame_rate:.1f} s the {_CONTROLS[axis]} is {control[frame, axis]:.3g}, "
                f"and the model has seen about {low[axis]:.3g} to {high[axis]:.3g}. "
                "Expect a poor gait, or ease the path.",
                stacklevel=2,
            )
