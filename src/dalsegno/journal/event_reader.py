"""Following TensorBoard event files that any program wrote, as one run's history. No torch."""

import bisect
import math
from array import array
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2, summary_pb2

from dalsegno.errors import format_list
from dalsegno.journal import event_files, series
from dalsegno.journal.series import MetricSeries, RunHistory

_MAX_CHARACTERS = 2**16
_PLACEHOLDERS = ("hp_metric",)  # Lightning logs -1 under this name at each start.


class _Scalars:
    """One tag's values. They are all kept, since a restart may take any of them back."""

    def __init__(self) -> None:
        self.steps, self.values = array("q"), array("d")
        self._series, self._summarised = MetricSeries(), 0

    def drop_from(self, step: int) -> int:
        """Returns how many values there were at `step` or later."""
        start = bisect.bisect_left(self.steps, step)
        count = len(self.steps) - start
        del self.steps[start:], self.values[start:]
        if start < self._summarised:
            self._series, self._summarised = MetricSeries(), 0
        return count

    def whole(self) -> MetricSeries:
        # The newest value stays apart, since logging a step again replaces it.
        end = max(len(self.steps) - 1, self._summarised)
        self._series, self._summarised = self._extend(self._series, self._summarised, end), end
        return self._extend(self._series, end, len(self.steps))

    def between(self, first: int, last: float) -> MetricSeries:
        return self._extend(MetricSeries(), bisect.bisect_left(self.steps, first), bisect.bisect(self.steps, last))

    def _extend(self, earlier: MetricSeries, start: int, end: int) -> MetricSeries:
        return earlier.extend(np.array(self.steps[start:end], np.float64), np.array(self.values[start:end]))


class EventReader:
    """The history in some event files.

    As in TensorBoard, a value takes the place of those that its tag had at the same step or later, and the mark that
    `purge_step` writes does so for all tags. That is what resolves restarts.

    Attributes:
        files: The files in the order of their writing, each with a prefix for its tags. It may be replaced.
        times: When the first and the newest value were logged.
    """

    def __init__(self, files: Mapping[Path, str]) -> None:
        self.files = files
        self._reset()

    def update(self) -> bool:
        """Read what has been written since the last call, and return whether there was anything."""
        before, sizes = dict(self._offsets), {}
        for path in self.files:
            with suppress(FileNotFoundError):
                sizes[path] = path.stat().st_size
        if any(sizes.get(path, -1) < offset for path, offset in before.items()):
            self._reset()
        for path, size in sizes.items():
            if size > self._offsets.setdefault(path, 0) and path not in self._cut_short:
                with suppress(FileNotFoundError):
                    self._read(path)
        return before != self._offsets

    def history(self) -> RunHistory:
        """What the last `update` found."""
        scalars = {name: each for name, each in self._scalars.items() if each.steps}
        samples = {name: dict(entries) for name, entries in self._samples.items() if entries}
        ends = [each.steps[-1] for each in scalars.values()] + [max(entries) for entries in samples.values()]
        notes = [
            f"{path.name} is damaged at byte {self._offsets[path]:,}, and is read up to there."
            for path in self._cut_short
        ]
        if self._damaged:
            notes.append(f"{self._damaged:,} damaged records are left out.")
        if self._replaced:
            notes.append(f"{self._replaced:,} values are left out, because their steps were logged again.")
        if self._unread:
            notes.append(f"Open TensorBoard for what is not shown here: {format_list(sorted(self._unread))}.")
        whole = {name: each.whole() for name, each in scalars.items()}
        restarts = sorted(step for step in self._restarts.values() if step > 0)
        return RunHistory(whole, samples, last_step=max(ends, default=0), restarts=restarts, notes=notes)

    def zoom(self, first: int, last: float) -> dict[str, MetricSeries]:
        """The series of a range of steps."""
        return {name: each.between(first, last) for name, each in self._scalars.items()}

    def read_media(self, entry: dict[str, Any]) -> bytes | None:
        """A sample's bytes, unless its event file has changed."""
        with suppress(OSError, StopIteration, IndexError):
            _, event = next(read_events(entry["file"], entry["offset"]))
            if event:
                return _media_bytes(event.summary.value[entry["index"]], entry["type"])
        return None

    def _reset(self) -> None:
        self._offsets: dict[Path, int] = {}
        self._scalars: dict[str, _Scalars] = {}
        self._samples: series.Samples = {}
        self._plugins: dict[str, str] = {}
        self._writers: dict[str, Path] = {}  # The file that last had each tag.
        self._restarts: dict[Path, int] = {}
        self._cut_short: list[Path] = []
        self._unread: set[str] = set()
        self._damaged = self._replaced = 0
        self.times = (math.inf, -math.inf)

    def _read(self, path: Path) -> None:
        prefix, (began, ended) = self.files[path], self.times
        for record, event in read_events(path, self._offsets[path]):
            self._offsets[path] = record.end
            if record.start == record.end:
                self._cut_short.append(path)
            elif event is None:
                self._damaged += 1
            elif values := event.summary.value:
                began, ended = min(began, event.wall_time), max(ended, event.wall_time)
                for index, value in enumerate(values):
                    if value.HasField("simple_value"):
                        self._add_scalar(prefix + value.tag, event.step, value.simple_value, path)
                    else:
                        place = {"file": path, "offset": record.start, "index": index}
                        self._add_other(prefix + value.tag, event.step, value, place)
            elif event.session_log.status == event_pb2.SessionLog.START:
                for name in (name for name, writer in self._writers.items() if self.files.get(writer) == prefix):
                    self._drop_from(name, event.step)
            elif event.HasField("graph_def"):
                self._unread.add("graphs")
        self.times = (began, ended)

    def _add_scalar(self, name: str, step: int, value: float, path: Path) -> None:
        if name in _PLACEHOLDERS and value == -1:
            return
        if (scalars := self._scalars.get(name)) is None:
            scalars = self._scalars[name] = _Scalars()
        if scalars.steps and step <= scalars.steps[-1]:
            is_same = step == scalars.steps[-1] and value == scalars.values[-1]
            self._replaced += scalars.drop_from(step) - is_same
        if self._writers.setdefault(name, path) is not path:
            if self._writers[name] != path and not self.files[path]:
                self._restarts.setdefault(path, scalars.steps[-1] if scalars.steps else 0)
            self._writers[name] = path
        scalars.steps.append(step)
        scalars.values.append(value)

    def _add_other(self, name: str, step: int, value: summary_pb2.Summary.Value, place: dict[str, Any]) -> None:
        kind = value.WhichOneof("value")
        if plugin := value.metadata.plugin_data.plugin_name:  # Only a tag's first event has to name it.
            self._plugins[name] = plugin
        if kind in ("tensor", None):
            kind = self._plugins.get(name, "tensors")
        if kind == "scalars" and (number := _to_number(value)) is not None:
            self._add_scalar(name, step, number, place["file"])
            return
        if kind == "text":
            name = name.removesuffix("/text_summary")  # PyTorch adds that.
            text = b"\n".join(value.tensor.string_val).decode(errors="replace")
            entry = {"type": "text", "text": text[:_MAX_CHARACTERS]}
        elif kind in ("audio", "image", "images"):
            entry = {"type": kind.removesuffix("s"), **place}
        else:
            if kind != "hparams":
                self._unread.add("histograms" if kind == "histo" else kind)
            return
        if (entries := self._samples.get(name)) and step <= next(reversed(entries)):
            self._samples[name] = {each: entries[each] for each in entries if each < step}
        self._writers[name] = place["file"]
        series.add_sample(self._samples, name, step, entry)

    def _drop_from(self, name: str, step: int) -> None:
        if name in self._scalars:
            self._replaced += self._scalars[name].drop_from(step)
        if name in self._samples:
            self._samples[name] = {each: entry for each, entry in self._samples[name].items() if each < step}


def read_events(path: Path, offset: int = 0) -> Iterator[tuple[event_files.Record, event_pb2.Event | None]]:
    """Each record with its event, or with `None` if it is damaged."""
    for record in event_files.read_records(path, offset):
        try:
            yield record, None if record.data is None else event_pb2.Event.FromString(record.data)
        except DecodeError:
            yield record, None


def _to_number(value: summary_pb2.Summary.Value) -> float | None:
    from tensorboard.util import tensor_util

    if value.tensor.tensor_shape.dim:
        return None
    try:
        return float(tensor_util.make_ndarray(value.tensor).item())
    except (TypeError, ValueError, KeyError):
        return None


def _media_bytes(value: summary_pb2.Summary.Value, kind: str) -> bytes:
    if value.HasField("tensor"):  # Of a batch, the first. Images come after their width and height.
        return bytes(value.tensor.string_val[2 if kind == "image" else 0])
    return bytes(value.image.encoded_image_string if kind == "image" else value.audio.encoded_audio_string)
