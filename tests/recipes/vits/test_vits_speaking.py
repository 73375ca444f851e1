"""Speaking with a voice, and its export in Piper and sherpa-onnx."""

import io
import json
import sys
import time
from unittest import mock

import onnxruntime
import piper
import pytest
import sherpa_onnx
import torch
from torch.testing import assert_close

import dalsegno as ds
from dalsegno.data import synthetic
from dalsegno.recipes.vits import hub
from dalsegno.recipes.vits.networks.synthesizer import Synthesizer

BASE = "en_US-ljspeech-medium"
TEXT = "The birch canoe slid on the smooth planks."
QUIET = {"noise": 0, "duration_noise": 0}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A tiny voice of several speakers."""
    folder = tmp_path_factory.mktemp("vits") / "我的 run"
    clips = ds.data.read(synthetic.write(folder.with_name("data")))[:8]
    rows = [f"{clip.path}|{('ann', 'bob')[number % 2]}|{clip.text}\n" for number, clip in enumerate(clips)]
    (data := folder.with_name("list.txt")).write_text("".join(["path|speaker|text\n", *rows]), "utf-8")
    values = {"steps": 1, "phonemes": {"lexicon": {"sql": "sequel"}}}
    ds.recipes.train("vits", folder, data=data, preset="tiny", config=values)
    return folder


@pytest.fixture(scope="module")
def voice(run):
    return ds.recipes.load(run)


def speak_in_piper(path, text, speaker=None):
    options = piper.SynthesisConfig(speaker_id=speaker, noise_scale=0, noise_w_scale=0, normalize_audio=False)
    chunks = piper.PiperVoice.load(path).synthesize(text, options)
    return torch.cat([torch.from_numpy(chunk.audio_float_array) for chunk in chunks])


def speak_in_sherpa(path, phonemes, speaker=0):
    tokens = str(path.with_suffix(".tokens.txt"))
    vits = sherpa_onnx.OfflineTtsVitsModelConfig(model=str(path), tokens=tokens, noise_scale=0, noise_scale_w=0)
    tts = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(sherpa_onnx.OfflineTtsModelConfig(vits=vits)))
    request = sherpa_onnx.GenerationConfig()
    request.phoneme_codepoints = [[ord(phoneme) for phoneme in sentence] for sentence in phonemes]
    request.sid, request.silence_scale = speaker, 1
    speech = tts.generate("", request)
    return torch.tensor(speech.samples), speech.sample_rate


def test_options_change_the_speech(voice):
    def speak(text="sa mi no fu.", speaker=voice.speakers[0], **options):
        return voice.speak(text, speaker=speaker, **options)

    state = torch.get_rng_state()
    assert speak().equal(speak()) and not speak().equal(speak(seed=1)) and state.equal(torch.get_rng_state())
    assert speak(**QUIET).equal(speak(seed=1, **QUIET))
    assert len(speak(speed=0.25, **QUIET)) > 1.5 * len(speak(**QUIET))
    assert speak("sa. mi.", pause=0.5).equal(torch.cat([speak("sa."), torch.zeros(11025), speak("mi.")]))
    assert speak(speaker="1").equal(speak(speaker=voice.speakers[1])) and not speak(speaker="1").equal(speak())
    assert speak("SQL").equal(speak("sequel")) and voice.apply_lexicon("SQL") == "sequel"
    with pytest.warns(UserWarning, match="Skipping '😀'"):
        assert speak("sa 😀 mi").equal(speak("sa mi"))
    with pytest.warns(UserWarning, match="--speaker chooses"):
        assert speak(speaker=None).equal(speak())
    for options in ({"speed": 0}, {"pause": -1}, {"noise": float("nan")}, {"duration_noise": 9}, {"speaker": "zed"}):
        with pytest.raises(ds.ConfigError, match=next(iter(options))):
            speak(**options)


def test_stream_makes_each_sentence_on_demand(voice):
    with mock.patch.object(Synthesizer, "forward", autospec=True, side_effect=Synthesizer.forward) as forward:
        waves = voice.stream("sa mi. no fu! ka?", speaker="0")
        assert forward.call_count == 0
        first = next(waves)
        assert forward.call_count == 1
    assert torch.cat([first, *waves]).equal(voice.speak("sa mi. no fu! ka?", speaker="0"))
    with pytest.raises(ds.DataError, match="nothing"):
        voice.stream("...", speaker="0")


def test_generate_reads_text_files_and_standard_input(run, voice, tmp_path, cli, monkeypatch):
    (tmp_path / "a.txt").write_text("sa mi.\r\n", "utf-16")
    (tmp_path / "words.txt").write_text("xx\tsa\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"sa mi.\n")))
    expected = voice.speak("sa mi.", speaker="1", speed=0.5, duration_noise=0.1)
    options = ["--speaker", "1", "--speed", "0.5", "--duration-noise", "0.1", "--lexicon", tmp_path / "words.txt"]
    for number, source in enumerate(["xx mi.", tmp_path / "a.txt", "-"]):
        assert cli("generate", run, source, "--out", tmp_path / f"{number}.wav", *options)[0] == 0
        assert_close(ds.audio.load(tmp_path / f"{number}.wav")[0], expected, atol=1e-4, rtol=0)


def test_an_export_of_several_speakers_runs_in_both_and_opens_again(run, voice, tmp_path, cli):
    status, _, errors = cli("export", run, "--out", path := tmp_path / "我 me.onnx")
    assert status == 0 and "differs from PyTorch" in errors and "lexicon" in errors
    again = ds.recipes.load(path)
    assert again.speakers == voice.speakers and again.apply_lexicon("sql") == "sequel"
    for number, name in enumerate(voice.speakers[:2]):
        expected = voice.speak("sa mi no", speaker=name, **QUIET)
        assert_close(speak_in_piper(path, "sa mi no", number), expected, atol=1e-5, rtol=0)
        assert_close(speak_in_sherpa(path, voice.phonemes("sa mi no"), number)[0], expected, atol=1e-5, rtol=0)
        assert_close(again.speak("sa mi no", speaker=name, **QUIET), expected, atol=1e-6, rtol=0)
    noisy = piper.PiperVoice.load(path)
    first, second = (noisy.phoneme_ids_to_audio([1, 0, 20, 0, 2]).tolist() for _ in range(2))
    assert first != second
    assert str(run.parent).encode() not in path.read_bytes()


def test_a_graph_that_differs_from_pytorch_is_not_written(run, tmp_path, cli, monkeypatch):
    original = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *inputs: [original(*inputs)[0] + 0.1])
    status, _, errors = cli("export", run, "--out", tmp_path / "me.onnx")
    assert status == 1 and "differs from PyTorch by 1.0e-01" in errors and not list(tmp_path.iterdir())


def test_a_full_size_export_runs_in_both_as_fast_as_the_base(tmp_path, cli):
    status, _, errors = cli("export", BASE, "--out", path := tmp_path / "me.onnx")
    assert status == 0 and "ljspeech/medium/MODEL_CARD" in errors
    base, voice = hub.download_voice(BASE), ds.recipes.load(path)
    assert voice.metadata["base"]["name"] == BASE
    ours, theirs = (json.loads(file.read_bytes()) for file in (tmp_path / "me.onnx.json", base.config))
    same = ("audio", "espeak", "inference", "phoneme_type", "phoneme_id_map", "num_symbols", "num_speakers")
    assert [ours[key] for key in same] == [theirs[key] for key in same] and ours["language"]["code"] == "en_US"

    expected = speak_in_piper(base.model, TEXT)
    assert_close(speak_in_piper(path, TEXT), expected, atol=1e-4, rtol=0)
    wave, rate = speak_in_sherpa(path, voice.phonemes(TEXT))
    assert_close(wave, expected, atol=5e-4, rtol=0)  # It has another version of ONNX Runtime.
    assert rate == 22050

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = {file: onnxruntime.InferenceSession(file, options) for file in (base.model, path)}
    inputs = {"input": [[1, *[0, 14, 0, 25] * 15, 2]], "input_lengths": [62], "scales": torch.eye(3)[1].numpy()}
    seconds = {file: [] for file in sessions}
    for file, session in [*sessions.items()] * 8:
        start = time.thread_time()
        session.run(None, inputs)
        seconds[file].append(time.thread_time() - start)
    assert min(seconds[path]) < 1.25 * min(seconds[base.model])  # The margin is for a busy machine.
