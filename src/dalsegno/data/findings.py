"""What `check` finds in a data set of any kind, and the account of what training would keep."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from dalsegno import durations
from dalsegno.data.clips import Clip, Problem

M = TypeVar("M")

_EDGES = (0, 0.5, 1, 2, 3, 5, 7, 10, 15, 20, 30, 60)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Needs:
    """What a recipe or config asks of clips. One outside its lengths is dropped. `motion` asks for BVH files."""

    name: str
    sample_rate: int | None = None
    min_seconds: float | None = None
    max_seconds: float | None = None
    text: bool = False
    motion: bool = False
    audit: Callable[[Sequence[Clip]], Iterable[Problem]] = lambda clips: ()


class Item(NamedTuple, Generic[M]):
    """A clip that can be read, with its `end` filled in. Every measure has `seconds` and a `digest`."""

    clip: Clip
    measure: M


@dataclasses.dataclass
class Findings:
    """`dropped` has, for each reason, the length of every clip or row lost to it; 0 where that is unknown.

    `formats` counts the clips of each sample rate and number of channels, or of each frame rate and skeleton.
    """

    layout: str
    listed: list[Clip]
    items: list[Item[Any]]
    kept: list[Item[Any]]
    dropped: dict[str, list[float]]
    problems: list[Problem]
    notes: list[str]
    needs: Needs | None
    formats: dict[str, Counter[str]] = dataclasses.field(default_factory=dict)

    def drop(self, reason: str, items: Iterable[Item[Any]]) -> None:
        """Count more clips as dropped."""
        if gone := {id(item.clip): item.measure.seconds for item in items}:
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

    def account(self) -> str:
        """What is kept, and what is dropped and why."""
        reasons = "; ".join(f"{reason} {amount(lengths)}" for reason, lengths in self.dropped.items())
        return f"Kept {amount([item.measure.seconds for item in self.kept])}. Dropped: {reasons or 'nothing'}."

    def to_json(self) -> dict[str, Any]:
        """For `check --json`."""
        seconds = [item.measure.seconds for item in self.items]
        counts = np.histogram(seconds, [*_EDGES, np.inf])[0].tolist()
        bins = [
            {"from": low, "to": high, "clips": n}
            for low, high, n in zip(_EDGES, [*_EDGES[1:], None], counts, strict=True)
        ]
        return {
            "layout": self.layout,
            "clips": len(self.listed),
            "seconds": round(sum(seconds), 3),
            "transcribed": sum(bool(clip.text) for clip in self.listed),
            "speakers": dict(Counter(clip.speaker for clip in self.listed if clip.speaker).most_common()),
            **{name: dict(counts.most_common()) for name, counts in self.formats.items()},
            "durations": bins,
            "kept": totals([item.measure.seconds for item in self.kept]),
            "dropped": {reason: totals(lengths) for reason, lengths in self.dropped.items()},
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
                for problem in self.problems
            ],
        }


def totals(lengths: Sequence[float]) -> dict[str, Any]:
    """A count of clips with their time."""
    return {"clips": len(lengths), "seconds": round(sum(lengths), 3)}


def amount(lengths: Sequence[float]) -> str:
    """The same in words."""
    return f"{len(lengths):,} clip{'s' * (len(lengths) != 1)}" + (
        f" ({durations.words(sum(lengths))})" if any(lengths) else ""
    )
