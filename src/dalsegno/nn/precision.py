"""Keeping waveforms out of half precision."""

from collections.abc import Callable

import torch
from torch import Tensor


def in_float32(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a layer that reads or writes a waveform, in float32 even under autocast.

    bfloat16 keeps 8 bits of a sample. Its rounding noise is louder than the top of the spectrum of speech, so the
    losses would measure it, and the discriminators could not hear beneath it.
    """
    if not torch.is_autocast_enabled(x.device.type):
        return layer(x)
    with torch.autocast(x.device.type, enabled=False):
        return layer(x.float())
