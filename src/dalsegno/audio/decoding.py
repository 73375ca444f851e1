"""Audio files as streams of float blocks, refusing what libsndfile would read wrongly in silence. No torch."""

import functools
import itertools
import math
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from dalsegno import tars
from dalsegno.errors import DataError, missing_extra_message

Samples = NDArray[np.float32]

_FFMPEG_SUFFIXES = {".m4a", ".m4b", ".mp4", ".mov", ".aac", ".wma", ".webm", ".mka", ".mkv", ".amr"}
# How MP4 and QuickTime, Matroska and WebM, WMA, AMR and raw AAC begin.
_FFMPEG_SIGNATURES = re.compile(rb"(?s)....(ftyp|moov)|\x1aE\xdf\xa3|0&\xb2u|#!AMR|\xff[\xf0\xf1\xf8\xf9]")
SUFFIXES = {".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aiff", ".aif", ".aifc", ".au", ".caf", ".w64", ".sph"}
SUFFIXES |= _FFMPEG_SUFFIXES
BLOCK = 2**16
_PLAUSIBLE_RATES = range(1000, 10_000_001)
# What a program that writes to a pipe puts in the header in place of a length.
_UNKNOWN_LENGTH = range(0x7FFF_0000, 0x8000_0001), range(0xFFFF_0000, 0x1_0000_0000)
_CAUSES_AND_REMEDIES = {
    "missing": ("there is no such file", "Correct the path"),
    "unreadable": ("it cannot be read as audio", "Convert it to WAV or FLAC, or remove it"),
    "truncated": ("it is truncated, and ends before its stated length", "Copy or export it again, or remove it"),
    "empty": ("it holds no samples", "Export it again, or remove it"),
    "non-finite": ("it holds samples that are NaN or infinite", "Export it again, or remove it"),
}


class AudioFileError(DataError):
    """The error for an audio file that cannot be used. `kind` is the kind of problem that `check` reports."""

    def __init__(self, message: str, kind: str = "unreadable", cause: str = "", remedy: str = "") -> None:
        super().__init__(message)  # A DataLoader rebuilds a worker's error from its message alone.
        self.kind, self.cause, self.remedy = kind, cause, remedy


def audio_error(path: Path, kind: str, detail: str = "", remedy: str = "") -> AudioFileError:
    """Build the error for one of the kinds in `_CAUSES_AND_REMEDIES`."""
    cause, default_remedy = _CAUSES_AND_REMEDIES[kind]
    if detail:
        cause += f" ({detail.rstrip('.')})"
    remedy = remedy or default_remedy
    return AudioFileError(f"{path}: {cause}. {remedy}.", kind, cause, remedy)


class AudioStream(NamedTuple):
    """An audio file that is open for decoding. `frames` is its length, or `None` if it cannot seek exactly.

    `decode(start, count)` gives unchecked `[frames, channels]` blocks; without `frames`, only of the whole file.
    """

    path: Path
    sample_rate: int
    channels: int
    frames: int | None
    decode: Callable[[int, int | None], Iterator[Samples]]

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[Samples]:
        """Yield frames `start:stop` in blocks, or as many as there are. Call it only once."""
        if self.frames is None and (start or stop is not None):
            whole = _decode_whole_file(self.path, tars.containing_file(self.path).stat().st_mtime_ns)
            part = whole[start:stop]
            yield from (part[first : first + BLOCK] for first in range(0, len(part), BLOCK))
        elif start < (self.frames or 1):
            empty = True
            for block in self.decode(start, None if stop is None else stop - start):
                if not np.isfinite(block).all():
                    raise audio_error(self.path, "non-finite")
                empty = False
                yield block
            if empty and stop is None:
                raise audio_error(self.path, "empty")


@contextmanager
def open_audio(path: Path) -> Iterator[AudioStream]:
    """Open an audio file, or a member of a tar file. Every failure, now or later, is an `AudioFileError`."""
    if not os.path.isfile(path):
        try:
            member = tars.open_member(path)
        except (DataError, OSError) as error:
            raise audio_error(path, "unreadable", str(error), "Repair its shard") from error
        if member is None:
            raise audio_error(path, "missing")
        with _open_with_libsndfile(path, member) as stream:
            yield stream
        return
    if not path.stat().st_size:
        raise audio_error(path, "empty")
    open_with = _open_with_ffmpeg if _needs_ffmpeg(path) else _open_with_libsndfile
    with open_with(path) as stream:
        yield stream


def _needs_ffmpeg(path: Path) -> bool:
    """By its ending or its first bytes, since phones and browsers save M4A and WebM under any name."""
    try:
        with path.open("rb") as file:
            return path.suffix.lower() in _FFMPEG_SUFFIXES or _FFMPEG_SIGNATURES.match(file.read(8)) is not None
    except OSError as error:
        raise audio_error(path, "unreadable", error.strerror or "", "Check its permissions") from error


def require_plausible_rate(path: Path, sample_rate: int) -> None:
    """Refuse a rate that no recording has. Resampling from it would take all memory."""
    if sample_rate not in _PLAUSIBLE_RATES:
        cause, remedy = f"its header gives a sample rate of {sample_rate:,} Hz", "Export it again, or remove it"
        raise AudioFileError(f"{path}: {cause}. {remedy}.", "unreadable", cause, remedy)


def read(path: Path, *, mono: bool = True) -> tuple[Samples, int]:
    """All samples as `[frames]`, or `[frames, channels]` unless `mono`, and the file's rate."""
    with open_audio(path) as stream:
        return np.concatenate([downmix(block) if mono else block for block in stream.blocks()]), stream.sample_rate


def read_duration(path: Path) -> float:
    """A file's exact duration. A lossy file is decoded to find it."""
    with open_audio(path) as stream:
        return (stream.frames or sum(map(len, stream.blocks()))) / stream.sample_rate


def read_span(path: Path, first: int, count: int, sample_rate: int) -> Samples:
    """Mono samples `first:first + count` of the file as it would be at `sample_rate`, or as many as there are.

    Only that part is decoded, where the format can seek exactly. Overshoot from resampling is clipped.
    """
    with open_audio(path) as stream:
        rate = stream.sample_rate
        if rate != sample_rate:
            require_plausible_rate(path, rate)
        # Start where both rates have a sample, early enough for the resampler's filter to have settled.
        target_period, source_period = sample_rate // math.gcd(rate, sample_rate), rate // math.gcd(rate, sample_rate)
        margin = 0 if rate == sample_rate else sample_rate // 25
        periods = max(first - margin, 0) // target_period
        blocks = stream.blocks(periods * source_period, math.ceil((first + count + margin) * rate / sample_rate))
        samples = np.concatenate([np.zeros(0, np.float32), *map(downmix, blocks)])
    wanted = resample(samples, rate, sample_rate)[first - periods * target_period :][:count]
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


def resample_blocks(blocks: Iterable[Samples], rate: int, new_rate: int) -> Iterator[Samples]:
    """Resample a mono stream, holding one block at a time."""
    resampler = soxr.ResampleStream(rate, new_rate, 1)
    for block in blocks:
        yield resampler.resample_chunk(np.ascontiguousarray(block))
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def split_stream(blocks: Iterable[Samples], spans: Iterable[tuple[int, int]]) -> Iterator[Samples]:
    """Yield frames `first:stop` of a stream for each span, or as many as there are, holding little more than one span.

    The spans are in the order of their starts, and may overlap.
    """
    blocks = iter(blocks)
    held, offset, end = deque[Samples](), 0, 0  # What is held are the frames `offset:end`.
    for first, stop in spans:
        while True:
            while len(held) > 1 and offset + len(held[0]) <= first:
                offset += len(held.popleft())
            if (held and end >= stop) or (block := next(blocks, None)) is None:
                break
            held.append(block)
            end += len(block)
        yield np.concatenate(held)[first - offset : stop - offset]


def libsndfile_path(path: Path) -> str | bytes:
    """A name that libsndfile can open even when it is not valid in the locale's encoding."""
    return str(path) if os.name == "nt" else os.fsencode(path)


@functools.lru_cache(maxsize=2)
def _decode_whole_file(path: Path, modified: int) -> Samples:
    """Decode a whole file. `modified` is only part of the cache's key."""
    samples, _ = read(path, mono=False)
    return samples


class _SequentialSoundFile(soundfile.SoundFile):  # type: ignore[misc]
    """A `SoundFile` that says it cannot seek, so that it is read straight through.

    soundfile seeks after each read of a seekable file, and after a seek the MP3 decoder gives wrong samples.
    """

    def seekable(self) -> bool:
        return False


@contextmanager
def _open_with_libsndfile(path: Path, member: BinaryIO | None = None) -> Iterator[AudioStream]:
    def decode(start: int, count: int | None) -> Iterator[Samples]:
        if start:
            file.seek(start)
        done = 0
        wanted = file.frames - start if count is None else min(count, file.frames - start)
        try:
            while done < wanted and len(block := file.read(min(BLOCK, wanted - done), "float32", always_2d=True)):
                done += len(block)
                yield block
        except soundfile.LibsndfileError as error:
            raise audio_error(path, "truncated", f"or damaged: {error.error_string}") from error
        falls_short = done < wanted and file.frames < 2**62
        if falls_short and (exact or (done < 0.98 * wanted - 2304 and not member and _has_length_tag(path))):
            raise audio_error(path, "truncated")

    try:
        with _SequentialSoundFile(member or libsndfile_path(path)) as file:
            if _is_truncated(file):
                raise audio_error(path, "truncated")
            if file.format in ("WAV", "WAVEX") and not member and _has_data_past_end(path):
                remedy = "Repair the header, as with sox --ignore-length"
                raise audio_error(path, "unreadable", "its header states less than it holds, as after a crash", remedy)
            if not file.frames:
                raise audio_error(path, "empty")
            exact = file.subtype.startswith("PCM") or file.subtype in ("FLOAT", "DOUBLE", "ULAW", "ALAW")
            frames = file.frames if exact and file.frames < 2**62 else None  # A piped FLAC states no length.
            yield AudioStream(path, file.samplerate, file.channels, frames, decode)
    except soundfile.LibsndfileError as error:
        raise audio_error(path, "unreadable", error.error_string) from error


def _is_truncated(file: soundfile.SoundFile) -> bool:
    """Whether the file is truncated. libsndfile reads what is left of it, and says so only in its log."""
    log = file.extra_info
    sizes = re.findall(r"(?:data|SSND|Riff size|riff|Data Size *) : (\d+) \(should be (\d+)\)", log)
    return "lacks an end-of-stream bit" in log or any(
        int(stated) > int(found) + 1 and not any(int(stated) in span for span in _UNKNOWN_LENGTH)
        for stated, found in sizes
    )


def _has_data_past_end(path: Path) -> bool:
    """Whether much follows the stated end of a WAV file that is not a tag."""
    with path.open("rb") as file:
        head = file.read(8)
        end = 8 + int.from_bytes(head[4:], "little")
        file.seek(end)
        rest = file.read(4096)
    return head[:4] == b"RIFF" and end > 16 and len(rest) == 4096 and not re.match(rb"\0?(ID3|id3|TAG|APET|LIST)", rest)


def _has_length_tag(path: Path) -> bool:
    """Whether an MP3 has the tag that gives its true length. Otherwise libsndfile's figure is a guess."""
    with path.open("rb") as file:
        return re.search(rb"(Xing|Info)\0\0\0", file.read(BLOCK)) is not None


@contextmanager
def _open_with_ffmpeg(path: Path) -> Iterator[AudioStream]:
    try:
        import av
    except ImportError:
        raise audio_error(
            path, "unreadable", "its format is read by PyAV", f"That {missing_extra_message('m4a')}"
        ) from None

    def decode(start: int, count: int | None) -> Iterator[Samples]:
        resampler, done = av.AudioResampler("fltp", track.layout, track.rate, BLOCK), 0
        for frame in itertools.chain(container.decode(track), [None]):
            for converted in resampler.resample(frame):
                done += converted.samples
                yield np.asarray(converted.to_ndarray().T, np.float32)
        is_indexed = "mp4" in container.format.name and track.duration and track.time_base
        if is_indexed and done / track.rate < 0.98 * (track.duration or 0) * (track.time_base or 0) - 0.2:
            raise audio_error(path, "truncated")

    # Only containers of media: FFmpeg also knows playlists, which would make it open other files and addresses.
    allowed = {"format_whitelist": "mov,aac,asf,matroska,amr,mp3,wav,ogg,flac"}
    try:
        with path.open("rb") as file, av.open(file, "r", container_options=allowed) as container:
            if not container.streams.audio:
                raise audio_error(path, "empty")
            track = container.streams.audio[0]
            yield AudioStream(path, track.rate, track.channels, None, decode)
    except (av.FFmpegError, PermissionError) as error:
        raise audio_error(path, "unreadable", error.strerror or str(error)) from error
