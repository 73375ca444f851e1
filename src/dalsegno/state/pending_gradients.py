"""Gradients that one step leaves for a later update, as under `if step % 4 == 0: optimizer.step()`.

Most loops end a step with gradients too, which the next step zeroes unread. Those are not stored. The two are told
apart by following one parameter's gradient: `zero_grad` drops the tensor, and `backward` adds to it in place.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from dalsegno.checkpoint import shards
from dalsegno.state.hyperparameters import unwrap_accelerate


class PendingGradientWatcher:
    """An observer of one optimizer's updates, which knows whether its parameters' gradients are still to be used."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer = unwrap_accelerate(optimizer)
        self._probe: Tensor | None = None  # The parameter whose gradient stands for all.
        self._used: Tensor | None = None  # Its gradient at the last update.
        self._left: Tensor | None = None  # Its gradient at the end of that update's step.
        self._left_version = 0
        self._drops_what_is_left = False
        self._updating = self._updated = False  # In the step under way, and in the one that has ended.
        # A subclass that skips `Optimizer.__init__` takes no hooks. All of its gradients then count as pending.
        has_hooks = hasattr(optimizer, "_optimizer_step_post_hooks")
        self._hook = optimizer.register_step_post_hook(self._note_update) if has_hooks else None

    def end_step(self) -> None:
        """Note what the step has left."""
        self._updated, self._updating = self._updating, False
        if self._updated and self._probe is not None:
            self._left = left = self._probe.grad
            self._left_version = 0 if left is None else left._version

    def pending(self) -> dict[int, Tensor]:
        """The gradients that a later update will use, by their parameter's position in the optimizer."""
        if self._is_spent():
            return {}
        return {index: each.grad for index, each in enumerate(parameters_of(self._optimizer)) if each.grad is not None}

    def restore(self, gradients: Mapping[int, Any]) -> None:
        """Give the parameters the gradients that `pending` returned."""
        parameters = parameters_of(self._optimizer)
        for index, stored in gradients.items():
            parameter = parameters[index]
            gradient = shards.reshard(stored, parameter)
            parameter.grad = gradient.to(parameter.device, getattr(parameter, "grad_dtype", parameter.dtype))

    def close(self) -> None:
        """Remove the hook."""
        if self._hook:
            self._hook.remove()

    def _is_spent(self) -> bool:
        gradient = None if self._probe is None else self._probe.grad
        if gradient is None or gradient is not self._left:
            return False
        if self._drops_what_is_left:  # As a GAN does with what the generator's loss adds to the discriminator.
            return True
        return gradient is self._used and (self._updated or gradient._version == self._left_version)

    def _note_update(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if self._probe is None or self._probe.grad is None:
            with_gradient = [each for each in parameters_of(optimizer) if each.grad is not None]
            # The smallest, since its gradient is kept alive past `zero_grad`.
            sizes = [each.numel() for each in with_gradient]
            self._probe, self._left = with_gradient[sizes.index(min(sizes))] if sizes else None, None
        self._used = None if self._probe is None else self._probe.grad
        self._drops_what_is_left = self._left is not None and self._used is not self._left
        self._updating = True


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    """An optimizer's parameters, in the order of its state."""
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
