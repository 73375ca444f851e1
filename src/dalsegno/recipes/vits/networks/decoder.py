"""The decoder: HiFi-GAN's generator (Kong, Kim and Bae, 2020) on latents."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from dalsegno.nn.precision import in_float32
from dalsegno.recipes.vits.architecture import Architecture
from dalsegno.recipes.vits.networks.layers import same_conv

_SLOPE = 0.1


class PairedResBlock(nn.Module):
    """A residual block whose branches are each a dilated convolution and a plain one."""

    def __init__(self, channels: int, size: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.convs1 = nn.ModuleList(same_conv(channels, channels, size, dilation=each) for each in dilations)
        self.convs2 = nn.ModuleList(same_conv(channels, channels, size) for _ in dilations)

    def forward(self, x: Tensor) -> Tensor:
        for dilated, plain in zip(self.convs1, self.convs2, strict=True):
            x = x + plain(functional.leaky_relu(dilated(functional.leaky_relu(x, _SLOPE)), _SLOPE))
        return x


class SingleResBlock(nn.Module):
    """A residual block whose branches are each one dilated convolution."""

    def __init__(self, channels: int, size: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.convs = nn.ModuleList(same_conv(channels, channels, size, dilation=each) for each in dilations)

    def forward(self, x: Tensor) -> Tensor:
        for conv in self.convs:
            x = x + conv(functional.leaky_relu(x, _SLOPE))
        return x


class Decoder(nn.Module):
    """The network from latents `[batch, channels, frames]` to waves `[batch, frames * hop_length]`."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        block = PairedResBlock if sizes.resblock == 1 else SingleResBlock
        shapes = list(zip(sizes.resblock_kernel_sizes, sizes.resblock_dilations, strict=True))
        channels = sizes.decoder_channels
        self.conv_pre = same_conv(sizes.latent_channels, channels, 7)
        self.ups, self.resblocks = nn.ModuleList(), nn.ModuleList()
        for rate, size in zip(sizes.upsample_rates, sizes.upsample_kernel_sizes, strict=True):
            self.ups.append(nn.ConvTranspose1d(channels, channels // 2, size, rate, (size - rate) // 2))
            channels //= 2
            self.resblocks.extend(block(channels, *shape) for shape in shapes)
        self.conv_post = nn.Conv1d(channels, 1, 7, padding=3, bias=False)
        if sizes.condition_channels:
            self.cond = nn.Conv1d(sizes.condition_channels, sizes.decoder_channels, 1)

    def forward(self, latents: Tensor, speaker: Tensor | None = None) -> Tensor:
        x = self.conv_pre(latents)
        if speaker is not None:
            x = x + self.cond(speaker)
        count = len(self.resblocks) // len(self.ups)
        for stage, upsample in enumerate(self.ups):
            x = upsample(functional.leaky_relu(x, _SLOPE))
            branches = [self.resblocks[stage * count + branch](x) for branch in range(count)]
            x = sum(branches[1:], branches[0]) / count
        # The published model has PyTorch's default slope in this one place.
        return torch.tanh(in_float32(self.conv_post, functional.leaky_relu(x)))[:, 0]
