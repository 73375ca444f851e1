"""Resuming a loader through its own `state_dict`."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

from dalsegno.distributed import RankGroup
from dalsegno.errors import DataError
from dalsegno.run.loaders.fast_forward import FastForwardLoader
from dalsegno.run.loaders.position import DataPosition


class StatefulLoader(FastForwardLoader):
    """A resumable wrapper for a loader with `state_dict` and `load_state_dict`. Without stored state, it rereads."""

    method = "state_dict"

    def __init__(self, loader: Any, seed: int, ranks: RankGroup, warn: Callable[[str], None]) -> None:
        super().__init__(loader, seed, ranks, warn)
        self._state_loaded = False

    def inexact_reasons(self) -> list[str]:
        if not getattr(self._loader, "num_workers", 0):
            return []
        return [
            f"the workers of a {type(self._loader).__name__} start new random streams, if its data set draws from any"
        ]

    def seek(self, position: DataPosition) -> bool:
        self._state_loaded = self.state is not None
        if not self._state_loaded:
            return super().seek(position)
        self._loader.load_state_dict(self.state)
        return True

    def _make_iterator(self, seed: int, epoch: int) -> Iterator[Any]:
        try:
            iterator: Iterator[Any] = iter(self._loader)
        except (AssertionError, KeyError) as error:
            if not self._state_loaded:
                raise
            raise DataError(
                f"The {type(self._loader).__name__} refuses its stored state ({error}). Build it as before, with "
                "the same number of workers; a plain DataLoader can change that."
            ) from error
        return iterator

    def _batches_to_skip(self, position: DataPosition) -> int:
        return 0 if self._state_loaded else super()._batches_to_skip(position)

    def _starts_over(self, position: DataPosition) -> bool:
        return not self._state_loaded and super()._starts_over(position)

    def _reliable_length(self) -> int | None:
        return None  # Its state must be captured at the epoch's end too, which only reading ahead finds.

    def _capture_state(self) -> None:
        self.state = copy.deepcopy(self._loader.state_dict())
