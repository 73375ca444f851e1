"""The vocoder's config: its keys, and the fields that must agree."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import Field

from dalsegno.audio import Mel
from dalsegno.config.values import merge
from dalsegno.errors import suggest
from dalsegno.recipes import ConfigSection
from dalsegno.recipes.common.fields import Count, Positive, Weight, expand_mel_config
from dalsegno.recipes.common.gan import GANConfig
from dalsegno.recipes.vocoder.presets import HIFIGAN_DISCRIMINATORS, HIFIGAN_TRAINING, HIFIGANS, PRESETS


class FourierConfig(ConfigSection):
    """The sizes of the Fourier generator. Its head refines its phases by `projections` rounds of Griffin-Lim."""

    name: Literal["fourier"]
    channels: Count
    hidden: Count
    layers: Count
    projections: Annotated[int, Field(ge=0)]


class HiFiGANConfig(ConfigSection):
    """The sizes of a HiFi-GAN generator. `resblock` 1 has two convolutions in each residual branch, and 2 has one."""

    name: Literal["hifigan-v1", "hifigan-v2", "hifigan-v3"]
    channels: Count
    upsample_rates: Annotated[list[Count], Field(min_length=1)]
    upsample_kernel_sizes: list[Count]
    resblock: Literal[1, 2]
    resblock_kernel_sizes: Annotated[list[Count], Field(min_length=1)]
    resblock_dilations: list[list[Count]]

    @pydantic.model_validator(mode="after")
    def _check_consistency(self) -> Self:
        rates, sizes = self.upsample_rates, self.upsample_kernel_sizes
        if len(rates) != len(sizes) or any(k < r or (k - r) % 2 for r, k in zip(rates, sizes, strict=True)):
            raise ValueError(
                f"upsample_kernel_sizes {sizes} must exceed upsample_rates {rates} by even numbers, one for one. "
                f"Use {_kernel_sizes_for(rates)}"
            )
        if self.channels < 2 ** len(rates):
            raise ValueError(f"channels are halved {len(rates)} times, so there must be at least {2 ** len(rates)}")
        if len(self.resblock_dilations) != len(self.resblock_kernel_sizes) or any(
            size % 2 == 0 for size in self.resblock_kernel_sizes
        ):
            raise ValueError("resblock_kernel_sizes must be odd, with a list in resblock_dilations for each")
        return self


class VocoderLossConfig(ConfigSection):
    """The weight of each loss. `draft` counts only for a Fourier generator with projections."""

    mel: Positive
    spectral: Weight
    adversarial: Weight
    feature: Weight
    draft: Weight = 100


class VocoderConfig(GANConfig):
    """The vocoder recipe's config. `mel` is the definition of the model's input."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = PRESETS

    mel: Mel
    generator: Annotated[FourierConfig | HiFiGANConfig, Field(discriminator="name")]
    loss: VocoderLossConfig

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_names(cls, given: dict[str, Any]) -> dict[str, Any]:
        """`mel` and `generator` may each be given as a name."""
        given = given | {"mel": expand_mel_config(given.get("mel", {}), "hifigan")}
        if isinstance(given.get("generator"), str):
            given["generator"] = {"name": given["generator"]}
        return given

    @classmethod
    def preset_values(cls, preset: str, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """A HiFi-GAN generator brings its published shape and training settings."""
        generator = given.get("generator")
        name = str(generator.get("name", "fourier")) if isinstance(generator, dict) else "fourier"
        if name == "fourier":
            return cls.presets[preset]
        if name not in HIFIGANS:
            raise ValueError(f"There is no generator named '{name}'. {suggest(name, ['fourier', *HIFIGANS])}")
        values = merge(cls.presets[preset], HIFIGAN_TRAINING) | {"generator": HIFIGANS[name]}
        return merge(values, HIFIGAN_DISCRIMINATORS) if preset == "base" else values

    @pydantic.model_validator(mode="after")
    def _check_consistency(self) -> Self:
        hop, least = self.mel.hop_length, math.ceil(self.mel.n_fft / self.mel.hop_length)
        if self.segment % hop or self.segment < least * hop:
            frames = max(self.segment // hop, least)
            raise ValueError(
                f"segment ({self.segment}) must be a multiple of mel.hop_length ({hop}), and at least mel.n_fft. "
                f"Use segment={frames * hop} or segment={(frames + 1) * hop}"
            )
        if isinstance(self.generator, FourierConfig) and 2 * hop > self.mel.win_length:
            raise ValueError(
                f"The Fourier generator needs overlapping frames: mel.hop_length ({hop}) must be at most half of "
                f"mel.win_length. Use mel.hop_length={self.mel.win_length // 4}, or a longer window"
            )
        if isinstance(self.generator, HiFiGANConfig) and (product := math.prod(self.generator.upsample_rates)) != hop:
            rates = _balanced_factors(hop, len(self.generator.upsample_rates))
            shapes = f"generator.upsample_rates={rates} generator.upsample_kernel_sizes={_kernel_sizes_for(rates)}"
            raise ValueError(
                f"generator.upsample_rates multiply to {product}, but mel.hop_length is {hop}. "
                f"Use mel.hop_length={product}, or {shapes.replace(', ', ',')}"
            )
        return self


def _balanced_factors(number: int, count: int) -> list[int]:
    """Up to `count` factors of about equal size, largest first."""
    primes, factors = [], [1] * count
    for prime in range(2, number + 1):
        while number % prime == 0:
            primes.append(prime)
            number //= prime
    for prime in reversed(primes):
        factors[factors.index(min(factors))] *= prime
    return sorted((factor for factor in factors if factor > 1), reverse=True) or [1]


def _kernel_sizes_for(rates: list[int]) -> list[int]:
    return [2 * rate + rate % 2 for rate in rates]
