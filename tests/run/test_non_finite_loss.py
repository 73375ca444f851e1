"""A loss that is not finite is announced as it happens, with the step and the batch that gave it."""

import math
import sys
import time

import pytest
import torch
from harness import noisy_loader, rows, train

import dalsegno as ds
from dalsegno import shell


def test_it_is_announced_within_seconds_and_long_before_a_save(folder, cli):
    with ds.Run(folder, save_every=None) as run:
        deadline = math.inf
        for _ in run.steps(noisy_loader()):
            run.log({"loss": math.inf if run.step >= 50 else 1.0})
            if run.step == 50:
                indices, deadline = run.indices, time.monotonic() + 30
            if run.step > 50 and "became" in "".join(path.read_text("utf-8") for path in folder.glob("log.txt")):
                run.stop()
            assert time.monotonic() < deadline
    (line,) = [line for line in (folder / "log.txt").read_text("utf-8").splitlines() if "became" in line]
    assert f"'loss' became inf at step 50. That step's batch had these indices: {indices}." in line
    assert line.endswith(f"dalsegno replay {shell.quote(folder)} --step 50 -- {shell.join(sys.orig_argv)}")
    recorded = rows(folder, "starts.jsonl")[0]["non_finite"]
    assert recorded == [{"step": 50, "name": "loss", "value": "inf", "indices": {"0": indices}}]
    assert "loss inf at step 50" in cli("inspect", folder)[1]


def test_the_refused_save_blames_the_step_that_the_loss_never_recovered_from(folder):
    batches = {}

    def each(run, model):
        batches[run.step] = run.indices
        if run.step == 22:  # As when an update is skipped.
            run.log({"loss": math.nan})
        if run.step == 26:
            model[2].bias.data.fill_(torch.nan)

    with pytest.raises(ds.CheckpointError, match="Step 40 was not saved") as caught:
        train(folder, 100, each=each, save_every=20)
    assert f"became nan at step 27. That step's batch had these indices: {batches[27]}" in str(caught.value)
    assert "--step 27 -- " in str(caught.value)


@pytest.mark.parametrize(
    ("values", "announced"),
    [
        ({"loss": 1, "grad_norm": math.inf, "precision": math.nan, "val/loss": math.nan}, None),
        ({"mse": 1, "grad_norm": math.inf}, None),
        ({"precision": math.nan, "Loss/kl": -math.inf}, "Loss/kl"),
        ({"mse": math.nan}, "mse"),
    ],
)
def test_which_values_count_and_how_often(folder, values, announced, capsys):
    with ds.Run(folder) as run:
        for step in run.steps(until=20):
            run.log(values if step % 2 else dict.fromkeys(values, 0.5))
    found = rows(folder, "starts.jsonl")[0].get("non_finite", [])
    expected = [(step, announced) for step in (1, 3, 5, 7, 9)] if announced else []
    assert [(each["step"], each["name"]) for each in found] == expected
    assert capsys.readouterr().err.count("became") == len(expected)


def test_values_on_a_device_are_still_fetched_together(folder):
    fetches = []

    class OnDevice(torch.Tensor):
        is_cpu = False

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function.__name__ in ("item", "tolist", "__bool__", "__float__", "cpu"):
                fetches.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    with ds.Run(folder) as run:
        for step in run.steps(until=200):
            run.log({"loss": torch.tensor(math.nan if step == 70 else 1.0).as_subclass(OnDevice)})
    assert 0 < len(fetches) < 20
    assert rows(folder, "starts.jsonl")[0]["non_finite"][0]["step"] == 70
