"""The voice recipe."""

import json
import shutil
import sys
import tracemalloc
import types
import weakref

import numpy as np
import pytest
import scipy.signal
import torch
from harness import bits, report_data
from torch.utils._python_dispatch import TorchDispatchMode

import dalsegno as ds
from dalsegno import audio, recipes
from dalsegno.data import synthetic
from dalsegno.recipes.common import asr, judges, vocoding
from dalsegno.recipes.engine import configure, training
from dalsegno.recipes.voice import accompaniment, content, dataset, features, inference, mels, spool, synthesis
from dalsegno.recipes.voice.augmentation import ContentAugmenter

pytestmark = pytest.mark.judged
TINY = ("train", "voice", "--preset", "tiny")
RATE, CPU = 22050, torch.device("cpu")


def config(*overrides, recipe="voice", **options):
    return configure.build_config(recipe, None, overrides, **{"preset": "tiny"} | options)


def listed(path, speaker, takes):
    with path.open("a", encoding="utf-8") as file:
        file.writelines(f"{take}.wav|{speaker}|{take.split('-')[0]}\n" for take in takes)
    return path


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Two speakers: the synthetic one, and the same with higher formants and pitch."""
    folder = tmp_path_factory.mktemp("voices")
    for number, word in enumerate(["one", "two", "three", "four", "five", "six"]):
        wave = synthetic.synthesize_utterance(np.random.RandomState(number))[1] / 2
        for speaker, rate in {"low": RATE, "高": 28000}.items():
            audio.save(folder / f"{word}-{speaker}.wav", wave, rate)
            listed(folder / ("val.txt" if number > 3 else "train.txt"), speaker, [f"{word}-{speaker}"])
    return folder


def duet(data, *overrides):
    return config("steps=60", "validate_every=30", *overrides, data=data / "train.txt", val_data=data / "val.txt")


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("voice") / "歌声 run"
    training.train_config(duet(data), folder)
    return folder


@pytest.fixture(scope="module")
def vocoder(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocoder") / "run"
    training.train_config(config("steps=1", "generator.projections=8", recipe="vocoder", data=data / "val.txt"), folder)
    return folder


def test_both_stages_learn_and_are_shown(trained, cli):
    history, conventions = ds.history(trained), ds.load(trained)["conventions"]
    assert min(history["loss/flow"]) == 5
    assert history["val/mel"][60] < 0.6 * history["val/mel"][0]
    assert history["val/flow"][60] < 0.5 * history["val/flow"][0]
    assert conventions["speakers"] == ["low", "高"]
    assert conventions["pitch"][1][1] / conventions["pitch"][0][1] == pytest.approx(28000 / RATE, rel=0.02)
    assert cli("report", trained)[0] == 0
    page = report_data(trained / "report.html")
    assert all(f"{name}_1" in page for name in ("sample", "target", "converted", "spectrogram", "refined"))


def test_a_resume_is_exact_with_workers_and_without_the_cache(trained, data, folder, cli, monkeypatch):
    monkeypatch.setattr(dataset, "_MAX_CACHED_BYTES", 0)
    assert cli("fork", trained, "--at", 50, "--out", folder)[0] == 0
    shutil.rmtree(folder / "features", ignore_errors=True)
    training.train_config(duet(data, "workers=1"), folder)
    assert bits(folder) == bits(trained)


def test_every_feature_is_cached(trained, data, monkeypatch):
    wave = audio.load(data / "one-low.wav")[0]
    fresh = features.FeatureExtractor(duet(data), CPU)(wave)
    for module, name in ((audio, "pitch"), (audio, "loudness"), (content.CepstralEncoder, "__call__")):
        monkeypatch.setattr(module, name, None)
    assert all(map(torch.equal, features.FeatureExtractor(duet(data), CPU, trained / "features")(wave), fresh))


def test_evaluate_measures_each_stage(trained, vocoder, cli, monkeypatch):
    hears_five = types.SimpleNamespace(transcribe=lambda waves, rate: ["5."] * len(waves))  # Half the clips say it.
    monkeypatch.setattr(asr, "SpeechRecognizer", lambda language, model, device: {"cpu": hears_five}[device])
    status, text, errors = cli("evaluate", trained, "--vocoder", vocoder, "--whisper", "any", "--json")
    assert status == 0, errors
    figures = json.loads(text)
    stages = {row["stage"]: row for row in figures["stages"]}
    assert list(stages) == ["synthesiser", "refiner", "synthesiser+vocoder", "refiner+vocoder"]
    assert all(stages["synthesiser"][key] >= 0.9 for key in ("pitch_down", "pitch", "pitch_up", "speaker_accuracy"))
    assert stages["refiner"]["mel_error"] != stages["synthesiser"]["mel_error"]
    assert (figures["clips"], figures["stoi"]) == (4, stages["refiner+vocoder"]["stoi"])
    assert figures["word_error"] == figures["word_error_real"] == 0.5
    qualities = [
        row["quality"] for row in (stages["synthesiser"], figures, figures["griffin_lim"], figures["recordings"])
    ]
    assert all(1 <= each <= 5 for each in qualities) and len(set(qualities)) == 4
    assert figures["quality"] == stages["refiner+vocoder"]["quality"] and stages["refiner"]["quality"] is None


def test_quality_is_logged_and_can_choose_the_best_checkpoint(trained, data, folder, monkeypatch):
    assert list(ds.history(trained)["val/quality"]) == [0, 30, 60]
    scores = [1.0, 2.0, 3.0, 2.5]  # The dry run takes the first.
    monkeypatch.setattr(judges.QualityJudge, "score", lambda *_, **__: scores.pop(0))
    training.train_config(duet(data, "steps=2", "validate_every=1", "best_metric=quality"), folder)
    assert ds.history(folder)["val/quality"] == {0: 2, 1: 3, 2: 2.5} and ds.load(folder, "best").step == 1


def test_without_the_judge_quality_is_null_and_cannot_choose(trained, data, folder, cli, without_judge):
    status, text, errors = cli("evaluate", trained, "--data", data / "one-low.wav", "--json")
    figures = json.loads(text)
    assert status == 0 and "pip install" in errors and figures["quality"] is figures["recordings"]["quality"] is None
    status, _, errors = cli(*TINY, "--data", data / "val.txt", "--out", folder, "best_metric=quality")
    assert status == 1 and "needs the quality model" in errors


def test_generate_transposes_and_warns_of_the_range(trained, data, tmp_path, cli):
    source, out = data / "one-low.wav", tmp_path / "out.wav"
    real = audio.load(source)[0]
    asked = audio.pitch(real, RATE, 256)
    for semitones in (0, -5, 12):
        status, _, errors = cli("generate", trained, source, "--out", out, "--speaker", "low", "--transpose", semitones)
        made = audio.load(out)[0]
        assert status == 0 and len(made) == len(real)
        assert ("outside the range that 'low' was trained on" in errors and "fits best" in errors) == bool(semitones)
        heard = 12 * (audio.pitch(made, RATE, 256).hertz / asked.hertz).log2()[asked.voiced]
        assert ((heard - semitones).abs() < 0.5).float().mean() > 0.9


def test_a_folder_goes_through_a_vocoder_whatever_is_in_it(trained, vocoder, data, tmp_path, cli):
    songs, out = tmp_path / "songs", tmp_path / "out"
    wave = audio.load(data / "one-高.wav", 48000)[0]
    songs.mkdir()
    for name, each in {"stereo.flac": wave.expand(2, -1), "silent.wav": 0 * wave, "click.wav": wave[:3]}.items():
        audio.save(songs / name, each, 48000)
    (songs / "broken.wav").write_text("no audio")
    status, _, errors = cli("generate", trained, songs, "--out", out, "--speaker", "高", "--vocoder", vocoder)
    assert status == 1 and "broken.wav" in errors and "other 3 files" in errors and "silent.wav: no pitch" in errors
    assert audio.load(out / "silent.wav")[0].abs().max() < 1e-3
    assert len(audio.load(out / "stereo.wav")[0]) == len(audio.load(songs / "stereo.flac", RATE)[0])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "Name one with --speaker: low, 高"),
        (("--speaker", "Low"), "Did you mean 'low'"),
        (("--speaker", "low", "--transpose", "nan"), "semitones"),
        (("--speaker", "low", "--seed", "-1"), "seed"),
        (("--speaker", "low", "--kbps", "3"), "means nothing"),
    ],
)
def test_wrong_options_are_named(trained, data, tmp_path, cli, words, message):
    status, _, errors = cli("generate", trained, data / "one-low.wav", "--out", tmp_path / "a.wav", *words)
    assert status == 1 and message in errors and not any(tmp_path.iterdir())


def test_chunks_leave_no_seam_and_the_level_is_kept(trained, data, monkeypatch):
    voice, wave = recipes.load(trained), audio.load(data / "one-low.wav")[0]
    found = features.FeatureExtractor(duet(data), CPU)(wave)

    def both_stages():
        made = inference.synthesize(voice._voice, found, 1)
        rough = mels.aligned_mel(audio.MelTransform(voice._voice.mel), wave, len(found.f0))
        return made, inference.refine(voice._voice, rough, found, 1)

    whole = both_stages()
    monkeypatch.setattr(inference, "CHUNK", 17)
    torch.testing.assert_close(both_stages(), whole, atol=1e-4, rtol=0)
    loud, quiet = (voice.convert(gain * wave, speaker="low") for gain in (1, 0.05))
    assert (quiet / 0.05 - loud).std() < 0.02 * loud.std() and 0.5 < loud.std() / wave.std() < 1.5


def use_short_chunks(monkeypatch, frames):
    for module in (mels, vocoding, accompaniment):
        monkeypatch.setattr(module, "_CHUNK", frames)
    for module, name in (
        (inference, "CHUNK"),
        (inference, "_NOISE_FRAMES"),
        (features, "_BLOCK"),
        (synthesis, "_BLOCK"),
    ):
        monkeypatch.setattr(module, name, frames)
    monkeypatch.setattr(vocoding, "_CONTEXT", 50)
    monkeypatch.setattr(audio.decoding, "BLOCK", 5000)


def test_a_stream_gives_what_one_pass_over_the_whole_wave_gives(trained, vocoder, data, monkeypatch):
    voice, vocoder = recipes.load(trained), recipes.load(vocoder)
    wave = torch.cat([audio.load(data / f"{word}-low.wav")[0] for word in ("one", "two", "three")])[: 256 * 240]
    monkeypatch.setattr(inference, "_NOISE_FRAMES", 60)
    found = features.FeatureExtractor(duet(data), CPU)(wave)
    plain = inference.synthesize(voice._voice, found, 0)[: len(wave)]
    coarse = mels.aligned_mel(audio.MelTransform(vocoder.mel), plain, len(found.f0))
    voiced = vocoder.synthesise(inference.refine(voice._voice, coarse, found, 0))[: len(wave)]
    use_short_chunks(monkeypatch, 60)
    for whole, options in ((plain, {}), (voiced, {"vocoder": vocoder})):
        streamed = voice.convert(wave, speaker="low", **options)
        assert (streamed - whole / whole.abs().max().clamp_min(1)).abs().max() < 0.01 * whole.abs().max()


def test_chunks_that_a_vocoder_voices_differently_are_joined_without_a_click():
    levels = iter([0.0, 1.0])
    vocoder = types.SimpleNamespace(
        mel=audio.Mel(), synthesise=lambda log_mel: torch.full([256 * log_mel.shape[1]], next(levels))
    )
    wave = torch.cat(list(vocoding.stream_wave(vocoder, [torch.zeros(80, 2000)])))
    assert len(wave) == 256 * 2000 and wave[-1] == 1 and wave.diff().abs().max() < 1e-3


class TensorMemory(TorchDispatchMode):
    """The most bytes that tensors and arrays held at once. tracemalloc sees only the arrays."""

    def __init__(self):
        super().__init__()
        self.sizes, self.peak = weakref.WeakKeyDictionary(), 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.sizes[result.untyped_storage()] = result.untyped_storage().nbytes()
            self.peak = max(self.peak, sum(self.sizes.values()) + tracemalloc.get_traced_memory()[0])
        return result


def test_a_longer_recording_takes_no_more_memory(trained, vocoder, data, tmp_path, monkeypatch):
    voice, vocoder, peaks = recipes.load(trained), recipes.load(vocoder), []
    use_short_chunks(monkeypatch, 200)
    monkeypatch.setattr(audio.framing, "_BLOCK_SAMPLES", 2**16)
    monkeypatch.setattr(spool, "_MAX_BYTES_IN_MEMORY", 1)
    for seconds in (15, 35):  # The peak rises until every stage has had whole chunks, and 10 s are too few.
        audio.save(tmp_path / "in.wav", np.resize(audio.load(data / "one-low.wav")[0], seconds * RATE), RATE)
        tracemalloc.start()
        try:
            with TensorMemory() as memory:
                voice.generate(str(tmp_path / "in.wav"), tmp_path / "out.wav", speaker="low", vocoder=vocoder)
        finally:
            tracemalloc.stop()
        peaks.append(memory.peak)
    assert peaks[1] - peaks[0] < 2 * 20 * RATE  # Half of what one copy of the added samples would take.
    assert len(audio.load(tmp_path / "out.wav")[0]) == 35 * RATE
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"in.wav", "out.wav"}


def test_a_result_that_would_clip_is_turned_down_as_a_whole(trained, data):
    voice, wave = recipes.load(trained), audio.load(data / "one-low.wav")[0]
    with pytest.warns(UserWarning, match="turned down"):
        loud = voice.convert(20 * wave, speaker="low")
    plain = voice.convert(wave, speaker="low")
    assert loud.abs().max() == 1 and (loud - plain / plain.abs().max()).std() < 0.02 * loud.std()


def test_accompaniment_is_named_in_place_of_a_transpose(trained, data, folder, tmp_path, cli, without_judge):
    sung = torch.cat([audio.load(data / f"{word}-low.wav")[0] for word in ("one", "two", "three", "four")])
    phases = 2 * torch.pi / RATE * torch.arange(len(sung)) * torch.tensor([[98.0], [247.0], [294.0], [415.0]])
    audio.save(song := tmp_path / "song.wav", (sung + sung.std() / 2 * phases.sin().sum(0)) / 2, RATE)
    status, _, errors = cli("generate", trained, song, "--out", tmp_path / "a.wav", "--speaker", "low")
    assert status == 0 and "accompaniment, first at 0:00" in errors and "--transpose" not in errors
    status, _, errors = cli(*TINY, "--data", song, "--val-data", data / "five-low.wav", "--out", folder, "steps=1")
    assert status == 0 and f"accompaniment in {song}" in " ".join(errors.split())


def test_the_44k_preset_keeps_the_top_octave(folder, tmp_path, without_judge):
    noise = np.random.RandomState(0).standard_normal(44100)
    hiss = scipy.signal.sosfilt(scipy.signal.butter(8, [13000, 17000], "band", fs=44100, output="sos"), noise)
    wave = torch.tensor(0.05 * hiss + 0.1 * np.sin(2 * np.pi * 220 / 44100 * np.arange(44100))).float()
    audio.save(tmp_path / "a.wav", wave, 44100)
    small = "content=cepstra", "synthesiser.channels=8", "synthesiser.layers=1", "batch_size=2", "segment=8"
    quick = "steps=60", "optim.ramp=1", "optim.lr=0.02"
    training.train_config(config(*small, *quick, preset="small-44k", data=tmp_path / "a.wav"), folder)
    voice = recipes.load(folder)
    made, mel = voice.convert(wave), voice._config.mel
    for each in (made, audio.griffin_lim(audio.MelTransform(mel)(made), mel)):
        (hertz, ours), (_, real) = (scipy.signal.welch(x.numpy(), 44100) for x in (each, wave))
        high, gap = (hertz > 13500) & (hertz < 16500), (hertz > 4000) & (hertz < 9000)
        assert 0.3 < ours[high].sum() / real[high].sum() < 3 and ours[gap].mean() < 0.1 * ours[high].mean()


def test_a_knock_does_not_change_the_level_that_a_song_is_heard_at(data):
    analyse, wave = features.FeatureExtractor(duet(data), CPU), audio.load(data / "one-low.wav")[0] / 100
    knock = torch.randn(2205, generator=torch.Generator().manual_seed(0)) * (-torch.arange(2205) / 200).exp()
    clean, knocked = (analyse(torch.cat([wave, torch.zeros(4410), gain * knock])).level[0] for gain in (0, 0.5))
    assert abs(knocked - clean) < 6


def test_the_hum_in_long_pauses_is_not_taken_for_the_voice(data, folder, tmp_path, cli, without_judge):
    sung = audio.load(data / "one-low.wav")[0]
    hum = 1e-4 * torch.sin(2 * torch.pi * 70 / RATE * torch.arange(20 * RATE - len(sung)))
    audio.save(tmp_path / "stem.wav", torch.cat([sung, hum]), RATE)
    audio.save(tmp_path / "intro.wav", torch.cat([hum, sung]), RATE)
    words = "--data", tmp_path / "stem.wav", "--val-data", tmp_path / "intro.wav", "--out", folder, "steps=1"
    status, _, errors = cli(*TINY, *words)
    assert status == 0 and "Left out 10 s of long pauses" in errors and "refiner trains only after step 4" in errors
    assert ds.load(folder)["conventions"]["pitch"][0][0] > 100
    assert audio.load(folder / "media/val.target_1/00000000.wav")[0].abs().max() > 0.1


def test_an_encoders_folder_in_a_config_file_is_relative_to_that_file(tmp_path):
    (tmp_path / "hubert").mkdir()
    for text in ("content: hubert", "content: {encoder: hubert}"):
        (tmp_path / "a.yaml").write_text(text)
        assert configure.build_config("voice", tmp_path / "a.yaml", ()).content.encoder == str(tmp_path / "hubert")


def test_a_path_in_place_of_a_vocoder_is_named(trained):
    with pytest.raises(ds.ConfigError, match="vocoder is a str.*recipes.load"):
        recipes.load(trained).convert(torch.zeros(99), speaker="low", vocoder="runs/vocoder")


@pytest.mark.parametrize("hertz", [110.0, 1234.0, 4001.0])
def test_the_comb_has_harmonics_and_nothing_else(hertz):
    f0 = torch.full([synthesis._BLOCK + 600], hertz)  # Across two blocks.
    comb = synthesis.harmonic_comb(f0, RATE, 32)[-32768:].numpy()
    places, powers = scipy.signal.periodogram(comb, RATE, "blackmanharris")
    between = np.abs(places - hertz * np.rint(places / hertz).clip(min=1)) > 4
    assert comb.var() == pytest.approx(1, abs=0.3) and powers[between].sum() < 1e-7 * powers.sum()


def test_a_gliding_comb_folds_nothing_back():
    comb = synthesis.harmonic_comb(torch.linspace(1000, 2000, 100), RATE, 256).numpy()
    places, powers = scipy.signal.periodogram(comb, RATE, "blackmanharris")
    assert powers[(places < 950) | (places > 0.498 * RATE)].sum() < 1e-6 * powers.sum()


def test_swapped_content_is_the_other_speakers_for_the_same_sounds():
    torch.manual_seed(0)
    sounds, accents = torch.randn(50, 32), 3 * torch.randn(2, 32)
    swap = ContentAugmenter(enumerate(sounds + accents[:, None]), {0: 50, 1: 50}, CPU)
    batch = (sounds[:8] + accents[0]).expand(40, -1, -1)
    swapped = swap(batch, torch.zeros(40, dtype=torch.long), 0.5)
    changed = [item for item in swapped if not item.equal(batch[0])]
    assert 10 < len(changed) < 30 and all(item.equal(sounds[:8] + accents[1]) for item in changed)


def test_an_export_sings_alike_and_starts_a_run_with_another_speaker(
    trained, data, folder, tmp_path, cli, without_judge
):
    export = tmp_path / "voice.safetensors"
    assert cli("export", trained, "--out", export)[0] == 0
    wave = audio.load(data / "one-low.wav")[0]
    assert torch.equal(*(recipes.load(each).convert(wave, speaker="low") for each in (trained, export)))
    more = listed(shutil.copy(data / "train.txt", data / "more.txt"), "new", ["five-low"])
    words = "--data", more, "--val-data", listed(data / "last.txt", "高", ["six-高"]), "--out", folder, "steps=1"
    status, _, errors = cli("train", "voice", *words, "--init", export, "refiner=null")
    assert status == 0, errors
    assert recipes.load(folder).speakers == ["low", "new", "高"]
    assert ds.history(folder)["val/mel"][0] < 0.7 * ds.history(trained)["val/mel"][0]
    listed(more, "late", ["one-low"])
    status, _, errors = cli("resume", folder, "steps=2")
    assert status == 1 and "did not start with: late" in errors and "--init" in errors


def test_an_encoder_in_a_folder_may_move_but_not_change(data, folder, tmp_path, cli, without_judge):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 3, "num_attention_heads": 1}
    shape = transformers.HubertConfig(**sizes, conv_dim=[8] * 7, architectures=["HubertModelWithFinalProj"])
    for name in ("encoder", "other"):  # Laid out as ContentVec is.
        shape.save_pretrained(tmp_path / name)
        state = transformers.HubertModel(shape).state_dict() | {"final_proj.weight": torch.ones(4, 16)}
        torch.save(state, tmp_path / name / "pytorch_model.bin")
    words = *TINY, "--data", data / "one-low.wav", "--out", folder, "steps=1"
    status, _, errors = cli(*words, f"content.encoder={tmp_path / 'missing'}")
    assert status == 1 and "cannot be loaded" in errors and "cepstra" in errors
    assert cli(*words, f"content.encoder={tmp_path / 'encoder'}")[0] == 0
    assert ds.load(folder)["conventions"]["content"]["identity"].endswith(":3")
    moved = (tmp_path / "encoder").rename(tmp_path / "moved")
    content.load_encoder.cache_clear()
    words = "generate", folder, data / "two-low.wav", "--out", tmp_path / "a.wav"
    assert "--encoder" in cli(*words)[2] and "other weights" in cli(*words, "--encoder", tmp_path / "other")[2]
    assert cli(*words, "--encoder", moved)[0] == cli("resume", folder, "steps=2", f"content.encoder={moved}")[0] == 0
    with pytest.raises(ds.ConfigError, match="has 3 layers"):
        content.PretrainedEncoder(str(moved), 4, CPU)


def test_wav2vec2_hears_a_word_alike_from_two_speakers_and_in_chunks(shared, monkeypatch):
    encoder = content.PretrainedEncoder("facebook/wav2vec2-base-960h", None, CPU)
    waves = [
        audio.load(next(shared.glob(f"digits/**/{name}_20.flac")), 16000)[0]
        for name in ("7_jackson", "7_theo", "4_jackson")
    ]
    seven, same_word, same_speaker = (encoder(wave).float().mean(0) for wave in waves)
    assert (seven - same_word).norm() < (seven - same_speaker).norm()
    whole = encoder(wave := torch.cat(waves))
    monkeypatch.setattr(content, "_CHUNK", 50)
    monkeypatch.setattr(content, "_OVERLAP", 20)
    assert whole.shape == (len(wave) // 320 + 1, 768)
    assert torch.cosine_similarity(encoder(wave).float(), whole.float()).mean() > 0.8


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ds.ConfigError, match="voice extra"):
        content.PretrainedEncoder("any", None, CPU)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("pitch.f_min=2000", "must be below"),
        ("mel.hop_length=1024", "Use mel.hop_length=256"),
        ("content.layer=3", "no layers"),
    ],
)
def test_contradictions_are_refused(override, message):
    with pytest.raises(ds.ConfigError, match=message):
        config(override)


def test_one_speaker_without_pitch_is_named_and_does_not_stop_the_run(data, folder, tmp_path, cli, without_judge):
    shutil.copytree(data, mixed := tmp_path / "mixed")
    audio.save(mixed / "one-hiss.wav", np.random.RandomState(0).uniform(-0.3, 0.3, RATE), RATE)
    lists = ["--data", listed(mixed / "train.txt", "hiss", ["one-hiss"]), "--val-data", mixed / "val.txt"]
    status, _, errors = cli(*TINY, "steps=2", *lists, "--out", folder)
    assert status == 0 and "the clips of 'hiss' have no pitch" in errors
    metadata = ds.load(folder)["conventions"]
    medians = {name: middle for name, (_, middle, _) in zip(metadata["speakers"], metadata["pitch"], strict=True)}
    assert medians["low"] < medians["hiss"] < medians["高"]
    assert cli("generate", folder, data / "one-low.wav", "--speaker", "hiss", "--out", tmp_path / "a.wav")[0] == 0


def test_data_without_any_pitch_is_refused(folder, tmp_path, cli):
    audio.save(tmp_path / "hiss.wav", np.random.RandomState(0).uniform(-0.3, 0.3, RATE), RATE)
    status, _, errors = cli(*TINY, "--data", tmp_path / "hiss.wav", "--out", folder)
    assert status == 1 and "have no pitch" in errors


def test_another_mel_trains_in_mixed_precision(data, folder, without_judge):
    training.train_config(config("mel=vocos", "precision=bfloat16", "steps=5", data=data / "one-low.wav"), folder)
    history = ds.history(folder)
    assert "skipped_updates" not in history and history["val/mel"][5] < history["val/mel"][0]
