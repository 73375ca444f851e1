"""Corpora in a language that the tts recipe lacks, and in IPA."""

import json
import re

import pytest

from dalsegno.data import synthetic

GERMAN = ["Wir haben 12 Eier.", "Das ist nicht genug für uns.", "Grüße aus Köln."]
IPA = ["ðə kˈæt sˈæt.", "ʃiː wˈɑːʃt ɪt.", "tʰˈuː bˈʌʔn̩z.", "ðə dˈɑːɡ ɹˈæn."]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return synthetic.write(tmp_path_factory.mktemp("languages"))


def write_list(folder, rows):
    lines = [f"babble-{number:02d}.wav|{row}\n" for number, row in enumerate(rows)]
    (folder / "list.txt").write_text("".join(lines), encoding="utf-8")
    return folder / "list.txt"


def language_problems(cli, path, *settings):
    report = json.loads(cli("check", path, "--recipe", "tts", "--json", *settings)[1])
    return [each for each in report["problems"] if each["kind"] == "other-language"], report["kept"]["clips"]


@pytest.mark.parametrize("columns", ["ida|de|", "ida|DE|", ""])
def test_german_is_an_error_that_names_the_vits_recipe(cli, folder, columns):
    path = write_list(folder, [columns + text for text in GERMAN])
    problems, kept = language_problems(cli, path)
    assert kept == 0 and [each["severity"] for each in problems] == ["error"] * 3
    assert re.search("German.*vits.*phonemes.language=de", problems[0]["message"])
    problems, kept = language_problems(cli, path, "text.language=en")
    assert kept == 3 and [each["severity"] for each in problems] == ["warning"]


def test_only_the_clips_in_another_language_are_dropped(cli, folder):
    problems, kept = language_problems(
        cli, write_list(folder, ["ida|en|Good day.", "ida|fr|Bonjour.", "ida|ZH|ni3 hao3"])
    )
    assert kept == 2 and [each["line"] for each in problems] == [2]


def test_letters_added_by_the_user_are_still_read(cli, folder):
    path = write_list(folder, ["да нет", "нет да да"])
    assert language_problems(cli, path)[1] == 0
    assert language_problems(cli, path, "text.symbols=данет")[1] == 2


def test_the_remedy_for_ipa_gives_a_model_that_speaks_it(cli, folder, tmp_path):
    path = write_list(folder, [f"{text}|0" for text in IPA])
    train = ("train", "tts", "--preset", "tiny", "--data", path, "--out", tmp_path / "run", "steps=1", "sentences=ə")
    status, _, errors = cli(*train)
    assert status == 1 and "is IPA" in errors
    assert cli(*train, re.search(r"text\.language=\w+", errors)[0])[0] == 0
    status, _, errors = cli("generate", tmp_path / "run", "tʰˈæt.", "--out", tmp_path / "a.wav")
    assert status == 0 and "never trained" not in errors and (tmp_path / "a.wav").exists()
    status, _, errors = cli("generate", tmp_path / "run", "The cat sat.", "--out", tmp_path / "b.wav")
    assert status == 1 and "reads IPA" in errors
    status, _, errors = cli("evaluate", tmp_path / "run")
    assert status == 0 and "no word error" in errors
