"""`generate` works in blocks, and gives what it would give at once. benchmarks/vocoder_memory.py measures an hour."""

import tracemalloc

import numpy as np
import pytest
import torch

from dalsegno import DataError, audio
from dalsegno.recipes.engine import configure
from dalsegno.recipes.vocoder import mel_files, model, recordings
from dalsegno.recipes.vocoder.generate import Vocoder


@pytest.fixture
def vocoder():
    sizes = ["generator.name=vocos", "generator.channels=4", "generator.hidden=4", "generator.layers=2"]
    mel = ["mel.n_fft=64", "mel.win_length=64", "mel.hop_length=16", "mel.n_mels=8"]
    config = configure.build_config("vocoder", None, [*sizes, *mel], preset="tiny")
    torch.manual_seed(0)
    return Vocoder(config, model.build_generator(config).state_dict(), {}, torch.device("cpu"))


@pytest.mark.parametrize("mel", [audio.Mel.named("vocos"), audio.Mel(), audio.Mel(hop_length=300, pad_mode="constant")])
def test_the_mel_of_blocks_is_the_mel_of_the_whole(mel):
    torch.manual_seed(0)
    transform, chunk = audio.MelTransform(mel), 10 * mel.hop_length
    for length in (1, 700, chunk - 1, chunk, chunk + 1, 3 * chunk, 3 * chunk + 1024):
        wave = torch.randn(length)
        blocks = list(recordings.covering_mel_blocks(transform, wave.split(999), chunk=10))
        torch.testing.assert_close(torch.cat(blocks, -1), recordings.covering_mel(transform, wave))


@pytest.mark.parametrize("rate", [8000, 22050, 48000])
def test_the_blocks_of_a_recording_are_what_load_gives(rate, tmp_path):
    square = (torch.arange(70_001) / 30).sin().sign()  # Resampling takes it past full scale.
    audio.save(tmp_path / "a.wav", torch.stack([square, square]), rate)
    blocks, length = recordings.read_wave_blocks(tmp_path / "a.wav", 22050)
    whole = audio.load(tmp_path / "a.wav", 22050)[0]
    assert length == len(whole)
    torch.testing.assert_close(torch.cat(list(blocks)), whole)


@pytest.mark.parametrize(
    "layout", [np.asarray, np.asfortranarray, lambda x: x.T.copy()[None], lambda x: x.astype(">f8")]
)
def test_the_blocks_of_a_mel_file_are_its_values(layout, tmp_path):
    values = np.random.default_rng(0).uniform(-11, 0, (80, 5000)).astype(np.float32)
    np.save(tmp_path / "a.npy", layout(values))
    blocks = list(mel_files.read_mel_blocks(tmp_path / "a.npy", audio.MelTransform(audio.Mel())))
    assert len(blocks) > 1 and np.array_equal(torch.cat(blocks, -1), values)


@pytest.mark.filterwarnings("ignore:.*has values from")
@pytest.mark.parametrize("name", ["in.wav", "in.npy"])
def test_five_times_the_input_takes_no_more_memory_and_leaves_no_seam(name, vocoder, tmp_path):
    """`tracemalloc` sees NumPy's arrays, which hold the input, and the profiler sees PyTorch's tensors."""
    peaks, transform = [], audio.MelTransform(vocoder.mel)
    for length in (300_000, 1_500_000):
        audio.save(tmp_path / "in.wav", 0.1 * torch.randn(length), 22050)
        log_mel = transform(audio.load(tmp_path / "in.wav")[0])
        np.save(tmp_path / "in.npy", log_mel.numpy())
        with torch.profiler.profile(profile_memory=True) as profiler:
            tracemalloc.start()
            vocoder.generate(str(tmp_path / name), tmp_path / "out.wav")
            arrays = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        events = [each for each in profiler.profiler.kineto_results.events() if each.name() == "[memory]"]
        tensors = np.cumsum([each.nbytes() for each in sorted(events, key=lambda each: each.start_ns())]).max()
        peaks.append(arrays + tensors)
    assert peaks[1] < 1.3 * peaks[0]
    with torch.no_grad():
        at_once = vocoder._generator(log_mel[None])[0].clamp(-1, 1)
    torch.testing.assert_close(audio.load(tmp_path / "out.wav")[0], at_once, atol=1e-4, rtol=0)


def test_a_wave_with_nan_leaves_the_earlier_output(vocoder, tmp_path):
    audio.save(tmp_path / "in.wav", 0.1 * torch.randn(1000), 22050)
    [out] = vocoder.generate(str(tmp_path / "in.wav"), tmp_path / "out.wav")
    earlier = out.read_bytes()
    vocoder._generator.head["out"].bias.data[0] = torch.nan
    with pytest.raises(DataError, match="holds NaN"):
        vocoder.generate(str(tmp_path / "in.wav"), out)
    assert out.read_bytes() == earlier
