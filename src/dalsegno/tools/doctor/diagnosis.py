"""Running all the checks, and making the result safe to publish."""

import dataclasses
import os
import platform
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import dalsegno
from dalsegno import files
from dalsegno.redaction import redact
from dalsegno.tools.doctor import devices, imports, packages
from dalsegno.tools.doctor.problem import Problem

# Only these are shown, since any other may hold a secret.
_VARIABLES = (
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDA_VISIBLE_DEVICES",
    "DALSEGNO_CACHE",
    "HF_HUB_OFFLINE",
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OMP_WAIT_POLICY",
    "PYTORCH_CUDA_ALLOC_CONF",
    "WORLD_SIZE",
)
_LOW_SHARED_MEMORY = 2**28


def diagnose(folder: Path) -> dict[str, Any]:
    """The installation, the machine and `folder` as JSON values, with their `problems`, the errors first."""
    files.refuse_url(folder)
    groups = packages.read_requirements()
    results = imports.try_imports([*packages.list_modules(groups), devices.PROBE])
    working = {name for name, result in results.items() if "error" not in result}
    package_facts, problems = packages.check_packages(groups, results)
    device_facts, device_problems = devices.check_devices(results[devices.PROBE] if "torch" in working else None)
    problems += [*device_problems, *_check_shared_memory(), *_check_cache()]
    facts = {
        "dalsegno": dalsegno.__version__,
        "python": platform.python_version(),
        "executable": sys.executable,
        "system": platform.platform(),
        "cores": os.cpu_count(),
        "memory": None,
        "variables": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
        **device_facts,
        **package_facts,
        "folder": None,
    }
    if {"filelock", "psutil"} <= working:  # Otherwise that is among the problems.
        import psutil

        from dalsegno.tools.doctor import file_system

        facts["memory"] = psutil.virtual_memory().total
        facts["folder"], folder_problems = file_system.check_folder(folder)
        problems += folder_problems
    facts["problems"] = [dataclasses.asdict(each) for each in sorted(problems, key=lambda each: each.severity)]
    return {name: _hide_private(value) for name, value in facts.items()}


def _check_shared_memory() -> list[Problem]:
    if not os.path.isdir("/dev/shm") or (free := shutil.disk_usage("/dev/shm").free) >= _LOW_SHARED_MEMORY:
        return []
    message = (
        f"/dev/shm has only {files.format_size(free)} free. Loader workers pass batches through it, and may crash."
    )
    remedy = "Start the container with --shm-size=8g, or train with num_workers=0."
    return [Problem("warning", "shared-memory", message, remedy)]


def _check_cache() -> list[Problem]:
    cache = files.real_path(files.cache_folder())
    existing = next(each for each in (cache, *cache.parents) if os.path.lexists(each))
    if existing.is_dir() and os.access(existing, os.W_OK | os.X_OK):
        return []
    remedy = "Set DALSEGNO_CACHE to a folder that you may write to."
    return [Problem("warning", "cache", f"The cache folder {cache} cannot be written.", remedy)]


def _hide_private(value: Any) -> Any:
    """Without credentials, and with `~` for the home folder, whose name is usually the user's."""
    if isinstance(value, dict):
        return {key: _hide_private(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_hide_private(each) for each in value]
    if not isinstance(value, str):
        return value
    home = Path(os.path.expanduser("~"))
    for path in (files.real_path(home), home):
        if path.name:
            value = re.sub(rf"(?<![\w.-]){re.escape(str(path))}(?![\w-])", "~", value)
    return redact(value)
