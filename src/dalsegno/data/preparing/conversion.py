"""Converting one recording to its finished clips, without loading it whole."""

import dataclasses
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dalsegno import parallel
from dalsegno.audio import decoding, encoding, lufs
from dalsegno.audio.decoding import AudioFileError, Samples
from dalsegno.data import audio_stats
from dalsegno.data.aligning.sentences import SentenceAlignment
from dalsegno.data.audio_checks import CLIPPED_SHARE, SILENT_DB
from dalsegno.data.clips import Clip
from dalsegno.data.preparing import slicing

_MAX_PEAK = 10 ** (-1 / 20)
_MAX_GAIN_DB = 40


@dataclasses.dataclass(frozen=True, kw_only=True)
class PrepareOptions:
    """The options that decide the prepared audio. `loudness` is in LUFS, and `None` leaves the level as it is."""

    sample_rate: int
    min_seconds: float
    max_seconds: float
    loudness: float | None
    trim: bool


def convert_recording(
    clip: Clip,
    claim_stem: Callable[[str], str],
    out: Path,
    settings: PrepareOptions,
    cancelled: threading.Event,
    align: Callable[[NDArray[np.float32]], SentenceAlignment] | None = None,
) -> dict[str, Any]:
    """Write a recording's clips under `out`, and account for all its time.

    `claim_stem` gives the path of its clips, without a suffix, for the digest of its audio.
    `align` gives its sentences, for the power of its frames. Without that, it is cut at pauses unless it has a text.
    The result has `pieces`, each with a `path` or the `reason` that it was dropped.
    """
    try:
        stats, envelope = audio_stats.measure(clip, with_quality=False)
    except AudioFileError as error:
        dropped = {
            "reason": error.kind,
            "message": f"{error.cause}. {error.remedy}.",
            "start": clip.start,
            "seconds": 0,
        }
        return {"seconds": 0, "digest": None, "pieces": [dropped]}
    rate, hop = stats.sample_rate, audio_stats.frame_length(stats.sample_rate)
    result: dict[str, Any] = {"seconds": stats.seconds, "digest": stats.digest, "pieces": []}
    if stats.loudest <= SILENT_DB or stats.cancels:
        if stats.cancels:
            reason, message = "channels", "its channels cancel when mixed down. Keep one channel."
        else:
            reason, message = "silent", "it holds no sound."
        dropped = {"reason": reason, "message": message, "start": clip.start, "seconds": stats.seconds}
        return result | {"pieces": [dropped]}
    if align:
        alignment = align(envelope)
        spans = [(round(each.start * rate / hop), int(each.end * rate / hop), each.text) for each in alignment.clips]
        slices = [slicing.AudioSlice(start, stop, text=text) for start, stop, text in spans]
    else:
        # One sample less than the limit, since resampling rounds a length up.
        limit = int((settings.max_seconds - 1 / settings.sample_rate) * rate / hop)
        slices = slicing.slice_at_pauses(envelope, None if clip.text else limit, trim=settings.trim)
    stem, wanted = claim_stem(stats.digest), []
    for number, piece in enumerate(slices, 1):
        first, last = piece.start * hop, min(piece.stop * hop, stats.frames)
        entry: dict[str, Any] = {
            "start": round(clip.start + first / rate, 5),
            "seconds": (last - first) / rate,
            "forced": piece.forced,
        }
        if piece.text:
            entry["text"] = piece.text
        if entry["seconds"] > settings.max_seconds + (hop / rate if align else 0):
            entry |= {"reason": "too-long", "message": "it has a transcript, and is longer than --max-seconds."}
        elif entry["seconds"] < settings.min_seconds:
            entry |= {"reason": "too-short", "message": "it is shorter than --min-seconds."}
        elif audio_stats.power_to_db(float(envelope[piece.start : piece.stop].max())) <= SILENT_DB:
            entry |= {"reason": "silent", "message": "it holds no sound."}
        else:
            if align:  # Named by its place, which stays when a corrected text adds a sentence before it.
                entry["path"] = f"{stem}-{piece.start:07d}{min(piece.stop - piece.start, 9999):04d}.wav"
            else:
                entry["path"] = f"{stem}-{number:04d}.wav" if len(slices) > 1 else f"{stem}.wav"
            wanted.append((first, last, entry))
        result["pieces"].append(entry)
    if align:
        result["pieces"] += _unmatched_pieces(alignment, clip.start, stats.seconds)
        result["pieces"].sort(key=lambda piece: piece["start"])

    def write_clip(job: tuple[dict[str, Any], Samples]) -> None:
        entry, samples = job
        if cancelled.is_set():
            raise InterruptedError
        if stats.clipped and (share := audio_stats.count_clipped(samples) / samples.size) > CLIPPED_SHARE:
            entry["clipped"] = round(share, 4)  # It would be hard to see after resampling and levelling.
        samples = decoding.downmix(samples)
        samples = decoding.resample(samples - samples.mean(), rate, settings.sample_rate)
        samples = samples[: int(settings.max_seconds * settings.sample_rate)]
        gain, entry["limited"] = _loudness_gain(samples, settings)
        encoding.write(out / entry["path"], samples * np.float32(gain), settings.sample_rate)
        entry |= {
            "duration": round(len(samples) / settings.sample_rate, 5),
            "bytes": (out / entry["path"]).stat().st_size,
        }

    with decoding.open_audio(clip.path) as stream:
        waves = decoding.split_stream(audio_stats.clip_blocks(clip, stream), (each[:2] for each in wanted))
        jobs = zip((entry for _, _, entry in wanted), waves, strict=True)
        # One long recording should keep all cores busy too.
        writes = parallel.thread_map(write_clip, jobs, ahead=1) if len(wanted) > 8 else map(write_clip, jobs)
        for _ in writes:
            pass
    return result


def _unmatched_pieces(alignment: SentenceAlignment, offset: float, seconds: float) -> Iterator[dict[str, Any]]:
    """The dropped pieces for the speech and the text that did not match."""

    def shorten(text: str) -> str:
        return text if len(text) <= 1000 else f"{text[:500]} [...] {text[-500:]}"

    for start, end, heard in alignment.unmatched_speech:
        yield {
            "start": round(offset + start, 2),
            "seconds": round(min(end, seconds) - start, 2),
            "reason": "unmatched-speech",
            "message": "no part of the text was found to match it. To keep it, write in the text what is said.",
        } | ({"heard": shorten(heard)} if heard else {})
    for start, _, text in alignment.unmatched_text:
        yield {
            "start": round(offset + start, 2),
            "seconds": 0,
            "reason": "unmatched-text",
            "message": "it was not found between two pauses as it is written. If it was said otherwise, correct it.",
            "text": shorten(text),
        }


def _loudness_gain(samples: Samples, settings: PrepareOptions) -> tuple[float, bool]:
    """The factor that brings a clip to its loudness, and whether its peak kept it from getting there."""
    peak = max(float(np.abs(samples).max()), 1e-9)
    if settings.loudness is None:
        return min(1, 1 / peak), False
    loudness = lufs.integrated_loudness(samples, settings.sample_rate)
    gain = 10 ** (min(settings.loudness - loudness, _MAX_GAIN_DB) / 20)
    return min(gain, _MAX_PEAK / peak), bool(gain > _MAX_PEAK / peak)
