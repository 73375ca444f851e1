"""The CTC recogniser, with its real weights."""

import numpy as np
import pytest

from dalsegno.audio import decoding
from dalsegno.data import recognition
from dalsegno.errors import ConfigError


@pytest.fixture(scope="module")
def model():
    return recognition.CtcRecognizer()


def test_windows_and_blocks_change_neither_the_words_nor_their_times(model, shared, monkeypatch):
    wave = decoding.resample(*decoding.read(shared / "ljspeech/wavs/LJ001-0002.wav"), recognition.RATE)
    wave = np.concatenate([wave, wave])
    whole = model.log_probs(wave)
    monkeypatch.setattr(recognition, "_WINDOW_FRAMES", 60)
    parts = list(model.stream_log_probs(np.array_split(wave, 7)))
    assert [len(part) for part in parts] == [60, 60, 70] and len(whole) == 190
    assert model.decode(np.concatenate(parts)) == model.decode(whole) == " ".join(["in being comparatively modern"] * 2)
    assert (np.concatenate(parts).argmax(1) == whole.argmax(1)).mean() > 0.8


def test_one_sample_has_one_frame(model):
    assert np.exp(model.log_probs(np.zeros(1, np.float32))).sum(1) == pytest.approx([1])


def test_encode_ignores_case_punctuation_and_accents(model):
    assert model.encode("“Don’t, 'Café'—你 well-known!”") == [
        model.vocabulary[each] for each in "don't cafe well known"
    ]


def test_a_model_of_another_kind_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "whisper"}')
    with pytest.raises(ConfigError, match="CTC head. Check --recognizer"):
        recognition.CtcRecognizer(str(tmp_path))
