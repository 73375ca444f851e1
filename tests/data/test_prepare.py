"""`dalsegno prepare`."""

import json
import shutil
import tracemalloc

import numpy as np
import pyloudnorm
import pytest
import soundfile
from harness import contents, rows, started, wait_for
from hypothesis import given
from hypothesis import strategies as st

import dalsegno as ds
from dalsegno.audio import lufs
from dalsegno.data import read
from dalsegno.data.preparing import slicing


def manifest(out):
    return rows(out, "manifest.jsonl")


def accounted(summary):
    dropped = sum(each["seconds"] for each in summary["dropped"].values())
    return summary["kept"]["seconds"] + dropped + summary["trimmed_seconds"] == pytest.approx(
        summary["read"]["seconds"], abs=0.1
    )


@pytest.fixture(scope="module")
def joined(shared):
    return np.concatenate([soundfile.read(clip.path, dtype="int16")[0] for clip in read(shared / "prompts")])


@pytest.fixture
def few(shared, tmp_path):
    (tmp_path / "few").mkdir()
    for clip in read(shared / "ljspeech")[:4]:
        shutil.copy(clip.path, tmp_path / "few")
    return tmp_path / "few"


@pytest.mark.parametrize("limit", [15, 8])
def test_a_long_recording_is_cut_in_pauses_with_all_its_speech(joined, tmp_path, folder, cli, limit):
    soundfile.write(tmp_path / "long.wav", joined, 16000)
    summary = json.loads(cli("prepare", tmp_path / "long.wav", "--out", folder, "--max-seconds", limit, "--json")[1])
    assert accounted(summary) and (summary["dropped"], summary["cut_in_sound"]) == ({}, 0)
    levels = 10 * np.log10(np.square(joined[: len(joined) // 160 * 160] / 32768).reshape(-1, 160).mean(1) + 1e-12)
    speech, kept = levels > np.quantile(levels, 0.9) - 30, np.zeros(len(levels), int)
    for row in manifest(folder):
        start, end = round(row["source_start"] * 100), round(row["source_end"] * 100)
        kept[start:end] += 1
        assert (
            soundfile.info(folder / row["path"]).duration == pytest.approx(row["duration"], abs=1e-4)
            and row["duration"] <= limit
        )
        assert not speech[max(start - 2, 0) : start + 2].any() and not speech[end - 2 : end + 2].any()
    assert kept.max() == 1 and kept[speech].all()


def test_memory_does_not_grow_with_the_recording(joined, tmp_path, cli):
    def peak(copies):
        soundfile.write(tmp_path / f"{copies}.flac", np.tile(joined[: 16000 * 180], copies), 16000)
        tracemalloc.start()
        assert cli("prepare", tmp_path / f"{copies}.flac", "--out", tmp_path / f"out{copies}")[0] == 0
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(10) < 1.5 * peak(1)


@given(
    st.lists(st.tuples(st.sampled_from([0, 1e-7, 1e-3, 0.1]), st.integers(1, 400)), min_size=1),
    st.integers(49, 600),
    st.booleans(),
)
def test_pieces_never_pass_the_limit_overlap_or_lose_sound(stretches, limit, trim):
    envelope = np.concatenate([[0.1], *(np.full(count, power) for power, count in stretches)]).astype(np.float32)
    covered = np.zeros(len(envelope), int)
    for start, stop, *_ in slicing.slice_at_pauses(envelope, limit, trim=trim):
        assert 0 < stop - start <= limit
        covered[start:stop] += 1
    assert covered.max() == 1 and covered[(envelope >= 1e-3) | (not trim)].all()


def test_clips_come_out_even_and_every_one_is_accounted_for(shared, tmp_path, folder, cli):
    source, (wave, _) = tmp_path / "source", soundfile.read(shared / "ljspeech/wavs/LJ001-0002.wav")
    spiky = wave / 100
    spiky[9000] = 0.9
    recordings = {
        "安/stereo.wav": (np.stack([wave, wave / 2], 1).repeat(2, 0), 44100),
        "安/padded.flac": (np.pad(wave / 20, 30_000) + 0.1, 22050),
        "b/padded.wav": (wave[:6000], 22050),
        "b/spiky.wav": (spiky, 22050),
        "b/twin.wav": (wave[:6000], 22050),
        "b/told.wav": (np.tile(wave, 3), 22050),
        "b/silent.wav": (0 * wave, 22050),
        "b/tiny.wav": (wave[9000:9200], 22050),
    }
    for name, (samples, rate) in recordings.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(source / name, samples, rate)
    (source / "b/told.txt").write_text("three times")
    (source / "安/stereo.txt").write_text("in being comparatively modern.")
    (source / "b/broken.mp3").write_text("no")
    before = contents(source)
    summary = json.loads(
        cli("prepare", source, "--out", folder, "--sample-rate", 16000, "--max-seconds", 4, "--json")[1]
    )
    assert accounted(summary) and contents(source) == before
    dropped = {each["source"].split("b")[-1][1:]: each["reason"] for each in rows(folder, "dropped.jsonl")}
    assert dropped == {
        "silent.wav": "silent",
        "tiny.wav": "too-short",
        "told.wav": "too-long",
        "twin.wav": "duplicate",
        "oken.mp3": "unreadable",
    }
    clips = read(folder)
    assert [(clip.speaker, clip.text) for clip in clips] == [("b", None)] * 2 + [
        ("安", None),
        ("安", "in being comparatively modern."),
    ]
    assert {clip.split for clip in clips} == {"train", "val"}
    assert len(list(folder.glob("audio/*/*"))) == 4 and summary["below_loudness"] == 1
    waves = [soundfile.read(clip.path) for clip in clips]
    assert {(samples.ndim, rate) for samples, rate in waves} == {(1, 16000)}
    assert all(np.abs(samples).max() < 0.9 and abs(samples.mean()) < 1e-3 for samples, _ in waves)
    assert [pyloudnorm.Meter(16000).integrated_loudness(samples) for samples, _ in waves[2:]] == pytest.approx(
        [-23, -23], abs=0.25
    )  # pyloudnorm also counts a last block that is not full.
    assert clips[2].seconds == pytest.approx(2.1, abs=0.15)


def test_the_split_stays_when_clips_are_added_and_training_uses_it(shared, tmp_path, folder, cli):
    paths, source = sorted((shared / "digits/recordings").iterdir())[:300], tmp_path / "source"
    source.mkdir()
    splits = []
    for part, out in [(paths[::2], folder), (paths[1::2], folder), ([], tmp_path / "anew")]:
        for path in part:
            shutil.copy(path, source)
        assert cli("prepare", source, "--out", out)[0] == 0
        splits.append({row["path"]: row["split"] for row in manifest(out)})
    assert splits[0].items() < splits[1].items() and splits[1] == splits[2]
    held_out = list(splits[1].values()).count("val")
    assert 5 < held_out < 30
    assert (
        f"holding out {held_out} clips"
        in cli("train", "vocoder", "--preset", "tiny", "--data", folder, "--out", tmp_path / "run", "steps=1")[2]
    )


def test_it_resumes_after_a_kill(shared, tmp_path, folder, cli):
    words = ["prepare", shared / "prompts", "--sample-rate", 48000, "--out"]
    with started("-m", "dalsegno", *words, folder) as process:
        wait_for(lambda: len(list(folder.glob("audio/*/*.wav"))) > 80, process)
    with pytest.raises(ds.DataError, match="partly prepared"):
        read(folder)
    early = {path: path.stat().st_mtime_ns for path in folder.glob("audio/*/*.wav")}
    torn = min(early, key=early.get)
    torn.write_bytes(b"")  # As a power cut may leave it.
    assert cli(*words, folder)[0] == cli(*words, tmp_path / "unbroken")[0] == 0
    assert sum(path.stat().st_mtime_ns == stamp for path, stamp in early.items()) > 40
    resumed, unbroken = (
        {k: v for k, v in contents(out).items() if k.name != ".done.jsonl"} for out in (folder, tmp_path / "unbroken")
    )
    assert resumed == unbroken


def test_a_second_run_follows_the_source_and_deletes_only_its_own(few, cli):
    out = few / "prepared"
    cli("prepare", few, "--out", out)
    (out / "audio/all/mine.wav").write_text("mine")
    (few / "LJ001-0001.wav").unlink()
    shutil.copy(few / "LJ001-0002.wav", tmp := few / "tmp")
    (few / "LJ001-0002.wav").unlink()
    tmp.replace(few / "LJ001-0003.wav")
    assert cli("prepare", few, "--out", out)[0] == 0
    assert [round(clip.seconds) for clip in read(out)] == [2, 5]
    assert len(list(out.glob("audio/all/*"))) == 3


def test_what_it_refuses(few, folder, tmp_path, cli):
    cli("prepare", few, "--out", folder)
    before = contents(tmp_path)
    for words, message in [
        ([few, "--out", folder, "--max-seconds", 5], "other settings (max_seconds: 15.0 -> 5.0)"),
        ([folder, "--out", folder], "lie inside"),
        ([few, "--out", tmp_path], "lie inside"),
        ([folder, "--out", few], "holds other files"),
        ([few, "--out", tmp_path / "x", "--loudness", 23], "LUFS"),
        ([few, "--out", tmp_path / "x", "--max-seconds", "nan"], "--max-seconds"),
        ([few, "--out", tmp_path / "x", "--language", "en"], "--transcribe"),
    ]:
        status, _, errors = cli("prepare", *words)
        assert status == 1 and message in errors, errors
    assert contents(tmp_path) == before


def test_missing_text_is_transcribed_marked_and_left_as_corrected(few, folder, cli):
    (few / "LJ001-0001.txt").write_text("My own words.")
    words = ["prepare", few, "--out", folder, "--transcribe", "--whisper", "openai/whisper-tiny", "--language", "en"]
    status, text, errors = cli(*words)
    assert status == 0 and "3 clips have model-labelled text" in text, errors
    clips = read(folder)
    assert [clip.model_labelled for clip in clips] == [False, True, True, True]
    assert clips[0].text == "My own words." and "comparatively modern" in clips[1].text
    path = folder / "manifest.jsonl"
    path.write_text(path.read_text().replace("comparatively", "CORRECTED"))
    cli(*words)
    assert "CORRECTED modern" in read(folder)[1].text


def test_typed_text_and_splits_outlast_a_missing_source_and_new_speakers(few, tmp_path, folder, cli):
    source = tmp_path / "source"
    shutil.copytree(few, source / "ann/day 1")
    (source / "ann/day 1/LJ001-0001.txt").write_text("wrong")
    cli("prepare", source, "--out", folder)
    typed = [{"text": f"typed {number}"} | row for number, row in enumerate(manifest(folder))]
    (folder / "manifest.jsonl").write_text("\n".join(map(json.dumps, typed)))
    (source / "ann").rename(tmp_path / "away")
    soundfile.write(source / "new.wav", np.sin(np.arange(9000)), 22050)
    assert "4 clips of the last manifest" in cli("prepare", source, "--out", folder)[1]
    (tmp_path / "away").rename(source / "anne")
    (source / "anne/day 1/LJ001-0001.txt").unlink()
    cli("prepare", source, "--out", folder)
    expected = [(None if row["text"] == "wrong" else row["text"], row["split"]) for row in typed]
    assert [(row.get("text"), row["split"]) for row in manifest(folder)[1:]] == expected
    assert "was prepared from" in cli("prepare", few, "--out", folder)[2]


def test_a_twin_that_can_be_kept_is_and_cancelling_channels_are_not(few, folder, cli):
    wave, rate = soundfile.read(few / "LJ001-0001.wav")
    shutil.copy(few / "LJ001-0001.wav", few / "told.wav")
    (few / "told.txt").write_text("too long to keep")
    soundfile.write(few / "opposite.wav", np.stack([wave, 1e-3 * np.sin(np.arange(len(wave))) - wave], 1), rate)
    cli("prepare", few, "--out", folder, "--max-seconds", 6)
    assert [each["reason"] for each in rows(folder, "dropped.jsonl")] == ["channels", "too-long"]


@pytest.mark.parametrize("rate", [16000, 48000])
def test_loudness_is_that_of_the_standard_and_leaves_out_pauses(rate):
    tone = np.sin(2 * np.pi * 997 * np.arange(10 * rate) / rate).astype(np.float32)
    assert lufs.integrated_loudness(tone, rate) == pytest.approx(-3.01, abs=0.02)
    assert lufs.integrated_loudness(tone[: rate // 5] / 10_000, rate) == pytest.approx(-83.01, abs=0.05)
    assert lufs.integrated_loudness(np.concatenate([tone, tone / 100]), rate) == pytest.approx(-3.01, abs=0.1)
