"""Reducing the logged values of several ranks, now and then, to one row for each step."""

import time
from typing import Any

from dalsegno.distributed import RankGroup
from dalsegno.journal.journal import tensors_to_numbers
from dalsegno.journal.media import Media, move_to_cpu
from dalsegno.journal.metrics import Row
from dalsegno.journal.non_finite import INDICES, IndicesByRank, find_non_finite_loss

_MAX_SECONDS = 1.0
_MAX_ROWS = 256


class MetricReducer:
    """A buffer of this rank's logged values, which is reduced over all ranks about once a second."""

    def __init__(self, ranks: RankGroup, best_name: str | None) -> None:
        """`best_name` decides the best checkpoint, so it cannot wait."""
        self._ranks, self._best_name = ranks, best_name
        self._rows: dict[int, Row] = {}
        self._due_time = 0.0

    def add(self, step: int, values: dict[str, Any]) -> bool:
        """Buffer a step's values, and return whether it is time to reduce them."""
        self._rows.setdefault(step, {"step": step, "time": time.time()}).update(values)
        return (
            self._best_name in values
            or len(self._rows) >= _MAX_ROWS
            or time.monotonic() >= self._due_time
            or any(isinstance(value, Media) for value in values.values())
        )

    def pop_local_rows(self) -> list[Row]:
        """Take the buffered rows, without asking other ranks."""
        rows, self._rows = list(self._rows.values()), {}
        return rows

    def reduce_rows(self) -> list[Row]:
        """Take the buffered rows of all ranks. Every rank must call it, and the primary gets them.

        A number is the mean over the ranks that logged it. Text and media are those of the lowest such rank.
        """
        if self._ranks.size == 1:
            return self.pop_local_rows()
        rows, ranks = list(self._rows.values()), self._ranks
        tensors_to_numbers(rows)
        for row in rows:
            if INDICES in row and not find_non_finite_loss(
                row
            ):  # Only a rank whose loss is not finite names its batch.
                row[INDICES] = IndicesByRank()
        # Media stays where it is until the primary has said which it lacks.
        without_media: list[Row] = [
            {name: None if isinstance(value, Media) else value for name, value in row.items()} for row in rows
        ]
        logged: dict[int, dict[str, dict[int, Any]]] = {}  # By step, name and rank.
        for rank, rank_rows in enumerate(ranks.gather_object(without_media)):
            for row in rank_rows:
                for name, value in row.items():
                    logged.setdefault(row["step"], {}).setdefault(name, {})[rank] = value
        owners = {
            (step, name): min(by_rank)
            for step in logged
            for name, by_rank in logged[step].items()
            if by_rank[min(by_rank)] is None
        }
        owners = ranks.run_on_primary(lambda: owners)
        media = {
            (row["step"], name): row[name]
            for row in rows
            for name in row
            if owners.get((row["step"], name)) == ranks.rank
        }
        if any(owners.values()):
            for value in media.values():
                move_to_cpu(value)
            for sent in ranks.gather_object({} if ranks.primary else media):
                media |= sent
        self._rows, self._due_time = {}, time.monotonic() + _MAX_SECONDS
        return [
            {
                name: media.get((step, name)) or _reduce_values(list(by_rank.values()))
                for name, by_rank in logged[step].items()
            }
            for step in sorted(logged)
        ]


def _reduce_values(values: list[Any]) -> Any:
    if isinstance(values[0], IndicesByRank):
        return IndicesByRank(pair for each in values for pair in each.items())
    if not isinstance(values[0], int | float) or values.count(values[0]) == len(values):
        return values[0]
    numbers = [value for value in values if isinstance(value, int | float)]
    return sum(numbers) / len(numbers)
