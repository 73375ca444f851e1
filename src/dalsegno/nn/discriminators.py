"""Waveform discriminators: by period, by scale (both from HiFi-GAN) and by STFT resolution (UnivNet, DAC).

Each takes waves `[batch, samples]` and returns, for each of its sub-discriminators, the activations of each
layer. The last activation is that one's score. At full width, the first two have HiFi-GAN's
published shapes and parameter names.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm, weight_norm

from dalsegno.audio import stft
from dalsegno.nn.precision import in_float32

Activations = list[list[Tensor]]


class SubDiscriminator(nn.Module):
    """The base of a sub-discriminator: convolutions with leaky ReLUs, then one that scores."""

    def __init__(self, convs: Iterable[nn.Module], conv_post: nn.Module) -> None:
        super().__init__()
        self.convs = nn.ModuleList(convs)
        self.conv_post = conv_post

    def prepare_input(self, wave: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, wave: Tensor) -> list[Tensor]:
        first, *others = self.convs
        x = functional.leaky_relu(in_float32(first, self.prepare_input(wave)), 0.1)
        activations = [x]
        for conv in others:
            x = functional.leaky_relu(conv(x), 0.1)
            activations.append(x)
        return [*activations, self.conv_post(x)]


class _PeriodDiscriminator(SubDiscriminator):
    def __init__(self, period: int, channels: Sequence[int]) -> None:
        strided = [nn.Conv2d(a, b, (5, 1), (3, 1), (2, 0)) for a, b in pairwise([1, *channels])]
        last = nn.Conv2d(channels[-1], channels[-1], (5, 1), 1, (2, 0))
        super().__init__(map(weight_norm, [*strided, last]), weight_norm(nn.Conv2d(channels[-1], 1, (3, 1), 1, (1, 0))))
        self.period = period

    def prepare_input(self, wave: Tensor) -> Tensor:
        return stft.reflect_pad(wave, 0, -wave.shape[-1] % self.period).reshape(len(wave), 1, -1, self.period)


class _ScaleDiscriminator(SubDiscriminator):
    # Output channels as a multiple of the width, kernel size, stride and groups.
    _LAYERS = (
        (1, 15, 1, 1),
        (1, 41, 2, 4),
        (2, 41, 2, 16),
        (4, 41, 4, 16),
        (8, 41, 4, 16),
        (8, 41, 1, 16),
        (8, 5, 1, 1),
    )

    def __init__(self, halvings: int, width: int, norm: Callable[[nn.Conv1d], nn.Module]) -> None:
        convs, inputs = [], 1
        for multiple, size, stride, groups in self._LAYERS:
            convs.append(norm(nn.Conv1d(inputs, multiple * width, size, stride, size // 2, groups=groups)))
            inputs = multiple * width
        super().__init__(convs, norm(nn.Conv1d(inputs, 1, 3, 1, 1)))
        self.halvings = halvings

    def prepare_input(self, wave: Tensor) -> Tensor:
        x = wave[:, None]
        for _ in range(self.halvings):
            x = functional.avg_pool1d(x, 4, 2, padding=2)
        return x


class _ResolutionDiscriminator(SubDiscriminator):
    window: Tensor

    def __init__(self, n_fft: int, width: int) -> None:
        convs = [
            nn.Conv2d(1, width, (5, 7), (2, 2), (2, 3)),
            nn.Conv2d(width, width, (3, 5), (1, 2), (1, 2)),
            nn.Conv2d(width, width, (3, 5), (2, 2), (1, 2)),
            nn.Conv2d(width, width, 3, (1, 2), 1),
            nn.Conv2d(width, width, 3, (2, 2), 1),
        ]
        super().__init__(map(weight_norm, convs), weight_norm(nn.Conv2d(width, 1, 3, 1, 1)))
        self.register_buffer("window", torch.hann_window(n_fft), persistent=False)

    def prepare_input(self, wave: Tensor) -> Tensor:
        # The square root lets quiet harmonics count beside loud ones.
        return stft.magnitude(stft.centered_stft(wave.float(), self.window, len(self.window) // 4), 1e-6).sqrt()[
            :, None
        ]


class _BandDiscriminator(nn.Module):
    """A stack of convolutions for each band of the complex spectrogram. The first layers' activations are left out."""

    _EDGES = (0, 0.1, 0.25, 0.5, 0.75, 1)
    window: Tensor

    def __init__(self, n_fft: int, width: int) -> None:
        super().__init__()

        def stack() -> nn.ModuleList:
            strided = [nn.Conv2d(width, width, (3, 9), (1, 2), (1, 4)) for _ in range(3)]
            convs = [nn.Conv2d(2, width, (3, 9), 1, (1, 4)), *strided, nn.Conv2d(width, width, 3, 1, 1)]
            return nn.ModuleList(map(weight_norm, convs))

        self.cuts = [int(edge * (n_fft // 2 + 1)) for edge in self._EDGES[1:-1]]
        self.band_convs = nn.ModuleList(stack() for _ in pairwise(self._EDGES))
        self.conv_post = weight_norm(nn.Conv2d(width, 1, 3, 1, 1))
        self.register_buffer("window", torch.hann_window(n_fft), persistent=False)

    def forward(self, wave: Tensor) -> list[Tensor]:
        wave = wave.float() - wave.float().mean(-1, keepdim=True)
        wave = 0.8 * wave / (wave.abs().amax(-1, keepdim=True) + 1e-9)
        spectra = torch.view_as_real(stft.centered_stft(wave, self.window, len(self.window) // 4)).permute(0, 3, 1, 2)
        activations, bands = [], []
        for x, convs in zip(spectra.tensor_split(self.cuts, -1), self.band_convs, strict=True):
            layers = []
            for conv in convs.children():
                x = functional.leaky_relu(conv(x), 0.1)
                layers.append(x)
            activations += layers[1:]
            bands.append(x)
        return [*activations, self.conv_post(torch.cat(bands, -1))]


class _MultiDiscriminator(nn.Module):
    def __init__(self, sub_discriminators: Iterable[nn.Module]) -> None:
        super().__init__()
        self.discriminators = nn.ModuleList(sub_discriminators)

    def forward(self, wave: Tensor) -> Activations:
        """Return a list for each sub-discriminator, with its layers' feature maps. The last of those is its score.

        Args:
            wave: A batch of waves, `[batch, samples]`.
        """
        return [each(wave) for each in self.discriminators]


class MultiPeriodDiscriminator(_MultiDiscriminator):
    """HiFi-GAN's multi-period discriminator. The defaults give the published shapes and parameter names.

    Args:
        periods: Each period makes a sub-discriminator, which looks at samples that lie that far apart.
        channels: The width of each strided convolution in a sub-discriminator.
    """

    def __init__(
        self, periods: Sequence[int] = (2, 3, 5, 7, 11), channels: Sequence[int] = (32, 128, 512, 1024)
    ) -> None:
        super().__init__(_PeriodDiscriminator(period, channels) for period in periods)


class MultiScaleDiscriminator(_MultiDiscriminator):
    """HiFi-GAN's multi-scale discriminator. The defaults give the published shapes and parameter names.

    Args:
        scales: The number of sub-discriminators. They look at the wave at its own rate, at half of it, and so on.
        channels: The first layer's width, a multiple of 16.
        legacy_spectral_norm: Whether the first scale uses `torch.nn.utils.spectral_norm`, as the published code does.
            That updates its two vectors in the opposite order to the parametrization, and so gives other estimates.
    """

    def __init__(self, scales: int = 3, channels: int = 128, *, legacy_spectral_norm: bool = False) -> None:
        first_norm = nn.utils.spectral_norm if legacy_spectral_norm else spectral_norm
        super().__init__(
            _ScaleDiscriminator(halvings, channels, weight_norm if halvings else first_norm)
            for halvings in range(scales)
        )


class MultiResolutionDiscriminator(_MultiDiscriminator):
    """A multi-resolution discriminator after UnivNet, which looks at magnitude spectrograms of several FFT sizes.

    Args:
        fft_sizes: Each size makes a sub-discriminator.
        channels: The width of a sub-discriminator's convolutions.
    """

    def __init__(self, fft_sizes: Sequence[int] = (512, 1024, 2048), channels: int = 64) -> None:
        super().__init__(_ResolutionDiscriminator(n_fft, channels) for n_fft in fft_sizes)


class MultiBandDiscriminator(_MultiDiscriminator):
    """The multi-resolution discriminator that Vocos takes from DAC, with Vocos's parameter names.

    It looks at five bands of the complex spectrogram, at several FFT sizes, of the wave at a fixed peak.
    """

    def __init__(self, fft_sizes: Sequence[int], channels: int) -> None:
        super().__init__(_BandDiscriminator(n_fft, channels) for n_fft in fft_sizes)
