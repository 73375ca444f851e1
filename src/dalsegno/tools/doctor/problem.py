"""What a check has found wrong."""

from dataclasses import dataclass
from typing import Literal

from dalsegno import nvidia

REINSTALL_TORCH = f'Run "pip uninstall torch", and then the command that {nvidia.INSTALL_PAGE} gives for this machine.'


@dataclass(frozen=True)
class Problem:
    """A fault of the installation, the machine or the folder. With an error, a run would fail or be unsafe."""

    severity: Literal["error", "warning"]
    kind: str
    message: str
    remedy: str
