"""A small training loop, and ways to kill and compare runs."""

import base64
import gzip
import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset

import dalsegno as ds
from dalsegno.journal import launch_log

ROOT = Path(__file__).resolve().parents[1]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, fork, links, flock or file names")


class Crash(Exception):
    pass


class Noisy(Dataset):
    def __init__(self, size=22):
        self.size, self.loaded = size, []

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.loaded.append(index)
        return torch.tensor([index / 10, random.random(), np.random.rand(), torch.rand(()).item()], dtype=torch.float32)


def noisy_loader(**options):
    return DataLoader(Noisy(), **{"batch_size": 4, "shuffle": True} | options)


def train(
    folder,
    until=12,
    *,
    loader=noisy_loader,
    crash_at=None,
    each=None,
    after=None,
    lr=0.01,
    steps=None,
    config=None,
    **options,
):
    """Returns the batches of this launch. `each(run, model)` is called at the end of every step's body."""
    batches = {}
    with suppress(Crash), ds.Run(folder, config, **{"save_every": 4} | options) as run:
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1))
        optimizer = torch.optim.Adam(model.parameters(), lr)
        run.track(model=model, optimizer=optimizer)
        for batch in run.steps(loader(), until=until, **steps or {}):
            batches[run.step] = batch
            loss = model(torch.cat(batch) if isinstance(batch, list) else batch).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log({"loss": loss})
            if each:
                each(run, model)
            if run.step == crash_at:
                raise Crash
        if after:
            after(run)
    return batches


def steps_in(folder):
    return sorted(int(path.name[5:]) for path in (folder / "checkpoints").glob("step-*"))


def checkpoint(folder, step):
    return folder / "checkpoints" / f"step-{step:08d}"


def bits(folder):
    """The last checkpoint's step, and the bytes of its files."""
    last = checkpoint(folder, steps_in(folder)[-1])
    return last.name, {path.name: path.read_bytes() for path in last.glob("*.safetensors")}


def rows(folder, name="metrics.jsonl"):
    def refuse(word):
        raise AssertionError(f"{word} is not strict JSON")

    return [json.loads(line, parse_constant=refuse) for line in (folder / name).read_bytes().splitlines()]


def report_data(page):
    """All that a report's script is given, as JSON text."""
    packed = page.read_text("utf-8").split('type="application/gzip">')[1].partition("<")[0]
    return gzip.decompress(base64.b64decode(packed)).decode()


def resume_checks(folder):
    """The outcomes of the checks that a run's resumes have made of themselves."""
    return {row["resume_check"]["outcome"] for row in launch_log.read(folder) if "resume_check" in row}


def assert_same_run(folder, reference):
    skips = any(row.get(launch_log.SKIPPED) for row in launch_log.read(folder))
    assert resume_checks(folder) <= ({"matched", "differed as expected"} if skips else {"matched"})
    assert bits(folder) == bits(reference)
    timeless = [
        [{k: v for k, v in row.items() if k != "time" and not k.startswith("perf/")} for row in rows(f)]
        for f in (folder, reference)
    ]
    assert timeless[0] == timeless[1]
    steps = [row["step"] for row in rows(folder) if row["step"]]
    assert steps == list(range(1, steps[-1] + 1))


def flip_byte(path, at=-1):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def contents(folder):
    return {
        path.relative_to(folder): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != ".lock"
    }


def python(*words, status=0, **options):
    result = subprocess.run(
        [sys.executable, *map(str, words)], capture_output=True, encoding="utf-8", timeout=300, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


@contextmanager
def started(*words):
    """A Python process in a group of its own, all of which is killed at the end."""
    process = subprocess.Popen(
        [sys.executable, *map(str, words)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        start_new_session=True,
    )
    try:
        yield process
    finally:
        process.kill()
        with suppress(OSError, AttributeError):
            os.killpg(process.pid, signal.SIGKILL)
        process.stdout.close()
        process.wait()


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def kill_at_random(command, folder, kills, *, seed, within):
    """Each launch is killed up to `within` seconds after it has saved something new. Returns the steps then saved."""
    rng, reached = random.Random(seed), [0]
    for number in range(kills):
        with started(*command(number)) as process:
            wait_for(lambda: max(steps_in(folder), default=0) > reached[-1], process)
            time.sleep(rng.uniform(0, within))
            assert process.poll() is None, "it finished before the kill"
            process.kill()
            process.wait()
        reached.append(steps_in(folder)[-1])
    return reached[1:]
