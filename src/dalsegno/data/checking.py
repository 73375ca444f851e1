"""Checking a data set of any kind: its problems, and what training would keep."""

import dataclasses
import math
import os
from pathlib import Path
from typing import Any

from dalsegno.data import audio_checks, mocap
from dalsegno.data.audio_stats import AudioStatsCache
from dalsegno.data.check_report import CheckedClip, CheckReport, Requirements
from dalsegno.data.clips import Problem, ScanResult
from dalsegno.data.lists import speaker_names


def check(
    data: Path,
    val_data: Path | None = None,
    *,
    columns: str | None = None,
    requirements: Requirements | None = None,
    cache: AudioStatsCache | None = None,
) -> CheckReport:
    """Read every clip once. The clips of `val_data` are the `val` split."""
    if requirements:
        checker = requirements.checker
    elif mocap.is_motion(data):
        checker = mocap.CHECKER
    else:
        checker = audio_checks.CHECKER
    scan = _mark_absent(checker.scan(data, columns))
    if val_data is not None:
        _add_held_out(scan, _mark_absent(checker.scan(val_data, columns)))

    unopened = {id(problem.clip) for problem in scan.problems}
    clips = [clip for clip in scan.clips if id(clip) not in unopened]
    problems, items = list(scan.problems), list[CheckedClip[Any]]()
    for clip, result in zip(clips, checker.measure(clips, cache or AudioStatsCache()), strict=True):
        if isinstance(result, Problem):
            problems.append(result)
        else:
            items.append(CheckedClip(dataclasses.replace(clip, end=clip.start + result.seconds), result))
    dropped: dict[str, list[float]] = {}
    for problem in problems:
        if problem.severity == "error":
            dropped.setdefault(problem.kind, []).append(0)

    report = CheckReport(scan.layout, scan.clips, items, items, dropped, problems, scan.notes, requirements)
    report.columns = columns
    checker.add_problems(report, data)
    if requirements:
        _drop_unsuitable(report, requirements, data)
    report.sort_problems()
    return report


def _mark_absent(scan: ScanResult) -> ScanResult:
    """Give the clips that a list lacks in bulk their problem, which is far cheaper than failing to open each."""
    remedies = {id(path): remedy for remedy, paths in scan.absent.items() for path in paths if not os.path.exists(path)}
    scan.problems += [
        Problem.for_clip(clip, "missing", "error", "there is no such file", remedies[id(clip.path)])
        for clip in scan.clips
        if id(clip.path) in remedies
    ]
    return scan


def _add_held_out(scan: ScanResult, held_out: ScanResult) -> None:
    marked = {id(clip): dataclasses.replace(clip, split="val") for clip in held_out.clips}
    scan.clips += marked.values()
    scan.problems += [dataclasses.replace(problem, clip=marked.get(id(problem.clip))) for problem in held_out.problems]
    scan.notes += held_out.notes
    scan.problems = [problem for problem in scan.problems if problem.kind != speaker_names.KIND]
    scan.problems += speaker_names.check_spelling(scan.clips)


def _drop_unsuitable(report: CheckReport, requirements: Requirements, data: Path) -> None:
    shortest, longest = requirements.min_seconds or 0, requirements.max_seconds or math.inf
    report.drop("too-short", (item for item in report.kept if item.stats.seconds < shortest))
    report.drop("too-long", (item for item in report.kept if item.stats.seconds > longest))
    if requirements.text:
        report.drop("missing-text", (item for item in report.kept if not item.clip.text))
    if requirements.check_clips:
        report.add(requirements.check_clips([item.clip for item in report.kept]))
    if {"val", "test"} < {clip.split for clip in report.listed}:
        report.drop("test split", (item for item in report.kept if item.clip.split == "test"))
    if report.items and not report.kept:
        cause = f"none of its clips suits {requirements.name}"
        report.problems.append(Problem(data, "nothing-kept", "error", cause, "See the other problems"))
