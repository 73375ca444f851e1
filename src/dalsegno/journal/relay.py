"""Users' sinks, each on a thread of its own, so that a slow or broken one holds nothing up."""

import queue
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from dalsegno.errors import ConfigError

_BACKLOG = 20_000
_PATIENCE_SECONDS = 60.0


class Sink(Protocol):
    """Another view of a run. Its methods are called on a thread of its own."""

    def start(self, folder: Path, config: Mapping[str, Any], step: int) -> None:
        """The run goes on with `step`; whatever the sink got earlier for that step and later ones is void."""

    def write(self, row: Mapping[str, Any]) -> None:
        """New entries of one step, as in `metrics.jsonl`, with `step` and `time`."""

    def close(self) -> None:
        """The run is closing."""


def checked(sinks: Any) -> tuple[Sink, ...]:
    """The `sinks` argument, refused now if a sink lacks a method."""
    found = (sinks,) if hasattr(sinks, "write") else tuple(sinks)
    for sink in found:
        if isinstance(sink, type) or not all(hasattr(sink, name) for name in ("start", "write", "close")):
            raise ConfigError(
                f"A sink is an object with start(folder, config, step), write(row) and close(), not {sink!r}."
            )
    return found


class Relay:
    """Passes rows on to one sink. It warns once if the sink fails, and once if it falls too far behind."""

    def __init__(self, sink: Sink, warn: Callable[[str], None], *start: Any) -> None:
        self._sink, self._warn, self._name = sink, warn, type(sink).__name__
        self._rows: queue.SimpleQueue[Mapping[str, Any] | None] = queue.SimpleQueue()
        self._behind = self._failed = False
        self._thread = threading.Thread(target=self._work, args=start, name="sink", daemon=True)
        self._thread.start()

    def write(self, row: Mapping[str, Any]) -> None:
        """Never waits."""
        if self._rows.qsize() < _BACKLOG and not self._failed:
            self._rows.put(dict(row))
        elif not (self._behind or self._failed):
            self._behind = True
            self._warn(
                f"{self._name} cannot keep up, and misses rows from step {row['step']} on. metrics.jsonl has them all."
            )

    def close(self, *, patient: bool) -> None:
        """Let the sink finish, for a while."""
        self._rows.put(None)
        self._thread.join(_PATIENCE_SECONDS if patient else 0)
        if patient and self._thread.is_alive():
            self._warn(f"{self._name} has not finished after {_PATIENCE_SECONDS:g} s, and is left behind.")

    def _work(self, *start: Any) -> None:
        try:
            self._sink.start(*start)
            try:
                while (row := self._rows.get()) is not None:
                    self._sink.write(row)
            finally:
                self._sink.close()
        except Exception as error:
            self._failed = True
            self._warn(f"{self._name} failed, and training goes on without it: {error!r}")
