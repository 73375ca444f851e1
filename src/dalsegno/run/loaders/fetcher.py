"""Loading one batch of a map-style data set, each item under a seed of its own."""

from typing import Any, NamedTuple

from torch.utils import data

from dalsegno import seeding
from dalsegno.run.loaders.base import set_epoch


class BatchRequest(NamedTuple):
    """What a worker needs to load one batch. `first_item` is its first item's position in the epoch."""

    epoch: int
    first_item: int
    indices: list[Any]


class BatchFetcher:
    """A proxy for the data set that takes a `BatchRequest`, seeds each item, and gives a collated batch."""

    def __init__(self, loader: Any, seed: int, rank: int) -> None:
        vars(self).update(
            _dataset=loader.dataset,
            _collate=loader.collate_fn,
            _batched=loader.batch_sampler is not None,
            _seed_key=(seed, rank),
            _epoch=None,
        )

    # A `worker_init_fn` reaches the user's data set through this object, so no name here is public.
    def __getattr__(self, name: str) -> Any:
        if "_dataset" not in vars(self) or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._dataset, name, value)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, request: BatchRequest) -> Any:
        if not isinstance(request, BatchRequest):
            return self._dataset[request]
        return self._collate_request(request, self._load_request(request))

    def _load_request(self, request: BatchRequest) -> Any:
        """A batch's items, each loaded under its own seed."""
        if self._epoch != request.epoch:
            vars(self)["_epoch"] = request.epoch
            if data.get_worker_info() is not None:
                set_epoch(request.epoch, self._dataset)
        key = (*self._seed_key, request.epoch)
        if self._batched and getattr(self._dataset, "__getitems__", None):
            seeding.reseed(*key, "items", request.first_item, devices=False)
            return self._dataset.__getitems__(request.indices)
        items = []
        for position, index in enumerate(request.indices, request.first_item):
            seeding.reseed(*key, "item", position, devices=False)
            items.append(self._dataset[index])
        return items

    def _collate_request(self, request: BatchRequest, items: Any) -> Any:
        """A batch of these items, under the seed of the request's own."""
        if self._collate is not data.default_collate:  # That one draws nothing.
            seeding.reseed(*self._seed_key, request.epoch, "collate", request.first_item, devices=False)
        return self._collate(items if self._batched else items[0])
