"""Accuracy, and a mean that a run can track."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from dalsegno.errors import DataError, require_int


def accuracy(scores: Tensor, targets: Tensor, k: int = 1) -> Tensor:
    """Return the top-k accuracy in percent, as a 0-dim tensor. It is NaN for an empty batch.

    Args:
        scores: Logits or probabilities, `[..., classes]`.
        targets: The index of each item's true class.
        k: An item counts as right if its class is among this many highest scores.
    """
    k, classes = require_int(k, "k"), scores.shape[-1]
    if (targets.shape != scores.shape[:-1] and scores.ndim > 2) or targets.numel() * classes != scores.numel():
        raise DataError(
            f"Scores {list(scores.shape)} do not fit targets {list(targets.shape)}. Put the classes on the last axis."
        )
    chosen = scores.reshape(-1, classes).topk(min(k, classes)).indices
    return (chosen == targets.reshape(-1, 1)).any(-1).float().mean() * 100


class Mean:
    """A running weighted mean. Pass it to `Run.track` to have it survive a resume.

    Args:
        window: How many of the newest values to average. The default is all.

    Attributes:
        last: The newest value.
    """

    def __init__(self, window: int | None = None) -> None:
        self._window = None if window is None else require_int(window, "window")
        self.reset()

    def reset(self) -> None:
        """Forget all values."""
        self.last = 0.0
        self._terms: deque[tuple[float, float]] = deque(maxlen=self._window or 1)

    def update(self, value: float | Tensor, weight: float | Tensor = 1) -> None:
        """Add a value.

        Args:
            value: A number, or a tensor with one. Reading a tensor waits for its device.
            weight: How much it counts, such as the size of the batch whose mean it is.
        """
        self.last, weight = (float(each.item() if isinstance(each, Tensor) else each) for each in (value, weight))
        term = self.last * weight if weight else 0.0
        self._terms.append((term, weight) if self._window else (self.sum + term, self.count + weight))

    @property
    def sum(self) -> float:
        """The sum of the values times their weights."""
        return sum(term for term, _ in self._terms) + 0.0

    @property
    def count(self) -> float:
        """The sum of the weights."""
        return math.fsum(weight for _, weight in self._terms)

    @property
    def mean(self) -> float:
        """The weighted mean, or 0 while there is nothing to average."""
        return self.sum / count if (count := self.count) else 0.0

    def state_dict(self) -> dict[str, Any]:
        """Return the state that `Run.track` saves."""
        return {"last": self.last, "terms": list(self._terms)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the values.

        Args:
            state: What `state_dict` returned.
        """
        self.last, self._terms = state["last"], deque(state["terms"], self._terms.maxlen)
