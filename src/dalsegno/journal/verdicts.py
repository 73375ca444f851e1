"""What a run's numbers say, in plain words and with the evidence. Verdicts only advise."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from dalsegno.journal import main_metric, trend
from dalsegno.journal.main_metric import MainMetric
from dalsegno.journal.series import MetricSeries

_MAX_DATA_WAIT = 0.25
_MIN_FOCUS, _MIN_MONOTONICITY = 0.4, 0.7
_MIN_CODEBOOK_USE = 0.3
_TOO_EARLY = {
    "short": "There are too few values to tell a trend, so judge by the samples.",
    "noisy": "Too early to say: no trend stands out of the noise.",
    "jumped": "Too early to say: the newest value is much worse, which may or may not last.",
}
_AFTER_DIVERGING = "Go back to a checkpoint from before that, and try a lower learning rate."


class TrainingVerdict(NamedTuple):
    """A diagnosis of how training is going, with its evidence. `kind` is for programs, and `text` for people."""

    kind: str
    tone: Literal["good", "neutral", "warning"]
    text: str
    evidence: str


def diagnose(series: Mapping[str, MetricSeries], best: Mapping[str, Any] | None) -> list[TrainingVerdict]:
    """Diagnose a run. `best` is its rule for the best checkpoint, which names the value that matters most."""
    known = {name: each for name, each in series.items() if len(each.buckets.size)}
    return [
        *_check_progress(series, best),
        *_check_data_wait(known),
        *_check_contention(known),
        *_check_skipped_updates(known),
        *_check_attention(known),
        *_check_codebooks(known),
    ]


def _check_progress(series: Mapping[str, MetricSeries], best: Mapping[str, Any] | None) -> Iterator[TrainingVerdict]:
    if (metric := main_metric.choose(series, best)) is None:
        return
    in_training = {name: each for name, each in series.items() if not main_metric.is_held_out(name)}
    losses = [metric.name, *filter(main_metric.is_loss, in_training)]
    broken = {name: series[name] for name in losses if name in series and not math.isfinite(series[name].last)}
    if broken:
        name, worst = min(broken.items(), key=lambda pair: pair[1].non_finite_spans[-1].first_step)
        first, last = worst.non_finite_spans[-1]
        steps = f"at step {first:,}" if first == last else f"from step {first:,} to its newest value, at step {last:,}"
        text = f"Diverged at step {first:,}. {_AFTER_DIVERGING}"
        yield TrainingVerdict("diverged", "warning", text, f"{name} is {worst.last} {steps}.")
        return
    # A held-out value may be long out of date.
    training = main_metric.choose(in_training, None)
    if training and training != metric and (verdict := _judge_trend(series, training)).kind == "diverged":
        yield verdict
    else:
        yield _judge_trend(series, metric)


def _judge_trend(series: Mapping[str, MetricSeries], metric: MainMetric) -> TrainingVerdict:
    buckets = series.get(metric.name, MetricSeries()).buckets
    recent = buckets.first_step >= metric.since
    if not recent.any():
        since = f" since step {metric.since:,}" if metric.since else ""
        return TrainingVerdict("too-early", "neutral", "Too early to say.", f"{metric.name} has no value{since} yet.")

    def describe(window: trend.Window) -> str:
        first, last, level = window
        place = f"at step {first:,}" if first == last else f"over steps {first:,}–{last:,}"
        return f"{metric.sign * level:.4g} {place}"

    found = trend.find_trend(buckets.first_step[recent], buckets.last_step[recent], metric.sign * buckets.mean[recent])
    earlier = "" if found.before == found.after else f"was {describe(found.before)}, and "
    evidence, is_held_out = f"{metric.name} {earlier}is {describe(found.after)}.", main_metric.is_held_out(metric.name)
    if found.shape == "falling":
        return TrainingVerdict("improving", "good", "Still improving.", evidence)
    if found.shape == "exploded":
        text = f"Diverged after step {found.before.last_step:,}. {_AFTER_DIVERGING}"
        return TrainingVerdict("diverged", "warning", text, evidence)
    if found.shape == "rising" and is_held_out:
        turn = "loss is rising" if metric.sign > 0 else "score is falling"
        text = f"The held-out {turn}. Use the best checkpoint. If this continues, stop or add data."
        return TrainingVerdict("held-out-rising", "warning", text, evidence)
    if found.shape == "rising":
        text = "The training value has got worse. That can be normal for a GAN; otherwise try a lower learning rate."
        return TrainingVerdict("training-rising", "warning", text, evidence)
    if found.shape == "flat" and is_held_out:
        return TrainingVerdict("flat", "neutral", "Flat. By this measure, more steps will gain little.", evidence)
    if found.shape == "flat":
        text = (
            "The training value is flat, which alone is no reason to stop. Check the samples, or log a validation loss."
        )
        return TrainingVerdict("flat", "neutral", text, evidence)
    return TrainingVerdict("too-early", "neutral", _TOO_EARLY[found.shape], evidence)


def _recent_median(series: MetricSeries) -> float:
    values = series.buckets.mean
    return float(np.median(values[-max(len(values) // 10, min(len(values), 3)) :]))


def _check_data_wait(series: Mapping[str, MetricSeries]) -> Iterator[TrainingVerdict]:
    if (
        (wait := series.get("perf/data_wait"))
        and len(wait.buckets.size) >= 2
        and (share := _recent_median(wait)) > _MAX_DATA_WAIT
    ):
        text = "Waiting on data. Raise the number of workers, or prepare or cache the data."
        yield TrainingVerdict(
            "waiting-on-data", "warning", text, f"Recently, {share:.0%} of each step goes to fetching its batch."
        )


def _check_contention(series: Mapping[str, MetricSeries]) -> Iterator[TrainingVerdict]:
    contended, speed = series.get("perf/contended_cores"), series.get("perf/step_seconds")
    if not (contended and speed and len(speed.buckets.size) >= 2):
        return
    # It is logged only while the loop suffers, and one entry alone may be a passing burst.
    earlier, newest = speed.buckets.last_step[-2:]
    lasts = contended.buckets.size[contended.buckets.last_step >= earlier].sum() >= 2
    if lasts and contended.buckets.last_step[-1] == newest:
        text = (
            "Other processes compete for the cores while PyTorch's threads spin, which can make a step many times "
            "slower. Set the environment variable OMP_WAIT_POLICY=PASSIVE before Python starts. It changes no result."
        )
        evidence = f"Recently, other processes use {contended.last:.1f} of the cores that PyTorch's threads need."
        yield TrainingVerdict("cores-contended", "warning", text, evidence)


def _check_skipped_updates(series: Mapping[str, MetricSeries]) -> Iterator[TrainingVerdict]:
    if (skipped := series.get("skipped_updates")) and (count := skipped.buckets.high.max()) > 0:
        text = "Updates were skipped for gradients that were not finite. log.txt may name the clips."
        step = round(skipped.buckets.high_step[skipped.buckets.high.argmax()])
        yield TrainingVerdict(
            "updates-skipped", "warning", text, f"skipped_updates reached {count:,.0f} by step {step:,}."
        )


def _check_attention(series: Mapping[str, MetricSeries]) -> Iterator[TrainingVerdict]:
    names = [name.removesuffix("/focus") for name in series if name.endswith("/focus")]
    scores = {
        name: (series[f"{name}/focus"].last, series[key].last)
        for name in names
        if (key := f"{name}/monotonicity") in series
    }
    bad = [
        name for name, (focus, monotonicity) in scores.items() if focus < _MIN_FOCUS or monotonicity < _MIN_MONOTONICITY
    ]
    if 2 * len(bad) >= len(scores) > 0:
        text = "Attention is not aligned. That is normal at first; if it lasts, check the transcripts and trim silence."
        focus, monotonicity = scores[bad[0]]
        evidence = f"{bad[0]} has focus {focus:.2f} and monotonicity {monotonicity:.2f}; "
        evidence += f"aligned is at least {_MIN_FOCUS} and {_MIN_MONOTONICITY}."
        yield TrainingVerdict("not-aligned", "warning", text, evidence)


def _check_codebooks(series: Mapping[str, MetricSeries]) -> Iterator[TrainingVerdict]:
    uses = {name: _recent_median(each) for name, each in series.items() if "codebook_use" in name.split("/")}
    if low := {name: use for name, use in uses.items() if use < _MIN_CODEBOOK_USE}:
        text = "A codebook has collapsed. Revive dead codes, or make the codebook smaller."
        worst = min(low, key=low.__getitem__)
        evidence = f"{worst} is {low[worst]:.0%}; "
        evidence += f"{len(low)} of {len(uses)} codebooks use under {_MIN_CODEBOOK_USE:.0%} of their codes."
        yield TrainingVerdict("codebook-collapsed", "warning", text, evidence)
