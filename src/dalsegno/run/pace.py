"""The figures under `perf/`, which every run logs unasked."""

import time

import psutil
import torch


class Pace:
    """Means since they were last given. The clock runs from one step's end to the next, saving included."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._reset()

    def fetched(self, seconds: float, items: int) -> None:
        """A step has its batch."""
        self._waited += seconds
        self._steps += 1
        self._items += items

    def figures(self, step: int, *, last: bool) -> dict[str, float]:
        """At every tenth step, and after step 1,000 every hundredth; at others, nothing."""
        if step % (10 if step <= 1000 else 100) and not last:
            return {}
        seconds = max(time.perf_counter() - self._began, 1e-9)
        figures = {
            "step_seconds": seconds / self._steps,
            "data_wait": self._waited / seconds,
            "steps_per_second": self._steps / seconds,
            "items_per_second": self._items / seconds if self._items else None,
            "memory_mib": self._process.memory_info().rss / 2**20,
            "gpu_memory_mib": torch.cuda.max_memory_allocated() / 2**20 if torch.cuda.is_initialized() else None,
        }
        self._reset()
        return {f"perf/{name}": float(f"{value:.4g}") for name, value in figures.items() if value is not None}

    def _reset(self) -> None:
        self._began, self._waited, self._steps, self._items = time.perf_counter(), 0.0, 0, 0
