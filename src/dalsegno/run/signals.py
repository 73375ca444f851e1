"""Turning "please stop" signals into a request that the loop honours between steps."""

import os
import signal
import sys
import threading
from contextlib import suppress
from types import FrameType
from typing import Any

EXIT_UNFINISHED = 75  # EX_TEMPFAIL: start me again.

_FROM_SCHEDULERS = [signal.Signals[name] for name in ("SIGTERM", "SIGUSR1", "SIGBREAK") if hasattr(signal, name)]
_ALL = [signal.SIGINT, *_FROM_SCHEDULERS]


class Signals:
    """Handlers for the life of a run. Python allows them in the main thread only; elsewhere this does nothing.

    Attributes:
        reason: Why the loop should save and leave, once it should.
        impatient: Ctrl-C came twice, so nothing is to be waited for.
    """

    def __init__(self) -> None:
        self.reason: str | None = None
        self.impatient = False
        self._owner = os.getpid()
        self._deferring = self._interrupted = False
        self._previous: dict[int, Any] = {}
        self._received: set[int] = set()
        self._install(_FROM_SCHEDULERS)

    def defer(self) -> None:
        """The loop begins. Ctrl-C is taken only now, since a notebook resets its handler for every cell."""
        self._deferring = True
        self._install([signal.SIGINT])

    def resume(self) -> None:
        """The loop is over."""
        self._deferring = False
        self._restore([signal.SIGINT])

    def release(self) -> None:
        """Put all earlier handlers back."""
        self._restore(_ALL)

    def pass_on(self) -> None:
        """Call the script's own handlers for what came, such as a launcher's that requeues the job."""
        while self._received:
            number = self._received.pop()
            if callable(handler := self._previous.get(number)):
                handler(number, None)

    def _install(self, numbers: list[signal.Signals]) -> None:
        if threading.current_thread() is threading.main_thread():
            self._previous |= {number: signal.signal(number, self._handle) for number in numbers}

    def _restore(self, numbers: list[signal.Signals]) -> None:
        for number in numbers:
            if signal.getsignal(number) == self._handle:
                with suppress(ValueError):
                    signal.signal(number, self._previous[number] or signal.SIG_DFL)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._owner:  # A forked child, such as a Pool's, acts as if we had never been here.
            signal.signal(number, self._previous[number] or signal.SIG_DFL)
            signal.raise_signal(number)
            return
        if number != signal.SIGINT:
            self._received.add(number)
            self.reason = self.reason or signal.Signals(number).name
            if not self._deferring:
                self.pass_on()
                raise SystemExit(EXIT_UNFINISHED)
        elif self._interrupted:
            self.impatient = True
            raise KeyboardInterrupt
        else:
            self._interrupted, self.reason = True, self.reason or "Ctrl-C"
            with suppress(OSError):  # Not `print`: the interrupted code may be in the middle of one.
                os.write(2, b"\nFinishing this step and saving. Press Ctrl-C again to leave at once.\n")


def shield_worker() -> None:
    """Let a loader worker outlive a signal to the whole process group, so that the step can be finished."""
    if not _forks.shielded:
        for number in _ALL:
            signal.signal(number, signal.SIG_IGN)


class _Forks:
    """Shields the workers of any `DataLoader` that forks during a run, a validation loader's too, from birth."""

    def __init__(self) -> None:
        self.shielded = False
        self._masks: dict[int, Any] = {}
        if sys.platform == "linux":
            os.register_at_fork(before=self._before, after_in_parent=self._in_parent, after_in_child=self._in_child)

    def _before(self) -> None:
        if not isinstance(getattr(signal.getsignal(signal.SIGTERM), "__self__", None), Signals):
            return
        frame: FrameType | None = sys._getframe()
        for _ in range(8):  # As far as a DataLoader's own call of `Process.start`, and no further.
            frame = frame.f_back if frame else None
            if frame and frame.f_globals.get("__name__", "").endswith("dataloader"):
                self._masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, _ALL)
                return

    def _in_parent(self) -> None:
        if (mask := self._masks.pop(threading.get_ident(), None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _in_child(self) -> None:
        if self._masks.pop(threading.get_ident(), None) is not None:
            self.shielded = True
            threading.Thread(target=_obey_only, args=(os.getppid(),), daemon=True).start()


def _obey_only(parent: int) -> None:
    """A DataLoader ends a stuck worker with SIGTERM, so the parent's own signal must still work."""
    if sys.platform == "linux":
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent and os.getppid() == parent:
            pass
        os._exit(0)


_forks = _Forks()
