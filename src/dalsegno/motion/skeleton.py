"""A hierarchy of joints, and what its names and rest pose tell about the body."""

import dataclasses
import re
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dalsegno.errors import DataError

Floats = NDArray[np.float64]

CHANNELS = tuple(f"{axis}{kind}" for kind in ("position", "rotation") for axis in "XYZ")
_FOOT = re.compile(r"foot|ankle|toe|heel|paw|hoof", re.IGNORECASE)
# LeftArm, arm_left, LHipJoint, lShldr, lhand, "Bip01 L Thigh", upperleg01.L, ArmL
_LEFT = re.compile(r"[Ll]eft|LEFT|(?<![A-Za-z])[Ll]|(?<=[a-z])L(?![a-z])")
_RIGHT = {"left": "right", "Left": "Right", "LEFT": "RIGHT", "l": "r", "L": "R"}


@dataclasses.dataclass(frozen=True)
class Skeleton:
    """A hierarchy of joints, in the order of a BVH file. An End Site counts as a joint, named `PARENT_end`.

    Attributes:
        names: Each joint's name.
        parents: The index of each joint's parent. The root comes first, and has -1.
        offsets: Each joint's position relative to its parent, at rest.
        channels: Each joint's channels in its own order, such as `("Zrotation", "Xrotation", "Yrotation")`.
    """

    names: tuple[str, ...]
    parents: tuple[int, ...]
    offsets: tuple[tuple[float, ...], ...]
    channels: tuple[tuple[str, ...], ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", tuple(self.names))
        object.__setattr__(self, "parents", tuple(map(int, self.parents)))
        object.__setattr__(self, "offsets", tuple(tuple(map(float, offset)) for offset in self.offsets))
        object.__setattr__(self, "channels", tuple(map(tuple, self.channels)))
        if not 0 < len(self.names) == len(self.parents) == len(self.offsets) == len(self.channels):
            raise DataError("A Skeleton takes as many parents, offsets and channels as names, and at least one.")
        ancestors = [-1]
        for joint, (name, parent, offset, own) in enumerate(zip(*dataclasses.astuple(self), strict=True)):
            while ancestors and ancestors[-1] != parent:
                ancestors.pop()
            if not ancestors or (joint and parent < 0):
                raise DataError(f"The joint '{name}' has the parent {parent}. List the joints depth first, as in BVH.")
            ancestors.append(joint)
            if len(offset) != 3 or len(set(own) & set(CHANNELS)) != len(own):
                raise DataError(f"The joint '{name}' needs an offset of 3 numbers, and channels out of {CHANNELS}.")

    @cached_property
    def height(self) -> float:
        """The rest pose's greatest extent along an axis, in the file's unit."""
        return float(np.ptp(rest_pose(self), axis=0).max()) or 1.0


def rest_pose(skeleton: Skeleton) -> Floats:
    """The joints' positions at rest, `[joints, 3]`, with the root at the origin."""
    positions = np.zeros((len(skeleton.names), 3))
    for joint, parent in enumerate(skeleton.parents[1:], 1):
        positions[joint] = positions[parent] + skeleton.offsets[joint]
    return positions


def left_right_pairs(skeleton: Skeleton) -> list[tuple[int, int]]:
    """Each left joint with the right one that is named and attached like it."""
    named = {(name, skeleton.parents[joint]): joint for joint, name in enumerate(skeleton.names)}
    found: dict[int, int] = {}
    for joint, name in enumerate(skeleton.names):
        parent = found.get(skeleton.parents[joint], skeleton.parents[joint])
        others = (name[: side.start()] + _RIGHT[side[0]] + name[side.end() :] for side in _LEFT.finditer(name))
        if partners := [named[other, parent] for other in others if (other, parent) in named]:
            found[joint] = partners[0]
    return list(found.items())


def girdle_pairs(skeleton: Skeleton) -> list[tuple[int, int]]:
    """The pairs at which the two sides part, such as the hips and the shoulders."""
    rest, parents, near = rest_pose(skeleton), skeleton.parents, 1e-3 * skeleton.height
    return [
        (left, right)
        for left, right in left_right_pairs(skeleton)
        if np.linalg.norm(rest[left] - rest[right]) > near >= np.linalg.norm(rest[parents[left]] - rest[parents[right]])
    ]


def find_feet(skeleton: Skeleton) -> tuple[list[int], list[int]]:
    """The joints of the left foot and of the right foot, by their names. Both may be empty."""
    found = [(left, right) for left, right in left_right_pairs(skeleton) if _FOOT.search(skeleton.names[left])]
    return [left for left, _ in found], [right for _, right in found]


def find_hips(skeleton: Skeleton) -> int | None:
    """The joint that carries the body: the last with all six channels before the hierarchy branches."""
    found, joint = None, 0
    while True:
        if len(skeleton.channels[joint]) == len(CHANNELS):
            found = joint
        if skeleton.parents.count(joint) != 1:
            return found
        joint += 1
