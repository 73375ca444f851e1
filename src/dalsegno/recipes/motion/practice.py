"""Losses on motion that the model makes by itself.

By likelihood alone it is only ever shown real poses, and on little data it never learns to get back into step.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from dalsegno import ranks
from dalsegno.motion.skeleton import feet
from dalsegno.recipes.motion.body import Body
from dalsegno.recipes.motion.config import MotionConfig
from dalsegno.recipes.motion.data import Window
from dalsegno.recipes.motion.flow import Flow, Stepper
from dalsegno.recipes.motion.footing import Footing

_WALKERS = 16
_LIFE = 20  # The mean number of steps before a walker begins again from a real window.
_LOST = 8  # Standard deviations.
_HALT_STEPS, _HALT_EVERY = 4, 5
_COMPARED = 4000  # Real frames.
_CONTROL_WEIGHTS = (2, 0.3, 0.5)


class Walkers:
    """Samples that go on from step to step, so that they show what a long one comes to. Track them.

    Args:
        real: Windows of the training data, to begin from, steer like and compare with.
    """

    def __init__(self, config: MotionConfig, flow: Flow, body: Body, real: Window) -> None:
        device, context = real.poses.device, config.model.context
        self._flow, self._real, self._frames, self._context = flow, real, config.practice.frames, context
        self._footing = Footing(body).to(device) if all(feet(body.features.skeleton)) else None
        self._weights = torch.tensor(body.spreads / body.spreads[0], dtype=torch.float32, device=device).sqrt()
        self._control_weights = torch.tensor(_CONTROL_WEIGHTS, device=device)
        self._standing = body.control(np.zeros(3)).to(device)
        exists = torch.arange(1, real.poses.shape[1], device=device) < real.frames[:, None]
        self._known = self._described(real.poses, real.control)[exists]
        self._slides = self._footing(real.poses, real.control)[exists] if self._footing else None
        self._poses, self._control = real.poses[:_WALKERS, :context], real.control[:_WALKERS, :context]
        self._memory = flow.blank_memory(_WALKERS)

    def losses(self, step: int) -> dict[str, Tensor]:
        """Walk on. `stray` is the distance to the nearest real frame, and `slide` the excess over half its slide."""
        poses, control, memory = self._renewed()
        control, context = self._steered(control, step), self._context
        stepper, made = Stepper(self._flow, memory), list(poses.unbind(1))
        temperatures = torch.rand_like(poses[:, 0, :1])
        for frame in range(self._frames):
            told = torch.cat([*made[-context:], control[:, frame : frame + context + 1].flatten(1)], 1)
            made.append(stepper(temperatures * torch.randn_like(made[0]), told))
        poses = torch.stack(made, 1)
        # Every rank goes on with the primary's walkers, since only those are saved.
        self._poses, self._control, self._memory = (
            ranks.from_primary(each.detach().contiguous())
            for each in (poses[:, -context:].clone(), control[:, -context:].clone(), stepper.memory())
        )
        poses, control = poses[:, context - 1 :], control[:, context - 1 :]
        described = self._described(poses, control).flatten(0, 1)
        compared = torch.randint(len(self._known), (_COMPARED,), device=poses.device)
        nearest = compared[torch.cdist(described.detach(), self._known[compared]).argmin(1)]
        losses = {"stray": (described - self._known[nearest])[:, : -len(_CONTROL_WEIGHTS)].norm(dim=1).mean()}
        if self._footing and self._slides is not None:
            losses["slide"] = (self._footing(poses, control).flatten() - self._slides[nearest] / 2).relu().mean()
        return losses

    def state_dict(self) -> dict[str, Tensor]:
        """For `Run`."""
        return {"poses": self._poses, "control": self._control, "memory": self._memory}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """For `Run`."""
        device = self._memory.device
        self._poses, self._control, self._memory = (state[name].to(device) for name in ("poses", "control", "memory"))

    def _drawn(self) -> Tensor:
        return torch.randint(len(self._real.poses), (_WALKERS,), device=self._poses.device)

    def _renewed(self) -> tuple[Tensor, Tensor, Tensor]:
        drawn, is_sound = self._drawn(), self._poses.abs().amax((1, 2), keepdim=True) < _LOST
        goes_on = is_sound & (torch.rand_like(self._poses[:, :1, :1]) > 1 / _LIFE)
        return (
            self._poses.where(goes_on, self._real.poses[drawn, : self._context]),
            self._control.where(goes_on, self._real.control[drawn, : self._context]),
            self._memory.where(goes_on[:, 0], 0),
        )

    def _steered(self, past: Tensor, step: int) -> Tensor:
        """The control goes part of the way to that of some real window, or in turn all the way to a halt."""
        walkers, frames = (torch.arange(count, device=past.device) for count in (_WALKERS, self._frames))
        halts = ((step // _HALT_STEPS + walkers) % _HALT_EVERY == 0)[:, None, None]
        goal = self._real.control[self._drawn()][:, frames.clamp(max=self._real.control.shape[1] - 1)]
        share = (0.8 * torch.rand_like(past[:, :1, :1])).where(~halts, 1) * (frames[:, None] + 1) / self._frames
        return torch.cat([past, past[:, -1:] + share * (goal.where(~halts, self._standing) - past[:, -1:])], 1)

    def _described(self, poses: Tensor, control: Tensor) -> Tensor:
        """Each frame but the first by its pose, its movement and its control."""
        poses = poses * self._weights
        return torch.cat([poses[:, 1:], 2 * poses.diff(dim=1), control[:, 1:] * self._control_weights], 2)
