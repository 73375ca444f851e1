"""From text to ids: the same as Piper's, with a lexicon, in other languages, and what `check` says of transcripts."""

import json
import sys
import types
import warnings
from pathlib import Path

import piper
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dalsegno as ds
from dalsegno.data.clips import Clip
from dalsegno.recipes.vits import espeak
from dalsegno.recipes.vits.config import VitsConfig
from dalsegno.recipes.vits.metadata import build_metadata, check_clips, fit_metadata
from dalsegno.recipes.vits.phonemes import Lexicon, PhonemeConfig, Phonemizer
from dalsegno.recipes.vits.piper_config import build_piper_config
from dalsegno.recipes.vits.sentences import split_sentences

METADATA = build_metadata(espeak.default_id_map())


def config(**phonemes):
    return VitsConfig(recipe="vits", preset="base", phonemes=phonemes)


def phonemizer(**phonemes):
    return Phonemizer(PhonemeConfig(**phonemes), METADATA)


def said(text, **phonemes):
    return ["".join(each) for each in split_sentences(phonemizer(**phonemes), text)]


def ids_in_piper(voice_config, metadata, text):
    """What Piper makes of a text, given the .onnx.json that we write."""
    values = json.loads(json.dumps(build_piper_config(voice_config, metadata, voice_config.model, "me")))
    voice = piper.PiperVoice(session=None, config=piper.PiperConfig.from_dict(values))
    return [voice.phonemes_to_ids(sentence) for sentence in voice.phonemize(text)]


def fit(voice_config, texts, base=None):
    notices = []
    clips = [Clip(path=Path("a.wav"), text=text) for text in texts]
    init = base and types.SimpleNamespace(metadata=base)
    context = types.SimpleNamespace(clips=clips, held_out=[], init=init, info=notices.append)
    return fit_metadata(voice_config, context), notices[0]


@pytest.mark.parametrize(
    ("phonemes", "text"),
    [
        ({"language": "en"}, "It costs $3.50, really? Yes: in 1999."),
        ({"language": "es-419"}, "¿Cuántos años tienes? Tengo 21."),
        ({"language": "de"}, "Ich möchte 12 Brötchen. Danke!"),
        ({"language": "ru"}, "Привет, мир. Как дела?"),
        ({"language": "cmn"}, "你好，世界。今天很好。"),
        ({"language": "ar"}, "مرحبا بالعالم"),  # Piper adds the vowel signs first.
        ({"type": "text"}, "Ça va? Très bien."),
    ],
)
def test_ids_are_those_that_piper_makes(phonemes, text):
    metadata, _ = fit(config(**phonemes), [text])
    ours = Phonemizer(config(**phonemes).phonemes, metadata)
    expected = ids_in_piper(config(**phonemes), metadata, text)
    assert ours.sentence_ids(text) == expected and len(expected[0]) > 20
    assert ours.clip_ids(text) == [number for ids in expected for number in ids]


def test_vowel_clusters_are_merged_as_in_piper():
    metadata = METADATA | {"vowel_clusters": [["a", "ɪ"]]}
    ids = Phonemizer(PhonemeConfig(), metadata).sentence_ids("My time.")
    assert ids == ids_in_piper(config(), metadata, "My time.") and metadata["phoneme_id_map"]["aɪ"][0] in ids[0]


def test_phonemes_that_the_base_lacks_get_free_ids():
    english = {key: ids for key, ids in METADATA["phoneme_id_map"].items() if key not in "ɲβ"}
    base = build_metadata(english, base={"name": "en_US-a-low", "licence": "ITS CARD", "language": "en"})
    metadata, notice = fit(config(language="es"), ["El niño sabe."], base)
    extended = metadata["phoneme_id_map"]
    assert extended.items() > english.items() and extended.keys() - english.keys() == set("ɲβ")
    assert len({ids[0] for ids in extended.values()}) == len(extended) and base["phoneme_id_map"] == english
    assert "'ɲ', 'β'" in notice and "ITS CARD" in notice and "read as 'es'" in notice
    with pytest.raises(ds.ConfigError, match="needs 365 phoneme ids.*model.symbols=365"):
        fit(config(type="text"), ["".join(map(chr, range(0x4E00, 0x4E00 + 299)))])


def test_another_sample_rate_than_the_bases_is_refused_unless_the_decoder_learns():
    with pytest.raises(ds.ConfigError, match="speaks at 16,000 Hz.*Remove sample_rate"):
        fit(VitsConfig(recipe="vits", preset="small"), ["a"], METADATA | {"sample_rate": 16000})
    metadata, notice = fit(VitsConfig(recipe="vits", preset="base"), ["a"], METADATA | {"sample_rate": 16000})
    assert metadata["sample_rate"] == 22050 and "sample_rate=22050 would detune it" in notice


def test_a_lexicon_replaces_whole_words_and_the_longest_first():
    lexicon = Lexicon(
        {"sql": "sequel", "US": "U S", "new york": "/nuːjˈɔːk/", "new": "noo", "C++": "see", "行长": "杭掌"}
    )
    assert lexicon.apply("SQL, MySQL; US, us") == "sequel, MySQL; U S, us"
    assert lexicon.apply("New\n York is new") == "[[nuːjˈɔːk]] is noo"
    assert lexicon.apply("C++ [[new]] 银行行长说") == "see [[new]] 银行杭掌说"


def test_a_lexicon_file_reaches_piper_through_the_text(tmp_path):
    (file := tmp_path / "my words.csv").write_text("Word;Pronunciation\r\ndalsegno;[[dɑlsˈeɪnjoʊ]]\r\n", "utf-16")
    ours, text = phonemizer(lexicon=str(file)), 'I like "Dalsegno". Dalsegno, too!'
    assert said(text, lexicon=str(file)) == ["aɪ lˈaɪk dɑlsˈeɪnjoʊ.", "dɑlsˈeɪnjoʊ, tˈuː!"]
    assert ours.sentence_ids(text) == ids_in_piper(config(), METADATA, ours.lexicon.apply(text))
    with pytest.raises(ds.DataError, match=r"gives 'a' as '\[\[b'. Close"):
        PhonemeConfig(lexicon={"a": "[[b"})


def test_emoji_and_asterisks_are_skipped_with_one_warning():
    with pytest.warns(UserWarning, match=r"Skipping '\*', '😀', '❤️', which") as caught:
        assert said("This is *very* good 😀. I ❤️ it") == said("This is very good. I it")
    assert len(caught) == 1
    assert said("Press *.", lexicon={"*": "star"}) == said("Press star.")
    assert said("Title\r\n\r\nOne\r\nline.") == ["tˈaɪɾəl", "wˈʌn lˈaɪn."]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("😀 ...", "nothing that this voice can say"),
        ("a [[b c", r"no \]\] closes"),
        ("[" * 100_000, r"no \]\] closes"),
        ("a\0b", "not text"),
        ("a\udcffb", "not text"),
        ("a" * 100_001, "limit is 100,000"),
    ],
    ids=range(6),
)
def test_text_that_cannot_be_said_is_refused(text, message):
    with pytest.raises(ds.DataError, match=message):
        said(text)


def test_a_sentence_without_end_is_cut_at_its_pauses():
    parts = said("one two three four five, " * 100)
    assert max(map(len, parts)) <= 400 and all(part.strip().endswith(",") for part in parts)
    assert sum(part.count("θ") for part in parts) == 100
    assert "".join(said("a" * 1000, type="text")) == "a" * 1000


@given(st.text(st.sampled_from("ab Z1.,?*[]\n\r\t'😀你é\u200d") | st.characters(max_codepoint=0x500), max_size=40))
def test_any_text_gives_known_phonemes_or_a_clear_error(text):
    assert Lexicon({"never": "x"}).apply(text).isspace() == text.isspace()
    with warnings.catch_warnings(action="ignore"):
        try:
            sentences = split_sentences(phonemizer(lexicon={"a": "[[ˈɑː]]"}), text)
        except ds.DataError:
            return
    assert sentences and all(each and set(each) <= METADATA["phoneme_id_map"].keys() for each in sentences)


@pytest.mark.parametrize(
    ("voice", "listed", "text", "expected"),
    [
        ("en", "es", "Hola.", ("other-language", "error", "phonemes.language=es,")),
        ("en", "spanish", "Hola.", ("other-language", "error", "phonemes.language=es,")),
        ("en", "zh", "你好", ("other-language", "error", "phonemes.language=cmn,")),
        ("en", None, "Привет", ("other-language", "error", "phonemes.language")),
        ("en", "spa", "Hola.", ("other-language", "warning", "phonemes.language")),
        ("en", None, "Press *.", ("spoken-sign", "warning", "Write")),
        ("en", None, "...", ("missing-text", "error", "Add")),
        ("en", None, "a [[b", ("unreadable-text", "error", "remove it")),
        ("en", "en_us", "Café.", None),
        ("es-419", "es-es", "Hola.", None),
        ("cmn", "zh-cn", "你好", None),
        ("ja", "jp", "こんにちは", None),
    ],
)
def test_check_names_what_is_wrong_with_a_transcript(voice, listed, text, expected):
    problems = list(check_clips(config(language=voice), [Clip(path=Path("a.wav"), text=text, language=listed)]))
    assert [(each.kind, each.severity) for each in problems] == ([expected[:2]] if expected else [])
    assert all(expected[2] in each.remedy for each in problems)


@pytest.mark.parametrize(("typed", "meant"), [("en_US", "en-us"), ("zh", "cmn"), ("es-MX", "es-419"), ("no", "nb")])
def test_a_wrong_language_gets_the_right_name(typed, meant):
    with pytest.raises(ds.ConfigError, match=f"no language '{typed}'. Did you mean '{meant}'"):
        list(check_clips(config(language=typed), [Clip(path=Path("a.wav"), text="a", language="fr")]))


def test_only_espeak_needs_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "piper", None)
    assert fit(config(type="text"), ["ab"])[0]["phoneme_id_map"]["_"] == [0]
    with pytest.raises(ds.ConfigError, match=r'pip install ".\[vits\]"'):
        phonemizer(language="cy").phonemes("a")
