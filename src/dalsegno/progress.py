"""Progress through a known number of things: a bar on a terminal, and a line now and then elsewhere."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import track

from dalsegno import durations

T = TypeVar("T")

_LINE_SECONDS = 10.0


def counted(items: Iterable[T], total: int, label: str) -> Iterator[T]:
    """The items, with progress on standard error."""
    terminal = Console(stderr=True)
    if terminal.is_terminal and not terminal.is_dumb_terminal:
        yield from track(items, label, total, console=terminal, transient=True)
        return
    began = shown = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - shown >= _LINE_SECONDS:
            shown, left = now, durations.clock((now - began) / done * (total - done))
            print(f"{label} {done:,}/{total:,}  ETA {left}", file=sys.stderr, flush=True)
