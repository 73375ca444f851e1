"""Adversarial and spectral losses for waves. All are computed in float32."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from dalsegno.audio import stft
from dalsegno.nn.discriminators import Activations


def discriminator_loss(real: Activations, fake: Activations) -> Tensor:
    """Least squares, summed over the members: real waves should score 1 and generated ones 0."""
    return adversarial_loss(real) + _total(member[-1].float().square().mean() for member in fake)


def adversarial_loss(fake: Activations) -> Tensor:
    """Least squares, summed over the members: the generator wants scores of 1."""
    return _total((1 - member[-1].float()).square().mean() for member in fake)


def feature_loss(real: Activations, fake: Activations) -> Tensor:
    """The mean absolute difference of activations, summed over all layers."""
    return _total(
        functional.l1_loss(made.float(), true.detach().float())
        for trues, mades in zip(real, fake, strict=True)
        for true, made in zip(trues, mades, strict=True)
    )


def spectral_loss(wave: Tensor, target: Tensor, fft_sizes: Sequence[int]) -> Tensor:
    """The mean absolute difference of square-rooted magnitudes, averaged over FFT sizes.

    Unlike spectral convergence it divides by nothing, so a silent target is ordinary input.
    """

    def compressed(x: Tensor, window: Tensor) -> Tensor:
        return stft.magnitude(stft.centred(x.float(), window, len(window) // 4), 1e-6).sqrt()

    windows = [torch.hann_window(size, device=wave.device) for size in fft_sizes]
    return _total(functional.l1_loss(compressed(wave, w), compressed(target, w)) for w in windows) / len(windows)


def _total(terms: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(terms)).sum()
