"""The TensorBoard view of a run."""

import re
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2, summary_pb2, types_pb2

from dalsegno import held_files
from dalsegno.errors import FileInUse
from dalsegno.journal import event_files, media_store, metrics

FOLDER = "tensorboard"


class TensorBoardWriter:
    """The writer of a run's TensorBoard event files.

    It frames the records itself, since TensorBoard's own writer computes its checksums in pure Python.
    """

    def __init__(self, run: Path, step: int) -> None:
        """Open a new event file for a run that starts or resumes at `step`."""
        self._run = run
        (run / FOLDER).mkdir(exist_ok=True)
        self._open_new_file()
        # This makes readers drop what was written before the resume, from `step` on.
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._write_event(event_pb2.Event(wall_time=time.time(), step=step, session_log=restart))

    def write(self, row: Mapping[str, Any]) -> None:
        """Write the numbers in one record, and each sample in its own, so that `drop_removed` can take it out."""
        event = event_pb2.Event(wall_time=row["time"], step=row["step"])
        for name, number in metrics.numbers_in(row).items():
            event.summary.value.add(tag=name, simple_value=number)
        if event.summary.value:
            self._write_event(event)
        for name, entry in row.items():
            if isinstance(entry, dict) and (entry["type"] == "text" or media_store.find_file(self._run, entry)):
                event = event_pb2.Event(wall_time=row["time"], step=row["step"])
                self._fill_summary(event.summary.value.add(tag=name), entry)
                self._write_event(event)

    def drop_removed(self) -> None:
        """Rewrite the event files without the samples that have left `media`.

        Writing continues in a new file, since a reader that is following the old one keeps its place in it.
        """
        self._file.close()
        earlier = self._event_files()
        self._open_new_file()
        for path in earlier:
            if not all(self._is_wanted(data) for data, _, _ in event_files.read_records(path) if data):
                # Under a name that TensorBoard does not take for an event file.
                temporary = path.with_name(".rewriting")
                with temporary.open("wb") as file:
                    records = event_files.read_records(path)
                    file.writelines(event_files.frame(data) for data, _, _ in records if data and self._is_wanted(data))
                try:
                    held_files.replace(temporary, path)
                except FileInUse:  # TensorBoard is reading it. The next call tries again.
                    held_files.delete(temporary)

    def _is_wanted(self, data: bytes) -> bool:
        if b"RIFF" not in data[:2048] and b"\x89PNG" not in data[:2048]:
            return True
        try:
            event = event_pb2.Event.FromString(data)
        except DecodeError:
            return False
        suffixes = {"audio": ".wav", "image": ".png"}
        samples = [(value.tag, suffixes.get(value.WhichOneof("value"))) for value in event.summary.value]
        return all(
            not suffix or (self._run / media_store.relative_path(tag, event.step, suffix)).exists()
            for tag, suffix in samples
        )

    def _event_files(self) -> list[Path]:
        return sorted((self._run / FOLDER).glob("events.out.tfevents.*.dalsegno"))

    def _open_new_file(self) -> None:
        # Readers take files in the order of their names, and clocks differ between machines.
        earlier = [path.name.split(".")[3] for path in self._event_files()]
        stamp = max([int(time.time()), *(int(text) + 1 for text in earlier if text.isdecimal())])
        self._file = (self._run / FOLDER / f"events.out.tfevents.{stamp}.dalsegno").open("wb", buffering=0)
        self._write_event(event_pb2.Event(wall_time=time.time(), file_version="brain.Event:2"))

    def close(self) -> None:
        self._file.close()

    def _fill_summary(self, value: summary_pb2.Summary.Value, entry: Mapping[str, Any]) -> None:
        if entry["type"] == "text":
            value.metadata.plugin_data.plugin_name = "text"
            value.tensor.dtype = types_pb2.DT_STRING
            text = _to_markdown(entry["cells"]) if "cells" in entry else entry["text"]
            value.tensor.string_val.append(text.encode(errors="backslashreplace"))
            return
        if counts := entry.get("counts"):
            (low, high), histogram = entry["range"], value.histo
            histogram.min, histogram.max, histogram.num = low, high, sum(counts)
            histogram.bucket_limit.extend(low + (high - low) * (n + 1) / len(counts) for n in range(len(counts)))
            histogram.bucket.extend(counts)
            return
        data = (self._run / entry["path"]).read_bytes()
        if entry["type"] == "audio":
            audio = value.audio
            audio.encoded_audio_string, audio.content_type = data, "audio/wav"
            audio.sample_rate, audio.num_channels = entry["sample_rate"], entry["channels"]
            audio.length_frames = entry["frames"]
        else:
            value.image.encoded_image_string, value.image.colorspace = data, 3
            value.image.width, value.image.height = struct.unpack(">II", data[16:24])

    def _write_event(self, event: event_pb2.Event) -> None:
        record = event_files.frame(event.SerializeToString())
        if self._file.write(record) != len(record):
            raise OSError("the disk is full")


def _to_markdown(cells: list[list[str]]) -> str:
    """A table, in which no character of a cell is taken for markup."""
    header, *rows = (
        [re.sub(r"[!-/:-@[-`{-~\n\r]", lambda mark: f"&#{ord(mark[0])};", each) for each in row] for row in cells
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
