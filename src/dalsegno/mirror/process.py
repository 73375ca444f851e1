"""A launch's handle on the process that uploads for it."""

import json
import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dalsegno.checkpoint.retention import Keep
from dalsegno.mirror.index import Index

SECONDS_AFTER_SIGNAL = 90
_SECONDS_OF_OUTAGE = 30
_SECONDS_WITHOUT_PROGRESS = 300


class UploadProcess:
    """The running `worker`. It uploads nothing before `begin`.

    Attributes:
        messages: For the loop's thread to take, each after whether it is a warning.
    """

    def __init__(
        self, url: str, owner: Index, folder: Path, log_patterns: Sequence[str], keep: Keep, *, failing: bool
    ) -> None:
        """`failing` says that the user has been warned of an outage."""
        self._url = url
        self.messages: deque[tuple[bool, str]] = deque()
        self._failing_since = time.monotonic() if failing else None
        self._last_progress = time.monotonic()
        self._has_ended = False
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "dalsegno.mirror.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # A client's own log may show credentials.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read_reports, name="mirror", daemon=True)
        self._reader.start()
        who = {name: getattr(owner, name) for name in ("run", "owner", "host", "pid")}
        self._send(url=url, folder=str(folder), owner=who, logs=list(log_patterns), keep=vars(keep))

    def begin(self, protected_until: int) -> None:
        """Let it upload. No checkpoint up to `protected_until` is pruned."""
        self._send(protected_until=protected_until)

    def finish(self, *, signaled: bool, say: Callable[[str], object]) -> None:
        """Wait for the last uploads, for as long as they get on, or after a signal for a limited time."""
        self._send(in_a_hurry=True)
        began = time.monotonic()
        self._reader.join(3)
        if self._reader.is_alive():
            limit = f", for at most {SECONDS_AFTER_SIGNAL} s" if signaled else ""
            say(f"Waiting for the upload to {self._url}{limit}.")
        while self._reader.is_alive():
            now, failing_since = time.monotonic(), self._failing_since
            if (
                (signaled and now > began + SECONDS_AFTER_SIGNAL)
                or (failing_since is not None and now > max(failing_since, began) + _SECONDS_OF_OUTAGE)
                or now > max(self._last_progress, began) + _SECONDS_WITHOUT_PROGRESS
            ):
                self._warn(
                    f"The mirror {self._url} is not up to date. Keep this machine's folder, and run the same command "
                    "on it to upload the rest."
                )
                return
            self._reader.join(0.1)

    def close(self) -> None:
        """End the process, whatever it is doing."""
        self._has_ended = True
        self._process.kill()
        self._process.wait()
        self._reader.join(5)
        for pipe in (self._process.stdin, self._process.stdout):
            with suppress(OSError):
                pipe.close()  # type: ignore[union-attr]

    def _send(self, **command: Any) -> None:
        assert self._process.stdin
        with suppress(OSError):  # It has ended, and the reader tells why.
            self._process.stdin.write(json.dumps(command).encode() + b"\n")
            self._process.stdin.flush()

    def _read_reports(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            with suppress(ValueError, TypeError):  # A store's client may print too.
                self._take_report(*json.loads(line))
        if not self._has_ended:
            self._take_report("stopped", f"The process that uploads to {self._url} has ended unexpectedly.")

    def _take_report(self, kind: str, text: str) -> None:
        if kind == "progress":
            self._last_progress = time.monotonic()
        elif kind == "warning":
            self._warn(text)
        elif kind == "failing" and self._failing_since is None:
            self._failing_since = time.monotonic()
            self._warn(f"{text} Training continues, and the mirror will catch up.")
        elif kind in ("recovered", "done") and self._failing_since is not None:
            self._failing_since = None
            self.messages.append((False, f"The mirror {self._url} has caught up."))
        elif kind == "stopped":
            self._warn(f"{text} Training continues, but this launch is no longer mirrored.")
        self._has_ended |= kind in ("done", "stopped")

    def _warn(self, text: str) -> None:
        self.messages.append((True, text))
