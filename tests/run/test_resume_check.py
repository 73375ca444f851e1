"""A resume compares the steps that it repeats with their old rows, and keeps those until it has logged the same."""

import json
import random
import runpy
import shutil
import time
import warnings
from contextlib import suppress
from unittest import mock

import pytest
import torch
from harness import ROOT, Crash, assert_same_run, checkpoint, contents, report_data, rows, started, train, wait_for

import dalsegno as ds
from dalsegno.journal import rewound
from dalsegno.run import launch_changes

UNTRACKED_SCHEDULER = """if True:
    import sys, time, torch, dalsegno as ds
    with ds.Run(sys.argv[1], save_every=10) as run:
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 12)
        run.track(model=model, optimizer=optimizer)
        for step in run.steps(until=20):
            loss = model(torch.randn(8, 4)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
            run.log({"loss": loss})
            if not run.resumed:
                time.sleep({16: 0.3, 17: 100}.get(step, 0))
"""


def check_of(folder):
    return rows(folder, "starts.jsonl")[-1].get("resume_check")


def with_samples(run, _):
    run.log({"sound": ds.Audio(torch.rand(80), 8000)})


def test_an_untracked_scheduler_is_reported_after_one_kill(folder, cli, preloaded):
    with started("-c", UNTRACKED_SCHEDULER, folder) as process:
        wait_for(lambda: checkpoint(folder, 10).exists() and 16 in ds.history(folder)["loss"], process)
    before = ds.history(folder)["loss"][14]
    with started("-c", UNTRACKED_SCHEDULER, folder) as process:
        output = process.communicate(timeout=120)[0]
    # The rate falls after step 12, step 13 updates with it, and step 14 shows that.
    now = ds.history(folder)["loss"][14]
    assert process.returncode == 0 and output.count("does not repeat the run") == 1
    assert f"at step 14, 'loss' is {now} and was {before}" in output and "scheduler" in output
    assert check_of(folder) == {
        "outcome": "differed",
        "steps": [11, 14],
        "step": 14,
        "name": "loss",
        "before": before,
        "now": now,
        "expected": [],
    }
    assert "resume differed: loss at step 14" in cli("inspect", folder)[1]
    assert ds.history(folder / "rewound/steps-11-to-16")["loss"][14] == before


def test_the_smallest_example_reports_a_match(folder, monkeypatch):
    monkeypatch.setattr("sys.argv", ["minimal.py", str(folder)])
    runpy.run_path(str(ROOT / "examples/minimal.py"), run_name="__main__")
    shutil.rmtree(checkpoint(folder, 200))
    runpy.run_path(str(ROOT / "examples/minimal.py"), run_name="__main__")
    assert check_of(folder) == {"outcome": "matched", "steps": [151, 200]}


def test_a_match_is_said_once_and_timings_do_not_count(folder, cli, capsys):
    def each(run, model):
        with_samples(run, model)
        names = ["step_time", "stepTimeMs", "train/samples_per_sec", "eta", "gpu_mem", "grad_time", "perf/loss"]
        run.log(dict.fromkeys(names, time.perf_counter()) | {"val/never": torch.nan})

    train(folder, crash_at=11, each=each)
    train(folder, each=each)
    assert capsys.readouterr().err.count("logged for steps 9 to 11 match those from before") == 1
    assert check_of(folder) == {"outcome": "matched", "steps": [9, 11]}
    assert "resume matched: steps 9 to 11" in cli("inspect", folder)[1]
    assert not (folder / "rewound").exists()
    train(folder, 13, each=each)
    assert check_of(folder) is None  # No step was repeated.


@pytest.mark.parametrize("name", ["tick", "loss_time"])
def test_a_timing_by_another_name_raises_no_alarm(folder, name):
    for crash_at in (11, None):
        train(folder, crash_at=crash_at, each=lambda run, _: run.log({name: time.perf_counter()}))
    assert (check_of(folder)["outcome"], check_of(folder)["name"]) == ("partly matched", name)


def test_a_loss_by_another_name_does(folder):
    def launch(crash_at):
        private = random.Random(0)
        with suppress(Crash), ds.Run(folder, save_every=4) as run:
            for step in run.steps(until=8):
                run.log({"mse": private.random(), "epoch": 1, "beta": 0.5})
                if step == crash_at:
                    raise Crash

    launch(7)
    with pytest.warns(UserWarning, match="does not repeat the run: at step 5, 'mse' is"):
        launch(None)


def drifting(run, _):
    run.log({"loss/noise": random.SystemRandom().random()})


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"config": {"a": 1}, "allow_changes": "a"}, "the config's a has changed"),
        ({"seed": 1, "allow_changes": "seed"}, "the seed has changed"),
        ({"lr": 0.5}, "its settings, has changed"),
        ({"until": 13}, "the last step has changed"),
        ({"steps": {"accumulate": 2}}, "accumulate was 1 and is 2"),
    ],
)
def test_a_difference_that_was_asked_for_raises_no_alarm(folder, change, reason):
    train(folder, crash_at=11, each=drifting)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This resume is not exact")
        train(folder, crash_at=11, each=drifting, **change)
        assert check_of(folder)["outcome"] == "differed as expected" and reason in str(check_of(folder)["expected"])
        # Back as the checkpoint was saved, but the rows that this launch repeats are the changed launch's.
        train(folder, each=drifting, allow_changes=["a", "seed"])
    assert check_of(folder)["outcome"] == "differed as expected"


@pytest.mark.parametrize(
    ("now", "reasons"),
    [
        ({}, []),
        ({"devices": ["cpu", "cuda"]}, []),
        ({"inexact": ["CUDA needs deterministic=True"]}, ["CUDA needs deterministic=True"]),
        ({"devices": ["mps"]}, ["kernels on mps need not be deterministic"]),
        ({"script": "edited"}, ["the script has changed"]),
        ({"skipped_steps": [2]}, ["the list of skipped steps has changed"]),
        ({"threads": 9, "processes": 2}, ["the number of threads has changed", "the number of processes has changed"]),
    ],
)
def test_where_exactness_is_not_promised(folder, now, reasons):
    train(folder, 1)
    (first,) = rows(folder, "starts.jsonl")
    assert launch_changes.reasons_to_differ([first, first | {"step": 1} | now]) == reasons


def test_a_launch_that_dies_before_it_logs_leaves_the_check_to_the_next(folder, tmp_path):
    train(folder, crash_at=11, each=with_samples)
    with suppress(Crash), ds.Run(folder, allow_changes="track") as run:
        next(run.steps(until=12))
        raise Crash
    assert len(rows(folder)) == 8
    train(folder, each=with_samples)
    assert check_of(folder) == {"outcome": "matched", "steps": [9, 11]}
    train(tmp_path / "unbroken", each=with_samples)
    assert_same_run(folder, tmp_path / "unbroken")
    assert not (folder / "rewound").exists()


def test_repeated_rows_are_deleted_also_after_a_kill_right_after_their_last_step(folder):
    train(folder, crash_at=8, save_every=5)
    with mock.patch.object(rewound, "delete_if_repeated"):
        train(folder, 8)
    assert (folder / "rewound/steps-6-to-8").exists()
    train(folder)
    assert not (folder / "rewound").exists()


def test_opening_a_run_whose_newest_checkpoint_is_away_changes_no_history(folder, tmp_path):
    def history():
        return {path: data for path, data in contents(folder).items() if path.name not in ("starts.jsonl", "log.txt")}

    train(folder, each=with_samples)
    before = history()
    checkpoint(folder, 12).rename(tmp_path / "away")
    with ds.Run(folder) as run:
        run.log({"parameters": 5})
    (tmp_path / "away").rename(checkpoint(folder, 12))
    assert history() == before


@pytest.mark.parametrize("change", [{"until": 10}, {"lr": 0.5}, {"each": None}], ids=str)
def test_later_rows_and_samples_are_set_aside_unless_they_come_again(folder, change, cli):
    train(folder, each=with_samples)
    later_rows, samples = rows(folder)[8:], contents(folder / "media")
    shutil.rmtree(checkpoint(folder, 12))
    train(folder, **{"each": with_samples} | change)
    aside = folder / "rewound/steps-9-to-12"
    assert rows(aside) == later_rows
    assert contents(aside / "media") == {path: data for path, data in samples.items() if int(path.stem) > 8}
    assert "rewound/steps-9-to-12" in cli("inspect", folder)[1]


def test_a_hole_in_the_history_is_reported(folder, tmp_path, cli, capsys):
    train(folder)
    for step in (8, 12):
        checkpoint(folder, step).rename(tmp_path / str(step))
    train(folder, crash_at=6)
    (tmp_path / "12").rename(checkpoint(folder, 12))
    train(folder, 13)
    assert f"rows of steps 7 to 11. Look for them in {folder / 'rewound/steps-5-to-12'}." in capsys.readouterr().err
    with pytest.warns(UserWarning, match="lacks the rows of steps 7 to 11"):
        ds.history(folder)
    (folder / "metrics.jsonl").write_bytes(b"".join((folder / "metrics.jsonl").read_bytes().splitlines(True)[2:]))
    assert json.loads(cli("inspect", folder, "--json")[1])["holes"] == [[1, 2], [7, 11]]
    assert "the rows of steps 1 to 2; 7 to 11" in cli("inspect", folder)[1]
    cli("report", folder)
    assert "lacks the rows of steps 1 to 2; 7 to 11" in report_data(folder / "report.html")
    assert list(ds.history(folder / "rewound/steps-5-to-12")["loss"]) == list(range(5, 13))
