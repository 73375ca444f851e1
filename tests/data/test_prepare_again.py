"""A second `prepare` to the same folder loses no clip, whatever has become of the source."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from harness import contents, rows

from dalsegno.data import read
from dalsegno.data.preparing import manifests


def record(folder, *pitches):
    folder.mkdir(exist_ok=True)
    for number, hertz in enumerate(pitches):
        soundfile.write(folder / f"take{number}.wav", np.sin(np.arange(8000) * hertz / 1273) / 3, 8000)
        (folder / f"take{number}.txt").write_text(f"tone {hertz}")
    return folder


def texts(folder):
    return sorted(clip.text for clip in read(folder))


def audio(folder):
    return {data for path, data in contents(folder).items() if path.suffix == ".wav"}


def test_mondays_clips_stay_when_tuesdays_are_prepared(tmp_path, folder, cli):
    cli("prepare", record(tmp_path / "monday", 100, 200), "--out", folder)
    mondays = {row["text"]: (folder / row["path"]).read_bytes() for row in rows(folder, "manifest.jsonl")}
    shutil.rmtree(tmp_path / "monday")
    for _ in range(2):
        status, out, _ = cli("prepare", record(tmp_path / "tuesday", 300, 400), "--out", folder)
        assert status == 0 and "2 clips stay in the manifest" in out
        assert texts(folder) == ["tone 100", "tone 200", "tone 300", "tone 400"] and len(audio(folder)) == 4
        assert mondays.items() < {clip.text: clip.path.read_bytes() for clip in read(folder)}.items()

    kept = [row for row in rows(folder, "manifest.jsonl") if row["text"] != "tone 100"]
    (folder / "manifest.jsonl").write_text("\n".join(map(json.dumps, kept)))
    cli("prepare", tmp_path / "tuesday", "--out", folder)
    assert texts(folder) == ["tone 200", "tone 300", "tone 400"] and audio(folder / "removed") == {mondays["tone 100"]}


def test_a_source_that_only_moved_is_followed_as_before(tmp_path, folder, cli):
    cli("prepare", record(tmp_path / "old", 100, 200), "--out", folder)
    source = (tmp_path / "old").rename(tmp_path / "new")
    assert "stay" not in cli("prepare", source, "--out", folder)[1] and len(audio(folder)) == 2
    (source / "take0.wav").unlink()
    cli("prepare", source, "--out", folder)
    assert texts(folder) == ["tone 200"] and texts(folder / "removed") == ["tone 100"]


def test_new_recordings_under_the_old_names_set_the_old_clips_aside(tmp_path, folder, cli):
    cli("prepare", record(tmp_path / "raw", 100, 200), "--out", folder)
    first = audio(folder)
    assert "are now in removed/" in cli("prepare", record(tmp_path / "raw", 300, 400), "--out", folder)[1]
    assert texts(folder) == ["tone 300", "tone 400"] and texts(folder / "removed") == ["tone 100", "tone 200"]
    assert audio(folder / "removed") == first
    cli("prepare", record(tmp_path / "raw", 100, 200), "--out", folder)
    assert texts(folder) == ["tone 100", "tone 200"] and texts(folder / "removed") == ["tone 300", "tone 400"]


@pytest.mark.parametrize("unplugged", [["disk1"], ["disk1", "disk2"]])
def test_a_list_whose_disk_is_unplugged_keeps_its_clips(tmp_path, folder, cli, unplugged):
    lines = [f"{record(tmp_path / f'disk{n}', 100 * n) / 'take0.wav'}|words {n}\n" for n in (1, 2)]
    (tmp_path / "lists").mkdir()
    (file := tmp_path / "lists" / "list.txt").write_text("".join(lines))
    cli("prepare", file, "--out", folder)
    before = audio(folder / "audio")
    for name in unplugged:
        (tmp_path / name).rename(tmp_path / f"away-{name}")
    assert cli("prepare", file, "--out", folder)[0] == len(unplugged) - 1
    assert texts(folder) == ["words 1", "words 2"] and audio(folder / "audio") == before
    for name in unplugged:
        (tmp_path / f"away-{name}").rename(tmp_path / name)
    assert cli("prepare", file, "--out", folder)[0] == 0
    assert texts(folder) == ["words 1", "words 2"] and len(list(folder.rglob("*.wav"))) == 2


def test_a_clip_that_was_cut_by_hand_is_not_lost(tmp_path, folder, cli):
    cli("prepare", record(tmp_path / "raw", 100, 200), "--out", folder)
    path = read(folder)[0].path
    soundfile.write(path, soundfile.read(path)[0][:4000], 8000)
    edited = path.read_bytes()
    assert "was changed, and is made again" in cli("prepare", tmp_path / "raw", "--out", folder)[2]
    assert audio(folder / "removed") == {edited}


@pytest.mark.parametrize("is_version_1", [False, True])
@pytest.mark.parametrize("deleted", ["row", "file", "row and file"])
def test_a_deleted_clip_stays_rejected_until_its_line_is_deleted(tmp_path, folder, cli, deleted, is_version_1):
    words = ["prepare", record(tmp_path / "raw", 100, 200, 300), "--out", folder]
    cli(*words)
    if is_version_1:
        (folder / ".listed").unlink()
    unwanted, *others = rows(folder, "manifest.jsonl")
    written = [(folder / row["path"]).stat().st_mtime_ns for row in others]
    if "row" in deleted:
        (folder / "manifest.jsonl").write_text("\n".join(map(json.dumps, others)))
    if "file" in deleted:
        (folder / unwanted["path"]).unlink()
    for _ in range(2):
        assert "Rejected" in cli(*words)[1] and texts(folder) == ["tone 200", "tone 300"]
        assert rows(folder, "rejected.jsonl") == [unwanted]
    assert [(folder / row["path"]).stat().st_mtime_ns for row in others] == written
    (folder / "rejected.jsonl").write_text("")
    assert "Rejected" not in cli(*words)[1] and len(texts(folder)) == len(audio(folder)) == 3


def test_without_any_manifest_or_any_clip_the_folder_is_made_again(tmp_path, folder, cli):
    words = ["prepare", record(tmp_path / "raw", 100, 200), "--out", folder]
    cli(*words)
    for delete in ((folder / "manifest.jsonl").unlink, lambda: shutil.rmtree(folder / "audio")):
        delete()
        cli(*words)
        assert texts(folder) == ["tone 100", "tone 200"] and len(audio(folder)) == 2


@pytest.mark.parametrize("writes", range(4))
def test_a_kill_between_writing_the_lists_rejects_nothing_else(tmp_path, folder, cli, monkeypatch, writes):
    words = ["prepare", record(tmp_path / "raw", 100, 200, 300), "--out", folder]
    cli(*words)
    first, second, third = manifests.read_lists(folder).kept.items()
    manifests.write_lists(folder, manifests.ClipLists(dict([second, third]), dict([first])))
    write_rows, allowed = manifests.write_rows, iter(range(writes))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(manifests, "write_rows", lambda *given: (next(allowed), write_rows(*given)))
        manifests.write_lists(folder, manifests.ClipLists(dict([first, third]), dict([second])))
    cli(*words)
    assert texts(folder) == ["tone 200" if writes < 3 else "tone 100", "tone 300"]
