"""Waves of any length that are read more than once, without being held in memory."""

import contextlib
import io
import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from dalsegno.audio import decoding
from dalsegno.audio.decoding import Samples
from dalsegno.errors import DataError

_MAX_BYTES_IN_MEMORY = 2**23


class SpooledWave:
    """A mono wave with its `mean`, `std` and `peak`. Each iteration gives all of it, in blocks.

    Args:
        folder: Where a long wave is kept, in a temporary file until `close`. Without one it stays in memory.
    """

    def __init__(self, blocks: Iterable[Samples], sample_rate: int, folder: Path | None = None) -> None:
        self.sample_rate, self.length, self.peak, self._folder = sample_rate, 0, 0.0, folder
        self._file: IO[bytes] = io.BytesIO()
        if folder is not None:
            self._file = tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY, dir=str(folder))  # noqa: SIM115
        total = squares = 0.0
        try:
            for block in blocks:
                self._write(block)
                self.length += len(block)
                self.peak = max(self.peak, float(np.abs(block).max(initial=0)))
                total += float(block.sum(dtype=np.float64))
                squares += float(np.square(block, dtype=np.float64).sum())
        except BaseException:
            self.close()
            raise
        self.mean = total / self.length
        self.std = math.sqrt(max(squares / self.length - self.mean**2, 0))

    def __iter__(self) -> Iterator[Samples]:
        for start in range(0, self.length, decoding.BLOCK):
            self._file.seek(4 * start)  # Another iteration may have moved it.
            yield np.frombuffer(self._file.read(4 * decoding.BLOCK), np.float32).copy()

    def resample(self, sample_rate: int) -> "SpooledWave":
        """A copy at another rate, in the same folder."""
        return SpooledWave(_resample(self, self.sample_rate, sample_rate), sample_rate, self._folder)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # What a full disk kept from being written is not needed any more.
            self._file.close()

    def _write(self, block: Samples) -> None:
        try:
            self._file.write(block.astype(np.float32, copy=False).tobytes())
            self._file.flush()
        except OSError as error:
            raise DataError(
                f"A temporary file cannot be written in {self._folder}: {error}. Check the folder and the free space."
            ) from error


def read_recording(path: Path, sample_rate: int, folder: Path) -> SpooledWave:
    """A file's channels, averaged and at this rate."""
    with decoding.open_audio(path) as stream:
        if stream.sample_rate != sample_rate:
            decoding.require_plausible_rate(path, stream.sample_rate)
        blocks = _resample(map(decoding.downmix, stream.blocks()), stream.sample_rate, sample_rate)
        return SpooledWave(blocks, sample_rate, folder)


def _resample(blocks: Iterable[Samples], rate: int, new_rate: int) -> Iterator[Samples]:
    """What `decoding.resample` gives for the whole wave, to the last sample, so that features are as in training."""
    if rate == new_rate:
        yield from blocks
        return
    samples_in = samples_out = 0

    def with_tail() -> Iterator[Samples]:
        nonlocal samples_in
        for block in blocks:
            samples_in += len(block)
            yield block
        yield np.zeros(rate // new_rate + 1, np.float32)

    for block in decoding.resample_blocks(with_tail(), rate, new_rate):
        kept = block[: math.ceil(samples_in * new_rate / rate) - samples_out]
        samples_out += len(kept)
        yield kept
