"""How each kind of tracked object gives its state, and takes it back."""

import random
from collections.abc import Callable
from itertools import chain, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from dalsegno.config.values import Config
from dalsegno.errors import CheckpointError
from dalsegno.run import settings, wrappers
from dalsegno.run.ema import EMA

_MOMENTS = ("exp_avg", "momentum_buffer", "square_avg")


def access(name: str, target: Any) -> tuple[str, Callable[[], Any], Callable[[Any], Any]]:
    """An object's kind, how to get its state, and how to set it."""
    if isinstance(target, nn.Module):
        return "module", lambda: wrappers.state_dict(target), lambda state: wrappers.load_state_dict(target, state)
    if hasattr(target, "consolidate_state_dict"):
        raise CheckpointError(
            f"run.track: '{name}' is a {type(target).__name__}, whose state cannot be read on its own rank. To divide "
            "an optimiser's state among ranks, use fully_shard with a plain optimiser."
        )
    if isinstance(target, Optimizer):
        return "optimizer", target.state_dict, lambda state: _load_optimizer(target, state)
    if settings.is_scheduler(target):
        return "scheduler", lambda: settings.scheduler_state(target), target.load_state_dict
    if isinstance(target, torch.Generator):
        return "generator", target.get_state, target.set_state
    if isinstance(target, random.Random):
        return "generator", target.getstate, target.setstate
    if isinstance(target, np.random.RandomState):
        return "generator", target.get_state, target.set_state
    if isinstance(target, np.random.Generator):
        return (
            "generator",
            lambda: target.bit_generator.state,
            lambda state: setattr(target.bit_generator, "state", state),
        )
    if isinstance(target, type | Config) or not (isinstance(target, dict) or hasattr(target, "load_state_dict")):
        raise CheckpointError(
            f"run.track: '{name}' is a {type(target).__name__}, which cannot be restored in place. Track something "
            f"with state_dict() and load_state_dict(), a random generator, or a dict: {name}={{'value': ...}}."
        )
    if hasattr(target, "load_state_dict"):
        return "ema" if isinstance(target, EMA) else "object", target.state_dict, target.load_state_dict
    return "dict", lambda: target, lambda state: _refilled(target, state, set())


def _load_optimizer(optimizer: Optimizer, state: dict[str, Any]) -> None:
    for group, stored_group in zip(optimizer.param_groups, state["param_groups"], strict=False):
        for key, value in stored_group.items():  # A learning rate that is a tensor stays on its device.
            if isinstance(value, Tensor) and isinstance(group.get(key), Tensor):
                stored_group[key] = value.to(group[key].device)
    numbers = [number for group in state["param_groups"] for number in group["params"]]
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    for place, (number, weight) in enumerate(zip(numbers, weights, strict=False)):
        for key, stored in state["state"].get(number, {}).items():
            if key in _MOMENTS and isinstance(stored, Tensor) and stored.shape != weight.shape and _is_stock(optimizer):
                raise ValueError(
                    f"parameter {place} is {list(weight.shape)}, and its {key} is {list(stored.shape)}. State goes by "
                    "position, so the optimiser must get its parameters in the old order."
                )
    optimizer.load_state_dict(state)
    # PyTorch casts all state to its parameter's dtype, which rounds float32 counters beside bfloat16 weights.
    for number, weight in zip(numbers, weights, strict=True):
        for key, stored in state["state"].get(number, {}).items():
            loaded = optimizer.state[weight].get(key)
            if isinstance(stored, Tensor) and isinstance(loaded, Tensor) and loaded.dtype != stored.dtype:
                if stored.shape != weight.shape or stored.dtype.itemsize > weight.dtype.itemsize:
                    optimizer.state[weight][key] = stored.to(loaded.device) if stored.ndim else stored
            elif isinstance(stored, str):  # It also takes text for a sequence, and mangles it.
                optimizer.state[weight][key] = stored


def _is_stock(optimizer: Optimizer) -> bool:
    """Others may keep moments of another shape."""
    return type(settings.bare(optimizer)).__module__.startswith("torch.optim.")


def _refilled(current: Any, stored: Any, used: set[int]) -> Any:
    """`stored`, in the very tensors and containers of `current` where they fit: the script may hold references.

    Each is used once, since one initial value may stand under several keys whose values have since parted.
    """
    if id(current) in used:
        return stored
    if isinstance(current, Tensor) and isinstance(stored, Tensor):
        if (current.shape, current.dtype) != (stored.shape, stored.dtype):
            return stored
        current.detach().copy_(stored.detach())
    elif isinstance(current, dict) and isinstance(stored, dict) and not isinstance(current, Config):
        used.add(id(current))
        old = dict(current)
        current.clear()
        for key, value in stored.items():
            current[key] = _refilled(old.get(key), value, used)
    elif type(current) is type(stored) is list:
        used.add(id(current))
        current[:] = [_refilled(old, new, used) for old, new in zip(chain(current, repeat(None)), stored, strict=False)]
    else:
        return stored
    used.add(id(current))
    return current
