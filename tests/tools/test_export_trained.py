"""Exporting the trained part of a model, also as peft loads it."""

import sys

import forking
import peft
import pytest
import safetensors.torch
import torch
import transformers
from harness import ROOT, checkpoint, python, train
from torch import nn
from torch.testing import assert_close

import dalsegno as ds


def small_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 8), nn.Linear(8, 2))


def fit(run, model, until):
    for _ in run.steps(until=until):
        model.zero_grad()
        model(torch.randn(6, 4)).square().mean().backward()
        for weight in model.parameters():
            weight.data -= 0.1 * weight.grad if weight.grad is not None else 0


def test_what_was_trained_in_any_stage_is_kept(folder, tmp_path, cli):
    for until in (3, 4):
        with ds.Run(folder) as run:
            run.track(model=(model := small_model()))
            model[:2].requires_grad_(False)
            fit(run, model, 2)
            model[2].requires_grad_(False)
            fit(run, model, until)
    assert cli("export", folder, "--trained", "--out", tmp_path / "part.safetensors")[0] == 0
    rebuilt = small_model()
    missing = rebuilt.load_state_dict(safetensors.torch.load_file(tmp_path / "part.safetensors"), strict=False)
    assert missing.missing_keys == ["0.weight", "0.bias", "1.weight", "1.bias"]
    assert_close(rebuilt.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert "has no peft adapter" in cli("export", folder, "--trained", "--out", tmp_path / "adapter")[2]


@pytest.mark.filterwarnings("ignore:.*now has model.0 frozen")
def test_what_was_trained_before_a_resume_is_kept(folder, tmp_path, cli):
    for until in (2, 4):
        with ds.Run(folder) as run:
            run.track(model=(model := small_model()))
            model[0].requires_grad_(until == 2)
            fit(run, model, until)
    assert "Leave out --trained" in cli("export", folder, "--trained", "--out", tmp_path / "a.pt")[2]


def test_a_model_with_nothing_frozen_is_refused(folder, tmp_path, cli):
    train(folder, 1)
    assert "Leave out --trained" in cli("export", folder, "--trained", "--out", tmp_path / "a.pt")[2]


@pytest.mark.parametrize("inject", [False, True])
@pytest.mark.parametrize("options", [{}, {"use_dora": True}, {"modules_to_save": ["3"], "bias": "lora_only"}])
def test_peft_loads_the_adapter(folder, tmp_path, cli, options, inject):
    config = peft.LoraConfig(r=2, lora_alpha=5, target_modules=["0", "2"], **options)
    with ds.Run(folder) as run:
        base = small_model().eval()
        model = peft.inject_adapter_in_model(config, base) if inject else peft.get_peft_model(base, config)
        run.track(model=nn.DataParallel(model, device_ids=[]) if inject else model)
        fit(run, model, 3)
    status, _, errors = cli("export", folder, "--trained", "--out", tmp_path / "my.adapter 1")
    assert status == 0 and "running_mean" in errors, errors
    loaded, x = peft.PeftModel.from_pretrained(small_model().eval(), tmp_path / "my.adapter 1"), torch.randn(3, 4)
    assert torch.equal(loaded(x), model(x)) and not torch.allclose(small_model().eval()(x), model(x))


def test_whisper_with_lora_saves_little_verifies_and_loads_in_peft(folder, tmp_path, cli, shared):
    """Both sides load one of the encoder's four layers, which are most of a step's time."""
    script, data = tmp_path / "whisper_lora.py", shared / "ljspeech"
    source = (ROOT / "examples/whisper_lora.py").read_text("utf-8")
    script.write_text(
        source.replace("Generation.from_pretrained(BASE", "Generation.from_pretrained(BASE, encoder_layers=1")
    )
    with forking.preloaded("peft", "transformers.models.whisper.modeling_whisper"):
        python(script, folder, data, 6)
    new = [path for path in checkpoint(folder, 6).iterdir() if path.stat().st_nlink == 1]
    assert sum(path.stat().st_size for path in new) < 3_500_000
    assert cli("export", folder, "--trained", "--out", tmp_path / "adapter")[2].count("\n") == 1
    base = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny", encoder_layers=1)
    loaded = peft.PeftModel.from_pretrained(base, tmp_path / "adapter")
    assert_close(dict(loaded.state_dict()), dict(ds.load(folder)["model"]), rtol=0, atol=0)
    status, text, _ = cli("verify", "--", sys.executable, script, "{run}", data, 3)
    assert (status, text[:6]) == (0, "Exact:"), text
