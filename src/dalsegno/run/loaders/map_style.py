"""A map-style `DataLoader`, rebuilt so that each batch depends on the seed, epoch and position alone.

The sampler runs here, under seeds of the epoch. Workers get requests that carry the epoch and position
along with the indices, so neither their number nor their lifetime changes a bit.
"""

import copy
import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils import data

from dalsegno import seeding
from dalsegno.checkpoint import serialization
from dalsegno.data.batching import BucketSampler
from dalsegno.data.shards import ShardSampler
from dalsegno.distributed import RankGroup
from dalsegno.errors import CheckpointError
from dalsegno.run.loaders.base import PositionedBatch, ResumableLoader, set_epoch
from dalsegno.run.loaders.fetcher import BatchFetcher, BatchRequest
from dalsegno.run.loaders.position import DataPosition, leading_indices
from dalsegno.run.signals import shield_worker
from dalsegno.state.fingerprints import digest

_CHUNK = 256
_COPIED_OPTIONS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
    "pin_memory_device",
)
_STOCK_SAMPLERS = (
    data.BatchSampler,
    data.RandomSampler,
    data.SequentialSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
    BucketSampler,
    ShardSampler,
)


def can_rebuild(loader: Any) -> bool:
    """Whether `loader` is a map-style DataLoader that iterates as PyTorch's does."""
    loader_type = type(loader)
    iterates_as_stock = all(
        getattr(loader_type, name, None) is getattr(data.DataLoader, name) for name in ("__iter__", "_get_iterator")
    )
    return iterates_as_stock and not isinstance(loader.dataset, data.IterableDataset)


def _init_worker(worker_init_fn: Callable[[int], None] | None, worker_id: int) -> None:
    shield_worker()
    torch._C._set_graph_executor_optimize(False)  # As in the run's own process, which a spawned worker does not copy.
    if worker_init_fn is not None:
        worker_init_fn(worker_id)


def _identity(batch: Any) -> Any:
    return batch


def _storable_state(sampler: Any) -> Any:
    """A copy of a sampler's state, or `None` if no checkpoint could hold it. A resume then runs through all epochs."""
    try:
        state = sampler.state_dict()
        serialization.encode(state, "sampler")
    except (CheckpointError, NotImplementedError):
        return None
    return copy.deepcopy(state)


class _RequestSampler:
    """The rebuilt loader's sampler. A loader may call `iter` twice before it reads, so this is lazy."""

    current: Iterable[BatchRequest] = ()

    def __iter__(self) -> Iterator[BatchRequest]:
        for request in self.current:  # noqa: UP028 - `yield from` would close `current` along with a spare iterator.
            yield request


class MapStyleLoader(ResumableLoader):
    """A resumable wrapper for a map-style `DataLoader`. It resumes by skipping indices, without loading them.

    Attributes:
        given_requests: Those of the latest batches, by which a replay loads their items again.
    """

    method = "rebuilt"

    def __init__(self, loader: Any, seed: int, ranks: RankGroup, warn: Callable[[str], None]) -> None:
        super().__init__(loader, seed, ranks, warn)
        self._batched = loader.batch_sampler is not None
        self._sampler = loader.batch_sampler if self._batched else loader.sampler
        self._samplers = [self._sampler]
        while (inner := getattr(self._samplers[-1], "sampler", None)) is not None and len(self._samplers) < 8:
            self._samplers.append(inner)
        sampler_types = {type(sampler) for sampler in self._samplers}
        # PyTorch's samplers and ours know nothing of ranks, so the run shards them. Others shard themselves.
        self.sharded_by_run = sampler_types <= set(_STOCK_SAMPLERS)
        self._num_shards = ranks.size if self.sharded_by_run else 1
        self._sampler_has_state = not sampler_types <= {*_STOCK_SAMPLERS, data.DistributedSampler, list, tuple, range}
        self._stateful_sampler = next((each for each in self._samplers if hasattr(each, "load_state_dict")), None)
        self._stored_state: Any = None  # That sampler's, as it was when the epoch to resume in began.
        self._can_skip = [type(each) for each in self._samplers] == [data.BatchSampler, ShardSampler]
        self._fetcher = BatchFetcher(loader, seed, ranks.rank)
        self._requests = _RequestSampler()
        self._sought: Iterator[tuple[BatchRequest, DataPosition]] | None = None  # The rest of the epoch of `seek`.
        self._found_last_batch = False
        self.dataset, self.given_requests = loader.dataset, deque[BatchRequest](maxlen=0)
        self._rebuilt: Any = None
        if loader.num_workers or loader.pin_memory:
            self._rebuilt = data.DataLoader(
                self._fetcher,  # type: ignore[arg-type]
                batch_size=None,
                sampler=self._requests,
                collate_fn=_identity,
                worker_init_fn=functools.partial(_init_worker, loader.worker_init_fn),
                generator=torch.Generator().manual_seed(seeding.derive_seeds(seed, "workers", ranks.rank)[0]),
                **{name: getattr(loader, name) for name in _COPIED_OPTIONS if hasattr(loader, name)},
            )

    def agree_on_sharding(self) -> None:
        if not self.sharded_by_run:
            return
        dataset = self._loader.dataset
        index_lists = [getattr(each, "indices", None) for each in self._samplers]
        while isinstance(dataset, data.Subset):
            index_lists.append(dataset.indices)
            dataset = dataset.dataset
        lists = [each.tolist() if hasattr(each, "tolist") else list(each) for each in index_lists if each is not None]
        attributes = [dataset, *getattr(dataset, "__dict__", {}).values()]
        if self._ranks.any_differ(
            (self.resume_conditions(), digest(repr(lists)))
        ):  # The script has divided the data itself.
            self.sharded_by_run, self._num_shards = False, 1
        elif self._ranks.any_differ(digest([each[:8] for each in attributes if type(each) in (list, tuple)])):
            self._warn(
                "The ranks' data sets list different items, and the run shards their batches as if they were one, "
                "so some are never used. Give every rank the whole data set, in one order. If each has a share of its "
                "own, say so with sampler=DistributedSampler(dataset, num_replicas=1, rank=0)."
            )

    def batch_fingerprint(self, batch: Any, indices: list[Any] | None) -> Any:
        is_distributed = any(isinstance(each, data.DistributedSampler) for each in self._samplers)
        return self._rank if is_distributed or not self._sampler_has_state else digest(indices)

    def resume_conditions(self) -> dict[str, Any]:
        dataset = self._loader.dataset
        size = getattr(self._sampler, "batch_size", None)
        return {
            "data set length": len(dataset) if hasattr(dataset, "__len__") else None,
            "batch size": size if isinstance(size, int) else None,
        }

    def batches_per_epoch(self) -> int | None:
        if self._sampler_has_state:  # Its `__len__` may shuffle, and must do so alike at every launch.
            with seeding.fork_rng(self._seed, "length"):
                count = super().batches_per_epoch()
        else:
            count = super().batches_per_epoch()
        return None if count is None else count // self._num_shards

    def keep_requests(self, count: int) -> None:
        """Keep that many in `given_requests`, which is otherwise empty."""
        self.given_requests = deque(maxlen=count)

    def load_items(self, request: BatchRequest) -> Any:
        """Load a batch's items in this process."""
        return self._fetcher._load_request(request)

    def collate_items(self, request: BatchRequest, items: Any) -> Any:
        """Make a batch of any items, as that of `request` is made."""
        return self._fetcher._collate_request(request, items)

    def close(self) -> None:
        self._rebuilt = None

    def seek(self, position: DataPosition) -> bool:
        sampler = self._stateful_sampler
        if sampler is not None and self.state is not None and position.epoch > 1:
            initial_state, self._stored_state = _storable_state(sampler), self.state
            if self._seek_in_epoch(position):
                return True
            if initial_state is not None:  # Its state does not stand for the beginning of an epoch.
                sampler.load_state_dict(initial_state)
        # A sampler that shuffles a list in place, or has a generator of its own, depends on the epochs before.
        if self._sampler_has_state:
            for epoch in range(1, position.epoch):
                deque(self._sample_epoch(epoch), maxlen=0)
        return self._seek_in_epoch(position) or self._rank != 0 or position.indices is None

    def _seek_in_epoch(self, position: DataPosition) -> bool:
        """Returns whether the batch before `position` is the stored one."""
        self._found_last_batch = False
        requests = self._plan_requests(position)
        if position.ended:
            deque(requests, maxlen=0)
        else:
            self._sought = itertools.chain(list(itertools.islice(requests, 1)), requests)
        return self._found_last_batch

    def _iterate_sampler(self, epoch: int, skipped: int) -> Iterator[Any]:
        set_epoch(epoch, *self._samplers, self._loader.dataset)
        if skipped:
            size, rest = self._sampler.batch_size, self._samplers[1]._iterate_from(skipped)
            return iter(data.BatchSampler(rest, size, self._sampler.drop_last))
        if self._stateful_sampler is not None:
            if self._stored_state is not None:
                self._stateful_sampler.load_state_dict(copy.deepcopy(self._stored_state))
            self.state, self._stored_state = self._stored_state or _storable_state(self._stateful_sampler), None
        batches: Iterator[Any] = iter(self._sampler)
        return batches

    def _sample_epoch(self, epoch: int, skipped: int = 0) -> Iterator[list[Any]]:
        """An epoch's batches of indices, after `skipped` items. They are drawn in chunks: a sampler may be endless."""
        generators = [getattr(sampler, "generator", None) for sampler in self._samplers]
        own = [generator for generator in generators if isinstance(generator, torch.Generator)]
        iterator = None
        for chunk in itertools.count():
            with seeding.fork_rng(self._seed, "sampler", epoch, chunk, generators=own):
                if iterator is None:
                    iterator = self._iterate_sampler(epoch, skipped)
                batches = [list(batch) if self._batched else [batch] for batch in itertools.islice(iterator, _CHUNK)]
            yield from batches
            if len(batches) < _CHUNK:
                return

    def _plan_requests(self, start: DataPosition) -> Iterator[tuple[BatchRequest, DataPosition]]:
        """This rank's batches after `start`. Counting items keeps the position when the batch size has changed."""
        round_size = self._sampler.batch_size * self._num_shards if self._can_skip else 0
        skipped_rounds = max(start.items // round_size - 1, 0) if round_size else 0  # The last one is checked.
        items = skipped_rounds * round_size
        batches = self._sample_epoch(start.epoch, items)
        rounds = zip(*[batches] * self._num_shards, strict=False)  # As drop_last does, across ranks.
        pairs = itertools.pairwise(itertools.chain(rounds, [()]))
        for number, (shards, next_shards) in enumerate(pairs, skipped_rounds + 1):
            first_item, items = items, items + sum(map(len, shards))
            indices = shards[self._rank % self._num_shards]
            if items > start.items:
                yield (
                    BatchRequest(start.epoch, first_item, indices),
                    DataPosition(start.epoch, number, items, ended=not next_shards, indices=indices),
                )
            elif (number, items) == (start.batches, start.items):
                self._found_last_batch = self._rank != 0 or leading_indices(indices) == start.indices

    def _iterate_epoch(self, start: DataPosition) -> Iterator[PositionedBatch]:
        requests, self._sought = self._sought or self._plan_requests(start), None
        for_loader, for_positions = itertools.tee(requests)
        self._requests.current = (request for request, _ in for_loader)
        batches = None
        for request, position in for_positions:
            if batches is None:
                batches = self._load_requests()
            # A worker has one thread, and some operations round differently on several.
            threads = torch.get_num_threads()
            torch.set_num_threads(1)
            try:
                batch = next(batches)
            finally:
                torch.set_num_threads(threads)
            self.given_requests.append(request)
            yield PositionedBatch(batch, position)

    def _load_requests(self) -> Iterator[Any]:
        if self._rebuilt is None:
            return map(self._fetcher.__getitem__, self._requests.current)
        batches: Iterator[Any] = iter(self._rebuilt)
        return batches

    def _explain_empty_epoch(self, epoch: int) -> str:
        conditions = ", ".join(f"{name} {value}" for name, value in self.resume_conditions().items())
        shared = f", shared by {self._num_shards} ranks" if self._num_shards > 1 else ""
        return f"The loader gave no batch in epoch {epoch} ({conditions}{shared}). Add data, or lower the batch size."
