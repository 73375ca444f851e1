"""The source-filter synthesiser, and the vocoder and the codec that are built on it."""

import numpy as np
import pytest
import torch
from harness import bits

import dalsegno as ds
from dalsegno import audio, recipes
from dalsegno.data import synthetic
from dalsegno.recipes.codec.augmentation import AugmentedSegments
from dalsegno.recipes.codec.model import CodecAutoencoder
from dalsegno.recipes.codec.quantizer import ResidualQuantizer, SubspaceQuantizer
from dalsegno.recipes.common import excitation
from dalsegno.recipes.common.metrics import stoi
from dalsegno.recipes.engine import configure, training
from dalsegno.recipes.vocoder import model

KEYS = {"vocoder": "generator", "codec": "network"}


def config(recipe, *overrides):
    return configure.build_config(recipe, None, [f"{KEYS[recipe]}.name=source-filter", *overrides], preset="tiny")


def speech(utterances, rate=22050):
    waves = [synthetic.synthesize_utterance(np.random.RandomState(seed))[1] for seed in range(utterances)]
    return torch.from_numpy(audio.decoding.resample(np.concatenate(waves).astype(np.float32), 22050, rate))


@pytest.mark.parametrize("hertz", [80, 213, 700])
def test_pulses_have_their_pitch_and_unit_power(hertz):
    pulses = excitation.pulse_train(torch.full((1, 128), hertz * 256 / 22050), 256)[0]
    rises = ((pulses > pulses.max() / 2).int().diff() == 1).sum().item()
    assert rises * 22050 / len(pulses) == pytest.approx(hertz, abs=2)
    assert pulses.square().mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    "mel",
    [
        ["mel=hifigan"],
        ["mel=vocos"],
        ["mel.n_mels=400"],  # Some of its filters are empty.
        ["mel.power=2", "mel.log=db", "mel.f_min=80", "mel.floor=1e-9"],
        ["mel.n_fft=1022", "mel.win_length=800", "mel.hop_length=255", "segment=4080"],
    ],
)
def test_the_untrained_vocoder_rebuilds_speech_from_any_mel(mel):
    settings = config("vocoder", *mel, "generator.projections=8")
    wave = speech(1, settings.mel.sample_rate)
    made = model.synthesize(model.build_generator(settings), audio.MelTransform(settings.mel)(wave))
    length = min(len(wave), len(made))
    assert stoi(wave[:length], made[:length], settings.mel.sample_rate) > 0.9
    assert 0.8 < made.std() / wave.std() < 1.2


def test_the_vocoder_in_chunks_gives_the_wave_of_one_pass():
    generator = model.build_generator(config("vocoder"))
    mel = audio.MelTransform(generator.mel)(speech(8))[:, :900]
    assert mel.shape[1] == 900
    torch.testing.assert_close(
        model.synthesize(generator, mel, 256), model.synthesize(generator, mel), atol=1e-4, rtol=0
    )
    assert model.synthesize(generator, mel[:, :1]).isfinite().sum() == 256


@pytest.mark.parametrize("stack", [3, 4])
def test_the_codec_in_chunks_gives_the_wave_of_one_pass(stack):
    codec = CodecAutoencoder(config("codec", f"network.stack={stack}"))
    wave = speech(4, 16000).tile(4)[: 600 * codec.hop_length]
    assert len(wave) == 600 * codec.hop_length
    codec.quantizer.init_codebooks(codec.encoder(wave[None]))
    tokens = torch.cat(list(codec.encode_blocks([wave], 16000, 3)), 1)
    assert (tokens == codec.quantizer.encode(codec.encoder(wave[None])[0], 3)).float().mean() > 0.99
    with torch.no_grad():
        whole = codec.decoder(codec.quantizer.decode(tokens)[None])[0]
    torch.testing.assert_close(
        torch.cat(list(codec.decode_blocks([tokens], 16000, len(wave)))), whole, atol=1e-4, rtol=0
    )


def test_subspace_codebooks_fit_unseen_vectors_better_than_plain_ones_and_stay():
    torch.manual_seed(0)
    seen, unseen = torch.randn(2, 1, 200, 64) / torch.arange(1, 65).sqrt() + 5
    sizes = {"codebooks": 8, "size": 32, "dim": 64, "decay": 0.5}
    errors = []
    for quantizer in (ResidualQuantizer(revive_below=0, **sizes), SubspaceQuantizer(directions=4, **sizes)):
        quantizer.init_codebooks(seen)
        result = quantizer(unseen, torch.tensor([8]))
        errors.append(result.commitment)
    assert errors[1] < 0.9 * errors[0]
    codes = quantizer.codes.clone()
    assert not quantizer.update(result.residuals, result.tokens).any()
    assert torch.equal(quantizer.codes, codes) and quantizer.chosen.mean() == pytest.approx(0.5)


def test_augmented_segments_follow_the_seed_and_stay_in_range(tmp_path):
    audio.save(tmp_path / "a.wav", 0.99 * (torch.arange(16000) * 2 * torch.pi * 200 / 16000).sin(), 16000)
    segments, pitches = AugmentedSegments(ds.data.read(tmp_path), sample_rate=16000, length=6400, share=1), []
    for seed in range(20):
        torch.manual_seed(seed)
        first = segments[0]
        torch.manual_seed(seed)
        assert torch.equal(first, segments[0]) and first.shape == (6400,) and first.abs().max() <= 1
        pitches.append(2.5 * torch.fft.rfft(first).abs().argmax().item())
    assert 118 < min(pitches) < 150 and 210 < max(pitches) < 252


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("vocoder", []),
        ("vocoder", ["adversarial_after=2", "precision=bfloat16"]),
        ("codec", ["segment=3360", "quantizer.size=4"]),  # That is no whole number of tokens.
        ("codec", ["adversarial_after=2", "precision=bfloat16", "quantizer.size=4"]),
    ],
)
def test_training_resumes_exactly(recipe, overrides, folder, tmp_path):
    for place, steps in [(tmp_path / "unbroken", 5), (folder, 3), (folder, 5)]:
        training.train_config(config(recipe, *overrides, f"steps={steps}", "batch_size=2"), place)
    assert bits(folder) == bits(tmp_path / "unbroken")
    assert ("loss/discriminator" in ds.history(folder)) == ("adversarial_after=2" in overrides)


def test_a_trained_codec_gains_from_each_rate_and_its_files_decode(folder, tmp_path, cli):
    training.train_config(config("codec", "steps=2", "quantizer.codebooks=12", "segment=12800"), folder)
    codec, wave = recipes.load(folder), speech(1, 16000)
    assert codec.frame_rate == 25 and codec.rates[-1] == 1.5
    tokens = codec.encode(wave, 16000)
    scores = [stoi(wave, codec.decode(tokens[:count], length=len(wave)), 16000) for count in (1, 4, 12)]
    assert scores == sorted(scores) and scores[-1] > 0.6
    assert codec.decode(codec.encode(torch.zeros(1), 16000)).isfinite().sum() == 640
    audio.save(tmp_path / "a.wav", wave, 16000)
    assert cli("export", folder, "--out", tmp_path / "codec.safetensors")[0] == 0
    assert cli("generate", folder, tmp_path / "a.wav", "--out", tmp_path / "a.dsc")[0] == 0
    assert cli("generate", tmp_path / "codec.safetensors", tmp_path / "a.dsc", "--out", tmp_path / "b.wav")[0] == 0
    assert stoi(wave, audio.load(tmp_path / "b.wav")[0], 16000) == pytest.approx(scores[-1], abs=0.02)


def test_the_vocoder_in_onnx_gives_the_same_wave_at_any_length(folder, tmp_path, cli):
    import onnxruntime

    training.train_config(config("vocoder", "steps=2", "generator.layers=1", "generator.low_projections=1"), folder)
    assert cli("export", folder, "--out", tmp_path / "a.onnx")[0] == 0
    session, vocoder = onnxruntime.InferenceSession((tmp_path / "a.onnx").read_bytes()), recipes.load(folder)
    mel = audio.MelTransform(vocoder.mel)(speech(4))
    for mels in (mel[None, :, :300], torch.stack([mel[:, :17], mel[:, 40:57], mel[:, 80:97]])):
        (made,) = session.run(None, {"mel": mels.numpy()})
        expected = torch.stack([vocoder.synthesize(each) for each in mels])
        torch.testing.assert_close(torch.from_numpy(made), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("recipe", "old"), [("vocoder", "fourier"), ("codec", "spectral")])
def test_a_run_of_version_1_keeps_its_network_and_its_keys_still_work(recipe, old, folder, cli):
    key = KEYS[recipe]
    sizes = [f"{key}.channels=4", f"{key}.hidden=4", f"{key}.layers=1", f"{key}.projections=0", "loss.draft=1"]
    assert getattr(configure.build_config(recipe, None, sizes), key).name == "source-filter"
    words = "train", recipe, "--out", folder, *sizes, "batch_size=1", "adversarial_after=9"
    words += ("quantizer.size=4", "quantizer.dim=4") if recipe == "codec" else ()
    assert cli(*words, "steps=1", "preset_version=1")[0] == 0
    status, _, errors = cli(*words, "steps=2")
    assert status == 0 and "after step 1" in errors
    assert getattr(configure.read_run_config(folder), key).name == old
    assert getattr(configure.build_config(recipe, None, [], init=folder), key).name == old
