"""Optimiser steps over all ranks and under mixed precision, which skip a gradient that is not finite."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from dalsegno import ranks


class Updates:
    """Makes all of a recipe's updates. Track it: it holds the loss scale and the count of skips.

    Attributes:
        faults: What was not finite in this step, for the loop to report.
        in_a_row: How many steps in a row have had a fault.
    """

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.faults: list[str] = []
        self.in_a_row = self.skipped = 0
        self._scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)

    def autocast(self) -> torch.autocast:
        """For forward passes."""
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def apply(
        self, terms: Mapping[str, Tensor], optimizer: Optimizer, scheduler: LRScheduler | None, max_norm: float
    ) -> bool:
        """Descend on the sum of the named loss terms, and return whether the weights were changed."""
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        optimizer.zero_grad()
        self._scaler.scale(torch.stack(list(terms.values())).sum()).backward(inputs=weights)
        if ranks.get_world_size() > 1:
            _average_gradients(weights)
        self._scaler.unscale_(optimizer)
        if torch.nn.utils.clip_grad_norm_(weights, max_norm).isfinite():
            self._scaler.step(optimizer)
            if scheduler:
                scheduler.step()
            return True
        broken = [f"loss/{name} is {term.item()}" for name, term in terms.items() if not term.isfinite()]
        # In float16 an overflow is how the scaler finds its scale, until there is none left to give up.
        if ranks.summed(torch.tensor(len(broken), device=self.device)) or self._scaler.get_scale() <= 1:
            self.faults += broken or [f"the gradient of {' + '.join(f'loss/{name}' for name in terms)} is not finite"]
        return False

    def end_step(self) -> list[str]:
        """Finish a step's updates, and return its faults."""
        self._scaler.update()
        faults, self.faults = self.faults, []
        self.in_a_row = self.in_a_row + 1 if faults else 0
        self.skipped += bool(faults)
        return faults

    def state_dict(self) -> dict[str, Any]:
        """For `Run`."""
        return {"scaler": self._scaler.state_dict(), "in_a_row": self.in_a_row, "skipped": self.skipped}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """For `Run`. The precision may have changed since."""
        self.in_a_row, self.skipped = state["in_a_row"], state["skipped"]
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])


def _average_gradients(weights: list[Tensor]) -> None:
    """In one message of a fixed layout, so that the order of the sums never changes.

    No DDP wrapper is involved, so a model may be called through any method, several times, or only in part.
    """
    trained = [weight for weight in weights if weight.requires_grad]
    used = trained[0].new_tensor([weight.grad is not None for weight in trained])
    parts = [weight.new_zeros(weight.numel()) if weight.grad is None else weight.grad.flatten() for weight in trained]
    flat = ranks.summed(torch.cat([*parts, used]).div_(ranks.get_world_size()))
    *means, anywhere = flat.split([*map(len, parts), len(used)])
    for weight, mean, is_used in zip(trained, means, anywhere.tolist(), strict=True):
        weight.grad = mean.view_as(weight).to(weight.dtype) if is_used else None
