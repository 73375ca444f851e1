"""Losses on rollouts: motion that the model samples by itself.

By likelihood alone it is only ever shown real poses, and on little data it never learns to get back into step.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from dalsegno import distributed
from dalsegno.motion.skeleton import find_feet
from dalsegno.recipes.motion.config import MotionConfig
from dalsegno.recipes.motion.data import Window
from dalsegno.recipes.motion.flow import FlowSampler, MoGlow
from dalsegno.recipes.motion.foot_slide import FootSlide
from dalsegno.recipes.motion.scaler import PoseScaler

_ROLLOUTS = 16
_MEAN_LIFETIME = 20  # The mean number of steps before a rollout begins again from a real window.
_DIVERGED = 8  # Standard deviations.
_HALT_STEPS, _HALT_EVERY = 4, 5
_NEIGHBOR_CANDIDATES = 4000  # Real frames.
_CONTROL_WEIGHTS = (2, 0.3, 0.5)


class RolloutBuffer:
    """A batch of the model's own samples, which go on from step to step and so show what a long one comes to.

    Args:
        real: Windows of the training data, to begin from, steer like and compare with.
    """

    def __init__(self, config: MotionConfig, flow: MoGlow, scaler: PoseScaler, real: Window) -> None:
        device, context = real.poses.device, config.model.context
        self._flow, self._real, self._frames, self._context = flow, real, config.practice.frames, context
        self._foot_slide = FootSlide(scaler).to(device) if all(find_feet(scaler.features.skeleton)) else None
        self._weights = torch.tensor(scaler.stds / scaler.stds[0], dtype=torch.float32, device=device).sqrt()
        self._control_weights = torch.tensor(_CONTROL_WEIGHTS, device=device)
        self._standing = scaler.scale_control(np.zeros(3)).to(device)
        valid = torch.arange(1, real.poses.shape[1], device=device) < real.frames[:, None]
        self._real_descriptors = self._describe_frames(real.poses, real.control)[valid]
        self._real_slides = self._foot_slide(real.poses, real.control)[valid] if self._foot_slide else None
        self._poses, self._control = real.poses[:_ROLLOUTS, :context], real.control[:_ROLLOUTS, :context]
        self._lstm_states = flow.initial_lstm_states(_ROLLOUTS)

    def losses(self, step: int) -> dict[str, Tensor]:
        """Sample on. `stray` is the distance to the nearest real frame, and `slide` the excess over half its slide."""
        poses, control, lstm_states = self._reset_some()
        control, context = self._extend_control(control, step), self._context
        sampler, sampled = FlowSampler(self._flow, lstm_states), list(poses.unbind(1))
        temperatures = torch.rand_like(poses[:, 0, :1])
        for frame in range(self._frames):
            condition = torch.cat([*sampled[-context:], control[:, frame : frame + context + 1].flatten(1)], 1)
            sampled.append(sampler(temperatures * torch.randn_like(sampled[0]), condition))
        poses = torch.stack(sampled, 1)
        # Every rank goes on with the primary's rollouts, since only those are saved.
        self._poses, self._control, self._lstm_states = (
            distributed.broadcast(each.detach().contiguous())
            for each in (poses[:, -context:].clone(), control[:, -context:].clone(), sampler.lstm_states())
        )
        poses, control = poses[:, context - 1 :], control[:, context - 1 :]
        descriptors = self._describe_frames(poses, control).flatten(0, 1)
        candidates = torch.randint(len(self._real_descriptors), (_NEIGHBOR_CANDIDATES,), device=poses.device)
        nearest = candidates[torch.cdist(descriptors.detach(), self._real_descriptors[candidates]).argmin(1)]
        offsets = (descriptors - self._real_descriptors[nearest])[:, : -len(_CONTROL_WEIGHTS)]
        losses = {"stray": offsets.norm(dim=1).mean()}
        if self._foot_slide and self._real_slides is not None:
            excess = self._foot_slide(poses, control).flatten() - self._real_slides[nearest] / 2
            losses["slide"] = excess.relu().mean()
        return losses

    def state_dict(self) -> dict[str, Tensor]:
        """The state that `run.track` saves."""
        return {"poses": self._poses, "control": self._control, "memory": self._lstm_states}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore what `state_dict` returned."""
        device = self._lstm_states.device
        self._poses, self._control, self._lstm_states = (
            state[name].to(device) for name in ("poses", "control", "memory")
        )

    def _draw_windows(self) -> Tensor:
        return torch.randint(len(self._real.poses), (_ROLLOUTS,), device=self._poses.device)

    def _reset_some(self) -> tuple[Tensor, Tensor, Tensor]:
        """The poses, control and LSTM states to go on from. Diverged rollouts, and a few others, start anew."""
        windows, is_stable = self._draw_windows(), self._poses.abs().amax((1, 2), keepdim=True) < _DIVERGED
        continues = is_stable & (torch.rand_like(self._poses[:, :1, :1]) > 1 / _MEAN_LIFETIME)
        return (
            self._poses.where(continues, self._real.poses[windows, : self._context]),
            self._control.where(continues, self._real.control[windows, : self._context]),
            self._lstm_states.where(continues[:, 0], 0),
        )

    def _extend_control(self, past: Tensor, step: int) -> Tensor:
        """The control goes part of the way to that of some real window, or in turn all the way to a halt."""
        rollouts, frames = (torch.arange(count, device=past.device) for count in (_ROLLOUTS, self._frames))
        halts = ((step // _HALT_STEPS + rollouts) % _HALT_EVERY == 0)[:, None, None]
        goal = self._real.control[self._draw_windows()][:, frames.clamp(max=self._real.control.shape[1] - 1)]
        share = (0.8 * torch.rand_like(past[:, :1, :1])).where(~halts, 1) * (frames[:, None] + 1) / self._frames
        return torch.cat([past, past[:, -1:] + share * (goal.where(~halts, self._standing) - past[:, -1:])], 1)

    def _describe_frames(self, poses: Tensor, control: Tensor) -> Tensor:
        """Each frame but the first by its pose, its movement and its control."""
        poses = poses * self._weights
        return torch.cat([poses[:, 1:], 2 * poses.diff(dim=1), control[:, 1:] * self._control_weights], 2)
