"""What the name of a logged value says about it."""

import functools
import re

_MEASUREMENTS = frozenset(
    "time times timing timer timestamp clock wall walltime runtime elapsed eta duration latency wait dt "  # noqa: SIM905
    "s ms sec secs second seconds minutes hours speed throughput fps sps ips rtf mfu tflops "
    "memory mem ram vram rss mb gb mib gib util utilization perf".split()
)
_HELD_OUT = frozenset({"val", "valid", "validation", "eval", "test", "dev"})


@functools.lru_cache(maxsize=4096)
def _words(name: str) -> frozenset[str]:
    return frozenset(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))


def is_loss(name: str) -> bool:
    """Whether this is a loss or one of its terms."""
    return "loss" in name.lower()


def is_held_out(name: str) -> bool:
    """Whether this is measured on other data than the step's batch."""
    return not _HELD_OUT.isdisjoint(_words(name))


def is_gradient(name: str) -> bool:
    """Whether this is about gradients, as their norm is."""
    return "grad" in name.lower()


def is_learning_rate(name: str) -> bool:
    """Whether this is a learning rate."""
    return "lr" in _words(name) or {"learning", "rate"} <= _words(name)


def may_be_timing(name: str) -> bool:
    """Whether the name has a word of time, speed or memory. `loss/duration` has one too."""
    return not _MEASUREMENTS.isdisjoint(_words(name))


def is_timing(name: str) -> bool:
    """Whether this is a time, a speed or a use of memory, which no two launches have in common."""
    return may_be_timing(name) and (name.startswith("perf/") or not is_loss(name))
