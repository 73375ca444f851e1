"""Progress through a known number of things: a bar on a terminal, and a line now and then elsewhere."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import track

from dalsegno import units

T = TypeVar("T")

_LINE_SECONDS = 10.0


def track_progress(items: Iterable[T], total: int, label: str) -> Iterator[T]:
    """Yield the items, and show their progress on standard error."""
    terminal = Console(stderr=True)
    if terminal.is_terminal and not terminal.is_dumb_terminal:
        yield from track(items, label, total, console=terminal, transient=True)
        return
    started = printed_at = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - printed_at >= _LINE_SECONDS:
            printed_at, eta = now, units.format_clock((now - started) / done * (total - done))
            print(f"{label} {done:,}/{total:,}  ETA {eta}", file=sys.stderr, flush=True)
