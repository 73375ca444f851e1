"""Two microphones of one take stay on one side of a split, and splits that were stored stay as they were."""

import json
from unittest import mock

import numpy as np
import pytest
import soundfile
from harness import rows

import dalsegno as ds
from dalsegno.data import checking, reading, splits
from dalsegno.data.lists import corpora
from dalsegno.recipes.engine import training_data
from dalsegno.recipes.engine.splits import split_clips


def record(root, names, seconds=0.5):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        hertz = 100 + 900 * splits.hash_fraction(name)
        soundfile.write(root / name, np.sin(np.arange(8000 * seconds) * hertz / 1273) / 3, 8000)
    return root


def vctk(root, takes=60, microphones=(1, 2)):
    return record(root, [f"wav48/p900/p900_{n:03}_mic{mic}.flac" for n in range(takes) for mic in microphones])


def takes_of(paths):
    return {str(path).rpartition("_mic")[0] for path in paths}


def test_a_run_holds_out_whole_takes_also_when_a_microphone_comes_later(folder):
    digests = {}
    training, held_out = split_clips(checking.check(vctk(folder / "both")), digests, print)
    assert len(training) + len(held_out) == 120 and len(held_out) == len(digests) >= 4
    assert not takes_of(clip.path for clip in training) & takes_of(item.clip.path for item in held_out)

    digests = {}
    _, first = split_clips(checking.check(vctk(folder / "later", microphones=[1])), digests, print)
    report = checking.check(vctk(folder / "later"))
    training, held_out = split_clips(report, digests, print)
    assert held_out == first and len(report.dropped["same as held out"]) == len(first)
    assert not takes_of(clip.path for clip in training) & takes_of(item.clip.path for item in held_out)


def test_a_single_take_gives_the_same_last_tenth_of_each_microphone(folder):
    training, held_out = split_clips(checking.check(vctk(folder, takes=1)), {}, print)
    assert [clip.end for clip in training] == [item.clip.start for item in held_out] == [0.45, 0.45]


def test_slices_are_one_take_where_they_share_their_time():
    spans = [("a_mic1.wav", 0, 5), ("a_mic1.wav", 5, 9), ("a_mic2.wav", 0.2, 5.3), ("a_mic2.wav", 5.3, 9)]
    spans += [("b_mic2.wav", 0, 5), ("a.wav", 0, 5), ("ceramic1.wav", 0, 5), ("ceramic2.wav", 0, 5)]
    assert splits.group_takes(spans) == [0, 1, 0, 1, 4, 5, 6, 7]


def splits_in(prepared):
    return {row["source"]: row["split"] for row in rows(prepared, "manifest.jsonl")}


@pytest.mark.parametrize("one_first", [False, True])
def test_prepare_keeps_takes_together(tmp_path, folder, cli, one_first):
    if one_first:
        cli("prepare", vctk(tmp_path / "raw", microphones=[2]), "--out", folder)
    assert cli("prepare", vctk(tmp_path / "raw"), "--out", folder)[0] == 0
    train, val = ([path for path, split in splits_in(folder).items() if split == side] for side in ("train", "val"))
    assert len(train) + len(val) == 120 and val and not takes_of(train) & takes_of(val)


def common_voice(root):
    names = [f"common_voice_en_{n}.wav" for n in range(12)]
    record(root / "clips", names)
    for split, part in {"train": names[:8], "dev": names[8:10], "test": names[10:]}.items():
        lines = [f"someone\t{name}\tA tone." for name in part]
        (root / f"{split}.tsv").write_text("\n".join(["client_id\tpath\tsentence", *lines]))
    return root


def as_first_release():
    """Corpora are plain folders, and each microphone is a take."""
    return mock.patch.object(corpora, "CORPORA", ()), mock.patch.object(splits, "remove_microphone", str)


@pytest.mark.parametrize("write", [vctk, common_voice])
def test_prepared_data_keeps_its_splits_and_gains_the_text(tmp_path, folder, cli, write):
    data, (no_corpora, no_takes) = write(tmp_path / "raw"), as_first_release()
    with no_corpora, no_takes:
        cli("prepare", data, "--out", folder)
    before = splits_in(folder)
    cli("prepare", data, "--out", tmp_path / "new")
    assert cli("prepare", data, "--out", folder)[0] == 0
    assert splits_in(folder) == before != splits_in(tmp_path / "new")
    assert [clip.text for clip in ds.data.read(folder)] == [clip.text for clip in reading.scan_dataset(data).clips]


@pytest.mark.parametrize("write", [vctk, common_voice])
def test_a_run_of_the_first_release_keeps_its_clips_and_its_split(tmp_path, folder, cli, write):
    data, (no_corpora, no_takes) = write(tmp_path / "raw"), as_first_release()
    words = ["train", "vocoder", "--preset", "tiny", "--data", data, "--out", folder]
    split, seen = training_data.TrainingData._split, []

    def record_split(self, run, state):
        if not seen:
            del state["known_corpora"]
        seen.append(split(self, run, state))
        return seen[-1]

    with mock.patch.object(training_data.TrainingData, "_split", record_split):
        with no_corpora, no_takes:
            assert cli(*words, "steps=1")[0] == 0
        status, _, errors = cli(*words, "steps=2")
    assert status == 0 and "has changed" not in errors and len(seen) == 2 and seen[0] == seen[1]
    assert json.loads(cli("evaluate", folder, "--json")[1])["clips"] == len(seen[0][1])
    assert seen[0][1] != [item.clip for item in split_clips(checking.check(data), {}, print)[1]]
