"""Taking logged values on the loop, and writing them to the run's files and the sinks on a thread."""

import itertools
import queue
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dalsegno.errors import CheckpointError, ConfigError, os_error_remedy
from dalsegno.folder_handle import FolderHandle
from dalsegno.journal import metrics, rewound, tables
from dalsegno.journal.media import Media, RenderedFigure, derived_metrics, encode_media, move_to_cpu, size_in_bytes
from dalsegno.journal.media_store import MediaStore
from dalsegno.journal.metrics import Row
from dalsegno.journal.non_finite import INDICES, IndicesByRank, NonFiniteWatch
from dalsegno.journal.resume_check import ResumeCheck
from dalsegno.journal.sinks import Sink, SinkWorker
from dalsegno.journal.tensorboard import TensorBoardWriter

_BACKLOG_BYTES = 2**28
_BATCH_ROWS = 256
_NUMBERS = frozenset({float, int})
_READY_TYPES = _NUMBERS | {IndicesByRank}


def capture_values(values: Mapping[str, Any], into: dict[str, Any], prefix: str = "") -> None:
    """Flatten and check logged values, and detach them from tensors that may change."""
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
            capture_values(derived_metrics(value), into, f"{name}/")
        elif isinstance(value, Tensor) and value.numel() == 1 and not value.is_complex():
            # Reading a number off a device would wait for the device; that is done later, for many at once.
            into[name] = value.item() + 0 if value.is_cpu else value.detach().clone()
        elif isinstance(value, str):
            into[name] = {"type": "text", "text": str(value)}
        elif isinstance(value, bool | np.generic | np.ndarray) and np.size(value) == 1 and np.isreal(value):
            into[name] = np.asarray(value).item() + 0
        elif isinstance(value, Mapping):
            capture_values(value, into, f"{name}/")
        elif tables.is_table(value):
            into[name] = tables.to_entry(name, value)
        elif hasattr(value, "savefig"):
            into[name] = RenderedFigure(value)
        else:
            shape = f" of shape {list(value.shape)}" if hasattr(value, "shape") else ""
            raise ConfigError(
                f"'{name}' cannot be logged: it is a {type(value).__name__}{shape}. Log a number (such as its mean), "
                "text, a list of dicts, a matplotlib figure, ds.Histogram, ds.Audio, ds.Spectrogram or ds.Image."
            )


class JournalWriter:
    """The background writer of logged values: to `metrics.jsonl`, `media/`, TensorBoard and the user's sinks.

    Attributes:
        warnings: Messages for the loop's thread to take.
        latest: The newest number under each name, after its step, for the progress line.
        non_finite, resume_check: What looks at the rows as they are written.
    """

    def __init__(
        self,
        folder: FolderHandle,
        config: Mapping[str, Any],
        resumed_row: Row | None,
        sinks: Iterable[Sink],
        media_budget: int,
    ) -> None:
        """`resumed_row` is the row in the checkpoint that is resumed. The log stays as it is until `begin`."""
        self.warnings: deque[str] = deque()
        self.latest: dict[str, tuple[int, float]] = {}
        self.non_finite = NonFiniteWatch()
        self.resume_check: ResumeCheck | None = None
        self._folder, self._resumed_row, self._media_budget = folder, resumed_row, media_budget
        self._step = step = resumed_row["step"] if resumed_row else -1
        self._tensorboard: TensorBoardWriter | None = None
        self._rewound: list[rewound.RewoundSteps] = []
        if not (folder.path / metrics.NAME).exists():
            (folder.path / metrics.NAME).touch()
        self._rows: list[Row] = []
        self._ready: list[Row] = []
        self._due = 0.0
        self._failure: BaseException | None = None
        self._warned: set[str] = set()
        self._bytes_queued = self._bytes_written = 0  # Bytes of media. Each thread writes only its own count.
        self._sink_workers = [
            SinkWorker(sink, self.warnings.append, Path(str(folder)), config, step + 1) for sink in sinks
        ]
        self._queue: queue.Queue[list[Row] | Future[Row] | None] = queue.Queue(maxsize=16)
        self._thread = threading.Thread(target=self._write_queued, name="journal", daemon=True)
        self._thread.start()  # Now, since Python starts no thread once the script has ended.

    def begin(self, reasons_to_differ: list[str] | None) -> Path | None:
        """Set aside all that was logged after the resumed row, and return where. Call it before `add` and `flush`.

        With `reasons_to_differ`, even none, new rows are compared with those that they replace.
        """
        run, step = self._folder.path, self._step
        set_aside = rewound.set_aside(run, step)
        self._rewound = rewound.list_from(run, step)
        # A launch that was killed before it logged has left the old rows only there.
        references = [set_aside] if set_aside else [each for each in self._rewound if each.first == step + 1]
        if references and reasons_to_differ is not None:
            self.resume_check = ResumeCheck(references[-1].rows(), reasons_to_differ)
        self._media_store = MediaStore(run, self._media_budget)
        self._media_store.removed = bool(references)
        self._writer = metrics.MetricsWriter(run, step)
        if self._resumed_row and (self._writer.last or {}).get("step") != step:
            self._writer.add(self._resumed_row)
            self._writer.flush()
        self._queue.put([])
        return set_aside.path if set_aside else None

    def add(self, row: Row) -> None:
        """Record captured values with their `step` and `time`. More may follow for the same step."""
        self._rows.append(row)
        if (
            time.monotonic() >= self._due
            or len(self._rows) >= _BATCH_ROWS
            or (not _has_only_numbers(row) and any(isinstance(value, Media) for value in row.values()))
        ):
            self._enqueue_rows(wait=False)

    def flush(self) -> Future[Row]:
        """A future for the last row so far, which is done once that row and all before it are on the disk."""
        self._enqueue_rows()
        last_row: Future[Row] = Future()
        self._queue.put(last_row)
        return last_row

    def check(self) -> None:
        """Raise if `metrics.jsonl` could not be written."""
        if self._failure is not None:
            raise self._failure

    def close(self, *, wait: bool) -> None:
        """Write what is left. A failure is for `check` to raise."""
        try:
            self._enqueue_rows()
        finally:
            self._queue.put(None)
            self._thread.join()
            for worker in self._sink_workers:
                worker.close(wait=wait)

    def _enqueue_rows(self, *, wait: bool = True) -> None:
        """Queue the pending rows. Without `wait`, up to a batch of them is held back while the queue is full."""
        rows, self._rows = self._rows, []
        waited = tensors_to_numbers(rows)
        if rows:
            self._admit_media(rows[-1])  # A row with media is queued at once, so only the last can have any.
        self._due = time.monotonic() + (2.0 if waited else 0.2)
        self._ready += rows
        if self._ready and (wait or len(self._ready) >= _BATCH_ROWS or not self._queue.full()):
            self._queue.put(self._ready)
            self._ready = []

    def _admit_media(self, row: Row) -> None:
        """Move a row's media to the CPU, or drop it if too much is waiting to be written."""
        for name, value in list(row.items()):
            if not isinstance(value, Media):
                continue
            if self._bytes_queued - self._bytes_written > _BACKLOG_BYTES:
                del row[name]
                self._warn_once(
                    "backlog", f"Media comes faster than it can be stored, so some is dropped, first '{name}'."
                )
            else:
                move_to_cpu(value)
                self._bytes_queued += size_in_bytes(value)

    def _write_queued(self) -> None:
        if self._queue.get() is None:  # It is closed before it has begun.
            return
        self._update_tensorboard(None, self._step + 1)
        while (job := self._queue.get()) is not None:
            try:
                self.check()
                self._folder.check()
                if isinstance(job, list):
                    for row in job:
                        self._write_row(row)
                self._writer.flush(durable=isinstance(job, Future))
                self._delete_repeated(closing=False)
            except OSError as error:
                self._failure = CheckpointError(
                    f"{metrics.NAME} cannot be written in {self._folder}: {error.strerror or error}. The checkpoints "
                    f"are intact. {os_error_remedy(error)}, then resume the run."
                )
                self._failure.__cause__ = error
            except BaseException as error:
                self._failure = error
            if isinstance(job, Future) and self._failure is not None:
                job.set_exception(self._failure)
            elif isinstance(job, Future):
                job.set_result(self._writer.last or {})
        if self._tensorboard:
            self._tensorboard.close()
        self._writer.close()
        if self.resume_check:
            self.resume_check.finish()
        if self._failure is None:
            self._delete_repeated(closing=True)

    def _delete_repeated(self, *, closing: bool) -> None:
        """Look at what is set aside once the run has passed it. Until it closes, the last row may still grow."""
        while self._rewound and self._writer.last and self._writer.last["step"] + closing > self._rewound[0].last:
            steps = self._rewound.pop(0)
            with suppress(OSError):
                self._folder.check()
                rewound.delete_if_repeated(self._folder.path, steps)

    def _write_row(self, values: Row) -> None:
        row: Row = {"step": values.pop("step"), "time": round(values.pop("time"), 3)}
        stamp, indices, all_finite = dict(row), values.pop(INDICES, None), True
        for name, value in values.items():
            if isinstance(value, int | float):
                row[name] = number = metrics.to_json_number(value)
                all_finite &= number is value
                if not name.startswith("perf/") and (name in self.latest or len(self.latest) < 1000):
                    self.latest[name] = row["step"], value
            elif not isinstance(value, Media):
                row[name] = value
            elif entry := self._store_media(name, row["step"], value):
                row[name] = entry
        if indices is not None and (not all_finite or self.non_finite.ongoing):  # None: logged outside the loop.
            self.non_finite.add(row["step"], values, indices)
        if self.resume_check and not self.resume_check.result:
            self.resume_check.add(row)
        if new_entries := self._writer.add(row):
            self._update_tensorboard(stamp | new_entries)
            for worker in self._sink_workers:
                worker.write(stamp | new_entries)

    def _store_media(self, name: str, step: int, value: Media) -> dict[str, Any] | None:
        try:
            encoded = encode_media(value)
            return encoded.entry | {"path": self._media_store.store(name, step, encoded.suffix, encoded.data)}
        except Exception as error:
            self._warn_once(name, f"'{name}' could not be stored at step {step}, and training continues: {error}")
            return None
        finally:
            self._bytes_written += size_in_bytes(value)

    def _update_tensorboard(self, row: Row | None, step: int = 0) -> None:
        """Bring TensorBoard's files up to date. The first call has no row, and opens them for `step`."""
        try:
            if row is None:
                self._tensorboard = TensorBoardWriter(self._folder.path, step)
            if self._tensorboard and self._media_store.removed:
                self._media_store.removed = False
                self._tensorboard.drop_removed()
            if self._tensorboard and row:
                self._tensorboard.write(row)
        except Exception as error:
            self._warn_once("", f"TensorBoard's files miss values, and training continues: {error!r}")

    def _warn_once(self, topic: str, text: str) -> None:
        if topic not in self._warned and len(self._warned) < 20:
            self._warned.add(topic)
            self.warnings.append(text)


def _has_only_numbers(row: Row) -> bool:
    """Whether a row has only numbers and indices, as most do, found without a loop in Python."""
    return _READY_TYPES.issuperset(map(type, row.values()))


def tensors_to_numbers(rows: list[Row]) -> bool:
    """Turn tensors into numbers, with one transfer for each device and dtype. True if there were any."""
    groups: dict[tuple[torch.device, torch.dtype], list[tuple[Row, str]]] = {}
    for row in itertools.filterfalse(_has_only_numbers, rows):
        for name, value in row.items():
            if isinstance(value, Tensor):
                groups.setdefault((value.device, value.dtype), []).append((row, name))
    for cells in groups.values():
        values = torch.stack([row[name].reshape(()) for row, name in cells]).tolist()
        for (row, name), value in zip(cells, values, strict=True):
            row[name] = value + 0
    return bool(groups)
