"""Pitch, voicing and loudness."""

import numpy as np
import pyloudnorm
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dalsegno as ds
from dalsegno import audio


def tone(hertz, rate, harmonics=(1, 2, 3, 4, 5)):
    """`hertz` has a value for each sample."""
    phase = 2 * np.pi * np.cumsum(hertz) / rate
    return torch.from_numpy(sum(np.sin(n * phase) / n * (n * hertz < 0.45 * rate) for n in harmonics) / 3).float()


def cents(hertz, truth):
    return np.abs(1200 * np.log2(np.asarray(hertz) / truth))


def test_a_song_agrees_with_its_annotation(shared):
    truth = np.loadtxt(shared / "singing/vocadito/vocadito_1_f0.csv", delimiter=",")[:, 1]
    hertz, voiced = map(np.asarray, audio.pitch(*audio.load(shared / "singing/vocadito/vocadito_1.flac"), 256))
    sung = truth > 0
    assert np.mean(voiced[sung] & (cents(hertz[sung], truth[sung]) <= 50)) >= 0.95
    assert voiced[~sung].mean() < 0.15


@settings(max_examples=25)
@given(
    st.floats(65, 1300),
    st.sampled_from([(8000, 80), (16000, 320), (22050, 256), (48000, 100)]),
    st.sampled_from([1e-4, 1]),
    st.sampled_from([(1,), (1, 2, 3, 4, 5), tuple(range(1, 30))]),
)
def test_a_note_is_found_at_any_rate_level_and_brightness(hertz, framing, gain, harmonics):
    rate, hop = framing
    found = audio.pitch(gain * (tone(np.full(rate // 2, hertz), rate, harmonics) + 0.2), rate, hop)
    inner = slice(len(found.hertz) // 5, -len(found.hertz) // 5)
    assert len(found.hertz) == rate // 2 // hop + 1
    assert found.voiced[inner].all() and cents(found.hertz[inner], hertz).max() < 10


def test_short_notes_keep_their_octave():
    notes = 440 * 2 ** (np.arange(-24, 20) / 12)
    wave = torch.cat([torch.cat([torch.zeros(1600), tone(np.full(2400, hertz), 16000)]) for hertz in notes])
    hertz, voiced = (values[17::25] for values in audio.pitch(wave, 16000, 160))
    assert voiced.all() and cents(hertz, notes).max() < 10


def test_vibrato_without_a_fundamental_is_followed_in_time():
    hertz = 200 * 2 ** (np.sin(2 * np.pi * 5 * np.arange(16000) / 16000) / 12)
    found = audio.pitch(tone(hertz, 16000, (2, 3, 4, 5)), 16000, 160)
    assert cents(found.hertz[5:95], hertz[::160][5:95]).max() < 15


def test_noise_and_silence_are_unvoiced_and_the_pitch_glides_over_them():
    noise = 0.1 * torch.randn(8000, generator=torch.Generator().manual_seed(0))
    low, high = (tone(np.full(8000, hertz), 16000) for hertz in (110.0, 220.0))
    hertz, voiced = audio.pitch(torch.cat([low, noise, torch.zeros(8000), high]), 16000, 160)
    assert voiced[5:45].all() and voiced[155:195].all() and not voiced[55:145].any()
    assert (hertz[55:145].diff() > 0).all() and hertz.min() > 100 and hertz.max() < 240
    for wave in (noise, torch.zeros(8000), torch.ones(1)):
        assert not any(part.any() for part in audio.pitch(wave, 16000, 160))


@pytest.mark.parametrize("ringing", [False, True])
def test_a_loud_knock_does_not_silence_a_quiet_note(ringing):
    noise = torch.randn(1600, generator=torch.Generator().manual_seed(0))
    knock = (tone(np.full(1600, 90.0), 16000) if ringing else noise / 3) * (-torch.arange(1600) / 160).exp()
    hertz, voiced = audio.pitch(
        torch.cat([knock, torch.zeros(1600), tone(np.full(8000, 220.0), 16000) / 500]), 16000, 160
    )
    assert voiced[25:65].all() and cents(hertz[25:65], 220).max() < 10


def test_faint_hum_beside_a_whisper_is_unvoiced():
    noise = 0.1 * torch.randn(8000, generator=torch.Generator().manual_seed(0))
    assert not audio.pitch(torch.cat([noise, tone(np.full(8000, 100.0), 16000) / 5000]), 16000, 160).voiced.any()


@pytest.mark.parametrize("rate", [16000, 48000])
@pytest.mark.parametrize("hertz", [100, 1000, 5000])
def test_loudness_is_in_lufs(rate, hertz):
    wave = tone(np.full(rate, float(hertz)), rate, (1,))
    levels = audio.loudness(torch.cat([wave, torch.zeros(rate)]), rate, rate // 100)
    assert len(levels) == 201 and (levels[105:] == -100).all()
    assert levels[5:95].numpy() == pytest.approx(pyloudnorm.Meter(rate).integrated_loudness(wave.numpy()), abs=0.3)


@pytest.mark.parametrize("measure", [audio.pitch, audio.loudness])
@pytest.mark.parametrize(
    ("wave", "hop", "message"),
    [
        (torch.zeros(2, 100), 10, "one channel"),
        (torch.zeros(0), 10, "one channel"),
        (torch.zeros(100, dtype=torch.int16), 10, "float samples"),
        (np.zeros(100), 10, "torch.as_tensor"),
        (torch.full([100], torch.nan), 10, "NaN"),
        (torch.zeros(100), 0, "hop_length"),
    ],
)
def test_a_wrong_wave_is_named(measure, wave, hop, message):
    with pytest.raises(ds.Error, match=message):
        measure(wave, 16000, hop)


def test_a_wrong_range_is_named():
    with pytest.raises(ds.ConfigError, match="f_min < f_max"):
        audio.pitch(torch.zeros(100), 16000, 160, f_min=400, f_max=100)
