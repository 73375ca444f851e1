"""The text-to-speech recipe, through the command line."""

import dataclasses
import io
import json
import shutil
import sys

import pytest
import soundfile
import torch
from harness import assert_same_run, report_data, rows, steps_in
from torch.nn import functional

import dalsegno as ds
from dalsegno import audio, recipes
from dalsegno.data import synthetic
from dalsegno.recipes.common import asr
from dalsegno.recipes.engine import configure, training
from dalsegno.recipes.engine.loaded_model import LoadedModel
from dalsegno.recipes.tts import losses, model
from dalsegno.recipes.tts.alignment_errors import count_alignment_errors
from dalsegno.recipes.tts.metadata import TTSMetadata
from dalsegno.recipes.tts.phrasing import Phraser
from dalsegno.recipes.tts.schedule import PlateauSchedule
from dalsegno.recipes.tts.train import TTSTrainer
from dalsegno.text import Symbols

TINY = ("train", "tts", "--preset", "tiny", "sentences=a")  # Voicing longer samples is most of the cost.
OLD_SYMBOLS = "ka2 erpu3iw4sn1htjycbzogmldxqf5vPIY"


def config(*overrides, preset="tiny"):
    return configure.build_config("tts", None, overrides, preset=preset)


def network(*overrides, preset="tiny"):
    torch.manual_seed(0)
    return model.Tacotron(config(*overrides, preset=preset).model, symbols=35, speakers=2, n_mels=80).eval()


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """A list of a dozen babbled clips by two speakers."""
    folder = synthetic.write(tmp_path_factory.mktemp("语料"))
    names = [f"babble-{number:02d}" for number in range(12)]
    lines = [f"{n}.wav|{('ann', '小明')[i % 2]}|{(folder / f'{n}.txt').read_text()}" for i, n in enumerate(names)]
    (folder / "list.txt").write_text("".join(lines), encoding="utf-8")
    return folder / "list.txt"


@pytest.fixture(scope="module")
def trained(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tts") / "语音 run"
    training.train_config(config(f"data={corpus}", "sentences=[sa mi, no fu]", "text.lexicon={yes: si}"), folder)
    return folder


@pytest.fixture
def no_dropout(monkeypatch):
    monkeypatch.setattr(functional, "dropout", lambda x, *_, **__: x)


def test_tiny_learns_and_speaks_the_users_sentences_at_each_validation(trained, cli):
    history = ds.history(trained)
    assert history["val/loss"][20] < 0.95 * history["val/loss"][0]
    assert {"loss/attention", "loss/gate", "val/alignment_2/focus", "val/alignment_2/monotonicity"} <= history.keys()
    row = next(row for row in rows(trained) if row["step"] == 10)
    kinds = [row[f"val/{name}_2"]["type"] for name in ("mel", "postnet_mel", "alignment", "sample")]
    assert kinds == ["spectrogram", "spectrogram", "alignment", "audio"]
    assert "no fu" in row["val/text_2"].values()
    assert cli("report", trained)[0] == 0
    assert "alignment_2" in report_data(trained / "report.html")
    assert ds.load(trained)["conventions"]["symbols"] == list(Symbols().names)


def test_verify_passes(corpus, cli):
    command = [sys.executable, "-m", "dalsegno", *TINY, "--data", corpus, "--out", "{run}"]
    status, text, _ = cli("verify", "--steps", 4, "--", *command)
    assert (status, text[:6]) == (0, "Exact:"), text
    assert "Not tracked" not in text


def test_plateau_cuts_early_stopping_and_the_best_survive_a_resume(corpus, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(TTSTrainer, "validate", lambda self, step: {"loss": 1 + abs(step - 2)})
    words = [*TINY, "--data", corpus, "validate_every=1", "stop_patience=5", "batch_size=1"]
    status, _, errors = cli(*words, "--out", tmp_path / "whole")
    assert status == 0 and "Stopping early at step 7" in errors
    assert cli(*words, "--out", tmp_path / "parts", "steps=5")[0] == 0
    assert cli("resume", tmp_path / "parts", "steps=20")[0] == 0
    assert_same_run(tmp_path / "parts", tmp_path / "whole")
    rates = ds.history(tmp_path / "parts")["lr"]
    assert [rates[step] / rates[1] for step in (4, 5, 6, 7)] == [1, 0.5, 0.5, 0.25]
    assert ds.load(tmp_path / "parts", "best").step == 2


def test_base_has_the_published_sizes_and_schedule():
    base = config(preset="base")
    schedule = PlateauSchedule(base.optim, None)
    assert [schedule.lr(step) for step in (1, 45_000, 10**6)] == [1e-3, 1e-3, 1e-5]
    assert schedule.lr(46_001) == pytest.approx(9.04747e-4, rel=1e-6)
    with torch.device("meta"):
        tacotron = model.Tacotron(base.model, symbols=148, speakers=1, n_mels=80)
    assert sum(each.numel() for each in tacotron.parameters()) == 28_193_153 + 512  # NVIDIA's, and a speaker.


def test_padding_changes_no_loss(no_dropout):
    tacotron, ids, target = network(), torch.randint(1, 35, (1, 7)), torch.randn(1, 80, 21)
    lengths = torch.tensor([21]), torch.tensor([7])

    def terms(ids, target):
        return losses.tacotron_losses(tacotron(ids, torch.tensor([0]), target, lengths[0]), target, *lengths, 8)

    torch.testing.assert_close(
        terms(functional.pad(ids, (0, 5)), functional.pad(target, (0, 30), value=9)), terms(ids, target)
    )


def test_mixed_precision_gives_nearly_the_same_mel(no_dropout):
    tacotron, batch = network(), (torch.tensor([[3, 1, 4]]), torch.tensor([0]), torch.randn(1, 80, 21))
    with torch.autocast("cpu", torch.bfloat16):
        mixed = tacotron(*batch, torch.tensor([21])).mel
    torch.testing.assert_close(mixed, tacotron(*batch, torch.tensor([21])).mel, atol=0.02, rtol=0)


def test_guided_attention_prefers_the_diagonal():
    def cost(attention):
        made = model.TacotronOutput(*torch.zeros(2, 1, 80, 10), torch.zeros(1, 10), attention[None])
        return losses.tacotron_losses(made, made.mel, torch.tensor([10]), torch.tensor([10]), 1)["attention"]

    assert cost(torch.eye(10)) == 0 < cost(torch.full((10, 10), 0.1)) < cost(torch.eye(10).flip(0))


def test_speaking_is_the_computation_that_training_teaches(no_dropout):
    tacotron, ids = network(), [3, 1, 4, 1]
    speech = tacotron.infer(ids, 1, max_frames=24, threshold=1)
    forced = tacotron(torch.tensor([ids]), torch.tensor([1]), speech.draft[None], torch.tensor([24]))
    torch.testing.assert_close((speech.mel, speech.attention), (forced.mel[0], forced.attention[0]))
    assert not speech.stopped and tacotron.infer(ids, 1, max_frames=24, threshold=0).stopped


@pytest.mark.parametrize(
    ("path", "expected"),
    [("0134679", (0, 0)), ("0079", (1, 0)), ("01340134679", (0, 2)), ("0001", (2, 0))],
)
def test_skips_and_repeats_are_read_off_the_attention(path, expected):
    attention = torch.eye(10)[[int(place) for place in path]]
    assert count_alignment_errors(attention, list("ab cd efg."), 0.1) == (3, *expected)


def test_generate_with_speakers_seeds_and_text_files(trained, tmp_path, cli):
    def said(*words):
        status, _, errors = cli("generate", trained, *words, "--out", tmp_path / "说 a.wav")
        assert status == 0, errors
        return (tmp_path / "说 a.wav").read_bytes(), errors

    first, errors = said("si")
    assert "--speaker chooses" in errors and soundfile.info(tmp_path / "说 a.wav").samplerate == 22050
    (tmp_path / "text.TXT").write_text("Si\r\n", encoding="utf-16")
    (tmp_path / "words.csv").write_text("word,pronunciation\nok,si\n")
    for same in (["yes"], ["{ok=si}"], [tmp_path / "text.TXT"], ["ok", "--lexicon", tmp_path / "words.csv"]):
        assert said(*same)[0] == first
    assert len({first, said("si", "--seed", 1)[0], *(said("si", "--speaker", who)[0] for who in ("ann", "小明"))}) == 3
    assert "never trained on 'z' at position 4" in said("si zu")[1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["sa ж"], "'ж' (U+0436) at position 4"),
        (["☃ *"], "nothing to say"),
        (["sa", "--speed", "0"], "from 0.25 to 4"),
        (["sa", "--speed", "nan"], "from 0.25 to 4"),
        (["sa", "--pause", "-1"], "from 0 to 10"),
        (["sa 好"], "speaks English"),
        (["..."], "nothing to say"),
        (["sa", "--speaker", "an"], "ann"),
        (["absent.txt"], "does not exist"),
        ([__file__], "only .txt files are read"),
        (["sa {mi"], "position 4 has no partner"),
    ],
)
def test_generate_refuses(trained, tmp_path, cli, words, message):
    status, _, errors = cli("generate", trained, *words, "--out", tmp_path / "a.wav")
    assert status == 1 and message in errors and not (tmp_path / "a.wav").exists()


def test_long_text_is_split_into_sentences_and_at_pauses():
    names = list(Symbols().names)

    def parts(text, heard=names, language="en", **more):
        metadata = TTSMetadata(language=language, symbols=names, heard=heard, **more)
        return [phrase.pronunciation for phrase in Phraser(config(), metadata).split(text).phrases]

    assert parts("Dr. No paid 2.5. Why? Well", closes=True) == ["doctor no paid two point five.", "why?", "well."]
    assert parts("one two three, four five six seven", longest=20) == ["one two three,", "four five six seven"]
    assert parts("ab, ba b. a", heard=list("ab ")) == ["ab", "ba b", "a"]  # It never heard punctuation.
    assert parts("A title\n\nIt is\nwrapped!\n\nEnd\n") == ["a title.", "it is wrapped!", "end"]
    assert parts("ni3 hao3\nshi4 jie4", language="zh") == ["ni3 hao3 .", "shi4 jie4"]


@pytest.mark.parametrize(
    ("language", "text", "clean"),
    [
        ("en", "**Hello**, you 😀. 👍🏽 Bye ☃!", "Hello, you. Bye!"),
        ("en", "Yes, ❤️, I {K AE1 N} 👨‍👩‍👧", "Yes, I {K AE1 N}"),
        ("zh", "你好😀，*世界*。", "你好，世界。"),
    ],
)
def test_signs_without_a_symbol_are_skipped(language, text, clean):
    names = list(Symbols().names)
    phraser = Phraser(config(), TTSMetadata(language=language, symbols=names, heard=names))
    split = phraser.split(text, skip_signs=True)
    assert split.skipped and split.phrases == phraser.split(clean).phrases


def test_generate_reads_standard_input_and_warns_of_an_emoji(trained, tmp_path, cli, monkeypatch):
    assert cli("generate", trained, "sa mi", "--out", tmp_path / "a.wav")[0] == 0
    for encoding in ("utf-8", "utf-16"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("sa *mi* 😀\r\n".encode(encoding))))
        status, _, errors = cli("generate", trained, "-", "--out", tmp_path / "b.wav")
        assert status == 0 and "Skipping '*' at position 4, '😀' (U+1F600) at position 9" in errors
        assert (tmp_path / "a.wav").read_bytes() == (tmp_path / "b.wav").read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    assert "nothing to say" in cli("generate", trained, "-", "--out", tmp_path / "b.wav")[2]


def test_streaming_speed_and_pauses(trained):
    class Hum:
        mel, calls = audio.Mel(), 0

        def synthesise(self, log_mel):
            self.calls += 1
            return torch.full((256 * log_mel.shape[1],), 0.25)

    voice, hum = recipes.load(trained), Hum()
    voice._model.decoder.gate.bias.data.fill_(99)
    stream = voice.stream("Sa. Mi.", speaker="ann", vocoder=hum, speed=2, pause=1)
    assert hum.calls == 0
    assert next(stream).tolist() == [0.25] * 4 * 256 + [0] * 22050 and hum.calls == 1
    assert [wave.tolist() for wave in stream] == [[0.25] * 4 * 256]
    assert len(voice.speak("Sa. Mi.", speaker="ann", vocoder=hum, speed=0.5, pause=0)) == 2 * 16 * 256
    assert torch.equal(torch.cat(list(voice.stream("Sa. Mi.", speaker="ann"))), voice.speak("Sa. Mi.", speaker="ann"))
    with pytest.raises(ds.DataError, match="nothing to say"):
        voice.stream("...", speaker="ann")


def test_too_little_data_brings_a_warning_that_names_vits(trained):
    log = (trained / "log.txt").read_text("utf-8")
    assert log.count("dalsegno train vits --init en_US-ljspeech-medium") == 1


def test_a_decoder_that_never_stops_is_reported(trained):
    voice = recipes.load(trained)
    voice._model.decoder.gate.bias.data.fill_(-99)
    with pytest.warns(UserWarning, match="did not stop by itself.* 2 of 2 phrases: 'sa', 'mi'"):
        wave = voice.speak("Sa. Mi.", speaker="ann")
    assert 2 < len(wave) / 22050 < 5


def test_a_vocoder_is_used_if_its_mel_is_the_same(trained):
    @dataclasses.dataclass
    class Hum:
        mel: audio.Mel

        def synthesise(self, log_mel):
            return torch.full((256 * log_mel.shape[1],), 0.25)

    voice = recipes.load(trained)
    voice._model.decoder.gate.bias.data.fill_(99)
    assert voice.speak("sa", speaker="ann", vocoder=Hum(audio.Mel())).tolist() == [0.25] * 8 * 256
    with pytest.raises(ds.ConfigError, match=r"(?s)mel.sample_rate: 22050 in the model, 24000.*mel.n_mels: 80"):
        voice.speak("sa", speaker="ann", vocoder=Hum(audio.Mel.named("vocos")))


def test_an_export_speaks_as_its_run(trained, tmp_path, cli):
    assert cli("export", trained, "--out", tmp_path / "voice.safetensors")[0] == 0
    for source, name in ((trained, "a.wav"), (tmp_path / "voice.safetensors", "b.wav")):
        assert cli("generate", source, "yes", "--speaker", "小明", "--out", tmp_path / name)[0] == 0
    assert (tmp_path / "a.wav").read_bytes() == (tmp_path / "b.wav").read_bytes()


def test_evaluate(trained, cli, monkeypatch):
    figures = json.loads(cli("evaluate", trained, "--json", "--whisper", "none")[1])
    assert figures["word_error"] is None and figures["words"] >= 5 * figures["clips"] > 0
    assert figures["skipped_words"] + figures["stop_failures"] > 0 and figures["worst"]
    monkeypatch.setitem(sys.modules, "transformers", None)
    status, text, errors = cli("evaluate", trained)
    assert status == 0 and "stop_failures" in text and "transcribe extra" in errors


def test_evaluate_counts_what_the_recogniser_hears(trained, corpus, cli, monkeypatch):
    monkeypatch.setattr(asr.recognition.Whisper, "__init__", lambda *_: None)
    monkeypatch.setattr(asr.recognition.Whisper, "transcribe_waves", lambda _, waves: ["Sa, me.", "sa mi no fu"])
    (one := corpus.with_name("one.csv")).write_text("path,speaker,text\nbabble-20.wav,ann,sa mi no fu\n")
    figures = json.loads(cli("evaluate", trained, "--data", one, "--json")[1])
    assert (figures["word_error"], figures["real"], figures["worst"][0]["heard"]) == (
        0.75,
        {"word_error": 0, "misheard_clips": 0},
        "Sa, me.",
    )
    assert figures["edits"] == {"substituted": 1, "deleted": 2, "inserted": 0}


@pytest.mark.parametrize(
    ("meant", "heard", "language", "edits"),
    [
        ("five two one", "5, 2-1.", "en", (0, 0, 0)),
        ("five two one", "521", "en", (0, 0, 0)),
        ("It cost $3.", "it cost three dollars", "en", (0, 0, 0)),
        ("five two one", "5 2 2 9", "en", (1, 0, 1)),
        ("A一A二B三", "a1 a2 b3", "zh", (0, 0, 0)),
        ("ni3 hao3 shi4 jie4", "你好，視界了", "zh", (0, 0, 1)),
    ],
)
def test_word_error(meant, heard, language, edits):
    assert dataclasses.astuple(asr.count_word_edits(meant, heard, language))[1:] == edits


def test_check_audits_the_symbols(corpus, cli):
    texts = ["sa mi", "sa ☃", "sa {mi", "sa mi", "sa mi z"]
    (odd := corpus.with_name("odd.txt")).write_text(
        "".join(f"babble-0{n}.wav|{t}\n" for n, t in enumerate(texts)), "utf-8"
    )
    status, text, _ = cli("check", odd, "--recipe", "tts", "--json")
    found = {each["kind"]: each for each in json.loads(text)["problems"]}
    assert status == 1 and {"unknown-symbol", "unreadable-text", "rare-symbol", "symbol-coverage"} <= found.keys()
    assert found["unknown-symbol"]["line"] == 2 and "at position 4" in str(found["unknown-symbol"])


@pytest.mark.parametrize("data", ["ljspeech", "mandarin/aishell1"])
def test_real_corpora_train_as_they_are(shared, folder, cli, data):
    status, _, errors = cli(
        *TINY, "--data", shared / data, "--out", folder, "steps=1", "batch_size=1", "model.frames_per_step=32"
    )
    assert status == 0 and "Dropped: nothing" in errors and steps_in(folder)[-1] == 1
    assert ("The text is Mandarin" in errors) == ("mandarin" in data)


def test_a_config_finds_its_lexicon_and_sentences_beside_it(tmp_path):
    (tmp_path / "词典.txt").write_bytes("银行 yin2 hang2\n音乐 yin1 yue4\n".encode("gbk"))
    (tmp_path / "test.txt").write_text("One.\n\nTwo, three.\n")
    for given, sentences in (("test.txt", ["One.", "Two, three."]), ("Say this.", ["Say this."])):
        (tmp_path / "tts.yaml").write_text(f"text: {{lexicon: 词典.txt}}\nsentences: {given}\n", encoding="utf-8")
        loaded = configure.build_config("tts", tmp_path / "tts.yaml", ())
        assert (loaded.text.lexicon["银行"], loaded.sentences) == ("yin2 hang2", sentences)
    assert config(f"text.lexicon={tmp_path / '词典.txt'}").text.lexicon == loaded.text.lexicon


def test_a_faulty_lexicon_is_an_error_of_the_config():
    with pytest.raises(ds.Error, match="'yin' is not a syllable"):
        config("text.lexicon={银行: yin hang}")


def test_a_sentence_that_cannot_be_spoken_fails_before_training(corpus, folder, cli):
    status, _, errors = cli(*TINY[:-1], "--data", corpus, "--out", folder, "sentences=sa ☃")
    assert status == 1 and "In sentences" in errors and steps_in(folder) == []


def published(symbols):
    """Random weights with the names and shapes of NVIDIA's Tacotron 2, narrowed."""
    attention = "decoder.attention_layer"
    shapes = {
        "embedding.weight": (symbols, 6),
        "decoder.prenet.layers.0.linear_layer.weight": (5, 80),
        "decoder.prenet.layers.1.linear_layer.weight": (5, 5),
        f"{attention}.query_layer.linear_layer.weight": (4, 7),
        f"{attention}.memory_layer.linear_layer.weight": (4, 6),
        f"{attention}.v.linear_layer.weight": (1, 4),
        f"{attention}.location_layer.location_conv.conv.weight": (3, 2, 31),
        f"{attention}.location_layer.location_dense.linear_layer.weight": (4, 3),
    }
    layers = {
        "encoder.lstm": torch.nn.LSTM(6, 3, bidirectional=True),
        "decoder.attention_rnn": torch.nn.LSTMCell(5 + 6, 7),
        "decoder.decoder_rnn": torch.nn.LSTMCell(7 + 6, 9),
        "decoder.linear_projection.linear_layer": torch.nn.Linear(9 + 6, 80),
        "decoder.gate_layer.linear_layer": torch.nn.Linear(9 + 6, 1),
    }
    for stack, widths in (("encoder", [6] * 4), ("postnet", [80, 8, 8, 8, 8, 80])):
        for number, width in enumerate(widths[1:]):
            layers[f"{stack}.convolutions.{number}.0.conv"] = torch.nn.Conv1d(widths[number], width, 5)
            layers[f"{stack}.convolutions.{number}.1"] = torch.nn.BatchNorm1d(width)
    state = {f"{name}.{key}": value for name, layer in layers.items() for key, value in layer.state_dict().items()}
    return state | {name: torch.randn(shape) for name, shape in shapes.items()}


def whole(state):
    """Tacotron2-Mandarin pickles the model itself."""
    root = torch.nn.Module()
    for name, tensor in state.items():
        *path, leaf = name.split(".")
        module = root
        for part in path:
            module = module._modules.setdefault(part, torch.nn.Module())
        module.register_buffer(leaf, tensor)
    return {"epoch": 4, "epochs_since_improvement": 1, "loss": 0.25, "model": root}


@pytest.mark.parametrize(
    ("name", "symbols", "wrap", "old_rows"),
    [
        (
            "checkpoint_9000",
            148,
            lambda state: {"iteration": 9000, "state_dict": state},
            {"a": 38, " ": 11, "@ZH": 147},
        ),
        ("checkpoint.tar", 35, whole, {each: OLD_SYMBOLS.index(each) for each in "ka3 Y"}),
    ],
    ids=["nvidia", "mandarin"],
)
def test_init_carries_symbol_rows_over_by_name(corpus, tmp_path, folder, cli, name, symbols, wrap, old_rows):
    state = published(symbols)
    torch.save(wrap(state), tmp_path / name)
    settings = ["steps=1", "optim.lr=1e-12", "workers=0", "batch_size=1", "sentences=a", "model.frames_per_step=16"]
    status, _, errors = cli("train", "tts", "--data", corpus, "--init", tmp_path / name, "--out", folder, *settings)
    assert status == 0, errors
    weights, names = ds.load(folder)["model"], Symbols().names
    for symbol, row in old_rows.items():
        torch.testing.assert_close(weights["embedding.weight"][names.index(symbol)], state["embedding.weight"][row])
    torch.testing.assert_close(weights["decoder.rnn.weight_hh_l0"], state["decoder.decoder_rnn.weight_hh"])
    assert ds.load(folder).config.mel.padding == "center"


def test_a_foreign_model_takes_its_symbols_from_the_vocabulary_beside_it(tmp_path, cli):
    torch.save(published(6), tmp_path / "model.pt")
    status, _, errors = cli("train", "tts", "--init", tmp_path / "model.pt", "--out", tmp_path / "run")
    assert status == 1 and "Name them in vocab.json" in errors
    (tmp_path / "vacab.json").write_text(json.dumps({"VOCAB": {each: row for row, each in enumerate("ma1234")}}))
    voice = LoadedModel(tmp_path / "model.pt", None, "cpu", "tts").model
    assert voice._phraser.split("妈").phrases[0].ids == [1, 2, 3]


def test_init_from_our_own_run_keeps_its_speakers_by_name(trained, corpus, folder, cli):
    (moved := corpus.with_name("moved.txt")).write_text(corpus.read_text("utf-8").replace("ann", "zoe"), "utf-8")
    assert cli(*TINY, "--data", moved, "--init", trained, "--out", folder, "steps=1", "optim.lr=1e-12")[0] == 0
    old, new = (
        dict(zip(each["conventions"]["speakers"], each["ema"]["speakers.weight"], strict=True))
        for each in (ds.load(trained, "best"), ds.load(folder))
    )
    torch.testing.assert_close(new["小明"], old["小明"])
    assert old["ann"].abs().max() > 1e-3 > new["zoe"].abs().max()


def test_resume_refuses_a_new_speaker(trained, corpus, folder, cli):
    shutil.copytree(trained, folder)
    (more := corpus.with_name("more.txt")).write_text(corpus.read_text("utf-8") + "babble-30.wav|bo|sa mi\n", "utf-8")
    status, _, errors = cli("resume", folder, "steps=21", f"data={more}", "--allow-change", "data")
    assert status == 1 and "'bo'" in errors and "--init" in errors


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_on_cuda(corpus, folder, tmp_path, cli, precision):
    assert cli(*TINY, "--data", corpus, "--out", folder, "device=cuda", f"precision={precision}")[0] == 0
    assert cli("generate", folder, "sa mi", "--device", "cuda", "--out", tmp_path / "a.wav")[0] == 0
