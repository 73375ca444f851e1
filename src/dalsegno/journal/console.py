"""What a person sees: messages on standard error and in `log.txt`, and progress."""

import copy
import itertools
import logging
import sys
import time
import warnings
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rich import progress
from rich.console import Console as Terminal
from rich.table import Column

from dalsegno import held_files, notebook, units
from dalsegno.folder_handle import FolderHandle
from dalsegno.terminal import echo, escape_control_characters

NAMES = ("log.txt", "log.1.txt", "log.2.txt")
_MAX_BYTES = 5 * 2**20
_LOGGER = logging.getLogger("dalsegno")
_STEPS_BEFORE_ETA = 100
_STALE_STEPS = 20
_LINE_SECONDS = 30.0


class RunConsole:
    """A run's messages and progress display: a bar on a terminal or in a notebook, and else a line now and then.

    A closed pipe or a full disk is no error.
    """

    def __init__(self, folder: FolderHandle | None) -> None:
        """Without a folder, no `log.txt` is written."""
        self._folder = folder
        self._bar: progress.Progress | None = None
        self._cell_bar: notebook.ProgressBar | None = None
        self._step = 0
        self._step_times: deque[tuple[float, int]] = deque(maxlen=120)
        self._total: int | None = None
        self._first_timed_step = 0
        self._next_update = self._next_line = 0.0

    def info(self, text: str) -> None:
        """Print a message, and add it to `log.txt`."""
        text = self._readable(text)
        self.file(text)
        if _LOGGER.level <= logging.INFO:
            with suppress(OSError, ValueError):
                echo(text, file=sys.stderr, flush=True)
            _pass_to_handlers(text)

    def warn(self, text: str) -> None:
        """Add a message to `log.txt`, and raise it as a Python warning."""
        text = self._readable(text)
        self.file(f"Warning: {text}")
        warnings.warn_explicit(escape_control_characters(text), UserWarning, "dalsegno", 0)

    def file(self, text: str) -> None:
        """Add a message to `log.txt` alone."""
        if self._folder is not None:
            with suppress(OSError):
                self._folder.check()
                with (self._folder.path / NAMES[0]).open("a", encoding="utf-8", errors="backslashreplace") as file:
                    file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {escape_control_characters(text)}\n")
                    full = file.tell() > _MAX_BYTES
                if full:
                    _rotate_logs(self._folder.path)

    @contextmanager
    def capture_log_records(self) -> Iterator[None]:
        """Copy to `log.txt` what the script logs through `logging`, from INFO up, if its loggers' levels allow.

        This is no handler on the root logger, because one there would turn `logging.basicConfig` into a no-op.
        """
        previous, active = logging.getLogRecordFactory(), True

        def factory(*arguments: Any, **options: Any) -> logging.LogRecord:
            record = previous(*arguments, **options)
            if active and record.name != _LOGGER.name and (record.levelno or 0) >= logging.INFO:
                with suppress(Exception):  # Arguments that do not fit the message are for its handlers to report.
                    self.file(f"{record.levelname} {record.name}: {logging.Formatter().format(copy.copy(record))}")
            return record

        logging.setLogRecordFactory(factory)
        try:
            yield
        finally:
            active = False
            if logging.getLogRecordFactory() is factory:
                logging.setLogRecordFactory(previous)

    def begin(self, step: int, total: int | None) -> None:
        """Start the progress display. The loop starts after `step`, and will end at `total` if that is known."""
        self._total, self._next_line = total, time.monotonic() + _LINE_SECONDS / 3
        self._step_times.clear()  # The clock starts after the first step, which waits for the loader's workers.
        self._next_update = 0.0
        terminal = Terminal(stderr=True)
        if notebook.shows_progress():
            self._cell_bar, self._step = notebook.ProgressBar(total), step
            self._cell_bar.update(step, self._format_step(step))
        elif terminal.is_terminal and not terminal.is_dumb_terminal:
            line = progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
            # No refresh thread: loader workers are forked, and must not inherit a held lock.
            self._bar = progress.Progress(
                progress.BarColumn(16),
                line,
                console=terminal,
                auto_refresh=False,
                expand=True,
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._bar.add_task("", total=total, completed=step)
            self._bar.start()

    def advance(self, step: int, latest: Mapping[str, tuple[int, float]]) -> None:
        """Update the progress display after a step."""
        self._step = step
        if (now := time.monotonic()) < self._next_update:
            return
        self._next_update = now + 0.25
        if not self._step_times:
            self._first_timed_step = step
        self._step_times.append((now, step))
        if self._bar is not None:
            with suppress(OSError):
                self._bar.update(
                    self._bar.task_ids[0], completed=step, description=self._progress_line(latest), refresh=True
                )
        if self._cell_bar is not None:
            self._cell_bar.update(step, self._progress_line(latest))
        if now >= self._next_line:
            self._next_line = now + _LINE_SECONDS
            if self._bar is None and self._cell_bar is None:
                self.info(self._progress_line(latest))
            else:
                self.file(self._progress_line(latest))

    def end(self) -> None:
        """Take a terminal's bar away, and leave a notebook's at the last step."""
        if self._cell_bar is not None:
            cell_bar, self._cell_bar = self._cell_bar, None
            cell_bar.update(self._step, self._format_step(self._step))
        if self._bar is not None:
            bar, self._bar = self._bar, None
            with suppress(OSError):
                bar.stop()

    def _readable(self, text: str) -> str:
        return self._folder.readable(text) if self._folder else text

    def _format_step(self, step: int) -> str:
        return f"step {step:,}" + (f"/{self._total:,}" if self._total else "")

    def _progress_line(self, latest: Mapping[str, tuple[int, float]]) -> str:
        (then, earlier), (now, step) = self._step_times[0], self._step_times[-1]
        parts = [self._format_step(step)]
        if step > earlier:
            step_seconds = max(now - then, 1e-9) / (step - earlier)
            parts.append(f"{step_seconds:.1f} s/step" if step_seconds > 1 else f"{1 / step_seconds:.1f} steps/s")
            # The first steps fill caches and tune kernels, and would foretell days for a run of minutes.
            if self._total and step - self._first_timed_step >= min(_STEPS_BEFORE_ETA, self._total // 20):
                parts.append(f"ETA {units.format_clock(max(self._total - step, 0) * step_seconds)}")
        values = dict(latest)
        held_out = [name for name in values if name.startswith("val/")][:2]
        training = [name for name in values if not name.startswith("val/")]
        # A loss that ended with its phase of training gives way to those that are still logged.
        newest = max((values[name][0] for name in training), default=0)
        names = sorted(training, key=lambda name: values[name][0] < newest - _STALE_STEPS)[:2] + held_out
        return escape_control_characters("  ".join(parts + [f"{name} {values[name][1]:.4g}" for name in names]))


def _rotate_logs(folder: Path) -> None:
    for older, newer in itertools.pairwise(reversed(NAMES)):
        if (folder / newer).exists():
            held_files.replace(folder / newer, folder / older)


def _pass_to_handlers(text: str) -> None:
    """Give a message to the script's own handlers, except those that would print it a second time."""
    record = _LOGGER.makeRecord(_LOGGER.name, logging.INFO, "", 0, text, (), None)
    consoles = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    for handler in _LOGGER.handlers + (logging.root.handlers if _LOGGER.propagate else []):
        prints = getattr(handler, "stream", False) in consoles or hasattr(handler, "console")
        if handler.level <= logging.INFO and not prints:
            handler.handle(record)


def format_message(message: Any) -> str:
    """A mapping as `key: value` lines; anything else as `str` gives it."""
    if not isinstance(message, Mapping):
        return str(message)
    return "\n".join(f"{key}: {value:,}" if type(value) is int else f"{key}: {value}" for key, value in message.items())
