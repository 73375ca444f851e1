"""What a run's results depend on besides its script, and where the script came from."""

import os
import platform
import socket
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

import dalsegno
from dalsegno import files
from dalsegno.journal import launch_log


def library_versions() -> dict[str, str]:
    """The versions of Python and the libraries that do the arithmetic."""
    return {
        "dalsegno": dalsegno.__version__,
        "python": ".".join(platform.python_version_tuple()[:2]),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
    }


def describe_hardware() -> dict[str, Any]:
    """The processor, and the GPU once one is in use: asking sooner would start CUDA."""
    model = platform.machine()
    with suppress(OSError, StopIteration), open("/proc/cpuinfo", encoding="utf-8") as file:
        model = next(line for line in file if line.startswith("model name")).partition(":")[2].strip()
    gpu = torch.cuda.get_device_name() if torch.cuda.is_initialized() else None
    return {"cpu": f"{model} ({torch.backends.cpu.get_cpu_capability()})", "gpu": gpu}


def resume_conditions(processes: int) -> dict[str, Any]:
    """All that must be the same for a resume to be exact, the data aside."""
    settings = {"threads": torch.get_num_threads(), "deterministic": torch.are_deterministic_algorithms_enabled()}
    return library_versions() | describe_hardware() | settings | {"processes": processes}


def inexact_reasons(stored: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Why a resume is not exact; nothing if it is."""
    found = [
        f"{name} was {stored[name]} and is {value}" for name, value in now.items() if stored.get(name, value) != value
    ]
    if is_never_exact(now):
        found.append("CUDA needs deterministic=True")
    return found


def is_never_exact(conditions: Mapping[str, Any]) -> bool:
    """Whether even two unbroken runs differ under these conditions, so that nothing should be paid for exactness."""
    return bool(conditions["gpu"]) and not conditions["deterministic"]


def unoptimized_torchscript() -> AbstractContextManager[None]:
    """Have TorchScript run every call of this thread as it runs the first.

    It otherwise optimizes a function after a call or two, which rounds differently, and a resume begins that anew.
    """
    return torch.jit.optimized_execution(False)  # type: ignore[attr-defined]


def describe_launch(processes: int) -> launch_log.Launch:
    """The first fields of this launch's row in `starts.jsonl`."""
    return {
        "format": launch_log.VERSION,
        "time": round(time.time(), 3),
        "command": sys.orig_argv,
        "directory": os.getcwd(),
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "versions": library_versions(),
        "script": _script_digest(),
        "hardware": describe_hardware(),
        "threads": torch.get_num_threads(),
        "processes": processes,
    }


def _script_digest() -> str | None:
    """A hash of the main script, by which a resume knows that it has been edited."""
    with suppress(AttributeError, TypeError, OSError):
        return files.digest(Path(sys.modules["__main__"].__file__))  # type: ignore[arg-type]
    return None


@contextmanager
def use_deterministic_algorithms() -> Iterator[None]:
    """Have PyTorch use deterministic algorithms, or raise where it has none."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    was_enabled, warn_only = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    benchmark, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_enabled, warn_only=warn_only)
        torch.backends.cudnn.benchmark = benchmark
