"""One streaming pass over a clip's audio, for all that `check` and `prepare` need to know about it."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from dalsegno import files, parallel, progress
from dalsegno.audio import decoding
from dalsegno.audio.decoding import AudioFault, Samples
from dalsegno.data.clips import Clip

FRAME_SECONDS = 0.01
_FFT = 512
_WINDOW = np.hanning(_FFT).astype(np.float32) ** 2  # Its side lobes fall fast enough to show a drop of 80 dB.
_LOWER_RATES = (8000, 11025, 16000, 22050, 24000)
_CACHE_VERSION = 1


class Measure(NamedTuple):
    """Levels are in dB of full scale.

    Attributes:
        level: The mean power of the part that is within 30 dB of the loudest, less any offset.
        loudest: The same for the loudest hundredth of a second.
        clipped: The share of samples in flat runs at full scale, or beyond it.
        band_rate: A lower rate whose band is all that the audio fills.
        cancels: The channels are opposite, so that their mean is nearly silent.
        digest: Of the samples, whatever their container.
    """

    sample_rate: int
    channels: int
    frames: int
    level: float
    loudest: float
    offset: float
    clipped: float
    band_rate: int | None
    cancels: bool
    digest: str

    @property
    def seconds(self) -> float:
        """The length."""
        return self.frames / self.sample_rate


def frame_length(sample_rate: int) -> int:
    """Samples in one frame of an envelope."""
    return max(round(FRAME_SECONDS * sample_rate), 1)


def blocks_of(clip: Clip, stream: decoding.Stream) -> Iterator[Samples]:
    """A clip's part of its file."""
    rate = stream.sample_rate
    return stream.blocks(round(clip.start * rate), None if clip.end is None else round(clip.end * rate))


def measure(clip: Clip) -> tuple[Measure, NDArray[np.float32]]:
    """The measures, and the power of each frame. Raises `AudioFault`."""
    with decoding.opened(clip.path) as stream:
        rate, hop = stream.sample_rate, frame_length(stream.sample_rate)
        digest, spectrum, powers = xxhash.xxh3_128(), np.zeros(_FFT // 2 + 1), []
        frames = clipped = 0
        total = apart = together = 0.0
        rest: Samples = np.zeros(0, np.float32)
        for block in blocks_of(clip, stream):
            digest.update(np.ascontiguousarray(block).data)
            block = block.clip(-1e6, 1e6)  # So that nothing below overflows.
            mono = decoding.downmix(block)
            frames, clipped, total = frames + len(mono), clipped + _clipped(block), total + float(mono.sum())
            if stream.channels > 1:
                apart, together = apart + float(np.square(block).mean()), together + float(np.square(mono).mean())
            rest = np.concatenate([rest, mono])
            whole = len(rest) // hop * hop
            powers.append(rest[:whole].reshape(-1, hop).var(1))
            rest = rest[whole:]
            if count := len(mono) // _FFT:
                chosen = mono[: count * _FFT].reshape(-1, _FFT)[:: count // 32 + 1]
                spectrum += np.square(np.abs(np.fft.rfft(chosen * _WINDOW))).sum(0)
        if len(rest):
            powers.append(rest.var(keepdims=True))
    if not frames:
        raise decoding.fault(clip.path, "empty", f"none from {clip.start:g} s on", "Correct the times in the list")
    if clip.end is not None and frames / rate < clip.end - clip.start - 0.5:  # Kaldi allows half a second too.
        detail = f"the list has it end at {clip.end:g} s, and it ends at {clip.start + frames / rate:.2f} s"
        raise decoding.fault(clip.path, "truncated", detail, "Correct the times in the list, or copy the file again")
    envelope = np.concatenate(powers)
    loud = envelope[envelope >= envelope.max() / 1000]
    measures = Measure(
        sample_rate=rate,
        channels=stream.channels,
        frames=frames,
        level=decibels(float(loud.mean())),
        loudest=decibels(float(envelope.max())),
        offset=round(total / frames, 5),
        clipped=clipped / (frames * stream.channels),
        band_rate=_band_rate(spectrum, rate) if frames >= 8 * _FFT else None,
        cancels=together < apart / 100,
        digest=digest.hexdigest(),
    )
    return measures, envelope


def decibels(power: float) -> float:
    """Of a mean square, down to -200."""
    return round(10 * math.log10(max(power, 1e-20)), 2)


def _clipped(block: Samples) -> int:
    if max(block.max(), -block.min()) < 0.98:
        return 0
    high = np.abs(block) >= 0.98
    flat = (block[2:] == block[1:-1]) & (block[1:-1] == block[:-2]) & high[2:]
    return int(np.count_nonzero(flat) + np.count_nonzero(np.abs(block) > 1.1))


def _band_rate(spectrum: NDArray[np.float64], rate: int) -> int | None:
    """Speech fades gradually toward high frequencies. Only a resampler's filter leaves a cliff."""
    hertz = np.fft.rfftfreq(_FFT, 1 / rate)
    for lower in _LOWER_RATES:
        below, above = (
            np.sort(spectrum[(hertz > low * lower) & (hertz < high * lower)]) for low, high in ((0.36, 0.44), (0.54, 9))
        )
        if lower <= 0.75 * rate and len(below) and below[len(below) // 2] > 1000 * above[len(above) * 9 // 10] > 0:
            return lower
    return None


class Measures:
    """Measures many clips, and remembers the results for as long as their files do not change."""

    def __init__(self, cache: Path | None = None) -> None:
        self._known: dict[str, Measure] = {}
        self._used: dict[str, Measure] = {}
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(cache.read_bytes() if cache else b"")
            if stored["version"] == _CACHE_VERSION:
                self._known = {key: Measure(*values) for key, values in stored["measures"].items()}

    def of(self, clips: Sequence[Clip]) -> list[Measure | AudioFault]:
        """In the clips' order. They are read file by file, since a lossy one is decoded whole for its stretches."""
        order = sorted(range(len(clips)), key=lambda index: str(clips[index].path))
        groups = (
            [order[start : start + 16] for start in range(0, len(order), 16)]
            if len(order) > 256
            else [[i] for i in order]
        )
        results: Iterable[list[Measure | AudioFault]] = parallel.mapped(
            lambda group: [self._one(clips[i]) for i in group], groups
        )
        flat = progress.counted((result for group in results for result in group), len(clips), "Checking")
        by_index = dict(zip(order, flat, strict=True))
        return [by_index[index] for index in range(len(clips))]

    def save(self, cache: Path) -> None:
        """Store what was used. It is only a cache, so failing to is no error."""
        if self._used != self._known:
            with suppress(OSError):
                files.write_text(cache, json.dumps({"version": _CACHE_VERSION, "measures": self._used}))

    def _one(self, clip: Clip) -> Measure | AudioFault:
        key = identity(clip)
        try:
            self._used[key] = self._known.get(key) or measure(clip)[0]
        except AudioFault as error:
            return AudioFault(str(error), error.kind, error.cause, error.remedy)  # Without its frames and their arrays.
        return self._used[key]


def identity(clip: Clip) -> str:
    """A text that changes when the clip's audio may have."""
    try:
        status = os.stat(clip.path)
    except (OSError, ValueError):
        return ""
    return f"{os.path.abspath(clip.path)}|{clip.start}|{clip.end}|{status.st_size}|{status.st_mtime_ns}"
