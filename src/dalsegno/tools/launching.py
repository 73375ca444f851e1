"""Running a user's training command on a scratch folder, as `verify` and `replay` do."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from dalsegno.errors import ConfigError

PLACEHOLDER = "{run}"


def launch(
    command: Sequence[str], run: Path, environment: Mapping[str, str], output: Path, *, until: Path | None = None
) -> int:
    """Run `command` with `run` for its placeholder, and return its status. No process of it is left behind.

    If the file `until` appears, the command is killed and the status is 0.
    """
    arguments = [argument.replace(PLACEHOLDER, str(run)) for argument in command]
    with output.open("wb") as file:
        try:
            process = subprocess.Popen(
                arguments,
                env={**os.environ, "PYTHONIOENCODING": "utf-8", **environment},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        except OSError as error:
            raise ConfigError(
                f"'{arguments[0]}' cannot be started: {error.strerror}. Begin with a program, such as python."
            ) from error
        try:
            while not (until and until.exists()):
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(0.05 if until else None)
            return 0
        finally:
            _kill_with_descendants(process)


def _kill_with_descendants(process: subprocess.Popen[bytes]) -> None:
    """Parents die first, so that none goes on to its next command. torchrun's workers have groups of their own."""
    descendants: list[psutil.Process] = []
    if process.poll() is None:
        with suppress(psutil.Error):
            descendants = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()
    if hasattr(os, "killpg"):  # Loader workers outlive a killed parent for some seconds.
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def last_lines(output: Path, count: int = 20) -> str:
    """The end of what a command has printed."""
    return "\n".join(output.read_text(encoding="utf-8", errors="replace").splitlines()[-count:])
