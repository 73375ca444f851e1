"""An encoder and a decoder that work on spectra at the frame rate, which a CPU can train."""

import math

import torch
from torch import Tensor, nn

from dalsegno.audio import Mel, MelTransform, stft
from dalsegno.audio.mel import left_padding
from dalsegno.audio.mel_inverse import refine_phase
from dalsegno.nn.blocks import ConvNeXtBlock


class MagnitudeSTFT(nn.Module):
    """A transform from waves `[batch, frames * hop_length]` to magnitudes `[batch, frames, bins]`, and to log-mels."""

    window: Tensor
    filters: Tensor

    def __init__(self, mel: Mel) -> None:
        super().__init__()
        self.mel, transform = mel, MelTransform(mel)
        self.register_buffer("window", transform.window, persistent=False)
        self.register_buffer("filters", transform.filters.T.contiguous(), persistent=False)

    def forward(self, wave: Tensor) -> Tensor:
        left, hop = left_padding(self.mel), self.mel.hop_length
        padded = stft.reflect_pad(wave.float(), left, self.mel.n_fft - hop - left)
        return stft.magnitude(stft.stft(padded, self.window, hop), self.mel.epsilon)

    def log_mel(self, magnitude: Tensor) -> Tensor:
        """The floor is added, since a clamp would leave what falls below it without a gradient."""
        with torch.autocast(magnitude.device.type, enabled=False):
            return (magnitude @ self.filters + self.mel.floor).log()


def build_backbone(inputs: int, channels: int, hidden: int, layers: int) -> nn.Sequential:
    blocks = (ConvNeXtBlock(channels, hidden, 1 / layers) for _ in range(layers))
    return nn.Sequential(nn.Linear(inputs, channels), *blocks, nn.LayerNorm(channels))


class SpectralEncoder(nn.Module):
    """An encoder from waves `[batch, frames * hop_length]` to latents `[batch, frames, dim]`, blind to phase."""

    def __init__(self, mel: Mel, *, dim: int, channels: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.context = 3 * layers + math.ceil(mel.n_fft / mel.hop_length)
        self.analysis = MagnitudeSTFT(mel)
        self.backbone = build_backbone(mel.n_fft // 2 + 1 + mel.n_mels, channels, hidden, layers)
        self.project = nn.Linear(channels, dim)

    def forward(self, wave: Tensor) -> Tensor:
        magnitude = self.analysis(wave)
        # Compressed bins show the harmonics, and log-mels the quiet parts. Both are brought to about ±1.
        features = torch.cat([2 * magnitude**0.3 - 1, (self.analysis.log_mel(magnitude) + 5) / 2.5], -1)
        latents: Tensor = self.project(self.backbone(features))
        return latents


class SpectralDecoder(nn.Module):
    """A decoder that predicts magnitudes and phases, and improves the phases by `projections` of Griffin-Lim."""

    window: Tensor

    def __init__(self, mel: Mel, *, dim: int, channels: int, hidden: int, layers: int, projections: int) -> None:
        super().__init__()
        self.mel, self.projections = mel, projections
        self.context = 3 * layers + (projections + 1) * math.ceil(mel.n_fft / mel.hop_length)
        self.backbone = build_backbone(dim, channels, hidden, layers)
        self.level = nn.Linear(channels, mel.n_fft // 2 + 1)
        self.phase = nn.Linear(channels, mel.n_fft // 2 + 1)
        self.register_buffer("window", MelTransform(mel).window, persistent=False)

    def forward(self, latents: Tensor) -> Tensor:
        return self.refine_and_invert(*self.predict_spectra(latents))

    def predict_spectra(self, latents: Tensor) -> tuple[Tensor, Tensor]:
        """Magnitudes and unit phasors, each `[batch, frames, bins]`."""
        x = self.backbone(latents).float()
        with torch.autocast(x.device.type, enabled=False):
            phase = self.phase(x)
            return (2 * self.level(x) - 2).clamp(max=8).exp(), torch.complex(phase.cos(), phase.sin())

    def invert(self, magnitude: Tensor, phasors: Tensor) -> Tensor:
        """The wave with these very phases."""
        return stft.istft(magnitude * phasors, self.window, self.mel.hop_length, left_padding(self.mel))

    def refine_and_invert(self, magnitude: Tensor, phasors: Tensor) -> Tensor:
        """The wave after the projections. No gradient passes through those, where it would be mostly noise."""
        phasors = refine_phase(magnitude, phasors, self.window, self.mel, self.projections, softness=0.2)
        return self.invert(magnitude, phasors)
