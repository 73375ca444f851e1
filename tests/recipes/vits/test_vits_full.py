"""The paper's training as its users meet it, from nothing and from each kind of `--init`."""

import json
import re
import shutil
import sys

import numpy as np
import pytest
import torch
from harness import checkpoint, rows
from torch.testing import assert_close

import dalsegno as ds
from dalsegno.cli import main
from dalsegno.data import synthetic
from dalsegno.recipes.engine import configure
from dalsegno.recipes.vits.config import VitsConfig
from dalsegno.recipes.vits.metadata import build_metadata, default_id_map
from dalsegno.recipes.vits.networks.synthesizer import TRAINING_ONLY
from dalsegno.recipes.vits.utterances import Utterances
from dalsegno.recipes.vits.weight_norm import fold_weight_norm

TINY = ("train", "vits", "--preset", "tiny", "batch_size=2", "model.posterior_layers=2")  # An ONNX file implies 16.
EVERYTHING = "lacks: the posterior encoder, the duration predictor's training half, the discriminators."


def write_corpus(folder, speakers):
    """Eight clips of a second, and the path of their list."""
    lines = []
    for number in range(8):
        text, wave = synthetic.synthesize_utterance(np.random.RandomState(number))
        ds.audio.save(folder / f"{number}.wav", wave[:22050], 22050)
        lines.append(
            json.dumps({"path": f"{number}.wav", "text": text[:11], "speaker": speakers[number % len(speakers)]})
        )
    (folder / "list.jsonl").write_text("\n".join(lines))
    return folder / "list.jsonl"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("data"), ["ann"])


@pytest.fixture(scope="module")
def trained(corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "run"
    ds.recipes.train("vits", out, data=corpus, preset="tiny", overrides=["steps=10", "batch_size=2"])
    return out


@pytest.fixture(scope="module")
def onnx_voice(trained):
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(trained), "--at", "10", "--out", str(trained.with_name("voice.onnx"))])
    return trained.with_name("voice.onnx")


def speaking_weights(run, step):
    weights = fold_weight_norm(ds.load(run, step)["voice"])
    return {name: tensor for name, tensor in weights.items() if not name.startswith(TRAINING_ONLY)}


def losses(row):
    return {name.removeprefix("loss/") for name in row if name.startswith("loss/")}


def test_tiny_learns_with_all_of_the_papers_losses(trained):
    first, *_, last = rows(trained)
    assert losses(last) == {"mel", "kl", "duration", "adversarial", "feature_matching", "discriminator"}
    assert all(last[f"val/{name}"] < first[f"val/{name}"] for name in ("mel", "kl", "duration"))
    assert "val/sound_error" in last and "val/sample_1" in last


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_both_phases_accumulate_in_mixed_precision(corpus, onnx_voice, folder, cli, precision):
    keys = ("steps=2", "full.rebuild.steps=1", "accumulate=2", f"precision={precision}", "full.segment_frames=4")
    status, _, said = cli(*TINY, "--data", corpus, "--init", onnx_voice, "--out", folder, *keys)
    assert status == 0 and "skipped" not in said.replace("Skipped enc_q", ""), said
    _, rebuilding, training = rows(folder)
    assert np.isfinite([rebuilding["loss/posterior"], training["loss/kl"], training["loss/adversarial"]]).all()


def test_rebuilding_trains_what_an_onnx_file_lacks_and_nothing_else(corpus, trained, onnx_voice, folder, cli):
    keys = ("steps=9", "full.rebuild.steps=8", "full.rebuild.lr=0.01", "save_every=1", "keep.last=null")
    status, _, said = cli(*TINY, "--data", corpus, "--init", onnx_voice, "--out", folder, *keys)
    assert status == 0 and f"Steps 1 to 8 rebuild what --init {EVERYTHING}" in said
    assert "speaker's consent" in said and "ends with the voice" not in said
    assert_close(speaking_weights(folder, 8), speaking_weights(trained, 10), atol=1e-6, rtol=1e-6)
    for name in ("generator", "discriminators"):
        before, after = (ds.load(folder, step)[name] for step in (1, 8))
        changed = {key for key in before if not torch.equal(before[key], after[key])}
        assert changed == {key for key in before if name == "discriminators" or key.startswith(TRAINING_ONLY)}
    assert losses(rows(folder)[8]) == {"posterior", "durations", "mel", "discriminator"}
    assert not any(map(torch.equal, *(ds.load(folder, step)["generator"].values() for step in (8, 9))))

    for step in (8, 9):  # So that a resume repeats a step of each phase.
        shutil.rmtree(checkpoint(folder, step))
    assert "steps 8 to 9 match those from before" in cli("resume", folder)[2]

    # A checkpoint from within that phase has every weight, but is not ready either.
    half_done = folder / "checkpoints" / "step-00000004"
    said = cli(*TINY, "--data", corpus, "--init", half_done, "--out", f"{folder} 2", "steps=1")[2]
    assert EVERYTHING in said and "with steps=1, this run ends with the voice of --init" in said


def test_verify_passes_with_a_kill_in_each_phase(corpus, onnx_voice, cli):
    command = [sys.executable, "-m", "dalsegno", *TINY, "--data", corpus, "--init", onnx_voice, "full.rebuild.steps=2"]
    status, text, _ = cli("verify", "--steps", 4, "--", *command, "--out", "{run}")
    assert status == 0 and "Not tracked" not in text, text
    kills = list(map(int, re.match(r"Exact: after kills in steps ([\d, ]+), all", text)[1].split(",")))
    assert min(kills) <= 2 < max(kills)


@pytest.mark.parametrize("source", ["run", "G_10.pth", "G_10.pth alone"])
def test_discriminators_come_along_or_are_warmed_up(corpus, trained, tmp_path, folder, cli, source):
    stored, init = ds.load(trained, 10), trained / "checkpoints" / "step-00000010"
    if source != "run":
        init = tmp_path / "G_10.pth"
        for role, name in [("G", "voice"), ("D", "discriminators")][: 1 if "alone" in source else 2]:
            state = {
                key.replace("parametrizations.weight.original0", "weight_g").replace(
                    "parametrizations.weight.original1", "weight_v"
                ): tensor
                for key, tensor in stored[name].items()
            }
            torch.save({"model": state, "iteration": 1, "learning_rate": 2e-4}, tmp_path / f"{role}_10.pth")
        symbols = [chr(number) for number in range(256)]
        config = {"data": {"sampling_rate": 22050}, "model": {}, "symbols": symbols}
        (tmp_path / "config.json").write_text(json.dumps(config))
    keys = ("steps=1", "full.optim.discriminator_lr=1e-12")
    status, _, said = cli(*TINY, "--data", corpus, "--init", init, "--out", folder, *keys)
    assert status == 0, said
    if "alone" in source:
        assert "lacks: the discriminators." in said and losses(rows(folder)[1]) == {"mel", "discriminator"}
    else:
        assert "rebuild" not in said and "adversarial" in losses(rows(folder)[1])
        assert_close(ds.load(folder, 1)["discriminators"], stored["discriminators"])


def test_new_speakers_start_with_the_sound_of_the_base_and_then_differ(onnx_voice, tmp_path, folder, cli):
    data = write_corpus(tmp_path, ["bo", "cy"])
    keys = ("steps=3", "full.rebuild.steps=1", "save_every=1")
    assert cli(*TINY, "--data", data, "--init", onnx_voice, "--out", folder, *keys)[0] == 0
    base, before, after = ds.recipes.load(onnx_voice), *(ds.recipes.load(folder, at=step) for step in (1, 3))
    for speaker in ("bo", "cy"):
        assert_close(before.speak("sa mi", speaker=speaker), base.speak("sa mi"))
    assert not torch.equal(after.speak("sa mi", speaker="bo"), after.speak("sa mi", speaker="cy"))

    data.write_text(data.read_text().replace('"cy"', '"di"'))
    status, _, said = cli(*TINY, "--data", data, "--init", onnx_voice, "--out", folder, *keys, "steps=4")
    assert status == 1 and "speakers that this run's model lacks: 'di'" in said


def test_base_is_the_papers_model_but_keeps_that_of_init(onnx_voice):
    paper = configure.build_config("vits", None, [], preset="base")
    assert (paper.model.decoder_channels, paper.full.discriminator_channels, paper.full.optim.lr) == (512, 1024, 2e-4)
    slower = onnx_voice.with_name("slower.onnx")
    slower.write_bytes(onnx_voice.read_bytes())
    slower.with_suffix(".onnx.json").write_text(
        onnx_voice.with_suffix(".onnx.json").read_text("utf-8").replace("22050", "16000"), "utf-8"
    )
    config = configure.build_config("vits", None, [], preset="base", init=slower)
    assert (config.method, config.full, config.sample_rate) == ("full", paper.full, 16000)
    assert (config.model.decoder_channels, config.phonemes.type) == (32, "text")


def test_keys_of_full_training_are_refused_where_they_do_nothing():
    with pytest.raises(ds.ConfigError, match="no effect with method=adapt"):
        configure.build_config("vits", None, ["full.optim.lr=1e-4"], preset="small")


@pytest.mark.parametrize(("text", "min_frames", "frames"), [("a", 1, 26), ("a", 40, 40), ("a" * 30, 1, 63)])
def test_an_utterance_is_trimmed_but_long_enough_to_align(tmp_path, text, min_frames, frames):
    ds.audio.save(
        tmp_path / "a.wav", torch.cat([torch.zeros(8192), torch.full((5120,), 0.5), torch.zeros(8192)]), 22050
    )
    clips, known = [ds.data.Clip(path=tmp_path / "a.wav", text=text)], build_metadata(default_id_map("text"))
    item = Utterances(clips, VitsConfig(recipe="vits", preset="tiny"), known, min_frames=min_frames)[0]
    assert len(item.wave) == frames * 256
    assert item.wave.sum() == pytest.approx(2560, rel=1e-3)
