"""Joining the other processes that `torchrun` has started."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import torch
import torch.distributed as dist

from dalsegno import distributed
from dalsegno.errors import ConfigError, format_list
from dalsegno.recipes.engine import devices


@contextmanager
def join_job(device_name: str) -> Iterator[tuple[torch.device, distributed.RankGroup]]:
    """This process's device, and its place in the job. Each process of a machine takes the GPU of its local rank."""
    starting = distributed.get_world_size() > 1 and not dist.is_initialized()
    device = _device_of_rank(device_name) if starting else devices.choose_device(device_name)
    if starting:
        _init_process_group("nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo")
    with closing(distributed.RankGroup()) as ranks:
        yield device, ranks
    if starting:  # Not after an error: NCCL would wait for ranks that have gone.
        dist.destroy_process_group()


def _init_process_group(backend: str) -> None:
    """torchrun's store outlives a restart, with dead processes' addresses in it, so each attempt has its own prefix."""
    from torch.distributed.rendezvous import rendezvous

    if missing := [name for name in ("RANK", "MASTER_ADDR", "MASTER_PORT") if name not in os.environ]:
        raise ConfigError(
            f"WORLD_SIZE is set, but not {format_list(missing)}. Start the job with torchrun, or unset it."
        )
    store, rank, size = next(rendezvous("env://"))
    prefixed = dist.PrefixStore(_agree_on_prefix(store, rank, size), store)  # type: ignore[attr-defined]
    dist.init_process_group(backend, store=prefixed, rank=rank, world_size=size, timeout=distributed.TIMEOUT)
    os.environ.pop(distributed.SHARED_STORE, None)


def _agree_on_prefix(store: Any, rank: int, size: int) -> str:
    """A new prefix that all ranks agree on. torchrun's count of restarts differs between machines.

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
    return devices.choose_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
