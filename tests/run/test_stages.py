"""Successive calls of `run.steps`."""

import sys
from contextlib import suppress

import pytest
import torch
from harness import ROOT, Crash, assert_same_run, noisy_loader, python, rows, steps_in
from torch import nn
from torch.utils.data import DataLoader

import dalsegno as ds


def three_stages(folder, crash_at=None, first=5):
    """Between its stages it does what a second execution would spoil. Returns this launch's steps by stage."""
    seen = {1: [], 2: [], 3: []}
    with suppress(Crash), ds.Run(folder, save_every=1, best=ds.lowest("loss")) as run:
        model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.2), nn.Linear(8, 1))
        model[0].requires_grad_(False)
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        ema = ds.EMA(model[2], 0.5)
        run.track(model=model, optimizer=optimizer, ema=ema)

        def train(stage, batch):
            if run.step == crash_at:
                raise Crash
            loss = model(batch).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            ema.update()
            run.log({"loss": loss, "epoch": run.epoch})
            seen[stage].append(run.step)

        for batch in run.steps(noisy_loader(), until=first):
            train(1, batch)
            if run.step == 3:
                model[0].requires_grad_(True)

        model[2].reset_parameters()
        ema.reset()
        run.reset_best()
        optimizer.param_groups[0]["lr"] /= 2
        for batch in run.steps(DataLoader(torch.randn(6, 4), batch_size=2, shuffle=True), epochs=9):
            train(2, batch)
            if run.step == 10:
                run.stop()

        model.append(nn.Linear(1, 3))
        optimizer.add_param_group({"params": model[3].parameters()})
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
        run.track(scheduler=scheduler)
        for batch in run.steps(noisy_loader(), until=run.step + 5):
            train(3, batch)
            scheduler.step()
    return seen


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert three_stages(folder) == {1: [1, 2, 3, 4, 5], 2: [6, 7, 8, 9, 10], 3: [11, 12, 13, 14, 15]}
    return folder


def test_each_stage_counts_its_own_epochs(unbroken):
    assert list(ds.history(unbroken)["epoch"].values()) == [1] * 8 + [2] * 2 + [1] * 5


@pytest.mark.filterwarnings("error")
def test_a_resume_at_every_step_finds_its_stage_and_is_exact(folder, unbroken):
    for step in range(2, 17):
        seen = three_stages(folder, step)
        assert seen == {stage: [step - 1] if stage == (step + 3) // 5 else [] for stage in (1, 2, 3)}
    assert_same_run(folder, unbroken)
    assert not any(start["inexact"] for start in rows(folder, "starts.jsonl"))
    assert ds.load(folder, at="best").step == ds.load(unbroken, at="best").step > 5
    assert three_stages(folder) == {1: [], 2: [], 3: []}
    assert_same_run(folder, unbroken)


def test_a_new_limit_for_a_stage_that_is_over_is_not_ignored_in_silence(folder):
    three_stages(folder, 8)
    with pytest.warns(UserWarning, match="Stage 1 ended at step 5.*dalsegno fork RUN --at 5"):
        assert three_stages(folder, first=7)[1] == []


def test_a_script_that_has_lost_a_stage_is_told(folder):
    with ds.Run(folder) as run:
        assert [*run.steps(until=2), *run.steps(until=4)] == [1, 2, 3, 4]
    with pytest.warns(UserWarning, match="The run is in stage 2, but the script"), ds.Run(folder) as run:
        assert list(run.steps(until=2)) == []


def test_a_limit_that_is_already_reached_is_explained(folder):
    with ds.Run(folder) as run, pytest.warns(UserWarning, match=r"Stage 2 has nothing to train.*run\.step \+ N"):
        assert [*run.steps(until=3), *run.steps(until=2)] == [1, 2, 3]


def test_stages_cannot_overlap_or_follow_a_break(folder):
    with pytest.warns(UserWarning, match="loop was left"), ds.Run(folder) as run:
        for _ in run.steps(until=3):
            with pytest.raises(ds.ConfigError, match="To validate, iterate over that loader yourself"):
                run.steps([1, 2])
            break
        with pytest.raises(ds.ConfigError, match=r"call run\.stop\(\) in it"):
            run.steps(until=5)
    assert steps_in(folder) == []


def test_a_replay_goes_on_into_a_later_stage(folder, cli, preloaded):
    python(ROOT / "examples/two_stages.py", folder)
    status, text, errors = cli(
        "replay", folder, "--step", 28, "--", sys.executable, ROOT / "examples/two_stages.py", folder
    )
    assert status == 0 and "loss/regression" in text, text + errors


@pytest.mark.parametrize("name", ["two_loaders", "two_stages"])
def test_verify_passes_on_the_example(cli, name):
    status, text, _ = cli("verify", "--", sys.executable, ROOT / f"examples/{name}.py", "{run}")
    assert (status, text[:6]) == (0, "Exact:") and text.strip().endswith(" optimizer."), text
