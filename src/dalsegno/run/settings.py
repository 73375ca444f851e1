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

from dalsegno.checkpoint import tree
from dalsegno.config.values import Change, dotted

# Where a scheduler stands, as opposed to how it was set up.
_PROGRESS = ("last_epoch", "_step_count", "_last_lr", "_get_lr_called_within_step", "_is_initial", "verbose")


def bare(target: Any) -> Any:
    """The optimiser or scheduler inside a wrapper such as Accelerate's."""
    inner = getattr(target, "optimizer" if isinstance(target, Optimizer) else "scheduler", None)
    return bare(inner) if isinstance(inner, Optimizer | LRScheduler) else target


def is_scheduler(target: Any) -> bool:
    """One of PyTorch's, wrapped or not, or one that keeps base rates as they do."""
    has_rates = any(hasattr(target, name) for name in ("base_lrs", "base_values"))
    return isinstance(bare(target), LRScheduler) or (
        has_rates and isinstance(getattr(target, "optimizer", None), Optimizer)
    )


def is_on_curve(scheduler: Any) -> bool:
    """Whether the rates are those of a curve with a fixed end, and so belong to this scheduler alone."""
    active = _active(scheduler)
    if not isinstance(active, lr_scheduler.CosineAnnealingLR | lr_scheduler.LinearLR | lr_scheduler.PolynomialLR):
        return False
    pairs = zip(active._get_closed_form_lr(), active.get_last_lr(), strict=True)
    return all(math.isclose(curve, rate, rel_tol=1e-4, abs_tol=1e-12) for curve, rate in pairs)


def put_on_curve(scheduler: Any) -> None:
    """Set the rates from the curve as it is now.

    These schedulers compute each rate from the last, so one that had ended at zero would stay there when extended.
    """
    active = _active(scheduler)
    if hasattr(active, "_get_closed_form_lr"):
        for group, rate in zip(active.optimizer.param_groups, active._get_closed_form_lr(), strict=True):
            group["lr"] = _like(group["lr"], float(rate))
        active._last_lr = bare(scheduler)._last_lr = [group["lr"] for group in active.optimizer.param_groups]


def _active(scheduler: Any) -> Any:
    scheduler = bare(scheduler)
    if isinstance(scheduler, lr_scheduler.SequentialLR):
        return _active(scheduler._schedulers[bisect.bisect_right(scheduler._milestones, scheduler.last_epoch)])
    return scheduler


def of_optimizer(optimizer: Optimizer) -> list[dict[str, Any]]:
    """Each group's settings, with `lr` as it was before any scheduler touched it."""
    groups = [
        _plain({k: v for k, v in group.items() if k not in ("params", "param_names")})
        for group in optimizer.param_groups
    ]
    return [group | {"lr": group["initial_lr"]} if "initial_lr" in group else group for group in groups]


def of_scheduler(scheduler: LRScheduler) -> Any:
    """A freshly built scheduler's settings."""
    return _plain(scheduler_state(scheduler))


def scheduler_state(scheduler: LRScheduler) -> dict[str, Any]:
    """Its state without functions, which are code and come from the script."""
    return {key: value for key, value in scheduler.state_dict().items() if not callable(value)}


def update_optimizer(state: dict[str, Any], then: list[Any], now: list[Any]) -> list[Change]:
    """Write changed settings into stored state. A new `lr` scales the scheduled one."""
    found = []
    for index, (group, old, new) in enumerate(zip(state["param_groups"], then, now, strict=False)):
        for key in new:
            if key in old and old[key] != new[key] and key != "initial_lr":
                value = new[key]
                if key == "lr" and old[key] and value is not None and _plain(group[key]) != old[key]:
                    value *= _plain(group[key]) / old[key]
                group[key] = _like(group[key], value)
                if key == "lr" and "initial_lr" in group:
                    group["initial_lr"] = _like(group["initial_lr"], new[key])
                found.append(Change(key if len(now) == 1 else f"{index}.{key}", old[key], new[key]))
    return found


def update_scheduler(state: Any, then: Any, now: Any, rates: list[Any], keys: tuple[Any, ...] = ()) -> Iterator[Change]:
    """Write changed settings into stored state. `rates` are its optimiser's new learning rates, if they changed."""
    if rates and "_last_lr" in state:
        state["_last_lr"] = list(rates)
    for key in now:
        if key not in then or key not in state or key in _PROGRESS:
            continue
        if key == "_schedulers":
            for index, inner in enumerate(zip(state[key], then[key], now[key], strict=False)):
                yield from update_scheduler(inner[0], inner[1], inner[2], rates, (*keys, index))
        # What has moved since the scheduler was built is progress, not a setting.
        elif then[key] != now[key] and _plain(state[key]) == then[key]:
            state[key] = _like(state[key], now[key])
            if key not in ("base_lrs", "base_values"):  # The optimiser has told of that.
                yield Change(dotted((*keys, key)), then[key], now[key])


def stored(settings: Any, name: str) -> Any:
    """Settings as JSON for the manifest."""
    return tree.encode(settings, name).tree


def _plain(value: Any) -> Any:
    """A copy with numbers in place of tensors and arrays."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, dict):
        items = {key: _plain(item) for key, item in value.items()}
        with contextlib.suppress(TypeError):
            return type(value)(items)
        return items
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


def _like(old: Any, new: Any) -> Any:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(_like, old, new))
    return old.new_tensor(new) if isinstance(old, Tensor) else new
