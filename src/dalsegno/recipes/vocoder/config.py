"""The vocoder's config: its keys, its presets, and the fields that must agree."""

import math
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from dalsegno.audio import Mel
from dalsegno.config.values import merge
from dalsegno.errors import suggest
from dalsegno.recipes import presets
from dalsegno.recipes.contesting import ContestConfig
from dalsegno.recipes.settings import Count, Positive, Section, Weight, mel_fields


class Fourier(Section):
    """`projections` is how many times the head makes its phases consistent before it inverts them."""

    name: Literal["fourier"]
    channels: Count
    hidden: Count
    layers: Count
    projections: Annotated[int, Field(ge=0)]


class HiFiGAN(Section):
    """`resblock` 1 has two convolutions in each residual branch, and 2 has one."""

    name: Literal["hifigan-v1", "hifigan-v2", "hifigan-v3"]
    channels: Count
    upsample_rates: Annotated[list[Count], Field(min_length=1)]
    upsample_kernel_sizes: list[Count]
    resblock: Literal[1, 2]
    resblock_kernel_sizes: Annotated[list[Count], Field(min_length=1)]
    resblock_dilations: list[list[Count]]

    @pydantic.model_validator(mode="after")
    def _agrees(self) -> Self:
        rates, sizes = self.upsample_rates, self.upsample_kernel_sizes
        if len(rates) != len(sizes) or any(k < r or (k - r) % 2 for r, k in zip(rates, sizes, strict=True)):
            raise ValueError(
                f"upsample_kernel_sizes {sizes} must exceed upsample_rates {rates} by even numbers, one for one. "
                f"Use {_kernels(rates)}"
            )
        if self.channels < 2 ** len(rates):
            raise ValueError(f"channels are halved {len(rates)} times, so there must be at least {2 ** len(rates)}")
        if len(self.resblock_dilations) != len(self.resblock_kernel_sizes) or any(
            size % 2 == 0 for size in self.resblock_kernel_sizes
        ):
            raise ValueError("resblock_kernel_sizes must be odd, with a list in resblock_dilations for each")
        return self


class Loss(Section):
    """The weight of each term. `draft` counts only for a Fourier generator with projections."""

    mel: Positive
    spectral: Weight
    adversarial: Weight
    feature: Weight
    draft: Weight = 100


class VocoderConfig(ContestConfig):
    """`mel` is the definition of its input."""

    mel: Mel
    generator: Annotated[Fourier | HiFiGAN, Field(discriminator="name")]
    loss: Loss

    @pydantic.model_validator(mode="before")
    @classmethod
    def _over_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Fill in what the preset, the named mel definition and the named generator imply."""
        given = given | {"mel": mel_fields(given.get("mel", {}), "hifigan")}
        if isinstance(given.get("generator"), str):
            given["generator"] = {"name": given["generator"]}
        preset = _PRESETS[size := presets.size_in(given)]
        generator = given.get("generator")
        name = str(generator.get("name", "fourier")) if isinstance(generator, dict) else "fourier"
        if name in _HIFIGANS:
            preset = merge(preset, _HIFIGAN_TRAINING) | {"generator": _HIFIGANS[name]}
            preset = merge(preset, _HIFIGAN_DISCRIMINATORS if size == "base" else {})
        elif name != "fourier":
            raise ValueError(f"There is no generator named '{name}'. {suggest(name, ['fourier', *_HIFIGANS])}")
        return merge(preset, given)

    @pydantic.model_validator(mode="after")
    def _agrees(self) -> Self:
        hop, least = self.mel.hop_length, math.ceil(self.mel.n_fft / self.mel.hop_length)
        if self.segment % hop or self.segment < least * hop:
            frames = max(self.segment // hop, least)
            raise ValueError(
                f"segment ({self.segment}) must be a multiple of mel.hop_length ({hop}), and at least mel.n_fft. "
                f"Use segment={frames * hop} or segment={(frames + 1) * hop}"
            )
        if isinstance(self.generator, Fourier) and 2 * hop > self.mel.win_length:
            raise ValueError(
                f"The Fourier generator needs overlapping frames: mel.hop_length ({hop}) must be at most half of "
                f"mel.win_length. Use mel.hop_length={self.mel.win_length // 4}, or a longer window"
            )
        if isinstance(self.generator, HiFiGAN) and (product := math.prod(self.generator.upsample_rates)) != hop:
            rates = _factors(hop, len(self.generator.upsample_rates))
            shapes = f"generator.upsample_rates={rates} generator.upsample_kernel_sizes={_kernels(rates)}"
            raise ValueError(
                f"generator.upsample_rates multiply to {product}, but mel.hop_length is {hop}. "
                f"Use mel.hop_length={product}, or {shapes.replace(', ', ',')}"
            )
        return self


def _factors(number: int, count: int) -> list[int]:
    """Up to `count` factors of about equal size, largest first."""
    primes, factors = [], [1] * count
    for prime in range(2, number + 1):
        while number % prime == 0:
            primes.append(prime)
            number //= prime
    for prime in reversed(primes):
        factors[factors.index(min(factors))] *= prime
    return sorted((factor for factor in factors if factor > 1), reverse=True) or [1]


def _kernels(rates: list[int]) -> list[int]:
    return [2 * rate + rate % 2 for rate in rates]


_SMALL: dict[str, Any] = {
    "steps": 1200,
    "batch_size": 8,
    "validate_every": 200,
    "segment": 8192,
    "adversarial_after": 600,
    "ema_decay": 0.99,
    "generator": {"name": "fourier", "channels": 192, "hidden": 576, "layers": 4, "projections": 12},
    "discriminators": {
        "periods": [2, 3, 5, 7, 11],
        "period_channels": [8, 16, 32, 64],
        "fft_sizes": [256, 1024, 2048],
        "resolution_channels": 16,
        "scales": 0,
        "scale_channels": 16,
    },
    "optim": {"lr": 6e-3, "discriminator_lr": 1e-3, "ramp": 30, "half_life": 350, "max_norm": 200},
    "loss": {"mel": 45, "spectral": 100, "adversarial": 1, "feature": 2},
}
_TINY = {
    "segment": 4096,
    "adversarial_after": 4,
    "generator": {"channels": 32, "hidden": 64, "layers": 2, "projections": 1},
    "discriminators": {"periods": [2, 3], "period_channels": [4, 8], "fft_sizes": [256], "resolution_channels": 4},
    "optim": {"ramp": 2},
}
_BASE = {
    "steps": 1_000_000,
    "batch_size": 16,
    "validate_every": 5000,
    "keep": {"every": 100_000},
    "segment": 16384,
    "adversarial_after": 0,
    "ema_decay": 0.999,
    "generator": {"channels": 512, "hidden": 1536, "layers": 8, "projections": 0},
    "discriminators": {"period_channels": [32, 128, 512, 1024], "resolution_channels": 64, "scale_channels": 128},
    "optim": {"lr": 5e-4, "discriminator_lr": 5e-4, "ramp": 500, "half_life": 250_000, "max_norm": 1000},
    "loss": {"mel": 45, "spectral": 0, "adversarial": 1, "feature": 2},
}
_PRESETS = presets.sized(_SMALL, tiny=_TINY, base=_BASE)

_V1 = {
    "channels": 512,
    "upsample_rates": [8, 8, 2, 2],
    "upsample_kernel_sizes": [16, 16, 4, 4],
    "resblock": 1,
    "resblock_kernel_sizes": [3, 7, 11],
    "resblock_dilations": [[1, 3, 5]] * 3,
}
_V3 = {
    "channels": 256,
    "upsample_rates": [8, 8, 4],
    "upsample_kernel_sizes": [16, 16, 8],
    "resblock": 2,
    "resblock_kernel_sizes": [3, 5, 7],
    "resblock_dilations": [[1, 2], [2, 6], [3, 12]],
}
_HIFIGANS = {"hifigan-v1": _V1, "hifigan-v2": _V1 | {"channels": 128}, "hifigan-v3": _V3}
_HIFIGAN_TRAINING = {
    "optim": {"lr": 2e-4, "discriminator_lr": 2e-4, "half_life": 500_000, "max_norm": 1000},
    "loss": _BASE["loss"],
}
_HIFIGAN_DISCRIMINATORS = {"segment": 8192, "discriminators": {"fft_sizes": [], "scales": 3}}
