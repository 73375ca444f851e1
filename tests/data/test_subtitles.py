"""Subtitles and transcripts beside a recording."""

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from dalsegno import DataError
from dalsegno.data import read
from dalsegno.data.lists import subtitles

SRT = "1\n00:00:01,000 --> 00:00:02,500\nIt was\n1984\n\n2\n00:01:03,250 --> 01:00:04,000\nCafé & 银行.\n"
VTT = """WEBVTT - a title

STYLE
::cue { color: red }

opening
00:01.000 --> 00:02.500 align:start position:0%
<v Ann>It <i>was</i></v>
1984

NOTE this is no speech

00:02.500 --> 00:03.000
[Music] ♪

the second
00:01:03.250 --> 01:00:04.000
- BO: Café &amp; <ruby>银行<rt>yínháng</rt></ruby>.
"""
CUES = [(1, 2.5, "It was 1984"), (63.25, 3604, "Café & 银行.")]


@pytest.mark.parametrize(
    "contents",
    [
        SRT.encode(),
        VTT.encode(),
        SRT.replace("\n", "\r\n").encode("utf-8-sig"),
        SRT.encode("utf-16"),
        SRT.replace("\n\n", "\n").encode(),
        SRT.replace("\n", "\n\n").replace("2\n\n", "2\n").replace("1\n\n", "1\n").encode(),
        SRT.replace("\n", "\r\r\n").encode(),
        SRT.replace(",", ".").replace(" --> ", "->").replace("It", "{\\an8}<b>It</b>").encode(),
        ("My film\n\n" + "\n\n".join(reversed(SRT.split("\n\n")))).encode(),
    ],
)
def test_subtitles_read_alike_however_they_were_saved(contents, tmp_path):
    (path := tmp_path / "a.srt").write_bytes(contents)
    assert subtitles.read(path) == CUES


def test_lines_of_chinese_are_joined_without_a_space(tmp_path):
    (path := tmp_path / "a.srt").write_text("00:00:01,000 --> 00:00:02,000\n今天去银行，\n然后回家。\nOK", "utf-8")
    assert subtitles.read(path) == [(1, 2, "今天去银行，然后回家。 OK")]


def test_rolling_captions_give_each_line_once(tmp_path):
    (path := tmp_path / "a.vtt").write_text(
        "WEBVTT\nKind: captions\n\n00:00:00.000 --> 00:00:02.000\n \nso<00:00:00.500><c> today</c>\n\n"
        "00:00:02.000 --> 00:00:02.010\nso today\n \n\n"
        "00:00:02.010 --> 00:00:04.000\nso today\nwe<00:00:02.500><c> begin</c>\n"
    )
    assert subtitles.read(path) == [(0, 2, "so today"), (2.01, 4, "we begin")]


@given(
    st.lists(st.sampled_from([*SRT.split("\n"), *VTT.split("\n"), "-->", "9:99 -->", "<", "["]) | st.text(max_size=9))
)
def test_any_file_gives_cues_in_order_or_an_error(tmp_path_factory, lines):
    (path := tmp_path_factory.getbasetemp() / "any.srt").write_text("\n".join(lines), "utf-8")
    try:
        cues = subtitles.read(path)
    except DataError as error:
        assert "any.srt" in str(error)
    else:
        assert [cue.start for cue in cues] == sorted(cue.start for cue in cues)
        assert all(cue.start <= cue.end and cue.text.strip() for cue in cues)


def test_subtitles_beside_a_recording_are_its_text(tmp_path):
    for name in "abcde":
        soundfile.write(tmp_path / f"{name}.wav", np.zeros(10), 8000)
    for name in ("A.SRT", "b.en-GB.vtt", "c.en.srt", "c.de.srt", "d.srt"):
        (tmp_path / name).write_text(SRT, "utf-8")
    (tmp_path / "d.txt").write_text("typed")
    (tmp_path / "e.srt").write_text(SRT.replace("02,500", "xx"), "utf-8")
    with pytest.warns(UserWarning, match=r"(?s)(?=.*e.srt: line 2 has no times)(?=.*c.de.srt.*Rename)"):
        texts = [clip.text for clip in read(tmp_path)]
    assert texts == ["It was 1984 Café & 银行."] * 2 + [None, "typed", None]
    assert read(tmp_path / "b.wav")[0].text == texts[1]
