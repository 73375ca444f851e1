"""Which checkpoints stay: pure functions of their manifests."""

import dataclasses
import math
from collections.abc import Collection, Iterable

from dalsegno.checkpoint.manifest import Manifest
from dalsegno.errors import require_int


@dataclasses.dataclass(frozen=True)
class Keep:
    """A rule for which checkpoints a run keeps. Pass it as `Run(keep=...)`.

    The best checkpoint and pinned ones are always kept as well.

    Attributes:
        last: How many of the newest checkpoints to keep. `None` keeps all.
        every: Also save every step that is a multiple of this, and keep it for good.
    """

    last: int | None = 5
    every: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                object.__setattr__(self, name, require_int(value, f"Keep({name}=...)"))


@dataclasses.dataclass(frozen=True)
class Best:
    """A rule for a run's best checkpoint. Make one with `lowest` or `highest`, and pass it as `Run(best=...)`.

    The run saves whenever the value improves, and keeps that checkpoint. `load(path, at="best")` opens it.
    A value that is not finite never counts as an improvement.

    Attributes:
        name: The logged value that is compared, such as `"val/loss"`.
        mode: `"lowest"` or `"highest"`.
        since: The first step that competes.
    """

    name: str
    mode: str
    since: int = 0


def is_improvement(rule: Best, value: float, best_so_far: float | None) -> bool:
    """Whether `value` is better than `best_so_far`. One that is not finite never is."""
    if not math.isfinite(value):
        return False
    if best_so_far is None:
        return True
    return value < best_so_far if rule.mode == "lowest" else value > best_so_far


def best_by_rule(rule: Best, manifests: Iterable[Manifest]) -> Manifest | None:
    """The best of these checkpoints, the earliest on a tie.

    Every improvement is saved and kept, so the checkpoints alone tell the best value of the whole run.
    """
    best, best_value = None, None
    for manifest in sorted(manifests, key=lambda each: each.step):
        value = manifest.metrics.get(rule.name, math.nan)
        if manifest.step >= rule.since and is_improvement(rule, value, best_value):
            best, best_value = manifest, value
    return best


def lowest(name: str) -> Best:
    """Return a rule for `Run(best=...)` that saves and keeps the step at which a value is lowest.

    Args:
        name: The name under which the value is logged, such as `"val/loss"`.
    """
    return Best(name, "lowest")


def highest(name: str) -> Best:
    """Return a rule for `Run(best=...)` that saves and keeps the step at which a value is highest.

    Args:
        name: The name under which the value is logged, such as `"val/accuracy"`.
    """
    return Best(name, "highest")


def best_checkpoint(manifests: Collection[Manifest]) -> Manifest | None:
    """The best checkpoint by the rule that the run used most recently."""
    rules = [Best(**manifest.best) for manifest in sorted(manifests, key=lambda m: m.step) if manifest.best]
    return best_by_rule(rules[-1], manifests) if rules else None


def steps_to_prune(manifests: Collection[Manifest], keep: Keep) -> list[int]:
    """The steps that no rule wants. A rule from before a resume still protects what it chose."""
    newest = set(sorted(manifest.step for manifest in manifests)[-(keep.last or 0) :])
    return [step for step in unclaimed_steps(manifests, keep) if step not in newest]


def unclaimed_steps(manifests: Collection[Manifest], keep: Keep) -> list[int]:
    """The steps that stay only for as long as they are among the last few."""
    steps = sorted(manifest.step for manifest in manifests)
    wanted = {manifest.step for manifest in manifests if manifest.labels or manifest.permanent}
    wanted |= {step for step in steps if keep.every and step % keep.every == 0}
    rules = {Best(**manifest.best) for manifest in manifests if manifest.best}
    wanted |= {best.step for rule in rules if (best := best_by_rule(rule, manifests))}
    return [step for step in steps if step not in wanted]
