"""Logged values of several ranks, brought together now and then into one row for each step."""

import time
from typing import Any

from dalsegno.journal.journal import read_devices
from dalsegno.journal.media import Media
from dalsegno.journal.metrics import Row
from dalsegno.ranks import Ranks

_SECONDS = 1.0
_ROWS = 256


class Pool:
    """What this rank has logged since the ranks last compared notes."""

    def __init__(self, ranks: Ranks, watched: str | None) -> None:
        """`watched` decides the best checkpoint, so it cannot wait."""
        self._ranks, self._watched = ranks, watched
        self._rows: dict[int, Row] = {}
        self._due = 0.0

    def add(self, step: int, values: dict[str, Any]) -> bool:
        """Hold a step's values, and return whether it is time to pool."""
        self._rows.setdefault(step, {"step": step, "time": time.time()}).update(values)
        return (
            self._ranks.size == 1
            or self._watched in values
            or len(self._rows) >= _ROWS
            or time.monotonic() >= self._due
            or any(isinstance(value, Media) for value in values.values())
        )

    def own(self) -> list[Row]:
        """Take the rows that are held, without asking other ranks."""
        rows, self._rows = list(self._rows.values()), {}
        return rows

    def pooled(self) -> list[Row]:
        """Every rank calls it, and the primary gets the rows.

        A number is the mean over the ranks that logged it. Text and media are those of the lowest such rank.
        """
        rows, ranks = list(self._rows.values()), self._ranks
        if ranks.size == 1:
            return self.own()
        read_devices(rows)
        # Media stays where it is until the primary has said which it lacks.
        light: list[Row] = [
            {name: None if isinstance(value, Media) else value for name, value in row.items()} for row in rows
        ]
        logged: dict[int, dict[str, dict[int, Any]]] = {}
        for rank, theirs in enumerate(ranks.gathered(light)):
            for row in theirs:
                for name, value in row.items():
                    logged.setdefault(row["step"], {}).setdefault(name, {})[rank] = value
        owners = {(step, name): min(by) for step in logged for name, by in logged[step].items() if by[min(by)] is None}
        owners = ranks.on_primary(lambda: owners)
        media = {
            (row["step"], name): row[name]
            for row in rows
            for name in row
            if owners.get((row["step"], name)) == ranks.rank
        }
        if any(owners.values()):
            for value in media.values():
                value._fetch()
            for sent in ranks.gathered({} if ranks.primary else media):
                media |= sent
        self._rows, self._due = {}, time.monotonic() + _SECONDS
        return [
            {name: media.get((step, name)) or _merged(list(by.values())) for name, by in logged[step].items()}
            for step in sorted(logged)
        ]


def _merged(values: list[Any]) -> Any:
    if not isinstance(values[0], int | float) or values.count(values[0]) == len(values):
        return values[0]
    numbers = [value for value in values if isinstance(value, int | float)]
    return sum(numbers) / len(numbers)
