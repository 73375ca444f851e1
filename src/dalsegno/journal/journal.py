"""Taking logged values on the loop, and writing them to the record and the sinks on a thread."""

import itertools
import queue
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dalsegno.errors import CheckpointError, ConfigError
from dalsegno.journal import metrics
from dalsegno.journal.media import Media
from dalsegno.journal.metrics import Row
from dalsegno.journal.relay import Relay, Sink
from dalsegno.journal.shelf import Shelf
from dalsegno.journal.tensorboard import TensorBoard

_BACKLOG_BYTES = 2**28
_BATCH_ROWS = 256
_NUMBERS = frozenset({float, int})


def capture(values: Mapping[str, Any], into: dict[str, Any], prefix: str = "") -> None:
    """Flatten and check logged values, and cut them loose from tensors that may change."""
    if type(values) is not dict and not isinstance(values, Mapping):
        raise ConfigError(f"run.log takes a mapping, as in run.log({{'loss': loss}}), not a {type(values).__name__}.")
    for key, value in values.items():
        name = f"{prefix}{key}"
        if not name or name in metrics.RESERVED:
            raise ConfigError(f"'{name}' cannot be logged: every row has its own step and time. Choose another name.")
        if type(value) in _NUMBERS:
            into[name] = value
        elif isinstance(value, Media):
            into[name] = value
            capture(value._scores(), into, f"{name}/")
        elif isinstance(value, Tensor) and value.numel() == 1 and not value.is_complex():
            # Reading a number off a device would wait for the device; that is done later, for many at once.
            into[name] = value.item() + 0 if value.is_cpu else value.detach().clone()
        elif isinstance(value, str):
            into[name] = {"type": "text", "text": str(value)}
        elif isinstance(value, bool | np.generic | np.ndarray) and np.size(value) == 1 and np.isreal(value):
            into[name] = np.asarray(value).item() + 0
        elif isinstance(value, Mapping):
            capture(value, into, f"{name}/")
        else:
            shape = f" of shape {list(value.shape)}" if hasattr(value, "shape") else ""
            raise ConfigError(
                f"'{name}' cannot be logged: it is a {type(value).__name__}{shape}. Log a number (such as its mean), "
                "text, ds.Audio, ds.Spectrogram, ds.Alignment or ds.Image."
            )


class Journal:
    """The record and its views.

    Attributes:
        warnings: Messages for the loop's thread to take.
        latest: The newest number under each name, for the progress line.
    """

    def __init__(
        self, folder: Path, config: Mapping[str, Any], saved: Row | None, sinks: Iterable[Sink], budget: int
    ) -> None:
        """Go back to the row that the checkpoint `saved`, or to the beginning."""
        self.warnings: deque[str] = deque()
        self.latest: dict[str, float] = {}
        self._folder = folder
        step = saved["step"] if saved else -1
        self._shelf = Shelf(folder, budget, step)
        self._board: TensorBoard | None = None
        self._writer = metrics.Writer(folder, step)
        if saved and (self._writer.last or {}).get("step") != step:
            self._writer.add(saved)
            self._writer.flush()
        self._rows: list[Row] = []
        self._ready: list[Row] = []
        self._due = 0.0
        self._failure: BaseException | None = None
        self._warned: set[str] = set()
        self._admitted = self._released = 0  # Bytes of media. Each thread writes only its own count.
        self._relays = [Relay(sink, self.warnings.append, folder, config, step + 1) for sink in sinks]
        self._queue: queue.Queue[list[Row] | Future[Row] | None] = queue.Queue(maxsize=16)
        self._thread = threading.Thread(target=self._work, args=(step + 1,), name="journal", daemon=True)
        self._thread.start()

    def add(self, row: Row) -> None:
        """Record captured values with their `step` and `time`. More may follow for the same step."""
        self._rows.append(row)
        if (
            time.monotonic() >= self._due
            or len(self._rows) >= _BATCH_ROWS
            or (not _has_only_numbers(row) and any(isinstance(value, Media) for value in row.values()))
        ):
            self._hand_over(wait=False)

    def mark(self) -> Future[Row]:
        """Gives the last row so far, once it and all before it are safely on the disk."""
        self._hand_over()
        mark: Future[Row] = Future()
        self._queue.put(mark)
        return mark

    def check(self) -> None:
        """Raise if the record cannot be written."""
        if self._failure is not None:
            raise self._failure

    def close(self, *, patient: bool) -> None:
        """Write what is left. A failure is for `check` to raise."""
        try:
            self._hand_over()
        finally:
            self._queue.put(None)
            self._thread.join()
            for relay in self._relays:
                relay.close(patient=patient)

    def _hand_over(self, *, wait: bool = True) -> None:
        """Without `wait`, rows are held back while the queue is full, up to a batch of them."""
        rows, self._rows = self._rows, []
        waited = read_devices(rows)
        for name, value in list(rows[-1].items()) if rows else ():  # A row with media is handed over at once.
            if isinstance(value, Media) and self._admitted - self._released > _BACKLOG_BYTES:
                del rows[-1][name]
                self._warn_once(
                    "backlog",
                    f"Media comes faster than it can be stored, so some is dropped, first '{name}'.",
                )
            elif isinstance(value, Media):
                self._admitted += value._fetch()
        self._due = time.monotonic() + (2.0 if waited else 0.2)
        self._ready += rows
        if self._ready and (wait or len(self._ready) >= _BATCH_ROWS or not self._queue.full()):
            self._queue.put(self._ready)
            self._ready = []

    def _work(self, step: int) -> None:
        self._show(None, step)
        while (job := self._queue.get()) is not None:
            try:
                self.check()
                for row in job if isinstance(job, list) else ():
                    self._write(row)
                self._writer.flush(durable=isinstance(job, Future))
            except OSError as error:
                self._failure = CheckpointError(
                    f"{self._folder / metrics.NAME} cannot be written: {error.strerror or error}. The checkpoints are "
                    "intact. Free some space or mend the cause, then run the same command again."
                )
                self._failure.__cause__ = error
            except BaseException as error:
                self._failure = error
            if isinstance(job, Future) and self._failure is not None:
                job.set_exception(self._failure)
            elif isinstance(job, Future):
                job.set_result(self._writer.last or {})
        if self._board:
            self._board.close()
        self._writer.close()

    def _write(self, values: Row) -> None:
        row: Row = {"step": values.pop("step"), "time": round(values.pop("time"), 3)}
        stamp = dict(row)
        for name, value in values.items():
            if isinstance(value, int | float):
                row[name] = metrics.stored(value)
                if not name.startswith("perf/") and (name in self.latest or len(self.latest) < 1000):
                    self.latest[name] = value
            elif not isinstance(value, Media):
                row[name] = value
            elif entry := self._store(name, row["step"], value):
                row[name] = entry
        if fresh := self._writer.add(row):
            self._show(stamp | fresh)
            for relay in self._relays:
                relay.write(stamp | fresh)

    def _store(self, name: str, step: int, value: Media) -> dict[str, Any] | None:
        try:
            data, entry = value._encode()
            return entry | {"path": self._shelf.store(name, step, value._suffix, data)}
        except Exception as error:
            self._warn_once(name, f"'{name}' could not be stored at step {step}, and training goes on: {error}")
            return None
        finally:
            self._released += sum(tensor.nbytes for tensor in value._tensors)

    def _show(self, row: Row | None, step: int = 0) -> None:
        """Bring TensorBoard's files up to date. The first call has no row, and opens them for `step`."""
        try:
            if row is None:
                self._board = TensorBoard(self._folder, step)
            if self._board and self._shelf.removed:
                self._shelf.removed = False
                self._board.drop_removed()
            if self._board and row:
                self._board.write(row)
        except Exception as error:
            self._warn_once("", f"TensorBoard's files miss values, and training goes on: {error!r}")

    def _warn_once(self, about: str, text: str) -> None:
        if about not in self._warned and len(self._warned) < 20:
            self._warned.add(about)
            self.warnings.append(text)


def _has_only_numbers(row: Row) -> bool:
    """Most rows do, and this tells without a loop in Python."""
    return _NUMBERS.issuperset(map(type, row.values()))


def read_devices(rows: list[Row]) -> bool:
    """Turn tensors into numbers, with one transfer for each device and dtype. True if there were any."""
    groups: dict[tuple[torch.device, torch.dtype], list[tuple[Row, str]]] = {}
    for row in itertools.filterfalse(_has_only_numbers, rows):
        for name, value in row.items():
            if isinstance(value, Tensor):
                groups.setdefault((value.device, value.dtype), []).append((row, name))
    for places in groups.values():
        values = torch.stack([row[name].reshape(()) for row, name in places]).tolist()
        for (row, name), value in zip(places, values, strict=True):
            row[name] = value + 0
    return bool(groups)
