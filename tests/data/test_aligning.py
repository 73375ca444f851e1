"""`prepare` cuts a long recording into the sentences of its text or subtitles."""

import itertools
import json
import random
import shlex
import shutil
import sys
import unicodedata

import numpy as np
import pytest
import soundfile
from harness import rows
from hypothesis import given, settings
from hypothesis import strategies as st

from dalsegno.audio import decoding
from dalsegno.data import read, recognition
from dalsegno.data.aligning import cue_times, matching, recognized_spans, sentences
from dalsegno.data.aligning.pauses import Gap, Pauses
from dalsegno.data.aligning.transcript import Break, Transcript, detect_language, make_speller
from dalsegno.data.lists.subtitles import Cue

RATE = 16000
PROMPTS = ["dir-nomatch", "vm-passchanged", "conf-leaderhasleft", "vm-toreply", "confbridge-invalid", "conf-now-muted"]


def join(clips, path):
    """Returns the times at which each clip starts and ends."""
    waves = [np.pad(decoding.resample(*decoding.read(clip.path), RATE), (0, RATE // 2)) for clip in clips]
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, np.concatenate(waves), RATE)
    ends = np.cumsum(list(map(len, waves))) / RATE
    return list(zip([0, *ends], ends - 0.5, strict=False))


def write_srt(path, cues):
    stamps = [[f"00:00:{max(time, 0):06.3f}" for time in cue[:2]] for cue in cues]
    path.write_text("".join(f"{a} --> {b}\n{cue[2]}\n\n" for (a, b), cue in zip(stamps, cues, strict=True)), "utf-8")


def texts(out):
    return [row["text"] for row in rows(out, "manifest.jsonl")]


def assert_cut_at(out, times):
    for row, (start, end) in zip(rows(out, "manifest.jsonl"), times, strict=True):
        assert start - 0.2 < row["source_start"] < start + 0.3 and end - 0.45 < row["source_end"] < end + 0.2


def advised_command(cli, *arguments):
    problems = json.loads(cli("check", *arguments, "--json")[1])["problems"]
    (message,) = (each["message"] for each in problems if each["kind"] == "too-long")
    return shlex.split(message.split("`")[1])[1:]


@pytest.fixture
def prompts(shared):
    clips = {clip.path.stem: clip for clip in read(shared / "prompts")}
    return [clips[name] for name in PROMPTS]


def test_a_chapter_gives_the_sentences_that_were_read_as_written(prompts, tmp_path, cli, monkeypatch):
    times = join(prompts, source := tmp_path / "书" / "one.wav")
    said = [clip.text for clip in prompts]
    said[3] = "Press 1 to send a reply."
    skipped, misread = "The leader has joined the meeting.", "You have entered a valid and useful option."
    (text := source.with_suffix(".txt")).write_text(
        f"CHAPTER I\n\n{said[1]} {skipped}\n{said[2]} {said[3]}\n\n* * *\n\n{misread} {said[5]}"
    )
    monkeypatch.chdir(tmp_path)
    words, folder = advised_command(cli, source.parent, "--recipe", "tts", "max_seconds=5"), tmp_path / "书-prepared"
    summary = json.loads(cli(*words, "--json")[1])
    assert texts(folder) == [said[1], said[2], said[3], said[5]]
    assert_cut_at(folder, [times[number] for number in (1, 2, 3, 5)])
    dropped = rows(folder, "dropped.jsonl")
    assert [row["text"] for row in dropped if row["reason"] == "unmatched-text"] == ["CHAPTER I", skipped, misread]
    first, second = (row["heard"] for row in dropped if row["reason"] == "unmatched-speech")
    assert "directory entries" in first and "option" in second
    assert summary["aligned"] == {"recordings": 1, "words": 38, "matched_words": 22}
    parts = [summary["kept"], *summary["dropped"].values()]
    assert sum(each["seconds"] for each in parts) + summary["trimmed_seconds"] == pytest.approx(
        times[-1][1] + 0.5, abs=0.1
    )

    # A corrected text is aligned with what was heard before, and the other clips keep their names and edits.
    manifest = folder / "manifest.jsonl"
    before = {row["path"] for row in rows(folder, manifest.name)}
    manifest.write_text(manifest.read_text("utf-8").replace("Press 1", "Press one"), "utf-8")
    text.write_text(text.read_text().replace(misread, said[4]))
    monkeypatch.setattr(recognition.CtcRecognizer, "log_probs", None)
    assert "Alignment found 28 of 36 words" in cli(*words)[1]
    assert texts(folder) == [said[1], said[2], "Press one to send a reply.", said[4], said[5]]
    assert before < {row["path"] for row in rows(folder, manifest.name)}
    monkeypatch.setattr(recognition, "CtcRecognizer", None)
    assert cli(*words)[0] == 0 and len(texts(folder)) == len(list(folder.glob("audio/*/*"))) == 5

    # With a recogniser, the times of subtitles do not matter.
    monkeypatch.undo()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(recognition.CtcRecognizer, "log_probs", None)
    text.unlink()
    write_srt(source.with_suffix(".srt"), [(at, at + 1, line) for at, line in enumerate(said[1:3])])
    assert "1 clips of the last manifest" in cli(*words)[1] and texts(folder) == said[1:3]
    assert texts(folder / "removed") == ["Press one to send a reply."]


@pytest.mark.parametrize("suffix", [".mov", ".mkv"])
def test_a_video_is_cut_by_its_subtitles_without_any_model(prompts, tmp_path, folder, cli, monkeypatch, suffix):
    import av

    times = join(prompts, tmp_path / "sound.wav")
    (source := tmp_path / "videos").mkdir()
    with av.open(source / f"talk{suffix}", "w") as video:
        picture = video.add_stream("mpeg4", rate=1, width=16, height=16)
        sound = video.add_stream("aac", rate=RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(decoding.read(tmp_path / "sound.wav")[0][None], "fltp", "mono")
        frame.sample_rate = RATE
        video.mux([*picture.encode(av.VideoFrame(16, 16, "yuv420p")), *picture.encode()])
        video.mux([*sound.encode(frame), *sound.encode()])
    cues = [
        (start + error, end - error, f"{clip.text.capitalize().rstrip('.')}.")
        for (start, end), clip, error in zip(times, prompts, itertools.cycle([0.4, -0.3]))
    ]
    middle = sum(times[2]) / 2  # This cue is parted where there is no pause.
    halves = [(cues[2][0], middle, "The leader has"), (middle, cues[2][1], "left the conference.")]
    write_srt(source / "talk.en.srt", [cues[1], *halves, *cues[3:]])
    monkeypatch.setitem(sys.modules, "transformers", None)
    status, out, _ = cli("prepare", source, "--out", folder, "--max-seconds", 6)
    assert status == 0 and "cut by their times" in out and "transcribe extra" in out
    assert texts(folder) == [cue[2] for cue in cues[1:]]
    assert_cut_at(folder, times[1:])


def test_the_advised_command_has_the_columns_and_asks_for_the_language(prompts, tmp_path, cli, monkeypatch):
    join(prompts * 3, tmp_path / "one.wav")
    (listing := tmp_path / "my list.txt").write_text("one.wav|x|Es war einmal ein Mann.")
    assert "adding --language" in cli("check", listing, "--columns", "path,-,text")[1]
    monkeypatch.chdir(tmp_path)
    words = advised_command(cli, listing, "--columns", "path,speaker,-")
    assert cli(*words)[0] == 0 and {clip.speaker for clip in read("my list-prepared")} == {"x"}


@pytest.mark.parametrize(("container", "codec"), [("ipod", "aac"), ("webm", "libopus"), ("adts", "aac")])
def test_audio_under_another_formats_name_is_read_by_its_contents(tmp_path, folder, cli, container, codec):
    import av

    (source := tmp_path / "raw").mkdir()
    with av.open(source / "memo.wav", "w", container) as file:
        track = file.add_stream(codec, rate=48000, layout="mono")
        tone = np.sin(np.arange(48000, dtype=np.float32) * 2 * np.pi * 440 / 48000) / 3
        frame = av.AudioFrame.from_ndarray(tone[None], "fltp", "mono")
        frame.sample_rate = 48000
        file.mux([*track.encode(frame), *track.encode()])
    assert cli("check", source)[0] == cli("prepare", source, "--out", folder)[0] == 0
    wave, rate = decoding.read(read(folder)[0].path)
    assert len(wave) / rate == pytest.approx(1, abs=0.06)
    assert np.abs(np.fft.rfft(wave, rate)).argmax() == 440


def test_another_language_is_never_taken_for_english(prompts, tmp_path, folder, cli, monkeypatch):
    join(prompts, source := tmp_path / "buch" / "eins.wav")
    source.with_suffix(".txt").write_text(
        "Es war einmal ein Mann, der hatte drei Söhne. Was soll man da sagen?", "utf-8"
    )
    monkeypatch.setattr(recognition, "CtcRecognizer", None)
    status, out, _ = cli("prepare", source, "--out", folder, "--max-seconds", 5)
    assert status == 1 and "--language de" in out and rows(folder, "dropped.jsonl")[0]["reason"] == "too-long"
    status, _, errors = cli(
        "prepare", source, "--out", folder, "--max-seconds", 5, "--language", "de", "--whisper", tmp_path
    )
    assert status == 1 and "Check --whisper" in errors


def test_whisper_aligns_a_language_that_has_no_ctc_model(prompts, tmp_path, folder, cli):
    times = join(prompts[1:3] + prompts[5:], source := tmp_path / "book" / "one.wav")
    source.with_suffix(".txt").write_text(f"{prompts[2].text} It was never read. {prompts[5].text}")
    assert cli("prepare", source, "--out", folder, "--max-seconds", 4, "--whisper", "openai/whisper-tiny")[0] == 0
    assert texts(folder) == [prompts[2].text, prompts[5].text]
    assert_cut_at(folder, times[1:])


def test_clipping_in_the_source_stays_known(prompts, tmp_path, folder, cli):
    (source := tmp_path / "raw").mkdir()
    shutil.copy(prompts[0].path, source)
    soundfile.write(source / "loud.wav", (4 * decoding.read(prompts[1].path)[0]).clip(-1, 1), RATE)
    assert "1 clips were clipped in their source" in cli("prepare", source, "--out", folder, "--sample-rate", 22050)[1]
    clean, loud = rows(folder, "manifest.jsonl")
    assert "source_clipped" not in clean and loud["source_clipped"] > 0.01
    report = json.loads(cli("check", folder, "--json")[1])
    assert [each["path"] for each in report["problems"] if each["kind"] == "clipped"] == [str(folder / loud["path"])]
    assert not any("source_clipped" in note for note in report["notes"])


class Dictation(recognized_spans.WhisperSpans):
    """Words that were heard without a mistake, at three a second, with a pause after each that has punctuation."""

    def __init__(self, text):
        words, spell = Transcript(text).words, make_speller("de", by_sound=False)
        pauses = [1, *(0.4 * (not word.strip().isalpha()) for word in words)]
        gaps = [Gap(number / 3, number / 3, pause) for number, pause in enumerate(pauses)]
        recognized_spans.RecognizedSpans.__init__(
            self, [word.strip() for word in words], list(map(spell, words)), gaps, spell
        )


def make_sentences(count, seed=0):
    rng = random.Random(seed)
    vocabulary = ["".join(rng.choices("aeioubdfgklmnprst", k=rng.randint(3, 8))) for _ in range(300)]
    return [" ".join(rng.choices(vocabulary, k=rng.randint(4, 12))).capitalize() + "." for _ in range(count)]


@given(
    st.lists(st.sampled_from(["both", "both", "written", "said", "twice"]), min_size=1, max_size=12), st.integers(0, 9)
)
@settings(max_examples=30)
def test_exactly_the_sentences_that_were_written_and_said_are_kept(fates, seed):
    script = list(zip(make_sentences(len(fates), seed), fates, strict=True))
    written = [text for text, fate in script if fate != "said"]
    heard = Dictation(" ".join(f"{text} " * {"written": 0, "twice": 2}.get(fate, 1) for text, fate in script))
    found = sentences.align_sentences(Transcript(" ".join(written)), heard, 15)
    assert [clip.text for clip in found.clips] == [text for text, fate in script if fate in ("both", "twice")]
    assert all(" ".join(heard.texts[round(3 * start) : round(3 * end)]) == text for start, end, text in found.clips)
    assert " ".join(each.text for each in found.unmatched_text) == " ".join(
        t for t, fate in script if fate == "written"
    )


def test_sentences_that_were_heard_as_one_phrase_are_kept_together():
    book, spell = make_sentences(6), make_speller("de", by_sound=False)
    phrases = [book[0], " ".join(book[1:4]), *book[4:]]
    heard = Dictation("")
    recognized_spans.RecognizedSpans.__init__(
        heard, phrases, list(map(spell, phrases)), [Gap(at, at, 0.5) for at in range(5)], spell
    )
    assert [clip.text for clip in sentences.align_sentences(Transcript(" ".join(book)), heard, 15).clips] == phrases


def test_a_chapter_is_found_in_its_book_and_unpunctuated_text_is_cut_at_pauses():
    book = make_sentences(600)
    heard = Dictation(" ".join(book[300:340]))
    assert [clip.text for clip in sentences.align_sentences(Transcript(" ".join(book)), heard, 15).clips] == book[
        300:340
    ]
    plain = " ".join(book[290:350]).lower().replace(".", "")
    clips = sentences.align_sentences(Transcript(plain), heard, 8).clips
    assert " ".join(clip.text for clip in clips) == " ".join(book[300:340]).lower().replace(".", "")
    assert max(clip.end - clip.start for clip in clips) <= 8


@given(st.text("ab", min_size=1, max_size=6), st.text("ab", min_size=1, max_size=8))
def test_the_best_fit_is_that_of_trying_every_stretch(written, heard):
    def distance(a, b):
        if not a or not b:
            return len(a + b)
        return (
            distance(a[1:], b[1:])
            if a[0] == b[0]
            else 1 + min(distance(a[1:], b), distance(a, b[1:]), distance(a[1:], b[1:]))
        )

    cuts = np.unique([*range(0, len(heard), 2), len(heard)])
    cost, first, stop = matching.best_fit(written, heard, cuts, 0 * cuts, 0 * cuts)
    best = min(distance(written, heard[a:b]) for a, b in itertools.combinations_with_replacement(cuts, 2))
    assert cost == 1000 * best == 1000 * distance(written, heard[cuts[first] : cuts[stop]])


def test_the_best_path_needs_a_blank_between_equal_tokens():
    states, scores = np.array([0, 1, 0, 1, 0]), np.array([[-5, 0], [-3, 0], [-5, 0]], np.float32)
    assert recognized_spans.best_path_scores(scores[:, states], states).tolist() == [0, -3, 0]
    assert recognized_spans.best_path_scores(scores[:2, states], states).tolist() == [-np.inf]


def test_without_a_model_a_cue_with_no_time_for_its_words_is_left_out():
    envelope = np.tile(np.repeat(np.float32([0.1, 1e-7]), [450, 50]), 4)
    cues = [Cue(at, at + 4.5, f"This is the sentence that is said at second {at}.") for at in (0, 5, 10, 15)]
    cues.insert(2, Cue(9.6, 9.9, "Nobody said this."))
    found = cue_times.align_cues(cues, Pauses(envelope, 0.01, 0.1), 15)
    assert len(found.clips) >= 3 and not any("Nobody" in clip.text for clip in found.clips)
    assert "Nobody" in found.unmatched_text[0].text


class SureCtc:
    """A model that hears one sentence, a letter to every third frame, and is 7 to 9 nats sure of each frame."""

    name, blank, hop_length, frame_seconds = "sure", 0, 320, 0.02
    vocabulary = {letter: number for number, letter in enumerate(" abcdefghijklmnopqrstuvwxyz", 1)}  # noqa: RUF012

    def log_probs(self, wave):
        tokens = [self.vocabulary[letter] for letter in "she went to see a grey house"]
        best = np.zeros(len(wave) // self.hop_length, int)
        best[25 : 25 + 3 * len(tokens) : 3] = tokens
        return np.where(np.arange(28) == best[:, None], 0, -np.where(best, 7, 9)[:, None]).astype(np.float32)


@pytest.mark.parametrize(
    ("text", "is_kept"),
    [
        ("She went to see a grey house.", True),
        ("She went to see a gray house.", True),
        ("She went see a grey house.", False),
        ("She went to see grey house.", False),
        ("She went up to see a grey house.", False),
        ("She went to see a grey houses.", False),
        ("She went to buy a brown house.", False),
    ],
)
def test_a_respelling_passes_and_a_short_word_more_or_less_does_not(tmp_path, text, is_kept):
    envelope = np.repeat(np.float32([1e-7, 0.1, 1e-7]), [50, 170, 80])
    heard = recognized_spans.CtcSpans(
        SureCtc(), "en", [np.zeros(3 * RATE, np.float32)], Pauses(envelope, 0.01, 0.1), tmp_path
    )
    clips = sentences.align_sentences(Transcript(text), heard, 15).clips
    assert [clip.text for clip in clips] == [text] * is_kept


def test_a_text_breaks_where_a_reader_would():
    text = Transcript("Title\n\n“Mr. J. Poe paid $3.50,” she said—twice.\nOh! no. 他说：“好\n的。”再见")
    marked = "".join(
        word.strip() + {Break.SENTENCE: "|", Break.CLAUSE: "/"}.get(kind, "_")
        for word, kind in zip(text.words, text.breaks, strict=True)
    )
    assert marked == "Title|“Mr._J._Poe_paid_$3.50,”/she_said—/twice.|Oh!/no.|他_说：/“好_的。”|再_见|"
    assert text.text(11, 15) == "他说：“好的。”"


def test_typesetting_is_not_part_of_a_text():
    text = Transcript(
        "# One\n\nA _well-\nknown_ exam-\nple[12] of **Anglo-\nSaxon** ty\xadpe\0 cafe\u0301 is known well as a_b."
    )
    assert text.text(0, len(text.words)) == "One A well-known example of Anglo-Saxon type café is known well as a_b."


@given(st.text(st.sampled_from("ab1 \n.,—-“”{}=*_好。の") | st.characters(codec="utf-8")))
def test_no_letter_of_a_text_is_lost(text):
    transcript = Transcript(text)
    assert list(filter(str.isalnum, "".join(transcript.words))) == list(
        filter(str.isalnum, unicodedata.normalize("NFC", text))
    )
    assert len(transcript.breaks) == len(transcript.words)


def test_mandarin_is_compared_by_sound_and_other_languages_are_not_guessed():
    spell = make_speller("zh", by_sound=True)
    assert spell("她涨了62％。") == spell("他漲了百分之六十二") == "tazhanglebaifenzhiliushier"
    texts = [
        "It was the best of times.",
        "房价上涨",
        "これは本です",
        "Il était une fois un roi.",
        "Dat is niet wat ik wil.",
    ]
    assert list(map(detect_language, texts)) == ["en", "zh", "ja", None, None]


@given(st.lists(st.integers(0, 9), min_size=1), st.lists(st.tuples(st.integers(0, 40), st.integers(0, 20))))
def test_a_stream_splits_as_the_whole_array_would(sizes, spans):
    whole, spans = np.arange(sum(sizes), dtype=np.float32), sorted((first, first + count) for first, count in spans)
    parts = decoding.split_stream(np.split(whole, np.cumsum(sizes)[:-1]), spans)
    assert [part.tolist() for part in parts] == [whole[first:stop].tolist() for first, stop in spans]
