"""The predicted quality in the tts recipe's validation and evaluation."""

import json
from unittest import mock

import pytest
import torch

import dalsegno as ds
from dalsegno.data import synthetic
from dalsegno.recipes.common import judges

pytestmark = pytest.mark.judged
RATE = 22050


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = synthetic.write(tmp_path_factory.mktemp("babble"))
    for name, numbers in {"train.txt": (0, 1, 2), "val.txt": (3,)}.items():
        (folder / name).write_text("".join(f"babble-{number:02d}.wav|sa mi\n" for number in numbers))
    return folder


@pytest.fixture
def train(corpus, folder, cli):
    lists = "--data", corpus / "train.txt", "--val-data", corpus / "val.txt"
    tiny = "train", "tts", "--preset", "tiny", "batch_size=1", "validate_every=1", "sentences=a"
    return lambda *settings, out=folder: cli(*tiny, *lists, "--out", out, *settings)


def test_validation_and_evaluate_give_the_judges_score(train, corpus, folder, cli):
    assert train("steps=1")[0] == 0
    result = json.loads(cli("evaluate", folder, "--json", "--at", 1, "--whisper", "none")[1])
    judge, real = judges.QualityJudge(), ds.audio.load(corpus / "babble-03.wav", RATE)[0]
    voice = ds.recipes.load(folder, at=1)
    rebuilt = ds.audio.griffin_lim(ds.audio.MelTransform(voice.mel)(real), voice.mel)
    assert result["recordings"] == {"quality": round(judge.score([real], RATE), 3)}
    assert result["griffin_lim"] == {"quality": round(judge.score([rebuilt], RATE), 3)}
    assert result["quality"] == pytest.approx(ds.history(folder)["val/quality"][1], abs=0.002)
    assert len({result["quality"], result["griffin_lim"]["quality"], result["recordings"]["quality"]}) == 3


def test_best_metric_chooses_the_checkpoint_and_may_change(train, folder, cli):
    with mock.patch.object(judges.QualityJudge, "score", side_effect=[1, 2, 4, 3]):  # The dry run is first.
        assert train("steps=2", "best_metric=quality")[0] == 0
    assert ds.history(folder)["val/quality"] == {0: 2, 1: 4, 2: 3} and ds.load(folder, "best").step == 1
    with mock.patch.object(judges.QualityJudge, "score", return_value=1):
        status, _, errors = cli("resume", folder, "steps=3", "best_metric=loss")
    assert status == 0 and ds.load(folder, "best").step == 3, errors


def test_without_the_judge_there_is_no_quality_and_training_is_the_same(train, folder, tmp_path, cli, request):
    with mock.patch.object(judges.QualityJudge, "score", return_value=3):
        assert train("steps=2", out=tmp_path / "judged")[0] == 0
    request.getfixturevalue("without_judge")
    status, _, errors = train("steps=2", "best_metric=quality")
    assert status == 1 and "best_metric=quality needs the quality model" in errors and "pip install --no-deps" in errors
    assert train("steps=2")[0] == 0 and "val/quality" not in ds.history(folder)
    torch.testing.assert_close(ds.load(folder)["model"], ds.load(tmp_path / "judged")["model"], atol=0, rtol=0)
    _, text, errors = cli("evaluate", folder, "--json", "--whisper", "none")
    result = json.loads(text)
    assert result["quality"] is result["griffin_lim"]["quality"] is result["recordings"]["quality"] is None
    assert result["words"] == 2 and "There is no quality" in errors
