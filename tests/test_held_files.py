"""Files that another program has open, which Windows will neither rename nor delete."""

import errno
import os
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from harness import assert_same_run, bits, checkpoint, contents, flip_byte, rows, steps_in, train

import dalsegno as ds
from dalsegno import files, held_files
from dalsegno.checkpoint import saver
from dalsegno.checkpoint.store import CheckpointStore
from dalsegno.journal import console

REMEDY = "is in use or protected .*Close the program that has it open"


class Holder(ExitStack):
    """Holds files until it is closed. On Windows they are really open; elsewhere `os` refuses as Windows would."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.paths = []
        if os.name != "nt":
            for name in ("rename", "replace", "unlink"):
                monkeypatch.setattr(os, name, self._refusing(getattr(os, name)))

    def hold(self, path, *, with_folder=False):
        """`with_folder` is for wine, which unlike Windows renames a folder while a file in it is open."""
        self.paths.append(files.real_path(path))
        self.callback(self.paths.clear)
        if os.name == "nt":
            self.enter_context(path.open("rb"))
        if os.name == "nt" and with_folder:
            import _winapi

            read, share_all_but_delete, existing, is_folder = 0x80000000, 3, 3, 0x02000000
            handle = _winapi.CreateFile(str(path.parent), read, share_all_but_delete, 0, existing, is_folder, 0)
            self.callback(_winapi.CloseHandle, handle)

    def close_soon(self):
        threading.Timer(0.1, self.close).start()

    def _refusing(self, function):
        def call(*paths, **options):
            if any(held.is_relative_to(files.real_path(path)) for held in list(self.paths) for path in paths):
                raise PermissionError(errno.EACCES, "Access is denied", str(paths[0]))
            return function(*paths, **options)

        return call


@pytest.fixture
def holder(monkeypatch):
    monkeypatch.setattr(held_files, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr(held_files, "_still_held", set())
    monkeypatch.setattr(saver, "_PUBLISH_SECONDS", 0)
    with Holder(monkeypatch) as holder:
        yield holder


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("unbroken"))
    return folder


def scan_draft(monkeypatch, holder, step, *, briefly=False):
    """Hold a file of that step's checkpoint as soon as it is finished, as a virus scanner does."""
    seal = CheckpointStore.seal

    def seal_and_hold(store, draft, manifest):
        seal(store, draft, manifest)
        if manifest.step == step:
            holder.hold(draft / "model.safetensors", with_folder=True)
            if briefly:
                holder.close_soon()

    monkeypatch.setattr(CheckpointStore, "seal", seal_and_hold)


def test_a_short_hold_is_waited_for_and_a_long_one_only_once(tmp_path, holder, monkeypatch):
    files.write_text(path := tmp_path / "a.txt", "old")
    holder.hold(path)
    files.write_text(path, "old")
    monkeypatch.setattr(held_files, "RETRY_SECONDS", 60)
    began = time.monotonic()
    with pytest.raises(PermissionError, match=f"a.txt {REMEDY}"):
        files.write_text(path, "new")
    assert time.monotonic() - began < 30
    assert contents(tmp_path) == {Path("a.txt"): b"old"}
    holder.close()
    files.write_text(path, "new")
    holder.hold(path)
    holder.close_soon()
    files.write_text(path, "newer")
    assert contents(tmp_path) == {Path("a.txt"): b"newer"}


def test_a_scanned_checkpoint_is_published_once_it_is_free(folder, unbroken, holder, monkeypatch):
    monkeypatch.setattr(saver, "_PUBLISH_SECONDS", 60)
    scan_draft(monkeypatch, holder, 8, briefly=True)
    train(folder)
    assert sorted(os.listdir(folder / "checkpoints")) == ["step-00000004", "step-00000008", "step-00000012"]
    assert_same_run(folder, unbroken)


def test_a_finished_checkpoint_that_stays_held_is_named_kept_and_resumed(folder, unbroken, holder, monkeypatch):
    scan_draft(monkeypatch, holder, 8)
    for _ in range(2):
        with pytest.raises(ds.CheckpointError, match=f"partial-step-00000008.model.safetensors {REMEDY}") as caught:
            train(folder)
        assert "space" not in str(caught.value) and "/proc/" not in str(caught.value)
    draft = contents(folder / "checkpoints/partial-step-00000008")
    with pytest.raises(PermissionError), CheckpointStore(folder).open_draft(8):  # As another save of that step does.
        pass
    assert contents(folder / "checkpoints/partial-step-00000008") == draft
    holder.close()
    assert min(train(folder)) == 9
    assert sorted(os.listdir(folder / "checkpoints")) == ["step-00000004", "step-00000008", "step-00000012"]
    assert_same_run(folder, unbroken)


def test_a_kept_draft_that_is_damaged_is_not_published(folder, unbroken, holder, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ds.CheckpointError, match="continues from step 8"):
        scan_draft(patch, holder, 8)
        train(folder)
    holder.close()
    flip_byte(folder / "checkpoints/partial-step-00000008/model.safetensors")
    assert min(train(folder)) == 5
    assert len(os.listdir(folder / "checkpoints")) == 3
    assert_same_run(folder, unbroken)


def test_saving_a_held_step_again_loses_neither_version(folder, holder):
    def pin(run):
        holder.hold(checkpoint(folder, 4) / "model.safetensors", with_folder=True)
        run.save(pin="again")

    with pytest.raises(ds.CheckpointError, match=f"step-00000004.model.safetensors {REMEDY}"):
        train(folder, 4, after=pin)
    assert ds.load(folder).step == 4
    holder.close()
    train(folder, 4)
    assert ds.load(folder, at="again").step == 4
    assert os.listdir(folder / "checkpoints") == ["step-00000004"]


def test_a_held_old_checkpoint_is_pruned_later_with_one_warning(folder, holder):
    def release(run, model):
        if run.step == 17:
            holder.close()

    train(folder, 4, keep=ds.Keep(last=1))
    holder.hold(checkpoint(folder, 4) / "model.safetensors", with_folder=True)
    with pytest.warns(UserWarning, match="step 4 could not be deleted yet: .*model.safetensors is in use") as caught:
        train(folder, 20, keep=ds.Keep(last=1), each=release)
    assert len(caught) == 1
    assert os.listdir(folder / "checkpoints") == ["step-00000020"]


def test_held_logs_and_samples_do_not_end_training(folder, unbroken, holder, monkeypatch, capsys):
    def log_sample(run, model):
        run.info("A line for log.txt.")
        run.log({"sample": ds.Audio(torch.full((4000,), run.step / 100), 8000)})

    def log_and_hold(run, model):
        log_sample(run, model)
        if run.step == 9:
            holder.hold(folder / "starts.jsonl")

    train(folder, crash_at=6, each=log_sample)
    views = [folder / "log.txt", folder / "config.yaml", *folder.glob("media/*/*[1-4].wav"), *folder.glob("tensor*/*")]
    for path in views:
        holder.hold(path)
    monkeypatch.setattr(console, "_MAX_BYTES", 10)
    train(folder, each=log_and_hold, media_budget=80_000)
    assert bits(folder) == bits(unbroken)
    assert all("sample" in row for row in rows(folder))
    assert (folder / rows(folder)[-1]["sample"]["path"]).exists()
    assert "starts.jsonl is in use" in capsys.readouterr().err


def test_a_sample_that_is_being_played_does_not_stop_a_resume(folder, unbroken, holder):
    train(folder, crash_at=6, each=lambda run, _: run.log({"sample": ds.Audio(torch.zeros(100), 8000)}))
    holder.hold(folder / rows(folder)[-1]["sample"]["path"])
    assert min(train(folder)) == 5
    assert bits(folder) == bits(unbroken)


def test_a_restart_that_is_refused_names_the_file_and_loses_nothing(folder, holder):
    train(folder, 4)
    before = contents(folder)
    holder.hold(folder / "metrics.jsonl")
    with pytest.raises(ds.CheckpointError, match=f"metrics.jsonl {REMEDY}"):
        train(folder, restart=True)
    holder.close()
    train(folder, 8, restart=True)
    (earlier,) = (folder / "earlier").iterdir()
    assert contents(earlier) == before


@pytest.mark.parametrize(("command", "name"), [("report", "page.html"), ("export", "model.pt")])
def test_a_command_names_its_held_output_and_leaves_it_whole(unbroken, tmp_path, holder, cli, command, name):
    assert cli(command, unbroken, "--out", tmp_path / name)[0] == 0
    before = contents(tmp_path)
    holder.hold(tmp_path / name)
    status, _, errors = cli(command, unbroken, "--out", tmp_path / name)
    assert status == 1
    assert f"{name} is in use" in errors and "Close the program" in errors and "space" not in errors
    assert contents(tmp_path) == before


def test_a_held_recording_is_named(tmp_path, holder):
    ds.audio.save(path := tmp_path / "a.wav", torch.zeros(100), 8000)
    holder.hold(path)
    with pytest.raises(ds.DataError, match=f"a.wav {REMEDY}"):
        ds.audio.save(path, torch.zeros(200), 8000)
    assert os.listdir(tmp_path) == ["a.wav"]


def test_skip_names_a_held_checkpoint_and_works_once_it_is_free(folder, holder, cli):
    train(folder)
    holder.hold(checkpoint(folder, 8) / "model.safetensors", with_folder=True)
    status, _, errors = cli("skip", folder, 6)
    assert status == 1 and "model.safetensors is in use" in errors
    holder.close()
    assert cli("skip", folder, 6)[0] == 0
    assert steps_in(folder) == [4]
    assert sorted(step for each in (folder / "earlier").iterdir() for step in steps_in(each)) == [8, 12]
