"""Measures of quality that recipes share."""

import warnings

from torch import Tensor


class WeightedMean:
    """A weighted mean of the values that exist; `None` if there were none."""

    def __init__(self) -> None:
        self._total = self.weight = 0.0

    def add(self, value: float | None, weight: float = 1) -> None:
        if value is not None:
            self._total, self.weight = self._total + value * weight, self.weight + weight

    @property
    def value(self) -> float | None:
        return round(self._total / self.weight, 5) if self.weight else None


def stoi(real: Tensor, estimate: Tensor, sample_rate: int) -> float | None:
    """Short-time objective intelligibility, from 0 to 1. It is undefined for under 0.4 s of sound."""
    import pystoi

    if len(real) < 0.4 * sample_rate or not real.any():
        return None
    with warnings.catch_warnings(record=True, action="always") as caught:
        value = float(pystoi.stoi(real.double().numpy(), estimate.double().numpy(), sample_rate))
    return None if caught else value  # With too little sound, pystoi warns and returns 1e-5.
