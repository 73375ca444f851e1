"""Taking turns, and rows of the table."""

import gc
import statistics
import time
from typing import NamedTuple


def interleaved(rounds, contestants):
    """Each contestant's results, from turns in a rotating order. A first round warms up, and is left out."""
    names, results = list(contestants), {name: [] for name in contestants}
    for number in range(rounds + 1):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            gc.collect()
            results[name].append(contestants[name]())
    return {name: each[1:] for name, each in results.items()}


def column(results, index):
    """One of the figures of contestants that give several. Those that give `None` for it are left out."""
    return {name: [each[index] for each in turns] for name, turns in results.items() if turns[0][index] is not None}


def timed(work, repeats=1):
    """A contestant that gives the seconds of one call."""

    def turn():
        began = time.perf_counter()
        for _ in range(repeats):
            work()
        return (time.perf_counter() - began) / repeats

    return turn


class Row(NamedTuple):
    """`results` has ours first, then the yardstick, then other peers. `target` is the most that ours may be of it."""

    work: str
    results: dict[str, list[float]]
    target: float | None
    unit: str = "s"

    def __str__(self):
        (_, ours), *peers = self.results.items()
        ratio = statistics.median(ours) / statistics.median(peers[0][1])
        cells = [self.work, self._spread(ours), "; ".join(f"{name} {self._spread(each)}" for name, each in peers)]
        verdict = "" if self.target is None else _ratio(self.target) + ("" if ratio <= self.target else ", **missed**")
        return f"| {' | '.join([*cells, _ratio(ratio), verdict])} |"

    def _spread(self, values):
        middle = statistics.median(values)
        scales = [(1, "s"), (1e-3, "ms"), (1e-6, "µs")] if self.unit == "s" else [(2**20, "MiB")]
        scale, unit = next((each for each in scales if middle >= each[0]), scales[-1])
        if len(values) == 1:
            return f"{_rounded(middle / scale)} {unit}"
        low, _, high = statistics.quantiles(values, method="inclusive")
        return f"{_rounded(middle / scale)} {unit} ± {(high - low) / 2 / abs(middle):.0%}"


def _rounded(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def _ratio(ratio):
    return f"1/{_rounded(1 / ratio)}" if 0 < ratio <= 0.5 else f"{ratio:.2f}"
