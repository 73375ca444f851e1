"""How fast the feet slide, as a function of the flow's poses that has a gradient."""

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.motion.features import pose_layout
from dalsegno.motion.skeleton import find_feet
from dalsegno.recipes.motion.scaler import PoseScaler


class FootSlide(nn.Module):
    """A differentiable measure of foot sliding, by forward kinematics from the hips. Lengths are in heights."""

    def __init__(self, scaler: PoseScaler) -> None:
        super().__init__()
        layout, skeleton = pose_layout(scaler.features), scaler.features.skeleton
        self._parents, self._hips, self._frame_rate = skeleton.parents, layout.hips, scaler.frame_rate
        self._soles = sorted(joint for side in find_feet(skeleton) for joint in side)
        legs = set(self._soles)
        for joint in reversed(range(self._hips + 1, len(skeleton.names))):
            if joint in legs:
                legs.add(skeleton.parents[joint])
        self._legs = sorted(legs)
        # Each joint's rotation vector and position are affine in the pose.
        origin = scaler.unscale_poses(np.zeros((1, len(scaler.stds))))
        affine = np.concatenate([scaler.unscale_poses(np.eye(len(scaler.stds))) - origin, origin]).reshape(
            len(scaler.stds) + 1, -1, 3
        )
        joints = np.zeros((len(scaler.stds) + 1, len(skeleton.names), 2, 3))
        joints[-1, :, 1] = skeleton.offsets
        joints[:, layout.rotating_joints, 0], joints[:, layout.translating_joints, 1] = np.split(
            affine, [len(layout.rotating_joints)], 1
        )
        joints[:, :, 1] /= skeleton.height
        means = np.tile(np.eye(3), (len(skeleton.names), 1, 1))
        means[layout.rotating_joints] = [mean.as_matrix() for mean in layout.mean_rotations]
        self.affine = nn.Buffer(torch.tensor(joints[:, self._legs]).float().flatten(1))
        self.means = nn.Buffer(torch.tensor(means[self._legs]).float())
        speeds = scaler.unscale_control(np.array([np.zeros(3), np.ones(3)])) / [skeleton.height, skeleton.height, 1]
        self.speeds = nn.Buffer(torch.tensor(speeds).float())

    def forward(self, poses: Tensor, control: Tensor) -> Tensor:
        """The ground speed of the slowest joint of the feet, in each frame but the first: `[batch, frames - 1]`."""
        rotations, shifts = (poses @ self.affine[:-1] + self.affine[-1]).unflatten(2, (-1, 2, 3)).unbind(3)
        world: dict[int, tuple[Tensor, Tensor]] = {}
        for joint, rotation, shift in zip(
            self._legs, (self.means @ _rotation_matrices(rotations)).unbind(2), shifts.unbind(2), strict=True
        ):
            if joint != self._hips:
                matrix, position = world[self._parents[joint]]
                rotation, shift = matrix @ rotation, position + (matrix * shift[..., None, :]).sum(-1)
            world[joint] = rotation, shift
        left, _, forward = torch.stack([world[joint][1] for joint in self._soles], 2).unbind(3)
        moved = self.speeds[0].lerp(self.speeds[1], control[:, 1:]) / self._frame_rate
        ahead, aside, turned = moved[..., None].unbind(2)
        sin, cos = turned.sin(), turned.cos()
        moves = [
            left[:, 1:] + aside - (left[:, :-1] * cos - forward[:, :-1] * sin),
            forward[:, 1:] + ahead - (left[:, :-1] * sin + forward[:, :-1] * cos),
        ]
        speeds: Tensor = torch.linalg.vector_norm(torch.stack(moves, 3), dim=3) * self._frame_rate
        return speeds.amin(2)


def _rotation_matrices(vectors: Tensor) -> Tensor:
    """Rodrigues' formula."""
    angle = (vectors.square().sum(-1) + 1e-12).sqrt()[..., None, None]
    (x, y, z), zero = vectors.unbind(-1), torch.zeros_like(vectors[..., 0])
    cross = torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], -1).unflatten(-1, (3, 3)) / angle
    matrices: Tensor = torch.eye(3, device=vectors.device) + angle.sin() * cross + (1 - angle.cos()) * cross @ cross
    return matrices
