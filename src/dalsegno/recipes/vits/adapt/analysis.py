"""The two networks that only training needs, which are fitted to what the base voice itself says."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

import dalsegno as ds
from dalsegno.recipes.vits.architecture import Architecture
from dalsegno.recipes.vits.networks.adapter import ConvNeXt
from dalsegno.recipes.vits.networks.spectral_filter import triangular_bands
from dalsegno.recipes.vits.spectrograms import linear_spectrogram

_LEVEL = 0.05
_BANDS, _TOP_HERTZ = 40, 7000
_FLOOR = 1e-4  # Of a band's power, at that level. It hides how quiet the pauses are.
_MIDDLE_HERTZ, _TOP_PITCH = 150, 600


class Pitch(NamedTuple):
    """For each frame, the pitch in octaves above 150 Hz, and 1 if it is voiced or else 0."""

    octaves: Tensor
    voiced: Tensor


def measure_pitch(wave: Tensor, sizes: Architecture, sample_rate: int) -> Pitch:
    """That of each latent frame."""
    hop = sizes.hop_length
    track = ds.audio.pitch(wave[hop // 2 :].cpu(), sample_rate, hop, f_max=_TOP_PITCH)
    octaves = torch.log2(track.hertz.clamp(min=1) / _MIDDLE_HERTZ)
    return Pitch(octaves.to(wave.device), track.voiced.float().to(wave.device))


def power_spectrogram(wave: Tensor, sizes: Architecture) -> Tensor:
    """`[bins, frames]`, with the wave at a standard level."""
    return linear_spectrogram(wave * _LEVEL / wave.square().mean().sqrt().clamp(min=1e-6), sizes).square()


def band_means(bands: int, bins: int, sample_rate: int) -> Tensor:
    """Weights `[bands, bins]` that average a spectrum over each band."""
    weights = triangular_bands(bands, bins, sample_rate)
    return weights / weights.sum(1, keepdim=True).clamp(min=1e-6)


class Analyzer(nn.Module):
    """A stand-in for the posterior encoder that a published voice lacks, and an estimator of a latent's pitch.

    Attributes:
        posterior: The prior mean of each frame, from its `features`. It serves to align a recording with its text.
        pitch: The octaves that the decoder will sound, from its first layer's output. Unlike a pitch tracker it has a
            gradient, and it costs a hundredth of decoding.
    """

    bands: Tensor

    def __init__(self, sizes: Architecture, sample_rate: int) -> None:
        super().__init__()
        self.sizes = sizes
        bins = min(round(_TOP_HERTZ / sample_rate * sizes.n_fft), sizes.n_fft // 2) + 1
        top_rate = round(2 * (bins - 1) * sample_rate / sizes.n_fft)
        self.register_buffer("bands", band_means(_BANDS, bins, top_rate), persistent=False)
        self.posterior = ConvNeXt(_BANDS, sizes.latent_channels, channels=160, layers=4)
        self.pitch = ConvNeXt(sizes.decoder_channels, 1, channels=64, layers=3)

    def features(self, wave: Tensor) -> Tensor:
        """Log band powers `[bands, frames]`, less each band's mean, which tells mostly of the microphone."""
        log_power = (self.bands @ power_spectrogram(wave, self.sizes)[: self.bands.shape[1]] + _FLOOR).log()
        return (log_power - log_power.mean(1, keepdim=True)) / 4


def perturb(features: Tensor) -> Tensor:
    """A batch of features as other speakers would give them: with the formants moved, and with a smooth noise."""
    batch, bands, frames = features.shape
    device = features.device
    stretch = 1 + 0.12 * (2 * torch.rand(batch, 1, 1, device=device) - 1)
    places = torch.arange(bands, device=device)
    sources = (places[:, None] * stretch).clamp(max=bands - 1)
    warp = (1 - (sources - places).abs()).clamp(min=0)
    cosines = torch.cos(torch.pi * (places[:, None] + 0.5) / bands * torch.arange(8, device=device))
    noise = 0.06 * torch.randn(batch, 8, 1, device=device) + 0.03 * torch.randn(batch, 8, frames, device=device)
    contrast = 1 + 0.2 * (2 * torch.rand(batch, 1, 1, device=device) - 1)
    return warp @ features * contrast + cosines @ noise
