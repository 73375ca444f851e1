import dataclasses
import importlib.metadata
import json
import sys
from unittest import mock

import pytest
import torch

import dalsegno as ds
from dalsegno.recipes.common import judges
from dalsegno.recipes.vits.phonemes import PhonemeConfig
from dalsegno.recipes.vits.word_error import Transcriber, WordComparer, whisper_language

pytestmark = pytest.mark.judged
NAME = "en_US-ljspeech-medium"
TEXTS = {"LJ001-0002": "in being comparatively modern.", "LJ001-0008": "has never been surpassed."}


@pytest.fixture(scope="module")
def voice():
    return ds.recipes.load(NAME)


@pytest.fixture
def clips(shared):
    return [ds.data.Clip(path=shared / f"ljspeech/wavs/{name}.wav", text=text) for name, text in TEXTS.items()]


@pytest.fixture
def quick_quality():
    with mock.patch.object(judges.QualityJudge, "score", return_value=3.0):
        yield


def test_a_published_voice_is_measured_beside_the_recordings(cli, clips, tmp_path):
    listing = tmp_path / "my list 列表.txt"
    listing.write_text(f"{clips[0].path}|{clips[0].text}\n{clips[1].path}|has never been beaten.\n", "utf-8")
    status, out, err = cli("evaluate", NAME, "--data", listing, "--json")
    assert status == 0, err
    figures = json.loads(out)
    assert (figures["clips"], figures["words"], figures["recognizer"]) == (2, 8, "facebook/wav2vec2-base-960h")
    assert [row["speech"] for row in figures["scores"]] == ["this voice", "recordings"]
    for row in figures["scores"]:
        assert 1 / 8 <= row["word_error"] <= 3 / 8 and 0.6 < row["similarity"] < 0.97 and row["quality"] > 3.5
    assert figures["most_misheard"][0]["text"] == "has never been beaten."


def test_the_base_is_likeness_zero_of_an_adapted_voice(voice, clips, quick_quality, monkeypatch):
    monkeypatch.setattr(voice, "_weights", {"adapter.timbre.post.bias": torch.zeros(48)})
    waves = {0.7: clips[0].load(voice.sample_rate), 0: torch.zeros(voice.sample_rate)}
    monkeypatch.setattr(voice, "speak", lambda text, speaker, likeness: waves[likeness])
    ours, base, _ = voice.evaluate(clips, likeness=0.7, recognizer="none")["scores"]
    assert (ours["seconds"], base["speech"], base["seconds"], base["word_error"]) == (3.8, "base voice", 2, None)
    assert ours["similarity"] > base["similarity"] + 0.2


def test_the_base_of_another_voice_is_opened_again_or_left_out(voice, clips, quick_quality, monkeypatch, tmp_path):
    monkeypatch.setattr(voice, "config", voice.config.model_copy(update={"init": NAME, "method": "full"}))
    ours, base, _ = voice.evaluate(clips, recognizer="none")["scores"]
    assert base == ours | {"speech": "base voice"}
    monkeypatch.setattr(voice, "config", voice.config.model_copy(update={"init": str(tmp_path / "gone")}))
    with pytest.warns(UserWarning, match="The base voice is left out"):
        assert len(voice.evaluate(clips, recognizer="none")["scores"]) == 2


def test_a_recording_is_compared_only_with_its_speakers_others(voice, clips, quick_quality):
    named = [dataclasses.replace(clip, speaker=name) for clip, name in zip([*clips, clips[0]], "aab", strict=True)]
    first, second = voice.evaluate(named, recognizer="none")["similarity_by_speaker"]
    judge = judges.SpeakerJudge()
    one, other = (judge.embed(clip.load(16000), 16000) for clip in clips)
    assert first["recordings"] == pytest.approx(float(one @ other), abs=1e-3)
    assert second == {"speaker": "b", "clips": 1, "this voice": None, "recordings": None}


def test_whatever_is_missing_or_left_out_is_said_once(voice, clips, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with (
        mock.patch("importlib.metadata.distribution", side_effect=importlib.metadata.PackageNotFoundError),
        pytest.warns(UserWarning) as caught,
    ):
        real = voice.evaluate(clips, max_clips=1)["scores"][1]
    assert real == {"speech": "recordings", "word_error": None, "similarity": None, "quality": None, "seconds": 1.9}
    remedies = ["--max-clips takes more", 'pip install ".[transcribe]"', "pip install --no-deps distillmos"]
    assert [remedy in str(each.message) for remedy, each in zip(remedies, caught, strict=True)] == [True] * 3
    with pytest.raises(ds.ConfigError, match="transcribe extra"):
        voice.evaluate(clips, recognizer="openai/whisper-tiny")
    with pytest.raises(ds.ConfigError, match="--max-clips must be"):
        voice.evaluate(clips, max_clips=0)


def test_whisper_can_be_named_and_must_know_the_language(clips):
    assert "surpassed" in Transcriber("en", "openai/whisper-tiny").transcribe(clips[1].load(22050), 22050)
    with pytest.raises(ds.ConfigError, match="has no language 'jbo'"):
        Transcriber("jbo", "openai/whisper-tiny")
    names = ("en-gb-x-rp", "es-419", "cmn", "nb", "pt-br")
    assert [whisper_language(PhonemeConfig(language=name)) for name in names] == ["en", "es", "zh", "no", "pt"]


@pytest.mark.parametrize(
    ("language", "meant", "heard", "errors"),
    [
        ("en-us", "Dial 1234 now.", "dial one two three four now", 0),
        ("en-us", "In 1455,", "in fourteen fifty five", 0),
        ("en-us", "In 1455,", "in one thousand four hundred fifty five", 0),
        ("en-us", "Dr. {X} pays $5...", "doctor x pays five dollars", 0),
        ("en-us", "De-activated voicemail.", "deactivated voice mail", 0),
        ("en-us", "15", "fifty", 1),
        ("en-us", "16", "sixty", 1),
        ("en-us", "Two words.", "", 2),
        ("es", "¡Tiene veintiún mensajes, señor!", "tiene 21 mensajes señor", 0),
        ("es", "Marque quinientos veintiuno.", "Marque 521", 0),
        ("es", "Marque 1234.", "marque uno, dos, tres, cuatro", 0),
        ("es", "sesenta años", "70 anos", 2),
        ("de", "Dreihundertfünfundvierzig Straßen", "345 STRASSEN", 0),
        ("fr", "quatre-vingt-dix-sept, c’est ça", "97 c'est ça", 0),
        ("es", "doscientos veintidós", "221", 2),
        ("en-us", "70", "seventeen", 1),
        ("pl", "czterdzieści siedem", "47", 0),
        ("pt-br", "vinte e dois", "22", 0),
        ("pt-br", "vinte e três", "22", 3),
        ("ru", "Сто сорок семь", "147", 0),
        ("ru", "три", "3", 0),
        ("hi", "नमस्ते दुनिया।", "नमस्ते दुनिय", 1),
        ("ja", "こんにちは、せかい", "こんにちわせかい", 1),
    ],
)
def test_only_what_was_said_differently_counts(language, meant, heard, errors):
    edits = WordComparer(PhonemeConfig(language=language)).count_edits(meant, heard)
    assert edits.substituted + edits.deleted + edits.inserted == errors
