"""Lists survive a move, a partial download and a spreadsheet."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_lists import described, touch

from dalsegno.data import read
from dalsegno.data.lists import fields
from dalsegno.data.reading import scan_dataset


def write_list(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


@pytest.fixture
def root(tmp_path):
    """Deep enough that no other test's files are nearby."""
    return tmp_path / "some disk" / "语料" / "project"


@pytest.mark.parametrize(
    ("place", "old", "new"),
    [
        ("kaldi/wav.scp", "/old/machine/mic", "recordings"),
        ("data/train/wav.scp", "/old/machine/studio", "downloads/voices/studio"),
        ("lists/all.txt", "E:\\录音\\day one", "takes/monday"),
        ("all.txt", "wavs", "sound/22k"),
        ("lists/all.txt", "corpus/Studio B", "moved/studio b"),
    ],
)
def test_audio_that_has_moved_nearby_is_found_and_named_once(root, place, old, new):
    touch(root, *(f"{new}/u{n}.wav" for n in range(3)), "notes/u0.wav")
    row = "u{0} {1}/u{0}.wav" if place.endswith("scp") else "{1}/u{0}.wav|Take {0}"
    scan = scan_dataset(write_list(root / place, "\n".join(row.format(n, old) for n in range(3))))
    assert [clip.path for clip in scan.clips] == [root / new / f"u{n}.wav" for n in range(3)]
    assert scan.notes == [f"The list's folder {old.replace(chr(92), '/')} is taken to be {root / new}."]


def test_a_folder_that_is_gone_is_named_once_and_each_remedy_works(root, tmp_path, monkeypatch, cli):
    far = tmp_path / "far away"
    touch(far, "u0.wav", "u1.wav")
    scp = write_list(root / "kaldi/wav.scp", "u0 /old/mic/u0.wav\nu1 /old/mic/u1.wav")
    with pytest.warns(UserWarning, match="The folder /old/mic, in which wav.scp has its recordings, is gone. Move"):
        assert not any(clip.path.exists() for clip in read(scp))
    status, out, _ = cli("check", scp)
    assert status == 1 and out.count("is gone") == 1 and "missing (2). Move the list" in out
    with monkeypatch.context() as patch:
        patch.chdir(far)
        assert scan_dataset(scp).clips[1].path == far / "u1.wav"
    assert scan_dataset(scp.rename(far / "wav.scp")).clips[1].path == far / "u1.wav"


@pytest.mark.parametrize(
    ("old", "others", "told"),
    [
        ("/old/mic", ["clean", "noisy"], "several folders have files of those names"),
        ("wavs", ["bob/wavs"], "is gone"),  # Paths inside the list's folder do not lead to a neighbour's.
        ("/old/ann/wavs", ["eve/wavs"], "is gone"),  # Those are the recordings of eve's own list.
        ("/old/mic", ["run/media"], "is gone"),
    ],
)
def test_another_corpus_with_the_same_names_is_not_taken(root, old, others, told):
    touch(root, "eve/list.txt", "run/starts.jsonl", *(f"{other}/{n}.wav" for other in others for n in range(3)))
    scan = scan_dataset(write_list(root / "ann/list.txt", "\n".join(f"{old}/{n}.wav|Take {n}" for n in range(3))))
    assert not any(clip.path.exists() for clip in scan.clips) and told in scan.notes[0]


@pytest.mark.parametrize(
    ("row", "audio"),
    [
        ("c{0}|Take {0}", "wavs/c{0}.flac"),
        ("c{0}.mp3|Take {0}", "clips/c{0}.mp3"),
        ("D:\\set\\s{0}\\c.wav|Take {0}", "s{0}/c.wav"),
        ("c{0}|ann|Take number {0}", "wavs/ann/c{0}.wav"),
        ("/old/studio/c{0}.wav|Take {0}", "new/studio/c{0}.wav"),
    ],
)
def test_a_few_files_of_a_long_list_are_found(root, row, audio):
    touch(root, audio.format(1), audio.format(502))
    scan = scan_dataset(write_list(root / "list.txt", "\n".join(map(row.format, range(1000)))))
    assert [clip.path for clip in scan.clips if clip.path.exists()] == [root / audio.format(n) for n in (1, 502)]
    assert scan.notes[-1].startswith("998 of the 1,000 recordings in list.txt are not there")


ROWS = [("a.wav", "ann", "Yes, the tea is hot."), ("b.wav", "ann", "Shut it now."), ("c.wav", "bo", "We went home.")]
ROWS += [("d.wav", "bo", "It may rain, or snow, or not."), ("e.wav", "bo", "So it goes on.")]


@given(
    spaces=st.lists(st.sampled_from(["{}", " {}", "{} ", " {} "]), min_size=3, max_size=3),
    spaced_row=st.integers(0, 5),
    separator=st.sampled_from(",;"),
    has_header=st.booleans(),
    padding=st.sampled_from([0, 2]),
)
def test_spaces_beside_a_comma_in_one_row_change_nothing(
    tmp_path_factory, spaces, spaced_row, separator, has_header, padding
):
    root = tmp_path_factory.getbasetemp() / "spaced"
    touch(root, *(row[0] for row in ROWS))
    rows = [("path", "speaker", "text"), *ROWS]
    rows[spaced_row] = [space.format(cell) for space, cell in zip(spaces, rows[spaced_row], strict=True)]
    lines = [separator.join(row) + separator * padding for row in rows[not has_header :]]
    assert described(write_list(root / "list.csv", "\n".join(lines)), root) == ROWS


@pytest.mark.parametrize("outer", ",;")
@pytest.mark.parametrize("is_cut", [False, True])
def test_a_list_with_bars_that_a_spreadsheet_has_saved(root, outer, is_cut):
    rows = [*ROWS, ("f.wav", "bo", 'He said "no"; then; he left.')]
    touch(root, *(row[0] for row in rows))
    cells = ["|".join(row).split(outer) if is_cut else ["|".join(row)] for row in rows]
    stream = io.StringIO()
    csv.writer(stream, delimiter=outer, lineterminator="\n").writerows(
        row + [""] * (max(map(len, cells)) - len(row)) for row in cells
    )
    assert described(write_list(root / "list.csv", stream.getvalue()), root) == rows


@pytest.mark.parametrize("header", ["text,path\n", ""])
def test_a_csv_may_have_its_sentences_first(root, header):
    touch(root, "a.wav", "b.wav", "c.wav")
    path = write_list(root / "list.csv", f"{header}We went home.,a.wav\nIt may rain.,b.wav\nShut it now.,c.wav\n,\n")
    assert described(path, root)[1:] == [("b.wav", None, "It may rain."), ("c.wav", None, "Shut it now.")]


def test_what_a_spreadsheet_makes_of_ids_times_and_dashes(root):
    touch(root, "wavs/000012.wav", "wavs/000130.wav", "wavs/01.wav", "wavs/001.wav")
    text = 'sep=;\nid;start;end;text\n12;0:01:02,5;01:03.0;One\n130.0;;;Two\n="001";;;Three\n1;;;Four\n12;;;#NAME?\n'
    scan = scan_dataset(write_list(root / "list.csv", text))
    assert [clip.path.name for clip in scan.clips] == ["000012.wav", "000130.wav", "001.wav", "1.wav"]
    assert (scan.clips[0].start, scan.clips[0].end) == (62.5, 63)
    assert [(each.line, "formula" in each.cause) for each in scan.problems] == [(7, True)]


def test_names_that_differ_only_in_spelling_are_a_warning(root, cli):
    names = ["anna", "anna", "Anna", "ａｎｎａ", "mary ann", "Mary_Ann", "007", "7", "1_23", "12_3", "ann"]
    touch(root, *(f"{n}.wav" for n in range(len(names))))
    path = write_list(root / "list.csv", "path,speaker\n" + "\n".join(f"{n}.wav,{x}" for n, x in enumerate(names)))
    scan = scan_dataset(path)
    assert [clip.speaker for clip in scan.clips] == names
    assert [(each.kind, each.severity, each.line) for each in scan.problems] == [
        ("speaker-spelling", "warning", line) for line in (4, 5, 7, 9)
    ]
    assert "'Anna' (1 of the clips) differs from 'anna' (2)" in scan.problems[0].cause
    train, val = (write_list(root / f"{x}.csv", f"path,speaker\n{n}.wav,{x}") for n, x in enumerate(["Bo_b", "bob"]))
    assert "speaker-spelling (1)" in cli("check", train, "--val-data", val)[1]


@pytest.mark.parametrize("quoted", [False, True])
def test_a_long_list_has_each_odd_row_seen_although_it_is_sampled(root, quoted, monkeypatch):
    monkeypatch.setattr(fields, "_CHUNK", 1000)
    lines = ["path,text", *(f'{n}.wav,"Take {n}"' if quoted else f"{n}.wav,Take {n}" for n in range(9000))]
    lines[5001:5004] = ["# a remark", "path,text", "x.wav,one,two"]
    scan = scan_dataset(write_list(root / "list.csv", "\n".join(lines)))
    assert [each.line for each in scan.problems] == [5004] and len(scan.clips) == 8997
    assert all(clip.text == f"Take {clip.line - 2}" == f"Take {clip.path.stem}" for clip in scan.clips)
    assert scan.notes[:2] == ["Line 5002: a comment, not a clip.", "Line 5003: the header again, not a clip."]
