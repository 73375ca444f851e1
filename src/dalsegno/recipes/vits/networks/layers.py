"""The layers that several of the networks share."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def same_conv(inputs: int, outputs: int, size: int, *, dilation: int = 1, groups: int = 1) -> nn.Conv1d:
    """A convolution of odd `size` whose output is as long as its input."""
    return nn.Conv1d(inputs, outputs, size, padding=dilation * (size // 2), dilation=dilation, groups=groups)


class ChannelNorm(nn.Module):
    """Layer normalisation over the channels of `[batch, channels, time]`."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.gamma = nn.Parameter(torch.ones(channels))
        self.beta = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x.transpose(1, 2), (self.channels,), self.gamma, self.beta).transpose(1, 2)


class WaveNet(nn.Module):
    """A stack of non-causal gated convolutions, whose result is the sum of their skip outputs."""

    def __init__(self, channels: int, layers: int, condition_channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.in_layers = nn.ModuleList(same_conv(channels, 2 * channels, 5) for _ in range(layers))
        widths = [2 * channels] * (layers - 1) + [channels]  # The last layer has no residual output.
        self.res_skip_layers = nn.ModuleList(nn.Conv1d(channels, width, 1) for width in widths)
        if condition_channels:
            self.cond_layer = nn.Conv1d(condition_channels, 2 * channels * layers, 1)

    def forward(self, x: Tensor, mask: Tensor, speaker: Tensor | None) -> Tensor:
        width = self.channels
        biases = None if speaker is None else self.cond_layer(speaker).split(2 * width, 1)
        skips = []
        for index, (conv, project) in enumerate(zip(self.in_layers, self.res_skip_layers, strict=True)):
            gates = conv(x)
            if biases is not None:
                gates = gates + biases[index]
            value, gate = gates.split(width, 1)
            output = project(torch.tanh(value) * torch.sigmoid(gate))
            if index < len(self.in_layers) - 1:
                residual, output = output.split(width, 1)
                x = (x + residual) * mask
            skips.append(output)
        total: Tensor = sum(skips[1:], skips[0])
        return total * mask


class ChannelFlip(nn.Module):
    """The step of a flow that reverses the order of the channels. It is its own inverse."""

    def forward(self, x: Tensor) -> Tensor:
        return x.flip(1)
