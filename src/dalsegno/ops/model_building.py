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
    """The padding on each side with which a convolution of stride 1 keeps its length."""
    total = dilation * (kernel_size - 1)
    if total % 2:
        raise ConfigError(
            f"A kernel of {kernel_size} with dilation {dilation} needs uneven padding, {(total // 2, total // 2 + 1)}, "
            "to keep its length. Give the convolution padding='same', or use an odd kernel."
        )
    return total // 2


def flat_padding(pairs: Sequence[Sequence[int]]) -> list[int]:
    """A `(before, after)` pair for each axis, as the list that `torch.nn.functional.pad` takes."""
    return [side for before, after in reversed(pairs) for side in (before, after)]


def gated_tanh(x: Tensor, *, axis: int = 1) -> Tensor:
    """WaveNet's gate: the tanh of the first half of the channels times the sigmoid of the second."""
    if x.shape[axis] % 2:
        raise DataError(f"The gate needs an even number of channels on axis {axis}, not the shape {list(x.shape)}.")
    signal, gate = x.chunk(2, axis)
    return signal.tanh() * gate.sigmoid()


@torch.no_grad()
def init_weights(module: nn.Module, mean: float = 0.0, std: float = 0.01) -> None:
    """Draw normal weights for every convolution in `module`, also under weight norm. Biases stay."""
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
    """The result of `model_size`. `bytes` covers parameters and buffers, and a tied weight counts once."""

    parameters: int
    trainable: int
    bytes: int

    def __str__(self) -> str:
        return f"{self.parameters:,} parameters ({self.trainable:,} trainable), {files.format_size(self.bytes)}"


def model_size(module: nn.Module) -> ModelSize:
    """A module's `parameters`, its `trainable` ones, and its `bytes`. Print it for a summary."""
    weights = list(module.parameters())
    return ModelSize(
        sum(weight.numel() for weight in weights),
        sum(weight.numel() for weight in weights if weight.requires_grad),
        sum(tensor.numel() * tensor.element_size() for tensor in (*weights, *module.buffers())),
    )
