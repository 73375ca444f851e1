"""A skeleton in motion: forward kinematics, resampling and mirroring."""

import dataclasses
import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from dalsegno.errors import DataError
from dalsegno.motion.skeleton import Floats, Skeleton, feet, hips, pairs, rest_pose

AXES = ("x", "y", "z", "-x", "-y", "-z")
MAX_VALUES = 2**28
_LOPSIDED = 0.15  # Of the height. Captured bodies stay far below it.


@dataclasses.dataclass(frozen=True, eq=False)
class Animation:
    """What a BVH file holds.

    Attributes:
        values: `[frames, channels]`, joint by joint. Rotations are in degrees. A position takes the place of the
            joint's offset on its axis.
        frame_rate: Frames a second.
    """

    skeleton: Skeleton
    values: Floats
    frame_rate: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", as_floats(self.values))
        object.__setattr__(self, "frame_rate", checked_rate(self.frame_rate))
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
        """Every joint's place in the world, `[frames, joints, 3]`."""
        return np.stack([place for _, place in placed(self)], 1)

    def resampled(self, frame_rate: float) -> "Animation":
        """At another rate, from the same first frame. Rotations take the shortest way between their neighbours."""
        step = self.frame_rate / checked_rate(frame_rate)
        if (len(self) - 1) / step * self.values.shape[1] > MAX_VALUES:
            raise DataError(f"{len(self):,} frames at {self.frame_rate:g} fps are too many at {frame_rate:g} fps.")
        if step == round(step):
            return self[:: round(step)]
        times = np.arange(int((len(self) - 1) / step + 1e-9) + 1) * step
        before = times.astype(np.int64)
        after, share = np.minimum(before + 1, len(self) - 1), (times - before)[:, None]
        joints = [
            (
                turn[before] * Rotation.from_rotvec(share * (turn[before].inv() * turn[after]).as_rotvec()),
                (1 - share) * shift[before] + share * shift[after],
            )
            for turn, shift in transforms(self)
        ]
        return assembled(self.skeleton, joints, frame_rate)

    def mirrored(self) -> "Animation":
        """With left and right exchanged, on the same skeleton.

        Raises:
            DataError: The joints' names tell no sides, or the rest pose is not symmetric.
        """
        skeleton, sides = self.skeleton, pairs(self.skeleton)
        if not sides:
            raise DataError("The skeleton cannot be mirrored: no joints are named as pairs, like LeftArm and RightArm.")
        rest, (left, right) = rest_pose(skeleton), np.array(sides).T
        across = int(np.abs(rest[left] - rest[right]).sum(0).argmax())
        flip = np.where(np.arange(3) == across, -1.0, 1.0)
        partners = np.arange(len(rest))
        partners[left], partners[right] = right, left
        centred = rest - rest[hips(skeleton) or 0]
        if np.abs(centred[partners] * flip - centred).max() > _LOPSIDED * skeleton.height:
            raise DataError("The skeleton cannot be mirrored: its rest pose is not symmetric.")
        own, offsets = list(transforms(self)), np.array(skeleton.offsets)
        offsets[0] = 0
        joints = [
            (
                Rotation.from_quat(own[other][0].as_quat() * [*-flip, 1]),
                offsets[joint] + (own[other][1] - offsets[other]) * flip,
            )
            for joint, other in enumerate(partners)
        ]
        if up_axis(self)[-1] == "xyz"[across]:  # It rests on its side, so the reflection has turned it upside down.
            over = Rotation.from_rotvec(np.pi * np.eye(3)[(across + 1) % 3])
            joints[0] = over * joints[0][0], over.apply(joints[0][1])
        return assembled(skeleton, joints, self.frame_rate)


def as_floats(values: Any) -> Floats:
    """Numbers that a user gave. A tensor may be on any device, in any precision, and have a gradient."""
    return np.asarray(values.detach().cpu().double().numpy() if hasattr(values, "detach") else values, np.float64)


def checked_rate(frame_rate: float) -> float:
    """A frame rate that a user gave."""
    if not isinstance(frame_rate, int | float | np.number) or not 0 < float(frame_rate) < math.inf:
        raise DataError(f"A frame rate is a positive number of frames a second, not {frame_rate!r}.")
    return float(frame_rate)


def transforms(animation: Animation) -> Iterator[tuple[Rotation, Floats]]:
    """Each joint's rotation and translation relative to its parent, in every frame."""
    first, frames = 0, len(animation)
    for offset, channels in zip(animation.skeleton.offsets, animation.skeleton.channels, strict=True):
        own = dict(zip(channels, animation.values[:, first : first + len(channels)].T, strict=True))
        first += len(channels)
        shift = np.tile(offset, (frames, 1))
        for axis, letter in enumerate("XYZ"):
            shift[:, axis] = own.get(f"{letter}position", offset[axis])
        if order := _order(channels):
            angles = np.stack([own[f"{letter}rotation"] for letter in order], 1)
            yield Rotation.from_euler(order, angles, degrees=True), shift  # Capitals: about the joint's own axes.
        else:
            yield Rotation.identity(frames), shift


def placed(animation: Animation) -> Iterator[tuple[Floats, Floats]]:
    """Each joint's rotation matrices and places in the world."""
    ancestors = [(-1, np.eye(3), np.zeros(3))]
    for joint, (turn, shift) in enumerate(transforms(animation)):
        while ancestors[-1][0] != animation.skeleton.parents[joint]:
            ancestors.pop()
        _, matrix, place = ancestors[-1]
        ancestors.append((joint, matrix @ turn.as_matrix(), place + (matrix @ shift[..., None])[..., 0]))
        yield ancestors[-1][1:]


def assembled(skeleton: Skeleton, joints: list[tuple[Rotation, Floats]], frame_rate: float) -> Animation:
    """The inverse of `transforms`, as far as each joint has the channels for it."""
    columns = []
    for (turn, shift), channels in zip(joints, skeleton.channels, strict=True):
        own = {f"{letter}position": shift[:, axis] for axis, letter in enumerate("XYZ")}
        if order := _order(channels):
            # An axis that the joint lacks goes in the middle, which is the one place that is limited to ±90°.
            order = order[0] + "".join(sorted(set("XYZ") - set(order))) + order[1:]
            with warnings.catch_warnings(action="ignore"):  # In gimbal lock the angles are not unique, but right.
                angles = np.unwrap(turn.as_euler(order, degrees=True), period=360, axis=0)
            own |= {f"{letter}rotation": angle for letter, angle in zip(order, angles.T, strict=True)}
        columns += [own[channel] for channel in channels]
    return Animation(skeleton, np.array(columns).reshape(-1, len(joints[0][1])).T, frame_rate)


def up_axis(animation: Animation) -> str:
    """The way from the feet to the hips. Without feet, the axis along which the body is longest."""
    places, soles = animation[:: len(animation) // 50 + 1].positions(), [*np.ravel(feet(animation.skeleton))]
    if not soles:
        return AXES[np.ptp(places, axis=1).mean(0).argmax()]
    way = (places[:, hips(animation.skeleton) or 0] - places[:, soles].mean(1)).mean(0)
    return AXES[np.concatenate([way, -way]).argmax()]


def uprighting(up: str) -> Floats:
    """The rotation matrix that turns this axis to +y."""
    if up not in AXES:
        raise DataError(f"up must be one of {', '.join(AXES)}, not {up!r}.")
    axis = np.eye(3)["xyz".index(up[-1])] * (-1 if up[0] == "-" else 1)
    side = np.eye(3)[1 if up[-1] == "x" else 0]
    return np.array([side, axis, np.cross(side, axis)])


def _order(channels: tuple[str, ...]) -> str:
    return "".join(channel[0] for channel in channels if channel.endswith("rotation"))
