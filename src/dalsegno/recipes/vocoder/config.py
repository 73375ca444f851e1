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
from dalsegno.recipes.common.optim import GANOptimConfig
from dalsegno.recipes.vocoder.paper_presets import PAPER_PRESETS, with_vocos_generator
from dalsegno.recipes.vocoder.presets import (
    HIFIGAN_DISCRIMINATORS,
    HIFIGAN_TRAINING,
    HIFIGANS,
    PRESETS,
    SOURCE_FILTER_TRAINING,
    SOURCE_FILTERS,
)


class FourierConfig(ConfigSection):
    """The sizes of the Fourier generator.

    Attributes:
        name: This generator predicts a spectrogram's magnitudes and phases, and inverts it.
        channels: The width of its ConvNeXt blocks.
        hidden: The width inside each block.
        layers: The number of blocks.
        projections: The rounds of Griffin-Lim that refine its phases.
    """

    name: Literal["fourier"]
    channels: Count
    hidden: Count
    layers: Count
    projections: Annotated[int, Field(ge=0)]


class SourceFilterConfig(ConfigSection):
    """The sizes of the source-filter generator.

    Attributes:
        name: This generator predicts the pitch and each band's level, and shapes harmonics and noise with them.
        channels: The width of its ConvNeXt blocks.
        hidden: The width inside each block.
        layers: The number of blocks.
        projections: The rounds of projection that bring the wave's spectrogram closer to the predicted levels.
        low_projections: The rounds that the low frequencies get first, at a quarter of the cost each.
    """

    name: Literal["source-filter"]
    channels: Count
    hidden: Count
    layers: Count
    projections: Annotated[int, Field(ge=0)]
    low_projections: Annotated[int, Field(ge=0)]


class VocosConfig(ConfigSection):
    """The sizes of a Vocos generator.

    Attributes:
        name: This generator is Vocos, and takes its published weights.
        channels: The width of its ConvNeXt blocks.
        hidden: The width inside each block.
        layers: The number of blocks.
    """

    name: Literal["vocos"]
    channels: Count
    hidden: Count
    layers: Count


class HiFiGANConfig(ConfigSection):
    """The sizes of a HiFi-GAN generator.

    Attributes:
        name: These generators are HiFi-GAN's three published sizes. The name sets the other keys.
        channels: The width of the first layer. Each upsampling halves it.
        upsample_rates: The factor of each upsampling. Their product must be `mel.hop_length`.
        upsample_kernel_sizes: The kernel size of each upsampling.
        resblock: 1 has two convolutions in each residual branch, and 2 has one.
        resblock_kernel_sizes: The kernel size of each residual block that follows an upsampling.
        resblock_dilations: A list of dilations for each of those blocks.
    """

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
    """The weight of each loss.

    Attributes:
        mel: The weight of the mel spectrogram's error. For the source-filter generator, it is that of the band levels.
        spectral: The weight of the multi-resolution STFT loss. For the source-filter generator, it is that of the
            bands' periodicity.
        adversarial: The weight of the adversarial loss.
        feature: The weight of the feature-matching loss.
        draft: The weight of the loss on the Fourier generator's phases before Griffin-Lim.
        pitch: The weight of the source-filter generator's pitch loss.
    """

    mel: Positive
    spectral: Weight
    adversarial: Weight
    feature: Weight
    draft: Weight = 100
    pitch: Weight = 1


class VocoderOptimConfig(GANOptimConfig):
    """The two optimizers.

    Attributes:
        schedule: How the learning rates decay. `cosine` also halves them in `half_life` steps, and ends at twice that.
    """

    schedule: Literal["exponential", "cosine"] = "exponential"

    def decay(self, updates: int) -> float:
        if self.schedule == "exponential":
            return super().decay(updates)
        return (1 + math.cos(math.pi * min(updates / (2 * self.half_life), 1))) / 2


class VocoderConfig(GANConfig):
    """The vocoder recipe's config.

    Attributes:
        mel: The settings of the spectrograms that the model takes. `mel=hifigan`, `tacotron2` or `vocos` sets them all.
        generator: The network that makes the wave. `generator=NAME` chooses one, with training settings to suit it.
        mel_loss: What the mel loss compares. `whole_band` covers all frequencies, as in HiFi-GAN, and `input` has the
            settings of `mel`.
        peak_db: A range in dBFS, such as `[-6,-1]`. Each training clip is scaled to a random peak in that range.
    """

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = PRESETS | PAPER_PRESETS

    preset_version: Annotated[int, Field(ge=1, le=2)] = 2
    mel: Mel
    generator: Annotated[SourceFilterConfig | FourierConfig | VocosConfig | HiFiGANConfig, Field(discriminator="name")]
    optim: VocoderOptimConfig
    loss: VocoderLossConfig
    mel_loss: Literal["whole_band", "input"] = "whole_band"
    peak_db: tuple[Annotated[float, Field(le=0)], Annotated[float, Field(le=0)]] | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_names(cls, given: dict[str, Any]) -> dict[str, Any]:
        """`mel` and `generator` may each be given as a name."""
        default_mel = "vocos" if given.get("preset") == "vocos" else "hifigan"
        given = given | {"mel": expand_mel_config(given.get("mel", {}), default_mel)}
        if isinstance(given.get("generator"), str):
            given["generator"] = {"name": given["generator"]}
        return given

    @classmethod
    def preset_values(cls, preset: str, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """A published generator brings its shape, and its training settings unless the preset is a paper's.

        In version 1, `small` had the Fourier generator.
        """
        generator, name = given.get("generator"), cls.presets[preset]["generator"]["name"]
        if preset == "small" and given.get("preset_version") != 1:
            name = "source-filter"
        if isinstance(generator, dict):
            name = str(generator.get("name", name))
        if name not in (names := ["source-filter", "fourier", "vocos", *HIFIGANS]):
            raise ValueError(f"There is no generator named '{name}'. {suggest(name, names)}")
        if name == "source-filter":
            return merge(cls.presets[preset], SOURCE_FILTER_TRAINING.get(preset, {})) | {
                "generator": SOURCE_FILTERS.get(preset, SOURCE_FILTERS["base"])
            }
        if name == "vocos":
            fine_tuning = given.get("init") not in (None, "", "null")
            return with_vocos_generator(preset, cls.presets[preset], fine_tuning=fine_tuning)
        if preset in PAPER_PRESETS:
            shape = PRESETS["base"]["generator"] if name == "fourier" else {"name": name, **HIFIGANS[name]}
            return {**cls.presets[preset], "generator": shape}
        if name == "fourier":
            return cls.presets[preset]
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
        if not isinstance(self.generator, HiFiGANConfig) and 2 * hop > self.mel.win_length:
            raise ValueError(
                f"The {self.generator.name.title()} generator needs overlapping frames: mel.hop_length ({hop}) must be "
                f"at most half of mel.win_length. Use mel.hop_length={self.mel.win_length // 4}, or a longer window"
            )
        if isinstance(self.generator, HiFiGANConfig) and (product := math.prod(self.generator.upsample_rates)) != hop:
            rates = _balanced_factors(hop, len(self.generator.upsample_rates))
            shapes = f"generator.upsample_rates={rates} generator.upsample_kernel_sizes={_kernel_sizes_for(rates)}"
            raise ValueError(
                f"generator.upsample_rates multiply to {product}, but mel.hop_length is {hop}. "
                f"Use mel.hop_length={product}, or {shapes.replace(', ', ',')}"
            )
        if self.peak_db and self.peak_db[0] > self.peak_db[1]:
            raise ValueError("peak_db is the lowest peak and then the highest. Swap its two values")
        if self.optim.schedule == "cosine" and not self.optim.floor and self.steps > 2 * self.optim.half_life:
            raise ValueError(
                f"The cosine schedule reaches 0 at step {2 * self.optim.half_life}, so the later steps would learn "
                f"nothing. Use optim.half_life={math.ceil(self.steps / 2)}, or optim.floor=0.05"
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
