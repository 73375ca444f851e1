"""The voice's presets, today's and those that stored runs began with."""

import pytest

from dalsegno import audio
from dalsegno.config.values import to_plain
from dalsegno.data import synthetic
from dalsegno.recipes.engine import configure

OLD_REFINER = {"channels": 128, "layers": 3, "after": 1000, "steps": 8, "temperature": 0.5}


def config(*overrides, **options):
    return configure.build_config("voice", None, overrides, **options)


def test_the_default_has_no_refiner_until_one_is_asked_for():
    assert config().refiner is None and config("refiner=false", preset="base").refiner is None
    assert to_plain(config("refiner=true").refiner) == OLD_REFINER
    assert to_plain(config("refiner.after=0").refiner) == OLD_REFINER | {"after": 0}
    assert config("refiner=true", preset="base") == config(preset="base")


@pytest.mark.parametrize("preset", ["small", "base"])
def test_version_1_keeps_its_refiner_and_its_encoder(preset, tmp_path):
    old = configure.validate_stored_config({"recipe": "voice", "preset": preset}, tmp_path)
    assert old.refiner and to_plain(old.content) == {"encoder": "lengyue233/content-vec-best", "layer": None}
    assert config(preset=preset).content.encoder == "facebook/wav2vec2-base-960h"
    assert config("preset_version=1", preset="tiny").content.encoder == "cepstra"


def test_the_default_layer_belongs_to_the_default_encoder_in_version_2():
    named = "content.encoder=facebook/wav2vec2-base-960h"
    assert config().content.layer == config(named, preset="tiny").content.layer == 3
    assert config(named, "preset_version=1").content.layer is config("content=other/model").content.layer is None
    assert config("content.layer=9").content.layer == 9


def test_the_command_that_began_a_version_1_run_resumes_it_with_its_refiner(folder, tmp_path, cli):
    audio.save(tmp_path / "a.wav", *audio.load(min(synthetic.write(tmp_path / "all").glob("*.wav"))))
    words = "train", "voice", "--data", tmp_path / "a.wav", "--out", folder, "content=cepstra", "batch_size=1"
    assert cli(*words, "steps=1", "preset_version=1")[0] == 0
    status, _, errors = cli(*words, "steps=2")
    assert status == 0 and "after step 1" in errors
    assert to_plain(configure.read_run_config(folder).refiner) == OLD_REFINER
    assert config(resumes=folder).content.encoder == "lengyue233/content-vec-best"
    assert to_plain(config(init=folder).refiner) == OLD_REFINER


@pytest.mark.parametrize("preset", ["small-44k", "base-44k"])
def test_a_44k_presets_mel_spans_its_band_and_lies_under_the_users_keys(preset):
    mel = config("mel.n_mels=160", preset=preset).mel
    assert (mel.sample_rate, mel.hop_length, mel.f_max, mel.n_mels) == (44100, 512, None, 160)
    assert config("mel=vocos", preset=preset).mel == audio.Mel.named("vocos")
