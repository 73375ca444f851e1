"""Damage, failed writes and NaN lose nothing."""

import errno
import itertools
import json
import os
import shutil
import sys
import threading
import warnings

import pytest
import safetensors.torch
import torch
from harness import assert_same_run, bits, checkpoint, contents, flip_byte, posix_only, rows, steps_in, train

import dalsegno as ds
from dalsegno.checkpoint import manifest


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("unbroken"))
    return folder


DAMAGE = {
    "flipped weight": lambda path: flip_byte(path / "model.safetensors"),
    "flipped header": lambda path: flip_byte(path / "optimizer.safetensors", 20),
    "emptied": lambda path: (path / "optimizer.safetensors").write_bytes(b""),
    "missing file": lambda path: (path / "model.safetensors").unlink(),
    "missing manifest": lambda path: (path / "manifest.json").unlink(),
    "torn manifest": lambda path: os.truncate(path / "manifest.json", 100),
    "edited manifest": lambda path: (path / "manifest.json").write_text(
        (path / "manifest.json").read_text().replace('"items": 8', '"items": 9')
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_named_set_aside_and_passed_over(folder, unbroken, damage):
    train(folder, crash_at=10)
    DAMAGE[damage](checkpoint(folder, 8))
    remains = contents(checkpoint(folder, 8))
    with pytest.warns(UserWarning, match="step-00000008.*Using step 4"):
        assert ds.load(folder).step == 4
    with pytest.raises(ds.CheckpointError, match="damaged.*step-00000008"):
        ds.load(folder, at=8)
    with pytest.warns(UserWarning, match="step 8 is damaged.*resumes from step 4"):
        assert min(train(folder)) == 5
    assert contents(folder / "checkpoints/damaged-step-00000008") == remains
    assert_same_run(folder, unbroken)


def test_no_flipped_bit_of_a_manifest_changes_what_is_read(folder):
    train(folder, 4)
    path = checkpoint(folder, 4)
    original, caught = manifest.read(path), 0
    size = (path / "manifest.json").stat().st_size
    for place in range(size):
        flip_byte(path / "manifest.json", place)
        try:
            assert manifest.read(path) == original  # The last digit of a float may not matter.
        except manifest.CheckpointDamaged:
            caught += 1
        flip_byte(path / "manifest.json", place)
    assert caught > size - 5


def test_a_run_never_starts_over_unasked(folder):
    train(folder, 8)
    for step in (4, 8):
        flip_byte(checkpoint(folder, step) / "model.safetensors")
    before = contents(folder)
    for _ in range(2):
        with pytest.raises(ds.CheckpointError, match="Every checkpoint.*is damaged.*restart"):
            train(folder)
    assert contents(folder) == before
    shutil.rmtree(folder / "checkpoints")
    with pytest.raises(ds.CheckpointError, match="none is left"):
        train(folder)
    assert min(train(folder, restart=True)) == 1


def test_a_newer_format_is_refused_and_not_taken_for_damage(folder, monkeypatch):
    train(folder, 4)
    monkeypatch.setattr(manifest, "VERSION", 0)
    with pytest.raises(ds.CheckpointError, match="format version 1.*Upgrade"):
        train(folder)
    assert steps_in(folder) == [4]


def test_leftovers_of_a_kill_harm_nothing(folder, unbroken):
    train(folder, crash_at=10)
    for name in ("metrics.jsonl", "starts.jsonl"):
        with (folder / name).open("ab") as file:
            file.write(b'{"step": 11, "lo')
    (folder / "checkpoints/partial-step-00000012").mkdir()
    (folder / "checkpoints/partial-step-00000012/model.safetensors").write_bytes(b"torn")
    assert max(ds.history(folder)["loss"]) == 10
    train(folder)
    assert_same_run(folder, unbroken)
    assert len(rows(folder, "starts.jsonl")) == 2
    assert len(os.listdir(folder / "checkpoints")) == 3


def test_checkpoints_alone_are_enough_to_resume(folder, unbroken, tmp_path):
    train(tmp_path / "first", crash_at=10)
    shutil.copytree(checkpoint(tmp_path / "first", 8), checkpoint(folder, 8))
    train(folder)
    assert bits(folder) == bits(unbroken)
    assert list(ds.history(folder)["loss"]) == [8, 9, 10, 11, 12]


@pytest.mark.parametrize("name", ["thesis.txt", "config.yaml", "checkpoints/step-00000001/model.pt", "starts.jsonl"])
@pytest.mark.parametrize("restart", [False, True])
def test_a_folder_of_someone_elses_is_not_taken_over(folder, name, restart):
    (folder / name).parent.mkdir(parents=True)
    (folder / name).write_text('{"format": 1}')
    with pytest.raises(ds.CheckpointError, match=f"holds other files.*{name.split('/')[0]}"):
        train(folder, restart=restart)
    assert os.listdir(folder) == [name.split("/")[0]]


def test_only_our_own_files_are_deleted(folder):
    folder.mkdir()
    (folder / ".DS_Store").touch()
    train(folder, 4)
    (checkpoint(folder, 4) / "notes.txt").write_text("mine")
    (folder / "checkpoints/vocoder.pth").write_text("mine")
    shutil.copytree(checkpoint(folder, 4), folder / "checkpoints/step-00000004 copy")
    for until in (8, 12):
        train(folder, until, keep=ds.Keep(last=1))
    assert sorted(os.listdir(folder / "checkpoints")) == [
        "pruned-step-00000004",
        "step-00000004 copy",
        "step-00000012",
        "vocoder.pth",
    ]
    assert os.listdir(folder / "checkpoints/pruned-step-00000004") == ["notes.txt"]
    assert ds.load(folder / "checkpoints/step-00000004 copy").step == 4


def test_restart_sets_the_old_run_aside_whole(folder, unbroken):
    train(folder, 6, lr=0.5)
    before = contents(folder)
    train(folder, restart=True)
    (earlier,) = (folder / "earlier").iterdir()
    assert contents(earlier) == before
    assert ds.load(earlier).step == 6
    assert_same_run(folder, unbroken)


def strike(folder, fault, number):
    """In a child: train from step 4 to 8 and save again after the loop, with a fault at the `number`-th operation."""
    count = itertools.count(1)

    def operation(name):
        if threading.current_thread().name in ("saver", "journal") and next(count) == number:
            os.write(report, name.encode())
            if fault == "crash":
                os._exit(9)
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    def audited(event, arguments):
        if event.startswith(("os.", "open", "mmap.", "shutil.")) and threading.current_thread().name == "saver":
            operation(event)

    def save_half_first(tensors, path, metadata, save=safetensors.torch.save_file):
        path.write_bytes(safetensors.torch.save(tensors, metadata)[:99])
        operation("write")
        save(tensors, path, metadata)

    heard, report = os.pipe()
    if not (child := os.fork()):
        try:
            warnings.simplefilter("ignore")
            sys.addaudithook(audited)
            os.fsync = lambda descriptor, fsync=os.fsync: (operation("fsync"), fsync(descriptor))
            safetensors.torch.save_file = save_half_first
            train(folder, 8, keep=ds.Keep(last=1), after=lambda run: run.save(pin="again"))
            os._exit(0)
        except ds.CheckpointError as error:
            os._exit(3 if os.strerror(errno.EIO) in str(error) else 1)
        finally:
            os._exit(1)
    os.close(report)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with os.fdopen(heard) as file:
        return file.read(), status


@posix_only
@pytest.mark.parametrize("fault", ["crash", "error"])
def test_a_fault_at_any_operation_of_a_save_or_prune_leaves_a_good_checkpoint(tmp_path, unbroken, fault):
    train(tmp_path / "start", 4)
    struck = set()
    for number in itertools.count(1):
        folder = shutil.copytree(tmp_path / "start", tmp_path / str(number))
        operation, status = strike(folder, fault, number)
        if not operation:
            break
        struck.add(operation)
        assert status in ((9,) if fault == "crash" else (0, 3)), (number, operation)
        assert ds.load(folder).step in (4, 8), (number, operation)
        assert min(train(folder, keep=ds.Keep(last=1))) in (5, 9)
        assert_same_run(folder, unbroken)
        assert set(os.listdir(folder / "checkpoints")) <= {"step-00000008", "step-00000012"}
    assert status == 0
    assert struck >= {"write", "fsync", "open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"}


@posix_only
def test_data_is_flushed_before_it_is_published_and_published_before_pruning(folder, monkeypatch):
    train(folder, 4)
    events, fsync, rename = [], os.fsync, os.rename
    monkeypatch.setattr(os, "fsync", lambda descriptor: (events.append(os.fstat(descriptor).st_ino), fsync(descriptor)))
    monkeypatch.setattr(os, "rename", lambda old, new: (events.append(os.path.basename(new)), rename(old, new)))
    train(folder, 8, keep=ds.Keep(last=1))
    published, pruned = events.index("step-00000008"), events.index("pruned-step-00000004")
    needed = [*checkpoint(folder, 8).iterdir(), checkpoint(folder, 8), folder / "metrics.jsonl"]
    assert {path.stat().st_ino for path in needed} <= set(events[:published])
    assert (folder / "checkpoints").stat().st_ino in events[published:pruned]


@posix_only
def test_a_write_that_the_system_refuses_surfaces_with_its_cause(folder):
    import resource

    def script():
        with ds.Run(folder, save_every=1, keep=ds.Keep(last=1)) as run:
            run.track(state=(state := {"x": torch.zeros(1)}))
            for step in run.steps(until=50):
                state["x"] = torch.zeros(2**20 if step >= 3 else 1)
            return run.step

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, limits[1]))
    try:
        with pytest.raises(ds.CheckpointError, match="Step 3 could not be saved.*File too large.*step 2 is intact"):
            script()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(folder / "checkpoints") == ["step-00000002"]
    assert rows(folder)[-1]["step"] <= 4
    assert script() == 50


def test_it_warns_ahead_when_the_next_checkpoint_will_not_fit(folder, monkeypatch):
    usage = shutil.disk_usage(folder.parent)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.warns(UserWarning, match="next checkpoint needs.*100 B free") as caught:
        train(folder, crash_at=1)
    assert len(caught) == 1


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_non_finite_weights_are_never_published(folder, value):
    def poison(run, model):
        if run.step == 8:
            model[2].bias.data.fill_(value)

    with pytest.raises(
        ds.CheckpointError, match=r"Step 8 was not saved.*model.2.bias holds.*step 4 is intact.*run.indices"
    ):
        train(folder, 100, each=poison, keep=ds.Keep(last=1))
    assert os.listdir(folder / "checkpoints") == ["step-00000004"]
    assert rows(folder, "starts.jsonl")[-1]["outcome"].startswith("failed")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("place", [None, "opt.state.0.exp_avg_sq", "net.running_var", "ema.weight", "extra.alpha"])
def test_what_counts_as_non_finite(folder, dtype, place):
    with ds.Run(folder) as run:
        net = torch.nn.BatchNorm1d(2).to(dtype)
        net.register_buffer("mask", torch.full((2,), -torch.inf, dtype=dtype))
        net.register_buffer("lowest_seen", torch.tensor(torch.inf))
        opt, ema = torch.optim.Adam(net.parameters()), ds.EMA(net)
        extra = {
            "best": torch.tensor(torch.inf),
            "last_loss": torch.tensor(torch.nan),
            "alpha": torch.ones(1, requires_grad=True),
        }
        run.track(net=net, opt=opt, ema=ema, extra=extra)
        net.weight.sum().backward()
        opt.step()
        tensors = {
            "opt": opt.state[net.weight]["exp_avg_sq"],
            "net": net.running_var,
            "ema": ema.state_dict()["weight"],
            "extra": extra["alpha"],
        }
        if place is None:
            run.save()
        else:
            tensors[place.split(".")[0]].data[0] = torch.inf
            with pytest.raises(ds.CheckpointError, match=f"{place} holds inf"):
                run.save()
    assert steps_in(folder) == ([] if place else [0])


def test_a_manifest_cannot_reach_outside_its_folder(folder):
    train(folder, 4)
    path = checkpoint(folder, 4) / "manifest.json"
    body = json.loads(path.read_text())
    del body["checksum"]
    body["files"]["model"]["file"] = "../../config.yaml"
    path.write_text(json.dumps(body | {"checksum": manifest._checksum(body)}))
    with pytest.raises(ds.CheckpointError, match="outside its folder"):
        ds.load(folder)
