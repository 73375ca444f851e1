"""The TensorBoard view of a run."""

import os
import struct
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import google_crc32c
from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2, summary_pb2, types_pb2

from dalsegno.journal import metrics, shelf

FOLDER = "tensorboard"


class TensorBoard:
    """It frames the records itself, since TensorBoard's writer takes its checksums in pure Python."""

    def __init__(self, run: Path, step: int) -> None:
        """The run goes on with `step`."""
        self._run = run
        (run / FOLDER).mkdir(exist_ok=True)
        self._open()
        # This makes readers drop what earlier starts wrote from `step` on.
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._record(event_pb2.Event(wall_time=time.time(), step=step, session_log=restart))

    def write(self, row: Mapping[str, Any]) -> None:
        """The numbers in one record, and each sample in its own, so that `drop_removed` can take it out."""
        event = event_pb2.Event(wall_time=row["time"], step=row["step"])
        for name, number in metrics.numbers(row).items():
            event.summary.value.add(tag=name, simple_value=number)
        if event.summary.value:
            self._record(event)
        for name, entry in row.items():
            if isinstance(entry, dict) and (entry["type"] == "text" or shelf.file_of(self._run, entry)):
                event = event_pb2.Event(wall_time=row["time"], step=row["step"])
                self._fill(event.summary.value.add(tag=name), entry)
                self._record(event)

    def drop_removed(self) -> None:
        """Rewrite the event files without the samples that have left `media`.

        Writing goes on in a new file, since a reader that is following the old one keeps its place in it.
        """
        self._file.close()
        earlier = self._files()
        self._open()
        for path in earlier:
            if not all(map(self._is_wanted, _records(path))):
                # Under a name that TensorBoard does not take for an event file.
                draft = path.with_name(".rewriting")
                with draft.open("wb") as file:
                    file.writelines(record for record in _records(path) if self._is_wanted(record))
                os.replace(draft, path)

    def _is_wanted(self, record: bytes) -> bool:
        if b"RIFF" not in record[:2048] and b"\x89PNG" not in record[:2048]:
            return True
        try:
            event = event_pb2.Event.FromString(record[12:-4])
        except DecodeError:
            return False
        kinds = {"audio": ".wav", "image": ".png"}
        places = [(value.tag, kinds.get(value.WhichOneof("value"))) for value in event.summary.value]
        return all(not suffix or (self._run / shelf.place(tag, event.step, suffix)).exists() for tag, suffix in places)

    def _files(self) -> list[Path]:
        return sorted((self._run / FOLDER).glob("events.out.tfevents.*.dalsegno"))

    def _open(self) -> None:
        # Readers take files in the order of their names, and clocks differ between machines.
        earlier = [path.name.split(".")[3] for path in self._files()]
        stamp = max([int(time.time()), *(int(text) + 1 for text in earlier if text.isdecimal())])
        self._file = (self._run / FOLDER / f"events.out.tfevents.{stamp}.dalsegno").open("wb", buffering=0)
        self._record(event_pb2.Event(wall_time=time.time(), file_version="brain.Event:2"))

    def close(self) -> None:
        self._file.close()

    def _fill(self, value: summary_pb2.Summary.Value, entry: Mapping[str, Any]) -> None:
        if entry["type"] == "text":
            value.metadata.plugin_data.plugin_name = "text"
            value.tensor.dtype = types_pb2.DT_STRING
            value.tensor.string_val.append(entry["text"].encode(errors="backslashreplace"))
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

    def _record(self, event: event_pb2.Event) -> None:
        data = event.SerializeToString()
        length = struct.pack("<Q", len(data))
        record = length + _masked_crc(length) + data + _masked_crc(data)
        if self._file.write(record) != len(record):
            raise OSError("the disk is full")


def _masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _records(path: Path) -> Iterator[bytes]:
    """The whole records of a file, with their framing. A kill may have torn the last."""
    with path.open("rb") as file:
        while len(head := file.read(12)) == 12 and _masked_crc(head[:8]) == head[8:]:
            size = struct.unpack("<Q", head[:8])[0] + 4
            if len(body := file.read(size)) < size:
                return
            yield head + body
