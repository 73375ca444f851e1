"""Vocos's generator (Siuzdak, 2023), with the published parameter names."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from dalsegno.audio import Mel, MelTransform, stft
from dalsegno.audio.mel import left_padding

_EPSILON = 1e-6
_MAX_MAGNITUDE = 100


class _Block(nn.Module):
    """A ConvNeXt block on `[batch, frames, channels]`."""

    def __init__(self, channels: int, hidden: int, scale: float) -> None:
        super().__init__()
        self.dwconv = nn.Conv1d(channels, channels, 7, padding=3, groups=channels)
        self.norm = nn.LayerNorm(channels, _EPSILON)
        self.pwconv1 = nn.Linear(channels, hidden)
        self.pwconv2 = nn.Linear(hidden, channels)
        self.gamma = nn.Parameter(torch.full((channels,), scale))

    def forward(self, x: Tensor) -> Tensor:
        mixed = self.norm(self.dwconv(x.transpose(1, 2)).transpose(1, 2))
        update: Tensor = self.pwconv2(functional.gelu(self.pwconv1(mixed)))
        return x + self.gamma * update


class _Backbone(nn.Module):
    """From log-mels `[batch, n_mels, frames]` to features `[batch, frames, channels]`."""

    def __init__(self, n_mels: int, channels: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.embed = nn.Conv1d(n_mels, channels, 7, padding=3)
        self.norm = nn.LayerNorm(channels, _EPSILON)
        self.convnext = nn.Sequential(*(_Block(channels, hidden, 1 / layers) for _ in range(layers)))
        self.final_layer_norm = nn.LayerNorm(channels, _EPSILON)
        for name, parameter in self.named_parameters():
            if parameter.ndim > 1:
                nn.init.normal_(parameter, std=0.02)
            elif name.endswith("bias"):
                nn.init.zeros_(parameter)

    def forward(self, log_mel: Tensor) -> Tensor:
        features: Tensor = self.final_layer_norm(self.convnext(self.norm(self.embed(log_mel).transpose(1, 2))))
        return features


class VocosGenerator(nn.Module):
    """Vocos's generator, from log-mels `[batch, n_mels, frames]` to waves `[batch, frames * hop_length]`.

    With centred frames the published one ends a hop sooner, and so falls short of the recording's end.
    """

    window: Tensor

    def __init__(self, mel: Mel, *, channels: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.mel = mel
        self.context = 3 * (layers + 1) + math.ceil(mel.n_fft / mel.hop_length)
        self.backbone = _Backbone(mel.n_mels, channels, hidden, layers)
        self.head = nn.ModuleDict({"out": nn.Linear(channels, 2 * (mel.n_fft // 2 + 1))})
        self.register_buffer("window", MelTransform(mel).window, persistent=False)

    def forward(self, log_mel: Tensor) -> Tensor:
        magnitude, phase = self.predict_polar(log_mel)
        spectra = magnitude * torch.complex(phase.cos(), phase.sin())
        return stft.istft(spectra, self.window, self.mel.hop_length, left_padding(self.mel))

    def predict_polar(self, log_mel: Tensor) -> tuple[Tensor, Tensor]:
        """The predicted magnitudes and phases, `[batch, frames, bins]`."""
        features = self.backbone(log_mel)
        with torch.autocast(features.device.type, enabled=False):
            log_magnitude, phase = self.head["out"](features.float()).chunk(2, -1)
            # Limited before the exponential, whose overflow would make the gradient NaN.
            return log_magnitude.clamp(max=math.log(_MAX_MAGNITUDE)).exp(), phase
