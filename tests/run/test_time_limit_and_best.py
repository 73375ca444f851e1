"""`time_limit=`, `reset_best()` and the stored loop state, in one process."""

import dataclasses
from contextlib import suppress

import pytest
from harness import Crash, assert_same_run, checkpoint, rows, steps_in, train

import dalsegno as ds
from dalsegno.checkpoint import manifest
from dalsegno.run.loop_state import LoopState

VALUES = dict(enumerate([1, 2, 0.5, 9, 7, 8, 6, 6.5, 9], 1))


def test_launches_with_a_time_limit_add_up_to_the_unbroken_run(folder, tmp_path):
    train(tmp_path / "unbroken", 3, time_limit="1h")
    finished = []
    for step in (1, 2):
        with pytest.raises(SystemExit, match="75"):
            train(folder, 3, time_limit=0, after=finished.append)
        assert (steps_in(folder)[-1], finished) == (step, [])
    train(folder, 3, time_limit=0, after=finished.append)
    assert len(finished) == 1
    outcomes = [launch["outcome"] for launch in rows(folder, "starts.jsonl")]
    assert outcomes == ["interrupted by the time limit", "interrupted by the time limit", "finished"]
    assert_same_run(folder, tmp_path / "unbroken")


def test_a_run_that_stops_as_its_time_runs_out_is_not_unfinished(folder):
    train(folder, time_limit=0, each=lambda run, _: run.stop())
    assert rows(folder, "starts.jsonl")[-1]["outcome"] == "stopped"


@pytest.mark.parametrize("limit", [-1, float("nan"), float("inf"), True, "soon", "", [1]])
def test_a_bad_time_limit_is_refused_before_anything_is_written(folder, limit):
    with pytest.raises(ds.ConfigError, match="time_limit"):
        ds.Run(folder, time_limit=limit)
    assert not folder.exists()


def validate(folder, until=9, *, reset=None, crash_at=None, save_every=None):
    """`reset` is a step, "before" or "after"."""
    options = {"best": ds.lowest("val"), "save_every": save_every, "keep": ds.Keep(last=None)}
    with suppress(Crash), ds.Run(folder, **options) as run:
        if reset == "before":
            run.reset_best()
        for step in run.steps(until=until):
            if step == reset:
                run.reset_best()
            run.log({"val": VALUES[step]})
            if step == crash_at:
                raise Crash
        if reset == "after":
            run.reset_best()


@pytest.mark.parametrize("crash_at", [None, 3, 4, 5, 6, 8])
def test_a_reset_in_the_loop_excludes_its_own_step_and_survives_a_crash(folder, crash_at):
    validate(folder, reset=3, crash_at=crash_at)
    validate(folder, reset=3)
    assert steps_in(folder) == [1, 4, 5, 7, 9]
    assert ds.load(folder, at="best").step == 7


def test_a_reset_before_the_loop_counts_from_the_resumed_step(folder):
    validate(folder, 3)
    validate(folder, reset="before", crash_at=6)
    validate(folder)
    assert steps_in(folder) == [1, 3, 4, 5, 7, 9]
    assert ds.load(folder, at="best").step == 7


def test_a_reset_after_the_loop_holds_for_the_next_launch(folder, capsys):
    validate(folder, 3, reset="after")
    validate(folder, 3)
    assert "has not been logged" not in capsys.readouterr().err
    validate(folder)
    assert ds.load(folder, at="best").step == 7


def test_a_reset_needs_a_rule(folder):
    with ds.Run(folder) as run, pytest.raises(ds.ConfigError, match="best="):
        run.reset_best()


def test_the_loop_state_keeps_its_stored_keys_and_those_of_a_later_release(folder):
    train(folder, 2)
    stored = manifest.read(checkpoint(folder, 2))
    keys = "position elapsed limits planned finished stopped conditions settings flags seed row"
    assert list(stored.loop) == keys.split()
    later = dataclasses.replace(stored, loop=stored.loop | {"new": 1})
    assert LoopState.from_manifest(later).to_json() == later.loop
