"""What can be wrong with recordings: each clip by itself, and against the rest of its corpus."""

import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dalsegno import units
from dalsegno.audio.decoding import AudioFileError
from dalsegno.data import prepare_checks, reading, signal_checks
from dalsegno.data.audio_stats import AudioStats, AudioStatsCache
from dalsegno.data.check_report import CheckedClip, CheckReport, DataChecker, Requirements, format_count
from dalsegno.data.clips import Clip, Problem
from dalsegno.data.quartiles import Quartiles, group_with_peers

SILENT_DB = -70.0
_SHORT_SECONDS, _LONG_SECONDS = 0.1, 30.0
CLIPPED_SHARE = 0.001
_OFFSET = 0.02
_LEVEL_DB = 12.0
_LETTERS_A_SECOND = 11.0


def measure_clips(clips: Sequence[Clip], cache: AudioStatsCache) -> Iterator[AudioStats | Problem]:
    """Each clip's statistics, or why it cannot be decoded."""
    for clip, result in zip(clips, cache.measure_all(clips), strict=True):
        if isinstance(result, AudioFileError):
            yield Problem.for_clip(clip, result.kind, "error", result.cause, result.remedy)
        else:
            yield result


def add_problems(report: CheckReport, data: Path) -> None:
    """Add the problems of each clip, and of each against the rest."""
    items, requirements = report.items, report.requirements
    report.formats = {
        "sample_rates": Counter(str(item.stats.sample_rate) for item in items),
        "channels": Counter(str(item.stats.channels) for item in items),
    }
    if items:
        audible = [item for item in items if item.stats.loudest > SILENT_DB]
        report.problems += [problem for item in items for problem in _check_clip(item, report, data)]
        report.problems += [
            *_check_formats(items, data, requirements),
            *_check_levels(audible),
            *signal_checks.check_signals(audible),
            *_check_duplicates(audible),
            *_check_texts(items, requirements),
            *prepare_checks.check_sources([item for item in items if item.stats.clipped <= CLIPPED_SHARE]),
        ]
        report.notes += signal_checks.describe_shared_faults(audible)


def _warning(item: CheckedClip[AudioStats], kind: str, cause: str, remedy: str) -> Problem:
    return Problem.for_clip(item.clip, kind, "warning", cause, remedy)


def _check_clip(item: CheckedClip[AudioStats], report: CheckReport, data: Path) -> Iterator[Problem]:
    stats, requirements = item.stats, report.requirements
    if stats.cancels:
        yield _warning(item, "channels", "its channels are opposite, and cancel when mixed down", "Keep one channel")
    elif stats.loudest <= SILENT_DB:
        yield _warning(item, "silent", f"nothing in it is louder than {SILENT_DB:g} dB", "Remove it")
    if stats.clipped > CLIPPED_SHARE:
        cause = f"{stats.clipped:.1%} of its samples are stuck at its peak, or beyond full scale"
        yield _warning(item, "clipped", cause, "Record or export it at a lower level, or remove it")
    if abs(stats.offset) > _OFFSET and stats.seconds >= _SHORT_SECONDS:
        yield _warning(item, "dc-offset", f"its mean is {stats.offset:+.3f}", "dalsegno prepare removes the offset")
    if stats.band_rate and stats.loudest > SILENT_DB:
        cause = f"it is at {stats.sample_rate:,} Hz, but fills only the band of {stats.band_rate:,} Hz"
        yield _warning(item, "upsampled", cause, "Find the original, or train at the lower rate")
    length = (
        f"it lasts {stats.seconds:.3g} s" if stats.seconds < 100 else f"it lasts {units.format_duration(stats.seconds)}"
    )
    if requirements and stats.seconds < (requirements.min_seconds or 0):
        yield _warning(
            item,
            "too-short",
            f"{length}, and is dropped",
            f"Lower min_seconds from {requirements.min_seconds:g} to keep it",
        )
    elif stats.seconds < _SHORT_SECONDS:
        yield _warning(item, "too-short", f"{length} ({stats.frames:,} samples)", "Check how it was cut, or remove it")
    if requirements and stats.seconds > (requirements.max_seconds or np.inf):
        remedy = prepare_checks.slicing_remedy(item.clip, report, data)
        remedy += f", or raise max_seconds from {requirements.max_seconds:g}"
        yield _warning(item, "too-long", f"{length}, and is dropped", remedy)
    elif stats.seconds > _LONG_SECONDS:
        remedy = prepare_checks.slicing_remedy(item.clip, report, data)
        yield _warning(item, "too-long", length, f"{remedy}, unless the model trains on crops")


def _check_formats(
    items: list[CheckedClip[AudioStats]], data: Path, requirements: Requirements | None
) -> Iterator[Problem]:
    """What most clips share is transcribed once, and each clip that differs by itself."""
    rates, layouts = (
        Counter(item.stats.sample_rate for item in items),
        Counter(item.stats.channels for item in items),
    )
    wanted = requirements.sample_rate if requirements else None
    rate = max(rates, key=lambda each: (rates[each], each == wanted, each))
    channels = max(layouts, key=lambda each: (layouts[each], -each))
    if requirements and wanted and rate != wanted:
        effect = "so the top of its band would be empty" if rate < wanted else "so they are resampled as they are read"
        cause = f"most clips are at {rate:,} Hz and {requirements.name} at {wanted:,} Hz, {effect}"
        remedy = (
            "Training works as it is. A new model can take the clips' rate from its config, "
            "but a published one must keep its own"
        )
        yield Problem(data, "sample-rate", "warning", cause, remedy)
    for item in items:
        if item.stats.sample_rate not in (rate, wanted):
            cause = f"it is at {item.stats.sample_rate:,} Hz, and most clips at {rate:,} Hz"
            yield _warning(item, "sample-rate", cause, "dalsegno resamples it; for other code, use dalsegno prepare")
        if item.stats.channels != channels:
            cause = f"it has {format_count(item.stats.channels, 'channel')}, and most clips {channels}"
            yield _warning(item, "channels", cause, "dalsegno mixes it down; for other code, use dalsegno prepare")


def _check_levels(items: list[CheckedClip[AudioStats]]) -> Iterator[Problem]:
    """Against the speaker's own clips, and only far outside their spread."""
    for group, peers in group_with_peers(items):
        norm = Quartiles.of([item.stats.level for item in peers])
        for item in group:
            if not norm.lower_limit(_LEVEL_DB) <= item.stats.level <= norm.upper_limit(_LEVEL_DB):
                gap = item.stats.level - norm.median
                cause = f"it is {abs(gap):.0f} dB {'louder' if gap > 0 else 'quieter'} than most"
                yield _warning(item, "loudness", cause, "dalsegno prepare evens out loudness")


def _check_duplicates(items: list[CheckedClip[AudioStats]]) -> Iterator[Problem]:
    firsts: dict[str, Clip] = {}
    for item in items:
        first = firsts.setdefault(item.stats.digest, item.clip)
        if first is not item.clip:
            other = (
                f"line {first.line}"
                if first.path == item.clip.path and first.source == item.clip.source
                else first.path
            )
            cause = f"it has the same audio as {other}"
            split, first_split = item.clip.split or "train", first.split or "train"
            if split != first_split:
                cause += f", across the {split} and {first_split} splits, which would flatter held-out figures"
            yield _warning(item, "duplicate", cause, "Remove one of the two")


def _check_texts(items: list[CheckedClip[AudioStats]], requirements: Requirements | None) -> Iterator[Problem]:
    transcribed = [(item, _count_letters(item.clip.text)) for item in items if item.clip.text]
    if transcribed or (requirements and requirements.text):
        remedy = "Add one, or use dalsegno prepare --transcribe"
        yield from (
            _warning(item, "missing-text", "it has no transcript", remedy) for item in items if not item.clip.text
        )
    letter_rate = (
        statistics.median(count / item.stats.seconds for item, count in transcribed)
        if len(transcribed) >= 10
        else _LETTERS_A_SECOND
    )
    for item, count in transcribed:
        expected, seconds = count / min(max(letter_rate, 3), 20), item.stats.seconds
        if not expected / 2.5 - 0.3 <= seconds <= 2.5 * expected + 1.5:
            cause = f"its text would take about {expected:.1f} s to say, and it lasts {seconds:.1f} s"
            yield _warning(item, "text-length", cause, "Check that the text is this clip's, and whole")


def _count_letters(text: str) -> int:
    """Roughly how much there is to say. A Chinese, Japanese or Korean character is a syllable, and a digit a word."""
    syllables = len(re.findall(r"[\u3040-\u9fff\uac00-\ud7af]", text))
    digits = len(re.findall(r"(?<![a-z])\d", text))  # Not pinyin's tones.
    return len(re.findall(r"[^\W\d_]", text)) + 2 * syllables + 4 * digits


CHECKER = DataChecker(scan=reading.scan_dataset, measure=measure_clips, add_problems=add_problems)
