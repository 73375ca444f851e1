"""What the voice hears in its input: Whisper's content, and accompaniment."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from dalsegno import audio
from dalsegno.recipes.engine import configure
from dalsegno.recipes.voice import accompaniment, content
from dalsegno.recipes.voice.features import FeatureExtractor
from dalsegno.recipes.voice.spool import SpooledWave
from dalsegno.recipes.voice.whisper import WhisperLayers

CPU = torch.device("cpu")


def test_whispers_layers_give_what_transformers_gives(shared):
    import transformers

    name = "openai/whisper-tiny"
    encoder = transformers.WhisperModel.from_pretrained(name, encoder_layers=2, decoder_layers=0).encoder.eval()
    wave = audio.load(shared / "ljspeech/wavs/LJ001-0001.wav", 16000)[0].tile(4)[:480_000]
    to_mel = transformers.WhisperFeatureExtractor.from_pretrained(name)
    with torch.no_grad():
        theirs = encoder(to_mel(0.05 * wave.numpy(), sampling_rate=16000, return_tensors="pt").input_features)[0]
        torch.testing.assert_close(encoder.layer_norm(WhisperLayers(encoder)(wave)), theirs[0, 1:], atol=5e-3, rtol=0)


def test_whisper_keeps_time_across_chunks_and_takes_any_length(shared, monkeypatch):
    encoder = content.PretrainedEncoder("openai/whisper-tiny", None, CPU)
    wave = audio.load(shared / "ljspeech/wavs/LJ001-0001.wav", 16000)[0]
    whole = encoder(wave).float()
    monkeypatch.setattr(content, "_CHUNK", 200)
    chunked = encoder(wave).float()
    likeness = [functional.cosine_similarity(chunked.roll(shift, 0), whole).mean() for shift in (-1, 0, 1)]
    assert whole.shape == (len(wave) // 320 + 1, 384) and likeness[1] == max(likeness) and likeness[1] > 0.7
    assert encoder(torch.zeros(1)).isfinite().all() and len(encoder(wave[:320])) == 2


def find(wave):
    extractor = FeatureExtractor(configure.build_config("voice", None, (), preset="tiny"), CPU)
    spooled = SpooledWave([wave.numpy()], 22050)
    resampled = spooled.resample(16000)
    return accompaniment.find_accompaniment(resampled, extractor.stream(spooled, resampled)[0], 22050 / 256)


@pytest.mark.parametrize("instrument", ["tinysol/Cb*", "tinysol/Fl*", "trumpet/*.ogg"])
def test_an_instrument_is_found_behind_a_singer_from_when_it_starts(shared, instrument):
    song = audio.load(shared / "singing/vocadito/vocadito_1.flac", 22050)[0]
    played = audio.load(next(shared.glob(f"singing/{instrument}")), 22050)[0]
    assert find(played) is None
    start = 17 * 22050
    song[start:] += torch.from_numpy(np.resize(played, len(song) - start)) * (0.3 * song.std() / played.std())
    assert 16.5 < find(song) < 20


@pytest.mark.parametrize("name", ["singing/vocadito/vocadito_1.flac", "ljspeech/wavs/LJ001-0001.wav"])
def test_a_voice_alone_has_no_accompaniment_even_with_noise_and_hum(shared, name):
    wave = audio.load(shared / name, 22050)[0]
    noise = torch.randn(len(wave), generator=torch.Generator().manual_seed(0))
    hum = torch.sin(2 * torch.pi * 60 / 22050 * torch.arange(len(wave)))
    assert find(wave) is None and find(wave + 0.1 * wave.std() * (noise + hum)) is None
