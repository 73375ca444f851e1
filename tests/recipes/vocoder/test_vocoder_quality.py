"""The discriminators' warm-up, and predicted quality in validation and in `evaluate`."""

import json
from unittest import mock

import pytest
import torch

import dalsegno as ds
from dalsegno.recipes.common import judges
from dalsegno.recipes.vocoder.train import VocoderTrainer

pytestmark = pytest.mark.judged


@pytest.fixture
def train(cli, folder, recordings):
    words = ["train", "vocoder", "--preset", "tiny", "--data", recordings, "--out", folder]
    return lambda *more: cli(*words, "segment=1024", "batch_size=2", "save_every=1", *more)


def test_only_the_discriminators_learn_in_their_warm_up(train, folder, without_judge):
    status, _, errors = train("steps=4", "adversarial_after=1", "discriminator_warmup=2")
    assert status == 0 and "Only the discriminators" not in errors
    saved = [ds.load(folder, step) for step in range(5)]

    def steps_that_change(name):
        return [
            n for n in range(1, 5) if any(not torch.equal(v, saved[n - 1][name][k]) for k, v in saved[n][name].items())
        ]

    assert steps_that_change("generator") == steps_that_change("ema") == [1, 4]
    assert steps_that_change("discriminators") == [2, 3, 4]
    history = ds.history(folder)
    assert [step for step, rate in history["lr"].items() if not rate] == [2, 3]
    assert list(history["loss/adversarial"]) == [4] and saved[4]["sched_g"]["last_epoch"] == 2


def test_the_dry_run_tries_the_steps_after_the_warm_up(train, without_judge):
    with mock.patch.object(VocoderTrainer, "training_step", return_value={}) as step:
        assert train("steps=1", "adversarial_after=10", "discriminator_warmup=20")[0] == 0
    assert [call.args[1] for call in step.call_args_list] == [1, 11, 31, 32, 1]


def test_best_metric_chooses_the_checkpoint(train, folder, cli, recordings, tmp_path):
    with mock.patch.object(judges.QualityJudge, "score", side_effect=[1.0, 2.0, 4.0, 3.0]):  # The dry run is first.
        assert train("steps=2", "validate_every=1", "best_metric=quality")[0] == 0
    assert ds.history(folder)["val/quality"] == {0: 2, 1: 4, 2: 3}
    errors = cli("generate", folder, recordings / "0.wav", "--out", tmp_path / "a.wav")[2]
    assert "step 1, the best by val/quality" in errors


def test_validation_and_evaluate_give_the_judges_score(train, folder, cli, recordings):
    assert train("steps=1")[0] == 0
    result = json.loads(cli("evaluate", folder, "--json", "--at", 1)[1])
    assert result["quality"] == pytest.approx(ds.history(folder)["val/quality"][1], abs=0.02)
    [name] = ds.load(folder)["split"]["held_out"]
    real = ds.audio.load(recordings / f"{name}.wav")[0]
    assert result["recordings"] == {"quality": round(judges.QualityJudge().score([real], 22050), 3)}
    scores = {result["quality"], result["griffin_lim"]["quality"], result["recordings"]["quality"]}
    assert len(scores) == 3 and all(1 <= score <= 5 for score in scores)


def test_without_the_judge_there_is_no_quality(train, folder, cli, without_judge):
    status, _, errors = train("steps=1", "best_metric=quality")
    assert status == 1 and "best_metric=quality needs the quality model" in errors and "pip install --no-deps" in errors
    assert train("steps=1")[0] == 0 and "val/quality" not in ds.history(folder)
    status, text, errors = cli("evaluate", folder, "--json")
    result = json.loads(text)
    assert result["quality"] is result["griffin_lim"]["quality"] is result["recordings"]["quality"] is None
    assert result["mel_error"] > 0 and "There is no quality" in errors
