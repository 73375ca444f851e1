"""Measuring how much other processes take of the cores that this one's threads need."""

import os
import time

import psutil

# In cores. Less than this is a desktop's usual background, or an error of measurement.
THRESHOLD = 0.3
_NOT_BUSY = ("idle", "iowait", "steal")


class ContentionMeter:
    """A meter that averages between its readings. The system counts in ticks, so leave 0.2 s or more between them."""

    def __init__(self) -> None:
        self._began, self._own, self._not_busy = time.perf_counter(), time.process_time(), _read_seconds_not_busy()

    def read(self, threads: int) -> float:
        """The cores that other processes have used, beyond those that so many threads leave over."""
        now, own, not_busy = time.perf_counter(), time.process_time(), _read_seconds_not_busy()
        cores = not_busy.keys() & self._not_busy.keys()
        unused = sum(not_busy[core] - self._not_busy[core] for core in cores)
        others = len(cores) - (unused + own - self._own) / (now - self._began)
        self._began, self._own, self._not_busy = now, own, not_busy
        if not any(not_busy.values()):  # Some sandboxes report zeros for ever.
            return 0.0
        return max(others - max(len(cores) - threads, 0), 0.0)


def _read_seconds_not_busy() -> dict[int, float]:
    """For each core that this process may use."""
    times = psutil.cpu_times(percpu=True)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(times))
    return {
        core: sum(getattr(each, name, 0.0) for name in _NOT_BUSY) for core, each in enumerate(times) if core in allowed
    }
