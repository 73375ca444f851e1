"""Resuming any iterable, by reading its epoch again."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from dalsegno import seeding
from dalsegno.run.loaders.base import PositionedBatch, ResumableLoader, set_epoch
from dalsegno.run.loaders.position import DataPosition
from dalsegno.state.fingerprints import quick_digest

_NO_FINGERPRINT = "none"


class FastForwardLoader(ResumableLoader):
    """A resumable wrapper for any iterable. It reads the epoch again from its beginning up to the stored position.

    Attributes:
        fast_forward: If it is false, a resume reads on from the loader's beginning, under a new seed.
    """

    method = "replay"
    fast_forward = True
    _started_over = False

    def resume_conditions(self) -> dict[str, Any]:
        return {"batches per epoch": self.batches_per_epoch(), "workers": getattr(self._loader, "num_workers", None)}

    def inexact_reasons(self) -> list[str]:
        if not getattr(self._loader, "persistent_workers", False):
            return []
        return [f"the persistent workers of a {type(self._loader).__name__} start new random streams"]

    def seek(self, position: DataPosition) -> bool:
        if self._batches_to_skip(position) and not position.ended:
            self._warn(
                f"A {type(self._loader).__name__} cannot skip, so {position.batches:,} batches are read again to reach "
                "the saved position. A DataLoader over a map-style data set, or a loader with state_dict(), resumes at "
                "once. To restart the epoch instead, pass fast_forward=False to run.steps."
            )
        return True

    def _batches_to_skip(self, position: DataPosition) -> int:
        return position.batches if self.fast_forward else 0

    def _starts_over(self, position: DataPosition) -> bool:
        return bool(position.batches) and not self.fast_forward

    def explain_other_batch(self) -> str:
        if self._started_over:
            return f"with fast_forward=False, the {type(self._loader).__name__} begins its epoch again"
        return super().explain_other_batch()

    def _iterate_epoch(self, start: DataPosition) -> Iterator[PositionedBatch]:
        """The rest of an epoch. One batch may be read ahead, to know which is the last.

        A position has the fingerprint of the batch that is read ahead, or else that of its own.
        """
        epoch, skipped = start.epoch, self._batches_to_skip(start)
        if self._starts_over(start):
            self._started_over = self.found_other_batch = True
        seed = seeding.derive_seeds(self._seed, start.batches)[0] if self._starts_over(start) else self._seed
        seeding.reseed(seed, "epoch", epoch, self._rank)
        set_epoch(epoch, self._loader, getattr(self._loader, "dataset", None), getattr(self._loader, "sampler", None))
        if hasattr(self._loader, "_num_iter_calls"):  # Fabric's loader counts the epochs itself, from 0.
            self._loader._num_iter_calls = epoch - 1
        iterator, end = self._make_iterator(seed, epoch), object()
        length = None if self._starts_over(start) else self._reliable_length()

        def fetch(number: int) -> Any:
            seeding.reseed(self._seed, "fetch", epoch, number, self._rank)
            return next(iterator, end)

        last_skipped = None
        for number in range(skipped):
            if (last_skipped := fetch(number)) is end:
                break
        batch = fetch(start.batches)
        if start.fingerprint not in (None, _NO_FINGERPRINT):
            self.found_other_batch |= _fingerprint(batch if length is None else last_skipped) != start.fingerprint
        for count in itertools.count(start.batches + 1):
            if batch is end:
                return
            if length is not None:
                position = DataPosition(epoch, count, ended=count == length, fingerprint=_fingerprint(batch))
                yield PositionedBatch(batch, position)
                batch = fetch(count)
                continue
            self._capture_state()
            next_batch = fetch(count)
            if next_batch is end:
                self._capture_state()
                self.exhausted = isinstance(self._loader, Iterator) and iterator is self._loader and self.state is None
            fingerprint = None if next_batch is end else _fingerprint(next_batch)
            yield PositionedBatch(batch, DataPosition(epoch, count, ended=next_batch is end, fingerprint=fingerprint))
            batch = next_batch

    def _make_iterator(self, seed: int, epoch: int) -> Iterator[Any]:
        for name in ("generator", "synchronized_generator"):  # The second shuffles a loader of Accelerate's.
            if isinstance(generator := getattr(self._loader, name, None), torch.Generator):
                generator.manual_seed(seeding.derive_seeds(seed, name, epoch)[0])
        iterator: Iterator[Any] = iter(self._loader)
        return iterator

    def _reliable_length(self) -> int | None:
        """With it, the loader is not read ahead. Accelerate's loaders need that to tell the loop their last batch."""
        is_map_style = isinstance(self._loader, DataLoader) and not isinstance(self._loader.dataset, IterableDataset)
        return self.batches_per_epoch() if is_map_style else None

    def _capture_state(self) -> None:
        """Copy the loader's own state, if it has any, before it is read ahead."""

    def _explain_empty_epoch(self, epoch: int) -> str:
        if isinstance(self._loader, Iterator) and epoch > 1:
            return (
                "The iterator has run out before the last step. Pass a loader that can be read again, or lower until=."
            )
        return f"The loader gave no batch in epoch {epoch}. Check that it has data, and can be read more than once."


def _fingerprint(batch: Any) -> str:
    return quick_digest(batch) or _NO_FINGERPRINT
