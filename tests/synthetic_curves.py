"""Seeded curves of a held-out loss whose true shape is known."""

from typing import NamedTuple

import numpy as np

from dalsegno.journal import verdicts
from dalsegno.journal.series import MetricSeries

RIGHT = {
    "falling": {"improving"},
    "plateau": {"flat"},
    "overfitting": {"held-out-rising"},
    "diverged": {"diverged", "held-out-rising"},
}
STOPPING = {"flat", "held-out-rising", "diverged"}


class Curve(NamedTuple):
    shape: str
    noise: float
    steps: np.ndarray
    values: np.ndarray


def make_curve(seed):
    """It falls by 1 in all. Its noise is 0.2% to 5% of that, and may wander or have heavy tails."""
    rng = np.random.default_rng(seed)
    shape = list(RIGHT)[seed % 4]
    count = int(
        np.exp(rng.uniform(np.log(3), np.log(10)) if rng.random() < 0.25 else rng.uniform(np.log(10), np.log(2000)))
    )
    time = np.linspace(0, 1, count)
    if shape == "plateau":  # Level well before half time.
        values = np.exp(-rng.uniform(12, 40) * time)
    elif shape == "overfitting":  # It gives back 15% to 80%.
        turn = rng.uniform(0.3, 0.7)
        values = np.exp(-5 * time / turn) + rng.uniform(0.15, 0.8) * (
            (time - turn).clip(0) / (1 - turn)
        ) ** rng.uniform(1, 2)
    else:  # At least 10% of the fall is in the second half.
        values = (
            np.exp(-rng.uniform(0.1, 4.3) * time) if rng.random() < 0.5 else (1 + 8 * time) ** -rng.uniform(0.1, 0.7)
        )
        values = (values - values[-1]) / (values[0] - values[-1])
    if shape == "diverged":
        start = min(int(rng.uniform(0.3, 0.97) * count), count - 1)
        growth = np.geomspace(2, 10 ** rng.uniform(1, 8), count - start)
        values[start:] = [np.nan, np.inf, growth, rng.uniform(1, 5)][rng.integers(4)]
    if rng.random() < 0.1:  # As an untrained model's may be.
        values[0] += 10 ** rng.uniform(0, 3)
    noise = np.exp(rng.uniform(np.log(0.002), np.log(0.05)))
    draws, memory = rng.standard_t(rng.choice([4, 100]), count), rng.choice([0, 0, 0.6])
    for index in range(1, count):
        draws[index] = memory * draws[index - 1] + (1 - memory**2) ** 0.5 * draws[index]
    offset = rng.choice([rng.uniform(0.3, 3), rng.uniform(3, 30), -rng.uniform(0, 20)], p=[0.6, 0.15, 0.25])
    values = (values + noise * draws + offset) * 10 ** rng.uniform(-3, 3)
    return Curve(shape, noise, np.arange(1.0, count + 1) * rng.choice([1, 50, 1000]), values)


def judge(curve):
    return verdicts.diagnose({"val/loss": MetricSeries().extend(curve.steps, curve.values)}, None)[0].kind
