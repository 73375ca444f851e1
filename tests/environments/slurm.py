"""The job scripts of docs/scaling.md, under a real Slurm with two nodes. `make test-slurm` runs this.

It needs network, mount and process namespaces of its own, so that the daemons see only loopback and end with the tests.
"""

import os
import re
import signal
import subprocess
import time

import psutil
import pytest
import torch
from harness import ROOT, resume_checks, rows, steps_in

import dalsegno as ds

ONE_NODE, SEVERAL_NODES = re.findall(
    r"```sh\n(#!/bin/bash\n#SBATCH.*?)```", (ROOT / "docs/scaling.md").read_text(), re.S
)
CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock,cred_expire=20
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SchedulerParameters=sched_interval=2
SlurmdParameters=config_overrides
NodeName=first NodeAddr=127.0.0.1 Port=6821 CPUs=1
NodeName=second NodeAddr=127.0.0.2 Port=6822 CPUs=1
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def call(*words):
    return subprocess.run(list(map(str, words)), check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    assert os.getpid() == 1, "Run this with make test-slurm."
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
    os.environ |= {"SLURM_CONF": str(folder / "slurm.conf"), "GLOO_SOCKET_IFNAME": "lo"}
    (folder / "hosts").write_text("127.0.0.1 localhost first\n127.0.0.2 second\n")
    call("mount", "--bind", folder / "hosts", "/etc/hosts")
    call("hostname", "localhost")
    call("ip", "link", "set", "lo", "up")
    call("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # AI_ADDRCONFIG does not count 127.0.0.1.
    call("mungekey", "--create", "--keyfile", folder / "munge.key")
    places = {"key-file": "key", "socket": "sock", "pid-file": "pid", "log-file": "log", "seed-file": "seed"}
    call("munged", "--force", *(f"--{flag}={folder}/munge.{suffix}" for flag, suffix in places.items()))
    call("slurmctld")
    for node in ("first", "second"):
        call("unshare", "--uts", "sh", "-c", f"hostname {node} && slurmd")


class Job:
    """One of the manual's scripts with the `tiny` preset, on the CPU."""

    def __init__(self, script, folder, overrides, changes=()):
        self.run, self.log = folder / "run", folder / "output.txt"
        for index in range(4):
            ds.audio.save(folder / f"data/{index}.wav", torch.arange(16000).mul(0.05 + index / 99).sin() / 4, 16000)
        small = {
            "--preset base": f"--preset tiny {overrides}",
            "/data/speech": folder / "data",
            "/scratch/runs/v1": self.run,
        }
        for old, new in (small | dict(changes)).items():
            assert old in script
            script = script.replace(old, str(new))
        (folder / "job.sh").write_text(script)
        self.id = call("sbatch", "--parsable", f"--output={self.log}", f"--chdir={folder}", folder / "job.sh")

    def field(self, name):
        return re.search(rf"\b{name}=(\S+)", call("scontrol", "show", "job", self.id))[1]

    def has_ended(self):
        return self.field("JobState") in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")

    def wait_for(self, condition):
        deadline = time.monotonic() + 900
        while not condition():
            assert time.monotonic() < deadline and (not self.has_ended() or condition()), self.log.read_text()
            time.sleep(0.5)

    def launches(self):
        return rows(self.run, "starts.jsonl") if (self.run / "starts.jsonl").exists() else []

    def cancel(self):
        call("scancel", self.id)
        self.wait_for(self.has_ended)


def on_two_nodes(folder, overrides, limit):
    changes = {"--nodes=4": "--nodes=2", " --gpus-per-node=8": "", "--nproc-per-node 8": "--nproc-per-node 1"}
    return Job(SEVERAL_NODES, folder, overrides, changes | {"limit=28200": f"limit={limit}"})


def test_one_node_saves_on_the_signal_and_is_requeued_but_not_after_scancel(tmp_path):
    job = Job(ONE_NODE, tmp_path, "steps=100000 save_every=2")
    job.wait_for(lambda: steps_in(job.run))
    call("scontrol", "update", f"JobId={job.id}", "TimeLimit=6")  # So that the signal is due within a minute.
    job.wait_for(lambda: job.field("JobState") == "PENDING")
    call("scontrol", "update", f"JobId={job.id}", "TimeLimit=8:00:00")
    saved = steps_in(job.run)[-1]
    assert "SIGUSR1" in job.launches()[0]["outcome"] and rows(job.run)[-1]["step"] == saved
    job.wait_for(lambda: steps_in(job.run)[-1] > saved)
    job.cancel()
    assert (job.field("JobState"), job.field("Restarts"), len(job.launches())) == ("CANCELLED", "1", 2)


def test_two_nodes_save_at_the_time_limit_and_are_requeued(tmp_path):
    job = on_two_nodes(tmp_path, "steps=100000", limit=2)
    job.wait_for(lambda: job.field("Restarts") == "1")
    (first,), saved = job.launches(), steps_in(job.run)[-1]
    assert first["processes"] == 2 and "time limit" in first["outcome"] and rows(job.run)[-1]["step"] == saved
    job.wait_for(lambda: steps_in(job.run)[-1] > saved)
    job.cancel()


def test_two_nodes_start_again_when_a_rank_dies_and_end_when_training_does(tmp_path):
    job = on_two_nodes(tmp_path, "steps=12 save_every=2", limit=28200)
    job.wait_for(lambda: steps_in(job.run))
    ranks = [each for each in psutil.process_iter(["cmdline"]) if (each.info["cmdline"] or [])[1:3] == ["-u", "-m"]]
    ranks[-1].send_signal(signal.SIGKILL)
    job.wait_for(job.has_ended)
    assert (job.field("JobState"), job.field("Restarts"), len(job.launches())) == ("COMPLETED", "0", 2)
    assert steps_in(job.run)[-1] == 12 and resume_checks(job.run) <= {"matched"}
