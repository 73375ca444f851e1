"""What `check` finds in a data set of any kind, and the account of what training would keep."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from dalsegno import units
from dalsegno.data.audio_stats import AudioStatsCache
from dalsegno.data.clips import Clip, Problem, ScanResult

M = TypeVar("M")

_EDGES = (0, 0.5, 1, 2, 3, 5, 7, 10, 15, 20, 30, 60)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataChecker:
    """The steps by which `check` reads one kind of data.

    Attributes:
        scan: Lists the clips at a path, given the user's names for a list's columns.
        measure: Opens each clip, and gives its statistics or the reason why it cannot be used.
        add_problems: Adds what is wrong with the clips that could be opened to the report on that path.
    """

    scan: Callable[[Path, str | None], ScanResult]
    measure: Callable[[Sequence[Clip], AudioStatsCache], Iterable[Any]]
    add_problems: Callable[["CheckReport", Path], None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Requirements:
    """What a recipe or a config asks of clips. One outside its lengths is dropped."""

    name: str
    checker: DataChecker
    sample_rate: int | None = None
    min_seconds: float | None = None
    max_seconds: float | None = None
    text: bool = False
    check_clips: Callable[[Sequence[Clip]], Iterable[Problem]] | None = None


class CheckedClip(NamedTuple, Generic[M]):
    """A clip that can be read, with its `end` filled in. Its statistics have `seconds` and a `digest`."""

    clip: Clip
    stats: M


@dataclasses.dataclass
class CheckReport:
    """The result of `check`: the clips, their problems, and what training would keep.

    `dropped` has, for each reason, the length of every clip or row lost to it; 0 where that is unknown.
    `formats` counts the clips of each sample rate and number of channels, or of each frame rate and skeleton.
    `columns` are those that the user named for the list.
    """

    layout: str
    listed: list[Clip]
    items: list[CheckedClip[Any]]
    kept: list[CheckedClip[Any]]
    dropped: dict[str, list[float]]
    problems: list[Problem]
    notes: list[str]
    requirements: Requirements | None
    formats: dict[str, Counter[str]] = dataclasses.field(default_factory=dict)
    columns: str | None = None

    def drop(self, reason: str, items: Iterable[CheckedClip[Any]]) -> None:
        """Count more clips as dropped."""
        if gone := {id(item.clip): item.stats.seconds for item in items}:
            self.dropped.setdefault(reason, []).extend(gone.values())
            self.kept = [item for item in self.kept if id(item.clip) not in gone]

    def add(self, problems: Iterable[Problem]) -> None:
        """More problems. A clip with an error is dropped, and so is one that is too short."""
        unfit: dict[str, set[int]] = {}
        for problem in list(problems):
            self.problems.append(problem)
            if problem.severity == "error" or problem.kind == "too-short":
                unfit.setdefault(problem.kind, set()).add(id(problem.clip))
        for kind, marked in unfit.items():
            self.drop(kind, (item for item in self.kept if id(item.clip) in marked))

    def sort_problems(self) -> None:
        """Errors first, then by kind, list and line."""
        self.problems.sort(key=lambda problem: (problem.severity, problem.kind, str(problem.source), problem.line or 0))

    def format_account(self) -> str:
        """What is kept, and what is dropped and why."""
        reasons = "; ".join(f"{reason} {format_amount(lengths)}" for reason, lengths in self.dropped.items())
        return f"Kept {format_amount([item.stats.seconds for item in self.kept])}. Dropped: {reasons or 'nothing'}."

    def to_json(self, *, with_problems: bool = True) -> dict[str, Any]:
        """For `check --json`. The problems take much memory where there are a million."""
        seconds = [item.stats.seconds for item in self.items]
        counts = np.histogram(seconds, [*_EDGES, np.inf])[0].tolist()
        bins = [
            {"from": low, "to": high, "clips": n}
            for low, high, n in zip(_EDGES, [*_EDGES[1:], None], counts, strict=True)
        ]
        problems = self.problems if with_problems else []
        return {
            "layout": self.layout,
            "clips": len(self.listed),
            "seconds": round(sum(seconds), 3),
            "transcribed": sum(bool(clip.text) for clip in self.listed),
            "speakers": dict(Counter(clip.speaker for clip in self.listed if clip.speaker).most_common()),
            **{name: dict(counts.most_common()) for name, counts in self.formats.items()},
            "durations": bins,
            "kept": count_clips([item.stats.seconds for item in self.kept]),
            "dropped": {reason: count_clips(lengths) for reason, lengths in self.dropped.items()},
            "notes": self.notes,
            "problems": [
                {
                    "path": str(problem.path),
                    "kind": problem.kind,
                    "severity": problem.severity,
                    "message": f"{problem.cause[0].upper()}{problem.cause[1:]}. {problem.remedy}.",
                    "list": problem.source and str(problem.source),
                    "line": problem.line,
                }
                for problem in problems
            ],
        }


def count_clips(lengths: Sequence[float]) -> dict[str, Any]:
    """A count of clips with their time."""
    return {"clips": len(lengths), "seconds": round(sum(lengths), 3)}


def format_amount(lengths: Sequence[float]) -> str:
    """A count of clips with their time, in words."""
    count = format_count(len(lengths), "clip")
    return f"{count} ({units.format_duration(sum(lengths))})" if any(lengths) else count


def format_count(count: int, noun: str) -> str:
    """`1 clip`, `1,200 clips`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
