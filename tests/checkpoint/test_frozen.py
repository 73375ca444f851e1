"""Saves that leave out what has not changed."""

import os
import random
import shutil
import threading
from unittest import mock

import pytest
import torch
from harness import checkpoint, steps_in
from torch import nn
from torch.testing import assert_close

import dalsegno as ds
from dalsegno.checkpoint import frozen, manifest, snapshots, tensorfile

KEEP_ALL = ds.Keep(last=None)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(frozen, "MIN_BYTES", 2**16)
    monkeypatch.setattr(frozen, "_BACKGROUND_BYTES", 0)


def fine_tune(folder, until=6, *, each=None, freeze=True, **options):
    """Train the head of a model, and return its true state after each step."""
    states = {}
    with ds.Run(folder, **{"save_every": 1, "keep": KEEP_ALL} | options) as run:
        model = nn.Sequential(nn.Linear(200, 200), nn.Linear(200, 200), nn.Linear(200, 2))
        model[:2].requires_grad_(not freeze)
        optimizer = torch.optim.AdamW(model[2].parameters())
        run.track(model=model, optimizer=optimizer)
        for _ in run.steps(until=until):
            run._coordinator.wait()
            optimizer.zero_grad()
            model(torch.randn(3, 200)).square().mean().backward()
            optimizer.step()
            if each:
                each(run, model)
            states[run.step] = {key: value.clone() for key, value in model.state_dict().items()}
    return states


def assert_stored(folder, states):
    for step in steps_in(folder):
        assert_close(dict(ds.load(folder, at=step)["model"]), states[step], rtol=0, atol=0)


def frozen_file(folder, step):
    (path,) = checkpoint(folder, step).glob("*.frozen-*")
    return path


@pytest.mark.parametrize(("freeze", "full_saves"), [(True, 1), (False, 2)])
def test_unchanged_tensors_are_not_copied_and_are_on_the_disk_twice(folder, freeze, full_saves):
    take = snapshots.SnapshotBuffers.take
    with mock.patch.object(snapshots.SnapshotBuffers, "take", autospec=True, side_effect=take) as spy:
        assert_stored(folder, fine_tune(folder, 8, freeze=freeze))
    copied = [("model", "0.weight") in call.args[1] for call in spy.call_args_list]
    assert copied == [step <= full_saves for step in range(1, 9)]
    inodes = [frozen_file(folder, step).stat().st_ino for step in range(3, 9)]
    assert inodes[0] != inodes[1] and inodes == inodes[:2] * 3
    assert (checkpoint(folder, 8) / "model.safetensors").stat().st_size < 2**13


def test_a_run_with_nothing_frozen_keeps_the_first_format(folder):
    fine_tune(folder, 4, each=lambda _, model: [weight.data.mul_(0.9) for weight in model.parameters()], freeze=False)
    for step in steps_in(folder):
        assert '"version": 1' in (checkpoint(folder, step) / manifest.NAME).read_text()


def test_a_resume_shares_the_files_and_ends_with_the_same_bits(folder, tmp_path):
    expected = fine_tune(tmp_path / "unbroken", 8)
    fine_tune(folder, 4)
    fine_tune(folder, 8)
    assert_stored(folder, expected)
    assert len({frozen_file(folder, step).stat().st_ino for step in range(1, 9)}) == 2


EDITS = {
    "in place": lambda model: model[0].weight.detach()[150, 7].add_(1),
    "all, through data": lambda model: model[0].weight.data.mul_(2),
    "new data": lambda model: setattr(model[0].weight, "data", model[0].weight.data.t().contiguous()),
    "a transposed view": lambda model: setattr(model[0].weight, "data", model[0].weight.data.t()),
    "loaded": lambda model: model[0].load_state_dict(nn.Linear(200, 200).state_dict()),
    "loaded unchanged": lambda model: model.load_state_dict(model.state_dict()),
}
HIDDEN_EDITS = {
    "a part, through data": lambda model: model[0].weight.data[150, 7].add_(1),
    "a part, through numpy": lambda model: model[0].weight.data.numpy()[150].fill(0.5),
}


def at_step_4(edit, also=lambda run: None):
    return lambda run, model: run.step == 4 and (edit(model), also(run))


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_in_the_checkpoint_of_its_step(folder, name):
    assert_stored(folder, fine_tune(folder, 8, each=at_step_4(EDITS[name])))
    assert steps_in(folder) == list(range(1, 9))
    assert len(tensorfile._open_file(frozen_file(folder, 8)).tensors) == 2


@pytest.mark.parametrize("name", HIDDEN_EDITS)
def test_a_hidden_edit_postpones_one_save_and_is_never_stored_stale(folder, name):
    def each(run, model):
        if run.step == 8:
            HIDDEN_EDITS[name](model)
        if run.step == 16:
            model[1].weight.data[150, 9] += 1

    with pytest.warns(UserWarning, match=r"Step 8 was not saved, because the frozen model\.0\.weight changed"):
        states = fine_tune(folder, 18, each=each, save_every=2)
    assert steps_in(folder) == [2, 4, 6, 9, 10, 12, 14, 16, 18]
    assert_stored(folder, states)


@pytest.mark.parametrize(
    ("also", "options"),
    [
        (lambda run: run.save(pin="kept"), {}),
        (lambda run: run.log({"val/loss": 1.0}), {"best": ds.lowest("val/loss")}),
        (lambda run: run.stop(), {}),
        (lambda run: None, {"until": 4}),
        (lambda run: None, {"keep": ds.Keep(last=None, every=4)}),
    ],
)
def test_a_save_that_must_be_of_its_step_sees_a_hidden_edit(folder, also, options):
    assert_stored(folder, fine_tune(folder, each=at_step_4(HIDDEN_EDITS["a part, through data"], also), **options))
    assert 4 in steps_in(folder)


def test_an_edit_just_after_a_save_does_not_get_into_it(folder):
    edited, find_edited = threading.Event(), frozen.FrozenTensors.find_edited
    with ds.Run(folder, save_every=1, keep=KEEP_ALL) as run:
        model = nn.Linear(200, 200).requires_grad_(False)
        run.track(model=model)
        with (
            mock.patch.object(frozen.FrozenTensors, "find_edited", lambda self: edited.wait() and find_edited(self)),
            pytest.warns(UserWarning, match="Step 4 was not saved"),
        ):
            edited.set()
            for _ in run.steps(until=5):
                if run.step == 4:
                    run._coordinator.wait()
                    edited.clear()
                elif run.step == 5:
                    model.weight.data[150, 7] = 9
                    edited.set()
    assert steps_in(folder) == [1, 2, 3, 5] and ds.load(folder)["model"]["weight"][150, 7] == 9


@pytest.mark.filterwarnings("ignore:Step .* was not saved")
@pytest.mark.parametrize("seed", range(8))
def test_no_mix_of_edits_and_deletions_is_stored_wrong(folder, seed):
    chance = random.Random(seed)

    def each(run, model):
        if chance.random() < 0.2:
            chance.choice([*EDITS.values(), *HIDDEN_EDITS.values()])(model)
        if chance.random() < 0.1:
            shutil.rmtree(folder / "checkpoints", ignore_errors=True)

    states = fine_tune(folder, 30, each=each, freeze=seed % 2, keep=ds.Keep(last=chance.choice([1, 2, None])))
    assert steps_in(folder)[-1] == 30
    assert_stored(folder, states)


def test_a_checkpoint_opens_alone_when_copied_forked_or_left_by_pruning(folder, tmp_path, cli):
    states = fine_tune(folder, 7, keep=ds.Keep(last=1))
    shutil.copytree(checkpoint(folder, 7), tmp_path / "copy")
    assert cli("fork", folder, "--out", tmp_path / "fork")[0] == 0
    assert os.listdir(folder / "checkpoints") == ["step-00000007"]
    shutil.rmtree(folder)
    for path in (tmp_path / "copy", tmp_path / "fork"):
        assert_close(dict(ds.load(path)["model"]), states[7], rtol=0, atol=0)


def damage(path):
    with path.open("r+b") as file:
        file.seek(5000)
        file.write(b"broken")


def test_damage_to_a_shared_file_leaves_the_checkpoint_before(folder):
    states = fine_tune(folder)
    damage(frozen_file(folder, 6))
    with pytest.warns(UserWarning, match="does not match its checksum"):
        assert ds.load(folder).step == 5
    with pytest.warns(UserWarning) as told:
        fine_tune(folder, 8)
    assert any("the checkpoints of step 2, 4, which share that file" in str(each.message) for each in told)
    shutil.copyfile(frozen_file(folder, 8), frozen_file(folder, 2))
    for step in (2, 4, 6):
        assert_close(dict(ds.load(folder, at=step)["model"]), states[step], rtol=0, atol=0)


def test_damage_to_both_copies_during_the_run_is_not_passed_on(folder):
    def each(run, _):
        if run.step == 5:
            damage(frozen_file(folder, 3))
            damage(frozen_file(folder, 4))

    with pytest.warns(UserWarning, match="is damaged, and with it"):
        states = fine_tune(folder, 8, each=each)
    for step in range(5, 9):
        assert_close(dict(ds.load(folder, at=step)["model"]), states[step], rtol=0, atol=0)


@pytest.mark.parametrize(
    "obstacle",
    [
        mock.patch("pathlib.Path.hardlink_to", side_effect=PermissionError),
        mock.patch("os.access", lambda path, *_, **__: not str(path).endswith(".safetensors")),
    ],
    ids=["no hard links", "write-protected"],
)
def test_a_file_that_cannot_be_linked_is_copied(folder, obstacle):
    with obstacle:
        assert_stored(folder, fine_tune(folder))
    assert frozen_file(folder, 6).stat().st_nlink == 1


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.float64])
def test_the_accelerators_hash_sees_signs_swaps_and_single_bits(device, dtype):
    tensor = (torch.randn(128, 96, generator=torch.Generator().manual_seed(0)) * 20).to(device, dtype)
    one_bit = tensor.clone()
    one_bit.view(torch.uint8)[77, 5] ^= 1
    changed = [tensor, -tensor, tensor * 2, tensor.flip(0), tensor.roll(1), tensor.view(96, 128), one_bit]
    assert len(set(map(frozen._hash_sums, changed))) == len(changed)
    assert frozen._hash_sums(tensor.t()) == frozen._hash_sums(tensor.t().contiguous().cpu())
