"""Clipping gradients, and changing a learning rate."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from dalsegno.errors import ConfigError


@torch.no_grad()
def clip_gradients(
    weights: Iterable[Tensor] | nn.Module | Optimizer, limit: float | None, *, norm_type: float = 2
) -> Tensor:
    """Clip gradients by value, and return their total norm from before the clipping, as a 0-dim tensor.

    If a gradient is not finite, neither is the norm, and nothing is clipped. So the fault stays visible, to you and to
    a `GradScaler`.

    Args:
        weights: Parameters, or a module or an optimizer that has them.
        limit: Each element of a gradient is clamped to `±limit`. `None` only measures the norm.
        norm_type: The order of the norm.
    """
    if limit is not None and not limit > 0:
        raise ConfigError(f"The gradient limit must be above 0, or None to measure alone, not {limit}.")
    if isinstance(weights, Optimizer):
        weights = [weight for group in weights.param_groups for weight in group["params"]]
    elif isinstance(weights, nn.Module):
        weights = weights.parameters()
    weights = [weights] if isinstance(weights, Tensor) else list(weights)
    for weight in weights:
        if weight.grad is not None and weight.grad.is_sparse:
            weight.grad = weight.grad.coalesce()
    grads = [each.grad for each in weights if each.grad is not None]
    grads = [grad.values() if grad.is_sparse else grad for grad in grads]
    if not (grads := [grad for grad in grads if grad.numel()]):
        return torch.zeros(())
    norms = [
        torch.linalg.vector_norm(grad, norm_type, dtype=torch.promote_types(grad.dtype, torch.float32))
        for grad in grads
    ]
    total: Tensor = torch.linalg.vector_norm(torch.stack([norm.to(grads[0].device) for norm in norms]), norm_type)
    if limit is not None:
        high = torch.where(total.isfinite(), torch.full_like(total, limit), math.inf)
        low = -high
        for grad in grads:
            grad.clamp_(low.to(grad), high.to(grad))
    return total


def scale_lr(optimizer: Optimizer, factor: float) -> list[float]:
    """Multiply every group's learning rate, and return the new rates.

    A scheduler that computes rates from its base ones, such as `LambdaLR`, undoes this at its next step.

    Args:
        optimizer: The optimizer whose rates to change.
        factor: What to multiply them by, such as 0.5.
    """
    if not 0 <= factor < math.inf:
        raise ConfigError(f"A learning rate's factor must be a number of at least 0, such as 0.5, not {factor}.")
    rates = [float(group["lr"]) * factor for group in optimizer.param_groups]
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate
    return rates
