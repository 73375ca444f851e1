"""The default fine-tuning: what it learns of a real voice, and its promises on a tiny one."""

import json
import re
import sys

import numpy as np
import pytest
import scipy.signal
import torch
from harness import rows
from test_vits_full import write_corpus
from test_vits_speaking import speak_in_piper, speak_in_sherpa
from torch.testing import assert_close

import dalsegno as ds
from dalsegno.cli import main
from dalsegno.recipes.vits.adapt.substitutes import find_substitutes
from dalsegno.recipes.vits.networks.spectral_filter import BANDS, SpectralFilter, triangular_bands

pytestmark = pytest.mark.judged
QUIET = {"noise": 0, "duration_noise": 0}
PHASES = ("adapt.posterior_steps=4", "adapt.prosody_steps=2", "adapt.timbre_steps=2")
SHORT = ("train", "vits", "batch_size=2", "adapt.spoken_minutes=0.1", "adapt.lr=0.02", *PHASES)


def run_cli(*words):
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, words)))


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("data"), ["ann", "bo"])


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """A Piper voice of two speakers."""
    folder = tmp_path_factory.mktemp("base")
    data = write_corpus(folder, ["x", "y"])
    ds.recipes.train("vits", folder / "run", data=data, preset="tiny", overrides=["steps=4", "batch_size=2"])
    run_cli("export", folder / "run", "--at", 4, "--out", folder / "base.onnx")
    return folder / "base.onnx"


@pytest.fixture(scope="module")
def adapted(corpus, base, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "我的 voice"
    keys = ("steps=8", "save_every=1", "keep.last=null", "adapt.base_speaker=y")
    run_cli(*SHORT, "--data", corpus, "--init", base, "--out", out, *keys)
    return out


def test_the_filter_has_its_gains_and_rings_only_after_a_click():
    gains = torch.sin(torch.arange(BANDS) / 4)
    click = torch.zeros(1, 2048)
    click[0, 1000] = 1
    response = SpectralFilter(256, 22050)(click, gains[None, :, None].expand(-1, -1, 8))[0]
    assert response[:1000].abs().max() < 2e-3 < response[1001:1020].abs().max()
    assert_close(torch.fft.rfft(response).abs().log(), gains @ triangular_bands(BANDS, 1025, 22050), atol=0.03, rtol=0)


@pytest.mark.parametrize(("hop", "frames"), [(256, 1), (256, 9), (75, 4)])
def test_gains_of_zero_change_no_sample_and_a_gain_acts_at_its_own_frame(hop, frames):
    waves, gains = torch.randn(2, hop * frames), torch.zeros(2, BANDS, frames)
    assert torch.equal(SpectralFilter(hop, 16000)(waves, gains), waves)
    gains[:, :, frames // 2] = 1
    ratios = SpectralFilter(hop, 16000)(torch.ones_like(waves), gains)[0]
    assert abs(ratios.argmax() - (frames // 2 + 0.5) * hop) <= 1 and ratios.max() == pytest.approx(np.e, rel=1e-3)


def test_each_phase_trains_its_own_part_and_none_the_base_voice(adapted):
    def changed(step):
        before, after = (ds.load(adapted, each) for each in (step - 1, step))
        keys = [(name, key) for name in ("voice", "analyzer") for key in before[name]]
        return {".".join(key.split(".")[: 1 + (name == "voice")]) for name, key in keys
                if not torch.equal(before[name][key], after[name][key])}  # fmt: skip

    assert [changed(step) for step in (4, 6, 8)] == [
        {"posterior", "pitch"},
        {"adapter.durations", "adapter.pitch"},
        {"adapter.timbre"},
    ]
    assert "posterior 1 to 4, prosody 5 to 6, timbre 7 to 8. That will take about" in (
        (adapted / "log.txt").read_text("utf-8")
    )


def test_an_interrupted_run_and_likeness_zero_are_the_base_speaker(adapted, base):
    expected = ds.recipes.load(base).speak("sa mi", speaker="y", **QUIET)
    early, late = (ds.recipes.load(adapted, at=step) for step in (1, 8))
    for speaker in ("ann", "bo"):
        assert_close(early.speak("sa mi", speaker=speaker, **QUIET), expected)
        assert_close(late.speak("sa mi", speaker=speaker, likeness=0, **QUIET), expected)
    waves = [late.speak("sa mi", speaker=name, likeness=each, **QUIET) for name in ("ann", "bo") for each in (0.5, 1)]
    assert len({wave.numpy().tobytes() for wave in [*waves, expected]}) == 5


def test_an_export_holds_its_likeness_in_every_runtime(adapted, corpus, tmp_path, folder, cli):
    assert cli("export", adapted, "--at", 8, "--likeness", 0.5, "--out", tmp_path / "me.onnx")[0] == 0
    expected = ds.recipes.load(adapted, at=8).speak("sa mi", speaker="bo", likeness=0.5, **QUIET)
    again = ds.recipes.load(tmp_path / "me.onnx")
    assert_close(again.speak("sa mi", speaker="bo", **QUIET), expected)
    bo = again.speakers.index("bo")
    assert_close(speak_in_piper(tmp_path / "me.onnx", "sa mi", bo), expected, atol=1e-5, rtol=0)
    assert_close(speak_in_sherpa(tmp_path / "me.onnx", again.phonemes("sa mi"), bo)[0], expected, atol=1e-5, rtol=0)

    for preset, keys in {"small": PHASES, "tiny": ("full.rebuild.steps=1",)}.items():
        words = ("--data", corpus, "--init", tmp_path / "me.onnx", "--out", f"{folder} {preset}", "steps=1")
        status, _, said = cli("train", "vits", "--preset", preset, *words, "batch_size=2", *keys)
        assert status == 0 and "starts from that base voice, without the adapter" in said, said


def test_verify_passes_with_a_kill_while_the_posterior_is_rebuilt(corpus, base, cli):
    command = [sys.executable, "-m", "dalsegno", *SHORT, "--data", corpus, "--init", base]
    status, text, _ = cli("verify", "--steps", 8, "--", *command, "--out", "{run}")
    assert status == 0 and "Not tracked" not in text, text
    kills = list(map(int, re.match(r"Exact: after kills in steps ([\d, ]+), all", text)[1].split(",")))
    assert min(kills) <= 4 and max(kills) > 6


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        (["adapt.base_speaker=z"], "no speaker named 'z'"),
        (["init_skip=[dec]"], "Remove init_skip"),
        (["precision=bfloat16"], "Remove 'precision'"),
        (["--preset", "tiny"], "Use --preset small"),
    ],
)
def test_settings_that_cannot_work_are_refused(corpus, base, folder, cli, keys, remedy):
    status, _, said = cli(*SHORT, "--data", corpus, "--init", base, "--out", folder, *keys)
    assert status == 1 and remedy in said


def test_a_base_voice_is_needed_and_only_an_adapted_one_has_a_likeness(corpus, base, adapted, folder, cli):
    status, _, said = cli("train", "vits", "--data", corpus, "--out", folder)
    assert status == 1 and "--init en_US-ljspeech-medium" in said
    with pytest.raises(ds.ConfigError, match="Leave out --likeness"):
        ds.recipes.load(base).speak("sa", speaker="x", likeness=1)
    with pytest.raises(ds.ConfigError, match="likeness cannot be 1.5"):
        ds.recipes.load(adapted).speak("sa", speaker="bo", likeness=1.5)


def test_phonemes_that_the_base_never_heard_get_similar_ones():
    voice = ds.recipes.load("en_US-ljspeech-medium")
    id_map = voice.metadata["phoneme_id_map"]
    substitutes = find_substitutes(voice._weights["enc_p.emb.weight"], id_map)
    assert {each: substitutes[each] for each in "oβɣɲæ"} == {"o": "ɒ", "β": "b", "ɣ": "ɡ", "ɲ": "n", "æ": "a"}
    assert not substitutes.keys() & set("".join(voice.phonemes("The quick brown fox measured this hazy thing.")))
    assert find_substitutes(torch.randn(256, 192), id_map) == {}


def test_a_published_voice_learns_a_known_change_of_pace_and_tone(tmp_path, folder):
    """The recordings are the base voice itself, slower by 40% and with 12 dB less above 2.5 kHz."""

    def brightness(wave):
        hertz, power = scipy.signal.welch(np.asarray(wave), 22050)
        return 10 * np.log10(power[(hertz > 3500) & (hertz < 7000)].sum() / power[hertz < 1500].sum())

    def muffle(wave):
        low = scipy.signal.sosfiltfilt(scipy.signal.butter(6, 2500, fs=22050, output="sos"), wave)
        return torch.tensor(0.75 * low + 0.25 * wave.numpy()).float()

    voice, lines = ds.recipes.load("en_US-ljspeech-medium"), []
    subjects = ("Six sailors", "My neighbour's children", "Those thirsty horses", "She and Josh")
    for number, text in enumerate(
        f"{who} {what}." for who in subjects for what in ("sang all day", "chose fresh fish")
    ):
        ds.audio.save(tmp_path / f"{number}.wav", muffle(voice.speak(text, speed=1 / 1.4, seed=number)), 22050)
        lines.append(json.dumps({"path": f"{number}.wav", "text": text}))
    (tmp_path / "list.jsonl").write_text("\n".join(lines))
    steps = ["adapt.posterior_steps=100", "adapt.prosody_steps=20", "adapt.timbre_steps=60", "steps=180"]
    keys = [*steps, "batch_size=4", "adapt.spoken_minutes=0.2", "adapt.lr=0.005"]
    ds.recipes.train("vits", folder, data=tmp_path / "list.jsonl", init="en_US-ljspeech-medium", overrides=keys)

    text = "Some students chased the sheep across the fields."
    wanted, learnt = muffle(voice.speak(text, speed=1 / 1.4)), ds.recipes.load(folder, at="latest").speak(text)
    assert len(learnt) == pytest.approx(len(wanted), rel=0.1)
    assert len(voice.speak(text)) < 0.85 * len(wanted)
    assert brightness(learnt) == pytest.approx(brightness(wanted), abs=4)
    assert brightness(voice.speak(text)) > brightness(wanted) + 8
    assert "val/sound_error" in rows(folder)[-1]
