"""The items of a step's batches, and batches made of other choices of them."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.run.loaders.map_style import MapStyleLoader
from dalsegno.run.loaders.plan import StepPlan
from dalsegno.state.fingerprints import digest


class _SplitBatch(NamedTuple):
    """One batch's items, and the function that makes a batch of any of the step's items."""

    items: list[Any]
    collate: Callable[[list[Any]], Any]


class StepItems:
    """The items of one step. A map-style loader loads them again, and any other batch is split into its rows.

    Attributes:
        items: Those of all the step's batches. There are none if a batch cannot be split, or is of several loaders.
        indices: Their indices in the data set, if those are known.
        dataset: The loader's data set, if it is map-style.
    """

    def __init__(self, batch: Any, plan: StepPlan) -> None:
        self._is_list = bool(plan.accumulate)
        batches = batch if self._is_list else [batch]
        loader = plan.loader if isinstance(plan.loader, MapStyleLoader) and not plan.is_named else None
        self._batches = _reload(batches, loader) if loader else []
        are_alike = len(batches) == 1 or len({_shapes(each) for each in batches}) == 1
        if not self._batches and are_alike and not plan.is_named:
            self._batches = [_split_rows(each) for each in batches]
        self.items = [item for each in self._batches for item in each.items]
        self.indices, self.dataset = plan.indices, loader.dataset if loader else None
        if self.indices is not None and len(self.indices) != len(self.items):
            self.items = []

    def batch_of(self, positions: Sequence[int]) -> Any:
        """What the loop would get, had it these items in place of its own. It shares no tensor with them."""
        chosen = iter([copy.deepcopy(self.items[position]) for position in positions])
        batches = [each.collate([next(chosen) for _ in each.items]) for each in self._batches]
        return batches if self._is_list else batches[0]


def leaves_in(value: Any) -> Iterator[Any]:
    """What lies inside mappings, lists, tuples and dataclasses."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from leaves_in(each)
    else:
        yield value


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The tensors inside a value, and its floating-point arrays as tensors."""
    for leaf in leaves_in(value):
        if isinstance(leaf, Tensor) and not leaf.is_nested:
            yield leaf
        elif isinstance(leaf, np.ndarray) and leaf.dtype in (np.float16, np.float32, np.float64):
            yield torch.from_numpy(leaf.copy())


def _reload(batches: Sequence[Any], loader: MapStyleLoader) -> list[_SplitBatch]:
    """Nothing, unless the data set gives the very same batches again."""
    found = []
    with suppress(Exception):  # The script's data set may work only in a worker, which has opened its files.
        for batch, request in zip(batches, list(loader.given_requests)[-len(batches) :], strict=True):
            items = loader.load_items(request)
            collate = functools.partial(loader.collate_items, request)
            if isinstance(items, list) and digest(collate(copy.deepcopy(items))) == digest(batch):
                found.append(_SplitBatch(items, collate))
    return found if len(found) == len(batches) else []


def _shapes(batch: Any) -> tuple[torch.Size, ...]:
    return tuple(tensor.shape[1:] for tensor in tensors_in(batch))


def _split_rows(batch: Any) -> _SplitBatch:
    """An item is a list with one row of each part of the batch that is as long as its first tensor."""
    count = next((len(tensor) for tensor in tensors_in(batch) if tensor.ndim), 0)
    template, parts = copy.deepcopy(batch), list[Any]()
    _map_rows(template, count, parts.append)

    def collate(items: list[Any]) -> Any:
        columns = zip(*items, strict=True)

        def join(part: Any) -> Any:
            return torch.stack(next(columns)) if isinstance(part, Tensor) else type(part)(next(columns))

        return _map_rows(template, count, join)

    return _SplitBatch([[part[row] for part in parts] for row in range(count)] if parts else [], collate)


def _map_rows(value: Any, count: int, change: Callable[[Any], Any]) -> Any:
    """A copy of a batch, with `change` applied to each tensor of `count` rows and each list of `count` texts."""
    if isinstance(value, Tensor):
        return change(value) if value.ndim and len(value) == count else value
    if type(value) in (list, tuple) and len(value) == count and all(isinstance(each, str) for each in value):
        return change(value)
    if isinstance(value, list | tuple):
        parts = [_map_rows(each, count, change) for each in value]
        return value._make(parts) if hasattr(value, "_make") else type(value)(parts)
    if isinstance(value, dict):
        result = copy.copy(value)
        result.update({key: _map_rows(each, count, change) for key, each in value.items()})
        return result
    return value
