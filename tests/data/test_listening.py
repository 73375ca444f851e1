"""`dalsegno check --listen`, with real recognisers."""

import json
import shutil
import sys

import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from dalsegno.data import Clip
from dalsegno.data.listening import ranking, run_recognizers, transcripts

PROMPTS = {
    "cannot-complete-as-dialed": "Your call cannot be completed as dialed.",
    "conf-getpin": "Please enter the conference pin number.",
    "conf-kicked": "You have been kicked from this conference",
    "conf-leaderhasleft": "The leader has left the conference.",
    "conf-noempty": "No empty conferences currently exist.",
    "conf-nonextended": "The conference cannot be extended.",
    "confbridge-invalid": "You have entered an invalid option.",
    "dir-nomatch": "No directory entries match your search.",
    "feature-not-avail-line": "That feature is not available on this line.",
    "followme_options": "press 1 to accept this call, or 2 to reject it",
    "info-about-last-call": "Information about your last call.",
    "please-try-call-later": "Please try your call again later.",
    "queue-thereare": "You are currently caller number",
}
STRANGER = "Printing, then, for our purpose, may be considered as the art of making books by means of movable types."
WRONG = {
    "conf-getpin": PROMPTS["info-about-last-call"],
    "info-about-last-call": PROMPTS["conf-getpin"],
    "conf-leaderhasleft": "The leader has destroyed the conference.",
    "feature-not-avail-line": "That feature is on this line.",
    "please-try-call-later": "Please try your call again <b later tomorrow morning.",
}


def write_list(folder, texts):
    rows = [f"{name}.flac|{text}" for name, text in texts.items()]
    (folder / "list.txt").write_text("\n".join([*rows, f"stranger.wav|{STRANGER}"]), "utf-8")
    return folder / "list.txt"


@pytest.fixture
def corpus(shared, folder):
    """Its audio is the same in each test, so only the first of them runs the model."""
    folder.mkdir()
    for name in PROMPTS:
        shutil.copy(shared / f"prompts/audio/{name}.flac", folder)
    shutil.copy(shared / "ljspeech/wavs/LJ001-0009.wav", folder / "stranger.wav")
    return write_list(folder, PROMPTS | WRONG)


def test_wrong_texts_and_another_voice_come_first_with_their_evidence(corpus, cli):
    status, text, _ = cli("check", corpus, "--listen", "--json")
    report = json.loads(text)
    messages = {each["line"]: each["message"] for each in report["problems"] if each["kind"] == "wrong-text"}
    assert status == 0 and messages.keys() == {2, 4, 9, 11, 12}
    assert "like the text of line 11" in messages[2] and "like the text of line 2" in messages[11]
    assert 'has "destroyed" where "left" is heard' in messages[4]
    assert 'lacks "not available"' in messages[9]
    assert 'has "tomorrow morning", which is not heard' in messages[12]
    assert [each["line"] for each in report["problems"] if each["kind"] == "other-voice"] == [14]
    scores = [each["score"] for each in report["ranking"]]
    assert scores == sorted(scores, reverse=True) and scores[5] >= 1 > scores[6] and len(scores) == 14
    text = cli("check", corpus, "--listen")[1]
    assert "6 to listen to, worst first" in text and text.count('lacks "not available"') == 1


def test_the_page_ranks_them_and_plays_them(corpus, tmp_path, cli, browser):
    assert cli("check", corpus, "--listen", "--html", tmp_path / "check.html")[0] == 0
    page = browser(tmp_path / "check.html")
    page.wait_for_function("() => [...document.querySelectorAll('audio')].every(a => a.duration > 0)")
    cards = page.locator("#worst + .cards article")
    assert cards.count() == cards.locator("audio").count() == 6
    assert cards.get_by_text(WRONG["please-try-call-later"]).count() == 1


def test_what_was_heard_survives_a_move_and_is_there_for_review(corpus, tmp_path, cli, monkeypatch):
    before = json.loads(cli("check", corpus, "--listen", "--json")[1])["ranking"]
    moved = corpus.parent.rename(tmp_path / "moved")
    monkeypatch.setitem(sys.modules, "transformers", None)
    after = json.loads(cli("check", moved / "list.txt", "--listen", "--json")[1])["ranking"]
    assert [each | {"path": ""} for each in after] == [each | {"path": ""} for each in before]
    edited = write_list(moved, PROMPTS | {"conf-leaderhasleft": WRONG["conf-leaderhasleft"], "conf-getpin": "Pin?"})
    findings = ranking.read_findings(edited)
    assert {each.clip.line for each in findings if each.severity >= 1} == {4, 14}
    assert next(each.heard for each in findings if each.clip.line == 4) == "the leader has left the conference"
    status, _, errors = cli("check", edited, "--listen")
    assert status == 1 and "transcribe extra" in errors  # The edited texts are all that is left to hear.


def test_whisper_hears_other_languages_and_what_is_left_out_is_counted(shared, tmp_path, cli):
    soundfile.write(tmp_path / "empty.wav", [0.0] * 16000, 16000)
    audio = shared / "mandarin/aishell1/audio"
    rows = [
        f"{audio / 'BAC009S0150W0126.flac'}|1.5倍以上是安全的",
        f"{audio / 'BAC009S0150W0125.flac'}|今天下午我们去公园散步",
        "empty.wav|你好",
        f"{shared / 'prompts/audio/please-try-call-later.flac'}|Pléase try your call again later.",  # Whisper chooses.
    ]
    (tmp_path / "list.txt").write_text("\n".join(rows), "utf-8")
    report = json.loads(
        cli("check", tmp_path / "list.txt", "--listen", "--whisper", "openai/whisper-tiny", "--json")[1]
    )
    assert [(each["kind"], each["line"]) for each in report["problems"]] == [("silent", 3), ("wrong-text", 2)]
    notes = " ".join(report["notes"])
    assert "whisper-tiny heard 3 clips" in notes and "over 30 s: 1 clip" in notes and "not compared in 3" in notes


def test_mistakes_are_named(shared, corpus, tmp_path, cli, monkeypatch):
    for words, message in [
        ([corpus, "--language", "de"], "are for --listen"),
        ([corpus, "--listen", "--whisper", "a", "--recognizer", "b"], "Give one of them"),
        ([shared / "motion/exporters", "--listen"], "nothing to hear"),
    ]:
        status, _, errors = cli("check", *words)
        assert status == 1 and message in errors
    (tmp_path / "listening-1").mkdir()
    (tmp_path / "listening-1/results.sqlite").write_text("not a database " * 99)
    monkeypatch.setenv("DALSEGNO_CACHE", str(tmp_path))
    status, _, errors = cli("check", corpus, "--listen")
    assert status == 1 and "results.sqlite cannot be used" in errors and "DALSEGNO_CACHE" in errors


@pytest.mark.parametrize(
    ("rows", "given", "languages"),
    [
        ([("Hello.", None), ("你好", None), ("こんにちは", None), (None, None)], None, ["en", "zh", "ja", "en"]),
        ([("Schön.", None), ("Danke.", None)], None, ["", ""]),
        ([("Café.", None)] + [("Tea.", None)] * 10, None, ["en"] * 11),
        ([("Hola.", "SP"), ("你好", "zh-CN")], None, ["es", "zh"]),
        ([("Dank je.", "en")], "NL", ["nl"]),
    ],
)
def test_languages_are_chosen(tmp_path, rows, given, languages):
    clips = [Clip(path=tmp_path, text=text, language=language) for text, language in rows]
    assert run_recognizers.choose_languages(clips, given) == languages


def clear_differences(text, heard, language):
    found = transcripts.find_differences(text, heard, language, transcripts.score_by_spelling)
    return [each[:2] for each in found if each.score >= 1]


@pytest.mark.parametrize(
    ("text", "heard", "language", "differences"),
    [
        ("[noise] Dial 911, or 25 voice mail!", "dial nine one one or twenty five voicemail", "en", []),
        ("Fruit, e.g. 25 apples.", "fruit e g twenty five apples", "en", []),
        ("Fruit, e.g. 25 apples.", "fruit for example twenty five apples", "en", []),
        ("他在银行有二十五元", "她在銀行有25元", "zh", []),
        ("他在银行工作", "他在学校工作", "zh", [("银行", "学校")]),
        ("Es war 1999 schön.", "es war neunzehnhundertneunundneunzig schon", "de", []),
        ("Wir warten seit Stunden.", "Noch 3 Tage", "de", [("wir warten seit stunden", "noch 3 tage")]),
        ("Я читаю книгу", "я читаю интересную книгу", "ru", [("", "интересную")]),
    ],
)
def test_only_other_words_count(text, heard, language, differences):
    assert clear_differences(text, heard, language) == differences


@settings(max_examples=50)
@given(st.text(st.sampled_from("ab '{}[]<19.-é你好ก\u0301\n\x00"), max_size=20), st.sampled_from(["en", "zh", ""]))
def test_no_text_differs_from_itself(text, language):
    assert transcripts.find_differences(text, text, language, transcripts.score_by_spelling) == []
