"""A map-style `DataLoader`, rebuilt so that each batch depends on the seed, epoch and position alone.

The sampler runs here, under seeds of the epoch. Workers get tickets that carry the epoch and position
along with the indices, so neither their number nor their lifetime changes a bit.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils import data

from dalsegno import seeding
from dalsegno.data.batching import BucketSampler
from dalsegno.ranks import Ranks
from dalsegno.run.feeds import Feed, Fetched, Position, announce_epoch
from dalsegno.run.fingerprints import digest
from dalsegno.run.signals import shield_worker

_CHUNK = 256
_STOCK = (
    data.BatchSampler,
    data.RandomSampler,
    data.SequentialSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
    BucketSampler,
)


def can_rebuild(loader: Any) -> bool:
    """Whether `loader` is a map-style DataLoader that iterates as PyTorch's does."""
    kind = type(loader)
    stock = all(getattr(kind, name, None) is getattr(data.DataLoader, name) for name in ("__iter__", "_get_iterator"))
    return stock and not isinstance(loader.dataset, data.IterableDataset)


class _Ticket(NamedTuple):
    epoch: int
    first: int
    indices: list[Any]


class _Fetcher:
    """Stands in for the data set: it takes a ticket and gives a whole batch."""

    def __init__(self, loader: Any, seed: int, rank: int) -> None:
        vars(self).update(
            _dataset=loader.dataset,
            _collate=loader.collate_fn,
            _batched=loader.batch_sampler is not None,
            _worker_init=loader.worker_init_fn,
            _stream=(seed, rank),
            _epoch=None,
        )

    # A `worker_init_fn` reaches the user's data set through this object.
    def __getattr__(self, name: str) -> Any:
        if "_dataset" not in vars(self) or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._dataset, name, value)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, ticket: _Ticket) -> Any:
        if not isinstance(ticket, _Ticket):
            return self._dataset[ticket]
        if self._epoch != ticket.epoch:
            vars(self)["_epoch"] = ticket.epoch
            if data.get_worker_info() is not None:
                announce_epoch(ticket.epoch, self._dataset)
        place = (*self._stream, ticket.epoch)
        if self._batched and getattr(self._dataset, "__getitems__", None):
            seeding.reseed(*place, "items", ticket.first, devices=False)
            items = self._dataset.__getitems__(ticket.indices)
        else:
            items = []
            for position, index in enumerate(ticket.indices, ticket.first):
                seeding.reseed(*place, "item", position, devices=False)
                items.append(self._dataset[index])
        if self._collate is not data.default_collate:  # That one draws nothing.
            seeding.reseed(*place, "collate", ticket.first, devices=False)
        return self._collate(items if self._batched else items[0])

    def _start_worker(self, number: int) -> None:
        shield_worker()
        if self._worker_init is not None:
            self._worker_init(number)


def _as_it_is(batch: Any) -> Any:
    return batch


class _Tickets:
    """The rebuilt loader's sampler. A loader may call `iter` twice before it reads, so this is lazy."""

    current: Iterable[_Ticket] = ()

    def __iter__(self) -> Iterator[_Ticket]:
        for ticket in self.current:  # noqa: UP028 - `yield from` would close `current` along with a spare iterator.
            yield ticket


class RebuiltFeed(Feed):
    """Resumes by skipping indices, without loading them."""

    method = "rebuilt"

    def __init__(self, loader: Any, seed: int, ranks: Ranks, warn: Callable[[str], None]) -> None:
        super().__init__(loader, seed, ranks.rank, warn)
        self._batched = loader.batch_sampler is not None
        self._sampler = loader.batch_sampler if self._batched else loader.sampler
        self._samplers = [self._sampler]
        while (inner := getattr(self._samplers[-1], "sampler", None)) is not None and len(self._samplers) < 8:
            self._samplers.append(inner)
        kinds = {type(sampler) for sampler in self._samplers}
        # PyTorch's samplers and ours know nothing of ranks, so their batches are dealt out. Others shard themselves.
        self.is_dealt = kinds <= set(_STOCK)
        self._hands = ranks.size if self.is_dealt else 1
        self._has_memory = not kinds <= {*_STOCK, data.DistributedSampler, list, tuple, range}
        self._fetcher = _Fetcher(loader, seed, ranks.rank)
        self._tickets = _Tickets()
        self._inner: Any = None
        if loader.num_workers or loader.pin_memory:
            self._inner = data.DataLoader(
                self._fetcher,  # type: ignore[arg-type]
                batch_size=None,
                sampler=self._tickets,
                collate_fn=_as_it_is,
                worker_init_fn=self._fetcher._start_worker,
                generator=torch.Generator().manual_seed(seeding.derive(seed, "workers", ranks.rank)[0]),
                **{name: getattr(loader, name) for name in _COPIED if hasattr(loader, name)},
            )

    def share(self, ranks: Ranks) -> None:
        if not self.is_dealt:
            return
        dataset = self._loader.dataset
        chosen = [getattr(each, "indices", None) for each in self._samplers]
        while isinstance(dataset, data.Subset):
            chosen.append(dataset.indices)
            dataset = dataset.dataset
        lists = [each.tolist() if hasattr(each, "tolist") else list(each) for each in chosen if each is not None]
        held = [dataset, *getattr(dataset, "__dict__", {}).values()]
        if ranks.differ((self.facts(), digest(repr(lists)))):  # The script has divided the data itself.
            self.is_dealt, self._hands = False, 1
        elif ranks.differ(digest([each[:8] for each in held if type(each) in (list, tuple)])):
            self._warn(
                "The ranks' data sets list different items, and the run deals their batches out as if they were one, "
                "so some are never used. Give every rank the whole data set, in one order. If each has a share of its "
                "own, say so with sampler=DistributedSampler(dataset, num_replicas=1, rank=0)."
            )

    def identity(self, batch: Any, indices: list[Any] | None) -> Any:
        knows_of_ranks = any(isinstance(each, data.DistributedSampler) for each in self._samplers)
        return self._rank if knows_of_ranks or not self._has_memory else digest(indices)

    def facts(self) -> dict[str, Any]:
        dataset = self._loader.dataset
        size = getattr(self._sampler, "batch_size", None)
        return {
            "data set length": len(dataset) if hasattr(dataset, "__len__") else None,
            "batch size": size if isinstance(size, int) else None,
        }

    def doubts(self) -> list[str]:
        return []

    def length(self) -> int | None:
        if self._has_memory:  # Its `__len__` may shuffle, and must do so alike at every start.
            with seeding.apart(self._seed, "length"):
                count = super().length()
        else:
            count = super().length()
        return None if count is None else count // self._hands

    def close(self) -> None:
        self._inner = None

    def _restore(self, position: Position) -> None:
        # A sampler that shuffles a list in place, or has a generator of its own, depends on the epochs before.
        if self._has_memory:
            for epoch in range(1, position.epoch + position.ended):
                deque(self._sample(epoch), maxlen=0)

    def _sample(self, epoch: int) -> Iterator[list[Any]]:
        """An epoch's batches of indices. They are drawn in chunks, because a sampler may be endless."""
        generators = [getattr(sampler, "generator", None) for sampler in self._samplers]
        own = [generator for generator in generators if isinstance(generator, torch.Generator)]
        iterator = None
        for chunk in itertools.count():
            with seeding.apart(self._seed, "sampler", epoch, chunk, generators=own):
                if iterator is None:
                    announce_epoch(epoch, *self._samplers, self._loader.dataset)
                    iterator = iter(self._sampler)
                batches = [list(batch) if self._batched else [batch] for batch in itertools.islice(iterator, _CHUNK)]
            yield from batches
            if len(batches) < _CHUNK:
                return

    def _plan(self, start: Position) -> Iterator[tuple[_Ticket, Position]]:
        """This rank's batches after `start`. Counting items keeps the place when the batch size has changed."""
        batches, items = self._sample(start.epoch), 0
        rounds = zip(*[batches] * self._hands, strict=False)  # A last, incomplete round is left out.
        for number, (hands, following) in enumerate(itertools.pairwise(itertools.chain(rounds, [()])), 1):
            first, items = items, items + sum(map(len, hands))
            indices = hands[self._rank % self._hands]
            if items > start.items:
                yield _Ticket(start.epoch, first, indices), Position(start.epoch, number, items, not following, indices)
            elif (number, items) == (start.batches, start.items) and self._strayed(indices, start):
                self._warn(
                    "The sampler's order is not what it was before the restart, so this resume is not exact. Make the "
                    "order depend on set_epoch() or the global random generators alone, and sort lists of files."
                )

    def _strayed(self, indices: list[Any], start: Position) -> bool:
        return self._rank == 0 and start.indices is not None and recorded(indices) != start.indices

    def _epoch(self, start: Position) -> Iterator[Fetched]:
        for_loader, for_us = itertools.tee(self._plan(start))
        self._tickets.current = (ticket for ticket, _ in for_loader)
        batches = None
        for _, position in for_us:
            if batches is None:
                batches = (
                    map(self._fetcher.__getitem__, self._tickets.current) if self._inner is None else iter(self._inner)
                )
            # A worker has one thread, and some operations round differently on several.
            threads = torch.get_num_threads()
            torch.set_num_threads(1)
            try:
                batch = next(batches)
            finally:
                torch.set_num_threads(threads)
            yield Fetched(batch, position)

    def _why_empty(self, epoch: int) -> str:
        facts = ", ".join(f"{name} {value}" for name, value in self.facts().items())
        shared = f", shared by {self._hands} ranks" if self._hands > 1 else ""
        return f"The loader gave no batch in epoch {epoch} ({facts}{shared}). Add data, or lower the batch size."


_COPIED = (
    "num_workers",
    "pin_memory",
    "timeout",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
    "pin_memory_device",
)


def recorded(indices: list[Any] | None) -> list[int] | None:
    """The first few of a batch's indices, if they are numbers, by which a resume checks the sampler's order."""
    try:
        return None if indices is None else [index.__index__() for index in indices[:8]]
    except (AttributeError, TypeError):
        return None
