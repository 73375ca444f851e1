"""Tacotron's loss terms, none of which sees padding."""

import torch
from torch import Tensor
from torch.nn import functional

from dalsegno.recipes.tts.model import TacotronOutput

_STOP_WEIGHT = 5.0  # Only one step of an utterance is its last.
_GUIDE_WIDTH = 0.2  # Of the band around the diagonal where attention is free, as a share of the text.


def decoder_steps(frames: Tensor, frames_per_step: int) -> Tensor:
    """How many steps of the decoder make each number of frames."""
    return (frames + frames_per_step - 1) // frames_per_step


def masked_mean(values: Tensor, lengths: Tensor) -> Tensor:
    """The mean of `[batch, time]`, up to each item's length."""
    valid = torch.arange(values.shape[1], device=values.device) < lengths[:, None]
    return values.where(valid, 0).sum() / lengths.sum()


def tacotron_losses(
    output: TacotronOutput, target: Tensor, frames: Tensor, symbols: Tensor, frames_per_step: int
) -> dict[str, Tensor]:
    """Each loss, as a mean over the real frames or steps. `frames` and `symbols` are each item's lengths.

    `attention` is the guided attention loss (Tachibana and others, 2018): the weight that lies off the diagonal.
    """

    def positions(count: int) -> Tensor:
        return torch.arange(count, device=target.device)[None]

    steps = decoder_steps(frames, frames_per_step)
    last = positions(output.gate.shape[1]) == steps[:, None] - 1
    gate = functional.binary_cross_entropy_with_logits(output.gate, last.float(), reduction="none")
    when = (positions(output.attention.shape[1]) + 0.5) / steps[:, None]
    where = (positions(output.attention.shape[2]) + 0.5) / symbols[:, None]
    penalty = 1 - (-(when[:, :, None] - where[:, None]).square() / (2 * _GUIDE_WIDTH**2)).exp()
    return {
        "mel": masked_mean((output.mel - target).abs().mean(1), frames),
        "draft": masked_mean((output.draft - target).abs().mean(1), frames),
        "gate": masked_mean(gate.where(~last, _STOP_WEIGHT * gate), steps),
        "attention": masked_mean((output.attention * penalty).sum(2), steps),
    }
