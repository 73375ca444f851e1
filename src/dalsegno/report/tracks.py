"""Arranging samples in tracks and rows, and choosing those that fit in a report."""

import collections
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import xxhash

from dalsegno.report import pages, samples
from dalsegno.tools.logged_runs import LoggedRun

_MAX_STEPS = 24
_TARGET = r"target|reference|ref|real|gt|original|truth|base"
_ROLE = rf"{_TARGET}|sample|audio|wave?|output|gen(?:erated)?|fake|pred(?:iction)?"
_ROLE += r"|spec(?:trogram)?|mel|postnet|alignment|attention|text|motion"


class Track(NamedTuple):
    """The samples that a run has logged under one name.

    Attributes:
        row: Tracks with the same belong together.
        target: It is what the others should be like, and holds until the next is logged.
        draw: It is audio, and its row has no spectrogram.
    """

    name: str
    row: str
    kind: str
    target: bool
    draw: bool
    steps: list[int]

    def to_json(self) -> dict[str, Any]:
        """Without its steps."""
        return {"name": self.name, "row": self.row, "kind": self.kind, "target": self.target}


def list_tracks(run: LoggedRun) -> list[Track]:
    """The run's tracks."""
    kinds = {name: str(next(iter(entries.values())).get("type")) for name, entries in run.history.samples.items()}
    with_picture = {_row_name(name) for name, kind in kinds.items() if kind == "spectrogram"}
    tracks = []
    for name, kind in kinds.items():
        row, is_sentence = _row_name(name), name.count(" ") > 2  # Piper names a sample by its text.
        is_target = not is_sentence and re.search(rf"(?<![a-z])({_TARGET})(?![a-z])", name.lower()) is not None
        draw = kind == "audio" and row not in with_picture
        tracks.append(Track(name, row, kind, is_target, draw, sorted(run.history.samples[name])))
    return tracks


def embed_tracks(runs: Sequence[LoggedRun], budget: int) -> tuple[list[list[dict[str, Any]]], dict[str, Any], bool]:
    """Each run's tracks, the samples that those name, in about `budget` characters, and whether any were left out.

    All tracks get the same steps, so that they can be compared. Equal samples are there once.
    """
    tracks = [(index, track) for index, run in enumerate(runs) for track in list_tracks(run)]
    rows = {row: place for place, row in enumerate(dict.fromkeys(track.row for _, track in tracks))}
    tracks.sort(key=lambda pair: rows[pair[1].row])  # If the budget runs out, it does so for all runs at one row.
    chosen: list[dict[int, str]] = [{} for _ in tracks]
    contents: dict[str, Any] = {}
    bests = [score.step for run in runs if (score := run.find_score())]
    for turn, step in enumerate(_order_steps(tracks, bests)):
        new_contents, new_keys = {}, {}
        for place, (index, track) in enumerate(tracks):
            own = _find_own_step(track, step, is_needed=turn == 0)
            if own is None or own in chosen[place] or budget < 0:
                continue
            if sample := _embed_sample(runs[index], track, own):
                key = xxhash.xxh3_64_hexdigest(repr(sample).encode(errors="backslashreplace"))
                budget -= 0 if key in contents or key in new_contents else len(repr(sample))
                if budget >= 0:
                    new_contents[key], new_keys[place, own] = sample, key
        if budget < 0 and turn:  # Only the first step may be incomplete.
            break
        contents |= new_contents
        for (place, own), key in new_keys.items():
            chosen[place][own] = key
    by_run: list[list[dict[str, Any]]] = [[] for _ in runs]
    for (index, track), keys in zip(tracks, chosen, strict=True):
        if keys:
            by_run[index].append(track.to_json() | {"samples": sorted(keys.items())})
    return by_run, contents, sum(map(len, chosen)) < sum(len(track.steps) for _, track in tracks)


def _spread_steps(steps: Iterable[int], first: Sequence[int]) -> list[int]:
    """`first`, and then always that of `steps` which is furthest from those before."""
    chosen = list(dict.fromkeys(first))
    distances = {step: min((abs(step - each) for each in chosen), default=1) for step in steps}
    while len(chosen) < _MAX_STEPS and any(distances.values()):
        chosen.append(furthest := max(distances, key=distances.__getitem__))
        distances = {step: min(distance, abs(step - furthest)) for step, distance in distances.items()}
    return chosen[:_MAX_STEPS]


def _order_steps(tracks: Sequence[tuple[int, Track]], bests: Sequence[int]) -> list[int]:
    """The last that most runs share, each run's best and last, and then an even spread, of the shared ones first."""
    by_run = collections.defaultdict(set)
    for index, track in [pair for pair in tracks if not pair[1].target] or tracks:
        by_run[index].update(track.steps)
    counts = collections.Counter(step for steps in by_run.values() for step in steps)
    if not counts:
        return []
    most = max(counts.values())
    shared = sorted(step for step, count in counts.items() if count == most)
    if most > 1 and shared[-1] == min(counts) < max(counts):  # All that they share is the untrained model.
        shared = []
    first = [*shared[-1:], *(step for step in bests if step in counts), *map(max, by_run.values())]
    return _spread_steps(sorted(counts), _spread_steps(shared, first))


def _find_own_step(track: Track, step: int, *, is_needed: bool) -> int | None:
    if step in track.steps:
        return step
    if track.target:
        return max((each for each in track.steps if each < step), default=track.steps[0])
    return track.steps[-1] if is_needed else None


def _embed_sample(run: LoggedRun, track: Track, step: int) -> dict[str, Any]:
    sample = samples.load_sample(run, track.name, step, draw=track.draw)
    return {
        part: pages.data_uri(value, samples.MIME_TYPES[part]) if isinstance(value, bytes) else value
        for part, value in sample.items()
    }


def _row_name(name: str) -> str:
    """What is left of a name without the words for its role: `val/target_1` and `val/sample_1` are both `val 1`."""
    return " ".join(re.sub(rf"(?<![a-z])({_ROLE})(?![a-z])|[/_.-]", " ", name.lower()).split())
