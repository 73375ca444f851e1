"""The set of discriminators that a GAN recipe's config asks for."""

from typing import Annotated, Self

import pydantic
from pydantic import Field
from torch import Tensor, nn

from dalsegno.nn import MultiPeriodDiscriminator, MultiResolutionDiscriminator, MultiScaleDiscriminator
from dalsegno.recipes import ConfigSection
from dalsegno.recipes.common.fields import Count


class DiscriminatorConfig(ConfigSection):
    """The sizes of the three kinds of discriminator. An empty list, or `scales: 0`, leaves one kind out."""

    periods: list[Count]
    period_channels: Annotated[list[Count], Field(min_length=1)]
    fft_sizes: list[Annotated[int, Field(ge=16)]]
    resolution_channels: Count
    scales: Annotated[int, Field(ge=0)]
    scale_channels: Annotated[int, Field(ge=16, multiple_of=16)]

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
        self.mrd = MultiResolutionDiscriminator(config.fft_sizes, config.resolution_channels)
        self.msd = MultiScaleDiscriminator(config.scales, config.scale_channels)

    def forward(self, wave: Tensor) -> list[list[Tensor]]:
        return [features for discriminator in self.children() for features in discriminator(wave)]
