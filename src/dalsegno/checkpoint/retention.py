"""Which checkpoints stay: pure functions of their manifests."""

import dataclasses
import math
from collections.abc import Collection, Iterable

from dalsegno.checkpoint.manifest import Manifest
from dalsegno.errors import whole_number


@dataclasses.dataclass(frozen=True)
class Keep:
    """Keep the `last` few checkpoints (all of them if `None`), and save every `every`-th step for good.

    The best checkpoint and pinned ones stay as well.
    """

    last: int | None = 5
    every: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                object.__setattr__(self, name, whole_number(value, f"Keep({name}=...)"))


@dataclasses.dataclass(frozen=True)
class Best:
    """A rule for the best checkpoint, made by `lowest` or `highest`. Steps before `since` do not compete."""

    name: str
    mode: str
    since: int = 0

    def beats(self, value: float, other: float | None) -> bool:
        """Whether `value` is an improvement. One that is not finite never is."""
        return math.isfinite(value) and (other is None or (value < other if self.mode == "lowest" else value > other))

    def among(self, manifests: Iterable[Manifest]) -> Manifest | None:
        """The best of these, the earliest on a tie.

        Every improvement is saved and kept, so the checkpoints alone tell the best value of the whole run.
        """
        best = None
        for manifest in sorted((each for each in manifests if each.step >= self.since), key=lambda each: each.step):
            if self.beats(manifest.metrics.get(self.name, math.nan), best.metrics[self.name] if best else None):
                best = manifest
        return best


def lowest(name: str) -> Best:
    """Save and keep the step at which the logged value `name` is lowest."""
    return Best(name, "lowest")


def highest(name: str) -> Best:
    """Save and keep the step at which the logged value `name` is highest."""
    return Best(name, "highest")


def best_of(manifests: Collection[Manifest]) -> Manifest | None:
    """The best checkpoint by the rule that the run used most recently."""
    rules = [Best(**manifest.best) for manifest in sorted(manifests, key=lambda m: m.step) if manifest.best]
    return rules[-1].among(manifests) if rules else None


def unwanted(manifests: Collection[Manifest], keep: Keep) -> list[int]:
    """The steps that no rule wants. A rule of an earlier start still protects what it chose."""
    steps = sorted(manifest.step for manifest in manifests)
    wanted = set(steps[-(keep.last or 0) :])
    wanted |= {manifest.step for manifest in manifests if manifest.labels or manifest.permanent}
    wanted |= {step for step in steps if keep.every and step % keep.every == 0}
    rules = {Best(**manifest.best) for manifest in manifests if manifest.best}
    wanted |= {best.step for rule in rules if (best := rule.among(manifests))}
    return [step for step in steps if step not in wanted]
