"""Helpers for building networks: padding, gated activation, weight initialization and model size."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from dalsegno import files
from dalsegno.errors import ConfigError, DataError

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


def same_padding(kernel_size: int, dilation: int = 1) -> int:
    """Return the padding on each side with which a convolution of stride 1 keeps its input's length.

    Args:
        kernel_size: The convolution's kernel size. It is an error if the two sides would need different padding.
        dilation: The convolution's dilation.
    """
    total = dilation * (kernel_size - 1)
    if total % 2:
        raise ConfigError(
            f"A kernel of {kernel_size} with dilation {dilation} needs uneven padding, {(total // 2, total // 2 + 1)}, "
            "to keep its length. Give the convolution padding='same', or use an odd kernel."
        )
    return total // 2


def flat_padding(pairs: Sequence[Sequence[int]]) -> list[int]:
    """Return padding as the flat list that `torch.nn.functional.pad` takes, which begins with the last axis.

    Args:
        pairs: A `(before, after)` pair for each axis, in the order of the axes.
    """
    return [side for before, after in reversed(pairs) for side in (before, after)]


def gated_tanh(x: Tensor, *, axis: int = 1) -> Tensor:
    """Apply WaveNet's gate, the tanh of the first half of the channels times the sigmoid of the second half.

    Args:
        x: A tensor with an even number of channels.
        axis: The axis of the channels.
    """
    if x.shape[axis] % 2:
        raise DataError(f"The gate needs an even number of channels on axis {axis}, not the shape {list(x.shape)}.")
    signal, gate = x.chunk(2, axis)
    return signal.tanh() * gate.sigmoid()


@torch.no_grad()
def init_weights(module: nn.Module, mean: float = 0.0, std: float = 0.01) -> None:
    """Draw the weights of every convolution from a normal distribution, also under weight norm.

    Args:
        module: The model, which is changed in place. Its biases and its other layers stay as they are.
        mean: The distribution's mean.
        std: The distribution's standard deviation.
    """
    for layer in module.modules():
        if not isinstance(layer, _CONVOLUTIONS):
            continue
        if parametrize.is_parametrized(layer, "weight"):
            layer.weight = torch.empty_like(layer.weight).normal_(mean, std)
        elif (direction := dict(layer.named_parameters(recurse=False)).get("weight_v")) is not None:
            length = layer.get_parameter("weight_g")
            direction.normal_(mean, std)
            length.copy_(direction.float().square().sum_to_size(length.shape).sqrt())
            layer.weight = direction.detach().clone()
        else:
            getattr(layer, "weight_orig", layer.weight).normal_(mean, std)


class ModelSize(NamedTuple):
    """The result of `model_size`, a named tuple. Print it for a summary.

    Attributes:
        parameters: The number of parameter values. A tied weight counts once.
        trainable: How many of those require gradients.
        bytes: The memory that the parameters and buffers take.
    """

    parameters: int
    trainable: int
    bytes: int

    def __str__(self) -> str:
        return f"{self.parameters:,} parameters ({self.trainable:,} trainable), {files.format_size(self.bytes)}"


def model_size(module: nn.Module) -> ModelSize:
    """Count a model's parameters and bytes.

    Args:
        module: The model to measure.
    """
    weights = list(module.parameters())
    return ModelSize(
        sum(weight.numel() for weight in weights),
        sum(weight.numel() for weight in weights if weight.requires_grad),
        sum(tensor.numel() * tensor.element_size() for tensor in (*weights, *module.buffers())),
    )
