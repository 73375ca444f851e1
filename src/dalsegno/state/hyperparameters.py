"""Letting an optimiser or scheduler setting that the script has changed win over the stored one.

Stored state mixes settings with progress: `lr` is both what the script asked for and where the schedule has
taken it. So each checkpoint also records the settings as the script built them, and only a difference
between those and today's counts as a change.
"""

import bisect
import contextlib
import math
from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.optim import Optimizer, lr_scheduler
from torch.optim.lr_scheduler import LRScheduler

from dalsegno.checkpoint import serialization
from dalsegno.config.values import ConfigChange, dotted_key

# Where a scheduler stands, as opposed to how it was set up.
_PROGRESS_KEYS = ("last_epoch", "_step_count", "_last_lr", "_get_lr_called_within_step", "_is_initial", "verbose")


def unwrap_accelerate(target: Any) -> Any:
    """The optimiser or scheduler inside a wrapper such as Accelerate's."""
    inner = getattr(target, "optimizer" if isinstance(target, Optimizer) else "scheduler", None)
    return unwrap_accelerate(inner) if isinstance(inner, Optimizer | LRScheduler) else target


def is_scheduler(target: Any) -> bool:
    """Whether it is a scheduler of PyTorch's, wrapped or not, or one that keeps base rates as they do."""
    has_rates = any(hasattr(target, name) for name in ("base_lrs", "base_values"))
    return isinstance(unwrap_accelerate(target), LRScheduler) or (
        has_rates and isinstance(getattr(target, "optimizer", None), Optimizer)
    )


def follows_closed_form(scheduler: Any) -> bool:
    """Whether the rates are those of a curve with a fixed end, and so belong to this scheduler alone."""
    active = _active_scheduler(scheduler)
    if not isinstance(active, lr_scheduler.CosineAnnealingLR | lr_scheduler.LinearLR | lr_scheduler.PolynomialLR):
        return False
    pairs = zip(active._get_closed_form_lr(), active.get_last_lr(), strict=True)
    return all(math.isclose(curve, rate, rel_tol=1e-4, abs_tol=1e-12) for curve, rate in pairs)


def apply_closed_form(scheduler: Any) -> None:
    """Set the rates from the curve as it is now.

    These schedulers compute each rate from the last, so one that had ended at zero would stay there when extended.
    """
    active = _active_scheduler(scheduler)
    if hasattr(active, "_get_closed_form_lr"):
        for group, rate in zip(active.optimizer.param_groups, active._get_closed_form_lr(), strict=True):
            group["lr"] = _cast_like(group["lr"], float(rate))
        active._last_lr = unwrap_accelerate(scheduler)._last_lr = [
            group["lr"] for group in active.optimizer.param_groups
        ]


def _active_scheduler(scheduler: Any) -> Any:
    scheduler = unwrap_accelerate(scheduler)
    if isinstance(scheduler, lr_scheduler.SequentialLR):
        return _active_scheduler(
            scheduler._schedulers[bisect.bisect_right(scheduler._milestones, scheduler.last_epoch)]
        )
    return scheduler


def optimizer_settings(optimizer: Optimizer) -> list[dict[str, Any]]:
    """Each group's settings, with `lr` as it was before any scheduler touched it."""
    groups = [
        _to_python({k: v for k, v in group.items() if k not in ("params", "param_names")})
        for group in optimizer.param_groups
    ]
    return [group | {"lr": group["initial_lr"]} if "initial_lr" in group else group for group in groups]


def scheduler_settings(scheduler: LRScheduler) -> Any:
    """A freshly built scheduler's settings."""
    return _to_python(scheduler_state(scheduler))


def scheduler_state(scheduler: LRScheduler) -> dict[str, Any]:
    """Its state without functions, which are code and come from the script."""
    return {key: value for key, value in scheduler.state_dict().items() if not callable(value)}


def update_optimizer(state: dict[str, Any], old_settings: list[Any], new_settings: list[Any]) -> list[ConfigChange]:
    """Write changed settings into stored state. A new `lr` scales the scheduled one."""
    found = []
    for index, (group, old, new) in enumerate(zip(state["param_groups"], old_settings, new_settings, strict=False)):
        for key in new:
            if key in old and old[key] != new[key] and key != "initial_lr":
                value = new[key]
                if key == "lr" and old[key] and value is not None and _to_python(group[key]) != old[key]:
                    value *= _to_python(group[key]) / old[key]
                group[key] = _cast_like(group[key], value)
                if key == "lr" and "initial_lr" in group:
                    group["initial_lr"] = _cast_like(group["initial_lr"], new[key])
                found.append(ConfigChange(key if len(new_settings) == 1 else f"{index}.{key}", old[key], new[key]))
    return found


def update_scheduler(
    state: Any, old_settings: Any, new_settings: Any, rates: list[Any], keys: tuple[Any, ...] = ()
) -> Iterator[ConfigChange]:
    """Write changed settings into stored state. `rates` are its optimiser's new learning rates, if they changed."""
    if rates and "_last_lr" in state:
        state["_last_lr"] = list(rates)
    for key in new_settings:
        if key not in old_settings or key not in state or key in _PROGRESS_KEYS:
            continue
        if key == "_schedulers":
            for index, (inner_state, inner_old, inner_new) in enumerate(
                zip(state[key], old_settings[key], new_settings[key], strict=False)
            ):
                yield from update_scheduler(inner_state, inner_old, inner_new, rates, (*keys, index))
        # What has moved since the scheduler was built is progress, not a setting.
        elif old_settings[key] != new_settings[key] and _to_python(state[key]) == old_settings[key]:
            state[key] = _cast_like(state[key], new_settings[key])
            if key not in ("base_lrs", "base_values"):  # The optimiser has reported that.
                yield ConfigChange(dotted_key((*keys, key)), old_settings[key], new_settings[key])


def to_json(settings: Any, name: str) -> Any:
    """Settings as JSON for the manifest."""
    return serialization.encode(settings, name).tree


def _to_python(value: Any) -> Any:
    """A copy with numbers in place of tensors and arrays."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, dict):
        items = {key: _to_python(item) for key, item in value.items()}
        with contextlib.suppress(TypeError):
            return type(value)(items)
        return items
    return type(value)(map(_to_python, value)) if type(value) in (list, tuple) else value


def _cast_like(old: Any, new: Any) -> Any:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(_cast_like, old, new))
    return old.new_tensor(new) if isinstance(old, Tensor) else new
