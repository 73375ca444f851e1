"""What `check` finds in the sound itself, without a model, and how it prints many like problems."""

import json

import numpy as np
import pytest
import scipy.signal
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.data import audio_stats, read, signal_quality

RATE = 16000


def noise(length, seed=0):
    return np.random.default_rng(seed).normal(size=length)


def tones(length, *hertz):
    return sum(np.sin(2 * np.pi * each * np.arange(length) / RATE) for each in hertz)


def below(sound, wave, decibels):
    return sound / sound.std() * wave.std() * 10 ** (-decibels / 20)


def in_a_room(wave):
    response = noise(RATE // 2) * 10 ** (-3 * np.arange(RATE // 2) / (0.6 * RATE))
    return below(scipy.signal.fftconvolve(wave, response), wave, 0)


def with_a_pause(wave):
    return np.concatenate([wave, np.zeros(2 * RATE), wave])


FAULTS = {
    "hiss": (lambda x: x + below(noise(len(x)), x, 25), "dB below the speech"),
    "hum": (lambda x: x + below(tones(len(x), 60, 120, 180), x, 25), "hum of 60 Hz"),
    "background": (lambda x: x + below(tones(len(x), 262, 523, 784, 1319), x, 15), "through its pauses"),
    "no-speech": (lambda x: below(noise(len(x)), x, 3), "level hardly changes"),
    "reverberation": (in_a_room, "die away slowly"),
    "cut-off": (lambda x: x[: RATE + np.abs(x[RATE:]).argmax()], "ends in the middle of a sound"),
    "long-pause": (with_a_pause, "pause of 2."),
    "clipped": (lambda x: x.clip(-x.std() * 2, x.std() * 2), "stuck at its peak"),
}


@pytest.fixture(scope="module")
def waves(shared):
    clips = [clip for clip in read(shared / "prompts") if 40 < len(clip.text) < 70][:40]
    return [soundfile.read(clip.path)[0] for clip in clips]


def check(cli, folder, waves, rate=RATE):
    """The report, and the kind and message of each problem by its clip's number."""
    for number, wave in enumerate(waves):
        soundfile.write(folder / f"{number:02}.wav", wave / 2, rate)
    report = json.loads(cli("check", folder, "--json")[1])
    return report, [(int(each["path"][-6:-4]), each["kind"], each["message"]) for each in report["problems"]]


@pytest.mark.parametrize("rate", [8000, 16000])
def test_each_fault_is_named_once_with_its_evidence(waves, tmp_path, cli, rate):
    changed = [change(wave) for (change, _), wave in zip(FAULTS.values(), waves, strict=False)] + waves[len(FAULTS) :]
    resampled = [soxr.resample(wave, RATE, rate) for wave in changed]
    resampled[7] = FAULTS["clipped"][0](soxr.resample(waves[7], RATE, rate))
    found = sorted(check(cli, tmp_path, resampled, rate)[1])
    assert [each[:2] for each in found] == list(enumerate(FAULTS))
    assert all(FAULTS[kind][1] in message for _, kind, message in found)


def test_a_fault_of_every_clip_is_one_note(waves, tmp_path, cli):
    report, found = check(cli, tmp_path, [FAULTS["hum"][0](wave) for wave in waves[:12]])
    assert found == [] and len(report["notes"]) == 1 and "Most clips have mains hum" in report["notes"][0]


def test_a_noisy_speaker_is_judged_by_their_own_clips(waves, tmp_path, cli):
    for number, wave in enumerate(waves):
        folder = tmp_path / ("telephone" if number < 6 else "studio")
        folder.mkdir(exist_ok=True)
        soundfile.write(folder / f"{number}.wav", (FAULTS["hiss"][0](wave) if number < 7 else wave) / 2, RATE)
    problems = json.loads(cli("check", tmp_path, "--json")[1])["problems"]
    assert [(each["path"], each["kind"]) for each in problems] == [(str(tmp_path / "studio/6.wav"), "hiss")]


@given(st.sampled_from([8000, 11025, 44100]), st.floats(1, 1.3), st.floats(0, 1), st.integers(1, 9000))
def test_measures_are_finite_and_do_not_depend_on_gain(rate, seconds, start, length):
    wave = 1e-3 * noise(round(seconds * rate), length).astype(np.float32)
    wave[int(start * (len(wave) - 1)) :][:length] *= 300
    hop = audio_stats.frame_length(rate)
    loud, quiet = (
        signal_quality.measure_quality(each, rate, each[: len(each) // hop * hop].reshape(-1, hop).var(1))
        for each in (wave, wave / 16)
    )
    assert np.isfinite(loud).all() and loud == pytest.approx(quiet, abs=0.02)


def test_like_problems_are_counted_by_folder_and_unlike_ones_shown(tmp_path, cli):
    soundfile.write(tmp_path / "here.wav", 0.1 * noise(RATE), RATE)
    rows = ["here.wav|one", *(f"{'ab'[number % 3 == 0]}/{number}.wav|two" for number in range(305)), "here.wav|a|b"]
    (tmp_path / "list.txt").write_text("\n".join(rows))
    text = cli("check", tmp_path / "list.txt")[1]
    assert "missing (305)" in text and text.count(".wav (list.txt") == 5 and "line 307" in text
    assert f"and 300 more like these, in {tmp_path / 'a'} (200), {tmp_path / 'b'} (100)" in text
    assert len(json.loads(cli("check", tmp_path / "list.txt", "--json")[1])["problems"]) == 306
