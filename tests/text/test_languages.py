"""Languages that the front end lacks, and IPA."""

import json

import pytest

import dalsegno as ds
from dalsegno.text import Frontend, Symbols, frontend, languages, symbols


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("Wir haben 12 Eier, aber das ist nicht genug.", "de"),
        ("ICH WEISS NICHT, WO DER BAHNHOF IST", "de"),
        ("Nous ne savons pas où est la gare.", "fr"),
        ("Creo que hay una tienda muy cerca.", "es"),
        ("Saya tidak tahu apa itu.", "id"),
        ("Šodien ārā līst, tāpēc mēs paliksim mājās.", "und"),
        ("Сегодня идёт дождь.", "und"),
        ("今日は雨が降っています。", "ja"),
        ("ðə kˈæt sˈæt ɔnðə mˈæt.", "ipa"),
        ("From Los Angeles to Las Vegas, with Van der Berg.", None),
        ("A naïve café owner said c'est la vie.", None),
        ("zero seven two nine", None),
        ("Let α and β be angles of the triangle.", None),
        ("Nǐ hǎo, wǒ shì xué shēng, hěn gāo xìng.", None),
        ("我的名字是 José。", None),
        ("", None),
    ],
)
def test_only_clear_signs_of_another_language_count(text, code):
    assert frontend.guess_other_language(text) == code


def test_labels_as_lists_write_them():
    labels = {"EN": "en", "en_US": "en", "English": "en", "zh-CN": "zh", "cmn": "zh", "ZH_MIX_EN": "zh", "all_zh": "zh"}
    labels |= {
        "de-DE": "de",
        "German": "de",
        "JP": "ja",
        "zh-HK": "yue",
        "auto": None,
        "mix": None,
        "0": None,
        "": None,
    }
    assert {label: languages.parse_label(label) for label in labels} == labels


def test_another_language_is_not_read_as_english_unasked(cli):
    text = "Wir haben 12 Eier, aber das ist nicht genug."
    for arguments in ([text], ["Eier", "--language", "de"]):
        status, _, errors = cli("text", *arguments)
        assert status == 1 and "vits recipe" in errors and "phonemes.language=de" in errors
    assert "twelve" in cli("text", text, "--language", "en")[1]
    with pytest.warns(UserWarning, match="seems to be German, and is read as English"):
        Frontend()(text)


def test_ipa_is_taken_as_written(cli):
    text = "“tʰæŋk  jˈuː, bˈʌʔn̩!”"
    status, _, errors = cli("text", text)
    assert status == 1 and "--language ipa" in errors
    shown = json.loads(cli("text", text, "--language", "ipa", "--json")[1])
    assert (shown["pronunciation"], shown["unknown"]) == ("tʰæŋk jˈuː, bˈʌʔn̩!", [])
    assert Symbols(symbols.names_for("ipa")).unknown(Frontend("ipa")("ɪç ɐ̃ ☃")) == ["'☃' (U+2603) at position 7"]
    with pytest.raises(ds.ConfigError, match="lexicon"):
        Frontend("ipa", lexicon={"a": "b"})
