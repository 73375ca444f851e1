"""Discriminators and losses for training a generator of waves."""

from dalsegno.nn.discriminators import MultiPeriodDiscriminator, MultiResolutionDiscriminator, MultiScaleDiscriminator
from dalsegno.nn.losses import discriminator_loss, feature_matching_loss, generator_loss, multi_resolution_stft_loss

__all__ = [
    "MultiPeriodDiscriminator",
    "MultiResolutionDiscriminator",
    "MultiScaleDiscriminator",
    "discriminator_loss",
    "feature_matching_loss",
    "generator_loss",
    "multi_resolution_stft_loss",
]
