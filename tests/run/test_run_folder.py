"""A run keeps to the folder that it locked, and says so truthfully when a folder will not do."""

import errno
import os
import shutil
import signal
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from harness import assert_same_run, contents, posix_only, rows, steps_in, train

import dalsegno as ds
from dalsegno import folder_handle, locks
from dalsegno.recipes.engine import live_report, train_loop

WRITE_REPORT = live_report._write_in_subprocess
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux follows a folder that is moved")


def at_step(step, action):
    def each(run, _):
        run.log({"sound": ds.Audio(torch.zeros(80), 8000)})
        if run.step == step:
            action()

    return each


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("unbroken"), each=at_step(0, None))
    return folder


@posix_only
def test_a_link_that_is_pointed_at_another_run_moves_nothing(tmp_path, folder, unbroken):
    other, link = shutil.copytree(unbroken, tmp_path / "other"), tmp_path / "current"
    folder.mkdir()
    link.symlink_to(folder)
    train(link, each=at_step(6, lambda: (link.unlink(), link.symlink_to(other))), keep=ds.Keep(last=1))
    assert contents(other) == contents(unbroken)
    assert_same_run(folder, unbroken)


def test_a_change_of_directory_moves_nothing(tmp_path, unbroken, monkeypatch):
    shutil.copytree(unbroken, tmp_path / "elsewhere/v1")
    monkeypatch.chdir(tmp_path)
    train("v1", each=at_step(6, lambda: os.chdir("elsewhere")))
    assert contents(tmp_path / "elsewhere/v1") == contents(unbroken)
    assert_same_run(tmp_path / "v1", unbroken)


@linux_only
@pytest.mark.parametrize("step", [1, 5, 12])
def test_a_run_follows_its_folder_and_leaves_the_new_job_alone(tmp_path, folder, unbroken, step, capsys):
    old, new_job = tmp_path / "old", {}

    def move():
        folder.rename(old)  # At step 5, a save is under way.
        with torch.random.fork_rng():
            train(folder, 8, lr=0.5)
        new_job.update(contents(folder))

    train(folder, each=at_step(step, move), keep=ds.Keep(last=1))
    assert contents(folder) == new_job
    assert_same_run(old, unbroken)
    assert len(list(old.glob("media/sound/*"))) == 12 and rows(old, "starts.jsonl")[0]["outcome"] == "finished"
    assert f"has been moved to {old}" in capsys.readouterr().err


@posix_only
@pytest.mark.parametrize("how", ["deleted", "moved, on a system that cannot follow"])
def test_a_run_that_has_lost_its_folder_stops_and_touches_nothing(tmp_path, folder, unbroken, how, monkeypatch):
    if how != "deleted":
        monkeypatch.setattr(folder_handle, "_descriptor_path", lambda descriptor: None)
    with pytest.raises(ds.CheckpointError) as caught, ds.Run(folder, save_every=4, keep=ds.Keep(last=1)) as run:
        for step in run.steps(until=12):
            if step == 6:
                run._coordinator.writer.wait()
                shutil.rmtree(folder) if how == "deleted" else folder.rename(tmp_path / "old")
                shutil.copytree(unbroken, folder)
            run.info("A line for log.txt.")
    assert "deleted" in str(caught.value) and str(folder) in str(caught.value)
    assert contents(folder) == contents(unbroken)


@linux_only
def test_a_recipe_takes_its_data_cache_and_report_along(tmp_path, folder, unbroken, cli, monkeypatch):
    old, train_step = tmp_path / "old", train_loop.TrainLoop.train_step

    def move_then_train(self, batches, step):
        if self._run._folder.path == self._context.cache.parent and step == 1:  # Not in the dry run.
            folder.rename(old)
            shutil.copytree(unbroken, folder)
            ds.data.FeatureCache(self._context.cache, torch.neg, "test")(torch.ones(1))
        train_step(self, batches, step)

    monkeypatch.setattr(train_loop.TrainLoop, "train_step", move_then_train)
    monkeypatch.setattr(live_report, "_write_in_subprocess", WRITE_REPORT)
    status, _, errors = cli("train", "vocoder", "--preset", "tiny", "steps=3", "--out", folder)
    assert status == 0 and "/proc" not in errors, errors
    assert contents(folder) == contents(unbroken)
    assert steps_in(old)[-1] == 3 and any(old.glob("features/*/*/*"))
    assert "<title>old" in (old / "report.html").read_text("utf-8")


@pytest.mark.parametrize("form", [str, Path, os.path.abspath])
@pytest.mark.parametrize("url", ["s3://bucket/run", "gs://bucket", "https://host.example/a/b"])
def test_a_url_is_no_folder(tmp_path, monkeypatch, url, form):
    monkeypatch.chdir(tmp_path)
    for write in (ds.Run, lambda path: ds.audio.save(f"{path}/a.wav", torch.zeros(9), 8000)):
        with pytest.raises(ds.ConfigError, match=f"^{url}(/a.wav)? is a URL.*mirror=.*sync tool"):
            write(form(url))
    assert os.listdir() == []


@posix_only
def test_a_run_that_was_once_stored_under_a_url_is_pointed_to(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train("v1", 4)
    os.renames("v1", local := tmp_path / "s3:/bucket/run")
    with pytest.raises(ds.ConfigError, match=f"on the local disk: {local}"):
        train("s3://bucket/run")
    assert min(train(local)) == 5
    for name in ("12:30", "lr:0.1/run", "runs/note:/a"):
        ds.Run(name).close()
    for name in ("my-store://x", "simplecache::s3://x", "file:///x"):
        with pytest.raises(ds.ConfigError, match="is a URL"):
            ds.Run(name)


@posix_only
@pytest.mark.parametrize("restart", [False, True])
def test_the_message_on_a_signal_says_what_the_same_command_does(folder, restart, capsys):
    with pytest.raises(SystemExit):
        train(folder, each=at_step(3, lambda: signal.raise_signal(signal.SIGTERM)), restart=restart)
    errors = capsys.readouterr().err
    assert ("Run the same command" in errors, "leave out restart=True" in errors) == (not restart, restart)
    assert min(train(folder)) == 4


@posix_only
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_named(folder, code, monkeypatch, cli):
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(code, os.strerror(code))))
    with pytest.raises(ds.CheckpointError, match="has no flock.*local disk") as caught:
        ds.Run(folder)
    assert "space" not in str(caught.value) and not locks.is_held(folder)
    ds.audio.save(recording := folder.with_name("wavs") / "a.wav", torch.randn(32000) / 9, 16000)
    status, _, errors = cli("prepare", recording.parent, "--out", folder.with_name("prepared"))
    assert status == 1 and "has no flock" in errors


@posix_only
@pytest.mark.filterwarnings("ignore:flock not supported")
def test_a_lock_file_that_stands_in_for_flock_keeps_jobs_out_and_can_be_deleted(folder, monkeypatch):
    with ds.Run(folder), pytest.raises(ds.CheckpointError, match="in use by") as caught:
        ds.Run(folder)
    assert "delete" not in str(caught.value)
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(errno.ENOSYS, "Function not implemented")))
    (folder / ".lock").write_text("12345\nanother-machine\n")
    with pytest.raises(ds.CheckpointError, match="has no flock") as caught:
        ds.Run(folder)
    os.unlink(str(caught.value).rpartition("delete ")[2])
    assert not (folder / ".lock").exists() and "/proc" not in str(caught.value)
    with ds.Run(folder), pytest.raises(ds.CheckpointError, match="in use by"):
        ds.Run(folder)
    assert len(train(folder)) == 12


@posix_only
def test_a_loop_of_links_is_named(folder, tmp_path):
    (loop := tmp_path / "loop").symlink_to(loop)
    with pytest.raises(ds.CheckpointError, match="loop of links"):
        ds.Run(loop / "run")
    train(folder, 4, config={"data": "a"})
    with pytest.raises(ds.ConfigError, match="data: 'a' -> "):
        train(folder, config={"data": loop})


@pytest.mark.parametrize("recorded", [True, False], ids=["recorded", "first release"])
def test_only_a_path_that_moved_with_the_run_may_change(tmp_path, folder, recorded, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("corpus").mkdir()
    before = {"out": "v1", "stats": "v1/stats/a.npy", "data": str(tmp_path / "corpus"), "teacher": None}
    train("v1", 4, config=before)
    if not recorded:
        Path("v1/starts.jsonl").write_text(Path("v1/starts.jsonl").read_text("utf-8").replace('"folder"', '"x"'))
    shutil.copytree("v1", folder)
    after = before | {"out": folder, "stats": folder / "stats/a.npy"}
    changes = [("stats", "stats/b.npy"), ("data", "corpus"), ("data", ""), ("teacher", ""), ("new", "x"), ("out", "x")]
    for key, inner in changes:
        with pytest.raises(ds.ConfigError) as refusal:
            train(folder, config=after | {key: folder / inner})
        assert refusal.value.keys == [key]
    assert min(train(folder, config=after)) == 5
