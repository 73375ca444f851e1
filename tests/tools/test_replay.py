"""`replay` and `skip`, on a user's own script and on a recipe."""

import json
import math
import shutil
import sys
from contextlib import suppress

import numpy as np
import pytest
import soundfile
from harness import ROOT, assert_same_run, contents, rows, steps_in, train
from hypothesis import given
from hypothesis import strategies as st
from scripts import planted

import dalsegno as ds
from dalsegno.distributed import RankGroup
from dalsegno.run.replay.blame import assign_blame, spike_height
from dalsegno.run.replay.messages import GRADIENT_NORM, ItemReport
from dalsegno.tools.skip import parse_steps

SCRIPT = ROOT / "tests/scripts/planted.py"
SILENT, LOUD = 49 * 4 + 1, 29 * 4 + 3  # In steps 50 and 30.


@pytest.fixture
def data(tmp_path):
    (folder := tmp_path / "录音 1").mkdir()
    for index, wave in enumerate(np.random.default_rng(0).normal(0, 0.1, (240, 600))):
        soundfile.write(folder / f"{index:03d}.wav", wave * {SILENT: 0, LOUD: 40}.get(index, 1), 8000, "FLOAT")
    return folder


def train_until_it_fails(data, folder, style="plain"):
    with pytest.raises((ds.CheckpointError, AssertionError), match=r"not finite|broken"):
        planted.main(data, folder, style)
    (data / "sink").unlink()


def test_planted_clips_are_named_and_skipping_finishes_the_run(data, folder, tmp_path, cli):
    train_until_it_fails(data, folder)
    before, command = contents(folder), ["--", sys.executable, SCRIPT, data, folder]

    status, text, errors = cli("replay", folder, "--step", 50, *command)
    assert status == 0 and "steps 41 to 50 from the checkpoint of step 40" in errors, errors
    assert "matches the log to the bit, in all values of 10 steps" in text
    assert "The first output with NaN is that of model.0 (Normalize). Its input is finite." in text
    assert text.count("Responsible") == 1 and f"Responsible: {data / '197.wav'} (item 2, index 197)" in text
    heard = sorted((tmp_path / f"{folder.name}-replay-50").glob("*.wav"))
    assert [path.name for path in heard] == ["01-196.wav", "02-197.wav", "03-198.wav", "04-199.wav"]
    assert [soundfile.read(path)[0].any() for path in heard] == [True, False, True, True]

    result = json.loads(cli("replay", folder, "--step", 30, "--json", "--out", tmp_path / "spike", *command)[1])
    (found,), losses = result["ranks"], ds.history(folder)["loss"]
    assert (result["start"], result["compared"], result["mismatch"]) == (20, 10, None)
    assert (found["blame"]["symptom"], found["blame"]["culprits"]) == ("spike", [3])
    assert found["items"][3]["clip"] == str(data / "119.wav") and found["non_finite"] == []
    assert found["values"]["loss"] == losses[30] > 10 * found["blame"]["without"]
    assert result["recent"]["loss"] == [losses[step] for step in range(10, 30)]
    assert max(found["gradients"], key=found["gradients"].get).endswith(".weight")

    assert contents(folder) == before
    assert not (data / "sink").exists() and not (data / "after the loop").exists()

    assert "resumes after step 40" in cli("skip", folder, 50)[1]
    planted.main(data, folder)
    history = ds.history(folder)
    assert list(history["loss"]) == [*range(1, 50), *range(51, 61)] and history["skipped_batch"] == {50: 1}
    assert all(map(math.isfinite, history["loss"].values())) and steps_in(folder)[-1] == 60
    assert "skips step 50" in cli("inspect", folder)[1]

    assert "skips step 30, 50, and resumes after step 20" in cli("skip", folder, 30)[1]
    planted.main(data, folder)
    assert len(rest := ds.history(folder)["loss"]) == 58 and max(rest.values()) < losses[30] / 10


def test_a_script_that_raises_on_the_loss_and_has_its_folder_built_in(data, folder, cli):
    train_until_it_fails(data, folder, "assert")
    before = contents(folder)
    script = f"import runpy; runpy.run_path({str(SCRIPT)!r})['main']({str(data)!r}, {str(folder)!r}, 'assert')"
    status, text, errors = cli("replay", folder, "--step", 50, "--", sys.executable, "-c", script)
    assert status == 0, errors
    assert "AssertionError: the loss is broken" in text and f"Responsible: {data / '197.wav'}" in text
    assert contents(folder) == before


def test_a_batch_of_any_loader_is_split_into_rows_and_changed_data_is_noticed(data, folder, cli):
    train_until_it_fails(data, folder, "list")
    soundfile.write(data / "170.wav", np.sin(np.arange(600)), 8000)
    wrapper = f"import os, subprocess, sys; subprocess.run(sys.argv[1:]); os.mkdir({str(data / 'uploaded')!r})"
    script = [sys.executable, "-c", wrapper, sys.executable, SCRIPT, data, "{run}", "list"]
    command = ["--sample-rate", 8000, "--", *script]
    status, text, errors = cli("replay", folder, "--step", 50, *command)
    assert status == 0 and not (data / "uploaded").exists(), errors
    assert "does not match the log: at step 43, 'loss'" in text and "Responsible: item 3\n  Listen:" in text


def test_a_recipe_needs_no_command_and_validates_at_a_skipped_step(folder, tmp_path, cli):
    assert (
        cli("train", "vocoder", "--preset", "tiny", "--out", folder, "steps=4", "batch_size=2", "accumulate=2")[0] == 0
    )
    before = contents(folder)
    status, text, errors = cli("replay", folder, "--step", 4, "--out", tmp_path / "audio")
    assert status == 0, errors
    assert "matches the log to the bit, in all values of 4 steps" in text and "Step 4 is not unusual" in text
    assert text.count(str(folder / "corpus")) == len(list(tmp_path.glob("audio/*.wav"))) == 4
    assert contents(folder) == before
    assert cli("skip", folder, 4)[0] == cli("resume", folder)[0] == 0
    history = ds.history(folder)
    assert list(history["loss/mel"]) == [1, 2, 3] and 4 in history["val/mel"]


@pytest.mark.parametrize(("words", "start"), [(["6", "9-10"], 4), (["2"], 0)])
def test_skipping_goes_back_loses_nothing_and_resumes_exactly(folder, tmp_path, cli, words, start):
    batches, skipped = train(tmp_path / "original"), parse_steps(words)
    for run in (folder, tmp_path / "unbroken"):
        shutil.copytree(tmp_path / "original", run)
        status, text, errors = cli("skip", run, *words)
        assert status == 0 and "later checkpoints are now in" in text, errors
    (archive,) = (folder / "earlier").iterdir()
    assert_same_run(archive, tmp_path / "original")
    assert steps_in(folder) + steps_in(archive) == [4, 8, 12]

    trained = train(tmp_path / "unbroken")
    assert list(trained) == [step for step in range(start + 1, 13) if step not in skipped]
    assert all(batch.equal(batches[step]) for step, batch in trained.items())
    for crash in (7, 11, None):
        train(folder, crash_at=crash, save_every=3)
    assert_same_run(folder, tmp_path / "unbroken")
    assert [start["inexact"] for start in rows(folder, "starts.jsonl") if start.get("inexact")] == []

    assert "skips no step" in cli("skip", folder, "--undo", *words)[1]
    train(folder)
    assert_same_run(folder, tmp_path / "original")


def test_mistakes_get_a_message_and_change_nothing(folder, tmp_path, cli):
    train(folder)
    before = contents(folder)
    elsewhere = f"import dalsegno; dalsegno.Run({str(tmp_path / 'other')!r})"
    for words, message in [
        (["replay", tmp_path, "--step", 1], "not a run's folder"),
        (["replay", folder, "--step", 0], "at least 1"),
        (["replay", folder, "--step", 99], "only come to step 12"),
        (["replay", folder, "--step", 5], "add the command that trains it"),
        (["replay", folder, "--step", 5, "--out", folder / "x", "--", "python"], "inside the run"),
        (["replay", folder, "--step", 5, "--", sys.executable, "-c", "exit('oops')"], "oops"),
        (["replay", folder, "--step", 5, "--", sys.executable, "-c", elsewhere], "the one to replay is"),
        (["skip", folder], "Name the steps"),
        (["skip", folder, "5,6"], "not a step"),
        (["skip", folder, "1-999999"], "At most"),
        (["skip", folder, "--undo", 5], "does not skip step 5"),
        (["skip", tmp_path / "other", 5], "not a run's folder"),
    ]:
        status, text, errors = cli(*words)
        assert (status, text) == (1, "") and message in errors, errors
    assert contents(folder) == before and list(tmp_path.iterdir()) == [folder]
    with ds.Run(folder):
        assert "in use by" in cli("skip", folder, 5)[2]


@given(st.text("0123456789,- x", max_size=7), st.integers(1, 10**9), st.integers(0, 20))
def test_steps_are_read_as_messages_print_them(junk, first, more):
    assert parse_steps([f"{first:,}-{first + more}"]) == set(range(first, first + more + 1))
    with suppress(ds.ConfigError):
        assert min(parse_steps([junk])) >= 1


def test_a_spike_may_follow_a_higher_one_but_a_value_that_is_often_as_high_is_none():
    usual = [1.0, 1.1, 0.9] * 5
    assert spike_height(3, [*usual, 4]) == pytest.approx(20)
    assert spike_height(3, [*usual, *[3.1] * 5]) == spike_height(1.2, usual) == spike_height(3, [0] * 20) == 0


def mean(values):
    return sum(values) / len(values)


@pytest.mark.parametrize(
    ("items", "loss_of", "expected"),
    [
        ([1, 1.1, 0.9, 1], mean, (None, "unknown", [])),
        ([1, 40, 0.9, 1, 50, 1], mean, ("spike", "items", [1, 4])),
        ([math.nan, math.inf, 0.9, 1], mean, ("not finite", "items", [0, 1])),
        ([1, 1, 9, 1], lambda items: 1 + max(items) - min(items), ("spike", "items", [2])),
        ([9, 8, 10, 12], mean, ("spike", "weights", [])),
        ([math.nan] * 3, mean, ("not finite", "weights", [])),
    ],
    ids=["nothing", "two spikes", "two broken", "only beside others", "all high", "all broken"],
)
def test_blame_goes_to_what_causes_the_loss(items, loss_of, expected):
    def trial(positions):
        yield
        return {"loss": loss_of([items[position] for position in positions]), GRADIENT_NORM: 1}

    values, recent = {"loss": loss_of(items), GRADIENT_NORM: 1}, {"loss": [0.9, 1.0, 1.1, 0.95, 1.05]}
    search = assign_blame(values, recent, [ItemReport() for _ in items], trial, RankGroup())
    with pytest.raises(StopIteration) as end:
        while True:
            next(search)
    blame = end.value.value
    assert (blame.symptom, blame.cause, blame.culprits) == expected
