"""Mirrors on a real S3 server, SeaweedFS, which listens on loopback."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, suppress
from unittest import mock

import pytest
from harness import ROOT, assert_same_run, contents, posix_only, python, started, steps_in, train, wait_for

import dalsegno as ds
from dalsegno.mirror import index as indexes
from dalsegno.mirror import ownership
from dalsegno.mirror.storage import Storage

pytestmark = posix_only
JOB = ROOT / "tests/scripts/mirrored.py"
KEY, SECRET = "AKIATESTKEY000000001", "a-secret-for-these-tests"


class Server:
    def __init__(self, folder):
        self.folder, self.process = folder, None
        with ExitStack() as stack:
            sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(8)]
            names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
            self.ports = {name: each.getsockname()[1] for name, each in zip(names, sockets, strict=True)}
        identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def start(self):
        import s3fs

        options = {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": self.folder, "s3.config": self.folder / "s3.json"}
        options |= {"master.telemetry": "false", "master.peers": "none", "s3.port.iceberg": 0, "volume.max": 100}
        options |= {"master.volumeSizeLimitMB": 200, "volume.minFreeSpace": "1MiB", "volume.preStopSeconds": 0}
        flags = [f"-{name}={value}" for name, value in (options | self.ports).items()]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(["weed", "server", "-s3", *flags], stdout=log, stderr=log, cwd=self.folder)
        deadline = time.monotonic() + 120
        while True:
            assert self.process.poll() is None and time.monotonic() < deadline, (self.folder / "log").read_text()[
                -3000:
            ]
            with suppress(Exception):
                socket.create_connection(("127.0.0.1", self.ports["s3.port"])).close()
                client = s3fs.S3FileSystem(skip_instance_cache=True)
                client.makedirs("runs", exist_ok=True)
                client.pipe_file("runs/ready", b"1" * 5000)
                return
            time.sleep(0.2)

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not shutil.which("weed"):
        (pytest.fail if os.environ.get("DALSEGNO_SKIP_NOTHING") else pytest.skip)("needs SeaweedFS's weed on the PATH")
    server = Server(tmp_path_factory.mktemp("s3"))
    settings = {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET, "EC2_METADATA_DISABLED": "true"}
    settings |= {"ENDPOINT_URL": f"http://127.0.0.1:{server.ports['s3.port']}", "DEFAULT_REGION": "us-east-1"}
    others = {name: value for name, value in os.environ.items() if not name.lower().startswith("aws_")}
    ours = {f"AWS_{name}": value for name, value in settings.items()} | dict.fromkeys(
        ("no_proxy", "NO_PROXY"), "127.0.0.1"
    )
    with mock.patch.dict(os.environ, others | ours, clear=True):
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture
def url(server):
    return f"s3://runs/{uuid.uuid4().hex}/我的 run"


def mirrored_steps(url):
    index = indexes.read(Storage(url))
    return sorted(index.checkpoints) if index else []


def log_of(folder):
    return (folder / "log.txt").read_text("utf-8") if (folder / "log.txt").exists() else ""


def test_kills_on_machines_that_vanish_end_with_the_same_bits(url, folder, tmp_path):
    python(JOB, tmp_path / "unbroken", "", 150)
    chance, storage, reached, mid_upload = random.Random(0), Storage(url), 0, 0

    def is_uploading():
        names = storage.list("checkpoints")
        return any(f"{name.rpartition('/')[0]}/manifest.json" not in names for name in names)

    for kill in range(int(os.environ.get("DALSEGNO_TEST_KILLS", "6"))):
        with started(JOB, folder, url, 150, 0.1) as process:
            wait_for(lambda: max(steps_in(folder), default=0) > reached, process)  # noqa: B023
            if kill % 2:
                time.sleep(chance.uniform(0, 1))
            else:
                wait_for(lambda: max(mirrored_steps(url), default=0) > reached, process)  # noqa: B023
                wait_for(is_uploading, process)
        time.sleep(0.3)
        mid_upload += is_uploading()
        shutil.rmtree(folder)
        assert max(mirrored_steps(url)) >= reached
        reached = max(mirrored_steps(url))
    assert f"Restored step {reached}" in python(JOB, folder, url, 150).stderr and mid_upload
    assert_same_run(folder, tmp_path / "unbroken")
    assert mirrored_steps(url) == steps_in(tmp_path / "unbroken") and not is_uploading()
    assert len({name.split("/")[1] for name in storage.list("checkpoints")}) == len(mirrored_steps(url))
    assert ds.load(url, at="best").step == ds.load(tmp_path / "unbroken", at="best").step


def test_training_outlasts_an_outage_and_a_signal_waits_for_the_upload(server, url, folder, tmp_path):
    with started(JOB, folder, url, 100_000, 0.1) as process:
        wait_for(lambda: mirrored_steps(url), process)
        server.stop()
        try:
            wait_for(lambda: "Training continues, and the mirror will catch up" in log_of(folder), process)
            before = steps_in(folder)[-1]
            wait_for(lambda: max(steps_in(folder)) >= before + 10, process)
        finally:
            server.start()
        wait_for(lambda: "has caught up" in log_of(folder), process)
        process.send_signal(signal.SIGTERM)
        assert process.wait(100) == 75
    last = steps_in(folder)[-1]
    assert mirrored_steps(url)[-1] == last
    python(JOB, tmp_path / "unbroken", "", last + 1)
    shutil.rmtree(folder)
    python(JOB, folder, url, last + 1)
    assert ds.history(folder)["loss"] == ds.history(tmp_path / "unbroken")["loss"]


def test_of_two_launches_that_claim_at_once_the_store_admits_one(url):
    storage = Storage(url)
    first = indexes.commit(storage, ownership.new_owner(None), None)
    indexes.commit(storage, ownership.new_owner(None), first)
    with pytest.raises(indexes.MirrorTaken):
        indexes.commit(storage, ownership.new_owner(None), first)


def test_credentials_reach_no_file_and_no_message(url, folder, tmp_path, cli, monkeypatch):
    train(folder, mirror=url)
    assert cli("report", url, "--out", tmp_path / "report.html")[0] == 0
    storage, said = Storage(url), cli("inspect", url, "--json")[1]
    stored = [*contents(tmp_path).values(), *map(storage.read, storage.list("")), said.encode()]
    assert not any(word.encode() in content for content in stored for word in (KEY, SECRET))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    with pytest.raises(ds.CheckpointError, match="cannot be used.*Check the URL, the credentials") as error:
        train(tmp_path / "other", mirror=url)
    assert "a-wrong-secret" not in str(error.value) and KEY not in str(error.value)
