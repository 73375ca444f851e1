"""Which of a run's metrics tells best how it is going, by the names that projects commonly use."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from dalsegno.journal.series import MetricSeries

_HELD_OUT = {"val", "valid", "validation", "eval", "dev", "test"}
_LOSS = {"loss", "losses", "error", "mel", "wer", "cer", "nll"}
_DISCRIMINATOR = {"d", "disc", "discriminator"}
_NO_LOSS = {"perf", "scale", "weight", "norm", "lr"}
_TOTAL = {"loss", "total", "train", "training", "g", "gen", "generator", "step", "epoch"} | _HELD_OUT


class MainMetric(NamedTuple):
    """A metric's name; 1 if lower is better, or else -1; and the first step from which its values are comparable."""

    name: str
    sign: int = 1
    since: int = 0


def choose(series: Mapping[str, MetricSeries], best: Mapping[str, Any] | None) -> MainMetric | None:
    """That of the rule for the best checkpoint, even before it is logged; else a held-out loss; else any loss."""
    if best:
        return MainMetric(best["name"], 1 if best["mode"] == "lowest" else -1, best.get("since", 0))

    is_adversarial = any(_split_words(name) & _DISCRIMINATOR for name in series)

    def rank(name: str) -> tuple[bool, ...]:
        words = _split_words(name)
        return (
            series[name].buckets.size.sum() == 1 and ("test" in words or not is_held_out(name)),  # A closing summary.
            not is_held_out(name),
            bool(words & _DISCRIMINATOR),
            is_adversarial and "mel" not in words,  # A GAN's total tells how its two networks compare, and no more.
            not words <= _TOTAL,
        )

    losses = list(filter(is_loss, series))
    return MainMetric(min(losses, key=rank)) if losses else None


def is_held_out(name: str) -> bool:
    """As are `val/mel`, `val_loss`, `eval/loss` and `Loss/validation`."""
    return bool(_split_words(name) & _HELD_OUT)


def is_loss(name: str) -> bool:
    """Whether the name says that lower is better."""
    words = _split_words(name)
    return (bool(words & _LOSS) or "loss" in name.lower()) and not words & _NO_LOSS


def _split_words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.lower()))
