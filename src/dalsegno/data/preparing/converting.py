"""One recording to its finished clips, streamed."""

import dataclasses
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dalsegno import parallel
from dalsegno.audio import decoding, encoding, weighting
from dalsegno.audio.decoding import AudioFault, Samples
from dalsegno.data import measuring
from dalsegno.data.checking import SILENT_DB
from dalsegno.data.clips import Clip
from dalsegno.data.preparing import slicing

_CEILING = 10 ** (-1 / 20)
_MOST_GAIN_DB = 40


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """What decides the prepared audio. `loudness` is in LUFS; `None` leaves the level as it is."""

    sample_rate: int
    min_seconds: float
    max_seconds: float
    loudness: float | None
    trim: bool


def convert(clip: Clip, stem: str, out: Path, settings: Settings, cancelled: threading.Event) -> dict[str, Any]:
    """Write a recording's clips under `out`, and account for all its time.

    The result has `pieces`, each with a `path` or the `reason` that it was dropped.
    """
    try:
        measure, envelope = measuring.measure(clip)
    except AudioFault as error:
        dropped = {
            "reason": error.kind,
            "message": f"{error.cause}. {error.remedy}.",
            "start": clip.start,
            "seconds": 0,
        }
        return {"seconds": 0, "digest": None, "pieces": [dropped]}
    rate, hop = measure.sample_rate, measuring.frame_length(measure.sample_rate)
    result: dict[str, Any] = {"seconds": measure.seconds, "digest": measure.digest, "pieces": []}
    if measure.loudest <= SILENT_DB or measure.cancels:
        message = "its channels cancel when mixed down. Keep one channel." if measure.cancels else "it holds no sound."
        return result | {
            "pieces": [
                {
                    "reason": "channels" if measure.cancels else "silent",
                    "message": message,
                    "start": clip.start,
                    "seconds": measure.seconds,
                }
            ]
        }
    # One sample less than the limit, since resampling rounds a length up.
    limit = int((settings.max_seconds - 1 / settings.sample_rate) * rate / hop)
    found = slicing.pieces(envelope, None if clip.text else limit, trim=settings.trim)
    wanted = []
    for number, piece in enumerate(found, 1):
        first, last = piece.start * hop, min(piece.stop * hop, measure.frames)
        entry: dict[str, Any] = {
            "start": round(clip.start + first / rate, 5),
            "seconds": (last - first) / rate,
            "forced": piece.forced,
        }
        if entry["seconds"] > settings.max_seconds:
            message = (
                "it has a transcript, so it cannot be sliced. Raise --max-seconds, or cut it and its text by hand."
            )
            entry |= {"reason": "too-long", "message": message}
        elif entry["seconds"] < settings.min_seconds:
            entry |= {"reason": "too-short", "message": "it is shorter than --min-seconds."}
        elif measuring.decibels(float(envelope[piece.start : piece.stop].max())) <= SILENT_DB:
            entry |= {"reason": "silent", "message": "it holds no sound."}
        else:
            entry["path"] = f"{stem}-{number:04d}.wav" if len(found) > 1 else f"{stem}.wav"
            wanted.append((first, last, entry))
        result["pieces"].append(entry)

    def finish(job: tuple[dict[str, Any], Samples]) -> None:
        entry, samples = job
        if cancelled.is_set():
            raise InterruptedError
        samples = decoding.resample(samples - samples.mean(), rate, settings.sample_rate)
        samples = samples[: int(settings.max_seconds * settings.sample_rate)]
        gain, entry["limited"] = _gain(samples, settings)
        encoding.write(out / entry["path"], samples * np.float32(gain), settings.sample_rate)
        entry |= {
            "duration": round(len(samples) / settings.sample_rate, 5),
            "bytes": (out / entry["path"]).stat().st_size,
        }

    with decoding.opened(clip.path) as stream:
        jobs = _cut(map(decoding.downmix, measuring.blocks_of(clip, stream)), wanted)
        # One long recording should keep all cores busy too.
        for _ in parallel.mapped(finish, jobs, ahead=1) if len(wanted) > 8 else map(finish, jobs):
            pass
    return result


def _cut(blocks: Iterator[Samples], wanted: Iterable[tuple[int, int, Any]]) -> Iterator[tuple[Any, Samples]]:
    """Each span of a stream in turn, holding no more than that span and a block."""
    block: Samples = np.zeros(0, np.float32)
    offset = 0
    for first, last, entry in wanted:
        parts = [block[max(first - offset, 0) : last - offset]]
        while offset + len(block) < last:
            offset, block = offset + len(block), next(blocks)
            if first < offset + len(block):
                parts.append(block[max(first - offset, 0) : last - offset])
        yield entry, np.concatenate(parts)


def _gain(samples: Samples, settings: Settings) -> tuple[float, bool]:
    """The factor that brings a clip to its loudness, and whether its peak kept it from getting there."""
    peak = max(float(np.abs(samples).max()), 1e-9)
    if settings.loudness is None:
        return min(1, 1 / peak), False
    loudness = weighting.integrated(samples, settings.sample_rate)
    gain = 10 ** (min(settings.loudness - loudness, _MOST_GAIN_DB) / 20)
    return min(gain, _CEILING / peak), bool(gain > _CEILING / peak)
