"""The sources of a source-filter model: a train of pulses at a given pitch, and noise."""

import math

import numpy as np
import torch
from torch import Tensor

from dalsegno.audio import stft

PERIOD = 256  # Frames. Both sources are the same for any part of the input that starts at a multiple of this.
PHASE_BLOCK = 32  # Frames, in which the pulses make a whole number of cycles.
_UNIT = 2**16  # Phases are whole numbers of this part of a cycle, so that every device sums them alike.


def pulse_train(cycles: Tensor, hop_length: int) -> Tensor:
    """Band-limited pulses `[batch, frames * hop_length]` of unit power, for `[batch, frames]` of cycles a frame.

    A phase is the sum of all the frequencies before it, so a chunk of a long input could not know its own. The pitch is
    therefore moved by up to half a cycle in each block of frames, about 1 Hz, so that every block starts at phase 0.
    """
    steps = (cycles * _UNIT).round().long()
    padded = torch.cat([steps[:, :1], steps, steps[:, -1:]], 1)
    at_start, at_end = (padded[:, :-2] + steps) // 2, (steps + padded[:, 2:]) // 2
    advance = (at_start + at_end) // 2
    after = advance.cumsum(1)
    before = after - advance

    frame = torch.arange(steps.shape[1], device=steps.device)
    first = frame // PHASE_BLOCK * PHASE_BLOCK
    last = torch.minimum(first + PHASE_BLOCK - 1, frame[-1])
    total = after[:, last] - before[:, first]
    correction = (_UNIT // 2 - (total + _UNIT // 2) % _UNIT) // PHASE_BLOCK
    start = (before - before[:, first] + (frame - first) * correction) % _UNIT

    offset, speed, change = (x[..., None] / _UNIT for x in (start, at_start + correction, at_end - at_start))
    time = torch.arange(hop_length, device=steps.device) / hop_length
    phase = offset + time * (speed + time * change / 2)
    phase = phase - phase.floor() - 0.5
    period = hop_length / (at_start[..., None] / _UNIT + time * change)
    angle = (math.pi * phase * period).abs().clamp_min(1e-3)
    return (angle.sin() / angle * (math.pi * phase).cos().square() * period.sqrt()).flatten(1)


def noise_spectra(window: Tensor, hop_length: int) -> Tensor:
    """The STFT `[PERIOD, bins, 2]` of a loop of white noise with unit power, which is the same on every machine."""
    noise = torch.from_numpy(np.random.RandomState(0).randn(PERIOD * hop_length)).float()
    repeated = noise.tile(2 + len(window) // len(noise))
    return torch.view_as_real(stft.stft(repeated, window, hop_length)[:PERIOD]).clone()
