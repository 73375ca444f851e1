"""The metrics under `perf/`, which every run logs unasked."""

import time

import psutil
import torch

from dalsegno.run.spinning import SpinningMeter


class ThroughputMeter:
    """A meter of speed and memory, averaged between its reports. Its clock includes the time spent saving."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._spinning = SpinningMeter()
        self._began = time.perf_counter()
        self._data_seconds, self._steps, self._items = 0.0, 0, 0

    def add_step(self, seconds: float, items: int) -> None:
        """Count a step that waited `seconds` for a batch of `items`."""
        self._data_seconds += seconds
        self._steps += 1
        self._items += items

    def pop_metrics(self, step: int, *, last: bool) -> dict[str, float]:
        """Report at every tenth step, after step 1,000 at every hundredth, and at the last. Else return nothing."""
        if step % (10 if step <= 1000 else 100) and not last:
            return {}
        seconds = max(time.perf_counter() - self._began, 1e-9)
        metrics = {
            "step_seconds": seconds / self._steps,
            "data_wait": self._data_seconds / seconds,
            "steps_per_second": self._steps / seconds,
            "items_per_second": self._items / seconds if self._items else None,
            "contended_cores": self._spinning.read(),
            "memory_mib": self._process.memory_info().rss / 2**20,
            "gpu_memory_mib": torch.cuda.max_memory_allocated() / 2**20 if torch.cuda.is_initialized() else None,
        }
        self._reset()
        return {f"perf/{name}": float(f"{value:.4g}") for name, value in metrics.items() if value is not None}

    def _reset(self) -> None:
        self._began, self._data_seconds, self._steps, self._items = time.perf_counter(), 0.0, 0, 0
