"""The encoder and decoder of DAC, the Descript Audio Codec (Kumar et al., 2023).

As in transformers, the weights are plain and not normalised. The layers have its names, so one state dict fits both.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from dalsegno.nn.precision import in_float32
from dalsegno.recipes.codec.waveform import DILATIONS, receptive_frames

_Conv = TypeVar("_Conv", nn.Conv1d, nn.ConvTranspose1d)


class Snake(nn.Module):
    """The periodic activation `x + sin²(αx) / α` (Ziyin et al., 2020), with a learnt α for each channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(1, channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + (self.alpha * x).sin().square() * (self.alpha + 1e-9).reciprocal()


def conv(inputs: int, outputs: int, size: int, dilation: int = 1) -> nn.Conv1d:
    """A convolution that keeps the length."""
    return _zero_bias(nn.Conv1d(inputs, outputs, size, dilation=dilation, padding=dilation * (size // 2)))


def _zero_bias(layer: _Conv) -> _Conv:
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


class _ResidualUnit(nn.Module):
    """A dilated convolution and a pointwise one, with a skip connection."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.snake1, self.conv1 = Snake(channels), conv(channels, channels, 7, dilation)
        self.snake2, self.conv2 = Snake(channels), conv(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        update: Tensor = self.conv2(self.snake2(self.conv1(self.snake1(x))))
        return x + update


def _residual_units(channels: int) -> dict[str, nn.Module]:
    return {f"res_unit{number}": _ResidualUnit(channels, dilation) for number, dilation in enumerate(DILATIONS, 1)}


class DACEncoder(nn.Module):
    """An encoder from waves `[batch, frames * hop_length]` to latents `[batch, frames, dim]`.

    Each stride doubles the channels.
    """

    def __init__(self, *, dim: int, channels: int, strides: Sequence[int]) -> None:
        super().__init__()
        self.context = receptive_frames(strides)
        self.conv1, self.block = conv(1, channels, 7), nn.Sequential()
        for stride in strides:
            down = _zero_bias(nn.Conv1d(channels, 2 * channels, 2 * stride, stride, (stride + 1) // 2))
            self.block.append(nn.Sequential(OrderedDict(_residual_units(channels), snake1=Snake(channels), conv1=down)))
            channels *= 2
        self.snake1, self.conv2 = Snake(channels), conv(channels, dim, 3)

    def forward(self, wave: Tensor) -> Tensor:
        latents: Tensor = self.conv2(self.snake1(self.block(in_float32(self.conv1, wave[:, None]))))
        return latents.transpose(1, 2)


class DACDecoder(nn.Module):
    """A decoder from latents to waves. It undoes the encoder's `strides`, and each halves the channels.

    An odd stride loses its last output, so the wave can be a few samples shorter than its frames.
    """

    def __init__(self, *, dim: int, channels: int, strides: Sequence[int]) -> None:
        super().__init__()
        self.context = receptive_frames(strides)
        self.conv1, self.block = conv(dim, channels, 7), nn.Sequential()
        for stride in reversed(strides):
            up = _zero_bias(nn.ConvTranspose1d(channels, channels // 2, 2 * stride, stride, (stride + 1) // 2))
            layers = OrderedDict(snake1=Snake(channels), conv_t1=up, **_residual_units(channels // 2))
            self.block.append(nn.Sequential(layers))
            channels //= 2
        self.snake1, self.conv2 = Snake(channels), conv(channels, 1, 7)

    def forward(self, latents: Tensor) -> Tensor:
        features = self.snake1(self.block(self.conv1(latents.transpose(1, 2))))
        return in_float32(self.conv2, features)[:, 0].tanh()
