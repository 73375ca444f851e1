"""The codec's config: its keys, its presets, and the fields that must agree."""

import math
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from dalsegno.audio import Mel
from dalsegno.config.values import merge
from dalsegno.errors import suggest
from dalsegno.recipes import presets
from dalsegno.recipes.contesting import ContestConfig
from dalsegno.recipes.settings import Count, Fraction, Positive, Section, Weight


class Spectral(Section):
    """`projections` is how many times the decoder makes its phases consistent before it inverts them."""

    name: Literal["spectral"]
    n_fft: Annotated[int, Field(ge=16, le=2**16)]
    hop_length: Count
    channels: Count
    hidden: Count
    layers: Count
    projections: Annotated[int, Field(ge=0)]

    @pydantic.model_validator(mode="after")
    def _overlaps(self) -> Self:
        if 2 * self.hop_length > self.n_fft:
            raise ValueError(
                f"frames must overlap: hop_length ({self.hop_length}) can be at most half of n_fft ({self.n_fft}). "
                f"Use network.n_fft={3 * self.hop_length}"
            )
        return self


class Waveform(Section):
    """`channels` is the width at the sample rate."""

    name: Literal["waveform"]
    channels: Count
    strides: Annotated[list[Annotated[int, Field(ge=2)]], Field(min_length=1)]

    @property
    def hop_length(self) -> int:
        return math.prod(self.strides)

    @property
    def n_fft(self) -> int:
        """Of the losses and the pictures."""
        return 4 * self.hop_length


class Quantizer(Section):
    """`dropout` is the share of items that draw their number of codebooks; the others have all.

    A code is dead when its running share of the vectors falls under `revive_below` of an even share.
    """

    codebooks: Annotated[int, Field(ge=1, le=255)]
    size: Annotated[int, Field(ge=2, le=2**16)]
    dim: Count
    dropout: Annotated[float, Field(ge=0, le=1)] = 0.5
    decay: Fraction
    revive_below: Fraction = 0.15

    @pydantic.model_validator(mode="after")
    def _fills_its_bits(self) -> Self:
        if self.size != 2**self.bits:
            raise ValueError(
                f"size ({self.size}) must be a power of two, or bits would be wasted. "
                f"Use quantizer.size={2 ** (self.bits - 1)} or quantizer.size={2**self.bits}"
            )
        return self

    @property
    def bits(self) -> int:
        return (self.size - 1).bit_length()


class Loss(Section):
    """The weight of each term. `draft` counts only for a spectral network with projections."""

    mel: Positive
    spectral: Weight
    commitment: Weight
    adversarial: Weight
    feature: Weight
    draft: Weight


class CodecConfig(ContestConfig):
    """A segment is turned down by up to `attenuation_db`, mostly by little, so that it learns quiet sound too."""

    sample_rate: Annotated[int, Field(ge=4000, le=192_000)]
    attenuation_db: Weight = 24
    network: Annotated[Spectral | Waveform, Field(discriminator="name")]
    quantizer: Quantizer
    loss: Loss

    @pydantic.model_validator(mode="before")
    @classmethod
    def _over_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Fill in what the preset and the named network imply."""
        size = presets.size_in(given)
        if isinstance(network := given.get("network"), str):
            given = given | {"network": (network := {"name": network})}
        name = "waveform" if size == "base" else "spectral"
        name = str(network.get("name", name)) if isinstance(network, dict) else name
        if name not in _NETWORKS:
            raise ValueError(f"There is no network named '{name}'. {suggest(name, _NETWORKS)}")
        for other, sizes in _NETWORKS.items():
            for key in sizes[size].keys() - _NETWORKS[name][size].keys():
                if isinstance(network, dict) and key in network:
                    raise ValueError(f"The {name} network has no '{key}'. Leave it out, or add network.name={other}")
        implied = merge(_PRESETS[size], {"network": {"name": name, **_NETWORKS[name][size]}})
        return merge(merge(implied, _WAVEFORM_TRAINING if name == "waveform" else {}), given)

    @pydantic.model_validator(mode="after")
    def _agrees(self) -> Self:
        hop = self.network.hop_length
        if self.segment % hop or self.segment < self.network.n_fft:
            frames = max(self.segment // hop, math.ceil(self.network.n_fft / hop))
            raise ValueError(
                f"segment ({self.segment}) must be a multiple of the network's hop ({hop}), and at least "
                f"{self.network.n_fft}. Use segment={frames * hop} or segment={(frames + 1) * hop}"
            )
        return self

    @property
    def mel(self) -> Mel:
        """The whole band, with a frame for each token."""
        n_fft, hop = self.network.n_fft, self.network.hop_length
        return Mel(
            sample_rate=self.sample_rate,
            n_fft=n_fft,
            win_length=n_fft,
            hop_length=hop,
            n_mels=64,
            f_max=None,
            floor=1e-4,
        )

    @property
    def rates(self) -> tuple[float, ...]:
        """In kbit/s, with one codebook, two and so on."""
        bits = self.quantizer.bits * self.sample_rate
        counts = range(1, self.quantizer.codebooks + 1)
        return tuple(round(count * bits / (1000 * self.network.hop_length), 3) for count in counts)


_SMALL: dict[str, Any] = {
    "steps": 3000,
    "batch_size": 16,
    "validate_every": 500,
    "sample_rate": 16000,
    "segment": 6400,
    "adversarial_after": 2600,
    "ema_decay": 0.99,
    "quantizer": {"codebooks": 7, "size": 256, "dim": 48, "decay": 0.95},
    "discriminators": {
        "periods": [2, 3, 5],
        "period_channels": [8, 16, 32],
        "fft_sizes": [256, 1024],
        "resolution_channels": 16,
        "scales": 0,
        "scale_channels": 16,
    },
    "optim": {"lr": 4e-3, "discriminator_lr": 1e-3, "ramp": 30, "half_life": 800, "max_norm": 100},
    "loss": {"mel": 45, "spectral": 360, "commitment": 90, "adversarial": 1, "feature": 2, "draft": 45},
}
_TINY = {
    "segment": 3200,
    "adversarial_after": 4,
    "quantizer": {"codebooks": 3, "size": 32, "dim": 8, "decay": 0.8},
    "discriminators": {"periods": [2], "period_channels": [4, 8], "fft_sizes": [256], "resolution_channels": 4},
    "optim": {"lr": 1e-2, "ramp": 2},
}
_BASE = {
    "steps": 600_000,
    "batch_size": 32,
    "validate_every": 5000,
    "keep": {"every": 100_000},
    "sample_rate": 24000,
    "segment": 24000,
    "adversarial_after": 0,
    "ema_decay": 0.999,
    "quantizer": {"codebooks": 16, "size": 1024, "dim": 128, "decay": 0.99},
    "discriminators": {
        "periods": [2, 3, 5, 7, 11],
        "period_channels": [32, 128, 512, 1024],
        "fft_sizes": [512, 1024, 2048],
        "resolution_channels": 64,
    },
    "optim": {"lr": 3e-4, "discriminator_lr": 3e-4, "ramp": 500, "half_life": 200_000, "max_norm": 1000},
    "loss": {"spectral": 45},
}
_PRESETS = presets.sized(_SMALL, tiny=_TINY, base=_BASE)
_NETWORKS: dict[str, dict[str, dict[str, Any]]] = {
    "spectral": {
        "tiny": {"n_fft": 512, "hop_length": 160, "channels": 32, "hidden": 64, "layers": 1, "projections": 2},
        "small": {"n_fft": 512, "hop_length": 160, "channels": 160, "hidden": 384, "layers": 3, "projections": 24},
        "base": {"n_fft": 1280, "hop_length": 320, "channels": 384, "hidden": 1152, "layers": 8, "projections": 0},
    },
    "waveform": {
        "tiny": {"channels": 2, "strides": [4, 5, 8]},
        "small": {"channels": 8, "strides": [2, 4, 4, 5]},
        "base": {"channels": 32, "strides": [2, 4, 5, 8]},
    },
}
_WAVEFORM_TRAINING = {"optim": {"lr": 3e-4, "half_life": 200_000, "max_norm": 1000}, "loss": {"spectral": 45}}
