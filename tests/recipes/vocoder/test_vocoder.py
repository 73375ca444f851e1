"""The vocoder recipe, through the command line."""

import json
import shutil
import sys

import numpy as np
import pytest
import soundfile
import torch
from harness import assert_same_run, bits, checkpoint, kill_at_random, python, report_data, rows, steps_in

import dalsegno as ds
from dalsegno import audio
from dalsegno.data import Clip, splits, synthetic
from dalsegno.recipes.engine import configure, live_report, training
from dalsegno.recipes.vocoder import mel_files, model
from dalsegno.recipes.vocoder.train import VocoderTrainer

TINY = ("train", "vocoder", "--preset", "tiny")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocoder") / "声码器 run"
    training.train_config(config(), folder)
    return folder


def config(*overrides, preset="tiny"):
    return configure.build_config("vocoder", None, overrides, preset=preset)


def test_tiny_learns_and_is_adversarial_within_ten_steps(trained):
    history = ds.history(trained)
    assert min(history["loss/discriminator"]) == min(history["loss/feature"]) == 5
    assert history["val/mel"][20] < 0.8 * history["val/mel"][0]
    first, last = ds.load(trained, 10), ds.load(trained)
    for name in ("generator", "discriminators", "ema"):
        assert not any(torch.equal(first[name][key], last[name][key]) for key in last[name])
    assert audio.Mel(**last.config.mel) == audio.Mel.named("hifigan")
    assert not (trained / ".rehearsal").exists()
    assert "Warnings" not in (trained / "log.txt").read_text("utf-8")  # The package's own corpus passes the check.


def test_kills_and_workers_change_no_bit(shared, folder, tmp_path, cli, preloaded):
    words = [*TINY, "--data", shared / "ljspeech", "steps=60", "save_every=5", "validate_every=27"]
    assert cli(*words, "--out", tmp_path / "unbroken")[0] == 0
    kill_at_random(
        lambda n: ["-m", "dalsegno", *words, "--out", folder, f"workers={(1, 2, 0)[n]}"], folder, 3, seed=1, within=0.3
    )
    python("-m", "dalsegno", "resume", folder, "workers=1")
    assert_same_run(folder, tmp_path / "unbroken")
    status, _, errors = cli(*words, "--out", folder)
    assert status == 0 and "nothing to train" in errors
    assert_same_run(folder, tmp_path / "unbroken")


def test_verify_passes(cli):
    status, text, _ = cli("verify", "--steps", 6, "--", sys.executable, "-m", "dalsegno", *TINY, "--out", "{run}")
    assert (status, text[:6]) == (0, "Exact:"), text
    assert "Not tracked" not in text


def test_the_dry_run_changes_no_bit(trained, folder, monkeypatch):
    monkeypatch.setattr(training, "dry_run", lambda *_: None)
    training.train_config(config(), folder)
    assert_same_run(folder, trained)


def test_the_dry_run_meets_what_would_fail_late(folder, monkeypatch):
    monkeypatch.setattr("dalsegno.nn.losses.feature_matching_loss", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        training.train_config(config("steps=3000", "adversarial_after=2000"), folder)
    assert rows(folder) == steps_in(folder) == []


def test_a_time_limit_exits_75_and_resume_finishes(trained, folder, cli):
    status, _, errors = cli(*TINY, "--out", folder, "--time-limit", "0.001s")
    assert status == 75 and "Saved step 1 and exiting on the time limit" in errors
    assert cli("resume", folder)[0] == 0
    assert_same_run(folder, trained)


def test_changes_restart_and_fork(trained, folder, tmp_path, cli):
    shutil.copytree(trained, folder)
    assert cli("resume", folder, "steps=22", "save_every=5min", "device=cpu", "validate_every=7")[0] == 0
    status, _, errors = cli("resume", folder, "steps=24", "optim.lr=6e-5")
    assert status == 1 and "optim.lr: 0.006 -> 6e-05" in errors and "--allow-change optim.lr" in errors
    assert cli("resume", folder, "steps=24", "optim.lr=6e-5", "--allow-change", "optim.lr")[0] == 0
    rates = ds.history(folder)["lr"]
    assert rates[23] == pytest.approx(rates[22] / 100, rel=0.01)
    assert cli("fork", folder, "--at", 10, "--out", tmp_path / "fork")[0] == cli("resume", tmp_path / "fork")[0] == 0
    assert bits(tmp_path / "fork") == bits(trained)
    assert cli(*TINY, "--out", folder, "--restart", "steps=2", "seed=1")[0] == 0
    assert steps_in(folder)[-1] == 2


def test_generate_from_audio_a_mel_and_a_folder(trained, tmp_path, cli):
    source = tmp_path / "in put"
    wave = audio.load(trained / "corpus/babble-00.wav")[0][: 100 * 256]
    audio.save(source / "子/stereo.FLAC", torch.stack([wave, wave])[:, :-77], 44100)
    audio.save(source / "wave.wav", wave, 22050)
    audio.save(source / "short.wav", wave[:3], 22050)
    np.save(source / "mel.npy", audio.MelTransform(audio.Mel())(wave).numpy())
    np.save(source / "turned.npy", np.load(source / "mel.npy").T[None].astype(float))
    status, text, errors = cli("generate", trained, source, "--out", tmp_path / "out")
    assert (status, len(text.splitlines())) == (0, 5)
    assert errors == "Using the EMA weights of step 20, the best by val/mel.\n"
    made = {
        name: audio.load(tmp_path / f"out/{name}.wav")[0] for name in ("wave", "mel", "turned", "short", "子/stereo")
    }
    assert [len(each) for each in made.values()] == [25600, 25600, 25600, 3, 12762]
    torch.testing.assert_close(made["wave"], made["mel"], atol=2e-3, rtol=0)
    assert torch.equal(made["mel"], made["turned"])
    assert "step 10" in cli("generate", checkpoint(trained, 10), source / "mel.npy", "--out", tmp_path / "a.flac")[2]
    assert "overwrite the input" in cli("generate", trained, source / "wave.wav", "--out", source)[2]


@pytest.mark.parametrize(
    ("array", "status", "message"),
    [
        (np.zeros((100, 9)), 1, "[80, frames]"),
        (np.full((80, 9), np.nan), 1, "NaN"),
        (np.array([print]), 1, "not a NumPy array of numbers"),
        (np.full((80, 9), -80.0), 0, "Check its definition"),
    ],
)
def test_a_wrong_mel_is_named(trained, tmp_path, cli, array, status, message):
    np.save(tmp_path / "mel.npy", array)
    result = cli("generate", trained, tmp_path / "mel.npy", "--out", tmp_path / "a.wav")
    assert result[0] == status and "mel.npy" in result[2] and message in result[2]


@pytest.mark.parametrize("scale", ["ln", "log10", "log10 with digital silence", "[-4, 4]", "[0, 1]", "dB"])
def test_a_mel_on_another_scale_gives_a_warning(scale, trained, tmp_path, cli):
    wave = torch.as_tensor(synthetic.synthesize_utterance(np.random.RandomState(0))[1]).float()
    ln = audio.MelTransform(audio.Mel())(wave).numpy()
    decibels = 20 * ln / np.log(10)
    unit = np.clip(decibels / 100 + 0.8, 0, 1)
    scales = {
        "ln": ln,
        "log10": decibels / 20,
        "log10 with digital silence": np.pad(decibels / 20, ((0, 0), (20, 20)), constant_values=-10),
        "[-4, 4]": 8 * unit - 4,
        "[0, 1]": unit,
        "dB": decibels,
    }
    np.save(tmp_path / "mel.npy", scales[scale])
    status, _, errors = cli("generate", trained, tmp_path / "mel.npy", "--out", tmp_path / "a.wav")
    assert status == 0 and ("mel.npy has values from" in errors) == (scale != "ln")


@pytest.mark.parametrize("name", ["hifigan", "vocos"])
def test_the_mels_of_real_recordings_give_no_warning(name, shared):
    to_mel = audio.MelTransform(audio.Mel.named(name))
    for corpus in ("ljspeech", "prompts", "mandarin/aishell1"):
        for clip in ds.data.read(shared / corpus)[:5]:
            log_mel = to_mel(clip.load(to_mel.mel.sample_rate))
            assert mel_files.describe_scale_mismatch([log_mel], to_mel) is None, clip.path


def test_evaluate_uses_the_held_out_clips(trained, cli):
    early, late = (json.loads(cli("evaluate", trained, "--json", "--at", at)[1]) for at in ("0", "latest"))
    assert late["clips"] == len(ds.load(trained)["split"]["held_out"])
    assert late["mel_error"] == pytest.approx(ds.history(trained)["val/mel"][20], abs=0.01)
    assert early["mel_error"] > late["mel_error"] > 0
    assert 0.5 < late["stoi"] < 1
    assert early["griffin_lim"] == late["griffin_lim"] and late["griffin_lim"]["stoi"] > 0.9


def test_short_and_silent_clips_are_ordinary_and_val_data_is_kept_apart(folder, tmp_path, cli):
    for name, wave in {
        "silent": np.zeros(9000),
        "short": np.full(200, 0.1),
        "one": np.ones(1),
        "val": np.zeros(100),
    }.items():
        soundfile.write(tmp_path / f"{name}.wav", wave, 16000)
    (tmp_path / "list.txt").write_text("\ufeffsilent.wav|a\r\n\r\nshort.wav|\r\n.\\one.wav|c\r\nval.wav|d", "utf-8")
    (tmp_path / "val.txt").write_text("val.wav|d")
    status, _, errors = cli(
        *TINY, "--data", tmp_path / "list.txt", "--val-data", tmp_path / "val.txt", "--out", folder, "batch_size=8"
    )
    assert status == 0 and "Training on 3 clips" in errors
    history = ds.history(folder)
    assert "skipped_updates" not in history
    assert np.isfinite([value for series in history.values() for value in series.values()]).all()
    status, text, errors = cli("evaluate", folder, "--json")
    assert json.loads(text)["stoi"] is None and "STOI leaves out 1 of 1" in errors


@pytest.mark.parametrize(("poisoned", "status"), [([7, 9], 0), (range(7, 99), 1)])
def test_an_update_that_is_not_finite_is_skipped(folder, cli, monkeypatch, poisoned, status):
    step = VocoderTrainer.training_step
    monkeypatch.setattr(
        VocoderTrainer,
        "training_step",
        lambda self, batch, n: step(self, batch * (torch.nan if n in poisoned else 1), n),
    )
    result = cli(*TINY, "--out", folder)
    assert result[0] == status
    assert (
        "Step 7: loss/discriminator is nan" in result[2] and "loss/mel is nan" in result[2] and "babble-" in result[2]
    )
    assert ("5 such steps in a row" in result[2]) == bool(status)
    assert ds.history(folder)["skipped_updates"][9] == (3 if status else 2)
    assert all(tensor.isfinite().all() for tensor in ds.load(folder)["generator"].values())


@pytest.mark.parametrize(
    "overrides",
    [
        ["mel=vocos"],
        ["generator.projections=0", "precision=float16", "discriminators.scales=2"],
        ["generator.name=hifigan-v3", "generator.channels=16", "mel.name=tacotron2", "precision=bfloat16"],
        pytest.param(["device=cuda", "deterministic=true", "discriminators.scales=2"], marks=pytest.mark.gpu),
        pytest.param(
            ["device=cuda", "deterministic=true", "generator=hifigan-v2", "precision=float16"], marks=pytest.mark.gpu
        ),
    ],
)
def test_other_definitions_generators_and_precisions_resume_exactly(folder, tmp_path, overrides):
    for place, steps in [(tmp_path / "unbroken", 7), (folder, 5), (folder, 7)]:
        training.train_config(config(*overrides, f"steps={steps}", "segment=1024", "batch_size=2"), place)
    assert bits(folder) == bits(tmp_path / "unbroken")


@pytest.mark.parametrize(("name", "count"), [("v1", 13_926_017), ("v2", 925_985), ("v3", 1_462_273)])
def test_hifigan_has_the_published_shapes(shared, name, count):
    published, ours = (
        ds.load_config(shared / f"configs/hifi-gan/config_{name}.json"),
        config(f"generator=hifigan-{name}", preset="base"),
    )
    shape = ours.generator
    assert (shape.channels, shape.upsample_rates, shape.upsample_kernel_sizes, shape.resblock_dilations) == tuple(
        published[key]
        for key in ("upsample_initial_channel", "upsample_rates", "upsample_kernel_sizes", "resblock_dilation_sizes")
    )
    generator = model.build_generator(ours)
    assert sum(weight.numel() for key, weight in generator.named_parameters() if "original0" not in key) == count
    assert generator(torch.zeros(1, 80, 3)).shape == (1, 768)


@pytest.mark.parametrize(
    "overrides", [["generator.projections=3"], ["generator=hifigan-v2"], ["generator=hifigan-v3"], ["mel=vocos"]]
)
def test_chunks_leave_no_seam(overrides):
    torch.manual_seed(0)
    settings = config(*overrides)
    generator, mel = model.build_generator(settings), audio.MelTransform(settings.mel)(0.1 * torch.randn(40_000))
    torch.testing.assert_close(
        model.synthesize(generator, mel, chunk=50), model.synthesize(generator, mel), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["segment=5000"], "segment=4864 or segment=5120"),
        (["mel.hop_length=300"], "segment=3900 or segment=4200"),
        (
            ["generator=hifigan-v1", "mel.hop_length=128"],
            "generator.upsample_rates=[4,4,4,2] generator.upsample_kernel_sizes=[8,8,8,4]",
        ),
        (["mel.sample_rate=8000"], "f_max to 4000"),
        (["mel.hop_length=1024"], "mel.hop_length=256"),
        (["stpes=3"], "Did you mean 'steps'"),
        (["generator.layer=3"], "Did you mean 'layers'"),
        (["generator=hifigan"], "Did you mean 'hifigan-v"),
        (["mel=voco"], "Did you mean 'vocos'"),
        (["steps=0"], "greater than or equal to 1"),
        (["save_every=often"], "10min"),
        (["device=gpu0"], "There is no device 'gpu0'"),
        (["--data", "nowhere"], "nowhere"),
        (["--time-limit", "8"], "8h"),
        (["--allow-change", "optim.rl"], "Did you mean 'optim.lr'"),
    ],
)
def test_contradictions_are_refused_before_anything_is_written(folder, cli, words, message):
    status, _, errors = cli(*TINY, "--out", folder, *words)
    assert status == 1 and message in errors, errors
    assert not folder.exists()


def test_the_split_is_stable_as_clips_are_added_or_moved(tmp_path):
    def clips(root, count):
        return [Clip(path=tmp_path / root / f"{number}.wav", end=1.0) for number in range(count)]

    few, many = (
        splits.choose_held_out(splits.stable_names(each)) for each in (clips("a", 200), clips("b/wavs", 400)[::-1])
    )
    assert 10 < len(few) < 30
    assert few == [name for name in many if int(name) < 200]
    assert len(splits.choose_held_out("ab")) == 1
    [(training_part, held_out)] = splits.split_single_take(clips("a", 1))
    assert training_part.end == held_out.start == 0.9


def test_held_out_clips_stay_held_out_when_the_data_grows_and_moves(trained, tmp_path, cli):
    data = tmp_path / "data"
    shutil.copytree(trained / "corpus", data / "first")
    assert cli(*TINY, "--data", data, "--out", data / "run", "steps=2")[0] == 0
    before = json.loads(cli("evaluate", data / "run", "--json", "--at", 0)[1])
    audio.save(data / "second/new.wav", torch.rand(9000) - 0.5, 22050)
    moved = data.rename(tmp_path / "moved")
    status, _, errors = cli("resume", moved / "run", "steps=3", f"data={moved}", "--allow-change", "data")
    assert status == 0 and "Kept 33 clips" in errors and "held-out" not in errors
    assert json.loads(cli("evaluate", moved / "run", "--json", "--at", 0)[1]) == before


def test_other_held_out_audio_starts_the_contest_for_the_best_anew(trained, folder, tmp_path, cli):
    shutil.copytree(trained, folder)
    audio.save(tmp_path / "hard.wav", torch.sin(torch.arange(20_000) / 9) / 2, 22050)
    assert cli("resume", folder, "steps=21", f"val_data={tmp_path / 'hard.wav'}", "--allow-change", "val_data")[0] == 0
    assert cli("resume", folder, "steps=22")[0] == 0
    errors = ds.history(folder)["val/mel"]
    assert errors[20] < errors[21] and ds.load(folder, "best").step > 20


def test_the_report_is_written_on_the_way_and_its_failure_stops_nothing(trained, folder, cli, monkeypatch):
    assert cli("report", trained)[0] == 0
    assert "val/sample_1" in report_data(trained / "report.html")
    steps = []
    monkeypatch.setattr(live_report, "_MIN_PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(
        live_report, "_write_in_subprocess", lambda _: steps.append(max(ds.history(folder).get("lr", [0]))) or "no room"
    )
    status, _, errors = cli(*TINY, "--out", folder)
    assert (status, errors.count("report.html could not be written: no room")) == (0, 1)
    assert steps[0] < steps[-1] == 20
