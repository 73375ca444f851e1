"""The loop contract, in one process."""

import logging
import random
import signal
import time

import numpy as np
import pytest
import torch
from harness import Crash, assert_same_run, bits, noisy_loader, rows, steps_in, train

import dalsegno as ds


def draws():
    return random.random(), np.random.rand(), torch.rand(()).item()


def test_steps_epochs_and_the_last_step(folder):
    with ds.Run(folder) as run:
        assert (run.step, run.resumed, run.indices) == (0, False, None)
        seen = [
            (run.step, run.epoch, run.epoch_ended, run.last, run.every(3), run.indices)
            for _ in run.steps(noisy_loader(batch_size=20, shuffle=False), epochs=2)
        ]
    first, rest = list(range(20)), [20, 21]
    assert seen == [
        (1, 1, False, False, False, first),
        (2, 1, True, False, False, rest),
        (3, 2, False, False, True, first),
        (4, 2, True, True, False, rest),
    ]
    assert steps_in(folder) == [4]
    assert [row["step"] for row in rows(folder)] == [1, 2, 3, 4]


def test_without_a_loader_it_counts_on(folder):
    for until, expected in [(3, [1, 2, 3]), (3, []), (2, []), (5.0, [4, 5])]:
        with ds.Run(folder) as run:
            assert list(run.steps(until=until)) == expected


def test_accumulation_ends_with_its_epoch(folder, tmp_path):
    options = {"steps": {"accumulate": 4}, "save_every": 1, "until": 5}
    batches = train(tmp_path / "unbroken", **options)
    assert [len(group) for group in batches.values()] == [4, 2, 4, 2, 4]
    for crash_at in (2, 3, None):
        train(folder, crash_at=crash_at, **options)
    assert_same_run(folder, tmp_path / "unbroken")


def test_extending_a_run_equals_planning_it_longer(folder, tmp_path):
    train(tmp_path / "unbroken", 15)
    assert [list(train(folder, until)) for until in (5, 6, 6)] == [[1, 2, 3, 4, 5], [6], []]
    train(folder, 15)
    assert_same_run(folder, tmp_path / "unbroken")


def test_code_around_the_loop_runs_again_and_duplicates_nothing(folder):
    def script(before):
        with ds.Run(folder) as run:
            state = {"total": 0, "built": draws()}
            run.track(state=state)
            run.log({"before": before})
            run.save(pin="start")
            for _ in run.steps(until=3):
                state["total"] += sum(draws())
                run.log({"inside": 1})
            run.log({"after": draws()[0], "sound": ds.Audio(torch.zeros(9), 8000)})
            run.save(pin="final")
            return state, draws(), run.last

    assert script(1) == script(2)
    history = ds.history(folder)
    assert (history["before"], list(history["after"]), list(history["inside"])) == ({0: 1}, [3], [1, 2, 3])
    assert [row["step"] for row in rows(folder)] == [0, 1, 2, 3]
    assert (ds.load(folder, "start").step, ds.load(folder, "final").metrics["after"]) == (0, history["after"][3])


def test_save_after_the_loop_stores_the_state_as_it_is_then(folder):
    with ds.Run(folder) as run:
        run.track(state=(state := {"x": 1}))
        list(run.steps(until=2))
        state["x"] = 2
        run.save()
        assert ds.load(folder)["state"] == {"x": 2}
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["step-00000002"]


def test_the_seed_decides_all_three_generators(tmp_path):
    def stream(name, seed):
        with ds.Run(tmp_path / name, seed=seed) as run:
            return [draws(), *(draws() for _ in run.steps(until=2)), draws()]

    first = stream("a", 1)
    assert first == stream("b", 1)
    assert len({value for values in first + stream("c", 2) for value in values}) == 24


def test_a_stopped_run_is_finished_until_its_limit_is_raised(folder):
    def stop_at_6(run, _):
        if run.step == 6:
            run.stop()

    assert max(train(folder, 10, each=stop_at_6)) == steps_in(folder)[-1] == 6
    assert train(folder, 10) == train(folder, 9) == train(folder, 10, steps={"epochs": 9}) == {}
    assert list(train(folder, 11)) == [7, 8, 9, 10, 11]


def test_break_saves_nothing_and_says_so(folder):
    with pytest.warns(UserWarning, match=r"2 steps were not saved.*run.stop\(\)"), ds.Run(folder, save_every=3) as run:
        for step in run.steps():
            if step == 5:
                break
        with pytest.raises(ds.CheckpointError, match="left halfway"):
            run.save()
    assert steps_in(folder) == [3]


def test_an_exception_saves_nothing_and_frees_everything(folder):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    with pytest.raises(Crash), ds.Run(folder, deterministic=True) as run:
        assert torch.are_deterministic_algorithms_enabled()
        for _ in run.steps():
            run.save()
            raise Crash
    assert steps_in(folder) == []
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    assert not torch.are_deterministic_algorithms_enabled()
    assert list(train(folder, 2)) == [1, 2]


def test_it_works_without_with(folder):
    run = ds.Run(folder)
    list(run.steps(until=2))
    with pytest.raises(ds.CheckpointError, match=r"this process.*close\(\)"):
        ds.Run(folder)
    run.close()
    run.close()
    with pytest.raises(ds.Error, match="closed"):
        run.log({"a": 1})
    assert ds.load(folder).step == 2


def test_misuse_is_refused_with_the_remedy(folder):
    with ds.Run(folder) as run:
        for call, message in [
            (lambda: run.steps(100), "until="),
            (lambda: run.steps(epochs=2), "need a loader"),
            (lambda: run.steps(until=1.5), "whole number"),
            (lambda: run.every(0), "whole number"),
            (lambda: run.save(pin="best"), "label"),
            (lambda: run.track(count=3), "a dict"),
            (lambda: run.track(g={}, G={}), "tracked already"),
        ]:
            with pytest.raises(ds.Error, match=message):
                call()
        for _ in run.steps(until=1):
            with pytest.raises(ds.ConfigError, match="run.evaluating"):
                run.steps(until=2)
            with pytest.raises(ds.ConfigError, match="before the loop"):
                run.track(late={})
    with pytest.raises(ds.ConfigError, match="10min"):
        ds.Run(folder, save_every="often")


def test_evaluating_puts_everything_back(folder):
    with ds.Run(folder) as run:
        model = torch.nn.Sequential(
            torch.nn.utils.parametrizations.spectral_norm(torch.nn.Linear(9, 9)), torch.nn.Dropout()
        )
        model[1].eval()
        run.track(model=model)
        streams = []
        for _ in run.steps(until=2):
            before = torch.get_rng_state(), random.getstate(), [buffer.clone() for buffer in model.buffers()]
            with run.evaluating():
                streams.append(draws())
                assert not model(torch.ones(9)).requires_grad
            assert torch.equal(before[0], torch.get_rng_state()) and before[1] == random.getstate()
            assert all(map(torch.equal, before[2], model.buffers()))
            assert (model.training, model[0].training, model[1].training) == (True, True, False)
    assert streams[0] == streams[1]


def test_validating_and_saving_change_no_bit(folder, tmp_path):
    def validate(run, model):
        with run.evaluating():
            run.log({"val": model(next(iter(noisy_loader()))).mean(), "a": ds.Audio(torch.randn(99), 8000)})

    train(tmp_path / "plain", save_every=None)
    train(folder, each=validate, save_every=1)
    assert bits(folder) == bits(tmp_path / "plain")


def test_elapsed_adds_up_and_saves_come_by_time(folder):
    for until in (3, 6):
        with ds.Run(folder, save_every="0.05s", keep=ds.Keep(last=None)) as run:
            for _ in run.steps(until=until):
                time.sleep(0.06)
    assert run.elapsed >= 0.36
    assert steps_in(folder) == [1, 2, 3, 4, 5, 6]


def test_tracked_names_must_match_unless_allowed(folder):
    def script(names, **options):
        with ds.Run(folder, **options) as run:
            for name in names:
                run.track(**{name: {"x": 1}})
            list(run.steps(until=run.step + 1))

    script("ab")
    with pytest.raises(ds.CheckpointError, match=r"has no 'c'.*allow_changes=\['track.c'\]"):
        script("abc")
    with pytest.raises(ds.CheckpointError, match=r"also holds 'b'.*allow_changes=\['track.b'\]"):
        script("a")
    script("ac", allow_changes=["track.b", "track.c"])
    assert list(ds.load(folder)) == ["a", "c"]


def test_a_model_of_another_shape_is_named(folder):
    train(folder)
    with pytest.raises(ds.CheckpointError, match="'model' does not fit"), ds.Run(folder) as run:
        run.track(model=torch.nn.Linear(2, 2))


def test_info_prints_and_files(folder, capsys):
    root_handlers = list(logging.root.handlers)
    with ds.Run(folder) as run:
        run.info({"n": 1234567, "ok": True, "说话人": "[bold]x"})
    text = "n: 1,234,567\nok: True\n说话人: [bold]x\n"
    assert capsys.readouterr() == ("", text)
    assert (folder / "log.txt").read_text("utf-8").endswith(text)
    assert logging.root.handlers == root_handlers


def test_a_signal_is_not_lost_to_a_loop_that_was_left_with_its_iterator_alive(folder):
    with (
        pytest.warns(UserWarning, match="although run.save"),
        pytest.raises(SystemExit, match="75"),
        ds.Run(folder) as run,
    ):
        steps = run.steps()
        next(steps)
        run.save()
        signal.raise_signal(signal.SIGTERM)


def test_closing_in_a_finally_block_records_the_exception(folder):
    with pytest.raises(Crash):
        run = ds.Run(folder)
        try:
            for _ in run.steps():
                raise Crash
        finally:
            run.close()
    assert rows(folder, "starts.jsonl")[0]["outcome"].startswith("failed: Crash")
