import copy
import dataclasses
import importlib.metadata
import itertools
from unittest import mock

import numpy as np
import pytest
import torch

import dalsegno as ds
from dalsegno.recipes import TrainContext
from dalsegno.recipes.vits import distances, validation
from dalsegno.recipes.vits.load_weights import build_synthesizer
from dalsegno.recipes.vits.networks.synthesizer import Synthesizer
from dalsegno.recipes.vits.validation import Validator
from dalsegno.report import tracks

pytestmark = pytest.mark.judged
NAME = "en_US-ljspeech-medium"


@pytest.fixture(scope="module")
def voice():
    return ds.recipes.load(NAME)


@pytest.fixture(scope="module")
def synthesizer(voice):
    return build_synthesizer(voice.config, voice._weights)


@pytest.fixture(scope="module")
def clips(shared):
    rows = [line.split("|") for line in (shared / "ljspeech/metadata.csv").read_text("utf-8").splitlines()]
    return [ds.data.Clip(path=shared / f"ljspeech/wavs/{name}.wav", text=text) for name, _, text in rows]


@pytest.fixture
def notices():
    return []


@pytest.fixture
def build(voice, clips, tmp_path, notices):
    def build(held_out=(clips[3], clips[7]), training=clips[8:11], speakers=("",), **values):
        context = TrainContext(
            clips=training,
            held_out=held_out,
            device=torch.device("cpu"),
            metadata={**voice.metadata, "speakers": list(speakers)},
            init=None,
            cache=tmp_path / "features",
            info=notices.append,
            _optimizer_step=None,
        )
        return Validator(voice.config.model_copy(update=values), context)

    return build


def numbers(values):
    return {name: value for name, value in values.items() if isinstance(value, float)}


def without_judges():
    return mock.patch("importlib.metadata.distribution", side_effect=importlib.metadata.PackageNotFoundError)


def test_a_voice_scores_well_as_its_own_speaker_and_alike_each_time(build, synthesizer, notices):
    state = torch.get_rng_state()
    first = build(init=NAME).validate(synthesizer, 0)
    assert torch.equal(state, torch.get_rng_state())
    assert first["similarity"] > 0.85 and first["quality"] > 4 and first["text_mismatch"] < 0.8
    assert first["sound_error"] == validation.judged_error(first["similarity"], first["quality"])
    torch.manual_seed(1)
    later = build(init=NAME, sentences=["Hello."]).validate(synthesizer, 5)
    assert numbers(later) == numbers(first) and notices == []

    row = [name for name in first if tracks._row_name(f"val/{name}") == "val 1"]
    assert row == ["text_1", "sample_1", "real_1", "base_1"]
    assert [name for name in later if name.endswith("_1")] == [
        "text_1",
        "sample_1",
        "text_sentence_1",
        "sample_sentence_1",
    ]


def test_babble_in_the_right_voice_loses_to_speech(build, synthesizer):
    babbler = copy.deepcopy(synthesizer)
    table = babbler.enc_p.emb.weight.data
    table[14:39] = table[14:39].roll(1, 0)  # The letters of the alphabet.
    table[50:120] = table[50:120].roll(1, 0)
    values = build().validate(babbler, 1)
    assert values["similarity"] > 0.75
    assert values["sound_error"] > validation.judged_error(values["similarity"], values["quality"]) + 0.3


def test_the_score_wants_both_likeness_and_clean_sound():
    real, good, blend, base, broken = (0.91, 4.44), (0.87, 4.0), (0.83, 3.71), (0.64, 4.35), (0.865, 1.79)
    errors = [validation.judged_error(*each) for each in (real, good, blend, base, broken)]
    assert errors == sorted(errors)
    assert validation.judged_error(0, 1) + validation.babble_penalty(100) < validation.UNJUDGED_OFFSET


def test_judges_that_come_and_go_are_announced_and_their_scores_win(build, synthesizer, clips, notices):
    short = {"held_out": [clips[7]], "training": [clips[1]]}
    with without_judges():
        validator = build(**short)
        unjudged, _ = (validator.validate(synthesizer, step) for step in (1, 2))
    assert len(notices) == 1 and notices.pop().endswith("pip install --no-deps distillmos==0.9.1 resemblyzer==0.1.4")
    assert set(numbers(unjudged)) == {"sound_error", "text_mismatch"}
    assert build(**short).validate(synthesizer, 3)["sound_error"] < 10 < unjudged["sound_error"]
    assert "The scoring models are newly installed" in notices.pop()
    with without_judges():
        build(**short).validate(synthesizer, 4)
    assert "the best checkpoint stays one that they scored" in notices.pop()


def test_every_speaker_is_heard_in_their_own_voice_and_tiny_has_no_judges(build, voice, clips, notices):
    sizes = dataclasses.replace(voice.config.model, speakers=2, decoder_channels=8, encoder_layers=1, flow_layers=1)
    synthesizer = Synthesizer(sizes).eval()
    held_out = [dataclasses.replace(clips[n], speaker=name) for n, name in ((3, "a"), (5, "a"), (7, "b"))]
    with mock.patch.object(synthesizer, "embed_speakers", wraps=synthesizer.embed_speakers) as embed:
        values = build(held_out, speakers="ab", preset="tiny").validate(synthesizer, 0)
    assert [int(call.args[0]) for call in embed.call_args_list] == [0, 1, 0]
    assert values["text_2"] == "b: has never been surpassed." and "base_1" not in values
    assert values["sound_error"] > 11 and "quality" not in values and notices == []


def test_warping_finds_the_cheapest_alignment():
    rng = np.random.default_rng(0)
    for rows, columns in itertools.product((1, 2, 7), repeat=2):
        first, second = rng.normal(size=(rows, 3)), rng.normal(size=(columns, 3))
        totals = np.full((rows + 1, columns + 1), np.inf)
        totals[0, 0] = 0
        for i, j in itertools.product(range(rows), range(columns)):
            cost = np.linalg.norm(first[i] - second[j])
            totals[i + 1, j + 1] = min(totals[i, j] + 2 * cost, totals[i, j + 1] + cost, totals[i + 1, j] + cost)
        assert distances.warped_distance(first, second) == pytest.approx(totals[-1, -1] / (rows + columns))
    assert distances.measure_distances(torch.zeros(256), torch.zeros(9000), 22050) == (0, 1)
