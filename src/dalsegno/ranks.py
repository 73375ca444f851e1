"""This process's place among the processes of a job, and how they agree."""

import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from dalsegno.errors import Error

T = TypeVar("T")

TIMEOUT = timedelta(hours=6)  # One rank may validate alone for long. One that dies is noticed at once.
SHARED_STORE = "TORCHELASTIC_USE_AGENT_STORE"
_PATIENCE_SECONDS = 120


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


def may_hang_on_restart() -> bool:
    """Whether torchrun will restart this job on a store that still has the addresses of its dead processes."""
    return os.environ.get(SHARED_STORE) == "True" and os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0") != "0"


def _joined() -> bool:
    return dist.is_available() and dist.is_initialized()


class Lost(Error):
    """Another rank has gone."""


class Ranks:
    """The processes of the default group as it is now. Without one, this is the only rank.

    Every rank must create it, and make the same calls in the same order, from one thread.
    """

    def __init__(self) -> None:
        joined = _joined()
        self.rank: int = dist.get_rank() if joined else 0
        self.size: int = dist.get_world_size() if joined else 1
        self.primary = self.rank == 0
        # A CPU group of our own never waits for a device, and never interleaves with the user's collectives.
        self._group: Any = self._connected() if self.size > 1 else None

    def _connected(self) -> Any:
        notice = threading.Timer(_PATIENCE_SECONDS, self._tell_of_waiting, [". Create the Run on every rank"])
        notice.daemon = True
        notice.start()
        try:
            return dist.new_group(backend="gloo", timeout=TIMEOUT)
        except RuntimeError as error:
            raise Error(
                f"Rank {self.rank} cannot reach the others over gloo: {str(error)[:300]}\nOn several machines, set "
                "GLOO_SOCKET_IFNAME to the network interface that joins them."
            ) from error
        finally:
            notice.cancel()

    def _tell_of_waiting(self, remark: str) -> None:
        print(f"Rank {self.rank} has waited {_PATIENCE_SECONDS} s for the others{remark}.", file=sys.stderr)

    def on_primary(self, work: Callable[[], T]) -> T:
        """Run `work` on the primary alone. Every rank gets its result, or its `Error`."""
        if self.size == 1:
            return work()
        box: list[Any] = [_outcome(work) if self.primary else None]
        with self._talking():
            dist.broadcast_object_list(box, 0, self._group)
        return cast(T, _result(box[0]))

    def each(self, work: Callable[[], T]) -> list[T]:
        """Run `work` on every rank. The primary gets all results, and every rank the lowest rank's `Error`."""
        if self.size == 1:
            return [work()]
        outcomes = self.gathered(_outcome(work))
        self.on_primary(lambda: len([_result(outcome) for outcome in outcomes]))
        return [_result(outcome) for outcome in outcomes]

    def differ(self, value: Any) -> bool:
        """Whether any two ranks have unequal values."""
        values = self.gathered(value)
        return self.on_primary(lambda: values.count(value) < self.size)

    def gathered(self, value: T) -> list[T]:
        """On the primary, every rank's value. The others get nothing."""
        if self.size == 1:
            return [value]
        values: Any = [None] * self.size if self.primary else None
        with self._talking():
            dist.gather_object(value, values, 0, self._group)
        return values or []

    def any(self, *flags: bool, waiting: str = "") -> tuple[bool, ...]:
        """For each flag, whether any rank has it set. Signals get through, and a long wait is told of."""
        if self.size == 1:
            return flags
        votes = torch.tensor(flags, dtype=torch.int32, device="cpu")
        with self._talking():
            work = dist.all_reduce(votes, group=self._group, async_op=True)
            for seconds in itertools.count(1):
                with suppress(RuntimeError):
                    work.wait(timedelta(seconds=1))
                if work.is_completed():
                    break
                if seconds == _PATIENCE_SECONDS:
                    self._tell_of_waiting(waiting)
            work.wait()
        return tuple(map(bool, votes.tolist()))

    def close(self) -> None:
        """Hang up, so that a rank which still waits for this one fails at once."""
        group, self._group = self._group, None
        if group is not None and _joined():
            with suppress(ValueError):  # The script has destroyed all groups, and started anew.
                dist.destroy_process_group(group)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        if self._group is None or not _joined():
            raise Lost("The process group has been destroyed. Do that after the run is closed.")
        try:
            yield
        except RuntimeError as error:
            raise Lost(
                f"Rank {self.rank} has lost contact with another rank, which has failed, been killed or left the loop "
                "early; its own output tells why. The same command goes on from the last checkpoint."
            ) from error


def _outcome(work: Callable[[], Any]) -> tuple[Any, Error | None]:
    try:
        return work(), None
    except Lost:
        raise
    except Error as error:
        return None, error


def _result(outcome: tuple[Any, Error | None]) -> Any:
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]
