"""Checking the devices that PyTorch can use against those that the machine has."""

from typing import Any

from dalsegno import nvidia
from dalsegno.tools.doctor.problem import REINSTALL_TORCH, Problem

PROBE = "dalsegno.tools.doctor.torch_probe"


def check_devices(result: dict[str, Any] | None) -> tuple[dict[str, Any], list[Problem]]:
    """`result` is that of importing `PROBE`, or `None` if torch itself does not import."""
    gpus = nvidia.list_gpus()
    if result is None:
        return {"torch": None, "nvidia_smi": gpus}, []
    if "error" in result:
        problem = Problem("error", "device-fails", f"torch cannot list its devices: {result['error']}", REINSTALL_TORCH)
        return {"torch": None, "nvidia_smi": gpus}, [problem]
    torch, problems = result["value"], []
    for each in torch["devices"]:
        if each["error"]:
            remedy = REINSTALL_TORCH
            if "out of memory" in each["error"]:
                remedy = "End the programs that fill it, or choose another GPU with CUDA_VISIBLE_DEVICES."
            message = f"A small computation fails on {each['device']}: {each['error']}"
            problems.append(Problem("error", "device-fails", message, remedy))
    has_gpu = any(each["device"] != "cpu" for each in torch["devices"])
    if not has_gpu and (unused := nvidia.explain_unused(gpus, torch["version"], torch["cuda"])):
        cause, remedy = unused
        problems.append(Problem("warning", "gpu-unused", " ".join([cause, *result["warnings"]]), remedy))
    return {"torch": torch, "nvidia_smi": gpus}, problems
