"""Ways to start jobs of several real processes, over gloo on loopback."""

import multiprocessing
import os
import pickle
import socket
import sys
import tempfile
import traceback
from pathlib import Path

import psutil
import torch.distributed as dist

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
FRESH_STORE = "TORCH_DISABLE_SHARE_RDZV_TCP_STORE"
HEAVY = ["torch._dynamo", "torch.distributed.fsdp", "dalsegno.recipes.engine.training", "pytest"]


def on_ranks(size, work, *arguments):
    """Each rank's result of `work(*arguments)`, or its exception. Ranks are forked with the slow imports done."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(HEAVY)
    with tempfile.TemporaryDirectory() as scratch:
        ranks = [context.Process(target=_rank, args=(Path(scratch), n, size, work, arguments)) for n in range(size)]
        try:
            for process in ranks:
                process.start()
            for process in ranks:
                process.join(240)
            return [pickle.loads(Path(scratch, str(n)).read_bytes()) for n in range(size)]
        finally:
            for process in ranks:
                process.kill()


def _rank(scratch, rank, size, work, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK
    dist.init_process_group("gloo", (scratch / "meeting").as_uri(), world_size=size, rank=rank)
    try:
        result = work(*arguments)
    except BaseException as error:
        traceback.print_exc()
        result = error
    (scratch / str(rank)).write_bytes(pickle.dumps(result))


def torchrun(*words, preload=()):
    """PyTorch's own launcher. It forks its workers, so that a restart costs no imports."""
    launcher = f"import {', '.join([*HEAVY, *preload])}, torch.distributed.run as run; run.main()"
    return "-c", launcher, "--start-method=fork", "--run-path", "--local-addr=127.0.0.1", *words


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def rendezvous():
    return "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--rdzv-conf=is_host=1"


def family(agent):
    return [parent := psutil.Process(agent.pid), *parent.children(recursive=True)]
