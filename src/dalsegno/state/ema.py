"""An exponential moving average of a module's weights."""

import copy
import sys
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from dalsegno.checkpoint import shards
from dalsegno.errors import CheckpointError, ConfigError, format_list
from dalsegno.state import unwrap

_UPDATES = "ema_updates"
_INSTANCES: "weakref.WeakSet[EMA]" = weakref.WeakSet()
# A module's table of parameters or buffers, and a name in it. It still finds a tensor that the module has replaced.
_Slot = tuple[dict[str, Any], str]


class EMA:
    """An exponential moving average of a module's weights, which usually generates better than the weights do.

    Parameters are averaged in float32, and buffers are copied. The state dict has the module's own keys, so it loads
    straight into the module. The average follows the module to another device.

    Args:
        module: The model to average.
        decay: The share of the old average that each update keeps, from 0 to 1.
        warmup: Whether to limit the decay to `(1 + n) / (10 + n)` at update n, so that the initial weights fade fast.
    """

    def __init__(self, module: nn.Module, decay: float = 0.999, warmup: bool = False) -> None:
        if not isinstance(module, nn.Module):
            raise ConfigError(f"EMA takes the module itself, not a {type(module).__name__}.")
        if not 0 <= decay <= 1:
            raise ConfigError(f"EMA's decay must be from 0 to 1, such as 0.999, not {decay}.")
        if any(map(nn.parameter.is_lazy, module.parameters())):
            raise ConfigError("EMA needs a module whose lazy parameters exist. Run one batch through it first.")
        self.decay, self.warmup = decay, warmup
        self._module = module
        self._reshard()
        self._updates = 0
        self._is_applied = False
        self._averaged_slots: list[_Slot] = []
        self._copied_slots: list[_Slot] = []
        seen: set[int] = set()
        for submodule in module.modules():
            for table in (submodule._parameters, submodule._buffers):
                for name, tensor in table.items():
                    if (
                        tensor is not None
                        and id(tensor) not in seen
                        and name not in submodule._non_persistent_buffers_set
                    ):
                        seen.add(id(tensor))
                        averaged = table is submodule._parameters and (
                            tensor.is_floating_point() or tensor.is_complex()
                        )
                        slots = self._averaged_slots if averaged else self._copied_slots
                        slots.append((table, name))
        self._shadow = [
            t.detach().to(torch.promote_types(t.dtype, torch.float32), copy=True)
            for t in _read_slots(self._averaged_slots)
        ]
        self._copies = [tensor.detach().clone() for tensor in _read_slots(self._copied_slots)]
        self._is_sharded = any(map(shards.is_sharded, self._shadow))
        _INSTANCES.add(self)

    @torch.no_grad()
    def update(self) -> None:
        """Move the average toward the module's weights. Call it after the optimizer's step."""
        if self._is_applied:
            raise ConfigError("ema.update() was called inside ema.applied(). Move it out of that block.")
        self._updates += 1
        decay = min(self.decay, (1 + self._updates) / (10 + self._updates)) if self.warmup else self.decay
        if self._is_sharded:
            self._reshard()
        if weights := _read_slots(self._averaged_slots):
            if self._updates == 1 and any(map(shards.is_sharded, weights)) != self._is_sharded:
                raise ConfigError("The module was sharded after its EMA was made. Make the EMA after fully_shard.")
            if any(weights[end].device != self._shadow[end].device for end in (0, -1)):
                self._shadow = [shadow.to(weight.device) for shadow, weight in zip(self._shadow, weights, strict=True)]
            targets = [w if w.dtype is s.dtype else w.to(s.dtype) for w, s in zip(weights, self._shadow, strict=True)]
            shadows = self._shadow
            if self._is_sharded:
                shadows, targets = list(map(shards.local_tensor, shadows)), list(map(shards.local_tensor, targets))
            torch._foreach_lerp_(shadows, targets, 1 - decay)
        self._copies = [tensor.detach().clone() for tensor in _read_slots(self._copied_slots)]

    def reset(self) -> None:
        """Start the average again from the module's current weights. The warm-up begins again too."""
        if self._is_applied:
            raise ConfigError("ema.reset() was called inside ema.applied(). Move it out of that block.")
        self._reshard()
        with torch.no_grad():
            for shadow, weight in zip(self._shadow, _read_slots(self._averaged_slots), strict=True):
                shadow.copy_(weight)
        self._copies = [tensor.detach().clone() for tensor in _read_slots(self._copied_slots)]
        self._updates = 0

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Open a block in which the module has the averaged weights. It gets its own back afterwards."""
        slots, was_applied = self._averaged_slots + self._copied_slots, self._is_applied
        self._reshard()
        own = [tensor.detach().clone() for tensor in _read_slots(slots)]
        try:
            self._is_applied = True
            _write_slots(slots, self._shadow + self._copies)
            yield
        finally:
            self._reshard()
            _write_slots(slots, own)
            self._is_applied = was_applied

    def _reshard(self) -> None:
        """After a forward pass, FSDP2 may hold whole copies in the places of the weights."""
        fsdp = sys.modules.get("torch.distributed.fsdp")
        if fsdp is None:
            return
        for submodule in self._module.modules():
            if isinstance(submodule, fsdp.FSDPModule):
                submodule.reshard()

    def state_dict(self) -> OrderedDict[str, Any]:
        """Return the module's state dict with the averaged weights. Its `_metadata` holds the number of updates."""
        live = unwrap.state_dict(self._module, keep_vars=True)
        averages = dict(
            zip(
                map(id, _read_slots(self._averaged_slots + self._copied_slots)),
                self._shadow + self._copies,
                strict=True,
            )
        )
        state: Any = OrderedDict((name, averages.get(id(value), value)) for name, value in live.items())
        state._metadata = copy.deepcopy(getattr(live, "_metadata", OrderedDict()))
        state._metadata.setdefault("", {})[_UPDATES] = self._updates
        return state  # type: ignore[no-any-return]

    @torch.no_grad()
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the average.

        Args:
            state: A state dict of an `EMA`, or of the module itself.
        """
        own = self.state_dict()
        if unmatched := sorted(own.keys() ^ state.keys()):
            raise CheckpointError(
                f"The EMA's state does not fit its module; only one of them has {format_list(unmatched)}."
            )
        copies, shadows = {id(tensor) for tensor in self._copies}, {id(tensor) for tensor in self._shadow}
        for name, tensor in own.items():
            if id(tensor) in copies and tensor.shape != state[name].shape:
                tensor.resize_(state[name].shape)
            if id(tensor) in shadows and tensor.shape != state[name].shape:
                raise CheckpointError(f"The EMA's {name} is {list(state[name].shape)}, not {list(tensor.shape)}.")
            if id(tensor) in copies or id(tensor) in shadows:
                tensor.copy_(state[name])
        self._updates = getattr(state, "_metadata", {}).get("", {}).get(_UPDATES, 0)


def averaged_module(ema: EMA) -> nn.Module:
    """The module that `ema` averages."""
    return ema._module


def restart_unused(module: nn.Module) -> None:
    """Let every average that covers part of `module`, and has had no update, begin from its weights as they are now."""
    submodules = set(module.modules())
    for average in _INSTANCES:
        is_unused = not average._updates and not average._is_applied
        if is_unused and not submodules.isdisjoint(average._module.modules()):
            average.reset()


def _read_slots(slots: list[_Slot]) -> list[Tensor]:
    return [table[name] for table, name in slots]


def _write_slots(slots: list[_Slot], values: list[Tensor]) -> None:
    # Through `.data`, so that a graph which awaits its backward pass sees no change.
    for tensor, value in zip(_read_slots(slots), values, strict=True):
        if tensor.shape == value.shape:
            tensor.data.copy_(value)
        else:
            tensor.data = value.to(tensor, copy=True)
    torch.clear_autocast_cache()
