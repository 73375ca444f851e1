"""What a run's numbers say, in plain words and with the evidence. Verdicts only advise."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from dalsegno.journal.series import Floats, Series

_LEAST_POINTS = 5
_GAIN = 0.01
_RISE = 0.05
_WAITING = 0.25
_FOCUS, _MONOTONICITY = 0.4, 0.7
_CODEBOOK_USE = 0.3


class Verdict(NamedTuple):
    """`kind` is for programs, and `text` for people."""

    kind: str
    tone: Literal["good", "neutral", "warning"]
    text: str
    evidence: str


def judge(series: Mapping[str, Series], best: Mapping[str, Any] | None) -> list[Verdict]:
    """`best` is the run's rule for its best checkpoint, which names the value that matters most."""
    known = {name: each for name, each in series.items() if len(each.steps)}
    return [*_trend(known, best), *_waiting(known), *_skipped(known), *_attention(known), *_codebooks(known)]


def _trend(series: Mapping[str, Series], best: Mapping[str, Any] | None) -> Iterator[Verdict]:
    candidates = [
        *([best["name"]] if best else ()),
        *(name for name in series if re.match(r"val/.*(loss|error|mel)", name.lower())),
        *(name for name in series if name.lower() in ("loss", "train/loss", "loss/total")),
        *(name for name in series if "loss" in name.lower()),
    ]
    sign, since = 1, 0
    for name in (name for name in candidates if name in series):
        if best and name == best["name"]:
            sign, since = (1 if best["mode"] == "lowest" else -1), best.get("since", 0)
        steps, values = (array[series[name].steps >= since] for array in (series[name].steps, series[name].mean))
        if len(steps) >= _LEAST_POINTS:
            yield _trend_of(name, steps, sign * values, sign)
            return
        sign, since = 1, 0


def _trend_of(name: str, steps: Floats, values: Floats, sign: int) -> Verdict:
    """`values` are turned so that lower is better. Stretches are compared by their medians, against the noise."""

    def told(start: int, stop: int) -> str:
        first, last = round(steps[start]), round(steps[stop - 1])
        place = f"at step {first:,}" if first == last else f"over steps {first:,}–{last:,}"
        return f"{sign * np.median(values[start:stop]):.4g} {place}"

    count = len(values)
    # Second differences are free of any steady trend, and leave the scatter.
    noise = 1.5 * float(np.median(np.abs(np.diff(values[count // 3 :], 2)))) / 6**0.5
    size = max(count // 10, 2)
    windows = np.median(np.lib.stride_tricks.sliding_window_view(values, size), 1)
    lowest, rise = int(windows.argmin()), float(windows[-1] - windows.min())
    if name.startswith("val/") and rise > max(_RISE * abs(windows.min()), 6 * noise / size**0.5):
        turn = "loss is rising" if sign > 0 else "score is falling"
        text = f"The held-out {turn}. Use the best checkpoint, and stop or add data."
        return Verdict(
            "held-out-rising",
            "warning",
            text,
            f"{name} was {told(lowest, lowest + size)}, and is {told(count - size, count)}.",
        )
    size = max(count // 4, 2)
    before, after = (float(np.median(values[start : start + size])) for start in (count - 2 * size, count - size))
    evidence = f"{name} was {told(count - 2 * size, count - size)}, and is {told(count - size, count)}."
    margin = max(_GAIN * abs(before), 4 * noise / size**0.5)
    if before - after > margin:
        return Verdict("improving", "good", "Still improving.", evidence)
    if after - before > max(margin, _RISE * abs(before)):
        return Verdict("flat", "neutral", "Not improving: it has lately got worse.", evidence)
    return Verdict("flat", "neutral", "Flat. By this measure, more steps will gain little.", evidence)


def _recent(series: Series) -> float:
    return float(np.median(series.mean[-max(len(series.mean) // 10, min(len(series.mean), 3)) :]))


def _waiting(series: Mapping[str, Series]) -> Iterator[Verdict]:
    if (wait := series.get("perf/data_wait")) and len(wait.steps) >= 2 and (share := _recent(wait)) > _WAITING:
        text = "Waiting on data. Raise the number of workers, or prepare or cache the data."
        yield Verdict(
            "waiting-on-data", "warning", text, f"Lately {share:.0%} of each step goes to fetching its batch."
        )


def _skipped(series: Mapping[str, Series]) -> Iterator[Verdict]:
    if (skipped := series.get("skipped_updates")) and (count := skipped.high.max()) > 0:
        text = "Updates were skipped for gradients that were not finite. log.txt may name the clips."
        step = round(skipped.steps[skipped.high.argmax()])
        yield Verdict("updates-skipped", "warning", text, f"skipped_updates reached {count:,.0f} by step {step:,}.")


def _attention(series: Mapping[str, Series]) -> Iterator[Verdict]:
    names = [name.removesuffix("/focus") for name in series if name.endswith("/focus")]
    scores = {
        name: (series[f"{name}/focus"].last, series[key].last)
        for name in names
        if (key := f"{name}/monotonicity") in series
    }
    bad = [name for name, (focus, order) in scores.items() if focus < _FOCUS or order < _MONOTONICITY]
    if 2 * len(bad) >= len(scores) > 0:
        text = "Attention is not aligned. That is normal at first; if it lasts, check the transcripts and trim silence."
        focus, order = scores[bad[0]]
        evidence = f"{bad[0]} has focus {focus:.2f} and monotonicity {order:.2f}; "
        evidence += f"aligned is at least {_FOCUS} and {_MONOTONICITY}."
        yield Verdict("not-aligned", "warning", text, evidence)


def _codebooks(series: Mapping[str, Series]) -> Iterator[Verdict]:
    uses = {name: _recent(each) for name, each in series.items() if "codebook_use" in name.split("/")}
    if low := {name: use for name, use in uses.items() if use < _CODEBOOK_USE}:
        text = "A codebook has collapsed. Revive dead codes, or make the codebook smaller."
        worst = min(low, key=low.__getitem__)
        evidence = f"{worst} is {low[worst]:.0%}; "
        evidence += f"{len(low)} of {len(uses)} codebooks use under {_CODEBOOK_USE:.0%} of their codes."
        yield Verdict("codebook-collapsed", "warning", text, evidence)
