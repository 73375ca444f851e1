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
    LocalTransform,
    as_floats,
    forward_kinematics,
    from_local_transforms,
    local_transforms,
    rotation_to_y_up,
    up_axis,
    validate_frame_rate,
)
from dalsegno.motion.skeleton import Floats, Skeleton, find_hips

VERSION = 1
_SHORTEST_REACH = 0.05
_MAX_REST_POSE_GAP = (
    0.15  # Of the height. Captured people differ by less, and the hands of a T-pose and an A-pose by more.
)


class EncodedMotion(NamedTuple):
    """The result of `Features.encode`, a named tuple whose fields are the arguments of `Features.decode`.

    Attributes:
        poses: The body's pose in each frame, `[frames, features]`.
        control: The path, `[frames, 3]`, as the speed forward and to the left in units a second, and the turning to the
            left in radians.
        frame_rate: The frames a second.
        start: Where the path begins, as two coordinates on the ground and the heading.
    """

    poses: Floats
    control: Floats
    frame_rate: float
    start: Floats


class PoseLayout(NamedTuple):
    """What the numbers in a pose stand for: three for each rotating joint, then three for each translating one.

    Attributes:
        hips: The joint whose transform is relative to the path.
        mean_rotations: For each rotating joint, the rotation that its rotation vector starts from.
        weights: For each number, about how far a change of one moves the body, in heights.
    """

    hips: int
    rotating_joints: list[int]
    translating_joints: list[int]
    mean_rotations: list[Rotation]
    weights: Floats


class Features:
    """A converter between animations and what a motion model works with, which is poses and a control signal.

    A pose is each joint's rotation vector, relative to its mean rotation, and then each movable joint's position. The
    hips are relative to the smoothed path, so a pose says nothing of where the body is or which way it faces.

    Args:
        animations: The training clips. They give the mean rotations, and their commonest skeleton is used.
        up: The axis that points up, which is `x`, `y`, `z`, `-x`, `-y` or `-z`. The default is the direction from the
            feet to the hips.
    """

    def __init__(self, animations: Iterable[Animation], *, up: str | None = None) -> None:
        clips = [each[:: len(each) // 200 + 1] for each in animations]
        if not clips:
            raise DataError("Features takes at least one Animation.")
        self._set_skeleton(Counter(clip.skeleton for clip in clips).most_common(1)[0][0])
        self.up = up or Counter(map(up_axis, clips)).most_common(1)[0][0]
        relative = [joints for joints, _ in map(self._relative_to_path, clips)]
        self._mean_rotations = [
            Rotation.concatenate([joints[j].rotation for joints in relative]).mean() for j in self._rotating_joints
        ]

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> "Features":
        """Make a converter from a saved state, without the animations.

        Args:
            state: What `state_dict` returned.
        """
        features = cls.__new__(cls)
        features.load_state_dict(state)
        return features

    def state_dict(self) -> dict[str, Any]:
        """Return the state as plain numbers and text, for `Run.track` or JSON."""
        means = [mean.as_quat().tolist() for mean in self._mean_rotations]
        return {"version": VERSION, "skeleton": dataclasses.asdict(self.skeleton), "up": self.up, "means": means}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the skeleton and the mean rotations.

        Args:
            state: What `state_dict` returned.
        """
        if state["version"] != VERSION:
            raise CheckpointError(f"The features have version {state['version']}, not {VERSION}. Upgrade dalsegno.")
        self._set_skeleton(Skeleton(**state["skeleton"]))
        self.up = state["up"]
        self._mean_rotations = _load_mean_rotations(state)

    def encode(self, animation: Animation) -> EncodedMotion:
        """Split an animation into poses and a control signal.

        Args:
            animation: A clip with the same joints. If its skeleton has another size or unit, it is scaled to this one.
        """
        joints, path = self._relative_to_path(animation)
        rotations = [
            (mean.inv() * joints[j].rotation).as_rotvec()
            for j, mean in zip(self._rotating_joints, self._mean_rotations, strict=True)
        ]
        poses = np.concatenate([*rotations, *(joints[joint].translation for joint in self._translating_joints)], 1)
        return EncodedMotion(poses, paths.path_to_control(path, animation.frame_rate), animation.frame_rate, path[0])

    def decode(
        self, poses: ArrayLike, control: ArrayLike, frame_rate: float, start: ArrayLike = (0, 0, 0)
    ) -> Animation:
        """Make an animation from poses and a control signal. This is the inverse of `encode`.

        Args:
            poses: The body's pose in each frame, `[frames, features]`.
            control: The path, `[frames, 3]`, as in `EncodedMotion`.
            frame_rate: The frames a second.
            start: Where the path begins, as two coordinates on the ground and the heading.
        """
        poses, control = as_floats(poses), as_floats(control)
        width = 3 * (len(self._rotating_joints) + len(self._translating_joints))
        if poses.shape[1:] != (width,) or control.shape != (len(poses), 3) or not len(poses):
            given = f"{list(poses.shape)} and {list(control.shape)}"
            raise DataError(f"decode takes poses [frames, {width}] and control [frames, 3], not {given}.")
        if not (np.isfinite(poses).all() and np.isfinite(control).all()):
            raise DataError("The poses or the control hold NaN or infinity. Check the model that made them.")
        frames, parts = len(poses), iter(np.split(poses, width // 3, 1))
        rotations = [Rotation.identity(frames)] * len(self.skeleton.names)
        translations = [np.tile(offset, (frames, 1)) for offset in self.skeleton.offsets]
        for joint, mean in zip(self._rotating_joints, self._mean_rotations, strict=True):
            rotations[joint] = mean * Rotation.from_rotvec(next(parts))
        for joint in self._translating_joints:
            translations[joint] = next(parts)
        if (start := as_floats(start)).shape != (3,) or not np.isfinite(start).all():
            raise DataError(f"start is two coordinates on the ground and a heading, not {start.tolist()}.")
        path = paths.control_to_path(control, validate_frame_rate(frame_rate), start)
        from_upright, facing = Rotation.from_matrix(rotation_to_y_up(self.up).T), _heading_rotation(path)
        rotations[self._hips] = from_upright * facing * rotations[self._hips]
        above = np.sum(self.skeleton.offsets[: self._hips], 0)
        translations[self._hips] = (
            from_upright.apply(facing.apply(translations[self._hips]) + paths.ground_positions(path)) - above
        )
        return from_local_transforms(self.skeleton, list(map(LocalTransform, rotations, translations)), frame_rate)

    def _set_skeleton(self, skeleton: Skeleton) -> None:
        if (hips_joint := find_hips(skeleton)) is None:
            raise DataError(
                f"The skeleton cannot follow a path: its root, '{skeleton.names[0]}', lacks some of the three position "
                "and three rotation channels. Export it with root motion."
            )
        self.skeleton, self._hips = skeleton, hips_joint
        self._rotating_joints = _joints_with("rotation", skeleton, hips_joint)
        self._translating_joints = _joints_with("position", skeleton, hips_joint)

    def _relative_to_path(self, animation: Animation) -> tuple[list[LocalTransform], Floats]:
        """Each joint's transform, the hips' relative to the path; and the path."""
        own = animation.skeleton
        if difference := skeleton_difference(own, self.skeleton):
            raise DataError(f"The animation has another skeleton: {difference}. Retarget it.")
        scale, upright = bone_length(self.skeleton) / bone_length(own), rotation_to_y_up(self.up)
        path = paths.extract_path(animation, self.up) * [scale, scale, 1]
        joints = [
            LocalTransform(rotation, scale * translation) for rotation, translation in local_transforms(animation)
        ]
        matrices, positions = next(itertools.islice(forward_kinematics(animation), self._hips, None))
        to_path_frame = _heading_rotation(path).inv()
        joints[self._hips] = LocalTransform(
            to_path_frame * Rotation.from_matrix(upright @ matrices),
            to_path_frame.apply(scale * positions @ upright.T - paths.ground_positions(path)),
        )
        return joints, path


def pose_layout(features: Features) -> PoseLayout:
    """Describe the poses that `features` encodes."""
    skeleton, hips_joint = features.skeleton, find_hips(features.skeleton) or 0
    rotating, translating = (
        _joints_with("rotation", skeleton, hips_joint),
        _joints_with("position", skeleton, hips_joint),
    )
    reach = np.zeros(len(skeleton.names))
    for joint, parent in reversed(list(enumerate(skeleton.parents))[1:]):
        reach[parent] = max(reach[parent], reach[joint] + float(np.linalg.norm(skeleton.offsets[joint])))
    levers = reach[rotating].clip(_SHORTEST_REACH * skeleton.height)
    weights = np.repeat(np.concatenate([levers, np.ones(len(translating))]) / skeleton.height, 3)
    return PoseLayout(hips_joint, rotating, translating, _load_mean_rotations(features.state_dict()), weights)


def _joints_with(kind: str, skeleton: Skeleton, hips_joint: int) -> list[int]:
    """The joints from the hips on that have a channel of this kind.

    Joints above the hips, such as a reference on the floor, stay at rest: the hips take over their motion.
    """
    joints = range(hips_joint, len(skeleton.names))
    return [joint for joint in joints if any(channel.endswith(kind) for channel in skeleton.channels[joint])]


def _load_mean_rotations(state: Mapping[str, Any]) -> list[Rotation]:
    return [Rotation(mean, normalize=False) for mean in state["means"]]


def skeleton_difference(one: Skeleton, other: Skeleton) -> str | None:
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
    gaps[: (find_hips(other) or 0) + 1] = 0
    for joint, parent in enumerate(other.parents[1:], 1):
        gaps[joint] += gaps[parent]
    if len(far := np.flatnonzero(np.linalg.norm(gaps, axis=1) > _MAX_REST_POSE_GAP * other.height)):
        return f"it has another rest pose, in which '{one.names[far[0]]}' lies elsewhere"
    return None


def bone_length(skeleton: Skeleton) -> float:
    """The length of all bones together: a size that does not depend on the rest pose."""
    return float(np.linalg.norm(skeleton.offsets, axis=1)[(find_hips(skeleton) or 0) + 1 :].sum()) or 1.0


def _heading_rotation(path: Floats) -> Rotation:
    return Rotation.from_rotvec(path[:, 2:] * [0, 1, 0])
