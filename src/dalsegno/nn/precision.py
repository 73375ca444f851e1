"""Keeping waveforms out of half precision."""

from typing import cast

import torch
from torch import Tensor, nn


def in_float32(layer: nn.Module, x: Tensor) -> Tensor:
    """Apply a layer that reads or writes a waveform, in float32 even under autocast.

    bfloat16 keeps 8 bits of a sample. Its rounding noise is louder than the top of the spectrum of speech, so the
    losses would measure it, and the discriminators could not hear beneath it.
    """
    is_mixed = torch.amp.is_autocast_available(x.device.type) and torch.is_autocast_enabled(x.device.type)
    if not is_mixed or any(each.dtype != torch.float32 for each in layer.parameters()):
        return cast(Tensor, layer(x))
    with torch.autocast(x.device.type, enabled=False):
        return cast(Tensor, layer(x.float()))
