"""`verify` on a job that torchrun starts."""

import sys

import pytest
from harness import posix_only
from ranks import FRESH_STORE, LOOPBACK, torchrun

pytestmark = posix_only
SCRIPT = """
import sys, torch, torch.distributed as dist, dalsegno as ds

folder, launches, fault = sys.argv[1:]
dist.init_process_group("gloo")
with ds.Run(folder) as run:
    if ds.ops.is_primary():
        with open(launches, "a") as file:
            file.write("x")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    optimizer, own = torch.optim.Adam(model.parameters()), torch.nn.BatchNorm1d(1)
    run.track(model=model, optimizer=optimizer, own=own)
    count = 0
    for batch in run.steps(torch.utils.data.DataLoader(torch.randn(20, 1), 2, shuffle=True), until=3):
        count += fault == "counter" and dist.get_rank() == 1
        own(batch + count)
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
dist.destroy_process_group()
"""


@pytest.fixture
def verify(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
    monkeypatch.setenv(FRESH_STORE, "1")
    (script := tmp_path / "train.py").write_text(SCRIPT)
    launcher = torchrun("--standalone", "--nproc-per-node=2", "--max-restarts=3", script)
    return lambda fault: cli("verify", "--", sys.executable, *launcher, "{run}", tmp_path / "launches", fault)


def test_a_sound_job_passes_and_torchrun_restarts_none_of_the_kills(verify, tmp_path):
    status, text, errors = verify("none")
    assert status == 0 and "Exact: after kills in steps 2, 3" in text, text + errors
    assert (tmp_path / "launches").read_text() == "xxxx"


def test_state_that_only_another_rank_loses_is_found(verify):
    status, text, errors = verify("counter")
    assert status == 1 and "step 2 is the first that differs" in text and "'own'" in text, text + errors
    assert "'model'" not in text
