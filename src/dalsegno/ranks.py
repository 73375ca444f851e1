"""This process's place among the processes of a job, and how they agree."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from dalsegno.errors import Error

T = TypeVar("T")


def get_rank() -> int:
    """This process's rank. Before the process group exists, it is the one that `torchrun` gave."""
    return dist.get_rank() if _joined() else int(os.environ.get("RANK", 0))


def get_world_size() -> int:
    """The number of processes, likewise."""
    return dist.get_world_size() if _joined() else int(os.environ.get("WORLD_SIZE", 1))


def is_primary() -> bool:
    """Whether this is rank 0, or the only process."""
    return get_rank() == 0


def summed(tensor: Tensor) -> Tensor:
    """`tensor`, made the sum over all ranks in place. Every rank must call it."""
    if _joined():
        dist.all_reduce(tensor)
    return tensor


def from_primary(tensor: Tensor) -> Tensor:
    """`tensor`, given the primary's values in place. Every rank must call it."""
    if _joined():
        dist.broadcast(tensor, 0)
    return tensor


def _joined() -> bool:
    return dist.is_available() and dist.is_initialized()


class Ranks:
    """The default process group as it is now. Without one, this is the only rank."""

    def __init__(self) -> None:
        joined = _joined()
        self.rank: int = dist.get_rank() if joined else 0
        self.size: int = dist.get_world_size() if joined else 1
        self.primary = self.rank == 0
        # A CPU group of our own never waits for a device, and never interleaves with the user's collectives.
        self._group: Any = dist.new_group(backend="gloo") if self.size > 1 else None

    def on_primary(self, work: Callable[[], T]) -> T:
        """Run `work` on the primary alone. Every rank gets its result, or its error."""
        if self.size == 1:
            return work()
        box: list[Any] = [None, None]
        if self.primary:
            try:
                box[0] = work()
            except Error as error:
                box[1] = error
        dist.broadcast_object_list(box, 0, self._group)
        if box[1] is not None:
            raise box[1]
        result: T = box[0]
        return result

    def any(self, *flags: bool) -> tuple[bool, ...]:
        """For each flag, whether any rank has it set."""
        if self.size == 1:
            return flags
        votes = torch.tensor(flags, dtype=torch.int32, device="cpu")
        dist.all_reduce(votes, group=self._group)
        return tuple(map(bool, votes.tolist()))
