"""The codec's predicted quality, its trivial baseline, and the warm-up of its discriminators."""

import json
from unittest import mock

import pytest
import torch

import dalsegno as ds
from dalsegno.recipes.codec.baseline import GriffinLimCodec
from dalsegno.recipes.common import judges
from dalsegno.recipes.common.metrics import stoi

pytestmark = pytest.mark.judged
TINY = ("train", "codec", "--preset", "tiny")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, times = tmp_path_factory.mktemp("tones"), torch.arange(12000) / 16000
    for number in range(4):
        ds.audio.save(folder / f"{number}.wav", 0.3 * torch.sin(times * (900 + 300 * number)) * times, 16000)
    return folder


def test_the_highest_quality_chooses_the_best_checkpoint(data, folder, cli):
    with mock.patch.object(judges.QualityJudge, "score", side_effect=[1, 2, 4, 3, 2.5]):  # The first is the dry run's.
        words = ("best_metric=quality", "steps=3", "validate_every=1", "save_every=1")
        assert cli(*TINY, "--data", data, "--out", folder, *words)[0] == 0
    history = ds.history(folder)
    assert history["val/quality"] == {0: 2, 1: 4, 2: 3, 3: 2.5}
    assert ds.load(folder, "best").step == 1 != min(history["val/mel"], key=history["val/mel"].get)
    assert "step 1, the best by val/quality" in cli("generate", folder, data / "0.wav", "--out", folder.parent)[2]


def test_without_the_judge_only_best_metric_is_refused(data, folder, cli, without_judge):
    status, _, errors = cli(*TINY, "--data", data, "--out", folder, "steps=1", "best_metric=quality")
    assert status == 1 and "best_metric=quality needs the quality model" in errors and "pip install --no-deps" in errors
    assert cli(*TINY, "--data", data, "--out", folder, "steps=1")[0] == 0
    assert "val/mel" in ds.history(folder) and "val/quality" not in ds.history(folder)
    status, out, errors = cli("evaluate", folder, "--json", "--kbps", 1.2)
    figures = json.loads(out)
    assert status == 0 and "There is no quality" in errors and "pip install --no-deps" in errors
    assert figures["quality"] is figures["recordings"]["quality"] is figures["griffin_lim"]["quality"] is None
    assert [row["nominal_kbps"] for row in figures["rates"]] == [0.5, 1] and figures["griffin_lim"]["kbps"] == 0.96


def test_a_warm_up_moves_the_discriminators_and_nothing_else(data, folder, cli, without_judge):
    words = ("adversarial_after=1", "discriminator_warmup=2", "steps=4", "save_every=1")
    assert cli(*TINY, "--data", data, "--out", folder, *words)[0] == 0
    before, warm, after = (ds.load(folder, step) for step in (1, 3, 4))
    for name in ("codec", "ema"):
        assert all(torch.equal(weight, warm[name][key]) for key, weight in before[name].items())
        assert not torch.equal(warm[name]["quantizer.codes"], after[name]["quantizer.codes"])
    assert any(not torch.equal(weight, warm["discriminators"][key]) for key, weight in before["discriminators"].items())
    history = ds.history(folder)
    assert list(history["loss/discriminator"]) == [2, 3, 4] and list(history["loss/adversarial"]) == [4]


def test_on_speech_the_baseline_gains_from_bits_and_stays_below_the_recording(shared):
    speech, judge = ds.audio.load(shared / "ljspeech/wavs/LJ001-0001.wav", 16000)[0][:122_001], judges.QualityJudge()
    low, high = (GriffinLimCodec(16000, kbps).round_trip(speech) for kbps in (0.8, 5.6))
    assert GriffinLimCodec(16000, 5.6).kbps == 5.6 and high.shape == speech.shape
    assert stoi(speech, low, 16000) + 0.1 < stoi(speech, high, 16000) > 0.75
    assert 2 < judge.score([high], 16000) < judge.score([speech], 16000) - 1


def test_evaluate_judges_the_codec_its_baseline_and_the_recordings(data, folder, cli):
    assert cli(*TINY, "--data", data, "--out", folder, "steps=1")[0] == 0
    figures = json.loads(cli("evaluate", folder, "--json")[1])
    scores = {each["quality"] for each in (figures, figures["griffin_lim"], figures["recordings"])}
    assert len(scores) == 3 and all(1 <= score <= 5 for score in scores)
