"""What PyTorch says of itself and its devices. Only the process of `imports` loads this module."""

from typing import Any

import torch


def doctor_probe() -> dict[str, Any]:
    """The build, and each device with the result of a small computation on it."""
    devices = []
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        gpu = torch.cuda.get_device_properties(index)
        name = f"{gpu.name}, {gpu.total_memory / 2**30:.1f} GiB, compute capability {gpu.major}.{gpu.minor}"
        devices.append({"device": f"cuda:{index}", "name": name})
    if torch.backends.mps.is_available():
        devices.append({"device": "mps", "name": "Apple's GPU"})
    devices.append(
        {"device": "cpu", "name": f"{torch.backends.cpu.get_cpu_capability()}, threads: {torch.get_num_threads()}"}
    )
    return {
        "version": str(torch.__version__),
        "cuda": torch.version.cuda,
        "rocm": torch.version.hip,
        "devices": [each | {"error": _try_device(each["device"])} for each in devices],
    }


def _try_device(device: str) -> str | None:
    """A build without kernels for a GPU lists it all the same, and one for another NumPy fails only in `numpy()`."""
    try:
        weight = torch.ones(2, 2, 3, device=device, requires_grad=True)
        output = torch.conv1d(torch.ones(1, 2, 8, device=device), weight)[0]
        (output @ output.T).sum().backward()
        output.detach().cpu().numpy()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0]
    return None
