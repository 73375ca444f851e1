"""OpenMP's spinning beside a process that keeps a core busy: commands stop it, and a user's loop is told."""

import json
import os
import platform
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest

from dalsegno import contention
from dalsegno.journal import verdicts
from dalsegno.journal.series import MetricSeries
from dalsegno.parallel import cpu_count

needs_gnu_openmp = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64") or cpu_count() < 2, reason="needs Linux and two x86 cores"
)

OWN_LOOP = """
import sys, time, torch
import dalsegno as ds
from dalsegno.run import spinning
spinning._MIN_SECONDS, spinning._MIN_LOOP_SHARE = 0.2, 0  # Other tests may leave it little of the machine.
readings, read = [], spinning.SpinningMeter.read
spinning.SpinningMeter.read = lambda self: readings.append(read(self)) or readings[-1]
values = torch.zeros(2**17)
print(flush=True)
with ds.Run(sys.argv[1]) as run:
    for _ in run.steps(until=400):
        if len(readings) >= 2 and all(readings[-2:]):
            run.stop()
            continue
        began = time.perf_counter()
        while time.perf_counter() - began < 0.025:
            values.add_(1)
"""
# The neighbour is imitated, because other tests keep the cores busy and so the calm could not be had.
COMMAND = """
import contextlib, json, os, time
import psutil
from dalsegno import cli, contention
from dalsegno.cli import spinning
spinning._INTERVAL_SECONDS, load, psutil.cpu_count = 0.02, 0, lambda logical: 2
contention.ContentionMeter.read = lambda self, threads: load
with contextlib.suppress(SystemExit):
    cli.main(["--version"])
import torch
from dalsegno.run.spinning import _MIN_SPIN_SECONDS, _measure_spin
torch.manual_seed(0)
values, seen = torch.randn(2**20), []
for load in (0, 1, 0):
    for _ in range(100):
        if (spins := _measure_spin(2) > _MIN_SPIN_SECONDS) != load:
            break
    seen.append([spins, values.sum().item()])
print(json.dumps([seen, os.environ["KMP_BLOCKTIME"]]))
"""


def on_two_cores(stack, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_", "KMP_"))}
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:2])
    try:
        process = subprocess.Popen(
            [sys.executable, *arguments], env=environment | {"OMP_NUM_THREADS": "2"}, stdout=subprocess.PIPE, text=True
        )
    finally:
        os.sched_setaffinity(0, allowed)
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


@needs_gnu_openmp
def test_a_commands_threads_spin_only_while_the_cores_are_its_own():
    with ExitStack() as stack:
        seen, block_time = json.loads(on_two_cores(stack, "-c", COMMAND).communicate()[0].splitlines()[-1])
    assert [spins for spins, _ in seen] == [True, False, True]
    assert len({total for _, total in seen}) == 1
    assert block_time == "0"


@pytest.mark.parametrize(
    ("chosen", "block_time", "watches"),
    [
        ({"OMP_WAIT_POLICY": "ACTIVE"}, None, False),
        ({"GOMP_SPINCOUNT": "5"}, "0", False),
        ({"KMP_BLOCKTIME": "7"}, "7", sys.platform == "linux"),
    ],
)
def test_what_the_user_has_chosen_stays(monkeypatch, chosen, block_time, watches):
    from dalsegno.cli import spinning

    started, environment = [], dict(chosen)
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", environment)
        patch.delitem(sys.modules, "torch", raising=False)
        patch.setattr("threading.Thread.start", lambda thread: started.append(thread))
        spinning.limit_spinning()
    assert (environment.get("KMP_BLOCKTIME"), bool(started)) == (block_time, watches)


@needs_gnu_openmp
def test_a_loop_beside_a_busy_process_is_given_the_remedy(folder, cli):
    with ExitStack() as stack:
        loop = on_two_cores(stack, "-c", OWN_LOOP, folder)
        loop.stdout.readline()
        on_two_cores(stack, "-S", "-c", "while True: pass")
        assert loop.wait() == 0
    assert "OMP_WAIT_POLICY=PASSIVE" in cli("inspect", folder)[1]


@pytest.mark.parametrize(
    ("threads", "others", "process", "loop", "spin", "expected"),
    [
        pytest.param(2, 1.0, 1.0, 0.5, 0.005, 1.0, id="suffers"),
        pytest.param(2, 0.1, 1.9, 1.0, 0.005, None, id="idle"),
        pytest.param(2, 1.0, 1.0, 0.5, 0.0001, None, id="passive"),
        pytest.param(1, 1.0, 1.0, 0.5, 0.005, None, id="one thread"),
        pytest.param(2, 1.0, 1.0, 0.9, 0.005, None, id="small operations"),
        pytest.param(2, 1.9, 0.1, 0.05, 0.005, None, id="waits for data"),
    ],
)
def test_only_a_loop_that_suffers_logs_contention(monkeypatch, threads, others, process, loop, spin, expected):
    from dalsegno.run import spinning

    monkeypatch.setattr(spinning, "_read_clocks", iter([(0, 0, 0), (1, process, loop)]).__next__)
    monkeypatch.setattr(spinning, "_measure_spin", lambda threads: spin)
    monkeypatch.setattr(spinning, "_uses_gpu", lambda: False)
    monkeypatch.setattr("torch.get_num_threads", lambda: threads)
    monkeypatch.setattr(contention.ContentionMeter, "read", lambda self, threads: others)
    assert spinning.SpinningMeter().read() == expected


@pytest.mark.parametrize(("threads", "idle", "expected"), [(8, 0.5, 1.0), (7, 0.5, 0.0), (4, 0.5, 0.0), (8, 0, 0.0)])
def test_spare_cores_are_not_contended_and_nor_are_those_of_a_system_that_reports_nothing(
    monkeypatch, threads, idle, expected
):
    readings = [dict.fromkeys(range(8), idle), dict.fromkeys(range(8), 2 * idle)]
    with monkeypatch.context() as patch:
        patch.setattr(contention, "_read_seconds_not_busy", iter(readings).__next__)
        patch.setattr(contention, "time", type("Clocks", (), {}))
        contention.time.perf_counter, contention.time.process_time = iter([0, 1]).__next__, iter([0, 3]).__next__
        assert contention.ContentionMeter().read(threads) == expected


@pytest.mark.parametrize(
    ("steps", "warns"), [([80, 90, 100], True), ([100], False), ([10, 20, 100], False), ([70, 80, 90], False)]
)
def test_the_verdict_needs_contention_that_lasts_until_now(steps, warns):
    series = {
        "perf/step_seconds": MetricSeries().extend(np.arange(10.0, 101, 10), np.ones(10)),
        "perf/contended_cores": MetricSeries().extend(np.array(steps, float), np.ones(len(steps))),
    }
    assert ("cores-contended" in [each.kind for each in verdicts.diagnose(series, None)]) == warns
