"""Matching written letters with heard ones: roughly over a whole book, and then exactly for a sentence."""

import bisect
from array import array

import numpy as np
from numpy.typing import NDArray

_MAX_HITS = 4
_FAR = 2**40

Indices = NDArray[np.int64]


def find_anchors(written: str, heard: str, length: int) -> tuple[Indices, Indices]:
    """The places in each string of the longest chain of runs of `length` letters that both have in the same order.

    Of a run that is heard often, only the few places nearest to the same share of the way through are tried. So the
    work grows with the length of the strings, however repetitive they are.
    """
    if min(len(written), len(heard)) < length:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    hashes = _hash_runs(heard, length)
    kinds, heard_kinds = np.unique(hashes, return_inverse=True)
    keys = np.sort(heard_kinds * len(heard) + np.arange(len(hashes)))  # By kind of run, and then by place.
    wanted = _hash_runs(written, length)
    kind = np.searchsorted(kinds, wanted).clip(max=len(kinds) - 1)
    places = np.flatnonzero(kinds[kind] == wanted)
    base = kind[places] * len(heard)
    first, stop = np.searchsorted(keys, base), np.searchsorted(keys, base + len(heard))
    nearest = np.searchsorted(keys, base + places * len(heard) // len(written))
    first = np.maximum(first, np.minimum(nearest - _MAX_HITS // 2, stop - _MAX_HITS))
    # Each place's hits go backwards, so that an increasing chain takes at most one of them.
    hits = first[:, None] + np.arange(_MAX_HITS)[::-1]
    rows, columns = np.nonzero(hits < stop[:, None])
    in_heard = keys[hits[rows, columns]] % len(heard)
    chain = _longest_increasing(in_heard)
    return places[rows[chain]], in_heard[chain]


def _hash_runs(text: str, length: int) -> NDArray[np.uint64]:
    codes = _code_points(text).astype(np.uint64)
    hashes = np.zeros(len(text) - length + 1, np.uint64)
    for offset in range(length):
        hashes = hashes * np.uint64(1_000_003) + codes[offset : offset + len(hashes)]
    return hashes


def _code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def _longest_increasing(values: Indices) -> Indices:
    """The indices of a longest strictly increasing subsequence, by patience sorting."""
    tails, tail_indices, previous = array("q"), array("q"), array("q")
    for index, value in enumerate(memoryview(values)):  # type: ignore[arg-type]
        size = bisect.bisect_left(tails, value)
        previous.append(tail_indices[size - 1] if size else -1)
        if size == len(tails):
            tails.append(value)
            tail_indices.append(index)
        else:
            tails[size], tail_indices[size] = value, index
    chain, index = array("q"), tail_indices[-1] if tail_indices else -1
    while index >= 0:
        chain.append(index)
        index = previous[index]
    return np.array(chain, np.int64)[::-1]


def best_fit(
    written: str, heard: str, cuts: Indices, start_costs: Indices, stop_costs: Indices
) -> tuple[int, int, int]:
    """The stretch of `heard` between two of the `cuts` that is the fewest edits from `written`.

    An edit costs 1000, and starting or stopping at each cut what is given. Returns the cost and the two cuts' numbers.
    """
    # A cell holds its cost times `scale`, plus the number of the cut at which its path began.
    scale = len(cuts)
    edit, codes = 1000 * scale, _code_points(heard)
    ramp = np.arange(len(heard) + 1) * edit
    row = np.full(len(heard) + 1, _FAR * scale)
    row[cuts] = start_costs * scale + np.arange(scale)
    row = np.minimum.accumulate(row - ramp) + ramp
    for letter in written:
        below = row + edit
        np.minimum(below[1:], row[:-1] + (codes != ord(letter)) * edit, out=below[1:])
        row = np.minimum.accumulate(below - ramp) + ramp
    ends = row[cuts] + stop_costs * scale
    stop = int(ends.argmin())
    return int(ends[stop] // scale), int(ends[stop] % scale), stop
