"""How each kind of tracked object gives its state, and takes it back."""

import random
from collections.abc import Callable
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from dalsegno.config.values import Config
from dalsegno.errors import CheckpointError
from dalsegno.state import hyperparameters, unwrap
from dalsegno.state.ema import EMA

_MOMENTS = ("exp_avg", "momentum_buffer", "square_avg")


class StateAdapter(NamedTuple):
    """The functions that get and set one object's state. `kind` is the category that a manifest stores."""

    kind: str
    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]


def make_adapter(name: str, target: Any) -> StateAdapter:
    """Choose the adapter for `target`, or raise if it cannot be restored in place."""
    if isinstance(target, nn.Module):
        return StateAdapter(
            "module", lambda: unwrap.state_dict(target), lambda state: unwrap.load_state_dict(target, state)
        )
    if hasattr(target, "consolidate_state_dict"):
        raise CheckpointError(
            f"run.track: '{name}' is a {type(target).__name__}, whose state cannot be read on its own rank. To divide "
            "an optimiser's state among ranks, use fully_shard with a plain optimiser."
        )
    if isinstance(target, Optimizer):
        return StateAdapter("optimizer", target.state_dict, lambda state: _load_optimizer(target, state))
    if hyperparameters.is_scheduler(target):
        return StateAdapter("scheduler", lambda: hyperparameters.scheduler_state(target), target.load_state_dict)
    if isinstance(target, torch.Generator):
        return StateAdapter("generator", target.get_state, target.set_state)
    if isinstance(target, random.Random):
        return StateAdapter("generator", target.getstate, target.setstate)
    if isinstance(target, np.random.RandomState):
        return StateAdapter("generator", target.get_state, target.set_state)
    if isinstance(target, np.random.Generator):
        return StateAdapter(
            "generator", lambda: target.bit_generator.state, lambda state: setattr(target.bit_generator, "state", state)
        )
    if isinstance(target, type | Config) or not (isinstance(target, dict) or hasattr(target, "load_state_dict")):
        raise CheckpointError(
            f"run.track: '{name}' is a {type(target).__name__}, which cannot be restored in place. Track something "
            f"with state_dict() and load_state_dict(), a random generator, or a dict: {name}={{'value': ...}}."
        )
    if hasattr(target, "load_state_dict"):
        kind = "ema" if isinstance(target, EMA) else "object"
        return StateAdapter(kind, target.state_dict, target.load_state_dict)
    return StateAdapter("dict", lambda: target, lambda state: _restore_in_place(target, state, set()))


def _load_optimizer(optimizer: Optimizer, state: dict[str, Any]) -> None:
    for group, stored_group in zip(optimizer.param_groups, state["param_groups"], strict=False):
        for key, value in stored_group.items():  # A learning rate that is a tensor stays on its device.
            if isinstance(value, Tensor) and isinstance(group.get(key), Tensor):
                stored_group[key] = value.to(group[key].device)
    param_ids = [param_id for group in state["param_groups"] for param_id in group["params"]]
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    for position, (param_id, weight) in enumerate(zip(param_ids, weights, strict=False)):
        for key, stored in state["state"].get(param_id, {}).items():
            if key in _MOMENTS and isinstance(stored, Tensor) and stored.shape != weight.shape and _is_stock(optimizer):
                raise ValueError(
                    f"parameter {position} is {list(weight.shape)}, and its {key} is {list(stored.shape)}. "
                    "State goes by position, so the optimiser must get its parameters in the old order."
                )
    optimizer.load_state_dict(state)
    # PyTorch casts all state to its parameter's dtype, which rounds float32 counters beside bfloat16 weights.
    for param_id, weight in zip(param_ids, weights, strict=True):
        for key, stored in state["state"].get(param_id, {}).items():
            loaded = optimizer.state[weight].get(key)
            if isinstance(stored, Tensor) and isinstance(loaded, Tensor) and loaded.dtype != stored.dtype:
                if stored.shape != weight.shape or stored.dtype.itemsize > weight.dtype.itemsize:
                    optimizer.state[weight][key] = stored.to(loaded.device) if stored.ndim else stored
            elif isinstance(stored, str):  # It also takes text for a sequence, and mangles it.
                optimizer.state[weight][key] = stored


def _is_stock(optimizer: Optimizer) -> bool:
    """Whether it is one of PyTorch's. Others may keep moments of another shape."""
    return type(hyperparameters.unwrap_accelerate(optimizer)).__module__.startswith("torch.optim.")


def _restore_in_place(current: Any, stored: Any, used: set[int]) -> Any:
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
            current[key] = _restore_in_place(old.get(key), value, used)
    elif type(current) is type(stored) is list:
        used.add(id(current))
        current[:] = [
            _restore_in_place(old, new, used) for old, new in zip(chain(current, repeat(None)), stored, strict=False)
        ]
    else:
        return stored
    used.add(id(current))
    return current
