"""Progress through a known number of things: a bar on a terminal or in a notebook, and else a line now and then."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import track

from dalsegno import notebook, units

T = TypeVar("T")

_LINE_SECONDS = 10.0
_CELL_SECONDS = 0.5


def track_progress(items: Iterable[T], total: int, label: str) -> Iterator[T]:
    """Yield the items, and show their progress on standard error."""
    if notebook.shows_progress():
        yield from _track_in_cell(items, total, label)
        return
    terminal = Console(stderr=True)
    if terminal.is_terminal and not terminal.is_dumb_terminal:
        yield from track(items, label, total, console=terminal, transient=True)
        return
    started = printed_at = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - printed_at >= _LINE_SECONDS:
            printed_at = now
            print(_format_line(label, done, total, now - started), file=sys.stderr, flush=True)


def _track_in_cell(items: Iterable[T], total: int, label: str) -> Iterator[T]:
    bar = notebook.ProgressBar(total)
    started = shown_at = time.monotonic()
    try:
        for done, item in enumerate(items, 1):
            yield item
            if (now := time.monotonic()) - shown_at >= _CELL_SECONDS:
                shown_at = now
                bar.update(done, _format_line(label, done, total, now - started))
    finally:
        bar.clear()


def _format_line(label: str, done: int, total: int, seconds: float) -> str:
    return f"{label} {done:,}/{total:,}  ETA {units.format_clock(seconds / done * (total - done))}"
