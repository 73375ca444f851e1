"""The set of discriminators that a GAN recipe's config asks for, and their losses."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

import pydantic
import torch
from pydantic import Field
from torch import Tensor, nn

from dalsegno.nn import MultiPeriodDiscriminator, MultiResolutionDiscriminator, MultiScaleDiscriminator, losses
from dalsegno.nn.discriminators import Activations, MultiBandDiscriminator
from dalsegno.recipes import ConfigSection
from dalsegno.recipes.common.fields import Count, Positive


class DiscriminatorConfig(ConfigSection):
    """The sizes of the three kinds of discriminator.

    Attributes:
        periods: The periods of the multi-period discriminator. An empty list leaves it out.
        period_channels: The width of each of its strided convolutions.
        fft_sizes: The FFT sizes of the multi-resolution discriminator. An empty list leaves it out.
        resolution_channels: The width of the multi-resolution discriminator.
        scales: The number of sample rates that the multi-scale discriminator looks at. 0 leaves it out.
        scale_channels: The width of the multi-scale discriminator's first layer.
        bands: Whether the multi-resolution discriminator looks at bands of the complex spectrogram, as in Vocos and
            DAC, and not at magnitudes.
        legacy_spectral_norm: Whether the multi-scale discriminator has PyTorch's older spectral norm, as HiFi-GAN's
            code does.
        objective: `hifigan` sums least-squares terms. `vocos` averages hinge terms within each kind of discriminator,
            and leaves the first layers out of feature matching.
        resolution_weight: The weight of the multi-resolution discriminator in all three losses. The others have 1.
    """

    periods: list[Count]
    period_channels: Annotated[list[Count], Field(min_length=1)]
    fft_sizes: list[Annotated[int, Field(ge=16)]]
    resolution_channels: Count
    scales: Annotated[int, Field(ge=0)]
    scale_channels: Annotated[int, Field(ge=16, multiple_of=16)]
    bands: bool = False
    legacy_spectral_norm: bool = False
    objective: Literal["hifigan", "vocos"] = "hifigan"
    resolution_weight: Positive = 1

    @pydantic.model_validator(mode="after")
    def _require_one(self) -> Self:
        if not (self.periods or self.fft_sizes or self.scales):
            raise ValueError("all kinds are left out. To train without them, set adversarial_after to at least steps")
        return self


class Discriminators(nn.Module):
    """All three kinds of discriminator, on waves `[batch, samples]`. A kind that is left out has no members."""

    def __init__(self, config: DiscriminatorConfig) -> None:
        super().__init__()
        self.mpd = MultiPeriodDiscriminator(config.periods, config.period_channels)
        resolution_class = MultiBandDiscriminator if config.bands else MultiResolutionDiscriminator
        self.mrd = resolution_class(config.fft_sizes, config.resolution_channels)
        self.msd = MultiScaleDiscriminator(
            config.scales, config.scale_channels, legacy_spectral_norm=config.legacy_spectral_norm
        )
        self._is_vocos = config.objective == "vocos"
        kinds = [(len(config.periods), 1), (len(config.fft_sizes), config.resolution_weight), (config.scales, 1)]
        self._weights = [weight / count if self._is_vocos else weight for count, weight in kinds for _ in range(count)]

    def forward(self, wave: Tensor) -> Activations:
        activations = []
        for kind in self.children():
            drops_first = self._is_vocos and not isinstance(kind, MultiBandDiscriminator)  # That one has done so.
            activations += [layers[1:] if drops_first else layers for layers in kind(wave)]
        return activations

    def discriminator_loss(self, real: Activations, fake: Activations) -> Tensor:
        return self._weigh(losses.hinge_discriminator_loss if self._is_vocos else losses.discriminator_loss, real, fake)

    def generator_loss(self, fake: Activations) -> Tensor:
        return self._weigh(losses.hinge_generator_loss if self._is_vocos else losses.generator_loss, fake)

    def feature_matching_loss(self, real: Activations, fake: Activations) -> Tensor:
        return self._weigh(losses.feature_matching_loss, real, fake)

    def _weigh(self, loss: Callable[..., Tensor], *activations: Activations) -> Tensor:
        """The weighted sum of each sub-discriminator's loss."""
        if set(self._weights) == {1}:
            return loss(*activations)  # Stored runs have summed in this order.
        terms = [weight * loss(*([each[n]] for each in activations)) for n, weight in enumerate(self._weights)]
        return torch.stack(terms).sum()
