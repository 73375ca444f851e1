"""How far a loop has come through its data."""

import dataclasses
from typing import Any, Self


@dataclasses.dataclass
class DataPosition:
    """A position in the data, just after a batch. Its field names are stored.

    Attributes:
        batches: The batches that this epoch has given to this rank.
        items: The items that this epoch has given, over all ranks.
        ended: That batch was the epoch's last.
        indices: That batch's data set indices, if they are known.
        fingerprint: For a stream, that of the batch by which a resume checks that it has found the same place.
    """

    epoch: int = 1
    batches: int = 0
    items: int = 0
    ended: bool = False
    indices: list[Any] | None = None
    fingerprint: str | None = None

    def for_storage(self) -> Self:
        """A copy with only the indices that a checkpoint keeps."""
        return dataclasses.replace(self, indices=leading_indices(self.indices))

    def to_json(self) -> dict[str, Any]:
        """The position as a manifest has it."""
        stored = vars(self.for_storage())
        if self.fingerprint is None:
            del stored["fingerprint"]
        return stored


def leading_indices(indices: list[Any] | None) -> list[int] | None:
    """The first few of a batch's indices, if they are integers, by which a resume checks the sampler's order."""
    try:
        return None if indices is None else [index.__index__() for index in indices[:8]]
    except (AttributeError, TypeError):
        return None
