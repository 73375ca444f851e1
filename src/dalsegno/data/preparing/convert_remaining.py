"""Converting the recordings that no earlier `prepare` has finished."""

import functools
import hashlib
import os
import re
import threading
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from dalsegno import files, parallel, progress
from dalsegno.data import audio_stats
from dalsegno.data.aligning.transcript import Transcript
from dalsegno.data.clips import Clip
from dalsegno.data.preparing import conversion, orphans
from dalsegno.data.preparing.long_recordings import NO_RECOGNIZER, Aligner
from dalsegno.data.preparing.manifests import AUDIO, REMOVED, JsonRow
from dalsegno.data.preparing.output_dir import OutputDir, WrittenClip


class Converter:
    """The converter of a source's recordings into an output folder, which records each as it is finished."""

    def __init__(self, output: OutputDir, out: Path, settings: conversion.PrepareOptions, aligner: Aligner) -> None:
        self._output, self._out, self._settings, self._aligner = output, out, settings, aligner
        self._cancelled = threading.Event()
        self._last_key_of_stem = {
            key.partition("|")[0]: key
            for key, result in output.done.items()
            if isinstance(result, dict) and _has_clips(result)
        }
        self._written_by_stem: dict[str, dict[str, WrittenClip]] = defaultdict(dict)
        for name, written in output.written_clips().items():
            self._written_by_stem[re.sub(r"(-\d{4,11})?\.wav$", "", name)][name] = written

    def convert_all(self, clips: Sequence[Clip], names: Sequence[str]) -> list[JsonRow]:
        """Each recording's result, as `conversion.convert_recording` gives it. `names` are their stable names."""
        stems = _output_stems(clips, names)
        # Whether there is text decides whether a recording may be sliced.
        keys = [f"{stem}|{audio_stats.cache_key(c)}|{bool(c.text)}" for c, stem in zip(clips, stems, strict=True)]

        def convert(index: int) -> JsonRow:
            claim = functools.partial(self._claim_stem, stems[index])
            return conversion.convert_recording(clips[index], claim, self._out, self._settings, self._cancelled)

        pending = [index for index, key in enumerate(keys) if not self._finished_result(key)]
        pending.sort(key=lambda index: str(clips[index].path))
        with closing(parallel.thread_map(convert, pending)) as converted:
            try:
                for index, result in zip(
                    pending, progress.track_progress(converted, len(pending), "Preparing"), strict=True
                ):
                    self._output.record(keys[index], result)
            except BaseException:
                self._cancelled.set()
                raise
        results = [self._output.done[key] for key in keys]
        # One at a time, since a recogniser uses all cores by itself.
        too_long = [index for index, result in enumerate(results) if result["pieces"][0].get("reason") == "too-long"]
        for index in too_long:
            results[index] = self._align(clips[index], stems[index], keys[index], results[index])
        return results

    def _align(self, clip: Clip, stem: str, key: str, uncut: JsonRow) -> JsonRow:
        """The result of cutting a recording into its sentences, or else `uncut` with the reason."""
        long_text = self._aligner.read_text(clip)
        key = f"{key}|{long_text.digest}"
        earlier = self._finished_result(key)
        if earlier and self._aligner.still_applies(
            long_text, earlier["alignment"]["model"], earlier["alignment"]["language"]
        ):
            return earlier
        model = self._aligner.load(long_text)
        if isinstance(model, str) and not long_text.cues:
            message = f"it is longer than --max-seconds, and was not aligned with its text. {model}"
            note = f"Recordings with a text that are longer than --max-seconds were not aligned. {model}"
            return uncut | {"pieces": [uncut["pieces"][0] | {"message": message}], "note": note}
        if isinstance(model, str) and earlier:
            return earlier
        settings, claim = self._settings, functools.partial(self._claim_stem, stem)
        align = functools.partial(
            self._aligner.align, clip, long_text, max_seconds=settings.max_seconds, trim=settings.trim
        )
        result = conversion.convert_recording(clip, claim, self._out, settings, self._cancelled, align)
        result["alignment"] = {
            "model": NO_RECOGNIZER if isinstance(model, str) else model.name,
            "language": self._aligner.language_of(long_text),
            "words": len(Transcript(long_text.text).words),
            "matched_words": sum(len(Transcript(each["text"]).words) for each in result["pieces"] if "path" in each),
        }
        if isinstance(model, str):
            result["note"] = (
                f"Subtitles were cut by their times, and their words were not checked by a recognizer. {model}"
            )
        self._output.record(key, result)
        return result

    def _finished_result(self, key: str) -> JsonRow | None:
        """What an earlier run recorded, if its clips have not been changed or written over since."""
        result: JsonRow | None = self._output.done.get(key)
        if not result or not result["digest"]:
            return None
        if _has_clips(result) and self._last_key_of_stem.get(key.partition("|")[0]) != key:
            return None
        return result if self._output.are_intact(result["pieces"]) else None

    def _claim_stem(self, stem: str, digest: str) -> str:
        """Another recording of the same name keeps its clips, and a clip that was edited here is set aside."""
        if any(written.source_digest != digest for written in self._written_by_stem.get(stem, {}).values()):
            stem = f"{stem}-{digest[:12]}"
        for name, written in self._written_by_stem.get(stem, {}).items():
            path = self._out / name
            if os.path.isfile(path) and path.stat().st_size not in (0, written.size):
                orphans.move_to_removed(self._out, name)
                warnings.warn(
                    f"{path} was changed, and is made again. Yours is in {self._out / REMOVED}.", stacklevel=1
                )
        return stem


def _has_clips(result: JsonRow) -> bool:
    return any("path" in piece for piece in result["pieces"])


def _output_stems(clips: Sequence[Clip], names: Sequence[str]) -> list[str]:
    """The path, without a suffix, of each recording's clips. It depends on nothing but that recording's name."""
    stems, seen = [], Counter[str]()
    for clip, name in zip(clips, names, strict=True):
        unique = f"{name}{clip.path.suffix}|{clip.end}"
        seen[unique] += 1
        name_hash = hashlib.sha256(ascii((unique, seen[unique])).encode()).hexdigest()[:12]
        folder = files.safe_name(clip.speaker) if clip.speaker else "all"
        stems.append(f"{AUDIO}/{folder}/{files.safe_name(clip.path.stem)[:40]}-{name_hash}")
    return stems
