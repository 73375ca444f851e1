"""Sampling from the flow along a control signal, and measuring it on real clips."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dalsegno import motion
from dalsegno.motion.features import EncodedMotion
from dalsegno.motion.gait import GaitMetrics
from dalsegno.motion.skeleton import Floats
from dalsegno.recipes.common.metrics import WeightedMean
from dalsegno.recipes.motion.flow import FlowSampler, MoGlow, nll
from dalsegno.recipes.motion.scaler import PoseScaler

TEMPERATURE = 0.7
DIVERGED = 1e3  # Standard deviations.
_LEAD_IN_SECONDS = 3


def sample_along_control(
    flow: MoGlow, scaler: PoseScaler, control: Floats, temperature: float = TEMPERATURE, seed: int = 0
) -> Tensor:
    """A pose for each frame of the control. The model has got up to its first speed before, from real frames."""
    poses, before = scaler.seed_frames
    share = np.linspace(0, 2, round(_LEAD_IN_SECONDS * scaler.frame_rate))[:, None].clip(max=1)
    whole = np.concatenate([before, (1 - share) * before[-1] + share * control[0], control])
    return _sample_poses(flow, poses, scaler.scale_control(whole), temperature, seed)[-len(control) :]


def sample_along_clip(flow: MoGlow, scaler: PoseScaler, clip: EncodedMotion) -> motion.Animation:
    """A sample that goes on from a clip's first frames, along its path."""
    poses = _sample_poses(flow, scaler.scale_poses(clip.poses), scaler.scale_control(clip.control), TEMPERATURE, 0)
    return scaler.to_animation(poses, clip.control, clip.start)


@torch.no_grad()
def compute_metrics(flow: MoGlow, scaler: PoseScaler, clips: Iterable[EncodedMotion]) -> dict[str, Any]:
    """The likelihoods and slides, as means over the frames that follow each clip's first `context`."""
    means = {name: WeightedMean() for name in ("nll", "linear_nll", "slide", "real_slide")}
    context, features = flow.config.context, scaler.features
    for clip in clips:
        frames = len(clip.poses) - context
        poses, control = (
            scaler.scale_poses(clip.poses)[None].to(flow.signal_scale),
            scaler.scale_control(clip.control)[None],
        )
        condition = motion.conditions(poses, control, context)
        noise, log_determinant = flow(poses[:, context:], condition)
        means["nll"].add(nll(noise, log_determinant, flow.config.degrees).mean().item(), frames)
        if flow.linear:
            means["linear_nll"].add(nll(*flow.linear(poses[:, context:], condition)).mean().item(), frames)
        for name, each in (("slide", sample_along_clip(flow, scaler, clip)), ("real_slide", features.decode(*clip))):
            means[name].add(GaitMetrics(each[context - 1 :], features.up).slide(), frames)
    return {name: mean.value for name, mean in means.items()}


def _sample_poses(flow: MoGlow, poses: Tensor, control: Tensor, temperature: float, seed: int) -> Tensor:
    with torch.no_grad():
        step = FlowSampler(flow, flow.initial_lstm_states(1))
    poses, context = poses[None].to(flow.signal_scale), flow.config.context
    sampled = motion.sample(step, poses, control[None], context=context, temperature=temperature, seed=seed)[0]
    return sampled.nan_to_num(DIVERGED).clamp(-DIVERGED, DIVERGED)  # So that a young model's sample cannot end its run.
