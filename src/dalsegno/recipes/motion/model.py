"""Running a flow for a body: along a control signal, and over real clips."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dalsegno import motion
from dalsegno.motion.features import Encoded
from dalsegno.motion.gait import Gait
from dalsegno.motion.skeleton import Floats
from dalsegno.recipes.motion.body import Body
from dalsegno.recipes.motion.flow import Flow, Stepper, surprise
from dalsegno.recipes.scores import Mean

TEMPERATURE = 0.7
DIVERGED = 1e3  # Standard deviations.
_LEAD_IN_SECONDS = 3


def walked(flow: Flow, body: Body, control: Floats, temperature: float = TEMPERATURE, seed: int = 0) -> Tensor:
    """A pose for each frame of the control. The model has got up to its first speed before, from a real opening."""
    poses, before = body.opening
    share = np.linspace(0, 2, round(_LEAD_IN_SECONDS * body.frame_rate))[:, None].clip(max=1)
    whole = np.concatenate([before, (1 - share) * before[-1] + share * control[0], control])
    return _sampled(flow, poses, body.control(whole), temperature, seed)[-len(control) :]


def imitated(flow: Flow, body: Body, clip: Encoded) -> motion.Animation:
    """From a clip's first frames, along its path."""
    poses = _sampled(flow, body.poses(clip.poses), body.control(clip.control), TEMPERATURE, 0)
    return body.animation(poses, clip.control, clip.start)


@torch.no_grad()
def figures(flow: Flow, body: Body, clips: Iterable[Encoded]) -> dict[str, Any]:
    """Means over the frames that follow each clip's first `context`."""
    means = {name: Mean() for name in ("nll", "linear_nll", "slide", "real_slide")}
    context, features = flow.shape.context, body.features
    for clip in clips:
        frames = len(clip.poses) - context
        poses, control = body.poses(clip.poses)[None].to(flow.clear), body.control(clip.control)[None]
        told = motion.conditions(poses, control, context)
        noise, log_determinant = flow(poses[:, context:], told)
        means["nll"].add(surprise(noise, log_determinant, flow.shape.degrees).mean().item(), frames)
        if flow.linear:
            means["linear_nll"].add(surprise(*flow.linear(poses[:, context:], told)).mean().item(), frames)
        for name, each in (("slide", imitated(flow, body, clip)), ("real_slide", features.decode(*clip))):
            means[name].add(Gait(each[context - 1 :], features.up).slide(), frames)
    return {name: mean.value for name, mean in means.items()}


def _sampled(flow: Flow, poses: Tensor, control: Tensor, temperature: float, seed: int) -> Tensor:
    with torch.no_grad():
        step = Stepper(flow, flow.blank_memory(1))
    poses, context = poses[None].to(flow.clear), flow.shape.context
    made = motion.sample(step, poses, control[None], context=context, temperature=temperature, seed=seed)[0]
    return made.nan_to_num(DIVERGED).clamp(-DIVERGED, DIVERGED)  # So that a young model's sample cannot end its run.
