"""Published corpora open as they are distributed. Each is imitated by a few files with made-up text."""

import json

import pytest

from dalsegno.data.reading import scan_dataset
from dalsegno.errors import DataError

VOICE = "client_id\tpath\tsentence\tup_votes\tlocale\n"


def hifi(name, text):
    row = {"audio_filepath": name, "text": text.lower(), "text_no_preprocessing": "?", "text_normalized": text}
    return json.dumps(row | {"duration": 1.5})


# For each layout: its other files, and each recording with its text, speaker and split.
CORPORA = {
    "VCTK": (
        {"txt/p900/p900_001.txt": "Shut the gate.\n", "txt/s5/s5_002.txt": "Mind the step.", "speaker-info.txt": "ID"},
        {
            "wav48_silence_trimmed/p900/p900_001_mic1.flac": ("Shut the gate.", "p900", None),
            "wav48_silence_trimmed/p900/p900_001_mic2.flac": ("Shut the gate.", "p900", None),
            "wav48_silence_trimmed/p915/p915_001_mic1.flac": (None, "p915", None),
            "wav48_silence_trimmed/s5/s5_002_mic1.flac": ("Mind the step.", "s5", None),
        },
    ),
    "VCTK 0.80": ({"txt/p900/p900_001.txt": "Shut it."}, {"wav48/p900/p900_001.wav": ("Shut it.", "p900", None)}),
    "LibriSpeech": (
        {"dev-clean/7/80/7-80.trans.txt": "7-80-0000 IT'S LATE\n", "train-other-500/9/1/9-1.trans.txt": "9-1-0003 GO"},
        {
            "dev-clean/7/80/7-80-0000.flac": ("IT'S LATE", "7", "val"),
            "train-other-500/9/1/9-1-0003.flac": ("GO", "9", "train"),
        },
    ),
    "LibriTTS": (
        {
            "test-clean/7/80/7_80.trans.tsv": '7_80_000001_000002\t"No. 2\t"Number two\n',
            "test-clean/7/81/7_81_000001_000000.normalized.txt": "Doctor Ames.",
            "test-clean/7/81/7_81_000001_000000.original.txt": "Dr. Ames.",
        },
        {
            "test-clean/7/80/7_80_000001_000002.wav": ('"Number two', "7", "test"),
            "test-clean/7/81/7_81_000001_000000.wav": ("Doctor Ames.", "7", "test"),
        },
    ),
    "MLS": (
        {"train/transcripts.txt": "5_60_000001\tgute nacht\n", "dev/transcripts.txt": "8_61_000000\tschön\n"},
        {
            "dev/audio/8/61/8_61_000000.opus": ("schön", "8", "val"),
            "train/audio/5/60/5_60_000001.flac": ("gute nacht", "5", "train"),
        },
    ),
    "Hi-Fi TTS": (
        {
            "44_manifest_clean_train.json": hifi("audio/44_clean/1/tale_01.flac", "Well, yes."),
            "44_manifest_clean_dev.json": hifi("audio/44_clean/2/tale_01.flac", "No!"),
            "44_manifest_other_test.json": hifi("audio/44_other/3/song_01.flac", "Maybe."),
        },
        {
            "audio/44_clean/1/tale_01.flac": ("Well, yes.", "44", "train"),
            "audio/44_clean/2/tale_01.flac": ("No!", "44", "val"),
            "audio/44_other/3/song_01.flac": ("Maybe.", "44", "test"),
        },
    ),
    "CMU Arctic": (
        {
            "cmu_us_abc_arctic/etc/txt.done.data": '( arctic_a0001 "Say \\"when\\" (or not)." )\n',
            "cmu_us_abc_arctic/lab/arctic_a0001.lab": "#\n0.1 125 pau\n0.2 125 s\n",
            "cmu_us_xyz_arctic/etc/txt.done.data": '( arctic_a0001 "Another." )\n',
        },
        {
            "cmu_us_abc_arctic/wav/arctic_a0001.wav": ('Say "when" (or not).', "abc", None),
            "cmu_us_xyz_arctic/wav/arctic_a0001.wav": ("Another.", "xyz", None),
        },
    ),
    "Common Voice": (
        {
            "en/train.tsv": f'{VOICE}f00\tcommon_voice_en_1.mp3\t"Open, she said.\t2\ten\n',
            "en/dev.tsv": f"{VOICE}ba4\tcommon_voice_en_2.mp3\tIt is shut.\t2\ten\n",
            "en/test.tsv": VOICE,
        },
        {
            "en/clips/common_voice_en_1.mp3": ('"Open, she said.', "f00", "train"),
            "en/clips/common_voice_en_2.mp3": ("It is shut.", "ba4", "val"),
        },
    ),
    "Common Voice without splits": (
        {"train.tsv": VOICE, "validated.tsv": f"{VOICE}f00\tcommon_voice_zh-CN_1.mp3\t天亮了。\t2\tzh-CN\n"},
        {"clips/common_voice_zh-CN_1.mp3": ("天亮了。", "f00", None)},
    ),
    "M-AILABS": (
        {
            "by_book/female/ada_b/tales/metadata.csv": "t_01_f000001|It was 2 miles.|It was two miles.\n",
            "by_book/mix/fables/metadata.csv": "f_01_f000001|A fox came by.|A fox came by.\n",
        },
        {
            "by_book/female/ada_b/tales/wavs/t_01_f000001.wav": ("It was two miles.", "ada_b", None),
            "by_book/mix/fables/wavs/f_01_f000001.wav": ("A fox came by.", None, None),
        },
    ),
    "ESD": (
        {
            "0001/0001.txt": "0001_000001\t外面下雨了。\t中立\r\n".encode("gbk"),
            "0012/0012.txt": "0012_000351\tNot me.\tAngry\n\n0012_000352 Not\tyou.\tAngry\n0012_000353\tGo!Sad".encode(
                "utf-16"
            ),
        },
        {
            "0001/Neutral/0001_000001.wav": ("外面下雨了。", "0001", None),
            "0012/Angry/evaluation/0012_000351.wav": ("Not me.", "0012", "val"),
            "0012/Angry/train/0012_000352.wav": ("Not you.", "0012", "train"),
            "0012/Sad/test/0012_000353.wav": ("Go!", "0012", "test"),
        },
    ),
    "TIMIT": (
        {"TRAIN/DR1/FABC0/SA1.TXT": "0 46797 7 geese flew by.\n", "TRAIN/DR1/MABC1/SX12.TXT": "0 9 Hush."},
        {
            "TRAIN/DR1/FABC0/SA1.WAV": ("7 geese flew by.", "FABC0", "train"),
            "TRAIN/DR1/MABC1/SX12.WAV": ("Hush.", "MABC1", "train"),
        },
    ),
    "Baker": (
        {
            "ProsodyLabeling/000001-010000.txt": "000001\t小猫#2在#1睡觉#4。\r\n\txiao3 mao1 zai4 shui4 jiao4\r\n"
            "000002\t“好”#3，走吧#4！\r\n\thao3 zou3 ba5\r\n",
            "PhoneLabeling/000001.interval": "File type",
        },
        {"Wave/000001.wav": ("小猫在睡觉。", None, None), "Wave/000002.wav": ("“好”，走吧！", None, None)},
    ),
    "AISHELL-1": (
        {"transcript/aishell_transcript_v0.8.txt": "BAC009S0901W0001 今天  风 很 大 \nBAC009S0902W0001 关 门\n"},
        {
            "wav/dev/S0901/BAC009S0901W0001.wav": ("今天风很大", "S0901", "val"),
            "wav/train/S0902/BAC009S0902W0001.wav": ("关门", "S0902", "train"),
        },
    ),
    "AISHELL-2": (
        {"iOS/data/trans.txt": "IC0901W0001\t打开 WIFI\n"},
        {"iOS/data/wav/C0901/IC0901W0001.wav": ("打开 WIFI", "C0901", None)},
    ),
    "AISHELL-3": (
        {"train/content.txt": "SSB09010001.wav\t去 qu4 哪儿 nar3\n", "test/content.txt": "SSB09020001.wav\t好 hao3\n"},
        {
            "test/wav/SSB0902/SSB09020001.wav": ("好", "SSB0902", "test"),
            "train/wav/SSB0901/SSB09010001.wav": ("去哪儿", "SSB0901", "train"),
        },
    ),
    "THCHS-30": (
        {
            "data/A91_0.wav": "",
            "data/A91_0.wav.trn": "河水 很 清\nhe2 shui3 hen3 qing1\nh e2 sh ui3 h en3 q ing1\n",
            "dev/A91_0.wav.trn": "../data/A91_0.wav.trn\n",
            "train/B92_7.wav.trn": "山 高\nshan1 gao1\nsh an1 g ao1\n",
        },
        {"dev/A91_0.wav": ("河水很清", "A91", "val"), "train/B92_7.wav": ("山高", "B92", "train")},
    ),
    "MAGICDATA": (
        {"dev/TRANS.txt": "UtteranceID\tSpeakerID\tTranscription\n9_12_20200101.wav\t9_12\t[FIL]放首歌\n"},
        {"dev/9_12/9_12_20200101.wav": ("放首歌", "9_12", "val")},
    ),
    "aidatatang_200zh": (
        {"transcript/aidatatang_200_zh_transcript.txt": "T0055G0901S0001 几点 了\n"},
        {"corpus/test/G0901/T0055G0901S0001.wav": ("几点了", "G0901", "test")},
    ),
    "ST-CMDS": ({"20170001P00901A0001.txt": "晚安"}, {"20170001P00901A0001.wav": ("晚安", "P00901A", None)}),
    "Primewords": (
        {"set1_transcript.json": '[{"file": "0a-1.wav", "user_id": "31", "text": "早上 好", "id": "1"}]'},
        {"audio_files/0/0a/0a-1.wav": ("早上好", "31", None)},
    ),
    "WenetSpeech4TTS": (
        {"Premium/part_9/txts/X0000000001_2_S00001-S00002.txt": "X0000000001_2_S00001-S00002\t再见。\n[[0, 90]]\n"},
        {"Premium/part_9/wavs/X0000000001_2_S00001-S00002.wav": ("再见。", None, None)},
    ),
    "LJSpeech": (
        {"LJSpeech-1.1/metadata.csv": "LJ901-0001|In 1901 it ended|In nineteen oh one it ended\n"},
        {"LJSpeech-1.1/wavs/LJ901-0001.wav": ("In nineteen oh one it ended", "LJSpeech-1.1", None)},
    ),
    "folder like L2-ARCTIC": (
        {"ABC/transcript/a1.txt": "One", "XYZ/transcript/a1.txt": "Two"},
        {"ABC/wav/a1.wav": ("One", "ABC", None), "XYZ/wav/a1.wav": ("Two", "XYZ", None)},
    ),
}


def write(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def unpack(root, name):
    others, recordings = CORPORA[name]
    return write(root, others | dict.fromkeys(recordings, ""))


def described(scan, root):
    assert scan.problems == []
    return {clip.path.relative_to(root).as_posix(): (clip.text, clip.speaker, clip.split) for clip in scan.clips}


@pytest.mark.parametrize("name", CORPORA)
def test_a_corpus_opens_from_its_folder_from_above_and_from_any_part(folder, name, monkeypatch):
    root, expected = unpack(folder / "download", name), CORPORA[name][1]
    for top in (root, folder):
        scan = scan_dataset(top)
        assert name.startswith(scan.layout) and described(scan, root) == expected
        assert not any("no recording" in note for note in scan.notes)
    for path, (text, speaker, _) in expected.items():
        monkeypatch.chdir((root / path).parent)
        scan = scan_dataset(type(root)("."))
        clip = next(clip for clip in scan.clips if path.endswith(clip.path.name))
        assert clip.text == text and not any("no recording" in note for note in scan.notes)
        assert clip.speaker == speaker or scan.layout in ("folder", "LJSpeech")


@pytest.mark.parametrize(
    ("name", "transcripts", "count"),
    [
        ("Baker", "ProsodyLabeling/000001-010000.txt", 2),
        ("AISHELL-1", "transcript/aishell_transcript_v0.8.txt", 2),
        ("AISHELL-3", "train/content.txt", 1),
        ("CMU Arctic", "cmu_us_abc_arctic/etc/txt.done.data", 1),
        ("MLS", "dev/transcripts.txt", 1),
        ("ESD", "0012/0012.txt", 3),
    ],
)
def test_naming_a_corpus_s_transcripts_gives_their_clips(folder, name, transcripts, count):
    found = described(scan_dataset(unpack(folder, name) / transcripts), folder)
    assert len(found) == count and all(CORPORA[name][1][path][:2] == each[:2] for path, each in found.items())


@pytest.mark.parametrize(
    ("name", "pinyin"), [("Baker", "hao3 zou3 ba5"), ("AISHELL-3", "qu4 nar3"), ("THCHS-30", "shan1 gao1")]
)
def test_pinyin_is_kept_beside_the_characters(folder, name, pinyin):
    assert scan_dataset(unpack(folder, name)).clips[-1].phonemes == pinyin


def test_pause_marks_are_left_out_of_any_list_but_a_number_sign_stays(folder):
    write(folder, {"a.wav": "", "b.wav": "", "c.wav": "", "list.txt": "a|小猫#2在#1睡觉#4。\nb|看#1MY#1TV#3，好#4\n"})
    assert [clip.text for clip in scan_dataset(folder / "list.txt").clips] == ["小猫在睡觉。", "看MY TV，好"]
    write(folder, {"list.txt": "a|请到柜台#2\nb|好的\nc|We are #1"})
    assert [clip.text for clip in scan_dataset(folder / "list.txt").clips] == ["请到柜台#2", "好的", "We are #1"]


def test_a_partial_download_is_told_once_and_the_rest_is_used(folder):
    (unpack(folder, "AISHELL-1") / "wav/train/S0902/BAC009S0902W0001.wav").unlink()
    write(folder, {"wav/S0902.tar.gz": ""})
    scan = scan_dataset(folder)
    assert [clip.text for clip in scan.clips] == ["今天风很大"] and scan.problems == []
    notes = " ".join(scan.notes)
    assert "Transcripts with no recording (1): BAC009S0902W0001" in notes and "S0902.tar.gz" in notes
    (folder / "wav/dev/S0901/BAC009S0901W0001.wav").unlink()
    with pytest.raises(DataError, match="holds no recordings.*S0902.tar.gz.*Unpack"):
        scan_dataset(folder)


def test_what_a_corpus_does_not_use_is_left_out_with_a_note(folder):
    write(unpack(folder / "voice", "Common Voice"), {"en/clips/common_voice_en_3.mp3": ""})
    scan = scan_dataset(folder / "voice")
    assert [clip.language for clip in scan.clips] == ["en", "en"]
    assert scan.notes == [
        "Recordings that are left out (1): those that are in none of train.tsv, dev.tsv and test.tsv. "
        "To use all validated ones, name validated.tsv."
    ]
    assert "train, dev or test folder too" in " ".join(scan_dataset(unpack(folder / "th", "THCHS-30")).notes)
    assert [clip.text for clip in scan_dataset(folder / "th/data").clips] == ["河水很清"]


def test_damaged_transcripts_are_a_warning_and_a_lookalike_is_a_plain_folder(folder):
    write(unpack(folder / "a", "Primewords"), {"set1_transcript.json": '[{"file": '})
    scan = scan_dataset(folder / "a")
    assert [(each.kind, each.remedy) for each in scan.problems] == [("unreadable-text", "Download it again")]
    assert [clip.text for clip in scan.clips] == [None]
    scan = scan_dataset(write(folder / "b", {"ann/1-2-3.wav": "", "ann/1-2-3.txt": "Hello", "Wave/01.wav": ""}))
    assert scan.layout == "folder" and [clip.speaker for clip in scan.clips] == ["Wave", "ann"]


def test_a_list_in_a_subfolder_labels_only_its_own_recordings_and_has_its_faults_named(folder):
    lines = "wavs/a.wav|One\nother/b.wav|Not this\nwavs/c.wav|Two\nwavs/d.wav|A stray | bar"
    scan = scan_dataset(write(folder, {"ann/metadata.csv": lines} | {f"ann/wavs/{x}.wav": "" for x in "abcd"}))
    assert [clip.text for clip in scan.clips] == ["One", None, "Two", None]
    assert [(each.kind, each.severity, each.line) for each in scan.problems] == [("unreadable-text", "warning", 4)]


def test_a_book_of_m_ailabs_is_read_through_its_list_and_has_its_speaker(folder):
    [clip] = scan_dataset(unpack(folder, "M-AILABS") / "by_book/female/ada_b/tales").clips
    assert (clip.text, clip.speaker) == ("It was two miles.", "ada_b")
