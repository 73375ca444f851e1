"""The `.dsc` file: a header, bit-packed tokens, the original's length, and a checksum of all that.

The length comes last so that a file is written in one pass. Every version will begin with the magic and the
version, and end with the checksum, so a damaged file is never taken for a newer one.
"""

import io
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.errors import DataError
from dalsegno.recipes.common import streams

SUFFIX = ".dsc"
SAMPLE_RATES = range(1000, 768_001)
_MAGIC, _VERSION = b"DSGC", 1
_HEADER = struct.Struct("<4sB8sBI")  # Magic, version, the model's fingerprint, codebooks, the original's sample rate.
_LENGTH, _CHECKSUM = struct.Struct("<Q"), struct.Struct("<I")
_OVERHEAD = _HEADER.size + _LENGTH.size + _CHECKSUM.size
_BLOCK_FRAMES = 4096  # A multiple of 8, so that each block ends on a byte.


class TokenFormat(NamedTuple):
    """The facts about a model that its files need and do not store, and its fingerprint."""

    fingerprint: bytes
    sample_rate: int
    hop_length: int
    codebooks: int
    bits: int


class CodedAudio(NamedTuple):
    """A file's contents: the original's rate and length, and blocks `[codebooks, frames]` that are read on demand."""

    sample_rate: int
    samples: int
    codebooks: int
    tokens: Iterator[Tensor]


def write(
    file: BinaryIO,
    token_format: TokenFormat,
    tokens: Iterable[Tensor],
    *,
    codebooks: int,
    sample_rate: int,
    samples: Callable[[], int],
) -> None:
    """Frame by frame, each codebook in turn, the highest bit first. `samples` is asked once the tokens have ended."""

    def parts() -> Iterator[bytes]:
        yield _HEADER.pack(_MAGIC, _VERSION, token_format.fingerprint, codebooks, sample_rate)
        for block, _ in streams.windows(tokens, _BLOCK_FRAMES):
            yield np.packbits(block.T.numpy()[..., None] >> np.arange(token_format.bits)[::-1] & 1).tobytes()
        yield _LENGTH.pack(samples())

    checksum = 0
    for part in parts():
        checksum = zlib.crc32(part, checksum)
        file.write(part)
    file.write(_CHECKSUM.pack(checksum))


def read(file: BinaryIO, token_format: TokenFormat, name: object) -> CodedAudio:
    """Check the whole file, and only then give any of it. `name` is for errors."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    header = file.read(_HEADER.size)
    if not _MAGIC.startswith(header[: len(_MAGIC)]):
        raise DataError(f"{name} is not a {SUFFIX} file, or its start is damaged. Encode the recording again.")
    damaged = DataError(f"{name} is damaged or cut short. Copy it again, or encode the recording again.")
    if size < _OVERHEAD:
        raise damaged
    checksum = zlib.crc32(header)
    for left in range(size - _OVERHEAD, 0, -(2**20)):
        checksum = zlib.crc32(file.read(min(left, 2**20)), checksum)
    length = file.read(_LENGTH.size)
    if file.read() != _CHECKSUM.pack(zlib.crc32(length, checksum)):
        raise damaged
    (_, version, fingerprint, codebooks, rate), (samples,) = _HEADER.unpack(header), _LENGTH.unpack(length)
    if version != _VERSION:
        raise DataError(f"{name} has format version {version}, and this dalsegno reads {_VERSION}. Upgrade dalsegno.")
    if fingerprint != token_format.fingerprint:
        raise DataError(
            f"{name} was encoded by another model ({fingerprint.hex()}; this one is {token_format.fingerprint.hex()}). "
            "Decode it with that one. Each checkpoint of a run is a model of its own, which --at chooses."
        )
    if rate not in SAMPLE_RATES or not 0 < codebooks <= token_format.codebooks or not samples:
        raise damaged
    frames = streams.count_frames(samples, rate, token_format.sample_rate, token_format.hop_length)
    if size != _OVERHEAD + _bytes_for(frames * codebooks * token_format.bits):
        raise damaged
    file.seek(_HEADER.size)
    return CodedAudio(rate, samples, codebooks, _unpack_tokens(file, frames, codebooks, token_format.bits))


def _unpack_tokens(file: BinaryIO, frames: int, codebooks: int, bits: int) -> Iterator[Tensor]:
    for left in range(frames, 0, -_BLOCK_FRAMES):
        count = min(left, _BLOCK_FRAMES) * codebooks * bits
        digits = np.unpackbits(np.frombuffer(file.read(_bytes_for(count)), np.uint8), count=count)
        yield torch.from_numpy(digits.reshape(-1, codebooks, bits) @ (1 << np.arange(bits, dtype=np.int64)[::-1])).T


def _bytes_for(bits: int) -> int:
    return -(-bits // 8)
