"""An encoder and a decoder of strided convolutions on the wave itself, after SoundStream (Zeghidour et al., 2021)."""

import itertools
import math
import operator
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dalsegno.nn.precision import in_float32

DILATIONS = (1, 3, 9)


def _conv(inputs: int, outputs: int, size: int, dilation: int = 1) -> nn.Module:
    return _with_weight_norm(nn.Conv1d(inputs, outputs, size, dilation=dilation, padding=dilation * (size // 2)))


def _with_weight_norm(conv: nn.Conv1d | nn.ConvTranspose1d) -> nn.Module:
    assert conv.bias is not None
    nn.init.zeros_(conv.bias)  # Random biases would drown a quiet wave within a few layers.
    weight_norm(conv)
    return conv


class _ResidualUnit(nn.Module):
    """A dilated convolution and a pointwise one, with a skip connection."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.ELU(), _conv(channels, channels, 7, dilation), nn.ELU(), _conv(channels, channels, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        update: Tensor = self.branch(x)
        return x + update


def receptive_frames(strides: Sequence[int]) -> int:
    """How many frames to each side either network can see."""
    spacings = itertools.accumulate(strides, operator.mul, initial=1)
    samples = 3 + sum(spacing * (3 * sum(DILATIONS) + 2 * s) for spacing, s in zip(spacings, strides, strict=False))
    return math.ceil(samples / math.prod(strides)) + 3


class WaveformEncoder(nn.Module):
    """A convolutional encoder from waves `[batch, frames * hop_length]` to latents `[batch, frames, dim]`.

    Each stride doubles the channels.
    """

    def __init__(self, *, dim: int, channels: int, strides: Sequence[int]) -> None:
        super().__init__()
        self.context = receptive_frames(strides)
        self.layers = nn.Sequential(_conv(1, channels, 7))
        for stride in strides:
            down = nn.Conv1d(channels, 2 * channels, 2 * stride, stride, (stride + 1) // 2)
            self.layers.extend(
                [*(_ResidualUnit(channels, dilation) for dilation in DILATIONS), nn.ELU(), _with_weight_norm(down)]
            )
            channels *= 2
        self.layers.extend([nn.ELU(), _conv(channels, dim, 3)])

    def forward(self, wave: Tensor) -> Tensor:
        first, *others = self.layers
        x = in_float32(first, wave[:, None])
        for layer in others:
            x = layer(x)
        return x.transpose(1, 2)


class WaveformDecoder(nn.Module):
    """A convolutional decoder from latents to waves: the encoder's mirror image."""

    def __init__(self, *, dim: int, channels: int, strides: Sequence[int]) -> None:
        super().__init__()
        self.context = receptive_frames(strides)
        channels *= 2 ** len(strides)
        self.layers = nn.Sequential(_conv(dim, channels, 7))
        for stride in reversed(strides):
            up = nn.ConvTranspose1d(channels, channels // 2, 2 * stride, stride, (stride + 1) // 2, stride % 2)
            channels //= 2
            self.layers.extend(
                [nn.ELU(), _with_weight_norm(up), *(_ResidualUnit(channels, dilation) for dilation in DILATIONS)]
            )
        self.layers.extend([nn.ELU(), _conv(channels, 1, 7)])

    def forward(self, latents: Tensor) -> Tensor:
        *others, last = self.layers
        x = latents.transpose(1, 2)
        for layer in others:
            x = layer(x)
        return in_float32(last, x)[:, 0].tanh()
