"""How fast the feet slide, as a function of the flow's poses that has a gradient."""

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.motion.skeleton import feet
from dalsegno.recipes.motion.body import Body


class Footing(nn.Module):
    """Forward kinematics from the hips to the feet. Lengths are in heights."""

    def __init__(self, body: Body) -> None:
        super().__init__()
        features, skeleton = body.features, body.features.skeleton
        self._parents, self._hips, self._frame_rate = skeleton.parents, features._hips, body.frame_rate
        self._soles = sorted(joint for side in feet(skeleton) for joint in side)
        legs = set(self._soles)
        for joint in reversed(range(self._hips + 1, len(skeleton.names))):
            legs |= {skeleton.parents[joint]} if joint in legs else set()
        self._legs = sorted(legs)
        # Each joint's rotation vector and position are affine in the pose.
        origin = body.unscaled(np.zeros((1, len(body.spreads))))
        affine = np.concatenate([body.unscaled(np.eye(len(body.spreads))) - origin, origin]).reshape(
            len(body.spreads) + 1, -1, 3
        )
        joints = np.zeros((len(body.spreads) + 1, len(skeleton.names), 2, 3))
        joints[-1, :, 1] = skeleton.offsets
        joints[:, features._turning, 0], joints[:, features._moving, 1] = np.split(affine, [len(features._turning)], 1)
        joints[:, :, 1] /= skeleton.height
        means = np.tile(np.eye(3), (len(skeleton.names), 1, 1))
        means[features._turning] = [mean.as_matrix() for mean in features._means]
        self.affine = nn.Buffer(torch.tensor(joints[:, self._legs]).float().flatten(1))
        self.means = nn.Buffer(torch.tensor(means[self._legs]).float())
        speeds = body.unscaled_control(np.array([np.zeros(3), np.ones(3)])) / [skeleton.height, skeleton.height, 1]
        self.speeds = nn.Buffer(torch.tensor(speeds).float())

    def forward(self, poses: Tensor, control: Tensor) -> Tensor:
        """The ground speed of the slowest joint of the feet, in each frame but the first: `[batch, frames - 1]`."""
        turns, shifts = (poses @ self.affine[:-1] + self.affine[-1]).unflatten(2, (-1, 2, 3)).unbind(3)
        world: dict[int, tuple[Tensor, Tensor]] = {}
        for joint, turn, shift in zip(
            self._legs, (self.means @ _matrices(turns)).unbind(2), shifts.unbind(2), strict=True
        ):
            if joint != self._hips:
                matrix, place = world[self._parents[joint]]
                turn, shift = matrix @ turn, place + (matrix * shift[..., None, :]).sum(-1)
            world[joint] = turn, shift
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


def _matrices(vectors: Tensor) -> Tensor:
    """Rodrigues' formula."""
    angle = (vectors.square().sum(-1) + 1e-12).sqrt()[..., None, None]
    (x, y, z), zero = vectors.unbind(-1), torch.zeros_like(vectors[..., 0])
    cross = torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], -1).unflatten(-1, (3, 3)) / angle
    matrices: Tensor = torch.eye(3, device=vectors.device) + angle.sin() * cross + (1 - angle.cos()) * cross @ cross
    return matrices
