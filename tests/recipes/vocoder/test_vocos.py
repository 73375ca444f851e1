"""Vocos in and out, against the `vocos` package. The weights are random, and that package saves them."""

import functools
import json
import shutil
from unittest import mock

import pytest
import torch
from harness import assert_same_run

import dalsegno as ds
from dalsegno.recipes.engine import configure
from dalsegno.recipes.vocoder import RECIPE, model
from dalsegno.recipes.vocoder.vocos_layout import NAME

assert_close = functools.partial(torch.testing.assert_close, atol=1e-4, rtol=0)


def sections(padding="center", n_fft=1024, hop_length=256):
    frames = {"n_fft": n_fft, "hop_length": hop_length, "padding": padding}
    sizes = {"input_channels": 100, "dim": 16, "intermediate_dim": 24, "num_layers": 2}
    return {
        "feature_extractor": {"class_path": "vocos.feature_extractors.MelSpectrogramFeatures", "init_args": frames},
        "backbone": {"class_path": "vocos.models.VocosBackbone", "init_args": sizes},
        "head": {"class_path": "vocos.heads.ISTFTHead", "init_args": {"dim": 16, **frames}},
    }


@pytest.fixture(scope="module")
def vocos(vocos_reference):
    return vocos_reference.import_vocos()


@pytest.fixture(scope="module")
def wave(recordings):
    """With a noise floor, without which the empty bands' logarithms would be those of rounding errors."""
    clean = ds.audio.load(recordings / "0.wav", 24000)[0]
    return clean + 1e-3 * torch.randn(len(clean), generator=torch.Generator().manual_seed(0))


def publish(vocos, folder, config):
    ds.save_config(config, folder / "config.yaml")
    torch.manual_seed(0)
    theirs = vocos.Vocos.from_hparams(folder / "config.yaml")
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
        theirs.head.out.bias[9] = 5  # Beyond the limit of the magnitudes.
    torch.save(theirs.state_dict(), folder / "pytorch_model.bin")
    return theirs


@pytest.fixture(scope="module")
def published(vocos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocos") / "声码器 24 kHz"
    return folder, publish(vocos, folder, sections())


def from_pretrained(vocos, folder):
    with mock.patch.object(vocos.pretrained, "hf_hub_download", lambda filename, **_: folder / filename):
        return vocos.Vocos.from_pretrained("someone/tuned")


@pytest.mark.parametrize("config", [sections(), sections("same", 1280, 320)])
def test_a_published_model_gives_the_packages_mel_and_wave_in_and_out(config, vocos, wave, tmp_path, cli):
    theirs = publish(vocos, tmp_path / "in", config)
    ours, log_mel = ds.recipes.load(tmp_path / "in"), theirs.feature_extractor(wave[None])
    assert_close(ds.audio.MelTransform(ours.mel)(wave[None]), log_mel)
    expected = theirs.decode(log_mel)[0]
    assert expected.std() > 0.05
    assert_close(ours.synthesize(log_mel[0])[: len(expected)], expected)
    assert cli("export", tmp_path / "in", "--out", tmp_path / "out")[0] == 0
    assert_close(from_pretrained(vocos, tmp_path / "out")(wave[None])[0], expected)


def test_generate_and_evaluate_take_the_name(published, wave, recordings, tmp_path, cli, monkeypatch):
    folder, theirs = published
    cached = tmp_path / "hub" / f"models--{NAME.replace('/', '--')}"
    shutil.copytree(folder, cached / "snapshots" / ("0" * 40))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("0" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cached.parent))
    monkeypatch.setattr("huggingface_hub.snapshot_download", None)
    ds.audio.save(tmp_path / "in.wav", wave, 24000)
    assert cli("generate", NAME, tmp_path / "in.wav", "--out", tmp_path / "out.wav")[0] == 0
    made, expected = ds.audio.load(tmp_path / "out.wav")[0], theirs(ds.audio.load(tmp_path / "in.wav")[0][None])[0]
    assert len(made) == len(wave)
    assert_close(made[: len(expected)], expected.clamp(-1, 1))
    assert json.loads(cli("evaluate", NAME, "--data", recordings / "0.wav", "--json")[1])["mel_error"] > 0


def test_fine_tuning_warms_up_resumes_and_exports(vocos, published, wave, recordings, folder, tmp_path, cli):
    source, theirs = shutil.copytree(published[0], tmp_path / "source"), published[1]
    words = ["train", "vocoder", "--init", source, "--data", recordings, "segment=2048", "batch_size=2", "workers=0"]
    words += ["discriminators.period_channels=[4]", "discriminators.resolution_channels=2", "discriminator_warmup=2"]
    words += ["discriminators.periods=[2]", "discriminators.fft_sizes=[256]", "optim.ramp=1", "optim.lr=1e-2"]
    status, _, errors = cli(*words, "--out", folder, "steps=1")
    assert status == 0 and "mrd: --init has no weights" in errors and "Only the discriminators learn" in errors
    assert all(torch.equal(each, theirs.state_dict()[key]) for key, each in ds.load(folder)["generator"].items())
    assert cli(*words, "--out", tmp_path / "unbroken", "steps=4", "validate_every=1")[0] == 0
    shutil.rmtree(source)
    assert cli(*words, "--out", folder, "steps=4", "validate_every=1")[0] == 0
    assert_same_run(folder, tmp_path / "unbroken")

    for name in ("tuned", "tuned.pt"):
        assert cli("export", folder, "--at", 4, "--out", tmp_path / name)[0] == 0
    tuned, ours = from_pretrained(vocos, tmp_path / "tuned"), ds.recipes.load(folder, 4)
    tuned.load_state_dict(torch.load(tmp_path / "tuned.pt"))
    expected = tuned(wave[None])[0]
    assert (expected - theirs(wave[None])[0]).abs().max() > 0.01
    assert_close(ours.synthesize(ds.audio.MelTransform(ours.mel)(wave))[: len(expected)], expected)


@pytest.mark.parametrize(("preset", "warmup"), [(None, 2000), ("small", 300), ("tiny", 4), ("base", 2000)])
def test_every_preset_fine_tunes_gently(published, preset, warmup):
    config = configure.build_config("vocoder", None, [], init=published[0], preset=preset)
    assert (config.adversarial_after, config.discriminator_warmup, config.optim.lr) == (0, warmup, 5e-5)
    assert config.steps > 3 * warmup and config.generator.channels == 16


def test_onnx_gives_the_packages_wave(published, wave, tmp_path, cli):
    import onnxruntime

    folder, theirs = published
    assert cli("export", folder, "--out", tmp_path / "vocos.onnx")[0] == 0
    session = onnxruntime.InferenceSession((tmp_path / "vocos.onnx").read_bytes())
    for waves in (wave[None], wave[:3000].view(3, -1)):
        (made,) = session.run(None, {"mel": theirs.feature_extractor(waves).numpy()})
        assert_close(torch.from_numpy(made[:, :-256]), theirs(waves))


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        ("head.class_path", "vocos.heads.IMDCTCosHead", "has only vocos.heads.ISTFTHead"),
        ("backbone.class_path", "vocos.models.VocosResNetBackbone", "has only vocos.models.VocosBackbone"),
        ("feature_extractor.class_path", "my_package.Features", "feature_extractor is my_package.Features"),
        ("feature_extractor.init_args.f_max", 8000, "feature_extractor.init_args.f_max"),
        ("feature_extractor.init_args.sample_rate", 22050, "another feature_extractor.mel_spec.mel_scale.fb"),
        ("backbone.init_args.adanorm_num_embeddings", 4, "backbone.init_args.adanorm_num_embeddings"),
        ("backbone.init_args.num_layers", 1, "does not fit its backbone.convnext.1"),
        ("head.init_args.padding", "same", "whose head has padding same"),
        ("head", None, "lacks head.class_path"),
    ],
)
def test_a_model_that_ours_would_compute_differently_is_refused(keys, value, message, published, folder):
    shutil.copytree(published[0], folder)
    config, (*parents, key) = sections(), keys.split(".")
    functools.reduce(dict.get, parents, config)[key] = value
    ds.save_config(config, folder / "config.yaml")
    with pytest.raises(ds.CheckpointError, match=message):
        ds.recipes.load(folder)


def test_the_encodec_model_and_weights_without_a_config_are_refused(published, tmp_path):
    state = published[1].state_dict()
    for weights, message in [
        (state, "no config.yaml"),
        (state | {"feature_extractor.codebook_weights": torch.ones(2)}, "EnCodec"),
    ]:
        torch.save(weights, tmp_path / "pytorch_model.bin")
        with pytest.raises(ds.CheckpointError, match=message):
            ds.recipes.load(tmp_path)
    with pytest.raises(ds.CheckpointError, match="EnCodec's tokens"):
        ds.recipes.load("charactr/vocos-encodec-24khz")


@pytest.mark.parametrize(
    ("overrides", "message"), [([], "this generator is fourier"), (["generator=vocos"], "mel.scale slaney (not htk)")]
)
def test_a_folder_is_only_for_what_the_package_can_run(overrides, message, tmp_path):
    config = configure.build_config("vocoder", None, overrides, preset="tiny")
    with pytest.raises(ds.ConfigError) as refusal:
        RECIPE.exporters[""](config, {}, {}, tmp_path)
    assert message in str(refusal.value) and not any(tmp_path.iterdir())


def test_the_generator_has_the_published_size():
    generator = model.build_generator(configure.build_config("vocoder", None, [], preset="vocos"))
    assert round(sum(each.numel() for each in generator.parameters()) / 1e6, 1) == 13.5
