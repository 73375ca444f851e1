"""Turning "please stop" signals into a request that the loop honours between steps."""

import os
import signal
import sys
import threading
from contextlib import suppress
from types import FrameType
from typing import Any

from dalsegno import notebook

EXIT_UNFINISHED = 75  # EX_TEMPFAIL: the job should be launched again.

_FROM_SCHEDULERS = [signal.Signals[name] for name in ("SIGTERM", "SIGUSR1", "SIGBREAK") if hasattr(signal, name)]
_ALL = [signal.SIGINT, *_FROM_SCHEDULERS]


class SignalHandler:
    """The handler of termination signals during a run. Outside the main thread, Python allows none.

    Attributes:
        reason: Why the loop should save and exit, once it should.
        forced: Ctrl-C came twice, so nothing is to be waited for.
    """

    def __init__(self) -> None:
        self.reason: str | None = None
        self.forced = False
        self._pid = os.getpid()
        self._in_loop = self._interrupted = False
        self._previous: dict[int, Any] = {}
        self._received: set[int] = set()
        self._install(_FROM_SCHEDULERS)

    def enter_loop(self) -> None:
        """Defer signals to the end of a step. Ctrl-C is taken only now, as a notebook resets it for every cell."""
        self._in_loop = True
        self._install([signal.SIGINT])

    def exit_loop(self) -> None:
        """Act on signals at once again."""
        self._in_loop = False
        self._restore([signal.SIGINT])

    def request_exit(self, reason: str) -> None:
        """Note why the process must exit. The first reason stands."""
        self.reason = self.reason or reason

    def uninstall(self) -> None:
        """Put all earlier handlers back."""
        self._restore(_ALL)

    def call_previous_handlers(self) -> None:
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
        if os.getpid() != self._pid:  # A forked child, such as a Pool's, acts as if we had never been here.
            signal.signal(number, self._previous[number] or signal.SIG_DFL)
            signal.raise_signal(number)
            return
        if number != signal.SIGINT:
            self._received.add(number)
            self.request_exit(signal.Signals(number).name)
            if not self._in_loop:
                self.call_previous_handlers()
                raise SystemExit(EXIT_UNFINISHED)
        elif self._interrupted:
            self.forced = True
            raise KeyboardInterrupt
        else:
            self._interrupted = True
            key = "the stop button" if notebook.is_kernel() else "Ctrl-C"
            self.request_exit(key)
            with suppress(OSError):  # Not `print`: the interrupted code may be in the middle of one.
                os.write(2, f"\nFinishing this step and saving. Press {key} again to leave at once.\n".encode())


def shield_worker() -> None:
    """Let a loader worker outlive a signal to the whole process group, so that the step can be finished."""
    if not _fork_hooks.shielded:
        for number in _ALL:
            signal.signal(number, signal.SIG_IGN)


class _WorkerForkHooks:
    """Fork hooks that block signals in the workers of any `DataLoader` during a run, a validation loader's too."""

    def __init__(self) -> None:
        self.shielded = False
        self._masks: dict[int, Any] = {}
        if sys.platform == "linux":
            os.register_at_fork(before=self._before, after_in_parent=self._in_parent, after_in_child=self._in_child)

    def _before(self) -> None:
        if not isinstance(getattr(signal.getsignal(signal.SIGTERM), "__self__", None), SignalHandler):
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
            threading.Thread(target=_exit_on_parent_sigterm, args=(os.getppid(),), daemon=True).start()


def _exit_on_parent_sigterm(parent: int) -> None:
    """A DataLoader ends a stuck worker with SIGTERM, so the parent's own signal must still work."""
    if sys.platform == "linux":
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent and os.getppid() == parent:
            pass
        os._exit(0)


_fork_hooks = _WorkerForkHooks()
