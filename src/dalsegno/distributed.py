"""This process's rank in a distributed job, and the collective operations that the library uses."""

import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from dalsegno.errors import Error

T = TypeVar("T")

TIMEOUT = timedelta(hours=6)  # One rank may validate alone for long. One that dies is noticed at once.
SHARED_STORE = "TORCHELASTIC_USE_AGENT_STORE"
_LONG_WAIT_SECONDS = 120


def get_rank() -> int:
    """Return this process's rank, from 0. It is right under `torchrun` even before the process group exists."""
    return dist.get_rank() if _is_initialized() else int(os.environ.get("RANK", 0))


def get_world_size() -> int:
    """Return the number of processes. It is right under `torchrun` even before the process group exists."""
    return dist.get_world_size() if _is_initialized() else int(os.environ.get("WORLD_SIZE", 1))


def is_primary() -> bool:
    """Return whether this process is rank 0, or the only process."""
    return get_rank() == 0


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """Sum `tensor` over all ranks in place, and return it. Every rank must call it."""
    if _is_initialized():
        dist.all_reduce(tensor)
    return tensor


def broadcast(tensor: Tensor) -> Tensor:
    """Give `tensor` the primary's values in place, and return it. Every rank must call it."""
    if _is_initialized():
        dist.broadcast(tensor, 0)
    return tensor


def may_hang_on_restart() -> bool:
    """Whether torchrun will restart this job on a store that still has the addresses of its dead processes."""
    return os.environ.get(SHARED_STORE) == "True" and os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0") != "0"


def _is_initialized() -> bool:
    return dist.is_available() and dist.is_initialized()


class RankLost(Error):
    """The error for a rank that can no longer be reached."""


class RankGroup:
    """A gloo group of the default process group's ranks. Without a default group, this is the only rank.

    Every rank must create it, and make the same calls in the same order, from one thread.
    """

    def __init__(self) -> None:
        initialized = _is_initialized()
        self.rank: int = dist.get_rank() if initialized else 0
        self.size: int = dist.get_world_size() if initialized else 1
        self.primary = self.rank == 0
        # A CPU group of our own never waits for a device, and never interleaves with the user's collectives.
        self._group: Any = self._new_group() if self.size > 1 else None

    def _new_group(self) -> Any:
        notice = threading.Timer(_LONG_WAIT_SECONDS, self._report_long_wait, [". Create the Run on every rank"])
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

    def _report_long_wait(self, remark: str) -> None:
        print(f"Rank {self.rank} has waited {_LONG_WAIT_SECONDS} s for the others{remark}.", file=sys.stderr)

    def run_on_primary(self, work: Callable[[], T]) -> T:
        """Run `work` on the primary alone. Every rank gets its result, or its `Error`."""
        if self.size == 1:
            return work()
        box: list[Any] = [_try_call(work) if self.primary else None]
        with self._detect_lost_rank():
            dist.broadcast_object_list(box, 0, self._group)
        return cast(T, box[0].unwrap())

    def each(self, work: Callable[[], T]) -> list[T]:
        """Run `work` on every rank. The primary gets all results, and every rank the lowest rank's `Error`."""
        if self.size == 1:
            return [work()]
        results = self.gather_object(_try_call(work))
        self.run_on_primary(lambda: len([result.unwrap() for result in results]))
        return [result.unwrap() for result in results]

    def any_differ(self, value: Any) -> bool:
        """Whether any two ranks have unequal values."""
        values = self.gather_object(value)
        return self.run_on_primary(lambda: values.count(value) < self.size)

    def gather_object(self, value: T) -> list[T]:
        """On the primary, every rank's value. The others get nothing."""
        if self.size == 1:
            return [value]
        values: Any = [None] * self.size if self.primary else None
        with self._detect_lost_rank():
            dist.gather_object(value, values, 0, self._group)
        return values or []

    def any(self, *flags: bool, waiting: str = "") -> tuple[bool, ...]:
        """For each flag, whether any rank has it set. Signals get through, and a long wait is reported."""
        if self.size == 1:
            return flags
        votes = torch.tensor(flags, dtype=torch.int32, device="cpu")
        with self._detect_lost_rank():
            work = dist.all_reduce(votes, group=self._group, async_op=True)
            for seconds in itertools.count(1):
                with suppress(RuntimeError):
                    work.wait(timedelta(seconds=1))
                if work.is_completed():
                    break
                if seconds == _LONG_WAIT_SECONDS:
                    self._report_long_wait(waiting)
            work.wait()
        return tuple(map(bool, votes.tolist()))

    def close(self) -> None:
        """Destroy the group, so that a rank which still waits for this one fails at once."""
        group, self._group = self._group, None
        if group is None:
            return
        # Freeing the backend joins its threads, which may need the GIL to free their last tensors. In torch 2.6 only
        # the backend's own wrapper releases the GIL for that, so it has to outlive the group's.
        backend = group._get_backend(torch.device("cpu"))
        if _is_initialized():
            with suppress(ValueError):  # The script has destroyed all groups, and started anew.
                dist.destroy_process_group(group)
        del group
        del backend

    @contextmanager
    def _detect_lost_rank(self) -> Iterator[None]:
        if self._group is None or not _is_initialized():
            raise RankLost("The process group has been destroyed. Do that after the run is closed.")
        try:
            yield
        except RuntimeError as error:
            raise RankLost(
                f"Rank {self.rank} has lost contact with another rank, which has failed, been killed or left the loop "
                "early; its own output tells why. The run can be resumed from its last checkpoint."
            ) from error


class _CallResult(NamedTuple):
    """What a function returned, or the `Error` that it raised, in a form that can be sent to another rank."""

    value: Any
    error: Error | None

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


def _try_call(work: Callable[[], Any]) -> _CallResult:
    try:
        return _CallResult(work(), None)
    except RankLost:
        raise
    except Error as error:
        return _CallResult(None, error)
