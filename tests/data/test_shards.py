"""Tar shards: reading and shuffling them, and `prepare --shards`."""

import io
import json
import os
import shutil
import sys
import tarfile
from unittest import mock

import numpy as np
import pytest
import soundfile
import torch
from harness import ROOT, contents, python, rows, started, wait_for
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import dalsegno as ds
from dalsegno import tars


def pack(path, files, mode="w", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, **options) as archive:
        for name, content in files:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def numbered(folder, sizes, transform=lambda sample: int(sample["txt"])):
    starts = np.cumsum([0, *sizes])
    for shard in range(len(sizes)):
        pack(folder / f"{shard:03d}.tar", [(f"{n}.txt", b"%d" % n) for n in range(starts[shard], starts[shard + 1])])
    return ds.data.TarShards(folder, transform)


@pytest.mark.parametrize("tar_format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_samples_are_those_that_webdataset_reads(folder, tar_format):
    import webdataset

    names = ["a.flac", "a.meta.json", "说话人.1/b.flac", "说话人.1/b.txt", f"{'long' * 40}.flac"]
    files = [(name, os.urandom(number * 400)) for number, name in enumerate(names)]
    path = pack(folder.parent / "plain.tar", files, format=tar_format)
    theirs = list(webdataset.WebDataset(str(path), shardshuffle=False))
    pack(folder / "A.TAR", [("._a.flac", b"from macOS"), *files], format=tar_format)
    before = contents(folder)
    for source in (folder, folder / "A.TAR", [str(path)], str(folder.parent / "pl*.tar")):
        ours = list(ds.data.TarShards(source))
        assert ours == [{k: v for k, v in each.items() if k[:2] != "__" or k == "__key__"} for each in theirs]
    assert len(ours) == 3 and contents(folder) == before


def test_what_is_no_plain_tar_file_is_refused(folder):
    files = [("a.txt", bytes(3000)), ("b.txt", b"2")]
    whole = pack(folder / "whole.tar", files).read_bytes()
    for cut in (0, 700, 3584):
        (folder / "cut.tar").write_bytes(whole[:cut])
        with pytest.raises(ds.DataError, match=r"cut\.tar cannot be read as a plain tar file"):
            ds.data.TarShards(folder / "cut.tar")
    with pytest.raises(ds.DataError, match="Decompress it"):
        ds.data.TarShards(pack(folder / "a.tar.gz", files, "w:gz"))
    with pytest.raises(ds.DataError, match="has no .tar file"):
        ds.data.TarShards("s3://bucket/{000..009}.tar")
    tars.write(folder / "own.tar", files)
    (folder / "own.tar").write_bytes(whole[:1024])
    with pytest.raises(ds.DataError, match="has 1,024 bytes in place of 10,240"):
        ds.data.TarShards(folder / "own.tar")


@given(sizes=st.lists(st.integers(0, 9), min_size=1, max_size=12), window=st.integers(1, 5), skipped=st.integers(0, 60))
def test_an_epoch_has_each_sample_once_and_can_begin_anywhere(sizes, window, skipped):
    with mock.patch.object(tars, "count_samples", side_effect=sizes):
        sampler = ds.data.ShardSampler(ds.data.TarShards(["a.tar"] * len(sizes)), window)
    torch.manual_seed(skipped)
    order = list(sampler)
    torch.manual_seed(skipped)
    assert sorted(order) == list(range(sum(sizes))) and list(sampler._iterate_from(skipped)) == order[skipped:]


def test_shuffling_mixes_a_window_of_shards_anew_in_each_epoch(folder):
    sampler = ds.data.ShardSampler(numbered(folder, [50] * 12), window=3)
    first, second = (np.array(list(sampler)).reshape(4, 150) // 50 for _ in range(2))
    assert [len(set(window[:40])) for window in first] == [len(set(window)) for window in first] == [3] * 4
    assert not np.array_equal(first, second)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("drop_last", [False, True])
def test_a_resume_is_exact_with_any_number_of_workers(folder, tmp_path, drop_last):
    shards = numbered(tmp_path / "shards", [7, 0, 12, 5, 9])

    def collect(folder, until, workers=0):
        sampler = ds.data.ShardSampler(shards, 2)
        with ds.Run(folder) as run:
            loader = DataLoader(shards, 4, sampler=sampler, num_workers=workers, drop_last=drop_last)
            return [batch.tolist() for batch in run.steps(loader, until=until)]

    found = [batch for until in range(1, 21) for batch in collect(folder, until, {5: 1, 14: 2}.get(until, 0))]
    assert found == collect(tmp_path / "unbroken", 20)


@pytest.fixture
def recordings(tmp_path):
    folder, rng = tmp_path / "录音 [1]", np.random.default_rng(0)
    for number in range(24):
        path = folder / f"speaker {number % 3}" / f"{number}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        time = np.arange(16000 + 500 * number) / 16000
        soundfile.write(path, 0.2 * np.sin(900 * time + number) + 0.01 * rng.normal(size=len(time)), 16000)
        path.with_suffix(".txt").write_text(f"Clip {'a' * number}.", encoding="utf-8")
    return folder


def test_shards_hold_what_a_plain_prepare_writes(recordings, folder, tmp_path, cli):
    (recordings / "speaker 0/broken.wav").write_bytes(b"no audio")
    shutil.copy(recordings / "speaker 0/0.wav", recordings / "speaker 1/copy of 0.wav")
    shutil.copy(recordings / "speaker 0/0.txt", recordings / "speaker 1/copy of 0.txt")
    plain = json.loads(cli("prepare", recordings, "--out", tmp_path / "plain", "--json")[1])
    packed = json.loads(cli("prepare", recordings, "--out", folder, "--shards", 5, "--json")[1])
    for key in ("read", "kept"):
        assert packed[key] == pytest.approx(plain[key], abs=0.01)
    assert packed["dropped"].keys() == plain["dropped"].keys() == {"duplicate", "unreadable"}
    assert len(rows(folder, "dropped.jsonl")) == 2 and not list(folder.rglob("*.wav"))
    theirs = {clip.text: clip for clip in ds.data.read(tmp_path / "plain")}
    for clip in ds.data.read(folder):
        assert torch.equal(clip.load(16000), theirs.pop(clip.text).load(16000)) and clip.split == clip.path.parts[-3]
    assert not theirs
    sample = ds.data.TarShards(folder / "shards/train")[0]
    assert json.loads(sample["json"])["split"] == "train" and sample["wav"][:4] == b"RIFF"
    with pytest.raises(ds.DataError, match="holds the held-out clips too"):
        ds.data.TarShards(folder)


def test_a_recipe_trains_from_shards_that_have_moved(recordings, folder, tmp_path, cli):
    assert cli("prepare", recordings, "--out", tmp_path / "packed", "--shards", 3)[0] == 0
    shutil.rmtree(recordings)
    packed = (tmp_path / "packed").rename(tmp_path / "moved")
    for recipe in ("vocoder", "tts"):
        status, _, errors = cli(
            "train", recipe, "--preset", "tiny", "--data", packed, "--out", folder / recipe, "steps=2"
        )
        assert status == 0 and "Training on 2" in errors, errors
    (packed / "shards/train/00001.tar").write_bytes(b"cut")
    status, text, _ = cli("check", packed)
    assert status == 1 and "00001.tar has 3 bytes in place of" in " ".join(text.split())


def test_shards_are_never_rewritten(recordings, folder, cli):
    words = ("prepare", recordings, "--out", folder)
    assert cli(*words, "--shards", 3)[0] == 0
    with (folder / "manifest.jsonl").open("a") as manifest:
        manifest.write("\n")
    before = contents(folder)
    assert cli(*words, "--shards", 3)[0] == 0
    assert "other settings (shards: 3 -> 4)" in cli(*words, "--shards", 4)[2].replace("→", "->")
    assert "was prepared with --shards 3" in cli(*words)[2]
    assert "packed into shards" in cli("review", folder)[2]
    (recordings / "speaker 0/0.wav").unlink()
    assert "Name a new folder" in cli(*words, "--shards", 3)[2]
    assert contents(folder) == before


def test_torchrun_divides_the_work_and_a_kill_loses_none(recordings, folder, tmp_path, cli, preloaded):
    def without_paths(folder):
        return {name: content for name, content in contents(folder).items() if name.name != "prepared.json"}

    assert cli("prepare", recordings, "--out", tmp_path / "alone", "--shards", 12)[0] == 0
    words = ("-m", "dalsegno", "prepare", recordings, "--out", folder, "--shards", 12)
    with mock.patch.dict(os.environ, RANK="1", WORLD_SIZE="4"):
        assert "last one to finish" in cli(*words[2:])[2]
    assert sorted(path.stem for path in folder.glob("shards/*.json")) == ["00001", "00005", "00009"]
    assert "only partly prepared" in cli("check", folder)[2]
    with started(*words) as process:
        wait_for(lambda: list(folder.glob(".parts/*/audio/*/*.wav")), process)
    python(
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "--standalone",
        "--local-addr=127.0.0.1",
        *words,
    )
    assert without_paths(folder) == without_paths(tmp_path / "alone")


def test_verify_passes_on_the_example_while_its_workers_change(recordings, tmp_path, cli):
    assert cli("prepare", recordings, "--out", tmp_path / "packed", "--shards", 4)[0] == 0
    script = tmp_path / "changing.py"
    script.write_text(
        "import pathlib, runpy, sys\n"
        "starts = pathlib.Path(sys.argv[1], 'starts.jsonl')\n"
        "workers = len(starts.read_bytes().splitlines()) % 3 if starts.exists() else 0\n"
        f"runpy.run_path({str(ROOT / 'examples/tar_shards.py')!r})['main'](*sys.argv[1:], workers)\n"
    )
    status, text, _ = cli("verify", "--", sys.executable, script, "{run}", tmp_path / "packed/shards/train")
    assert (status, text[:6]) == (0, "Exact:"), text
