"""Joining the other processes that `torchrun` has started."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import torch
import torch.distributed as dist

from dalsegno import ranks
from dalsegno.errors import ConfigError, listing
from dalsegno.recipes import devices


@contextmanager
def joined(device_name: str) -> Iterator[tuple[torch.device, ranks.Ranks]]:
    """This process's device, and its place in the job. Each process of a machine takes the GPU of its local rank."""
    starting = ranks.get_world_size() > 1 and not dist.is_initialized()
    device = _device_of_rank(device_name) if starting else devices.choose(device_name)
    if starting:
        _start_group("nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo")
    with closing(ranks.Ranks()) as team:
        yield device, team
    if starting:  # Not after an error: NCCL would wait for ranks that have gone.
        dist.destroy_process_group()


def _start_group(backend: str) -> None:
    """torchrun's store outlives a restart, with dead processes' addresses in it, so each attempt gets a corner."""
    from torch._C._distributed_c10d import PrefixStore
    from torch.distributed.rendezvous import rendezvous

    if missing := [name for name in ("RANK", "MASTER_ADDR", "MASTER_PORT") if name not in os.environ]:
        raise ConfigError(f"WORLD_SIZE is set, but not {listing(missing)}. Start the job with torchrun, or unset it.")
    store, rank, size = next(rendezvous("env://"))
    corner = PrefixStore(_attempt(store, rank, size), store)
    dist.init_process_group(backend, store=corner, rank=rank, world_size=size, timeout=ranks.TIMEOUT)
    os.environ.pop(ranks.SHARED_STORE, None)


def _attempt(store: Any, rank: int, size: int) -> str:
    """A new name that all ranks agree on. torchrun's count of restarts differs between machines.

    Each rank leaves a new address, and the primary answers whichever it finds there until it hears back.
    """
    own = uuid.uuid4().hex
    if rank:
        store.set(f"dalsegno/address/{rank}", own)
        name = str(store.get(f"dalsegno/answer/{own}").decode())
        store.set(f"dalsegno/{name}/{rank}", "")
        return name
    for other in range(1, size):
        while not store.check([f"dalsegno/{own}/{other}"]):
            store.set(f"dalsegno/answer/{store.get(f'dalsegno/address/{other}').decode()}", own)
            time.sleep(0.01)
    return own


def _device_of_rank(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if name not in ("auto", "cuda"):
        raise ConfigError(
            f"device={name} would put all of torchrun's processes on one device. Use device=cuda or device=cpu, "
            "and choose GPUs with CUDA_VISIBLE_DEVICES."
        )
    return devices.choose(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
