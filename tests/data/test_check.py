"""`dalsegno check`, and the check before training."""

import base64
import io
import json
import shutil
import sys

import numpy as np
import pytest
import soundfile
import soxr
from harness import python

from dalsegno.data import audio_stats, read


@pytest.fixture(scope="module")
def planted(shared, tmp_path_factory):
    """The prompts with one fault of each kind, and the file that has it."""
    root = tmp_path_factory.mktemp("planted") / "有 faults"
    (root / "audio").mkdir(parents=True)
    clips = [clip for clip in read(shared / "prompts") if len(clip.text) > 30][:60]
    texts = {f"{number}.wav": clip.text for number, clip in enumerate(clips)}
    waves = [soundfile.read(clip.path)[0] for clip in clips]
    changes = {
        "empty": lambda x: x[:0],
        "non-finite": lambda x: np.where(np.arange(len(x)) == 999, np.nan, x),
        "channels": lambda x: np.stack([x, x], 1),
        "silent": lambda x: 0 * x,
        "clipped": lambda x: (4 * x).clip(-1, 1),
        "dc-offset": lambda x: x + 0.1,
        "loudness": lambda x: x / 30,
        "upsampled": lambda x: soxr.resample(soxr.resample(x, 16000, 8000), 8000, 16000),
        "too-short": lambda x: x[8000:8200],
        "too-long": lambda x: np.pad(np.resize(x, 16000 * 39), (0, 16000)),
        "sample-rate": lambda x: soxr.resample(x, 16000, 8000),
        "duplicate": lambda _: waves[0],
    }
    kinds = [*changes, "missing", "unreadable", "truncated", "missing-text", "text-length"]
    faults = {kind: f"{number}.wav" for number, kind in enumerate(kinds, 1)}
    for number, wave in enumerate(waves):
        kind = ([None, *kinds] + [None] * 60)[number]
        subtype = "FLOAT" if kind == "non-finite" else "PCM_16"
        soundfile.write(
            root / f"audio/{number}.wav",
            changes.get(kind, lambda x: x)(wave),
            8000 if kind == "sample-rate" else 16000,
            subtype,
        )
    (root / "audio" / faults["missing"]).unlink()
    (root / "audio" / faults["unreadable"]).write_text("<html>not found</html>")
    cut = root / "audio" / faults["truncated"]
    cut.write_bytes(cut.read_bytes()[:20_000])
    texts |= {faults["missing-text"]: "", faults["text-length"]: "word " * 200, faults["duplicate"]: texts["0.wav"]}
    texts |= {
        faults["too-short"]: "a",
        faults["too-long"]: "some words " * 40,
        faults["silent"]: "</q><script>alert(1)</script>",
    }
    (root / "list.txt").write_text(
        "".join(f"audio/{name}|{text}\n" for name, text in texts.items()) + "audio/0.wav|a|b", "utf-8"
    )
    return root / "list.txt", faults


def test_each_planted_fault_is_reported_against_its_file(planted, cli):
    path, faults = planted
    status, text, _ = cli("check", path, "--json")
    report = json.loads(text)
    assert (status, report["clips"]) == (1, 60)
    found = {(each["kind"], each["path"], each["line"]) for each in report["problems"]}
    expected = {(kind, str(path.parent / "audio" / name), int(name[:-4]) + 1) for kind, name in faults.items()}
    assert found == expected | {("malformed", str(path), 61)}
    errors = {each["kind"] for each in report["problems"] if each["severity"] == "error"}
    assert errors == {"missing", "unreadable", "truncated", "empty", "non-finite", "malformed"}
    text = cli("check", path)[1]
    assert (
        "6 errors, 12 warnings" in text
        and f"{faults['clipped']} (list.txt, line 6)" in text
        and "16000 Hz (54)" in text
    )


@pytest.mark.parametrize(
    ("name", "clips", "minutes"), [("ljspeech", 32, 3.7), ("prompts", 316, 15.1), ("digits", 1000, 7.5)]
)
def test_clean_corpora_have_no_problems(shared, cli, name, clips, minutes):
    status, text, _ = cli("check", shared / name, "--json")
    report = json.loads(text)
    assert (status, report["clips"], round(report["seconds"] / 60, 1), report["problems"]) == (0, clips, minutes, [])
    assert sum(each["clips"] for each in report["durations"]) == clips


def test_it_starts_without_torch(shared):
    script = (
        "import sys, dalsegno.cli\ntry: dalsegno.cli.main(sys.argv[1:])\nfinally: assert 'torch' not in sys.modules"
    )
    assert "0 errors" in python("-c", script, "check", shared / "ljspeech").stdout


@pytest.mark.parametrize(
    ("source", "rate", "band"),
    [("ljspeech/wavs/LJ001-0002.wav", 48000, 22050), ("prompts/audio/activated.flac", 22050, 16000)],
)
def test_upsampling_is_traced_to_its_rate(shared, tmp_path, cli, source, rate, band):
    wave, own = soundfile.read(shared / source)
    soundfile.write(tmp_path / "a.wav", soxr.resample(wave, own, rate), rate)
    assert f"only the band of {band:,} Hz" in cli("check", tmp_path)[1]


def test_against_a_recipe_or_a_config_it_says_what_would_be_kept(shared, cli):
    report = json.loads(cli("check", shared / "prompts", "--recipe", "vocoder", "max_seconds=10", "--json")[1])
    assert (report["kept"]["clips"], report["dropped"]["too-long"]["clips"]) == (307, 9)
    assert report["kept"]["seconds"] + report["dropped"]["too-long"]["seconds"] == pytest.approx(report["seconds"])
    assert [each["kind"] for each in report["problems"]] == ["sample-rate"] + ["too-long"] * 9
    text = cli("check", shared / "ljspeech", "--config", shared / "configs/vocos/configs/vocos.yaml")[1]
    assert "most clips are at 22,050 Hz and vocos.yaml at 24,000 Hz" in text and "Kept 32 clips" in text
    status, text, _ = cli("check", shared / "ljspeech", "--recipe", "vocoder", "min_seconds=60")
    assert status == 1 and "none of its clips suits" in text


def test_duplicates_across_splits_whatever_their_container(shared, tmp_path, cli):
    shutil.copy(shared / "wav-forms/one-clip/LJ001-0002_pcm16.aiff", tmp_path)
    assert "across the val and train splits" in cli("check", shared / "ljspeech", "--val-data", tmp_path)[1]


def test_stretches_are_checked_against_their_file(shared, tmp_path, cli):
    (tmp_path / "wav.scp").write_text(
        f"a {shared / 'ljspeech/wavs/LJ001-0001.wav'}\nb {shared / 'wav-forms/found/common_voice_en_651325.mp3'}"
    )
    (tmp_path / "segments").write_text("1 a 0 2\n2 a 2 4.5\n3 a 8 12\n4 a 20 21\n5 b 1 2")
    report = json.loads(cli("check", tmp_path, "--json")[1])
    assert report["seconds"] == 5.5
    assert [(each["kind"], each["line"]) for each in report["problems"] if each["severity"] == "error"] == [
        ("empty", 4),
        ("truncated", 3),
    ]


def test_without_the_extra_an_m4a_names_it(shared, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    assert "m4a extra" in cli("check", shared / "wav-forms/one-clip/LJ001-0002_aac.m4a")[1]


def test_the_page_lets_you_hear_the_suspects(planted, tmp_path, cli, browser):
    assert cli("check", planted[0], "--html", tmp_path / "check.html")[0] == 1
    page = browser(tmp_path / "check.html")
    page.wait_for_function("() => [...document.querySelectorAll('audio')].every(a => a.duration > 0)")
    assert page.locator("audio").count() == 12
    assert page.get_by_text("</q><script>alert(1)</script>").count() == 1


def test_the_page_tells_namesakes_apart_and_plays_the_fault(tmp_path, cli, browser):
    time = np.arange(30 * 8000) / 8000
    for speaker, second in (("bob", 28), ("carol", 13)):
        (tmp_path / "data" / speaker).mkdir(parents=True)
        wave = np.sin(1400 * time) * np.sin(7 * time) * np.where(abs(time - second) < 0.5, 4, 0.2)
        soundfile.write(tmp_path / "data" / speaker / "001.wav", wave.clip(-1, 1), 8000)
    assert cli("check", tmp_path / "data", "--html", tmp_path / "check.html")[0] == 0
    cards = browser(tmp_path / "check.html").locator("article", has_text="clipped")
    assert sorted(title.split()[-1] for title in cards.locator("h3").all_inner_texts()) == [
        "bob/001.wav",
        "carol/001.wav",
    ]
    for player in cards.locator("audio").all():
        heard, rate = soundfile.read(io.BytesIO(base64.b64decode(player.get_attribute("src").partition(",")[2])))
        assert len(heard) <= 15 * rate and abs(heard).max() > 0.95
    assert "to 30.0 s, of 30.0 s" in cards.filter(has_text="bob").inner_text()


def test_training_checks_first_and_accounts_for_every_clip(planted, folder, cli, monkeypatch):
    words = ["train", "vocoder", "--preset", "tiny", "--data", planted[0], "--out", folder, "max_seconds=30"]
    status, _, errors = cli(*words, "steps=2")
    assert status == 0
    assert "Kept 54 clips" in errors and "too-long 1 clip (40.0 s)" in errors and "truncated 1 clip" in errors
    assert "line 61: it has 3 columns" in errors
    measured, measure = [], audio_stats.measure
    monkeypatch.setattr(audio_stats, "measure", lambda clip: (measured.append(clip), measure(clip))[1])
    assert cli(*words, "steps=3")[0] == 0
    assert len(measured) == 5  # Only those with errors are read again.


def test_training_refuses_an_empty_split(shared, planted, folder, tmp_path, cli):
    words, clip = ["train", "vocoder", "--preset", "tiny", "--out", folder], shared / "ljspeech/wavs/LJ001-0002.wav"
    (tmp_path / "gone.txt").write_text("gone.wav|x")
    for more, message in [
        (["--data", planted[0], "min_seconds=99"], "No clip of"),
        (["--data", planted[0], "--val-data", tmp_path / "gone.txt"], "nothing would be held out"),
        (["--data", clip, "--val-data", clip], "No clip is left to train on"),
    ]:
        status, _, errors = cli(*words, *more)
        assert status == 1 and message in errors


def test_a_datas_own_splits_are_kept_to(shared, folder, tmp_path, cli):
    for split, clip in zip(("train", "val", "val", "test"), read(shared / "ljspeech"), strict=False):
        (tmp_path / "data" / split).mkdir(parents=True, exist_ok=True)
        shutil.copy(clip.path, tmp_path / "data" / split)
    assert "Dropped: test split 1 clip" in cli("check", tmp_path / "data", "--recipe", "vocoder")[1]
    next(tmp_path.glob("data/train/*")).write_text("junk")
    assert "No clip is left to train on" in cli("train", "vocoder", "--data", tmp_path / "data", "--out", folder)[2]


def test_a_header_that_states_too_little_or_too_much_is_an_error(tmp_path, cli):
    for name, frames in [("crashed.wav", 900), ("cut.au", 90_000)]:
        soundfile.write(tmp_path / name, np.sin(np.arange(frames)), 8000)
        (tmp_path / name).write_bytes(((tmp_path / name).read_bytes() + bytes(range(256)) * 99)[:20_000])
    assert [each["kind"] for each in json.loads(cli("check", tmp_path, "--json")[1])["problems"]] == [
        "truncated",
        "unreadable",
    ]
