"""Real processes, real kills, real signals."""

import json
import os
import shutil
import signal
import time

import pytest
from harness import (
    ROOT,
    assert_same_run,
    checkpoint,
    kill_at_random,
    posix_only,
    python,
    rows,
    started,
    steps_in,
    train,
    wait_for,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dalsegno as ds

GAN, SLOW = ROOT / "examples/gan.py", ROOT / "tests/scripts/slow.py"


def test_a_gan_loop_survives_kills_and_changing_workers(folder, tmp_path, preloaded):
    assert "lowest held-out error" in python(GAN, tmp_path / "unbroken").stdout
    errors = list(ds.history(tmp_path / "unbroken")["val/error"].values())
    assert errors[-1] < 0.8 * errors[0]
    reached = kill_at_random(lambda n: [GAN, folder, f"workers={(2, 0, 1, 3)[n]}"], folder, 4, seed=0, within=0.15)
    assert f"after step {reached[-1]}" in python(GAN, folder, "workers=2").stderr
    assert_same_run(folder, tmp_path / "unbroken")
    events = EventAccumulator(str(folder / "tensorboard"), dict.fromkeys(("scalars", "images", "audio"), 0)).Reload()
    assert [event.step for event in events.Scalars("loss/generator")] == list(range(1, 161))
    for found in (events.Audio("val/sample"), events.Images("val/spectrogram")):
        assert [event.step for event in found] == [*range(25, 160, 25), 160]
    shutil.rmtree(checkpoint(folder, 160))  # Where the kills fell is chance; now some steps are surely repeated.
    assert "match those from before the interruption" in python(GAN, folder).stderr
    assert "nothing to train" in python(GAN, folder).stderr
    assert_same_run(folder, tmp_path / "unbroken")


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1", "SIGINT"])
def test_a_signal_to_the_whole_group_finishes_the_step_saves_and_exits_75(folder, tmp_path, name, preloaded):
    with started(SLOW, folder, tmp_path) as process:
        wait_for((tmp_path / "waiting").exists, process)
        for _ in range(1 if name == "SIGINT" else 2):
            os.killpg(process.pid, getattr(signal, name))
            time.sleep(0.2)
        (tmp_path / "go").touch()
        output = process.communicate(timeout=60)[0]
    assert process.returncode == 75, output
    assert "Saved step 3" in output and "after the loop" not in output and "Traceback" not in output
    assert min(train(folder)) == 4
    train(tmp_path / "unbroken")
    assert_same_run(folder, tmp_path / "unbroken")


@posix_only
def test_a_second_ctrl_c_exits_at_once(folder, tmp_path):
    with started(SLOW, folder, tmp_path) as process:
        wait_for(lambda: (tmp_path / "waiting").exists() and steps_in(folder), process)
        for _ in range(2):
            time.sleep(0.2)
            os.killpg(process.pid, signal.SIGINT)
        process.wait(timeout=4)
    # Python exits with 1 if a module is imported at exit, as torch imports tabulate where that is installed.
    assert process.returncode in (-signal.SIGINT, 1)
    assert min(train(folder)) == 3


@posix_only
def test_a_signal_frees_the_run_and_reaches_the_scripts_own_handler(folder):
    saved_by_then = []

    def own(*_):
        saved_by_then.append(steps_in(folder))

    previous, on_interrupt = signal.signal(signal.SIGUSR1, own), signal.getsignal(signal.SIGINT)
    try:
        run = ds.Run(folder)  # As in a notebook: no `with`, and the process lives on.
        with pytest.raises(SystemExit, match="75"):
            for step in run.steps():
                if step == 2:
                    signal.raise_signal(signal.SIGUSR1)
        assert saved_by_then == [[2]]
        assert (signal.getsignal(signal.SIGUSR1), signal.getsignal(signal.SIGINT)) == (own, on_interrupt)
        with pytest.raises(SystemExit, match="75"), ds.Run(folder):
            signal.raise_signal(signal.SIGUSR1)  # Outside the loop there is nothing to finish.
    finally:
        signal.signal(signal.SIGUSR1, previous)


@posix_only
def test_a_second_job_is_refused_and_a_killed_one_frees_the_lock(folder, tmp_path, cli, preloaded):
    with started(SLOW, folder, tmp_path) as process:
        wait_for(lambda: (tmp_path / "waiting").exists() and steps_in(folder), process)
        for restart in (False, True):
            with pytest.raises(ds.CheckpointError, match=f"in use by process {process.pid} on .*slow.py"):
                ds.Run(folder, restart=restart)
        assert json.loads(cli("inspect", folder, "--json")[1])["state"] == "running"
        process.kill()  # Its loader workers live on for some seconds.
        process.wait()
        assert json.loads(cli("inspect", folder, "--json")[1])["state"] == "killed"
        assert min(train(folder)) == 3


def test_a_live_run_can_always_be_read(folder, cli, tmp_path, preloaded):
    script = """if True:
        import sys, torch, dalsegno as ds
        with ds.Run(sys.argv[1], save_every=1, keep=ds.Keep(last=1), best=ds.highest("x")) as run:
            run.track(a=(a := {"x": torch.zeros(50_000)}), b=a)
            for step in run.steps():
                a["x"] += 1
                run.log({"x": step})
    """
    with started("-c", script, folder) as process:
        wait_for(lambda: steps_in(folder), process)
        seen, deadline = set(), time.monotonic() + 60
        while len(seen) < 60 and time.monotonic() < deadline:
            for at in ("latest", "best"):
                loaded = ds.load(folder, at)
                assert loaded["a"]["x"][-1] == loaded["b"]["x"][0] == loaded.step
                assert ds.history(folder)["x"][loaded.step] == loaded.step
                seen.add(loaded.step)
            assert {entry["health"] for entry in json.loads(cli("inspect", folder, "--json")[1])["checkpoints"]} == {
                "ok"
            }
        assert cli("fork", folder, "--out", tmp_path / "fork")[0] == 0
    assert len(seen) >= 60


def test_a_script_that_never_closes_its_run_loses_nothing(folder):
    python(
        "-c",
        "import sys, dalsegno\nrun = dalsegno.Run(sys.argv[1])\nlist(run.steps(until=2))\nrun.log({'x': 1})",
        folder,
    )
    assert ds.history(folder)["x"] == {2: 1}
    assert rows(folder, "starts.jsonl")[0]["outcome"] == "finished"
