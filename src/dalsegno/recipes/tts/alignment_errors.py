"""Reading skipped and repeated words off a decoder's attention."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

_MIN_WEIGHT = 0.5  # Of one step's attention, summed over all steps.
_MIN_SECONDS = 0.08  # A shorter look at another word is a flicker.


class AlignmentErrors(NamedTuple):
    """The counts of a phrase's words, and of those skipped and repeated. In Mandarin a word is a syllable."""

    words: int
    skipped_words: int
    repeated_words: int


def count_alignment_errors(attention: Tensor, symbols: Sequence[str], step_seconds: float) -> AlignmentErrors:
    """A word is skipped if attention passes it over, and repeated each time that attention goes back to it.

    `attention` is `[steps, symbols]`.
    """
    words, position = [], 0
    for is_gap, group in itertools.groupby(symbols, lambda name: name == " "):
        names = list(group)
        if not is_gap and any(name[-1].isalnum() for name in names):
            words.append(range(position, position + len(names)))
        position += len(names)
    totals = attention.sum(0).tolist()
    # The encoder spreads a word over the spaces beside it, so they count as the word.
    skipped = sum(sum(totals[max(word.start - 1, 0) : word.stop + 1]) < _MIN_WEIGHT for word in words)
    owner = {position: number for number, word in enumerate(words) for position in word}
    path = [owner[position] for position in attention.argmax(1).tolist() if position in owner]
    stays = [word for word, steps in itertools.groupby(path) if len(list(steps)) * step_seconds >= _MIN_SECONDS]
    visits = [word for word, _ in itertools.groupby(stays)]
    return AlignmentErrors(len(words), skipped, len(visits) - len(set(visits)))
