"""Trying imports in another process, since a broken binary can end the process that loads it."""

import importlib
import json
import os
import signal
import subprocess
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Any

_TIMEOUT_SECONDS = 300
_MARK = "dalsegno-doctor "


def try_imports(modules: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The result for each module.

    A failure has `error`, and `modules`: the top-level names in its traceback, the innermost first. Otherwise there
    are `warnings`, and `value` if the module has a function `doctor_probe`.
    """
    results: dict[str, dict[str, Any]] = {}
    while remaining := [name for name in modules if name not in results]:
        command = [sys.executable, "-P", "-m", __name__, *remaining]
        try:
            child = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS)
            printed, ending = child.stdout, _describe_exit(child)
        except subprocess.TimeoutExpired as timeout:
            printed, ending = timeout.stdout or b"", f"it did not finish in {_TIMEOUT_SECONDS} s"
        for line in printed.decode(errors="replace").splitlines():
            if line.startswith(_MARK):
                results |= json.loads(line.removeprefix(_MARK))
        if unanswered := [name for name in remaining if name not in results]:
            results[unanswered[0]] = {"error": ending, "modules": []}
    return results


def _describe_exit(child: subprocess.CompletedProcess[bytes]) -> str:
    status = child.returncode
    cause = signal.strsignal(-status) if status < 0 else f"status {status}"
    last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"it ends Python ({cause}). {last_line}".strip().removesuffix(".")


def _try_import(name: str) -> dict[str, Any]:
    try:
        with warnings.catch_warnings(record=True) as caught:
            module = importlib.import_module(name)
            value = module.doctor_probe() if "doctor_probe" in vars(module) else None
    except Exception as error:
        first: BaseException = error
        while first.__cause__ is not None:
            first = first.__cause__
        names = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(first.__traceback__)]
        return {
            "error": f"{type(first).__name__}: {first}",
            "modules": [each.partition(".")[0] for each in reversed(names)],
        }
    return {"value": value, "warnings": [str(each.message) for each in caught]}


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # A check should report to nobody.
    for argument in sys.argv[1:]:
        print(f"\n{_MARK}{json.dumps({argument: _try_import(argument)})}", flush=True)
    os._exit(0)  # Unloading all these libraries takes seconds.
