"""The NVIDIA GPUs that the driver lists, whether or not PyTorch can use them, and why it cannot. No torch."""

import os
import subprocess

from dalsegno.errors import format_list

_QUERY_SECONDS = 10
INSTALL_PAGE = "https://pytorch.org/get-started/locally/"
# pip counts the installed build as the same version, and would install nothing over it.
_INSTALL_REMEDY = (
    f'Run "pip uninstall torch", and then the command that {INSTALL_PAGE} gives for a CUDA version no higher than '
    "the one that nvidia-smi prints."
)


def list_gpus() -> list[dict[str, str]]:
    """The `name`, `memory` and `driver` of each GPU. Nothing, if there is no driver that answers."""
    command = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_QUERY_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [line.rsplit(", ", 2) for line in result.stdout.decode(errors="replace").splitlines()]
    return [dict(zip(("name", "memory", "driver"), row, strict=True)) for row in rows if len(row) == 3]


def explain_unused(gpus: list[dict[str, str]], torch_version: str, cuda_version: str | None) -> tuple[str, str] | None:
    """The cause and the remedy, for a PyTorch that finds no GPU. `None` if there is none, or the user hides them."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not gpus or visible in ("", "-1"):
        return None
    found = f"This machine has a GPU ({format_list(dict.fromkeys(gpu['name'] for gpu in gpus))})"
    if cuda_version is None:
        return f"{found}, but torch {torch_version} is built without CUDA, and cannot use it.", _INSTALL_REMEDY
    remedy = f"Update the driver, or install a torch that suits it. {_INSTALL_REMEDY}"
    if visible is not None:
        remedy = f"Check that CUDA_VISIBLE_DEVICES={visible} names a GPU of this machine. If it does: {remedy}"
    return (
        f"{found} with driver {gpus[0]['driver']}, but torch {torch_version}, which is built for CUDA {cuda_version}, "
        "does not find it.",
        remedy,
    )
