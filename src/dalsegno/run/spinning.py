"""Noticing that a loop's OpenMP threads spin on cores that other processes need too."""

import time

import torch

from dalsegno import contention

_MIN_SECONDS = 1.0
_MIN_POOL_SHARE = 0.3  # Of the CPU time of the loop's thread, for each of the pool's.
_MIN_LOOP_SHARE = 0.1  # Of the time that passes.
_GRAIN = 2**15  # PyTorch gives a thread no fewer elements.
_PROBE_SECONDS = 0.05  # Windows counts CPU time in ticks of 16 ms.
_MIN_SPIN_SECONDS = 0.0005
_MIN_PROBE_GAP_SECONDS = 60


class SpinningMeter:
    """The source of `perf/contended_cores`. Use it on the loop's thread."""

    def __init__(self) -> None:
        self._contention = contention.ContentionMeter()
        self._clocks = _read_clocks()
        self._spins, self._probed = False, -float("inf")
        self._cores: float | None = None

    def read(self) -> float | None:
        """The contended cores, if the loop computes on several threads that spin while it lacks cores. Else `None`."""
        clocks = _read_clocks()
        wall, process, loop = (now - before for now, before in zip(clocks, self._clocks, strict=True))
        if wall < _MIN_SECONDS:
            return self._cores
        threads, self._clocks = torch.get_num_threads(), clocks
        cores = self._contention.read(threads)
        uses_pool = threads > 1 and process - loop > _MIN_POOL_SHARE * (threads - 1) * loop
        suffers = cores > contention.THRESHOLD and uses_pool and loop > _MIN_LOOP_SHARE * wall and not _uses_gpu()
        if suffers and clocks[0] - self._probed > _MIN_PROBE_GAP_SECONDS:
            # Other threads of this process can only add to the time, so one short reading settles it.
            self._spins = all(_measure_spin(threads) > _MIN_SPIN_SECONDS for _ in range(3))
            self._probed = clocks[0]
        self._cores = cores if suffers and self._spins else None
        return self._cores


def _read_clocks() -> tuple[float, float, float]:
    return time.perf_counter(), time.process_time(), time.thread_time()


def _uses_gpu() -> bool:
    """The threads of a GPU's driver and of its backward pass would be taken for the pool's."""
    return torch.cuda.is_initialized() or (
        torch.backends.mps.is_available() and torch.mps.current_allocated_memory() > 0
    )


def _measure_spin(threads: int) -> float:
    """The CPU seconds that a thread of the pool uses after its work is done.

    The environment would not tell: a variable may have been set too late, and the defaults depend on the processor.
    """
    values = torch.empty(threads * _GRAIN, dtype=torch.uint8, device="cpu")
    before = time.process_time() - time.thread_time()
    values.add_(1)
    time.sleep(_PROBE_SECONDS)
    return (time.process_time() - time.thread_time() - before) / (threads - 1)
