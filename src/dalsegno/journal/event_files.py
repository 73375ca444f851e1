"""The records of a TensorBoard event file: a length, its checksum, the event, and its checksum."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import google_crc32c

_HEAD = struct.Struct("<QI")
FRAME_BYTES = _HEAD.size + 4
_MAX_RECORD_BYTES = 2**31  # Protocol buffers allow no more.


class Record(NamedTuple):
    """An event's bytes, or `None` if they are damaged; and the offsets of the record's start and end in its file."""

    data: bytes | None
    start: int
    end: int


def is_event_file(name: str) -> bool:
    """By the same test as TensorBoard's."""
    return "tfevents" in name and not name.startswith(".") and not name.endswith(".profile-empty")


def frame(data: bytes) -> bytes:
    """An event's bytes as a record."""
    length = struct.pack("<Q", len(data))
    return length + struct.pack("<I", _masked_crc(length)) + data + struct.pack("<I", _masked_crc(data))


def read_records(path: Path, offset: int = 0) -> Iterator[Record]:
    """The whole records from `offset` on. A last one that is torn, or is still being written, is left out.

    If a length is damaged, nothing after it can be found, and the last record is a damaged one of no length.
    """
    with path.open("rb") as file:
        file.seek(offset)
        while len(head := file.read(_HEAD.size)) == _HEAD.size:
            size, checksum = _HEAD.unpack(head)
            if _masked_crc(head[:8]) != checksum or size > _MAX_RECORD_BYTES:
                yield Record(None, offset, offset)
                return
            data, tail = file.read(size), file.read(4)
            if len(tail) < 4:
                return
            is_intact = _masked_crc(data) == int.from_bytes(tail, "little")
            yield Record(data if is_intact else None, offset, offset := offset + size + FRAME_BYTES)


def _masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
