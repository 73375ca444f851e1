"""Adding what is heard to a check, and ranking the clips worst first."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dalsegno.data import audio_checks, checking, recognition
from dalsegno.data.audio_stats import AudioStats, AudioStatsCache
from dalsegno.data.check_report import CheckedClip, CheckReport, format_count
from dalsegno.data.clips import Clip, Problem
from dalsegno.data.listening import checks, speaker_outliers
from dalsegno.data.listening.cache import RecognitionResult, open_cache, stats_cache_path
from dalsegno.data.listening.run_recognizers import ListenOptions, recognize_clips
from dalsegno.data.listening.transcripts import WordDifference

# The problems that can be heard, by how much each harms a model that trains on the clip.
WEIGHTS = {
    "silent": 10,
    "no-speech": 10,
    "other-voice": 6,
    "wrong-text": 4,
    "cut-off": 3,
    "background": 3,
    "reverberation": 2,
    "hiss": 2,
    "hum": 2,
    "clipped": 2,
    "long-pause": 1,
}
_ERROR_WEIGHT = 100
_CHANGE_THE_VOICE = {"no-speech", "background", "reverberation", "hiss", "hum", "clipped"}
_MIN_SECONDS = 0.1


@dataclasses.dataclass(frozen=True)
class ClipFindings:
    """All that is known against one clip.

    Attributes:
        problems: Every error and warning that concerns it.
        severity: Higher is worse. It is 1 or more with an error or a problem that can be heard. Below 1, it is
            how near the clip's text came to a warning.
        heard: What the recogniser wrote, or `None` if none has heard the clip.
        differences: Where the text differs from that, mishearings included.
    """

    clip: Clip
    problems: list[Problem]
    severity: float
    heard: str | None
    differences: list[WordDifference]

    def to_json(self) -> dict[str, Any]:
        """For `check --listen --json`."""
        return {
            "path": str(self.clip.path),
            "line": self.clip.line,
            "start": self.clip.start,
            "score": self.severity,
            "kinds": [problem.kind for problem in self.problems],
            "text": self.clip.text,
            "heard": self.heard,
            "differences": [each._asdict() for each in self.differences],
        }


def read_findings(data: Path) -> list[ClipFindings]:
    """Every clip of a data set, worst first, without running a model.

    They have the problems of a plain check, and those that an earlier `check --listen` heard in the same audio.
    A text that was edited since is taken to be right. Audio is decoded only if it is new or has changed.
    """
    stats = AudioStatsCache(stats_cache_path(data))
    report = checking.check(data, cache=stats)
    with open_cache() as cache:
        stats.save(stats_cache_path(data))
        heard = []
        for item in _audible_items(report):
            if stored := cache.find(item):
                heard.append(checks.RecognizedClip(item.clip, _latest_for_text(stored, item.clip.text)))
    return _add_findings(report, heard)


def listen(report: CheckReport, options: ListenOptions) -> list[ClipFindings]:
    """Hear the clips of a check, add the warnings to it, and return every clip, worst first."""
    items = _audible_items(report)
    with open_cache() as cache:
        results = recognize_clips(items, options, cache)
    for model, count in Counter(each.model for each in results).items():
        report.notes.append(f"{model} heard {format_count(count, 'clip')}.")
    if count := len(report.items) - len(items):
        limits = f"silent, under {_MIN_SECONDS} s or over {recognition.MAX_SECONDS} s"
        report.notes.append(f"Not heard, being {limits}: {format_count(count, 'clip')}.")
    sizes = Counter(item.clip.speaker for item in items).values()
    if count := sum(size for size in sizes if size < speaker_outliers.MIN_CLIPS):
        reason = f"their speakers have fewer than {speaker_outliers.MIN_CLIPS} clips"
        report.notes.append(f"Voices are not compared in {format_count(count, 'clip')}, as {reason}.")
    return _add_findings(
        report, [checks.RecognizedClip(item.clip, each) for item, each in zip(items, results, strict=True)]
    )


def split_ranked(
    findings: Sequence[ClipFindings], problems: Sequence[Problem]
) -> tuple[list[ClipFindings], list[Problem]]:
    """For a view that shows each problem once: the clips to listen to with what can be heard in them, and the rest."""
    if not findings:
        return [], list(problems)
    audible = (dataclasses.replace(each, problems=[p for p in each.problems if p.kind in WEIGHTS]) for each in findings)
    ranked = [each for each in audible if each.problems]
    shown = {id(problem) for each in ranked for problem in each.problems}
    return ranked, [problem for problem in problems if id(problem) not in shown]


def _audible_items(report: CheckReport) -> list[CheckedClip[AudioStats]]:
    return [
        item
        for item in report.items
        if item.stats.loudest > audio_checks.SILENT_DB and _MIN_SECONDS <= item.stats.seconds <= recognition.MAX_SECONDS
    ]


def _latest_for_text(stored: Sequence[RecognitionResult], text: str | None) -> RecognitionResult:
    """Of the model that heard the audio last, the result with this text if there is one."""
    wanted = (stored[0].model, stored[0].language, text or "")
    return next((each for each in stored if (each.model, each.language, each.text) == wanted), stored[0])


def _add_findings(report: CheckReport, heard: Sequence[checks.RecognizedClip]) -> list[ClipFindings]:
    """A clip is not blamed twice: one without speech has no wrong words, and noise is not another voice."""
    problems: dict[int, list[Problem]] = defaultdict(list)
    for problem in report.problems:
        problems[id(problem.clip)].append(problem)

    def has(clip: Clip | None, kinds: set[str]) -> bool:
        return any(problem.kind in kinds for problem in problems[id(clip)])

    def add(problem: Problem) -> None:
        problems[id(problem.clip)].append(problem)
        report.problems.append(problem)

    for problem in checks.check_texts(heard, report.notes):
        if not has(problem.clip, {"no-speech"}):
            add(problem)
    for problem in checks.check_voices([item for item in heard if not has(item.clip, _CHANGE_THE_VOICE)]):
        add(problem)
    report.sort_problems()

    by_clip = {id(item.clip): item for item in heard}
    clips = {id(item.clip): item.clip for item in report.items}
    clips |= {id(each.clip): each.clip for each in report.problems if each.clip}
    findings = [_summarize(clip, problems[key], by_clip.get(key)) for key, clip in clips.items()]
    return sorted(findings, key=lambda each: -each.severity)


def _summarize(clip: Clip, problems: list[Problem], heard: checks.RecognizedClip | None) -> ClipFindings:
    weights = {each.kind: _ERROR_WEIGHT if each.severity == "error" else WEIGHTS.get(each.kind, 0) for each in problems}
    score = heard.text_score if heard else 0
    doubt = score / (score + 3)  # Below 1, however high the score.
    severity = sum(weights.values()) + doubt * (5 if "wrong-text" in weights else 1)
    return ClipFindings(
        clip,
        sorted(problems, key=lambda each: -weights[each.kind]),
        round(severity, 3),
        heard.result.heard if heard else None,
        heard.differences if heard else [],
    )
