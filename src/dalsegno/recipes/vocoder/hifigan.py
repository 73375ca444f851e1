"""HiFi-GAN's generator (Kong, Kim and Bae, 2020), with the published parameter names."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from dalsegno.nn.precision import in_float32

_SLOPE = 0.1


def _conv(inputs: int, outputs: int, size: int, dilation: int = 1) -> nn.Module:
    conv = nn.Conv1d(inputs, outputs, size, dilation=dilation, padding=dilation * (size - 1) // 2)
    weight_norm(conv)
    return conv


class _ResBlock1(nn.Module):
    """The residual block of V1 and V2: each branch is a dilated convolution and a plain one."""

    def __init__(self, channels: int, size: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.convs1 = nn.ModuleList(_conv(channels, channels, size, dilation) for dilation in dilations)
        self.convs2 = nn.ModuleList(_conv(channels, channels, size) for _ in dilations)

    def forward(self, x: Tensor) -> Tensor:
        for dilated, plain in zip(self.convs1, self.convs2, strict=True):
            x = x + plain(functional.leaky_relu(dilated(functional.leaky_relu(x, _SLOPE)), _SLOPE))
        return x


class _ResBlock2(nn.Module):
    """The residual block of V3: each branch is one dilated convolution."""

    def __init__(self, channels: int, size: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.convs = nn.ModuleList(_conv(channels, channels, size, dilation) for dilation in dilations)

    def forward(self, x: Tensor) -> Tensor:
        for conv in self.convs:
            x = x + conv(functional.leaky_relu(x, _SLOPE))
        return x


class HiFiGANGenerator(nn.Module):
    """HiFi-GAN's generator, from log-mels `[batch, n_mels, frames]` to `[batch, frames * prod(upsample_rates)]`."""

    def __init__(
        self,
        n_mels: int,
        *,
        channels: int,
        upsample_rates: Sequence[int],
        upsample_kernel_sizes: Sequence[int],
        resblock: int,
        resblock_kernel_sizes: Sequence[int],
        resblock_dilations: Sequence[Sequence[int]],
    ) -> None:
        super().__init__()
        block = _ResBlock1 if resblock == 1 else _ResBlock2
        shapes = list(zip(resblock_kernel_sizes, resblock_dilations, strict=True))
        reach = max(size // 2 * (sum(dilations) + len(dilations)) for size, dilations in shapes)
        self.conv_pre = _conv(n_mels, channels, 7)
        self.ups, self.resblocks = nn.ModuleList(), nn.ModuleList()
        self.context, per_frame = 6, 1
        for rate, size in zip(upsample_rates, upsample_kernel_sizes, strict=True):
            self.ups.append(weight_norm(nn.ConvTranspose1d(channels, channels // 2, size, rate, (size - rate) // 2)))
            channels //= 2
            self.resblocks.extend(block(channels, *shape) for shape in shapes)
            per_frame *= rate
            self.context += math.ceil((reach + size) / per_frame)
        self.conv_post = _conv(channels, 1, 7)

    def forward(self, log_mel: Tensor) -> Tensor:
        x = self.conv_pre(log_mel)
        count = len(self.resblocks) // len(self.ups)
        for stage, upsample in enumerate(self.ups):
            x = upsample(functional.leaky_relu(x, _SLOPE))
            x = sum(self.resblocks[stage * count + branch](x) for branch in range(count)) / count
        # The published model has PyTorch's default slope in this one place.
        return torch.tanh(in_float32(self.conv_post, functional.leaky_relu(x)))[:, 0]
