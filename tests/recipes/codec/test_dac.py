"""DAC against transformers, with small random weights that it saved: opening, fine-tuning and exporting."""

import json
import shutil
from unittest import mock

import huggingface_hub
import librosa
import numpy as np
import pytest
import torch
import transformers
from harness import bits
from safetensors.torch import load_file, save_file

import dalsegno as ds
from dalsegno import recipes
from dalsegno.recipes.codec.dac_train import MultiScaleMelLoss
from dalsegno.recipes.engine import configure

NAME = "descript/dac_16khz"
WAVE = 0.3 * torch.randn(5003, generator=torch.Generator().manual_seed(0))
FINE_TUNING = ["steps=6", "save_every=2", "validate_every=6", "batch_size=2", "segment=1280"]


def save_random(folder, strides=(2, 5, 8), **sizes):
    """transformers' own first weights are so small that any two decoders would agree within 1e-4."""
    torch.manual_seed(0)
    sizes = {"encoder_hidden_size": 2, "decoder_hidden_size": 24, "n_codebooks": 5, "codebook_size": 32} | sizes
    model = transformers.DacModel(transformers.DacConfig(downsampling_ratios=list(strides), **sizes)).eval()
    for name, weight in model.state_dict().items():
        if name.endswith("alpha"):
            weight.uniform_(0.5, 2)
        else:
            weight.normal_(0, 0.02 if name.endswith("bias") else 0.7 * weight[0].numel() ** -0.5)
    model.save_pretrained(folder)
    return model


def assert_same_codec(codec, theirs, wave=WAVE):
    rate, hop = codec.sample_rate, theirs.config.hop_length
    inputs = transformers.DacFeatureExtractor(sampling_rate=rate, hop_length=hop)(wave.numpy(), sampling_rate=rate)
    with torch.no_grad():
        tokens = theirs.encode(torch.tensor(np.array(inputs["input_values"]))).audio_codes
        assert torch.equal(codec.encode(wave, rate), tokens[0])
        for count in (1, len(codec.rates)):
            expected, found = theirs.decode(audio_codes=tokens[:, :count])[0][0], codec.decode(tokens[0, :count])
            assert len(found) == tokens.shape[2] * hop and expected.std() > 0.01
            torch.testing.assert_close(found[: len(expected)], expected, atol=1e-5, rtol=0)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return tmp_path_factory.mktemp("dac") / "模型 dac"


@pytest.fixture(scope="module")
def theirs(saved):
    return save_random(saved)


@pytest.fixture
def copy(saved, theirs, tmp_path):
    return shutil.copytree(saved, tmp_path / "copy")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, times = tmp_path_factory.mktemp("tones"), torch.arange(9000) / 16000
    for number in range(4):
        ds.audio.save(folder / f"{number}.wav", 0.3 * torch.sin(times * (900 + 300 * number)), 16000)
    return folder


@pytest.fixture(scope="module")
def tuned(saved, theirs, data, without_reports):
    recipes.train("codec", saved.with_name("run"), data=data, init=saved, preset="tiny", overrides=FINE_TUNING)
    return saved.with_name("run")


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


@pytest.mark.parametrize(("strides", "sizes"), [((2, 4, 5, 8), {}), ((2, 4, 8, 8), {}), ((3, 7), {"hidden_size": 5})])
def test_tokens_and_waves_are_those_of_transformers(tmp_path, strides, sizes):
    theirs = save_random(tmp_path, strides, decoder_hidden_size=48, sampling_rate=24000, **sizes)
    codec = recipes.load(tmp_path)
    assert codec.sample_rate == 24000 and len(codec.encode(WAVE, 24000).unique()) > 16
    for length in (1, 4 * theirs.config.hop_length, len(WAVE)):
        assert_same_codec(codec, theirs, WAVE[:length])


def test_chunks_leave_no_seams(saved, theirs):
    codec = recipes.load(saved)
    codec._model._chunk = 8
    assert codec._model.decoder.context < len(WAVE) // 80 // 4
    assert_same_codec(codec, theirs)


def test_the_quantiser_has_the_losses_and_gradients_of_transformers(saved, theirs):
    ours, latents = recipes.load(saved)._model.quantizer, torch.randn(2, 16, 9, requires_grad=True)
    quantized, _, _, commitment, codebook = theirs.quantizer(latents)
    result = ours(latents.mT, torch.tensor([5, 5]))
    totals = [
        (quantized.sin().mean() + 0.25 * commitment.mean() + codebook.mean(), theirs.quantizer),
        (result.latents.sin().mean() + 0.25 * result.commitment + result.codebook, ours),
    ]
    torch.testing.assert_close(
        *([total, *torch.autograd.grad(total, [latents, *m.parameters()])] for total, m in totals)
    )


def test_dropout_leaves_an_item_s_later_codebooks_out_of_its_latents_and_losses(saved, theirs):
    ours, latents = recipes.load(saved)._model.quantizer, torch.randn(2, 16, 9)
    result = ours(latents.mT, torch.tensor([1, 4]))
    alone = [theirs.quantizer(latents[[item]], count) for item, count in enumerate((1, 4))]
    torch.testing.assert_close(result.latents.mT, torch.cat([each[0] for each in alone]))
    torch.testing.assert_close(result.commitment, torch.cat([each[3] for each in alone]).mean())


def test_the_mel_loss_is_the_paper_s():
    waves, expected = torch.stack([WAVE, WAVE.roll(99) * torch.linspace(0, 1, len(WAVE))]), 0
    for scale in range(7):
        size = 32 * 2**scale
        spectra = torch.stft(waves, size, size // 4, window=torch.hann_window(size), return_complex=True).abs()
        filters = torch.from_numpy(librosa.filters.mel(sr=16000, n_fft=size, n_mels=5 * 2**scale))
        expected += (filters @ spectra).clamp_min(1e-5).log10().diff(dim=0).abs().mean()
    torch.testing.assert_close(MultiScaleMelLoss(16000)(*waves), expected)


@pytest.mark.parametrize("endings", [("weight_g", "weight_v"), [f"parametrizations.weight.original{n}" for n in "01"]])
def test_weight_norm_is_folded_and_a_stale_hop_length_is_not_believed(theirs, copy, endings):
    weights = load_file(copy / "model.safetensors")
    for name in [name for name, weight in weights.items() if name.endswith("weight") and weight.ndim == 3]:
        layer, weight = name.removesuffix("weight"), weights.pop(name)
        weights |= {layer + endings[0]: weight.norm(dim=(1, 2), keepdim=True), layer + endings[1]: 3 * weight}
    (copy / "model.safetensors").unlink()
    torch.save(weights, copy / "pytorch_model.bin")
    edit_config(copy, hop_length=512)
    assert_same_codec(recipes.load(copy), theirs)


def test_a_published_name_is_downloaded_once_and_works_in_a_config_file(saved, theirs, tmp_path, monkeypatch, cli):
    repository = tmp_path / "hub/models--descript--dac_16khz"

    def download(name, allow_patterns):
        (snapshot := repository / "snapshots" / ("7" * 40)).mkdir(parents=True)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(snapshot.name)
        for file in allow_patterns:
            shutil.copy(saved / file, snapshot)
        return str(snapshot)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", mock.Mock(side_effect=OSError))
    assert "give the folder that holds them" in cli("generate", NAME, "a.wav", "--out", "a.dsc")[2]
    assert f"Did you mean '{NAME}'" in cli("generate", "descript/dac_16kHz", "a.wav", "--out", "a.dsc")[2]
    huggingface_hub.snapshot_download.side_effect = download
    assert_same_codec(recipes.load(NAME), theirs)

    (tmp_path / "tune.yaml").write_text(f"init: {NAME}\n")
    config = configure.build_config("codec", tmp_path / "tune.yaml", [])
    assert huggingface_hub.snapshot_download.call_count == 2
    assert (config.init, config.preset, config.segment, config.adversarial_after) == (NAME, "base", 6080, 0)
    assert 0 < config.discriminator_warmup < config.steps and config.optim.lr < config.optim.discriminator_lr
    assert (config.loss.mel, config.loss.commitment, config.loss.codebook) == (15, 0.25, 1)


def test_files_come_back_at_their_length_and_evaluate_takes_a_folder(saved, theirs, data, tmp_path, cli):
    ds.audio.save(tmp_path / "a.wav", WAVE / 2, 22050)
    assert cli("generate", saved, tmp_path / "a.wav", "--out", tmp_path / "a.dsc", "--kbps", 2.5)[0] == 0
    assert cli("generate", saved, tmp_path / "a.dsc", "--out", tmp_path / "b.wav")[0] == 0
    assert recipes.load(saved).tokens(tmp_path / "a.dsc").shape == (2, 46)
    assert ds.audio.load(tmp_path / "b.wav")[0].shape == WAVE.shape
    figures = json.loads(cli("evaluate", saved, "--data", data, "--json")[1])
    assert [row["codebooks"] for row in figures["rates"]] == [1, 2, 4, 5]


def test_fine_tuning_warms_the_discriminators_up_and_then_moves_every_weight(theirs, tuned):
    first, warm, last = (ds.load(tuned, step) for step in (2, 4, 6))
    for name, weight in theirs.state_dict().items():
        assert torch.equal(warm["codec"][name], weight) and torch.equal(warm["ema"][name], weight)
        assert not torch.equal(last["codec"][name], weight)
    assert any(not torch.equal(weight, warm["discriminators"][key]) for key, weight in first["discriminators"].items())
    history = ds.history(tuned)
    assert min(history["loss/discriminator"]) == 1 and min(history["loss/adversarial"]) == 5
    assert 0 < history["codebook_use/5"][6] <= 1


def test_a_resume_is_exact_in_and_after_the_warm_up(tuned, folder, cli):
    assert cli("fork", tuned, "--at", 2, "--out", folder)[0] == 0
    for steps in (5, 6):
        assert cli("resume", folder, f"steps={steps}")[0] == 0
    assert bits(folder) == bits(tuned)


def test_transformers_loads_the_export_and_agrees_with_the_run(saved, tuned, data, tmp_path, cli):
    out = tmp_path / "我的 dac"
    assert cli("export", tuned, "--out", out, "--at", "latest")[0] == 0
    theirs, problems = transformers.AutoModel.from_pretrained(out, output_loading_info=True)
    assert isinstance(theirs, transformers.DacModel) and not any(problems.values())
    processor = transformers.AutoProcessor.from_pretrained(out)
    assert processor(WAVE.numpy(), sampling_rate=16000, return_tensors="pt")["input_values"].shape == (1, 1, 5040)
    codec = recipes.load(tuned, "latest")
    assert_same_codec(codec, theirs)
    [coded] = codec.generate(data / "0.wav", tmp_path / "a.dsc")
    assert torch.equal(recipes.load(out).tokens(coded), codec.tokens(data / "0.wav"))
    assert "encoded by another model" in cli("generate", saved, coded, "--out", tmp_path / "a.wav")[2]
    assert "Nothing was written" in cli("export", tuned, "--out", saved)[2]


def test_only_dac_is_exported_as_a_folder(data, folder, tmp_path, cli):
    recipes.train("codec", folder, data=data, preset="tiny", overrides=["steps=1"])
    assert "has the spectral network" in cli("export", folder, "--out", tmp_path / "out")[2]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (lambda folder: edit_config(folder, n_codebooks="nine"), "'nine' for n_codebooks"),
        (lambda folder: edit_config(folder, upsampling_ratios=[2, 5, 8]), "not its downsampling_ratios reversed"),
        (lambda folder: edit_config(folder, n_codebooks=6), "lacks quantizer.quantizers.5"),
        (lambda folder: edit_config(folder, codebook_dim=4), "do not fit its config.json"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "model-1-of-2.safetensors"), "shards"),
        (lambda folder: save_file({"decoder.model.0.bias": WAVE}, folder / "model.safetensors"), "Descript's own"),
    ],
)
def test_a_folder_that_cannot_be_used_is_explained(copy, damage, message):
    damage(copy)
    with pytest.raises(ds.CheckpointError, match=message):
        recipes.load(copy)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["network=dac", "quantizer.decay=0.9"], "has no quantizer.decay"),
        (["network.name=dac", "network.decoder_channels=4"], "decoder_channels=16 or more"),
        (["loss.codebook=1"], "Only DAC"),
        (["quantizer.decay=null"], "needs a number"),
    ],
)
def test_a_key_that_would_mean_nothing_is_refused(keys, message):
    with pytest.raises(ds.ConfigError, match=message):
        configure.build_config("codec", None, keys)
