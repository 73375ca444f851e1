"""A logged sample in the form that the page shows."""

import io
from typing import Any

import numpy as np
import soundfile

from dalsegno.audio import decoding
from dalsegno.journal import motion_preview, png
from dalsegno.tools.logged_runs import LoggedRun

MIME_TYPES = {"audio": "audio/flac", "picture": "image/png"}
_MAX_SECONDS = 30
_MAX_CHARACTERS = 2000


def load_sample(run: LoggedRun, name: str, step: int, *, draw: bool) -> dict[str, Any]:
    """A sample's parts, those of `MIME_TYPES` as bytes. Nothing, if its file has gone or is torn.

    With `draw`, audio comes with its spectrogram.
    """
    entry = run.history.samples.get(name, {}).get(step, {})
    if isinstance(cells := entry.get("cells"), list) and all(isinstance(row, list) for row in cells):
        return {"cells": [[str(cell)[:_MAX_CHARACTERS] for cell in row] for row in cells]}
    if entry.get("type") == "text":
        text = str(entry.get("text"))
        return {"text": text if len(text) <= _MAX_CHARACTERS else text[:_MAX_CHARACTERS] + "…"}
    if not entry or not (data := run.reader.read_media(entry)):
        return {}
    remarks = ["held NaN"] if "non_finite" in entry and "counts" not in entry else []
    if entry.get("type") == "motion" and (frames_json := motion_preview.read(data)):
        return {"motion": frames_json, "remarks": remarks}
    if entry.get("type") != "audio":
        return {"picture": data, "remarks": ["target, output, error"] if entry.get("target") else []}
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            rate, length = file.samplerate, file.frames
            excerpt = np.nan_to_num(file.read(_MAX_SECONDS * rate, dtype="float32", always_2d=True))
        pcm = np.int16((excerpt * 32768).clip(-32768, 32767))
        soundfile.write(stream := io.BytesIO(), pcm, rate, format="FLAC")  # Lossless: it is there to be judged.
    except soundfile.SoundFileError:
        return {}
    if len(excerpt) < length:
        remarks.insert(0, f"first {_MAX_SECONDS} s")
    picture = {"picture": _spectrogram_png(decoding.downmix(excerpt))} if draw else {}
    return {"audio": stream.getvalue(), "remarks": remarks} | picture


def _spectrogram_png(wave: decoding.Samples) -> bytes:
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(wave, 128), 256)[:: max(len(wave) // 500, 32)]
    decibels = 20 * np.log10(np.abs(np.fft.rfft(frames * np.hanning(256))).T / 64 + 1e-9)
    data, _ = png.spectrogram(np.round(decibels / 2) * 2, scale=(-90, -10))
    return data
