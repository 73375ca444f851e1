"""The sizes that decide the shape of every tensor in a VITS model."""

import dataclasses
import math
from typing import Literal

from dalsegno.errors import ConfigError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    """The sizes of a VITS model. The defaults are the paper's, which Piper calls `high`.

    Attributes:
        symbols: The number of rows in the phoneme embedding.
        speakers: The number of speakers.
        speaker_channels: The width of the speaker embedding, which only a model of several speakers has.
        latent_channels: The width of the latents, from which the decoder makes the wave.
        hidden_channels: The width of the text encoder, the flow and the posterior encoder.
        filter_channels: The width of the text encoder's feed-forward layers.
        heads: The number of attention heads in the text encoder.
        encoder_layers: The number of layers in the text encoder.
        encoder_kernel_size: The kernel size of the text encoder's feed-forward layers.
        flow_layers: The number of WaveNet layers in each step of the flow.
        posterior_layers: The number of WaveNet layers in the posterior encoder.
        n_fft: The FFT size of the spectrogram that the posterior encoder takes.
        decoder_channels: The width of the decoder's first layer. Each upsampling halves it.
        upsample_rates: The factor of each of the decoder's upsamplings. Their product is the samples in a frame.
        upsample_kernel_sizes: The kernel size of each upsampling.
        resblock: 1 has two convolutions in each of the decoder's residual branches, and 2 has one.
        resblock_kernel_sizes: The kernel size of each residual block that follows an upsampling.
        resblock_dilations: A list of dilations for each of those blocks.
    """

    symbols: int = 256
    speakers: int = 1
    speaker_channels: int = 512
    latent_channels: int = 192
    hidden_channels: int = 192
    filter_channels: int = 768
    heads: int = 2
    encoder_layers: int = 6
    encoder_kernel_size: int = 3
    flow_layers: int = 4
    posterior_layers: int = 16
    n_fft: int = 1024
    decoder_channels: int = 512
    upsample_rates: tuple[int, ...] = (8, 8, 2, 2)
    upsample_kernel_sizes: tuple[int, ...] = (16, 16, 4, 4)
    resblock: Literal[1, 2] = 1
    resblock_kernel_sizes: tuple[int, ...] = (3, 7, 11)
    resblock_dilations: tuple[tuple[int, ...], ...] = ((1, 3, 5), (1, 3, 5), (1, 3, 5))

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if field.type is int and getattr(self, field.name) < 1:
                raise ConfigError(f"model {field.name} must be at least 1, not {getattr(self, field.name)}.")
        if self.latent_channels % 2:
            raise ConfigError(f"The flow halves latent_channels, so it must be even, not {self.latent_channels}.")
        if self.hidden_channels % self.heads:
            raise ConfigError(f"hidden_channels ({self.hidden_channels}) must be a multiple of heads ({self.heads}).")
        rates, sizes = self.upsample_rates, self.upsample_kernel_sizes
        if not rates or min(rates) < 1:
            raise ConfigError(f"upsample_rates must be one or more positive numbers, not {list(rates)}.")
        if len(rates) != len(sizes) or any(k < r or (k - r) % 2 for r, k in zip(rates, sizes, strict=True)):
            raise ConfigError(
                f"upsample_kernel_sizes {list(sizes)} must exceed upsample_rates {list(rates)} by even numbers, "
                f"one for one. Use {[2 * rate + rate % 2 for rate in rates]}."
            )
        if self.decoder_channels < 2 ** len(rates):
            raise ConfigError(f"decoder_channels is halved {len(rates)} times, so make it at least {2 ** len(rates)}.")
        if any(size % 2 == 0 for size in (*self.resblock_kernel_sizes, self.encoder_kernel_size)):
            raise ConfigError("resblock_kernel_sizes and encoder_kernel_size must be odd.")
        if not self.resblock_dilations or len(self.resblock_dilations) != len(self.resblock_kernel_sizes):
            raise ConfigError("resblock_dilations must have one list for each of resblock_kernel_sizes.")
        if self.n_fft < self.hop_length:
            raise ConfigError(f"n_fft must be at least {self.hop_length}, the product of upsample_rates.")

    @property
    def hop_length(self) -> int:
        """Samples for each latent frame."""
        return math.prod(self.upsample_rates)

    @property
    def condition_channels(self) -> int:
        """The width of the speaker embedding that the networks take, or 0 if there is one speaker."""
        return self.speaker_channels if self.speakers > 1 else 0


_MEDIUM = Architecture(
    decoder_channels=256,
    upsample_rates=(8, 8, 4),
    upsample_kernel_sizes=(16, 16, 8),
    resblock=2,
    resblock_kernel_sizes=(3, 5, 7),
    resblock_dilations=((1, 2), (2, 6), (3, 12)),
)

# Piper's `low` is its `medium` at 16 kHz.
PIPER_SIZES = {
    "x_low": dataclasses.replace(_MEDIUM, latent_channels=96, hidden_channels=96, filter_channels=384),
    "low": _MEDIUM,
    "medium": _MEDIUM,
    "high": Architecture(),
}
