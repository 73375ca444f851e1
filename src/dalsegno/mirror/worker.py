"""The process that uploads for one launch. It takes lines of JSON on standard input, and reports in the same form.

It is no thread, because the stores' clients draw from `random` when they retry, which would change the training.
"""

import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import psutil

from dalsegno.checkpoint.retention import Keep
from dalsegno.checkpoint.store import CheckpointStore
from dalsegno.errors import Error
from dalsegno.mirror import ownership
from dalsegno.mirror.index import HEARTBEAT_SECONDS, Index, MirrorTaken
from dalsegno.mirror.storage import Storage, StorageError
from dalsegno.mirror.upload import Uploader
from dalsegno.redaction import redact

_POLL_SECONDS = 0.2
_LOG_SECONDS = 30
_MAX_RETRY_SECONDS = 10
_SLOW_SECONDS = 60


class UploadWorker:
    """The loop that keeps a mirror current, and outlasts its outages."""

    def __init__(self, job: dict[str, Any]) -> None:
        self._job, self._folder, self._storage = job, Path(job["folder"]), Storage(job["url"])
        self._uploader: Uploader | None = None
        self._commands: dict[str, Any] = {}  # `protected_until` lets it upload, and `in_a_hurry` has it finish.
        self._woken = threading.Event()
        self._printing = threading.Lock()
        self._seen: object = None
        self._log_due = 0.0
        self._warned_of_slowness = False

    def run(self) -> NoReturn:
        """Work until told to finish, or until the mirror is lost."""
        for target in (self._read_commands, self._watch_parent, self._beat):
            threading.Thread(target=target, daemon=True).start()
        failures = 0
        while True:
            finishing = "in_a_hurry" in self._commands
            try:
                is_current = self._work(finishing=finishing)
                if is_current and finishing and self._uploader:
                    self._uploader.commit(released=True)
                    self._exit("done", "")
            except StorageError as error:
                self._report("failing", str(error))
                failures += 1
            except (Error, OSError) as error:
                self._exit("stopped", redact(str(error)))
            else:
                if failures and is_current:
                    self._report("recovered", "")
                    failures = 0
                if not is_current:
                    continue
            self._woken.wait(_POLL_SECONDS if not failures else 1 if finishing else min(failures, _MAX_RETRY_SECONDS))
            self._woken.clear()

    def _work(self, *, finishing: bool) -> bool:
        """Do the most urgent thing, and return whether the mirror is up to date."""
        uploader = self._uploader = self._uploader or self._connect()
        if "protected_until" not in self._commands:
            return True
        uploader.protected_until = self._commands["protected_until"]
        store = CheckpointStore(self._folder)
        state, began = store.fingerprint(), time.monotonic()
        is_log_due = finishing or began >= self._log_due
        if (state != self._seen or is_log_due) and (step := uploader.upload_checkpoints()) is not None:
            seconds = time.monotonic() - began
            if seconds > _SLOW_SECONDS and max(store.steps(), default=0) > step and not self._warned_of_slowness:
                self._warned_of_slowness = True
                self._report(
                    "warning",
                    f"The mirror cannot keep up: step {step:,} took {seconds:.0f} s to upload, and the run has saved "
                    "again since. It gets the newest checkpoint each time. Save less often, or use a nearer store.",
                )
            if finishing or time.monotonic() < self._log_due:
                return False
            self._seen = None
        else:
            self._seen = state
        if finishing or time.monotonic() >= self._log_due:
            uploader.upload_log()
            self._log_due = time.monotonic() + _LOG_SECONDS
        return self._seen is not None

    def _connect(self) -> Uploader:
        """The launch has claimed the mirror already, unless that could not be reached."""

        def check(index: Index | None) -> None:
            if ownership.is_behind(self._folder, index):
                raise MirrorTaken(
                    f"The mirror {self._storage.url} has checkpoints that this folder does not come from."
                )

        index = ownership.claim(self._storage, Index(**self._job["owner"]), check, lambda _: None)
        keep = Keep(**self._job["keep"])
        return Uploader(self._storage, index, self._folder, self._job["logs"], keep, self._report)

    def _read_commands(self) -> None:
        for line in sys.stdin.buffer:
            self._commands |= json.loads(line)
            if self._uploader:
                self._uploader.in_a_hurry = "in_a_hurry" in self._commands
            self._woken.set()
        os._exit(1)

    def _watch_parent(self) -> None:
        """A loader's workers keep standard input open for some seconds after the launch has been killed."""
        with suppress(psutil.Error):
            parent = psutil.Process(self._job["owner"]["pid"])
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_POLL_SECONDS)
        os._exit(1)

    def _beat(self) -> None:
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            try:
                if self._uploader:
                    self._uploader.commit()
            except StorageError:
                continue  # The next upload reports it.
            except Error as error:
                self._exit("stopped", str(error))

    def _report(self, kind: str, text: str) -> None:
        with self._printing:
            print(json.dumps([kind, text]), flush=True)

    def _exit(self, kind: str, text: str) -> NoReturn:
        self._report(kind, text)
        os._exit(0)


if __name__ == "__main__":
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGBREAK"):  # A scheduler signals every process of a job.
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    UploadWorker(json.loads(sys.stdin.buffer.readline())).run()
