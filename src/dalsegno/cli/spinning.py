"""Keeping OpenMP's waiting threads from spinning while other processes need the cores.

A thread that spins at a barrier holds the core that the thread it waits for needs, which makes a step many times
slower. On idle cores spinning is the faster way to wait. How threads wait changes no result.
"""

import ctypes
import os
import sys
import threading
import time

import psutil

from dalsegno import contention
from dalsegno.parallel import cpu_count

_INTERVAL_SECONDS = 0.25
_CALM_INTERVALS = 4


def limit_spinning() -> None:
    """Take charge of how this process's OpenMP threads wait, unless the user has chosen that."""
    if "torch" in sys.modules or os.environ.get("OMP_WAIT_POLICY"):  # With torch, the process is another program's.
        return
    # Intel's runtime, which torch has on Windows, and LLVM's, on macOS. It is their own default on hybrid processors.
    if "KMP_LIBRARY" not in os.environ:
        os.environ.setdefault("KMP_BLOCKTIME", "0")
    if sys.platform == "linux" and not os.environ.get("GOMP_SPINCOUNT"):
        threading.Thread(target=_watch_cores, name="spinning", daemon=True).start()


def _watch_cores() -> None:
    """Cut the spinning of GNU's runtime short for as long as cores are contended."""
    while (extension := sys.modules.get("torch._C")) is None:
        time.sleep(_INTERVAL_SECONDS)
    openmp = ctypes.CDLL(extension.__file__)  # Symbols are looked up in its dependencies too.
    if not hasattr(openmp, "GOMP_parallel"):
        return
    # This is torch's default. Asking torch itself from a new thread would reset its other thread pools.
    threads = min(openmp.omp_get_max_threads(), psutil.cpu_count(logical=False) or cpu_count(), cpu_count())
    meter = contention.ContentionMeter()

    def is_contended() -> bool:
        time.sleep(_INTERVAL_SECONDS)
        return meter.read(threads) > contention.THRESHOLD

    def throttle_until_calm() -> None:
        # The runtime reads its variables only once. But GOMP_SPINCOUNT's manual says that it spins 100 times in place
        # of 300,000 while it has more threads than there are cores. This team sleeps, and ends with this thread.
        openmp.GOMP_parallel(openmp.omp_get_thread_num, None, cpu_count() + 1, 0)
        while any(is_contended() for _ in range(_CALM_INTERVALS)):
            pass

    while threads > 1:
        if is_contended():
            throttle = threading.Thread(target=throttle_until_calm, name="spinning", daemon=True)
            try:
                throttle.start()
            except RuntimeError:  # Python is exiting.
                return
            throttle.join()
