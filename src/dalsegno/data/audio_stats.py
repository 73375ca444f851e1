"""One streaming pass over a clip's audio, for all that `check` and `prepare` need to know about it."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from dalsegno import files, parallel, progress, tars
from dalsegno.audio import decoding
from dalsegno.audio.decoding import AudioFileError, Samples
from dalsegno.data import signal_quality
from dalsegno.data.clips import Clip
from dalsegno.data.signal_quality import SignalQuality

FRAME_SECONDS = 0.01
_FFT = 512
_WINDOW = np.hanning(_FFT).astype(np.float32) ** 2  # Its side lobes fall fast enough to show a drop of 80 dB.
_LOWER_RATES = (8000, 11025, 16000, 22050, 24000)
_CACHE_VERSION = 2


class AudioStats(NamedTuple):
    """What is measured in one clip's audio. Levels are in dB of full scale.

    Attributes:
        level: The mean power of the part that is within 30 dB of the loudest, less any offset.
        loudest: The same for the loudest hundredth of a second.
        clipped: The share of samples in flat runs at the peak, whatever its level, or beyond full scale.
        band_rate: A lower rate whose band is all that the audio fills.
        cancels: The channels are opposite, so that their mean is nearly silent.
        digest: A hash of the samples, whatever their container.
        quality: Its noise and the like, for a clip of 1 to 60 s.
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
    quality: SignalQuality | None = None

    @classmethod
    def from_json(cls, values: list[Any]) -> "AudioStats":
        """Read the list that `json` makes of one. A list from a cache of version 1 has no `quality`."""
        stats = cls(*values)
        return stats._replace(quality=stats.quality and SignalQuality(*stats.quality))

    @property
    def seconds(self) -> float:
        """The duration."""
        return self.frames / self.sample_rate


def frame_length(sample_rate: int) -> int:
    """Samples in one frame of an envelope."""
    return max(round(FRAME_SECONDS * sample_rate), 1)


def clip_blocks(clip: Clip, stream: decoding.AudioStream) -> Iterator[Samples]:
    """Yield the blocks of the clip's part of its file."""
    rate = stream.sample_rate
    return stream.blocks(round(clip.start * rate), None if clip.end is None else round(clip.end * rate))


def measure(clip: Clip, *, with_quality: bool = True) -> tuple[AudioStats, NDArray[np.float32]]:
    """Decode a clip, and return its statistics and the power of each frame. Raises `AudioFileError`."""
    with decoding.open_audio(clip.path) as stream:
        decoding.require_plausible_rate(clip.path, stream.sample_rate)
        rate, hop = stream.sample_rate, frame_length(stream.sample_rate)
        digest, spectrum, powers = xxhash.xxh3_128(), np.zeros(_FFT // 2 + 1), []
        frames = clipped = 0
        total = channel_power = mono_power = 0.0
        remainder: Samples = np.zeros(0, np.float32)
        kept: list[Samples] = []
        for block in clip_blocks(clip, stream):
            digest.update(np.ascontiguousarray(block).data)
            block = block.clip(-1e6, 1e6)  # So that nothing below overflows.
            mono = decoding.downmix(block)
            frames += len(mono)
            if with_quality and frames <= signal_quality.MAX_SECONDS * rate:
                kept.append(mono)
            clipped += count_clipped(block)
            total += float(mono.sum())
            if stream.channels > 1:
                channel_power += float(np.square(block).mean())
                mono_power += float(np.square(mono).mean())
            remainder = np.concatenate([remainder, mono])
            whole = len(remainder) // hop * hop
            powers.append(remainder[:whole].reshape(-1, hop).var(1))
            remainder = remainder[whole:]
            if count := len(mono) // _FFT:
                chosen = mono[: count * _FFT].reshape(-1, _FFT)[:: count // 32 + 1]
                spectrum += np.square(np.abs(np.fft.rfft(chosen * _WINDOW))).sum(0)
        if len(remainder):
            powers.append(remainder.var(keepdims=True))
    if not frames:
        raise decoding.audio_error(
            clip.path, "empty", f"none from {clip.start:g} s on", "Correct the times in the list"
        )
    if clip.end is not None and frames / rate < clip.end - clip.start - 0.5:  # Kaldi allows half a second too.
        detail = f"the list has it end at {clip.end:g} s, and it ends at {clip.start + frames / rate:.2f} s"
        raise decoding.audio_error(
            clip.path, "truncated", detail, "Correct the times in the list, or copy the file again"
        )
    envelope = np.concatenate(powers)
    loud = envelope[envelope >= envelope.max() / 1000]
    is_whole = sum(map(len, kept)) == frames
    stats = AudioStats(
        sample_rate=rate,
        channels=stream.channels,
        frames=frames,
        level=power_to_db(float(loud.mean())),
        loudest=power_to_db(float(envelope.max())),
        offset=round(total / frames, 5),
        clipped=clipped / (frames * stream.channels),
        band_rate=_detect_upsampling(spectrum, rate) if frames >= 8 * _FFT else None,
        cancels=mono_power < channel_power / 100,
        digest=digest.hexdigest(),
        quality=signal_quality.measure_quality(np.concatenate(kept), rate, envelope) if is_whole else None,
    )
    return stats, envelope


def power_to_db(power: float) -> float:
    """A mean square in decibels, and at least -200."""
    return round(10 * math.log10(max(power, 1e-20)), 2)


def count_clipped(block: Samples) -> int:
    """The number of samples that are stuck at the peak, whatever its level, or beyond full scale."""
    return max(_count_at_full_scale(block), _count_piled_at_peak(block))


def _count_at_full_scale(block: Samples) -> int:
    if max(block.max(), -block.min()) < 0.98:
        return 0
    high = np.abs(block) >= 0.98
    flat = (block[2:] == block[1:-1]) & (block[1:-1] == block[:-2]) & high[2:]
    return int(np.count_nonzero(flat) + np.count_nonzero(np.abs(block) > 1.1))


def _count_piled_at_peak(block: Samples) -> int:
    """Samples that were clipped before the level was lowered.

    Unclipped sound, even a sine, has fewer samples in the top 1% of its range than in the 4% below. A quiet or coarse
    recording has too few levels to tell.
    """
    count = 0
    for peak in (float(block.max()), float(block.min())):
        if abs(peak) > 0.005:
            near = block[block > 0.8 * peak] if peak > 0 else block[block < 0.8 * peak]
            top, below = near[near / peak > 0.99], near[near / peak <= 0.99]
            if len(top) >= 8 and len(top) > 2 * np.count_nonzero(below / peak > 0.95) and len(np.unique(below)) >= 8:
                count += len(top)
    return count


def _detect_upsampling(spectrum: NDArray[np.float64], rate: int) -> int | None:
    """The lower rate that the audio seems to have been upsampled from, if any.

    Speech fades gradually toward high frequencies. Only a resampler's filter leaves a cliff.
    """
    hertz = np.fft.rfftfreq(_FFT, 1 / rate)
    for lower in _LOWER_RATES:
        below, above = (
            np.sort(spectrum[(hertz > low * lower) & (hertz < high * lower)]) for low, high in ((0.36, 0.44), (0.54, 9))
        )
        if lower <= 0.75 * rate and len(below) and below[len(below) // 2] > 1000 * above[len(above) * 9 // 10] > 0:
            return lower
    return None


class AudioStatsCache:
    """A cache of clips' `AudioStats`, whose entries hold for as long as their files do not change."""

    def __init__(self, cache: Path | None = None) -> None:
        self._stored: dict[str, AudioStats] = {}
        self._used: dict[str, AudioStats] = {}
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(cache.read_bytes() if cache else b"")
            if stored["version"] in (1, _CACHE_VERSION):
                self._stored = {key: AudioStats.from_json(values) for key, values in stored["measures"].items()}

    def measure_all(self, clips: Sequence[Clip]) -> list[AudioStats | AudioFileError]:
        """Each clip's statistics or its error, in the clips' order.

        The clips are read file by file, since a lossy file is decoded whole for the clips in it.
        """
        order = sorted(range(len(clips)), key=lambda index: str(clips[index].path))
        size = 16 if len(order) > 256 else 1
        groups = [order[start : start + size] for start in range(0, len(order), size)]
        results: Iterable[list[AudioStats | AudioFileError]] = parallel.thread_map(
            lambda group: [self._get_or_measure(clips[i]) for i in group], groups
        )
        flat = progress.track_progress((result for group in results for result in group), len(clips), "Checking")
        by_index = dict(zip(order, flat, strict=True))
        return [by_index[index] for index in range(len(clips))]

    def save(self, cache: Path) -> None:
        """Store the entries that were used. It is only a cache, so a failure is not an error."""
        if self._used != self._stored:
            with suppress(OSError):
                files.write_text(cache, json.dumps({"version": _CACHE_VERSION, "measures": self._used}))

    def _get_or_measure(self, clip: Clip) -> AudioStats | AudioFileError:
        key = cache_key(clip)
        try:
            stats = self._stored.get(key)
            if stats is None:
                stats, _ = measure(clip)
        except AudioFileError as error:
            return AudioFileError(
                str(error), error.kind, error.cause, error.remedy
            )  # The traceback would keep arrays alive.
        self._used[key] = stats
        return stats


def cache_key(clip: Clip) -> str:
    """A string that changes whenever the clip's audio may have changed."""
    try:
        status = os.stat(tars.containing_file(clip.path))
    except (OSError, ValueError):
        return ""
    return f"{os.path.abspath(clip.path)}|{clip.start}|{clip.end}|{status.st_size}|{status.st_mtime_ns}"
