"""Other projects' VITS models. Piper's own model code writes the files, and is the reference for their sound."""

import json
import shutil
import sys
from pathlib import Path

import huggingface_hub
import onnxruntime
import piper
import pytest
import torch
from piper.train.vits.models import SynthesizerTrn
from torch.testing import assert_close

import dalsegno as ds
from dalsegno.recipes.vits import espeak, hub
from dalsegno.recipes.vits.architecture import PIPER_SIZES
from dalsegno.recipes.vits.networks.discriminators import VitsDiscriminators

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated", "ignore:Constant folding"),
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning"),
]
TEXT = "The birch canoe slid on the smooth planks."
QUIET = {"noise": 0, "duration_noise": 0}
SMALL = {
    "inter_channels": 8,
    "hidden_channels": 8,
    "filter_channels": 16,
    "n_heads": 2,
    "n_layers": 1,
    "kernel_size": 3,
    "p_dropout": 0.1,
    "resblock": "2",
    "resblock_kernel_sizes": [3, 5],
    "resblock_dilation_sizes": [[1, 4], [2, 5]],
    "upsample_rates": [8, 8, 4],
    "upsample_initial_channel": 16,
    "upsample_kernel_sizes": [16, 16, 8],
}
PAIRED = SMALL | {"resblock": "1", "resblock_dilation_sizes": [[1, 3, 5]] * 2, "upsample_kernel_sizes": [16, 12, 4]}
X_LOW = SMALL | {"inter_channels": 96, "hidden_channels": 96, "filter_channels": 384, "n_layers": 6}
X_LOW |= {"upsample_initial_channel": 256, "resblock_kernel_sizes": [3, 5, 7]}
X_LOW |= {"resblock_dilation_sizes": [[1, 2], [2, 6], [3, 12]]}


def build_reference(settings, speakers=1, symbols=256, **options):
    """No weight is left at its first value, since a zero would hide a mistake."""
    torch.manual_seed(0)
    options = {"n_speakers": speakers, "gin_channels": 8 * (speakers > 1)} | options
    model = SynthesizerTrn(symbols, 513, 32, **settings, **options).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.03 * torch.randn_like(parameter)
    return model


def reference_wave(model, ids, speaker=0):
    inputs = torch.tensor([ids]), torch.tensor([len(ids)]), torch.tensor([speaker])
    return model.infer(*inputs, noise_scale=0, noise_scale_w=0)[0][0, 0]


def piper_config(speakers=(), language="en-us"):
    id_map, names = espeak.default_id_map(), {name: number for number, name in enumerate(speakers)}
    return piper.PiperConfig(256, len(speakers) or 1, 16000, language, id_map, piper.PhonemeType.ESPEAK, names)


def piper_ids(config):
    voice = piper.PiperVoice(session=None, config=config)
    return voice.phonemes_to_ids(voice.phonemize(TEXT)[0])


def write_onnx(model, config, path):
    model.dec.remove_weight_norm()
    model.forward = lambda ids, lengths, scales, sid=None: model.infer(
        ids, lengths, sid, noise_scale=scales[0], length_scale=scales[1], noise_scale_w=scales[2]
    )[0].unsqueeze(1)
    sid = torch.tensor([0]) if config.num_speakers > 1 else None
    inputs = torch.ones(1, 20).long(), torch.tensor([20]), torch.ones(3), sid
    names = {"input_names": ["input", "input_lengths", "scales", "sid"], "dynamic_axes": {"input": {1: "phonemes"}}}
    torch.onnx.export(model, inputs, path, opset_version=15, dynamo=False, **names)
    Path(f"{path}.json").write_text(json.dumps(config.to_dict()))


def write_original(folder, model, **values):
    data = {"sampling_rate": 22050, "add_blank": True, "text_cleaners": ["english_cleaners2"]} | values.pop("data", {})
    (folder / "config.json").write_text(json.dumps({"data": data, "model": PAIRED, **values}))
    torch.save({"model": model.state_dict(), "iteration": 3, "learning_rate": 2e-4}, folder / "G_900.pth")
    return folder / "G_900.pth"


def write_ckpt(path, model, settings):
    state = {f"model_g.{name}": tensor for name, tensor in model.state_dict().items()}
    state |= {f"model_d.{name}": tensor for name, tensor in VitsDiscriminators((2, 3), 64).state_dict().items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save({"state_dict": state, "global_step": 8, "hyper_parameters": settings | {"sample_rate": 16000}}, path)
    return path


@pytest.mark.parametrize("name", ["en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high"])
def test_a_published_voice_matches_onnx_runtime(name):
    voice, files = ds.recipes.load(name), hub.download_voice(name)
    ids = piper_ids(piper.PiperConfig.from_dict(json.loads(files.config.read_bytes())))
    inputs = {"input": [ids], "input_lengths": [len(ids)], "scales": torch.tensor([0.0, 1, 0]).numpy()}
    (expected,) = onnxruntime.InferenceSession(files.model).run(None, inputs)
    error = (voice.speak(TEXT, **QUIET) - torch.from_numpy(expected).flatten()).abs()
    # In float32, each of the two is by itself up to 1e-4 from the exact result at its worst sample.
    assert error.quantile(0.999) < 1e-4 and error.max() < 5e-4 and error.square().mean().sqrt() < 1e-5
    assert voice.config.model == PIPER_SIZES[name.rpartition("-")[2]]
    assert voice.metadata["base"]["licence"].endswith(f"/en/{name.replace('-', '/')}/MODEL_CARD")


@pytest.mark.parametrize(("settings", "speakers"), [(X_LOW, ()), (PAIRED, ("ann", "bob", "cy"))], ids=["x_low", "many"])
def test_pipers_onnx_files_open(settings, speakers, tmp_path):
    model, config = build_reference(settings, len(speakers) or 1), piper_config(speakers)
    write_onnx(model, config, path := tmp_path / "我的 voice.onnx")
    voice = ds.recipes.load(path)
    assert voice.speakers == list(speakers) and voice.sample_rate == 16000
    assert speakers or voice.config.model == PIPER_SIZES["x_low"]
    for number, name in enumerate(speakers or [None]):
        expected = reference_wave(model, piper_ids(config), number)
        assert_close(voice.speak(TEXT, speaker=name, **QUIET), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("trainer", ["old", "new"])
def test_pipers_checkpoints_open_and_train_on(trainer, tmp_path, cli):
    model, config = build_reference(SMALL, 2), piper_config(("ann", "bob"), "en")
    if trainer == "old":  # It pickled its paths, and kept the config above Lightning's folders.
        path = tmp_path / "lightning_logs/version_0/checkpoints/epoch=1-step=8.ckpt"
        write_ckpt(path, model, SMALL | {"dataset": [Path("dataset.jsonl")]})
        (tmp_path / "config.json").write_text(json.dumps(config.to_dict()))
    else:
        path = write_ckpt(tmp_path / "last.ckpt", model, {key: str(value) for key, value in SMALL.items()})
        (tmp_path / "me.onnx.json").write_text(json.dumps(config.to_dict()))
    wave = ds.recipes.load(path).speak(TEXT, speaker="bob", **QUIET)
    assert_close(wave, reference_wave(model, piper_ids(config), 1), atol=1e-5, rtol=0)
    if trainer == "new":
        keys = ("steps=1", "batch_size=2", "phonemes.language=es")
        status, *printed = cli("train", "vits", "--preset", "tiny", "--init", path, "--out", tmp_path / "run", *keys)
        assert status == 0 and "scratch" not in "".join(printed) and "derives from last.ckpt" in "".join(printed)
        assert ds.recipes.load(tmp_path / "run").phonemes("Cinco.") == ["θˈinko."]


def test_a_checkpoint_without_its_config_is_taken_as_english(tmp_path):
    path = write_ckpt(tmp_path / "a.ckpt", model := build_reference(SMALL), SMALL)
    with pytest.warns(UserWarning, match="no config.json beside a.ckpt.*American English"):
        voice = ds.recipes.load(path)
    assert_close(voice.speak(TEXT, **QUIET), reference_wave(model, piper_ids(piper_config())), atol=1e-5, rtol=0)


def test_the_original_vits_has_its_own_symbols_and_blanks(tmp_path, cli):
    model = build_reference(PAIRED, symbols=178, gin_channels=8)
    path = write_original(tmp_path, model)
    ids = [0, 50, 0, 156, 0, 43, 0, 102, 0, 4, 0]  # The five phonemes of "Hi.", between blanks.
    assert_close(ds.recipes.load(path).speak("Hi.", **QUIET), reference_wave(model, ids), atol=1e-5, rtol=0)

    status, _, errors = cli("export", path, "--out", tmp_path / "me.onnx")
    assert status == 0 and "sherpa-onnx cannot" in errors
    assert next(iter(piper.PiperVoice.load(tmp_path / "me.onnx").synthesize("Hi."))).phoneme_ids == ids
    assert cli("export", path, "--out", tmp_path / "g.safetensors")[0] == 0
    assert_close(ds.load(tmp_path / "g.safetensors")["generator"], model.state_dict())

    discriminators = VitsDiscriminators((2, 3), 64).state_dict()
    torch.save({"model": discriminators, "iteration": 3, "learning_rate": 2e-4}, tmp_path / "D_900.pth")
    status, *printed = cli("train", "vits", "--preset", "tiny", "--init", path, "--out", tmp_path / "run", "steps=1")
    assert status == 0 and "scratch" not in "".join(printed)


def test_a_fork_of_vits_lists_its_symbols_and_speakers(tmp_path):
    model = build_reference(PAIRED, 2, symbols=5)
    values = {"symbols": list("_ .ab"), "speakers": {"甲": 0, "乙": 1}}
    path = write_original(tmp_path, model, data={"add_blank": False, "text_cleaners": ["basic_cleaners"]}, **values)
    wave = ds.recipes.load(path).speak("Ab ba.", speaker="乙", **QUIET)
    assert_close(wave, reference_wave(model, [3, 4, 1, 4, 3, 2], 1), atol=1e-5, rtol=0)
    with pytest.warns(UserWarning, match="reads text with korean_cleaners, which only its own project has"):
        ds.recipes.load(write_original(tmp_path, model, data={"text_cleaners": ["korean_cleaners"]}, **values))
    with pytest.raises(ds.CheckpointError, match='has 5 symbols, not 178.*"symbols"'):
        ds.recipes.load(write_original(tmp_path, model))
    with pytest.raises(ds.CheckpointError, match="variant of VITS.*dp\\."):
        ds.recipes.load(write_original(tmp_path, build_reference(PAIRED, symbols=178, use_sdp=False)))
    (tmp_path / "config.json").unlink()
    with pytest.raises(ds.CheckpointError, match="no config.json beside it"):
        ds.recipes.load(path)


def test_a_faulty_voice_is_named(tmp_path, monkeypatch):
    files, model = hub.download_voice("en_US-john-medium"), tmp_path / "me.onnx"
    values = json.loads(files.config.read_bytes())
    with pytest.raises(ds.CheckpointError, match="me.onnx does not exist"):
        ds.recipes.load(model)
    model.write_bytes(b"<html>Not found</html>")
    with pytest.raises(ds.CheckpointError, match="me.onnx.json is missing"):
        ds.recipes.load(model)
    for text, message in [
        ("<html>", "is not JSON"),
        ("[]", "no Piper voice's config"),
        (json.dumps(values | {"audio": {}}), "audio.sample_rate"),
        (json.dumps(values | {"phoneme_id_map": {"a": [1]}}), "no id for '_'"),
        (json.dumps(values | {"phoneme_type": "pinyin"}), "'pinyin', and the vits recipe knows espeak and text"),
        ("\ufeff" + json.dumps(values), "cannot be read as an ONNX file"),
    ]:
        Path(f"{model}.json").write_text(text, "utf-8")
        with pytest.raises(ds.CheckpointError, match=message):
            ds.recipes.load(model)
    shutil.copyfile(files.model, model)
    Path(f"{model}.json").write_text(json.dumps(values | {"phoneme_id_map": {"_": [0], "^": [1], "$": [300]}}))
    with pytest.raises(ds.CheckpointError, match="phoneme id 300"):
        ds.recipes.load(f"{model}.json")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ds.CheckpointError, match=r'pip install ".\[vits\]"'):
        ds.recipes.load(model)


def test_a_name_that_cannot_be_downloaded_is_explained(tmp_path, monkeypatch):
    def download(repository, file):
        if not (tmp_path / file).is_file():
            raise huggingface_hub.errors.LocalEntryNotFoundError("no connection")
        return str(tmp_path / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    with pytest.raises(ds.CheckpointError, match="Check the name and the network"):
        ds.recipes.load("en_US-amy-low")
    with pytest.raises(ds.CheckpointError, match="as in en_US-ljspeech-medium"):
        ds.recipes.load("en_US-amy")
    (tmp_path / "voices.json").write_text(json.dumps({"en_US-amy-low": {}, "de_DE-eva_k-x_low": {}}))
    for typed in ("en_US-amy-high", "en-us-amy-low", "en_US-amy"):
        with pytest.raises(ds.CheckpointError, match="Did you mean 'en_US-amy-low'.*for en_US are en_US-amy-low.$"):
            ds.recipes.load(typed)
    with pytest.raises(ds.CheckpointError, match="Check the name and the network"):
        ds.recipes.load("de_DE-eva_k-x_low")
    with pytest.raises(ds.CheckpointError) as error:
        ds.recipes.load("my_tt-run")
    assert "There is no file or folder my_tt-run" in str(error.value)
