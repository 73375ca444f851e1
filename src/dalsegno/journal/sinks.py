"""Users' sinks, each on a thread of its own, so that a slow or broken one holds nothing up."""

import queue
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from dalsegno.errors import ConfigError

_BACKLOG = 20_000
_CLOSE_TIMEOUT_SECONDS = 60.0


class Sink(Protocol):
    """A destination for a run's logged values, such as an experiment tracker. Pass it as `Run(sinks=[...])`.

    Any object with these three methods is a sink. They are called on a thread of the sink's own, so they must not
    draw from the global random generators. A sink that raises is dropped with a warning, and training continues.
    """

    def start(self, folder: Path, config: Mapping[str, Any], step: int) -> None:
        """Prepare to receive rows. The run calls this once, before the other methods.

        Args:
            folder: The run's folder.
            config: The run's config, as plain data.
            step: The step at which the run starts or resumes. Earlier rows of that step and of later ones are void.
        """

    def write(self, row: Mapping[str, Any]) -> None:
        """Receive newly logged values. One step may come in several rows.

        Args:
            row: The values by name, as in a line of `metrics.jsonl`, with `step` and `time`.
        """

    def close(self) -> None:
        """Finish up. The run calls this last, when it closes."""


def validate_sinks(sinks: Any) -> tuple[Sink, ...]:
    """The `sinks` argument, refused now if a sink lacks a method."""
    as_tuple = (sinks,) if hasattr(sinks, "write") else tuple(sinks)
    for sink in as_tuple:
        if isinstance(sink, type) or not all(hasattr(sink, name) for name in ("start", "write", "close")):
            raise ConfigError(
                f"A sink is an object with start(folder, config, step), write(row) and close(), not {sink!r}."
            )
    return as_tuple


class SinkWorker:
    """The thread that feeds one sink. It warns once if the sink fails, and once if it falls too far behind."""

    def __init__(
        self, sink: Sink, warn: Callable[[str], None], folder: Path, config: Mapping[str, Any], step: int
    ) -> None:
        self._sink, self._warn, self._name = sink, warn, type(sink).__name__
        self._rows: queue.SimpleQueue[Mapping[str, Any] | None] = queue.SimpleQueue()
        self._behind = self._failed = False
        self._thread = threading.Thread(target=self._feed_sink, args=(folder, config, step), name="sink", daemon=True)
        self._thread.start()

    def write(self, row: Mapping[str, Any]) -> None:
        """Queue a row for the sink, without waiting."""
        if self._rows.qsize() < _BACKLOG and not self._failed:
            self._rows.put(dict(row))
        elif not (self._behind or self._failed):
            self._behind = True
            self._warn(
                f"{self._name} cannot keep up, and misses rows from step {row['step']} on. metrics.jsonl has them all."
            )

    def close(self, *, wait: bool) -> None:
        """Close the sink. With `wait`, give it a limited time to finish."""
        self._rows.put(None)
        self._thread.join(_CLOSE_TIMEOUT_SECONDS if wait else 0)
        if wait and self._thread.is_alive():
            self._warn(f"{self._name} has not finished after {_CLOSE_TIMEOUT_SECONDS:g} s, and is left behind.")

    def _feed_sink(self, folder: Path, config: Mapping[str, Any], step: int) -> None:
        try:
            self._sink.start(folder, config, step)
            try:
                while (row := self._rows.get()) is not None:
                    self._sink.write(row)
            finally:
                self._sink.close()
        except Exception as error:
            self._failed = True
            self._warn(f"{self._name} failed, and training continues without it: {error!r}")
