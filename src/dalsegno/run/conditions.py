"""What a run's bits depend on besides its script, and where the script came from."""

import os
import platform
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

import dalsegno
from dalsegno.journal import starts


def versions() -> dict[str, str]:
    """Of Python and the libraries that do the arithmetic."""
    return {
        "dalsegno": dalsegno.__version__,
        "python": ".".join(platform.python_version_tuple()[:2]),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
    }


def hardware() -> dict[str, Any]:
    """The processor, and the GPU once one is in use: asking sooner would start CUDA."""
    model = platform.machine()
    with suppress(OSError, StopIteration), open("/proc/cpuinfo", encoding="utf-8") as file:
        model = next(line for line in file if line.startswith("model name")).partition(":")[2].strip()
    gpu = torch.cuda.get_device_name() if torch.cuda.is_initialized() else None
    return {"cpu": f"{model} ({torch.backends.cpu.get_cpu_capability()})", "gpu": gpu}


def current(processes: int) -> dict[str, Any]:
    """All that must be the same for a resume to be exact, the data aside."""
    settings = {"threads": torch.get_num_threads(), "deterministic": torch.are_deterministic_algorithms_enabled()}
    return versions() | hardware() | settings | {"processes": processes}


def differences(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Why a resume is not exact; nothing if it is."""
    found = [f"{name} was {then[name]} and is {value}" for name, value in now.items() if then.get(name, value) != value]
    if now["gpu"] and not now["deterministic"]:
        found.append("CUDA needs deterministic=True")
    return found


def start_row(processes: int) -> starts.Start:
    """The beginning of this start's row."""
    return {
        "format": starts.VERSION,
        "time": round(time.time(), 3),
        "command": sys.orig_argv,
        "directory": os.getcwd(),
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "versions": versions(),
        "git": _commit(),
        "hardware": hardware(),
        "threads": torch.get_num_threads(),
        "processes": processes,
    }


def _commit() -> str | None:
    """The commit of the checkout that holds the script, with `-dirty` if it has uncommitted changes."""
    script = Path(getattr(sys.modules.get("__main__"), "__file__", None) or "notebook").absolute()
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        result = subprocess.run(command, cwd=script.parent, stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return result.stdout.decode().strip() or None


@contextmanager
def deterministic() -> Iterator[None]:
    """Have PyTorch use deterministic algorithms, or raise where it has none."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    was, warn_only = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    benchmark, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was, warn_only=warn_only)
        torch.backends.cudnn.benchmark = benchmark
