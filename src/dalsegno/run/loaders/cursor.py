"""One of a loop's loaders, with its position: reading it batch by batch, on all ranks in step."""

from collections.abc import Callable, Mapping
from typing import Any

from dalsegno.distributed import RankGroup
from dalsegno.run.loaders import map_style
from dalsegno.run.loaders.base import PositionedBatch, ResumableLoader
from dalsegno.run.loaders.fast_forward import FastForwardLoader
from dalsegno.run.loaders.position import DataPosition
from dalsegno.run.loaders.stateful import StatefulLoader


def make_resumable(loader: Any, seed: int, ranks: RankGroup, warn: Callable[[str], None]) -> ResumableLoader:
    """Wrap `loader` for the best way to resume that it allows."""
    if any(base.__name__ == "tqdm" for base in type(loader).__mro__):  # The run has a progress bar of its own.
        loader.close()
        loader = loader.iterable
    if map_style.can_rebuild(loader):
        return map_style.MapStyleLoader(loader, seed, ranks, warn)
    # Accelerate's has the methods whether or not it has state.
    if hasattr(loader, "load_state_dict") and getattr(loader, "use_stateful_dataloader", True):
        return StatefulLoader(loader, seed, ranks, warn)
    return FastForwardLoader(loader, seed, ranks, warn)


class LoaderCursor:
    """A reader of one resumable loader, through epoch after epoch.

    Attributes:
        position: The position after the batch that was read last.
        state: The loader's own state at that position, if it has any.
    """

    def __init__(
        self, loader: ResumableLoader, start: DataPosition, ranks: RankGroup, warn: Callable[[str], None]
    ) -> None:
        self.loader, self.position, self.state = loader, start, loader.state
        self._ranks, self._warn = ranks, warn
        self._batches = loader.batches_after(start)
        self._read_ahead: PositionedBatch | None = None
        self._must_align_epochs = False
        self._compared_first_batch = False
        self._warned_of_lengths = False

    def shard(self, saved_world_size: int) -> None:
        """Before the first step, settle how the data is sharded, and adapt the position to a new number of ranks."""
        world_size = self._ranks.size
        if world_size > 1:
            self.loader.agree_on_sharding()
        if saved_world_size != world_size:
            # A loader that shards itself has counted only its own shard.
            scale = 1 if self.loader.sharded_by_run else saved_world_size / world_size
            old = self.position
            self.position = DataPosition(old.epoch, int(old.batches * scale), int(old.items * scale), ended=old.ended)
            self._batches = self.loader.batches_after(self.position)
        self._must_align_epochs = world_size > 1 and not self.loader.sharded_by_run

    def resume_conditions(self) -> dict[str, Any]:
        """What must stay the same about the data for a resume to be exact."""
        return self.loader.resume_conditions() | {"loader": self.loader.method}

    def resume(self, stored_conditions: Mapping[str, Any]) -> list[str]:
        """Take the loader to its stored position, and return why the batches from there on may not be the old ones."""
        loader, reasons = self.loader, self.loader.inexact_reasons()
        same_data = all(stored_conditions.get(name) == value for name, value in loader.resume_conditions().items())
        if not loader.seek(self.position) and same_data:  # Other data is reported as such.
            reasons.append(
                "the sampler's order is not what it was (make it depend on set_epoch() or the global random "
                "generators alone, and sort lists of files)"
            )
        if self.position.fingerprint and not self.position.ended:
            self._read_ahead = next(self._batches)
            if loader.found_other_batch and same_data:
                reasons.append(loader.explain_other_batch())
        return reasons

    def read(self, last_epoch: int | None) -> Any:
        """The next batch. `last_epoch` is the loop's limit, if this loader's epochs are the ones that count."""
        (batch, self.position), self._read_ahead = self._read_ahead or next(self._batches), None
        if self._must_align_epochs:
            self._align_epochs(batch, last_epoch)
        self.state = self.loader.state
        return batch

    def close(self) -> None:
        """End the loader's workers."""
        self._batches.close()
        self.loader.close()

    def _align_epochs(self, batch: Any, last_epoch: int | None) -> None:
        """An epoch of a loader that shards itself ends on all ranks when it ends on one."""
        ranks = self._ranks
        if not self._compared_first_batch and not ranks.any_differ(
            self.loader.batch_fingerprint(batch, self.position.indices)
        ):
            self._warn(
                "All ranks have got the same first batch. The run shards only a plain DataLoader with one of "
                "PyTorch's stock samplers; any other loader or sampler must shard itself, as DistributedSampler does."
            )
        self._compared_first_batch = True
        is_past = last_epoch is not None and self.position.epoch > last_epoch
        ended, continues, any_is_past = ranks.any(self.position.ended, not self.position.ended, is_past)
        if any_is_past:
            self.position = DataPosition(self.position.epoch if is_past else self.position.epoch + 1)
        elif ended and continues:
            if not self._warned_of_lengths:
                self._warn("The ranks' loaders differ in length, so each epoch leaves out the rest of the longer ones.")
            self._warned_of_lengths = True
            while not self.position.ended:  # Read to its end, so that a loader with state stands where it would.
                self.position = next(self._batches).position
