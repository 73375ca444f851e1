"""Judging a data set: every problem at once, and what training would keep."""

import dataclasses
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dalsegno import durations
from dalsegno.audio.decoding import AudioFault
from dalsegno.data import captures, reading
from dalsegno.data.clips import Clip, Listing, Problem
from dalsegno.data.findings import Findings, Item, Needs
from dalsegno.data.measuring import Measure, Measures

SILENT_DB = -70.0
_SHORT_SECONDS, _LONG_SECONDS = 0.1, 30.0
_CLIPPED_SHARE = 0.001
_OFFSET = 0.02
_LEVEL_DB = 12.0
_LETTERS_A_SECOND = 11.0


def check(
    data: Path,
    val_data: Path | None = None,
    *,
    columns: str | None = None,
    needs: Needs | None = None,
    measures: Measures | None = None,
) -> Findings:
    """Read every clip once. The clips of `val_data` are the `val` split."""
    is_motion = needs.motion if needs else captures.is_motion(data)
    survey = captures.survey if is_motion else reading.survey
    listing = survey(data, columns)
    if val_data is not None:
        _add_held_out(listing, survey(val_data, columns))
    unopened = {id(problem.clip) for problem in listing.problems}
    clips = [clip for clip in listing.clips if id(clip) not in unopened]
    problems, items = list(listing.problems), list[Item[Any]]()
    for clip, result in zip(
        clips, captures.of(clips) if is_motion else (measures or Measures()).of(clips), strict=True
    ):
        if isinstance(result, AudioFault):
            problems.append(Problem.of(clip, result.kind, "error", result.cause, result.remedy))
        elif isinstance(result, Problem):
            problems.append(result)
        else:
            items.append(Item(dataclasses.replace(clip, end=clip.start + result.seconds), result))
    dropped: dict[str, list[float]] = {}
    for problem in problems:
        if problem.severity == "error":
            dropped.setdefault(problem.kind, []).append(0)
    findings = Findings(listing.layout, listing.clips, items, items, dropped, problems, listing.notes, needs)
    if is_motion:
        captures.judge(findings)
    else:
        _judge_audio(findings, data)
    if needs:
        findings.drop("too-short", (item for item in findings.kept if item.measure.seconds < (needs.min_seconds or 0)))
        findings.drop(
            "too-long", (item for item in findings.kept if item.measure.seconds > (needs.max_seconds or np.inf))
        )
        findings.drop("missing-text", (item for item in findings.kept if needs.text and not item.clip.text))
        findings.add(needs.audit([item.clip for item in findings.kept]))
        if {"val", "test"} < {clip.split for clip in findings.listed}:
            findings.drop("test split", (item for item in findings.kept if item.clip.split == "test"))
        if items and not findings.kept:
            cause = f"none of its clips suits {needs.name}"
            findings.problems.append(Problem(data, "nothing-kept", "error", cause, "See the other problems"))
    findings.problems.sort(key=lambda problem: (problem.severity, problem.kind, str(problem.source), problem.line or 0))
    return findings


def _add_held_out(listing: Listing, held_out: Listing) -> None:
    marked = {id(clip): dataclasses.replace(clip, split="val") for clip in held_out.clips}
    listing.clips += marked.values()
    listing.problems += [
        dataclasses.replace(problem, clip=marked.get(id(problem.clip))) for problem in held_out.problems
    ]
    listing.notes += held_out.notes


def _judge_audio(findings: Findings, data: Path) -> None:
    items, needs = findings.items, findings.needs
    findings.formats = {
        "sample_rates": Counter(str(item.measure.sample_rate) for item in items),
        "channels": Counter(str(item.measure.channels) for item in items),
    }
    if items:
        audible = [item for item in items if item.measure.loudest > SILENT_DB]
        findings.problems += [problem for item in items for problem in _of_one(item, needs)]
        findings.problems += [
            *_formats(items, data, needs),
            *_levels(audible),
            *_duplicates(audible),
            *_texts(items, needs),
        ]


def _warning(item: Item[Measure], kind: str, cause: str, remedy: str) -> Problem:
    return Problem.of(item.clip, kind, "warning", cause, remedy)


def _of_one(item: Item[Measure], needs: Needs | None) -> Iterator[Problem]:
    measure = item.measure
    if measure.cancels:
        yield _warning(item, "channels", "its channels are opposite, and cancel when mixed down", "Keep one channel")
    elif measure.loudest <= SILENT_DB:
        yield _warning(item, "silent", f"nothing in it is louder than {SILENT_DB:g} dB", "Remove it")
    if measure.clipped > _CLIPPED_SHARE:
        cause = f"{measure.clipped:.1%} of its samples are stuck at full scale, or beyond it"
        yield _warning(item, "clipped", cause, "Record or export it at a lower level, or remove it")
    if abs(measure.offset) > _OFFSET and measure.seconds >= _SHORT_SECONDS:
        yield _warning(item, "dc-offset", f"its mean is {measure.offset:+.3f}", "dalsegno prepare removes the offset")
    if measure.band_rate and measure.loudest > SILENT_DB:
        cause = f"it is at {measure.sample_rate:,} Hz, but fills only the band of {measure.band_rate:,} Hz"
        yield _warning(item, "upsampled", cause, "Find the original, or train at the lower rate")
    length = (
        f"it lasts {measure.seconds:.3g} s" if measure.seconds < 100 else f"it lasts {durations.words(measure.seconds)}"
    )
    if needs and measure.seconds < (needs.min_seconds or 0):
        yield _warning(
            item, "too-short", f"{length}, and is dropped", f"Lower min_seconds from {needs.min_seconds:g} to keep it"
        )
    elif measure.seconds < _SHORT_SECONDS:
        yield _warning(
            item, "too-short", f"{length} ({measure.frames:,} samples)", "Check how it was cut, or remove it"
        )
    if needs and measure.seconds > (needs.max_seconds or np.inf):
        remedy = f"Slice it with dalsegno prepare, or raise max_seconds from {needs.max_seconds:g}"
        yield _warning(item, "too-long", f"{length}, and is dropped", remedy)
    elif measure.seconds > _LONG_SECONDS:
        yield _warning(item, "too-long", length, "Slice it with dalsegno prepare, unless the model trains on crops")


def _formats(items: list[Item[Measure]], data: Path, needs: Needs | None) -> Iterator[Problem]:
    """What most clips share is told once, and each clip that differs by itself."""
    rates, layouts = (
        Counter(item.measure.sample_rate for item in items),
        Counter(item.measure.channels for item in items),
    )
    wanted = needs.sample_rate if needs else None
    rate = max(rates, key=lambda each: (rates[each], each == wanted, each))
    channels = max(layouts, key=lambda each: (layouts[each], -each))
    if needs and wanted and rate != wanted:
        effect = "so the top of its band would be empty" if rate < wanted else "so they are resampled as they are read"
        cause = f"most clips are at {rate:,} Hz and {needs.name} at {wanted:,} Hz, {effect}"
        yield Problem(
            data, "sample-rate", "warning", cause, "Set the config's sample rate, or resample with dalsegno prepare"
        )
    for item in items:
        if item.measure.sample_rate not in (rate, wanted):
            cause = f"it is at {item.measure.sample_rate:,} Hz, and most clips at {rate:,} Hz"
            yield _warning(item, "sample-rate", cause, "dalsegno resamples it; for other code, use dalsegno prepare")
        if item.measure.channels != channels:
            cause = (
                f"it has {item.measure.channels} channel{'s' * (item.measure.channels > 1)}, and most clips {channels}"
            )
            yield _warning(item, "channels", cause, "dalsegno mixes it down; for other code, use dalsegno prepare")


def _levels(items: list[Item[Measure]]) -> Iterator[Problem]:
    """Against the speaker's own clips, and only far outside their spread."""
    by_speaker = defaultdict(list)
    for item in items:
        by_speaker[item.clip.speaker].append(item)
    few = [item for group in by_speaker.values() if len(group) < 5 for item in group]
    for group, peers in [(group, group) for group in by_speaker.values() if len(group) >= 5] + [(few, items)]:
        if len(peers) >= 5:
            low, usual, high = np.quantile([item.measure.level for item in peers], [0.25, 0.5, 0.75])
            for item in group:
                gap = item.measure.level - usual
                if abs(gap) > _LEVEL_DB and not low - 2 * (high - low) <= item.measure.level <= high + 2 * (high - low):
                    cause = f"it is {abs(gap):.0f} dB {'louder' if gap > 0 else 'quieter'} than most"
                    yield _warning(item, "loudness", cause, "dalsegno prepare evens out loudness")


def _duplicates(items: list[Item[Measure]]) -> Iterator[Problem]:
    firsts: dict[str, Clip] = {}
    for item in items:
        first = firsts.setdefault(item.measure.digest, item.clip)
        if first is not item.clip:
            other = (
                f"line {first.line}"
                if first.path == item.clip.path and first.source == item.clip.source
                else first.path
            )
            cause = f"it has the same audio as {other}"
            if (splits := [clip.split or "train" for clip in (item.clip, first)])[0] != splits[1]:
                cause += f", across the {splits[0]} and {splits[1]} splits, which would flatter held-out figures"
            yield _warning(item, "duplicate", cause, "Remove one of the two")


def _texts(items: list[Item[Measure]], needs: Needs | None) -> Iterator[Problem]:
    told = [(item, _letters(item.clip.text)) for item in items if item.clip.text]
    if told or (needs and needs.text):
        remedy = "Add one, or use dalsegno prepare --transcribe"
        yield from (
            _warning(item, "missing-text", "it has no transcript", remedy) for item in items if not item.clip.text
        )
    pace = (
        statistics.median(count / item.measure.seconds for item, count in told)
        if len(told) >= 10
        else _LETTERS_A_SECOND
    )
    for item, count in told:
        expected, seconds = count / min(max(pace, 3), 20), item.measure.seconds
        if not expected / 2.5 - 0.3 <= seconds <= 2.5 * expected + 1.5:
            cause = f"its text would take about {expected:.1f} s to say, and it lasts {seconds:.1f} s"
            yield _warning(item, "text-length", cause, "Check that the text is this clip's, and whole")


def _letters(text: str) -> int:
    """Roughly how much there is to say. A Chinese, Japanese or Korean character is a syllable, and a digit a word."""
    syllables = len(re.findall(r"[\u3040-\u9fff\uac00-\ud7af]", text))
    digits = len(re.findall(r"(?<![a-z])\d", text))  # Not pinyin's tones.
    return len(re.findall(r"[^\W\d_]", text)) + 2 * syllables + 4 * digits
