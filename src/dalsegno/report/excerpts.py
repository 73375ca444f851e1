"""The part of a suspect clip that the check's page plays: where its fault is."""

from collections.abc import Collection

import numpy as np

from dalsegno.audio import decoding, encoding
from dalsegno.data import audio_stats
from dalsegno.data.clips import Clip
from dalsegno.errors import DataError
from dalsegno.report import pages

_RATE = 22050
_GAP_SECONDS = 0.3


def preview_audio(clip: Clip, kinds: Collection[str], seconds: float) -> dict[str, str] | None:
    """About `seconds` of a clip with these kinds of problem: its `address`, `outline` and `caption`."""
    try:
        spans = _choose_spans(clip, kinds, seconds)
        parts = [
            decoding.read_span(clip.path, round((clip.start + start) * _RATE), round((end - start) * _RATE) or 1, _RATE)
            for start, end in spans
        ]
    except DataError:
        return None
    gap = np.zeros(round(_GAP_SECONDS * _RATE), np.float32)
    samples = np.concatenate([parts[0], gap, parts[1]]) if len(parts) > 1 else parts[0]
    columns = [part.clip(-1, 1) for part in np.array_split(samples, min(len(samples), 200) or 1) if len(part)]
    outline = "".join(
        f"M{200 * x / len(columns):.0f} {20 - 20 * part.max() - 0.3:.1f}V{20 - 20 * part.min() + 0.3:.1f}"
        for x, part in enumerate(columns)
    )
    places = " and ".join(f"{start:.1f} to {end:.1f} s" for start, end in spans)
    return {
        "address": pages.data_uri(encoding.wav_bytes(samples, _RATE), "audio/wav"),
        "outline": outline,
        "caption": f"This plays {places}, of {clip.seconds:.1f} s." if clip.seconds > seconds else "",
    }


def _choose_spans(clip: Clip, kinds: Collection[str], seconds: float) -> list[tuple[float, float]]:
    """Unless the fault has a place of its own, both ends, where a clip is cut off or its text stops fitting."""
    length = clip.seconds
    if length <= seconds:
        return [(0, length)]
    if "clipped" in kinds:
        middle = _find_clipping(clip)
    elif "long-pause" in kinds:
        middle = _find_pause(clip)
    else:
        return [(0, seconds / 2), (length - seconds / 2, length)]
    start = min(max(middle - seconds / 2, 0), length - seconds)
    return [(start, start + seconds)]


def _find_clipping(clip: Clip) -> float:
    """The second in which the most samples are clipped."""
    most, place, position = 0, 0.0, 0.0
    with decoding.open_audio(clip.path) as stream:
        rate = stream.sample_rate
        for block in audio_stats.clip_blocks(clip, stream):
            for start in range(0, len(block), rate):
                if (count := audio_stats.count_clipped(part := block[start : start + rate])) > most:
                    most, place = count, position + len(part) / rate / 2
                position += len(part) / rate
    return place


def _find_pause(clip: Clip) -> float:
    """The middle of the longest pause."""
    stats, envelope = audio_stats.measure(clip, with_quality=False)
    sounding = np.flatnonzero(envelope > 10 ** (stats.level / 10) / 300)
    if len(sounding) < 2:
        return 0
    at = np.diff(sounding).argmax()
    return float(sounding[at : at + 2].mean()) * stats.seconds / len(envelope)
