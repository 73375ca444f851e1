"""The ConvNeXt block (Liu et al., 2022) along one axis."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class ConvNeXtBlock(nn.Module):
    """On `[batch, frames, channels]`."""

    def __init__(self, channels: int, hidden: int, scale: float) -> None:
        super().__init__()
        self.mix = nn.Conv1d(channels, channels, 7, padding=3, groups=channels)
        self.norm = nn.LayerNorm(channels)
        self.expand = nn.Linear(channels, hidden)
        self.project = nn.Linear(hidden, channels)
        self.scale = nn.Parameter(torch.full((channels,), scale))

    def forward(self, x: Tensor) -> Tensor:
        mixed = self.norm(self.mix(x.transpose(1, 2)).transpose(1, 2))
        update: Tensor = self.project(functional.gelu(self.expand(mixed)))
        return x + self.scale * update
