"""Choosing the samples that fit in a report, and arranging them in rows that belong together."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from dalsegno.audio import decoding
from dalsegno.errors import DataError
from dalsegno.journal import pictures, reels, shelf
from dalsegno.report import pages

_MOST_STEPS = 24
_MOST_SECONDS = 30
_MOST_CHARACTERS = 2000
_TARGET = r"target|reference|ref|real|gt|original|truth"
_ROLE = rf"{_TARGET}|sample|audio|wave?|output|generated|fake|pred(?:iction)?"
_ROLE += r"|spec(?:trogram)?|mel|postnet|alignment|attention|text|motion"

Samples = Mapping[str, Mapping[int, dict[str, Any]]]


def gather(folder: Path, samples: Samples, best: int | None, room: int) -> tuple[list[dict[str, Any]], bool]:
    """A track for each name with its samples by step, in about `room` characters; and whether any were left out."""
    with_picture = {_row(name) for name, entries in samples.items() if _kind(entries) == "spectrogram"}
    tracks: dict[str, dict[str, Any]] = {
        name: {"name": name, "row": _row(name), "kind": _kind(entries), "target": _has(_TARGET, name), "samples": []}
        for name, entries in samples.items()
    }
    orders = {
        name: list(_by_interest(list(entries), best))[: 1 if tracks[name]["target"] else _MOST_STEPS]
        for name, entries in samples.items()
    }
    # Round by round, so that all names get the same steps. Only the first may be incomplete.
    for turn in range(_MOST_STEPS):
        made = []
        for name, steps in orders.items():
            if turn < len(steps) and room > 0:
                sample = _embedded(folder, samples[name][steps[turn]], draw=_row(name) not in with_picture)
                room -= sum(len(value) for value in sample.values() if isinstance(value, str))
                made += [(name, sample | {"step": steps[turn]})] if sample and (room > 0 or turn) else []
        if room <= 0 and turn:
            break
        for name, sample in made:
            tracks[name]["samples"].append(sample)
    shown: list[dict[str, Any]] = [track for track in tracks.values() if track["samples"]]
    for track in shown:
        track["samples"].sort(key=lambda sample: sample["step"])
    wanted = sum(1 if tracks[name]["target"] else len(entries) for name, entries in samples.items())
    return shown, sum(len(track["samples"]) for track in shown) < wanted


def _kind(entries: Mapping[int, dict[str, Any]]) -> str:
    return str(next(iter(entries.values())).get("type"))


def _has(words: str, name: str) -> bool:
    return re.search(rf"(?<![a-z])({words})(?![a-z])", name.lower()) is not None


def _row(name: str) -> str:
    """What is left of a name without the words for its role: `val/target_1` and `val/sample_1` are both `val 1`."""
    return " ".join(re.sub(rf"(?<![a-z])({_ROLE})(?![a-z])|[/_.-]", " ", name.lower()).split())


def _by_interest(steps: Sequence[int], best: int | None) -> Iterator[int]:
    """The last, the first, the best, and then always the one furthest from those before."""
    chosen = list(dict.fromkeys([steps[-1], steps[0], *(step for step in steps if step == best)]))
    yield from chosen
    for _ in range(min(len(steps), _MOST_STEPS) - len(chosen)):
        chosen.append(furthest := max(steps, key=lambda step: min(abs(step - other) for other in chosen)))
        yield furthest


def _embedded(folder: Path, entry: dict[str, Any], *, draw: bool) -> dict[str, Any]:
    """A sample for the page; nothing if its file has gone or is torn, as a live run's may be."""
    if entry.get("type") == "text":
        text = str(entry.get("text"))
        return {"text": text[:_MOST_CHARACTERS] + "…" * (len(text) > _MOST_CHARACTERS)}
    if not (path := shelf.file_of(folder, entry)):
        return {}
    try:
        if entry.get("type") == "motion" and (reel := reels.read(path)):
            return {"motion": reel, "caption": "held NaN" if "non_finite" in entry else None}
        if entry.get("type") != "audio":
            caption = "target, output, error" if entry.get("target") else None
            return {"picture": pages.data_uri(path.read_bytes(), "image/png"), "caption": caption}
        samples, rate = decoding.read(path, mono=False)
        stream, excerpt = io.BytesIO(), samples[: _MOST_SECONDS * rate]
        soundfile.write(stream, np.int16(excerpt * 32768), rate, format="FLAC")  # Lossless: it is there to be judged.
    except (OSError, DataError, soundfile.SoundFileError):
        return {}
    remarks = [f"first {_MOST_SECONDS} s"] * (len(excerpt) < len(samples)) + ["held NaN"] * ("non_finite" in entry)
    sample = {"audio": pages.data_uri(stream.getvalue(), "audio/flac"), "caption": ", ".join(remarks) or None}
    return sample | ({"picture": pages.data_uri(_picture(decoding.downmix(excerpt)), "image/png")} if draw else {})


def _picture(wave: decoding.Samples) -> bytes:
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(wave, 128), 256)[:: max(len(wave) // 500, 32)]
    decibels = 20 * np.log10(np.abs(np.fft.rfft(frames * np.hanning(256))).T / 64 + 1e-9)
    return pictures.spectrogram(np.round(decibels / 2) * 2, scale=(-90, -10))[0]
