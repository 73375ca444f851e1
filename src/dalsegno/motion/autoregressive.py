"""Running an autoregressive model along a control signal."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from dalsegno.errors import ConfigError, DataError, require_int


def conditions(poses: Tensor, control: Tensor, context: int) -> Tensor:
    """Return an autoregressive model's input for each frame t from `context` on, `[batch, frames - context, width]`.

    That input is poses t-context to t-1, and then controls t-context to t, each flattened frame by frame.

    Args:
        poses: The true poses, `[batch, frames, P]`. The last frame is not used, and may be left out.
        control: The control signal, `[batch, frames, K]`.
        context: How many past frames the model takes.
    """
    context = _validate_inputs(poses, control, context)
    frames = control.shape[1] - context
    if frames < 1 or poses.shape[1] < control.shape[1] - 1:
        raise DataError(
            f"conditions takes over {context} frames of control, and a pose for each but the last. "
            f"It got {control.shape[1]} and {poses.shape[1]}."
        )
    past = [poses[:, lag : lag + frames] for lag in range(context)]
    return torch.cat([*past, *(control[:, lag : lag + frames].to(poses) for lag in range(context + 1))], 2)


@torch.no_grad()
def sample(
    step: Callable[[Tensor, Tensor], Tensor],
    poses: Tensor,
    control: Tensor,
    *,
    context: int | None = None,
    temperature: float = 1.0,
    seed: int | None = None,
) -> Tensor:
    """Generate motion frame by frame. The result is `[batch, frames, P]`, with the dtype and device of `poses`.

    Args:
        step: The model, as a function from noise `[batch, P]` and one frame of `conditions` to the next poses
            `[batch, P]`. It is called once for each frame, in order, so it may keep a state.
        poses: The poses to begin with, `[batch, at least context, P]`. The first `context` of them begin the result.
        control: The control signal to follow, `[batch, frames, K]`.
        context: How many past frames the model takes. The default is all of `poses`.
        temperature: The noise's standard deviation. At 0 there is none.
        seed: A seed gives the same noise on every device, and leaves the global random state alone.
    """
    context = _validate_inputs(poses, control, context)
    if not 0 <= temperature < math.inf:
        raise ConfigError(f"The temperature must be 0 or more, not {temperature}.")
    if seed is not None and require_int(seed, "The seed", least=0) >= 2**64:
        raise ConfigError(f"The seed must be below 2**64, not {seed}.")
    generator = None if seed is None else torch.Generator().manual_seed(int(seed))
    control = control.to(poses)
    batch, frames, width = len(poses), control.shape[1], poses.shape[2]
    result = poses.new_empty(batch, frames, width)
    result[:, :context] = poses[:, : min(context, frames)]
    for frame in range(context, frames):
        # Drawn frame by frame, so that a longer control begins with the same motion.
        noise = (temperature * torch.randn(batch, width, generator=generator, device="cpu")).to(poses)
        condition = torch.cat(
            [result[:, frame - context : frame].flatten(1), control[:, frame - context : frame + 1].flatten(1)], 1
        )
        pose = step(noise, condition)
        if not isinstance(pose, Tensor) or pose.shape not in ((batch, width), (batch, width, 1)):
            given = list(pose.shape) if isinstance(pose, Tensor) else f"a {type(pose).__name__}"
            raise DataError(f"The step must give poses of shape [{batch}, {width}], not {given}.")
        result[:, frame] = pose.reshape(batch, width)
    return result


def _validate_inputs(poses: Tensor, control: Tensor, context: int | None) -> int:
    """Check the types and shapes, and return the number of context frames."""
    if not (isinstance(poses, Tensor) and isinstance(control, Tensor) and poses.is_floating_point()):
        raise DataError("The poses and the control must be tensors, and the poses floats. Use torch.as_tensor.")
    if poses.ndim != 3 or control.ndim != 3 or len(poses) != len(control):
        raise DataError(
            "The poses must be [batch, frames, P] and the control [batch, frames, K], not "
            f"{list(poses.shape)} and {list(control.shape)}. For one sequence, add an axis: poses[None]."
        )
    context = poses.shape[1] if context is None else require_int(context, "context", least=0)
    if poses.shape[1] < context:
        raise DataError(f"A context of {context} frames needs as many poses to begin with, not {poses.shape[1]}.")
    return context
