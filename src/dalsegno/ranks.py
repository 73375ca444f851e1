"""This process's place among the processes of a job, and how they agree."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from dalsegno.errors import Error

T = TypeVar("T")


class Ranks:
    """The default process group as it is now. Without one, this is the only rank."""

    def __init__(self) -> None:
        joined = dist.is_available() and dist.is_initialized()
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
