"""The signal processing of the synthesiser: a comb of harmonics and noise, each through a filter that moves."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dalsegno.audio import stft

OVERLAP = 4  # Frames that each sample lies in.
# As a share of the sample rate. The margin is for the sidebands that a moving pitch gives each harmonic.
_MAX_HARMONIC_FREQUENCY = 0.49
_BLOCK = 1024


def harmonic_comb(f0: Tensor, sample_rate: int, hop_length: int) -> Tensor:
    """All harmonics of a pitch `[frames]` that lie below half the rate, at equal strength and with power 1 in all.

    Their sum has a closed form, and the highest fades as it nears the limit, so nothing aliases and nothing clicks.
    The phase is summed in float64 on the CPU, which is exact over hours and the same on every device.
    """
    return torch.cat(list(stream_comb(f0, sample_rate, hop_length)))


def stream_comb(f0: Tensor, sample_rate: int, hop_length: int) -> Iterator[Tensor]:
    """`harmonic_comb` in blocks."""
    f0 = f0.double().cpu()
    ahead, fractions = torch.cat([f0[1:], f0[-1:]]), torch.arange(hop_length) / hop_length
    start_phase = 0.0
    for current, following in zip(f0.split(_BLOCK), ahead.split(_BLOCK), strict=True):
        cycles = (current[:, None] + (following - current)[:, None] * fractions).flatten() / sample_rate
        total = cycles.cumsum(0) + start_phase
        phase, start_phase = (total - total.round()).float(), total[-1].item() % 1
        harmonics = (_MAX_HARMONIC_FREQUENCY / cycles.float() - 1).clamp_min(0)
        whole = harmonics.floor()
        wave = (whole + 0.5) * torch.sinc((2 * whole + 1) * phase) / torch.sinc(phase) - 0.5
        wave += (harmonics - whole) * torch.cos(2 * math.pi * (whole + 1) * phase)
        yield wave * (2 / harmonics.clamp_min(1)).sqrt()


class TimeVaryingFilters(nn.Module):
    """A filter for the harmonics and one for the noise, whose responses change from frame to frame.

    They shape sources `[batch, 2, frames * hop_length]` by natural-log gains `[batch, 2, frames, bands]`, and sum them.

    The gains are joined into a smooth curve, which holds at any pitch. Each filter has minimum phase, as the vocal
    tract nearly has: it rings after each pulse of the comb, and not before.
    """

    window: Tensor
    to_gain: Tensor
    to_phase: Tensor

    def __init__(self, sample_rate: int, hop_length: int, bands: int) -> None:
        super().__init__()
        self.hop_length, size = hop_length, OVERLAP * hop_length
        positions = np.log1p(np.fft.rfftfreq(size, 1 / sample_rate) / 1500)
        gains = np.stack([np.interp(positions, np.linspace(0, positions[-1], bands), row) for row in np.eye(bands)])
        cepstra = np.fft.irfft(gains, size)
        cepstra[:, size // 2 :] = 0
        self.register_buffer("window", torch.hann_window(size), persistent=False)
        self.register_buffer("to_gain", torch.from_numpy(gains).float(), persistent=False)
        self.register_buffer("to_phase", torch.from_numpy(2 * np.fft.rfft(cepstra).imag).float(), persistent=False)

    def forward(self, sources: Tensor, gains: Tensor) -> Tensor:
        half = len(self.window) // 2
        with torch.autocast(sources.device.type, enabled=False):
            padded = functional.pad(sources, (half, half - self.hop_length))
            harmonics, noise = stft.stft(padded, self.window, self.hop_length).unbind(1)
            magnitudes, phase = (gains.float() @ self.to_gain).exp(), gains[:, 0].float() @ self.to_phase
            voice = torch.complex(magnitudes[:, 0] * phase.cos(), magnitudes[:, 0] * phase.sin())
            # The phase of noise cannot be heard, so its filter needs none.
            return stft.istft(harmonics * voice + noise * magnitudes[:, 1], self.window, self.hop_length, half)
