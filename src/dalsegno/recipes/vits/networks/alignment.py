"""Monotonic alignment search (Kim et al., 2020), in NumPy, so that nothing needs compiling."""

import math

import numpy as np
import torch
from torch import Tensor

from dalsegno.errors import DataError
from dalsegno.recipes.common.host_sync import copy_async


def log_likelihoods(x: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """The log density `[batch, frames, tokens]` of each frame of `x` under each token's Gaussian, in float32."""
    with torch.autocast(x.device.type, enabled=False):
        frames, mean, log_std = x.float().transpose(1, 2), mean.float(), log_std.float()
        precision = torch.exp(-2 * log_std)
        constant = (log_std + 0.5 * (mean.square() * precision + math.log(2 * math.pi))).sum(1, keepdim=True)
        return frames @ (mean * precision) - 0.5 * frames.square() @ precision - constant


def search_durations(scores: Tensor, frame_counts: Tensor, token_counts: Tensor) -> Tensor:
    """The int64 durations `[batch, tokens]` on the best path through `scores` of `[batch, frames, tokens]`.

    The path visits every token in order, each for at least one frame.

    Raises:
        DataError: An item has fewer frames than tokens.
    """
    counts = copy_async(torch.stack([frame_counts, token_counts]), "cpu")
    values = scores.detach().float().cpu().numpy()  # The one host sync, which completes both copies.
    frames, tokens = counts.numpy()
    if (frames < tokens).any():
        raise DataError("A recording has fewer frames than its text has tokens. Correct its transcript.")
    batch, length, width = values.shape
    totals = np.full((batch, width + 1), -np.inf)  # Column 0 stands before the first token.
    totals[:, 1] = values[:, 0, 0]
    advanced = np.zeros((length, batch, width), bool)
    for frame in range(1, length):
        np.greater(totals[:, :-1], totals[:, 1:], out=advanced[frame])
        totals[:, 1:] = np.maximum(totals[:, :-1], totals[:, 1:]) + values[:, frame]

    durations = np.zeros((batch, width), np.int64)
    rows, token = np.arange(batch), tokens - 1
    for frame in reversed(range(length)):
        active = frame < frames
        durations[rows, token] += active
        token = token - (advanced[frame, rows, token] & active)
    return copy_async(torch.from_numpy(durations), scores.device)


def path_of(durations: Tensor, frames: int | Tensor) -> Tensor:
    """One-hot float `[batch, tokens, frames]` for int64 `durations`. `x @ path` repeats each token of `x`."""
    ends = durations.cumsum(1).unsqueeze(2)
    times = torch.arange(frames, device=durations.device)  # type: ignore[arg-type]  # A tensor while exporting.
    return ((times < ends) & (times >= ends - durations.unsqueeze(2))).float()
