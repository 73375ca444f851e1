"""Utterances joined into padded batches, with their spectrograms."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dalsegno.ops import pad
from dalsegno.recipes.vits.architecture import Architecture
from dalsegno.recipes.vits.spectrograms import linear_spectrogram
from dalsegno.recipes.vits.utterances import Utterance


class UtteranceBatch(NamedTuple):
    """`ids` is `[batch, tokens]`, `spectrograms` `[batch, bins, frames]`, `waves` `[batch, samples]`."""

    ids: Tensor
    token_counts: Tensor
    spectrograms: Tensor
    frame_counts: Tensor
    waves: Tensor
    speakers: Tensor


def collate(sizes: Architecture, items: Sequence[Utterance]) -> UtteranceBatch:
    """Each spectrogram is taken before padding, so it does not depend on the batch."""
    ids, token_counts = pad([item.ids for item in items])
    spectrograms, frame_counts = pad([linear_spectrogram(item.wave, sizes) for item in items])
    waves, _ = pad([item.wave for item in items])
    speakers = torch.tensor([item.speaker for item in items])
    return UtteranceBatch(ids, token_counts, spectrograms, frame_counts, waves, speakers)
