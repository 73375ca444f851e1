"""Batches of clips of unequal length: choosing them, and padding them."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Sampler, default_collate

from dalsegno.errors import DataError
from dalsegno.ops.sequences import PaddedBatch, pad

_BUCKET_RATIO = 1.15  # The longest clip of a bucket over its shortest. Padding is about half of the excess.


class BucketSampler(Sampler[list[int]]):
    """A `batch_sampler` for a `DataLoader` that puts clips of similar length together, so that little is padding.

    Every epoch has each item once, and the same number of batches. It draws from torch's global generator, which
    `run.steps` seeds for each epoch.

    Args:
        seconds: The length of each item of the data set, in its order.
        max_seconds: The most audio that a batch may hold, its padding included.
        shuffle: Whether to draw new batches, in a new order, for each epoch.
    """

    def __init__(self, seconds: Iterable[float], max_seconds: float, *, shuffle: bool = True) -> None:
        lengths = np.fromiter(seconds, np.float64)
        unfit = np.flatnonzero(~((lengths > 0) & (lengths <= max_seconds)))
        if len(unfit):
            raise DataError(
                f"{len(unfit):,} items do not fit a batch of {max_seconds:g} s; "
                f"item {unfit[0]} has {lengths[unfit[0]]:g} s. "
                "Raise max_seconds, or leave out or slice those clips."
            )
        self._shuffle = shuffle
        self._buckets: list[tuple[Tensor, int]] = []
        order = np.argsort(lengths, kind="stable")
        ordered, stop = lengths[order], len(order)
        while stop:
            start = int(np.searchsorted(ordered, ordered[stop - 1] / _BUCKET_RATIO))
            size = int(min(max_seconds / ordered[stop - 1], stop - start))
            self._buckets.append((torch.from_numpy(order[start:stop]), math.ceil((stop - start) / size)))
            stop = start

    def __len__(self) -> int:
        return sum(count for _, count in self._buckets)

    def __iter__(self) -> Iterator[list[int]]:
        def draw_order(count: int) -> Tensor:
            return torch.randperm(count, device="cpu") if self._shuffle else torch.arange(count, device="cpu")

        batches = [part for items, count in self._buckets for part in items[draw_order(len(items))].tensor_split(count)]
        return (batches[number].tolist() for number in draw_order(len(batches)).tolist())


class PadCollate:
    """A `collate_fn` for a `DataLoader` that pads sequences, and gives each as a pair `(values, lengths)`.

    An item may be a tensor or an array, or a tuple or mapping with several. Numbers in it become a tensor, and text and
    other objects a list.

    Args:
        value: What to pad with, or a mapping with a value for some of an item's keys or positions. For log-mels use the
            value of silence, since 0 is loud there.
        axis: The items' time axis.
    """

    def __init__(self, value: float | Mapping[Any, float] = 0, *, axis: int = -1) -> None:
        self._value, self._axis = value, axis

    def __call__(self, items: Sequence[Any]) -> Any:
        """Return one batch, with the structure of an item.

        Args:
            items: The data set's items for this batch.
        """
        if not items:
            raise DataError("A batch must have at least one item.")
        if isinstance(self._value, Mapping):
            known = list(_nested_keys(items[0]))
            if unknown := self._value.keys() - known:
                raise DataError(
                    f"PadCollate has a value for {unknown.pop()!r}, which the items lack. They have {known}."
                )
        return self._collate(items, ())

    def _collate(self, items: Sequence[Any], keys: tuple[Any, ...]) -> Any:
        first = items[0]
        if isinstance(first, Mapping):
            return {key: self._collate([item[key] for item in items], (*keys, key)) for key in first}
        if isinstance(first, tuple) or (isinstance(first, list) and any(hasattr(part, "shape") for part in first)):
            names = getattr(first, "_fields", None)
            parts = []
            for index, column in enumerate(zip(*items, strict=True)):
                own_keys = (index, names[index]) if names else (index,)
                parts.append(self._collate(column, (*keys, *own_keys)))
            return type(first)(*parts) if names else tuple(parts)
        if isinstance(first, Tensor | np.ndarray) and first.ndim:
            values = self._value if isinstance(self._value, Mapping) else dict.fromkeys([None], self._value)
            return self._pad(items, next((values[key] for key in (*keys, None) if key in values), 0), keys)
        is_number = isinstance(first, Tensor | np.number | np.bool_ | np.ndarray | int | float)
        return default_collate(list(items)) if is_number else list(items)

    def _pad(self, items: Sequence[Any], value: float, keys: tuple[Any, ...]) -> PaddedBatch:
        try:
            return pad(items, value, axis=self._axis)
        except DataError as error:
            key = "".join(f"[{key!r}]" for key in keys[:1])
            raise DataError(f"Items{key}: {error} PadCollate takes axis=, and a value for each key.") from None


def _nested_keys(item: Any) -> Iterator[Any]:
    """The keys, positions and field names in an item, at any depth."""
    if isinstance(item, Mapping):
        yield from item
        for part in item.values():
            yield from _nested_keys(part)
    elif isinstance(item, tuple | list):
        yield from range(len(item))
        yield from getattr(item, "_fields", ())
        for part in item:
            yield from _nested_keys(part)
