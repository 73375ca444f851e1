"""What a mirror holds, who may write to it, and reading it. The store here is a folder."""

import dataclasses
import json
import os
import shutil
import time
from unittest import mock

import pytest
import torch
from harness import assert_same_run, bits, checkpoint, contents, flip_byte, report_data, rows, steps_in, train
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import dalsegno as ds
from dalsegno.mirror import index as indexes
from dalsegno.mirror import ownership, process
from dalsegno.mirror.storage import Storage, mirror_url
from dalsegno.mirror.upload import Uploader
from dalsegno.redaction import redact


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store 存储"


@pytest.fixture
def url(store, folder):
    return mirror_url(store, folder)


def index_of(url):
    return indexes.read(Storage(url))


def with_sample(run, _):
    if run.step == 3:
        run.save(pin="early")
        run.log({"val/sound": ds.Audio(torch.rand(800), 8000)})
    run.log({"val/loss": abs(run.step - 6)})


OPTIONS = {"each": with_sample, "best": ds.lowest("val/loss"), "keep": ds.Keep(last=2, every=8)}


def test_a_bare_machine_goes_on_and_the_mirror_is_pruned_by_the_same_rules(folder, url, store, tmp_path):
    train(tmp_path / "unbroken", 30, **OPTIONS)
    train(folder, 30, crash_at=18, mirror=url, **OPTIONS)
    shutil.rmtree(folder)
    assert min(train(folder, 30, mirror=url, **OPTIONS)) == 17
    assert_same_run(folder, tmp_path / "unbroken")
    assert sorted(index_of(url).checkpoints) == steps_in(tmp_path / "unbroken") == [3, 6, 8, 16, 24, 28, 30]
    assert len(os.listdir(store / "checkpoints")) == 7 and len(rows(folder, "starts.jsonl")) == 2
    assert contents(folder / "media") == contents(tmp_path / "unbroken/media")
    assert (ds.load(folder, at="best").step, ds.load(folder, at="early").step) == (6, 3)


def test_load_inspect_and_report_take_the_url(folder, url, tmp_path, cli, monkeypatch):
    train(folder, mirror=url, **OPTIONS)
    for at in ("latest", "best", "early", 8):
        assert_close(dict(ds.load(url, at)["model"]), dict(ds.load(folder, at)["model"]), rtol=0, atol=0)
    with pytest.raises(ds.CheckpointError, match=f"{url} has no checkpoint of step 5"):
        ds.load(url, 5)
    ours, theirs = (json.loads(cli("inspect", each, "--json")[1]) for each in (url, folder))
    assert [ours[key] for key in ("state", "step", "best")] == [theirs[key] for key in ("state", "step", "best")]
    assert "not downloaded" in cli("inspect", url)[1]
    monkeypatch.chdir(tmp_path)
    assert cli("report", url)[0] == 0 and "data:audio/" in report_data(tmp_path / "report.html")
    assert "holds no run" in cli("inspect", f"{url}-not")[2]


def test_a_mirror_in_a_folder_is_read_by_the_path_that_the_run_was_given(folder, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(folder, 4, mirror="my copy [1]")
    before = contents(tmp_path / "my copy [1]")
    assert ds.load("my copy [1]").step == json.loads(cli("inspect", "my copy [1]", "--json")[1])["step"] == 4
    assert cli("report", "my copy [1]")[0] == 0 and '"loss"' in report_data(tmp_path / "report.html")
    assert contents(tmp_path / "my copy [1]") == before


def test_damage_in_the_mirror_costs_one_checkpoint(folder, url, store, tmp_path):
    train(tmp_path / "unbroken", 16)
    train(folder, mirror=url)
    shutil.rmtree(folder)
    flip_byte(store / index_of(url).checkpoints[12] / "model.safetensors")
    with pytest.warns(UserWarning, match="Using step 8 instead"):
        assert ds.load(url).step == 8
    assert min(train(folder, 16, mirror=url)) == 9
    assert_same_run(folder, tmp_path / "unbroken")
    assert ds.load(url, 12).step == 12


def test_a_damaged_local_checkpoint_is_not_uploaded(folder, url):
    train(folder)
    flip_byte(checkpoint(folder, 4) / "model.safetensors")
    with pytest.warns(UserWarning, match="step 4 is not mirrored: model.safetensors is damaged"):
        train(folder, mirror=url)
    assert sorted(index_of(url).checkpoints) == [8, 12]


def test_a_machine_that_comes_back_takes_up_the_other_machines_work(folder, url, tmp_path):
    train(folder, 8, mirror=url)
    train(tmp_path / "second", 12, mirror=url, lr=0.5)
    train(folder, 16)  # Meanwhile the first went on without the mirror.
    own = bits(folder)
    assert train(folder, 12, mirror=url, lr=0.5) == {}
    assert bits(folder) == bits(tmp_path / "second") and bits(*(folder / "earlier").iterdir()) == own


def test_another_run_a_fork_a_restart_and_foreign_files_are_refused(folder, url, store, tmp_path, cli):
    train(folder, mirror=url)
    train(tmp_path / "other", 20)
    assert cli("fork", folder, "--at", 4, "--out", tmp_path / "fork")[0] == 0
    before = contents(tmp_path)
    for place, options in (("other", {}), ("fork", {}), (folder, {"restart": True})):
        with pytest.raises(ds.CheckpointError, match="holds a run up to step 12.*Name a new mirror"):
            train(tmp_path / place, mirror=url, **options)
    with pytest.raises(ds.CheckpointError, match="is not a dalsegno mirror, and holds other files"):
        train(folder, mirror=tmp_path / "other")
    with pytest.raises(ds.ConfigError, match="overlap"):
        train(folder, mirror=folder / "copy")
    with pytest.raises(ds.ConfigError, match="cannot hold a password") as error:
        train(folder, mirror="s3://key:hunter22@bucket/run")
    with pytest.raises(ds.ConfigError, match="Name a URL such as"):
        train(folder, mirror="s4://bucket/run")
    assert contents(tmp_path) == before and "hunter22" not in str(error.value)


def test_a_live_launch_keeps_its_mirror(folder, url, tmp_path):
    with ds.Run(folder, mirror=url, save_every=1) as run:
        for step in run.steps(until=3):
            if step == 2:
                with pytest.raises(ds.CheckpointError, match=f"is in use by process {os.getpid()}"):
                    ds.Run(tmp_path / "second", mirror=url)
    assert sorted(index_of(url).checkpoints) == [1, 2, 3]


def test_a_launch_that_was_taken_for_dead_writes_nothing_more(folder, url, tmp_path):
    def lose_the_mirror(run, _):
        if run.step == 6:
            while not index_of(url).checkpoints:
                time.sleep(0.05)
            with mock.patch.object(ownership, "may_be_alive", return_value=False):
                train(tmp_path / "second", 7, mirror=url, lr=0.5)

    with pytest.warns(UserWarning, match="has taken over the mirror.*no longer mirrored"):
        train(folder, 20, mirror=url, each=lose_the_mirror)
    assert steps_in(folder)[-1] == 20 and sorted(index_of(url).checkpoints) == [4, 7]
    assert_close(dict(ds.load(url)["model"]), dict(ds.load(tmp_path / "second")["model"]), rtol=0, atol=0)


def test_the_owner_on_another_machine_is_waited_out(folder, url, capsys):
    train(folder, 4, mirror=url)
    shutil.rmtree(folder)
    with mock.patch("time.time", return_value=time.time() - 42):
        indexes.commit(Storage(url), dataclasses.replace(index := index_of(url), released=False, host="far"), index)
    assert min(train(folder, mirror=url)) == 5 and "on far still uses the mirror" in capsys.readouterr().err


def test_an_unreachable_mirror_stops_only_a_bare_machine(folder, url, store, tmp_path, monkeypatch):
    train(folder, 4, mirror=url)
    monkeypatch.setattr(process, "_SECONDS_OF_OUTAGE", 0)
    hidden = store.rename(tmp_path / "hidden")
    store.symlink_to(store)
    with pytest.raises(ds.CheckpointError, match="training cannot begin without it"):
        train(tmp_path / "bare", mirror=url)
    with pytest.warns(UserWarning, match="will catch up|is not up to date") as told:
        assert max(train(folder, mirror=url)) == 12
    assert len(told) == 2
    store.unlink()
    hidden.rename(store)
    assert train(folder, mirror=url) == {} and ds.load(url).step == 12


def test_a_mount_that_is_away_for_a_while_is_an_outage(folder, url, store, tmp_path):
    def unmount(run, _):
        while run.step == 6 and not (index_of(url) and index_of(url).checkpoints):
            time.sleep(0.05)
        if run.step == 6:
            time.sleep(0.5)
            store.rename(tmp_path / "away")
        while run.step == 10 and not run._coordinator.writer._mirror.messages:
            time.sleep(0.05)
        if run.step == 10:
            (tmp_path / "away").rename(store)

    with pytest.warns(UserWarning, match="is no longer there.*will catch up"):
        train(folder, mirror=url, each=unmount)
    assert sorted(index_of(url).checkpoints) == [4, 8, 12]


def test_a_slow_link_gets_the_newest_and_uploads_each_byte_once(folder, url):
    def fine_tune(until):
        with ds.Run(folder, save_every=1, keep=ds.Keep(last=2)) as run:
            run.track(model=torch.nn.Linear(1100, 1100).requires_grad_(False))
            for _ in run.steps(until=until):
                run.log({"text": "a" * 400_000})

    fine_tune(3)
    storage = Storage(url)
    index = ownership.claim(storage, ownership.new_owner(None), lambda _: None, print)
    uploader = Uploader(storage, index, folder, ["metrics.jsonl"], ds.Keep(last=2), lambda *_: None)
    assert uploader.upload_checkpoints() == 3
    fine_tune(4)
    with (
        mock.patch.object(storage, "upload", wraps=storage.upload) as upload,
        mock.patch.object(storage, "write", wraps=storage.write) as write,
    ):
        assert (uploader.upload_checkpoints(), uploader.upload_checkpoints()) == (4, None)
    assert not any("frozen" in call.args[0] for call in upload.call_args_list)
    assert sum(len(call.args[1]) for call in write.call_args_list) < 1_000_000  # The last block, and a manifest.
    assert ds.load(url)["model"]["weight"].shape == (1100, 1100) and sorted(index_of(url).checkpoints) == [3, 4]


def test_no_checkpoint_counts_without_its_log(folder, url, tmp_path):
    train(folder, 4)
    storage = Storage(url)
    index = ownership.claim(storage, ownership.new_owner(None), lambda _: None, print)

    def lose_the_folder(*_):
        if folder.exists():
            folder.rename(tmp_path / "gone")

    Uploader(storage, index, folder, ["metrics.jsonl"], ds.Keep(), lose_the_folder).upload_checkpoints()
    assert not folder.exists() and index_of(url).checkpoints == {}


def test_a_recipe_resumes_from_its_mirror(folder, url, tmp_path, cli):
    words = ("train", "vocoder", "--preset", "tiny", "save_every=2")
    assert cli(*words, "--out", tmp_path / "unbroken", "steps=6")[0] == 0
    assert cli(*words, "--out", folder, "--mirror", url, "steps=6", "--time-limit", "0.001s")[0] == 75
    shutil.rmtree(folder)
    status, _, errors = cli(*words, "--out", folder, "--mirror", url, "steps=6", "--time-limit", "0.001s")
    assert status == 75 and "Restored step 1 from the mirror" in errors
    assert cli("resume", folder)[0] == 0 and ds.load(url).step == 6
    assert_close(dict(ds.load(url)["generator"]), dict(ds.load(tmp_path / "unbroken")["generator"]), rtol=0, atol=0)


def test_an_index_that_is_torn_or_points_outside_is_passed_over(folder, url, store):
    train(folder, 4, mirror=url)
    index = index_of(url)
    (store / f"index/{index.number + 1:010d}.json").write_bytes(b'{"format": "dalse')
    body = {"format": indexes.FORMAT, "version": 1, **vars(index), "logs": {"../escaped": []}}
    (store / f"index/{index.number + 2:010d}.json").write_text(json.dumps(body))
    assert index_of(url) == dataclasses.replace(index, number=index.number + 2)
    (store / f"index/{index.number + 3:010d}.json").write_text(json.dumps(body | {"version": 2}))
    with pytest.raises(ds.CheckpointError, match="format version 2.*Upgrade"):
        ds.load(url)


@given(st.text("./\\:a", max_size=8))
def test_a_safe_name_stays_below_its_folder(name):
    assert not indexes.is_safe_name(name) or os.path.normpath(os.path.join("/run", name)).startswith("/run/")


def test_secrets_are_redacted(monkeypatch):
    monkeypatch.setenv("MY_API_TOKEN", "tok-12345678")
    text = "tok-12345678 at https://me:pass@host/a?X-Amz-Signature=abc&b=1 and http://127.0.0.1:80/a@b"
    assert redact(text) == (
        "<MY_API_TOKEN> at https://<redacted>@host/a?X-Amz-Signature=<redacted>&b=1 and http://127.0.0.1:80/a@b"
    )
