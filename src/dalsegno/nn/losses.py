"""Adversarial and spectral losses for waves. All are computed in float32."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from dalsegno.audio import stft
from dalsegno.nn.discriminators import Activations


def discriminator_loss(real: Activations, fake: Activations) -> Tensor:
    """Return the discriminators' least-squares loss, summed over them. Real waves should score 1 and generated ones 0.

    Args:
        real: What the discriminators returned for real waves.
        fake: What they returned for generated waves, which you have detached.
    """
    return generator_loss(real) + _sum(layers[-1].float().square().mean() for layers in fake)


def generator_loss(fake: Activations) -> Tensor:
    """Return the generator's least-squares loss, summed over the discriminators. Generated waves should score 1.

    Args:
        fake: What the discriminators returned for generated waves.
    """
    return _sum((1 - layers[-1].float()).square().mean() for layers in fake)


def hinge_discriminator_loss(real: Activations, fake: Activations) -> Tensor:
    """The hinge loss, summed over the sub-discriminators: real waves should score over 1, and others under -1."""
    return hinge_generator_loss(real) + _sum((1 + layers[-1].float()).relu().mean() for layers in fake)


def hinge_generator_loss(fake: Activations) -> Tensor:
    """The hinge loss, summed over the sub-discriminators: the generator wants scores over 1."""
    return _sum((1 - layers[-1].float()).relu().mean() for layers in fake)


def feature_matching_loss(real: Activations, fake: Activations) -> Tensor:
    """Return the mean absolute difference between the discriminators' feature maps, summed over all layers.

    Args:
        real: What the discriminators returned for real waves. No gradient flows into it.
        fake: What they returned for generated waves.
    """
    return _sum(
        functional.l1_loss(fake_layer.float(), real_layer.detach().float())
        for real_layers, fake_layers in zip(real, fake, strict=True)
        for real_layer, fake_layer in zip(real_layers, fake_layers, strict=True)
    )


def multi_resolution_stft_loss(wave: Tensor, target: Tensor, fft_sizes: Sequence[int] = (512, 1024, 2048)) -> Tensor:
    """Return the mean absolute difference between the square roots of two waves' STFT magnitudes.

    Unlike spectral convergence it divides by nothing, so the target may be silent.

    Args:
        wave: The generated waves, `[batch, samples]`.
        target: The real waves, of the same shape.
        fft_sizes: The FFT sizes to average the loss over.
    """

    def root_magnitude(x: Tensor, window: Tensor) -> Tensor:
        return stft.magnitude(stft.centered_stft(x.float(), window, len(window) // 4), 1e-6).sqrt()

    windows = [torch.hann_window(size, device=wave.device) for size in fft_sizes]
    return _sum(functional.l1_loss(root_magnitude(wave, w), root_magnitude(target, w)) for w in windows) / len(windows)


def _sum(terms: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(terms)).sum()
