"""What the report and `inspect` say about how training is going."""

import json
import math
import time

import numpy as np
import pytest
import synthetic_curves
import torch
from harness import noisy_loader, train
from hypothesis import given
from hypothesis import strategies as st

import dalsegno as ds
from dalsegno.journal import main_metric, verdicts
from dalsegno.journal.series import MetricSeries


def series_of(values, stride=1):
    return MetricSeries().extend(np.arange(1.0, len(values) + 1) * stride, np.array(values, float))


def test_curves_of_known_shape():
    curves = [synthetic_curves.make_curve(seed) for seed in range(600)]
    judged = [(curve, synthetic_curves.judge(curve)) for curve in curves]
    assert not {kind for curve, kind in judged if curve.shape == "falling"} & synthetic_curves.STOPPING
    assert "improving" not in {kind for curve, kind in judged if curve.shape == "diverged"}
    assert np.mean([kind in synthetic_curves.RIGHT[each.shape] for each, kind in judged if len(each.steps) >= 10]) > 0.9


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("val/mel", [0.550, 0.437, 0.329, 0.286], "improving"),
        ("val/loss", [3.93, 3.73, 3.51], "improving"),
        ("val/loss", [3.93, 3.73], "too-early"),
        ("val/loss", [1, 0.5, 0.5, 0.5, 0.5, 0.5], "too-early"),
        ("val/loss", [0.6, 0.4, 0.3, 0.35, 0.45], "held-out-rising"),
        ("val/loss", [900, *np.linspace(2, 1.9, 20)], "improving"),
        ("val/loss", 1 + np.random.default_rng(0).normal(0, 0.01, 200), "flat"),
        ("val/loss", [*np.linspace(2, 1, 40), 30], "too-early"),
    ],
)
def test_a_held_out_value_is_judged_however_few_there_are(name, values, kind):
    level = 1 + np.random.default_rng(0).normal(0, 0.01, 500)
    (verdict,) = verdicts.diagnose({"loss": series_of(level), name: series_of(values, 100)}, None)
    assert verdict.kind == kind and verdict.evidence.startswith(name)


def test_nan_is_named_with_its_first_step_unless_the_loss_has_recovered():
    held_out, falling = series_of([3, 2, 1], 40), list(np.linspace(5, 1, 149))
    (verdict,) = verdicts.diagnose({"val/loss": held_out, "loss": series_of(falling + [np.nan] * 251)}, None)
    assert (verdict.kind, verdict.tone) == ("diverged", "warning") and "at step 150." in verdict.text
    assert verdicts.diagnose({"loss": series_of([np.nan] * 3)}, None)[0].kind == "diverged"
    exploded = series_of(falling + [1e9] * 30)
    assert verdicts.diagnose({"val/loss": held_out, "loss": exploded}, None)[0].kind == "diverged"
    healthy = {"loss": series_of([np.inf, *falling]), "grad_norm": series_of([1, np.inf])}
    assert verdicts.diagnose(healthy, None)[0].kind == "improving"


def test_a_flat_training_loss_is_no_advice_to_stop():
    (verdict,) = verdicts.diagnose({"loss": series_of([2] + [1] * 50)}, None)
    assert verdict.kind == "flat" and "no reason to stop" in verdict.text
    (verdict,) = verdicts.diagnose({"loss": series_of([2] + [1] * 50)}, {"name": "val/mel", "mode": "lowest"})
    assert (verdict.kind, verdict.evidence) == ("too-early", "val/mel has no value yet.")


@given(st.lists(st.floats(), min_size=1, max_size=40))
@pytest.mark.filterwarnings("error")
def test_any_values_get_a_verdict(values):
    assert len(verdicts.diagnose({"val/loss": series_of(values)}, None)) == 1


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("learning_rate loss/d/total loss/g/total loss/g/fm loss/g/mel loss/g/kl", "loss/g/mel"),
        ("loss_g train_mel loss_d val_loss val_kl val_mel epoch", "val_mel"),
        ("train/loss train/grad_norm eval/wer eval/loss eval/runtime", "eval/loss"),
        ("loss_scale Loss/train Loss/validation", "Loss/validation"),
        ("loss/kl loss/total interval_error", "loss/total"),
    ],
)
def test_other_projects_names_are_understood(names, expected):
    assert main_metric.choose(dict.fromkeys(names.split(), series_of([2, 1])), None).name == expected


def diagonal(frames=40, tokens=10):
    return torch.eye(tokens)[torch.arange(frames) * tokens // frames] * 0.9 + 0.01


def healthy(step):
    noise = 1 + 0.02 * torch.randn(()).item()
    return {
        "loss": 5 / math.sqrt(step) * noise,
        "val/loss": 6 / math.sqrt(step) * noise,
        "skipped_updates": 0,
        "codebook_use": {0: 0.95, 1: 0.1 if step < 20 else 0.9},
        "val/attention": ds.Alignment(diagonal() if step > 50 else torch.full((40, 10), 0.1)),
    }


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda step: {}, ["improving"]),
        (lambda step: {"val/loss": 1 + 200 / step**2 + 0.02 * torch.randn(())}, ["flat"]),
        (lambda step: {"val/loss": 1 + (step / 80 - 1) ** 2 / 4 + 0.01 * torch.randn(())}, ["held-out-rising"]),
        (lambda step: {"skipped_updates": step // 90}, ["improving", "updates-skipped"]),
        (lambda step: {"val/attention": ds.Alignment(torch.rand(40, 10).softmax(1))}, ["improving", "not-aligned"]),
        (lambda step: {"val/attention": ds.Alignment(diagonal()[:1].expand(40, -1))}, ["improving", "not-aligned"]),
        (lambda step: {"val/attention": ds.Alignment(diagonal().flip(0))}, ["improving", "not-aligned"]),
        (lambda step: {"codebook_use/1": 1 / step}, ["improving", "codebook-collapsed"]),
    ],
    ids=["healthy", "flat", "overfitting", "skips", "diffuse", "stuck", "backwards", "collapse"],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_each_verdict_fires_when_deserved_and_only_then(folder, cli, change, expected, seed):
    with ds.Run(folder, seed=seed) as run:
        for step in run.steps(until=200):
            if run.every(10):
                run.log(healthy(step))
                run.log(change(step))
    verdicts = json.loads(cli("inspect", folder, "--json")[1])["verdicts"]
    assert [verdict["kind"] for verdict in verdicts] == expected
    cli("report", folder)
    for text in (cli("inspect", folder)[1], (folder / "report.html").read_text("utf-8")):
        assert all(verdict["text"] in text and verdict["evidence"] in text for verdict in verdicts)


@pytest.mark.parametrize(("fetching", "training", "waits"), [(0.02, 0, True), (0, 0.02, False)])
def test_waiting_on_data(folder, cli, fetching, training, waits):
    loader = noisy_loader(collate_fn=lambda items: (time.sleep(fetching), torch.stack(items))[1])
    train(folder, 30, loader=lambda: loader, each=lambda *_: time.sleep(training), save_every=None)
    assert ("Waiting on data" in cli("inspect", folder)[1]) == waits


def test_a_score_that_should_be_high_is_judged_that_way(folder, cli):
    with ds.Run(folder, best=ds.highest("val/stoi")) as run:
        for step in run.steps(until=10):
            run.log({"val/stoi": step / 10})
    assert "Still improving" in cli("inspect", folder)[1]
