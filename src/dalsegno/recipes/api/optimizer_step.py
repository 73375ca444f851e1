"""Optimizer steps with mixed precision, gradient accumulation and all ranks, which skip a non-finite gradient."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from dalsegno import distributed
from dalsegno.recipes.api.gradient_averaging import GradientAverager


class OptimizerStep:
    """The maker of all of a recipe's weight updates. Track it: it holds the loss scale and the count of skips.

    Attributes:
        averages_gradients: Whether gradients are averaged over the ranks.
        skipped: How many steps have had a gradient that was not finite.
        skipped_in_a_row: How many of the latest steps have.
    """

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.averages_gradients = distributed.get_world_size() > 1
        self.skipped = self.skipped_in_a_row = 0
        self._averagers: dict[Optimizer, GradientAverager] = {}
        self._scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        self._faults: list[str] = []
        self._batch_count, self._is_last_batch = 1, True
        # For each optimizer, the losses whose gradients it has accumulated in this step.
        self._pending: dict[Optimizer, list[tuple[str, Tensor]]] = {}

    def autocast(self) -> torch.autocast:
        """The context for forward passes."""
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def begin_batch(self, index: int, count: int) -> None:
        """Say which of a step's `count` batches comes next. Only the last one updates weights."""
        self._batch_count, self._is_last_batch = count, index == count - 1

    def backward_and_step(
        self, losses: Mapping[str, Tensor], optimizer: Optimizer, scheduler: LRScheduler | None, max_norm: float
    ) -> bool:
        """See `TrainContext.backward_and_step`."""
        parameters = [each for group in optimizer.param_groups for each in group["params"] if each.requires_grad]
        if optimizer not in self._pending:
            optimizer.zero_grad()
        self._pending.setdefault(optimizer, []).extend((name, loss.detach()) for name, loss in losses.items())
        total = torch.stack(list(losses.values())).sum()
        if self._batch_count > 1:
            total = total / self._batch_count
        total = self._scaler.scale(total)
        averager = None
        if self.averages_gradients and self._is_last_batch:
            averager = self._get_averager(optimizer, parameters)
            averager.backward(total)
        else:
            total.backward(inputs=parameters)
        if not self._is_last_batch:
            return False

        accumulated = self._pending.pop(optimizer)
        self._scaler.unscale_(optimizer)
        flags = torch.nn.utils.clip_grad_norm_(parameters, max_norm).isfinite().reshape(1)
        if averager:
            flags = torch.cat([flags, averager.used_flags()])
        is_finite, *used_flags = flags.tolist()  # The only host sync of a sound update.
        if averager:
            averager.drop_unused(used_flags)
        if is_finite:
            optimizer.step()  # The scaler's `step` would sync again, to learn the same.
            if scheduler:
                scheduler.step()
            return True
        broken = [f"loss/{name} is {loss.item()}" for name, loss in accumulated if not loss.isfinite()]
        # In float16 an overflow is how the scaler finds its scale, until there is none left to give up.
        if distributed.all_reduce_sum(torch.tensor(len(broken), device=self.device)) or self._scaler.get_scale() <= 1:
            names = " + ".join(f"loss/{name}" for name in losses)
            self._faults += broken or [f"the gradient of {names} is not finite"]
        return False

    def _get_averager(self, optimizer: Optimizer, parameters: list[Tensor]) -> GradientAverager:
        if optimizer not in self._averagers or not self._averagers[optimizer].fits(parameters):
            self._averagers[optimizer] = GradientAverager(parameters)
        return self._averagers[optimizer]

    def end_step(self) -> list[str]:
        """Finish a step's updates, and return what was not finite in it."""
        self._scaler.update()
        self._pending.clear()
        faults, self._faults = self._faults, []
        if faults:
            self.skipped += 1
            self.skipped_in_a_row += 1
        else:
            self.skipped_in_a_row = 0
        return faults

    def state_dict(self) -> dict[str, Any]:
        """For `Run`."""
        return {"scaler": self._scaler.state_dict(), "in_a_row": self.skipped_in_a_row, "skipped": self.skipped}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """For `Run`. The precision may have changed since."""
        self.skipped_in_a_row, self.skipped = state["in_a_row"], state["skipped"]
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
