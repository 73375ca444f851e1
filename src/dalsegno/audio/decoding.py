"""Audio files as streams of float blocks, refusing what libsndfile would read wrongly in silence. No torch."""

import functools
import itertools
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from dalsegno.errors import DataError, extra_needed

Samples = NDArray[np.float32]

_THROUGH_FFMPEG = {".m4a", ".m4b", ".mp4", ".aac", ".wma", ".webm", ".mka", ".amr"}
SUFFIXES = {".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aiff", ".aif", ".aifc", ".au", ".caf", ".w64", ".sph"}
SUFFIXES |= _THROUGH_FFMPEG
BLOCK = 2**16
# What a program that writes to a pipe puts in the header in place of a length.
_UNKNOWN_LENGTH = range(0x7FFF_0000, 0x8000_0001), range(0xFFFF_0000, 0x1_0000_0000)
_FAULTS = {
    "missing": ("there is no such file", "Correct the path"),
    "unreadable": ("it cannot be read as audio", "Convert it to WAV or FLAC, or remove it"),
    "truncated": ("it is truncated, and ends before its stated length", "Copy or export it again, or remove it"),
    "empty": ("it holds no samples", "Export it again, or remove it"),
    "non-finite": ("it holds samples that are NaN or infinite", "Export it again, or remove it"),
}


class AudioFault(DataError):
    """A file cannot be used. `kind` is the kind of problem that `check` reports."""

    def __init__(self, message: str, kind: str = "unreadable", cause: str = "", remedy: str = "") -> None:
        super().__init__(message)  # A DataLoader rebuilds a worker's error from its message alone.
        self.kind, self.cause, self.remedy = kind, cause, remedy


def fault(path: Path, kind: str, detail: str = "", remedy: str = "") -> AudioFault:
    """The error for a kind of fault."""
    cause = _FAULTS[kind][0] + (f" ({detail.rstrip('.')})" if detail else "")
    remedy = remedy or _FAULTS[kind][1]
    return AudioFault(f"{path}: {cause}. {remedy}.", kind, cause, remedy)


class Stream(NamedTuple):
    """An open file. `frames` is its length if it can seek exactly, which lossy formats cannot.

    `decode(start, count)` gives unchecked `[frames, channels]` blocks; without `frames`, only of the whole file.
    """

    path: Path
    sample_rate: int
    channels: int
    frames: int | None
    decode: Callable[[int, int | None], Iterator[Samples]]

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[Samples]:
        """Frames `start:stop`, or as many as there are. Call it once."""
        if self.frames is None and (start or stop is not None):
            whole = _decoded(self.path, self.path.stat().st_mtime_ns)
            part = whole[start:stop]
            yield from (part[first : first + BLOCK] for first in range(0, len(part), BLOCK))
        elif start < (self.frames or 1):
            empty = True
            for block in self.decode(start, None if stop is None else stop - start):
                if not np.isfinite(block).all():
                    raise fault(self.path, "non-finite")
                empty = False
                yield block
            if empty and stop is None:
                raise fault(self.path, "empty")


@contextmanager
def opened(path: Path) -> Iterator[Stream]:
    """A file as a stream. Every failure, then or while reading, is an `AudioFault`."""
    if not os.path.isfile(path):
        raise fault(path, "missing")
    if not path.stat().st_size:
        raise fault(path, "empty")
    with (_with_ffmpeg if path.suffix.lower() in _THROUGH_FFMPEG else _with_libsndfile)(path) as stream:
        yield stream


def read(path: Path, *, mono: bool = True) -> tuple[Samples, int]:
    """All samples as `[frames]`, or `[frames, channels]` unless `mono`, and the file's rate."""
    with opened(path) as stream:
        return np.concatenate([downmix(block) if mono else block for block in stream.blocks()]), stream.sample_rate


def seconds_in(path: Path) -> float:
    """A file's exact length. A lossy one is decoded for it."""
    with opened(path) as stream:
        return (stream.frames or sum(map(len, stream.blocks()))) / stream.sample_rate


def read_span(path: Path, first: int, count: int, sample_rate: int) -> Samples:
    """Mono samples `first:first + count` of the file as it would be at `sample_rate`, or as many as there are.

    Only that part is decoded, where the format can seek exactly. Overshoot from resampling is clipped.
    """
    with opened(path) as stream:
        rate = stream.sample_rate
        # Start where both rates have a sample, early enough for the resampler's filter to have settled.
        ours, theirs = sample_rate // math.gcd(rate, sample_rate), rate // math.gcd(rate, sample_rate)
        margin = 0 if rate == sample_rate else sample_rate // 25
        periods = max(first - margin, 0) // ours
        blocks = stream.blocks(periods * theirs, math.ceil((first + count + margin) * rate / sample_rate))
        samples = np.concatenate([np.zeros(0, np.float32), *map(downmix, blocks)])
    wanted = resample(samples, rate, sample_rate)[first - periods * ours :][:count]
    return wanted if rate == sample_rate else wanted.clip(-1, 1)


def downmix(block: Samples) -> Samples:
    """The mean of the channels."""
    total = functools.reduce(np.add, block.T)  # Several times faster than a mean along the short axis.
    return total if block.shape[1] == 1 else total / np.float32(block.shape[1])  # type: ignore[no-any-return]


def resample(samples: Samples, rate: int, new_rate: int) -> Samples:
    """Resample along the first axis, to the length that covers the same time, rounded up."""
    if rate == new_rate:
        return samples
    if new_rate <= 0:
        raise DataError(f"A sample rate must be above zero, not {new_rate}.")
    tail = np.zeros((rate // new_rate + 1, *samples.shape[1:]), np.float32)
    result: Samples = soxr.resample(np.concatenate([samples, tail]), rate, new_rate)
    return result[: math.ceil(len(samples) * new_rate / rate)]


def native(path: Path) -> str | bytes:
    """A name that libsndfile can open even when it is not valid in the locale's encoding."""
    return str(path) if os.name == "nt" else os.fsencode(path)


@functools.lru_cache(maxsize=2)
def _decoded(path: Path, modified: int) -> Samples:
    return read(path, mono=False)[0]


class _Forward(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks after each read of a seekable file, and after a seek the MP3 decoder gives wrong samples."""

    def seekable(self) -> bool:
        return False


@contextmanager
def _with_libsndfile(path: Path) -> Iterator[Stream]:
    def decode(start: int, count: int | None) -> Iterator[Samples]:
        if start:
            file.seek(start)
        done, wanted = 0, file.frames - start if count is None else min(count, file.frames - start)
        try:
            while done < wanted and len(block := file.read(min(BLOCK, wanted - done), "float32", always_2d=True)):
                done += len(block)
                yield block
        except soundfile.LibsndfileError as error:
            raise fault(path, "truncated", f"or damaged: {error.error_string}") from error
        if done < wanted and file.frames < 2**62 and (exact or (done < 0.98 * wanted - 2304 and _states_length(path))):
            raise fault(path, "truncated")

    try:
        with _Forward(native(path)) as file:
            if _is_cut_short(file):
                raise fault(path, "truncated")
            if file.format in ("WAV", "WAVEX") and _runs_on(path):
                remedy = "Mend the header, as with sox --ignore-length"
                raise fault(path, "unreadable", "its header states less than it holds, as after a crash", remedy)
            if not file.frames:
                raise fault(path, "empty")
            exact = file.subtype.startswith("PCM") or file.subtype in ("FLOAT", "DOUBLE", "ULAW", "ALAW")
            frames = file.frames if exact and file.frames < 2**62 else None  # A piped FLAC states no length.
            yield Stream(path, file.samplerate, file.channels, frames, decode)
    except soundfile.LibsndfileError as error:
        raise fault(path, "unreadable", error.error_string) from error


def _is_cut_short(file: soundfile.SoundFile) -> bool:
    """libsndfile reads what is left of a truncated file, and tells only its log."""
    log = file.extra_info
    sizes = re.findall(r"(?:data|SSND|Riff size|riff|Data Size *) : (\d+) \(should be (\d+)\)", log)
    return "lacks an end-of-stream bit" in log or any(
        int(stated) > int(found) + 1 and not any(int(stated) in span for span in _UNKNOWN_LENGTH)
        for stated, found in sizes
    )


def _runs_on(path: Path) -> bool:
    """Whether much follows the stated end of a WAV file that is not a tag."""
    with path.open("rb") as file:
        head = file.read(8)
        end = 8 + int.from_bytes(head[4:], "little")
        file.seek(end)
        rest = file.read(4096)
    return head[:4] == b"RIFF" and end > 16 and len(rest) == 4096 and not re.match(rb"\0?(ID3|id3|TAG|APET|LIST)", rest)


def _states_length(path: Path) -> bool:
    """Whether an MP3 has the tag that gives its true length. Otherwise libsndfile's figure is a guess."""
    with path.open("rb") as file:
        return re.search(rb"(Xing|Info)\0\0\0", file.read(BLOCK)) is not None


@contextmanager
def _with_ffmpeg(path: Path) -> Iterator[Stream]:
    try:
        import av
    except ImportError:
        raise fault(path, "unreadable", f"{path.suffix} is read by PyAV", f"That {extra_needed('m4a')}") from None

    def decode(start: int, count: int | None) -> Iterator[Samples]:
        converter, done = av.AudioResampler("fltp", track.layout, track.rate, BLOCK), 0
        for frame in itertools.chain(container.decode(track), [None]):
            for converted in converter.resample(frame):
                done += converted.samples
                yield np.asarray(converted.to_ndarray().T, np.float32)
        is_indexed = "mp4" in container.format.name and track.duration and track.time_base
        if is_indexed and done / track.rate < 0.98 * (track.duration or 0) * (track.time_base or 0) - 0.2:
            raise fault(path, "truncated")

    # Only containers of media: FFmpeg also knows playlists, which would make it open other files and addresses.
    allowed = {"format_whitelist": "mov,aac,asf,matroska,amr,mp3,wav,ogg,flac"}
    try:
        with path.open("rb") as file, av.open(file, "r", container_options=allowed) as container:
            if not container.streams.audio:
                raise fault(path, "empty")
            track = container.streams.audio[0]
            yield Stream(path, track.rate, track.channels, None, decode)
    except (av.FFmpegError, PermissionError) as error:
        raise fault(path, "unreadable", error.strerror or str(error)) from error
