"""Exports, `--init`, and HiFi-GAN checkpoints in the published layout."""

import json
import shutil
import warnings

import pytest
import soundfile
import torch
from harness import flip_byte, train
from torch import nn

import dalsegno as ds
from dalsegno.nn.discriminators import MultiPeriodDiscriminator
from dalsegno.recipes.engine import configure
from dalsegno.recipes.engine.training import train_config as train_recipe

TINY = ("train", "vocoder", "--preset", "tiny")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "声码器 run"
    overrides = ["steps=6", "save_every=2", "generator.channels=24", "generator.projections=2"]
    train_recipe(configure.build_config("vocoder", None, overrides, preset="tiny"), folder)
    return folder


@pytest.fixture(scope="module")
def mel(shared):
    definition = ds.audio.Mel.named("hifigan")
    return ds.audio.MelTransform(definition)(ds.audio.load(shared / "ljspeech/wavs/LJ001-0002.wav", 22050)[0])


def test_an_export_is_slim_and_works_alone(trained, tmp_path, cli):
    status, _, errors = cli("export", trained, "--out", file := tmp_path / "新 model.safetensors")
    best, export = ds.load(trained, "best"), ds.load(file)
    assert status == 0 and f"'ema' of step {best.step}, the best" in errors
    torch.testing.assert_close(export["ema"], best["ema"], rtol=0, atol=0)
    assert (export.step, export.config.mel, set(export)) == (best.step, best.config.mel, {"ema", "conventions"})
    assert file.stat().st_size < 10_000 + sum(tensor.nbytes for tensor in best["ema"].values())
    assert str(trained.parent).encode() not in file.read_bytes()
    source = next((trained / "corpus").rglob("*.wav"))
    for model, name in [(file, "a.wav"), (trained, "b.wav")]:
        assert cli("generate", model, source, "--out", tmp_path / name)[0] == 0
    assert (tmp_path / "a.wav").read_bytes() == (tmp_path / "b.wav").read_bytes()
    assert "ok" in cli("inspect", file)[1] and "--data" in cli("evaluate", file)[2]
    flip_byte(file)
    with pytest.raises(ds.CheckpointError, match="checksum"):
        ds.recipes.load(file)


def test_plain_forms_and_averages_of_any_run(folder, tmp_path, cli):
    train(folder)
    states = [ds.load(folder, step)["model"] for step in (8, 12)]
    for name in ("a.pt", "a.json"):
        assert cli("export", folder, "--out", tmp_path / name)[0] == 0
    torch.testing.assert_close(torch.load(tmp_path / "a.pt", weights_only=True), states[1], rtol=0, atol=0)
    assert json.loads((tmp_path / "a.json").read_text()) == {key: value.tolist() for key, value in states[1].items()}
    assert "steps 8, 12" in cli("export", folder, "--out", tmp_path / "a.safetensors", "--average", 2)[2]
    mean = {key: (states[0][key] + states[1][key]) / 2 for key in states[0]}
    torch.testing.assert_close(dict(ds.load(tmp_path / "a.safetensors")["model"]), mean)
    for words, message in [
        (["b.onnx"], "not as b.onnx"),
        (["b.bin"], ".safetensors"),
        (["b.pt", "--name", "modle"], "Did you mean 'model'"),
        (["b.pt", "--average", 4], "has 3"),
    ]:
        status, _, errors = cli("export", folder, "--out", tmp_path / words[0], *words[1:])
        assert status == 1 and message in errors and not list(tmp_path.glob("*b.*"))


def test_init_takes_the_shape_and_the_weights(trained, folder, tmp_path, cli):
    best = ds.load(trained, "best")
    status, _, errors = cli(*TINY, "--out", folder, "--init", trained, "steps=1")
    assert status == 0, errors
    assert ds.history(folder)["val/mel"][0] == best.metrics["val/mel"]
    torch.testing.assert_close(ds.load(folder, 0)["discriminators"], best["discriminators"], rtol=0, atol=0)

    cli("export", trained, "--out", file := tmp_path / "a.safetensors")
    words = (*TINY, "--out", tmp_path / "deeper", "--init", file, "steps=1", "generator.layers=3")
    status, _, errors = cli(*words)
    assert status == 1 and "Missing from the state" in errors
    assert "'typo', which matches no" in cli(*words, errors.split("'")[-2].replace("[", "[typo,"))[2]
    status, _, errors = cli(*words, errors.split("'")[-2])
    assert status == 0 and "mpd: --init has no weights for this, so it starts from scratch" in errors, errors
    file.unlink()
    assert cli("resume", tmp_path / "deeper", "steps=2")[0] == 0


@pytest.fixture(scope="module")
def published(shared, tmp_path_factory):
    """A narrow HiFi-GAN V1 from transformers, and its files as the published code writes them."""
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

    folder = tmp_path_factory.mktemp("cp_hifigan")
    config = json.loads((shared / "configs/hifi-gan/config_v1.json").read_text()) | {"upsample_initial_channel": 32}
    (folder / "config.json").write_text(json.dumps(config))
    shape = {key: value for key, value in config.items() if key.startswith(("upsample_", "resblock_"))}
    torch.manual_seed(0)
    theirs = SpeechT5HifiGan(SpeechT5HifiGanConfig(**shape, normalize_before=False)).eval()
    with warnings.catch_warnings(action="ignore"):
        for layer in theirs.modules():
            if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d):
                layer.reset_parameters()
                nn.utils.weight_norm(layer).weight_g.data *= 1 + torch.rand_like(layer.weight_g)
    state = {key.replace("upsampler", "ups"): value for key, value in theirs.state_dict().items() if "." in key}
    torch.save({"generator": state}, folder / "g_00002500")
    mpd = MultiPeriodDiscriminator([2, 3], [4, 8]).state_dict()
    old = {
        key.replace("parametrizations.", "").replace(".original0", "_g").replace(".original1", "_v"): value
        for key, value in mpd.items()
    }
    torch.save({"mpd": old, "steps": 2500, "epoch": 3}, folder / "do_00002500")
    return folder, theirs, mpd


def test_a_published_hifigan_matches_another_implementation(published, mel, tmp_path, cli):
    folder, theirs, _ = published
    with torch.no_grad():
        expected = theirs(mel.T)
    assert expected.std() > 0.05
    torch.testing.assert_close(ds.recipes.load(folder / "g_00002500").synthesise(mel), expected, rtol=0, atol=1e-5)
    ds.audio.save(tmp_path / "in.wav", expected, 22050)
    assert cli("generate", folder, tmp_path / "in.wav", "--out", tmp_path / "out.wav")[0] == 0
    assert soundfile.info(tmp_path / "out.wav").frames == len(expected)
    alone = shutil.copy(folder / "g_00002500", tmp_path / "generator_v1")
    assert "no config.json beside it" in cli("generate", tmp_path, tmp_path / "in.wav", "--out", tmp_path / "b.wav")[2]
    assert cli("export", alone, "--out", tmp_path / "plain.pt")[0] == 0
    torch.save({"generator": torch.load(tmp_path / "plain.pt") | {"m_source.l_linear.bias": torch.ones(1)}}, alone)
    with pytest.raises(ds.CheckpointError, match="NSF-HiFiGAN"):
        ds.recipes.load(alone)


def test_training_starts_from_a_published_pair(published, folder, tmp_path, cli):
    source, _, mpd = published
    shape = ("discriminators.periods=[2,3]", "discriminators.period_channels=[4,8]", "discriminators.scales=0")
    status, _, errors = cli(*TINY, "--out", folder, "--init", source / "g_00002500", "steps=1", *shape)
    assert status == 0 and "step 2,500" in errors, errors
    first = ds.load(folder, 0)
    assert all(torch.equal(first["discriminators"][f"mpd.{key}"], value) for key, value in mpd.items())
    assert torch.equal(first["ema"]["conv_post.bias"], ds.load(source)["generator"]["conv_post.bias"])
    assert cli("export", folder, "--out", tmp_path / "tuned.pt")[0] == 0
    assert torch.load(tmp_path / "tuned.pt").keys() == ds.load(source)["generator"].keys()


@pytest.mark.parametrize("which", ["fourier", "hifigan"])
def test_onnx_matches_pytorch_at_three_lengths(which, trained, published, mel, tmp_path, cli):
    import onnxruntime

    source = trained if which == "fourier" else published[0]
    status, _, errors = cli("export", source, "--out", tmp_path / "模型.onnx")
    assert status == 0, errors
    session, model = onnxruntime.InferenceSession((tmp_path / "模型.onnx").read_bytes()), ds.recipes.load(source)
    for mels in (mel[None, :, 50:57], mel[None, :, :64].repeat(3, 1, 1), mel[None]):
        (waves,) = session.run(None, {"mel": mels.numpy()})
        torch.testing.assert_close(torch.from_numpy(waves[-1]), model.synthesise(mels[-1]), rtol=0, atol=1e-4)
