"""A run's metrics as the page's curves, with as many points as there is room for."""

import bisect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dalsegno.journal.series import Floats, MetricSeries

MAX_BUCKETS = 2000
_MIN_BUCKETS = 40
_BUCKET_COST = 4  # A bucket takes about as many bytes as this many single values.


def fit_buckets(series: Sequence[MetricSeries], room: int) -> int:
    """The most buckets that each curve may have, if all are to take no more than `room` single values would."""

    def cost(count: int) -> int:
        sizes = (len(each.buckets.size) * (1 if each.bucket_size == 1 else _BUCKET_COST) for each in series)
        return sum(min(size, _BUCKET_COST * count) for size in sizes)

    return max(bisect.bisect(range(1, MAX_BUCKETS + 1), room, key=cost), _MIN_BUCKETS)


def describe_curves(series: Mapping[str, MetricSeries], count: int) -> list[dict[str, Any]]:
    """Each metric's single values, if they take no more room than `count` buckets, or else such buckets."""
    return [_describe_curve(name, each, count) for name, each in series.items()]


def _describe_curve(name: str, series: MetricSeries, count: int) -> dict[str, Any]:
    """Steps are written as differences, which compress well."""
    is_exact = series.bucket_size == 1 and len(series.buckets.size) <= _BUCKET_COST * count
    buckets = series.buckets if is_exact else series.buckets.at_most(count)
    curve = {"name": name, "strides": _whole(np.diff(buckets.first_step, prepend=0)), "gaps": series.non_finite_spans}
    if is_exact:
        return curve | {"mean": _round(buckets.mean, 7)}
    offsets = {"span": buckets.last_step, "lowAt": buckets.low_step, "highAt": buckets.high_step}
    curve |= {key: _whole(steps - buckets.first_step) for key, steps in offsets.items()}
    return curve | {"mean": _round(buckets.mean, 5), "low": _round(buckets.low, 7), "high": _round(buckets.high, 7)}


def _whole(numbers: Floats) -> list[int]:
    return numbers.astype(np.int64).tolist()  # type: ignore[no-any-return]


def _round(numbers: Floats, digits: int) -> list[float]:
    return [float(f"{number:.{digits}g}") for number in numbers.clip(-1e308, 1e308).tolist()]
