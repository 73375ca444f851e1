"""A skeleton in motion: forward kinematics, resampling and mirroring."""

import dataclasses
import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from dalsegno.errors import DataError
from dalsegno.motion.skeleton import Floats, Skeleton, find_feet, find_hips, left_right_pairs, rest_pose

AXES = ("x", "y", "z", "-x", "-y", "-z")
MAX_VALUES = 2**28
_MAX_ASYMMETRY = 0.15  # Of the height. Captured bodies stay far below it.


class LocalTransform(NamedTuple):
    """One joint's rotation and translation relative to its parent, in every frame."""

    rotation: Rotation
    translation: Floats


class WorldTransform(NamedTuple):
    """One joint's rotation `matrices`, `[frames, 3, 3]`, and `positions`, `[frames, 3]`, in the world."""

    matrices: Floats
    positions: Floats


@dataclasses.dataclass(frozen=True, eq=False)
class Animation:
    """A motion-capture clip as a BVH file holds it. `len` counts its frames, and a slice takes some of them.

    Attributes:
        skeleton: The joints that move.
        values: The channels' values, `[frames, channels]`, joint by joint. Rotations are in degrees. A position takes
            the place of the joint's offset on its axis.
        frame_rate: The frames a second.
    """

    skeleton: Skeleton
    values: Floats
    frame_rate: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", as_floats(self.values))
        object.__setattr__(self, "frame_rate", validate_frame_rate(self.frame_rate))
        width = sum(map(len, self.skeleton.channels))
        if self.values.ndim != 2 or self.values.shape[1] != width or not len(self.values):
            raise DataError(f"This skeleton takes values of shape [frames, {width}], not {list(self.values.shape)}.")
        if not np.isfinite(self.values).all():
            raise DataError("The animation holds NaN or infinity. Check the model that made it.")

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, frames: slice) -> "Animation":
        """Some of the frames, as in `clip[1:]`. A step divides the frame rate."""
        if not isinstance(frames, slice):
            raise TypeError(f"An Animation takes a slice, such as clip[3:4], not {frames!r}.")
        return Animation(self.skeleton, self.values[frames], self.frame_rate / abs(frames.step or 1))

    def positions(self) -> Floats:
        """Return every joint's position in the world, `[frames, joints, 3]`."""
        return np.stack([joint.positions for joint in forward_kinematics(self)], 1)

    def resampled(self, frame_rate: float) -> "Animation":
        """Return the animation at another frame rate, from the same first frame. Rotations take the shortest way.

        Args:
            frame_rate: The new frames a second.
        """
        step = self.frame_rate / validate_frame_rate(frame_rate)
        if (len(self) - 1) / step * self.values.shape[1] > MAX_VALUES:
            raise DataError(f"{len(self):,} frames at {self.frame_rate:g} fps are too many at {frame_rate:g} fps.")
        if step == round(step):
            return self[:: round(step)]
        times = np.arange(int((len(self) - 1) / step + 1e-9) + 1) * step
        before = times.astype(np.int64)
        after, fraction = np.minimum(before + 1, len(self) - 1), (times - before)[:, None]
        joints = [
            LocalTransform(
                rotation[before]
                * Rotation.from_rotvec(fraction * (rotation[before].inv() * rotation[after]).as_rotvec()),
                (1 - fraction) * translation[before] + fraction * translation[after],
            )
            for rotation, translation in local_transforms(self)
        ]
        return from_local_transforms(self.skeleton, joints, frame_rate)

    def mirrored(self) -> "Animation":
        """Return the animation with left and right exchanged, on the same skeleton.

        Raises:
            DataError: The joints' names tell no sides, or the rest pose is not symmetric.
        """
        skeleton, sides = self.skeleton, left_right_pairs(self.skeleton)
        if not sides:
            raise DataError("The skeleton cannot be mirrored: no joints are named as pairs, like LeftArm and RightArm.")
        rest, (left, right) = rest_pose(skeleton), np.array(sides).T
        lateral_axis = int(np.abs(rest[left] - rest[right]).sum(0).argmax())
        flip = np.where(np.arange(3) == lateral_axis, -1.0, 1.0)
        partners = np.arange(len(rest))
        partners[left], partners[right] = right, left
        centered = rest - rest[find_hips(skeleton) or 0]
        if np.abs(centered[partners] * flip - centered).max() > _MAX_ASYMMETRY * skeleton.height:
            raise DataError("The skeleton cannot be mirrored: its rest pose is not symmetric.")
        own, offsets = list(local_transforms(self)), np.array(skeleton.offsets)
        offsets[0] = 0
        joints = [
            LocalTransform(
                Rotation.from_quat(own[other].rotation.as_quat() * [*-flip, 1]),
                offsets[joint] + (own[other].translation - offsets[other]) * flip,
            )
            for joint, other in enumerate(partners)
        ]
        if (
            up_axis(self)[-1] == "xyz"[lateral_axis]
        ):  # It rests on its side, so the reflection has turned it upside down.
            half_turn = Rotation.from_rotvec(np.pi * np.eye(3)[(lateral_axis + 1) % 3])
            joints[0] = LocalTransform(half_turn * joints[0].rotation, half_turn.apply(joints[0].translation))
        return from_local_transforms(skeleton, joints, self.frame_rate)


def as_floats(values: Any) -> Floats:
    """A user's numbers as a float64 array. A tensor may be on any device, in any precision, and have a gradient."""
    return np.asarray(values.detach().cpu().double().numpy() if hasattr(values, "detach") else values, np.float64)


def validate_frame_rate(frame_rate: float) -> float:
    """Check that a user's frame rate is a positive number, and return it as a float."""
    if not isinstance(frame_rate, int | float | np.number) or not 0 < float(frame_rate) < math.inf:
        raise DataError(f"A frame rate is a positive number of frames a second, not {frame_rate!r}.")
    return float(frame_rate)


def local_transforms(animation: Animation) -> Iterator[LocalTransform]:
    """Each joint's rotation and translation relative to its parent, in every frame."""
    first, frames = 0, len(animation)
    for offset, channels in zip(animation.skeleton.offsets, animation.skeleton.channels, strict=True):
        own = dict(zip(channels, animation.values[:, first : first + len(channels)].T, strict=True))
        first += len(channels)
        translation = np.tile(offset, (frames, 1))
        for axis, letter in enumerate("XYZ"):
            translation[:, axis] = own.get(f"{letter}position", offset[axis])
        if order := _rotation_order(channels):
            angles = np.stack([own[f"{letter}rotation"] for letter in order], 1)
            # Capital letters mean intrinsic rotations, about the joint's own axes.
            yield LocalTransform(Rotation.from_euler(order, angles, degrees=True), translation)
        else:
            yield LocalTransform(Rotation.identity(frames), translation)


def forward_kinematics(animation: Animation) -> Iterator[WorldTransform]:
    """Yield each joint's rotation matrices and positions in the world."""
    ancestors = {-1: WorldTransform(np.eye(3), np.zeros(3))}  # From the root down to the current joint.
    for joint, (rotation, translation) in enumerate(local_transforms(animation)):
        parent = animation.skeleton.parents[joint]
        while next(reversed(ancestors)) != parent:
            ancestors.popitem()
        matrices, positions = ancestors[parent]
        ancestors[joint] = WorldTransform(
            matrices @ rotation.as_matrix(), positions + (matrices @ translation[..., None])[..., 0]
        )
        yield ancestors[joint]


def from_local_transforms(skeleton: Skeleton, joints: list[LocalTransform], frame_rate: float) -> Animation:
    """The inverse of `local_transforms`, as far as each joint has the channels for it."""
    columns = []
    for (rotation, translation), channels in zip(joints, skeleton.channels, strict=True):
        own = {f"{letter}position": translation[:, axis] for axis, letter in enumerate("XYZ")}
        if order := _rotation_order(channels):
            # An axis that the joint lacks goes in the middle, which is the one place that is limited to ±90°.
            order = order[0] + "".join(sorted(set("XYZ") - set(order))) + order[1:]
            with warnings.catch_warnings(action="ignore"):  # In gimbal lock the angles are not unique, but right.
                angles = np.unwrap(rotation.as_euler(order, degrees=True), period=360, axis=0)
            own |= {f"{letter}rotation": angle for letter, angle in zip(order, angles.T, strict=True)}
        columns += [own[channel] for channel in channels]
    return Animation(skeleton, np.array(columns).reshape(-1, len(joints[0].translation)).T, frame_rate)


def up_axis(animation: Animation) -> str:
    """The axis that points from the feet to the hips. Without feet, the one along which the body is longest."""
    positions, soles = animation[:: len(animation) // 50 + 1].positions(), [*np.ravel(find_feet(animation.skeleton))]
    if not soles:
        return AXES[np.ptp(positions, axis=1).mean(0).argmax()]
    direction = (positions[:, find_hips(animation.skeleton) or 0] - positions[:, soles].mean(1)).mean(0)
    return AXES[np.concatenate([direction, -direction]).argmax()]


def rotation_to_y_up(up: str) -> Floats:
    """The rotation matrix that turns this axis to +y."""
    if up not in AXES:
        raise DataError(f"up must be one of {', '.join(AXES)}, not {up!r}.")
    axis = np.eye(3)["xyz".index(up[-1])] * (-1 if up[0] == "-" else 1)
    side = np.eye(3)[1 if up[-1] == "x" else 0]
    return np.array([side, axis, np.cross(side, axis)])


def _rotation_order(channels: tuple[str, ...]) -> str:
    return "".join(channel[0] for channel in channels if channel.endswith("rotation"))
