"""Adversarial and spectral losses for waves. All are computed in float32."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from dalsegno.audio import stft
from dalsegno.nn.discriminators import Activations


def discriminator_loss(real: Activations, fake: Activations) -> Tensor:
    """Least squares, summed over the sub-discriminators: real waves should score 1 and generated ones 0."""
    return generator_loss(real) + _sum(layers[-1].float().square().mean() for layers in fake)


def generator_loss(fake: Activations) -> Tensor:
    """Least squares, summed over the sub-discriminators: the generator wants scores of 1."""
    return _sum((1 - layers[-1].float()).square().mean() for layers in fake)


def hinge_discriminator_loss(real: Activations, fake: Activations) -> Tensor:
    """The hinge loss, summed over the sub-discriminators: real waves should score over 1 and generated ones under -1."""
    return hinge_generator_loss(real) + _sum((1 + layers[-1].float()).relu().mean() for layers in fake)


def hinge_generator_loss(fake: Activations) -> Tensor:
    """The hinge loss, summed over the sub-discriminators: the generator wants scores over 1."""
    return _sum((1 - layers[-1].float()).relu().mean() for layers in fake)


def feature_matching_loss(real: Activations, fake: Activations) -> Tensor:
    """The mean absolute difference of activations, summed over all layers."""
    return _sum(
        functional.l1_loss(fake_layer.float(), real_layer.detach().float())
        for real_layers, fake_layers in zip(real, fake, strict=True)
        for real_layer, fake_layer in zip(real_layers, fake_layers, strict=True)
    )


def multi_resolution_stft_loss(wave: Tensor, target: Tensor, fft_sizes: Sequence[int] = (512, 1024, 2048)) -> Tensor:
    """The mean absolute difference of square-rooted magnitudes, averaged over FFT sizes.

    Unlike spectral convergence it divides by nothing, so a silent target is ordinary input.
    """

    def root_magnitude(x: Tensor, window: Tensor) -> Tensor:
        return stft.magnitude(stft.centered_stft(x.float(), window, len(window) // 4), 1e-6).sqrt()

    windows = [torch.hann_window(size, device=wave.device) for size in fft_sizes]
    return _sum(functional.l1_loss(root_magnitude(wave, w), root_magnitude(target, w)) for w in windows) / len(windows)


def _sum(terms: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(terms)).sum()
