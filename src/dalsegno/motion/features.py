"""An animation as poses relative to its path, with a control signal; and the way back."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from dalsegno.errors import CheckpointError, DataError
from dalsegno.motion import paths
from dalsegno.motion.animation import (
    Animation,
    as_floats,
    assembled,
    checked_rate,
    placed,
    transforms,
    up_axis,
    uprighting,
)
from dalsegno.motion.skeleton import Floats, Skeleton, hips

VERSION = 1
_SHORTEST_REACH = 0.05
_OTHER_REST = 0.15  # Of the height. Captured people differ by less, and the hands of a T-pose and an A-pose by more.


class Encoded(NamedTuple):
    """The arguments of `Features.decode`.

    Attributes:
        poses: `[frames, features]`.
        control: `[frames, 3]`: speed forward and to the left in units a second, and turning left in radians.
        start: Where the path begins: two coordinates on the ground, and the heading.
    """

    poses: Floats
    control: Floats
    frame_rate: float
    start: Floats


class Features:
    """A pose is each joint's rotation vector, from its mean rotation, and then each movable joint's position.

    The hips' are relative to the smoothed path, so a pose says nothing of where the body is or which way it faces.

    Args:
        animations: They give the mean rotations, and the commonest skeleton among them is used.
        up: `x`, `y`, `z`, `-x`, `-y` or `-z`. The default is the way from the feet to the hips.
    """

    def __init__(self, animations: Iterable[Animation], *, up: str | None = None) -> None:
        clips = [each[:: len(each) // 200 + 1] for each in animations]
        if not clips:
            raise DataError("Features takes at least one Animation.")
        self._set(Counter(clip.skeleton for clip in clips).most_common(1)[0][0])
        self.up = up or Counter(map(up_axis, clips)).most_common(1)[0][0]
        relative = [self._relative(clip)[0] for clip in clips]
        self._means = [Rotation.concatenate([each[joint][0] for each in relative]).mean() for joint in self._turning]

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> "Features":
        """The inverse of `state_dict`."""
        features = cls.__new__(cls)
        features.load_state_dict(state)
        return features

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers and text, for `run.track` or JSON."""
        means = [mean.as_quat().tolist() for mean in self._means]
        return {"version": VERSION, "skeleton": dataclasses.asdict(self.skeleton), "up": self.up, "means": means}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """For `Run`."""
        if state["version"] != VERSION:
            raise CheckpointError(f"The features have version {state['version']}, not {VERSION}. Upgrade dalsegno.")
        self._set(Skeleton(**state["skeleton"]))
        self.up = state["up"]
        self._means = [Rotation(mean, normalize=False) for mean in state["means"]]

    def encode(self, animation: Animation) -> Encoded:
        """A skeleton with the same joints in another size or unit is scaled to this one."""
        joints, path = self._relative(animation)
        turns = [(mean.inv() * joints[j][0]).as_rotvec() for j, mean in zip(self._turning, self._means, strict=True)]
        poses = np.concatenate([*turns, *(joints[joint][1] for joint in self._moving)], 1)
        return Encoded(poses, paths.control_of(path, animation.frame_rate), animation.frame_rate, path[0])

    def decode(
        self, poses: ArrayLike, control: ArrayLike, frame_rate: float, start: ArrayLike = (0, 0, 0)
    ) -> Animation:
        """The inverse of `encode`."""
        poses, control = as_floats(poses), as_floats(control)
        width = 3 * (len(self._turning) + len(self._moving))
        if poses.shape[1:] != (width,) or control.shape != (len(poses), 3) or not len(poses):
            given = f"{list(poses.shape)} and {list(control.shape)}"
            raise DataError(f"decode takes poses [frames, {width}] and control [frames, 3], not {given}.")
        if not (np.isfinite(poses).all() and np.isfinite(control).all()):
            raise DataError("The poses or the control hold NaN or infinity. Check the model that made them.")
        frames, parts = len(poses), iter(np.split(poses, width // 3, 1))
        turns = [Rotation.identity(frames)] * len(self.skeleton.names)
        shifts = [np.tile(offset, (frames, 1)) for offset in self.skeleton.offsets]
        for joint, mean in zip(self._turning, self._means, strict=True):
            turns[joint] = mean * Rotation.from_rotvec(next(parts))
        for joint in self._moving:
            shifts[joint] = next(parts)
        if (start := as_floats(start)).shape != (3,) or not np.isfinite(start).all():
            raise DataError(f"start is two coordinates on the ground and a heading, not {start.tolist()}.")
        path = paths.followed(control, checked_rate(frame_rate), start)
        back, facing = Rotation.from_matrix(uprighting(self.up).T), _facing(path)
        turns[self._hips] = back * facing * turns[self._hips]
        above = np.sum(self.skeleton.offsets[: self._hips], 0)
        shifts[self._hips] = back.apply(facing.apply(shifts[self._hips]) + paths.on_ground(path)) - above
        return assembled(self.skeleton, list(zip(turns, shifts, strict=True)), frame_rate)

    def _set(self, skeleton: Skeleton) -> None:
        if (carrier := hips(skeleton)) is None:
            raise DataError(
                f"The skeleton cannot follow a path: its root, '{skeleton.names[0]}', lacks some of the three position "
                "and three rotation channels. Export it with root motion."
            )
        self.skeleton, self._hips = skeleton, carrier
        kinds = [{channel[1:] for channel in own} for own in skeleton.channels]
        # Joints above the hips, such as a reference on the floor, stay at rest: the hips take over their motion.
        self._turning = [joint for joint in range(carrier, len(kinds)) if "rotation" in kinds[joint]]
        self._moving = [joint for joint in range(carrier, len(kinds)) if "position" in kinds[joint]]

    def _reaches(self) -> Floats:
        """For each feature, about how far a change of one moves the body, in heights."""
        reach = np.zeros(len(self.skeleton.names))
        for joint, parent in reversed(list(enumerate(self.skeleton.parents))[1:]):
            reach[parent] = max(reach[parent], reach[joint] + float(np.linalg.norm(self.skeleton.offsets[joint])))
        turns = reach[self._turning].clip(_SHORTEST_REACH * self.skeleton.height)
        return np.repeat(np.concatenate([turns, np.ones(len(self._moving))]) / self.skeleton.height, 3)

    def _relative(self, animation: Animation) -> tuple[list[tuple[Rotation, Floats]], Floats]:
        """Each joint's transform, the hips' relative to the path; and the path."""
        own = animation.skeleton
        if difference := how_differs(own, self.skeleton):
            raise DataError(f"The animation has another skeleton: {difference}. Retarget it.")
        scale, upright = bone_length(self.skeleton) / bone_length(own), uprighting(self.up)
        path = paths.path_of(animation, self.up) * [scale, scale, 1]
        joints = [(turn, scale * shift) for turn, shift in transforms(animation)]
        matrices, places = next(itertools.islice(placed(animation), self._hips, None))
        away = _facing(path).inv()
        joints[self._hips] = (
            away * Rotation.from_matrix(upright @ matrices),
            away.apply(scale * places @ upright.T - paths.on_ground(path)),
        )
        return joints, path


def how_differs(one: Skeleton, other: Skeleton) -> str | None:
    """How one's joints differ from the other's, in words. Sizes, channels and prefixes such as `rig:` do not count.

    The rest pose does: rotations are relative to it, so on another one they give other poses.
    """
    names, others = ([name.rpartition(":")[2].lower() for name in each.names] for each in (one, other))
    if len(names) != len(others):
        return f"it has {len(names)} joints and ends, not {len(others)}"
    for joint, name in enumerate(one.names):
        if names[joint] != others[joint]:
            return f"it has '{name}' in the place of '{other.names[joint]}'"
        if one.parents[joint] != other.parents[joint]:
            return f"its '{name}' is attached to '{one.names[one.parents[joint]]}'"
    offsets, theirs = np.array(one.offsets), np.array(other.offsets)
    lengths = np.linalg.norm(offsets, axis=1, keepdims=True)
    turned = offsets / lengths.clip(1e-30) * np.linalg.norm(theirs, axis=1, keepdims=True)
    gaps = np.where(lengths > 0, turned - theirs, 0)
    gaps[: (hips(other) or 0) + 1] = 0
    for joint, parent in enumerate(other.parents[1:], 1):
        gaps[joint] += gaps[parent]
    if len(far := np.flatnonzero(np.linalg.norm(gaps, axis=1) > _OTHER_REST * other.height)):
        return f"it has another rest pose, in which '{one.names[far[0]]}' lies elsewhere"
    return None


def bone_length(skeleton: Skeleton) -> float:
    """Of all bones together: a size that does not depend on the rest pose."""
    return float(np.linalg.norm(skeleton.offsets, axis=1)[(hips(skeleton) or 0) + 1 :].sum()) or 1.0


def _facing(path: Floats) -> Rotation:
    return Rotation.from_rotvec(path[:, 2:] * [0, 1, 0])
