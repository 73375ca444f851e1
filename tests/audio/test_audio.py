import dataclasses

import librosa
import numpy as np
import pystoi
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

import dalsegno as ds
from dalsegno import audio
from dalsegno.audio import Mel, MelTransform, decoding, stft


@pytest.fixture(scope="module")
def speech(shared):
    return audio.load(shared / "ljspeech/wavs/LJ001-0002.wav")[0]


def reference(wave, *, rate, n_fft=1024, hop=256, center=True, epsilon=0, power=1, floor=1e-5, stft=None, **filters):
    wave = wave.double().numpy()
    if not center:
        wave = np.pad(wave, (n_fft - hop) // 2, "reflect")
    spectra = librosa.stft(wave, n_fft=n_fft, hop_length=hop, center=center, **{"pad_mode": "reflect"} | (stft or {}))
    energy = np.sqrt(np.abs(spectra) ** 2 + epsilon) ** power
    return np.log(np.maximum(librosa.filters.mel(sr=rate, n_fft=n_fft, **filters) @ energy, floor))


@pytest.mark.parametrize(
    ("name", "convention"),
    [
        ("hifigan", {"rate": 22050, "n_mels": 80, "fmax": 8000, "center": False, "epsilon": 1e-9}),
        ("tacotron2", {"rate": 22050, "n_mels": 80, "fmax": 8000}),
        ("vocos", {"rate": 24000, "n_mels": 100, "htk": True, "norm": None, "floor": 1e-7}),
    ],
)
def test_named_mels_match_librosa(speech, name, convention):
    wave = torch.cat([speech, torch.zeros(3000)])
    np.testing.assert_allclose(MelTransform(Mel.named(name))(wave), reference(wave, **convention), atol=2e-3)


def test_every_other_field_matches_librosa(speech):
    mel = Mel.named("tacotron2", n_fft=512, hop_length=100, win_length=400, window="hamming", pad_mode="constant")
    mel = dataclasses.replace(mel, n_mels=40, f_min=55, power=2, log="db", floor=1e-8)
    options = {"win_length": 400, "window": "hamming", "pad_mode": "constant"}
    expected = reference(
        speech, rate=22050, n_fft=512, hop=100, power=2, floor=1e-8, stft=options, n_mels=40, fmin=55, fmax=8000
    )
    np.testing.assert_allclose(MelTransform(mel)(speech), expected * 10 / np.log(10), atol=1e-2)


def test_a_definition_is_a_value():
    mel = Mel.named("vocos")
    assert Mel(**dataclasses.asdict(mel)) == mel != Mel.named("hifigan") == Mel()
    for fields, message in [
        ({"sample_rate": 8000}, "f_max to 4000"),
        ({"win_length": 2048}, "win_length <= n_fft"),
        ({"scale": "hkt"}, "'htk'"),
    ]:
        with pytest.raises(ds.ConfigError, match=message):
            Mel(**fields)


@pytest.mark.parametrize("name", ["hifigan", "vocos"])
@pytest.mark.parametrize("length", [1, 2, 200, 1024])
def test_short_and_silent_waves_have_finite_mels_and_gradients(name, length):
    wave = torch.zeros(2, 1, length, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        mel = MelTransform(Mel.named(name))(wave)
    mel.sum().backward()
    assert mel.shape[-1] == (max(length // 256, 1) if name == "hifigan" else length // 256 + 1)
    assert mel.dtype == torch.float32
    assert mel.isfinite().all() and wave.grad.isfinite().all()


@given(st.integers(1, 9), st.integers(0, 30), st.integers(0, 30))
def test_reflection_matches_numpy(length, left, right):
    wave = torch.arange(length)
    padded = np.pad(wave.numpy(), 30, "reflect")  # NumPy 1.26 errs where the two sides differ.
    assert stft.reflect_pad(wave, left, right).tolist() == padded[30 - left : 30 + length + right].tolist()


@pytest.mark.parametrize(("n_fft", "hop"), [(1024, 256), (400, 160), (511, 100)])
def test_the_inverse_stft_inverts(n_fft, hop):
    wave, window, left = torch.randn(2, hop * 12), torch.hann_window(n_fft), (n_fft - hop) // 2
    spectra = stft.stft(stft.reflect_pad(wave, left, n_fft - hop - left), window, hop)
    torch.testing.assert_close(stft.istft(spectra, window, hop, left), wave, atol=1e-4, rtol=0)


@pytest.mark.parametrize("mel", [Mel(), Mel.named("tacotron2", power=2, log="db", floor=1e-10)])
def test_griffin_lim_is_intelligible_and_draws_nothing(speech, mel):
    state = torch.get_rng_state()
    wave = audio.griffin_lim(MelTransform(mel)(speech), mel)
    length = min(len(wave), len(speech))
    assert pystoi.stoi(speech[:length].numpy(), wave[:length].numpy(), 22050) > 0.94
    assert torch.equal(state, torch.get_rng_state())


def test_every_form_of_a_clip_is_the_same_speech(shared, speech):
    paths = list((shared / "wav-forms/one-clip").iterdir())
    assert len(paths) == 10
    for path in paths:
        wave, rate = audio.load(path, 22050)
        assert (wave.ndim, wave.dtype, rate) == (1, torch.float32, 22050)
        assert abs(len(wave) - len(speech)) <= (1024 if path.suffix == ".m4a" else 3)
        assert torch.cosine_similarity(wave[:41000], speech[:41000], 0) > 0.95, path


def test_odd_wavs_are_read_or_named(shared):
    for path in (shared / "wav-forms/scipy").glob("*.wav"):
        if any(word in path.name for word in ("eof", "incomplete", "36bit", "45bit", "53bit", "5S-64bit")):
            with pytest.raises(ds.DataError, match=path.name):
                audio.load(path)
        else:
            wave, _ = audio.load(path, 16000, mono=False)
            assert len(wave) == soundfile.info(path).channels
            assert 0 < wave.abs().max() <= 1


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".aiff", ".ogg", ".mp3"])
def test_saved_files_load_and_truncated_ones_do_not(folder, suffix):
    path, wave = folder / f"声音{suffix}", 0.1 * torch.randn(2, 80_000, generator=torch.Generator().manual_seed(0))
    audio.save(path, wave, 16000)
    assert audio.load(path, mono=False)[0].shape == wave.shape
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ds.DataError, match="truncated"):
        audio.load(path)


def test_saving_saturates_and_refuses_nan(tmp_path):
    path = tmp_path / "a.wav"
    audio.save(path, torch.tensor([1.5, -7, 1, -1, torch.inf, 0.5], requires_grad=True).bfloat16(), 8000)
    for wrong, message in [
        (torch.tensor([torch.nan]), "NaN"),
        (np.int16([5]), "floats"),
        (torch.zeros(900, 2), "channels"),
    ]:
        with pytest.raises(ds.DataError, match=message):
            audio.save(path, wrong, 8000)
    assert soundfile.read(path, dtype="int16")[0].tolist() == [32767, -32768, 32767, -32768, 32767, 16384]


def test_unusable_files_are_named(tmp_path):
    soundfile.write(tmp_path / "nan.wav", [0, np.nan], 8000, "FLOAT")
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 8000)
    (tmp_path / "text.wav").write_text("hello")
    for name, message in [
        ("nan", "NaN"),
        ("empty", "no samples"),
        ("text", "cannot be read"),
        ("gone", "no such file"),
    ]:
        with pytest.raises(ds.DataError, match=f"{name}.wav.*{message}"):
            audio.load(tmp_path / f"{name}.wav")


def test_resampling_does_not_overshoot(tmp_path):
    audio.save(tmp_path / "square.wav", 0.99 * torch.sin(torch.arange(48000) / 20).sign(), 48000)
    wave, _ = audio.load(tmp_path / "square.wav", 22050)
    assert len(wave) == 22050
    assert wave.abs().max() == pytest.approx(1, abs=1e-6)
    assert wave.abs().median() < 0.9  # Turned down as a whole, not clipped.


def test_trimming(tmp_path):
    tone = 0.5 * torch.sin(2 * torch.pi * 440 * torch.arange(22050) / 22050)
    audio.save(tmp_path / "a.wav", torch.cat([torch.zeros(11025), tone, torch.zeros(11025)]), 22050)
    audio.save(tmp_path / "silent.wav", torch.zeros(5000), 22050)
    assert torch.equal(audio.load(tmp_path / "a.wav", trim_db=60)[0], audio.load(tmp_path / "a.wav")[0][10240:34304])
    assert len(audio.load(tmp_path / "silent.wav", trim_db=60)[0]) == 5000


@pytest.mark.parametrize(
    "name", ["pcm16.aiff", "8k_ulaw.wav", "48k_stereo_pcm24.wav", "44k_stereo.mp3", "48k.opus", "aac.m4a"]
)
def test_a_span_equals_that_part_of_the_whole(shared, name):
    path = shared / f"wav-forms/one-clip/LJ001-0002_{name}"
    whole = audio.load(path, 22050)[0].numpy()
    for first in (0, 12345, 40000):
        np.testing.assert_allclose(decoding.read_span(path, first, 4096, 22050), whole[first : first + 4096], atol=1e-4)
