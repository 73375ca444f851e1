"""Tacotron's loss terms, none of which sees padding."""

import torch
from torch import Tensor
from torch.nn import functional

from dalsegno.recipes.tts.model import Prediction

_STOP_WEIGHT = 5.0  # Only one step of an utterance is its last.
_WIDTH = 0.2  # Of the band around the diagonal where attention is free, as a share of the text.


def steps_of(frames: Tensor, frames_per_step: int) -> Tensor:
    """How many steps of the decoder make each number of frames."""
    return (frames + frames_per_step - 1) // frames_per_step


def mean(values: Tensor, lengths: Tensor) -> Tensor:
    """Of `[batch, time]`, up to each item's length."""
    return values.where(torch.arange(values.shape[1], device=values.device) < lengths[:, None], 0).sum() / lengths.sum()


def terms(made: Prediction, target: Tensor, frames: Tensor, symbols: Tensor, frames_per_step: int) -> dict[str, Tensor]:
    """Means over the real frames or steps. `frames` and `symbols` are each item's lengths.

    `attention` is the guided attention loss (Tachibana and others, 2018): the weight that lies off the diagonal.
    """

    def places(count: int) -> Tensor:
        return torch.arange(count, device=target.device)[None]

    steps = steps_of(frames, frames_per_step)
    last = places(made.gate.shape[1]) == steps[:, None] - 1
    gate = functional.binary_cross_entropy_with_logits(made.gate, last.float(), reduction="none")
    when = (places(made.attention.shape[1]) + 0.5) / steps[:, None]
    where = (places(made.attention.shape[2]) + 0.5) / symbols[:, None]
    penalty = 1 - (-(when[:, :, None] - where[:, None]).square() / (2 * _WIDTH**2)).exp()
    return {
        "mel": mean((made.mel - target).abs().mean(1), frames),
        "draft": mean((made.draft - target).abs().mean(1), frames),
        "gate": mean(gate.where(~last, _STOP_WEIGHT * gate), steps),
        "attention": mean((made.attention * penalty).sum(2), steps),
    }
