"""One reader for every layout, however the list was saved."""

import csv
import io
import json
import os
import shutil
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dalsegno as ds
from dalsegno.data import read
from dalsegno.data.reading import scan_dataset


def described(path, root, **options):
    found = scan_dataset(path, **options)
    assert found.problems == []
    return [(clip.path.relative_to(root).as_posix(), clip.speaker, clip.text) for clip in found.clips]


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("tacotron2/ljs_audio_text_val_filelist.txt", lambda c: (c[0], None, c[1])),
        ("vits/vctk_audio_sid_text_val_filelist.txt", tuple),
        ("vits/vctk_audio_sid_text_val_filelist.txt.cleaned", tuple),
        ("ljspeech/metadata.csv", lambda c: (f"{c[0]}.wav", None, c[2])),
        ("melotts/metadata.list", lambda c: (c[0], c[1], c[3])),
        ("fastspeech2-aishell3/val.txt", lambda c: (f"{c[0]}.wav", c[1], c[3])),
    ],
)
def test_real_lists_with_bars(shared, name, row):
    path = shared / "filelists" / name
    expected = [row([cell.strip() for cell in line.split("|")]) for line in path.read_text("utf-8").splitlines()]
    assert described(path, path.parent) == expected


def test_the_other_real_lists(shared):
    root = shared / "filelists"
    lines = [line.split("\t") for line in (root / "common-voice/common_voice.tsv").read_text("utf-8").splitlines()[1:]]
    assert described(root / "common-voice/common_voice.tsv", root / "common-voice") == [
        (c[1], c[0], c[2]) for c in lines
    ]
    rows = [json.loads(line) for line in (root / "wenet/data.list").read_text("utf-8").splitlines()]
    for path in (root / "wenet", root / "wenet/wav.scp", root / "wenet/text", root / "wenet/data.list"):
        assert described(path, root / "wenet") == [(row["wav"], None, row["txt"]) for row in rows]
    nemo, corpus = read(root / "nemo/ljspeech_manifest.json"), read(shared / "ljspeech")
    assert [(clip.path.resolve(), clip.text) for clip in nemo] == [(clip.path, clip.text) for clip in corpus]
    assert scan_dataset(root / "melotts/metadata.list").clips[0].language == "en"
    assert scan_dataset(root / "fastspeech2-aishell3/val.txt").clips[0].phonemes.startswith("s uei1 r an2")
    digits = read(shared / "digits/filelist_speakers.txt")
    assert (digits[0].speaker, digits[0].text, len(digits)) == ("jackson", "zero", 1000)


def test_kaldi_commands_are_reported_and_never_run(shared, tmp_path):
    found = scan_dataset(shared / "filelists/kaldi-segments")
    assert [(problem.kind, problem.line) for problem in found.problems] == [("command", line) for line in range(1, 39)]
    clip = found.clips[1]
    assert (clip.speaker, clip.text, clip.start, clip.end) == (
        "lbi-1272-141231",
        "A MAN SAID TO THE UNIVERSE SIR I EXIST",
        0,
        4.65,
    )
    (tmp_path / "wav.scp").write_text(f"a mkdir {tmp_path / 'ran'} |\nb my file.wav\n")
    (tmp_path / "segments").write_text("a1 a 0 1\nb1 b 1.5 -1\nb2 b 3 2\nc1 c 0 1\nb1 b 0 1\n")
    with pytest.raises(ds.DataError) as error:
        read(tmp_path)
    assert [
        phrase in str(error.value)
        for phrase in ("never run", "line 3: it ends at 2", "no path for 'c'", "also on line 2")
    ] == [True] * 4
    assert (scan_dataset(tmp_path).clips[1].path.name, scan_dataset(tmp_path).clips[1].end) == ("my file.wav", None)
    assert not (tmp_path / "ran").exists()


ROWS = [
    ("wavs/a 1.wav", "ann", '"Well," he said; then, nothing.'),
    ("wavs/b.wav", "ann", "这是一个用来测试编码的中文句子，没有别的意思。"),
    ("wavs/c.wav", "bob", 'A quote that opens, "and never closes'),
    ("wavs/d.wav", "bob", "我们今天下午一起去图书馆看书。"),
]


@given(
    separator=st.sampled_from("|\t;,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, None]),
    header=st.sampled_from([None, ("path", "speaker", "text"), ("File Name", "Speaker_ID", "SENTENCE")]),
    title=st.sampled_from([[], [["My corpus"]], [["Export, May 2024", "", ""], []], [["# notes"]]]),
    order=st.permutations(range(3)),
    margin=st.sampled_from([([], []), ([""], []), ([], ["", ""])]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gbk"]),
    end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    windows=st.booleans(),
)
def test_however_a_list_is_saved_it_reads_the_same(
    tmp_path_factory, separator, quoting, header, title, order, margin, encoding, end, windows
):
    root = tmp_path_factory.getbasetemp() / "saved lists"
    touch(root, *(row[0] for row in ROWS))
    rows = [(name.replace("/", "\\").upper() if windows else name, *rest) for name, *rest in ROWS]
    rows = [[row[index] for index in order] for row in [header, *rows]] if header else rows
    rows = [*title, *([*margin[0], *row, *margin[1]] for row in rows), [""] * 3]
    stream = io.StringIO()
    if quoting is None and separator in "|\t":
        stream.write(end.join(map(separator.join, rows)))
    else:
        csv.writer(stream, delimiter=separator, quoting=quoting or csv.QUOTE_MINIMAL, lineterminator=end).writerows(
            rows
        )
    (root / "list.csv").write_bytes(stream.getvalue().encode(encoding))
    assert [(name.lower(), *rest) for name, *rest in described(root / "list.csv", root)] == ROWS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            'a.wav|"Hello there"\nb.wav|"Open\nc.wav|close"',
            [(None, '"Hello there"'), (None, '"Open'), (None, 'close"')],
        ),
        ('a|"Open it now|"Open it now\nb|so I did|so I did', [(None, '"Open it now'), (None, "so I did")]),
        ("a.wav,Yes, please\nb.wav,No, thanks", [(None, "Yes, please"), (None, "No, thanks")]),
        ("a.wav Yes, please\nb.wav No", [(None, "Yes, please"), (None, "No")]),
        ("a Yes I do, please\nb No", [(None, "Yes I do, please"), (None, "No")]),
        ("a.wav\nb.wav", [(None, None)] * 2),
        ("a.wav|\nb.wav\nc.wav|text", [(None, None), (None, None), (None, "text")]),
        ("a.wav|one two three|0\nb.wav|four five six|1", [("0", "one two three"), ("1", "four five six")]),
        ("a.wav|7.0|one two three\nb.wav|8.0|four five six", [("7", "one two three"), ("8", "four five six")]),
        ("one two three|a\nfour five six|b", [(None, "one two three"), (None, "four five six")]),
        ('a.wav,Well, one thing\nb.wav,Yes, and "another"', [(None, "Well, one thing"), (None, 'Yes, and "another"')]),
        ('a.wav,"Open\nb.wav,middle\nc.wav,close"', [(None, '"Open'), (None, "middle"), (None, 'close"')]),
        ("a.wav|ann|EN|\nb.wav|ann|EN|", [("ann", None)] * 2),
        ("a.wav|ann|\nb.wav|ann|\nc.wav|ann|Hello there", [("ann", None), ("ann", None), ("ann", "Hello there")]),
        ("a.wav|hello there my friend|en", [(None, "hello there my friend")]),
        ("a.wav\t41885\nb.wav\t52000", [(None, None)] * 2),
        ('{"audio": {"path": "a.wav"}, "split": "eval", "sentence": "x"}', [(None, "x")]),
        ("a.wav|1.25|one\nb.wav|2.50|two", [(None, "one"), (None, "two")]),
        ('path,text\na.wav,"two\nlines"', [(None, "two\nlines")]),
        ('[{"audio": "a.wav", "speaker": 0, "text": "x", "normalized_text": ""}]', [("0", "x")]),
    ],
)
def test_layouts_that_are_clear_enough(tmp_path, text, expected):
    (tmp_path / "list.txt").write_text(text)
    assert described(tmp_path / "list.txt", tmp_path) == [
        (f"{name}.wav", *rest) for name, rest in zip("abc", expected, strict=False)
    ]


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [
        ("a.wav|中新网七月十四日电|zhong1 xin1 wang3 qi1", "path,-,text", (None, "zhong1 xin1 wang3 qi1")),
        ("a.wav|one|ann\nb.wav|two|ann", "path,text,speaker", ("ann", "one")),
        ("a.wav|ann|7\nb.wav|ann|8", "path,speaker,text", ("ann", "7")),
        ("a.wav|Hello there.|ann\nb.wav|Bye.|bob", "path,text,speaker", ("ann", "Hello there.")),
        ("a|中新网七月十四日电|zhong1 xin1 wang3 qi1", "path,text,-", (None, "中新网七月十四日电")),
        ("a.wav|0.25|0.95|in being so", "path,start,end,text", (None, "in being so")),
        ("a.wav, Well, that is so\nb.wav, No, not at all", "path,text", (None, "Well, that is so")),
        ("a.wav|x|hello|y|z", "path,speaker,text,-,-", ("x", "hello")),
    ],
)
def test_an_ambiguous_layout_asks_for_its_columns(tmp_path, text, columns, expected):
    (tmp_path / "list.txt").write_text(text, "utf-8")
    with pytest.raises(ds.DataError, match="not clear which is which.*--columns"):
        read(tmp_path / "list.txt")
    assert described(tmp_path / "list.txt", tmp_path, columns=columns)[0][1:] == expected


def test_every_bad_row_is_named_by_its_line(tmp_path):
    (tmp_path / "list.txt").write_text("a.wav|one\n\nb.wav|a stray | bar\nc.wav|three\nTotal|3\nd.wav|four\n|five")
    assert [(problem.kind, problem.line) for problem in scan_dataset(tmp_path / "list.txt").problems] == [
        ("malformed", n) for n in (3, 5, 7)
    ]
    assert scan_dataset(tmp_path / "list.txt", "path,text").clips[1].text == "a stray | bar"
    (tmp_path / "list.jsonl").write_text(
        '{"path": "a.wav", "offset": 1, "duration": 2}\n{"path": \n[1]\n{"text": "x"}\n' + "[" * 100_000
    )
    found = scan_dataset(tmp_path / "list.jsonl")
    assert sorted(problem.line for problem in found.problems) == [2, 3, 4, 5]
    assert (found.clips[0].start, found.clips[0].end) == (1, 3)


@pytest.mark.parametrize(
    ("place", "line", "audio"),
    [
        ("filelists/train.txt", "data/wavs/x.wav|t", "data/wavs/x.wav"),
        ("train.txt", "D:\\corpus\\wavs\\x.wav|t", "wavs/x.wav"),
        ("train.txt", "/home/someone/x.wav|t", "x.wav"),
        ("train.txt", "DUMMY/x.wav|t", "wavs/x.wav"),
        ("metadata.csv", "x.1|t|t", "wavs/x.1.flac"),
        ("validated.tsv", "path\tsentence\nx.mp3\tt", "clips/x.mp3"),
        ("preprocessed_data/set/val.txt", "x|ann|{t}|t", "raw_data/set/ann/x.wav"),
    ],
)
def test_audio_is_found_where_such_lists_keep_it(tmp_path, place, line, audio):
    touch(tmp_path, place, audio)
    (tmp_path / place).write_text(line)
    assert scan_dataset(tmp_path / place).clips[0].path == tmp_path / audio


def test_a_folder(tmp_path):
    touch(
        tmp_path, "wav48/ann/1.WAV", "wav48/ann/._1.WAV", "wav48/李/ch1/2.flac", "wav48/李/3.mp3", "wav48/dev/bob/4.wav"
    )
    touch(tmp_path, ".DS_Store", "Thumbs.db", "__MACOSX/x.wav", "cover.jpg", "run/starts.jsonl", "run/media/x.wav")
    (tmp_path / "wav48/ann/1.txt").write_text("one\r\n", "utf-16")
    (tmp_path / "wav48/李/ch1/2.lab").write_text("二", "utf-8")
    if os.name == "posix":
        (tmp_path / "wav48/loop").symlink_to(tmp_path)
    with pytest.warns(UserWarning, match="a training run.*Skipped 4 hidden or system files.*1 .jpg"):
        clips = read(tmp_path)
    assert [(clip.path.stem, clip.speaker, clip.text, clip.split) for clip in clips] == [
        ("1", "ann", "one", None),
        ("4", "bob", None, "val"),
        ("3", "李", None, None),
        ("2", "李", "二", None),
    ]


def test_recordings_that_a_folders_list_lacks_are_kept_with_a_note(tmp_path):
    touch(tmp_path, "wavs/a.wav", "wavs/b.wav")
    (tmp_path / "metadata.csv").write_text("a|Dr. X|Doctor X")
    with pytest.warns(UserWarning, match="not in metadata.csv"):
        assert [clip.text for clip in read(tmp_path)] == ["Doctor X", None]
    shutil.rmtree(tmp_path / "wavs")
    (tmp_path / "metadata.csv").write_text("\n")
    with pytest.raises(ds.DataError, match="holds no recordings"):
        read(tmp_path)


PIECES = st.sampled_from(
    [*'|,;\t"\n\n {}[]#\\/\0~', "a.wav", "path", "text", "start", "é", "1.5", '{"path":', "..", "-"]
)


@given(
    st.lists(PIECES, max_size=16).map("".join),
    st.sampled_from(["list.txt", "wav.scp"]),
    st.sampled_from([None, "path,text"]),
)
def test_any_text_gives_clips_or_a_data_error(tmp_path_factory, text, name, columns):
    path = tmp_path_factory.mktemp("list") / name
    path.write_text(text, "utf-8")
    try:
        found = scan_dataset(path, columns)
        assert found.clips or found.problems
    except ds.DataError as error:
        assert name in str(error)


def test_time_grows_with_the_rows_and_no_faster(tmp_path, cli):
    def cost(count):
        (tmp_path / "list.txt").write_text(
            "".join(f"wavs/{n}.wav|{n % 9}|Sentence number {n}.\n" for n in range(count))
        )
        began = time.process_time()
        assert json.loads(cli("check", tmp_path / "list.txt", "--json")[1])["clips"] == count
        return time.process_time() - began

    cost(10)
    assert cost(20_000) < 20 * cost(2_000)


@pytest.mark.parametrize(
    "text", ["a.wv|one\nb.wav|two\nc.wav|three", "path|speaker|text\na.wav|no speaker here\nb.wav|ann|two"]
)
def test_a_faulty_first_row_is_neither_a_title_nor_misread(tmp_path, text):
    (tmp_path / "list.txt").write_text(text)
    assert [problem.kind for problem in scan_dataset(tmp_path / "list.txt").problems] == ["malformed"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("I’m sorry.", "cp1252"), ("Je suis allé à la gare.", "cp1252"), ("你好", "gbk")],
)
def test_short_transcripts_in_old_encodings(tmp_path, text, encoding):
    touch(tmp_path, "a.wav", "a.txt")
    (tmp_path / "a.lab").write_text(text, encoding)
    assert read(tmp_path)[0].text == text


def test_a_folder_tells_what_its_lists_leave_open(tmp_path):
    touch(tmp_path, "train/ann/a.wav", "dev-clean/b.wav")
    (tmp_path / "train/metadata.csv").write_text("file_name,transcription\nann/a.wav,one")
    (tmp_path / "dev-clean/filelist.txt").write_text("b.wav")
    (tmp_path / "dev-clean/b.txt").write_text("two")
    assert [(clip.split, clip.speaker, clip.text) for clip in read(tmp_path)] == [
        ("val", None, "two"),
        ("train", "ann", "one"),
    ]
