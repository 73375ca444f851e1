"""Random streams derived from a key, such as a seed and a step, so that no random state needs to be stored."""

import hashlib
import random
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from dalsegno.errors import require_int


def derive_seeds(*key: object) -> tuple[int, ...]:
    """Four unrelated 32-bit seeds. Stored runs continue on these streams, so this function must never change."""
    return struct.unpack("<4I", hashlib.blake2b("/".join(map(str, key)).encode(), digest_size=16).digest())


def reseed(*key: object, devices: bool = True) -> None:
    """Seed `random`, NumPy and torch, each differently. `devices` adds CUDA and MPS."""
    for_python, for_numpy, for_torch, for_device = derive_seeds(*key)
    random.seed(for_python)
    np.random.seed(for_numpy)
    torch.default_generator.manual_seed(for_torch)  # A hundredth of the cost of `torch.manual_seed`.
    if torch.cuda.is_initialized():
        for generator in torch.cuda.default_generators:
            generator.manual_seed(for_device)
    elif devices and torch.cuda.is_available():
        torch.cuda.manual_seed_all(for_device)  # Takes effect when CUDA starts.
    elif devices and torch.backends.mps.is_available():
        torch.mps.manual_seed(for_device)


def seed_everything(seed: int | None) -> None:
    """Seed `random`, NumPy and torch on every device. A `Run` does its own seeding, and needs no such call.

    Args:
        seed: The seed for all three. `None` does nothing.
    """
    if seed is not None:
        seed = require_int(seed, "seed", least=0)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.manual_seed(seed % 2**64)


@contextmanager
def fork_rng(*key: object, generators: Iterable[torch.Generator] = ()) -> Iterator[None]:
    """Run a block on the stream of `key`, then put every stream back, those of `generators` too."""
    own = list(generators)
    cuda = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    states = [(generator, generator.get_state()) for generator in (torch.default_generator, *cuda, *own)]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    mps_state = torch.mps.get_rng_state() if torch.backends.mps.is_available() else None
    reseed(*key)
    for index, generator in enumerate(own):
        generator.manual_seed(derive_seeds(*key, "generator", index)[0])
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for generator, state in states:
            generator.set_state(state)
        if mps_state is not None:
            torch.mps.set_rng_state(mps_state)
