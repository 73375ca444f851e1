"""The codec's config: its keys, and the fields that must agree."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import Field

from dalsegno.audio import Mel
from dalsegno.config.values import merge
from dalsegno.errors import suggest
from dalsegno.recipes import ConfigSection
from dalsegno.recipes.codec.presets import (
    DAC_FINE_TUNING,
    DAC_TRAINING,
    NETWORKS,
    PRESETS,
    SOURCE_FILTER_TRAINING,
    WAVEFORM_TRAINING,
)
from dalsegno.recipes.common.fields import Count, Fraction, Positive, Weight
from dalsegno.recipes.common.gan import GANConfig


class _FrameNetworkConfig(ConfigSection):
    """The sizes of a network on spectra. Its decoder refines its phases by `projections` rounds of Griffin-Lim."""

    name: str
    n_fft: Annotated[int, Field(ge=16, le=2**16)]
    hop_length: Count
    channels: Count
    hidden: Count
    layers: Count
    projections: Annotated[int, Field(ge=0)]

    @pydantic.model_validator(mode="after")
    def _require_overlap(self) -> Self:
        if 2 * self.hop_length > self.n_fft:
            raise ValueError(
                f"frames must overlap: hop_length ({self.hop_length}) can be at most half of n_fft ({self.n_fft}). "
                f"Use network.n_fft={3 * self.hop_length}"
            )
        return self


class SpectralNetworkConfig(_FrameNetworkConfig):
    """The sizes of the spectral network."""

    name: Literal["spectral"]


class SourceFilterNetworkConfig(_FrameNetworkConfig):
    """The sizes of the source-filter network. A token stands for `stack` frames of `n_mels` levels and a pitch."""

    name: Literal["source-filter"]
    n_mels: Annotated[int, Field(ge=1, le=512)]
    stack: Annotated[int, Field(ge=1, le=16)]
    emphasis: Fraction


class _StridedNetworkConfig(ConfigSection):
    """The sizes of a network of strided convolutions. `channels` is the width at the sample rate."""

    name: str
    channels: Count
    strides: Annotated[list[Annotated[int, Field(ge=2)]], Field(min_length=1)]

    @property
    def hop_length(self) -> int:
        return math.prod(self.strides)

    @property
    def n_fft(self) -> int:
        """The FFT size of the losses and the spectrograms in the report."""
        return 4 * self.hop_length


class WaveformNetworkConfig(_StridedNetworkConfig):
    """The sizes of the waveform network."""

    name: Literal["waveform"]


class DACNetworkConfig(_StridedNetworkConfig):
    """The sizes of DAC. `channels` is its encoder's, and `decoder_channels` its decoder's width at the frame rate."""

    name: Literal["dac"]
    decoder_channels: Count
    latent_dim: Count

    @pydantic.model_validator(mode="after")
    def _require_channels_to_halve(self) -> Self:
        if self.decoder_channels < (least := 2 ** len(self.strides)):
            raise ValueError(f"each stride halves decoder_channels. Use network.decoder_channels={least} or more")
        return self


class QuantizerConfig(ConfigSection):
    """The sizes and training settings of the residual quantizer.

    `dropout` is the share of items that draw their number of codebooks; the others have all.
    A code is dead when its running share of the vectors falls under `revive_below` of an even share.
    DAC learns its codes by gradient, and has neither that nor a `decay`.
    With it and with the source-filter network, `dim` is that of a codebook's own subspace of the latents.
    """

    codebooks: Annotated[int, Field(ge=1, le=255)]
    size: Annotated[int, Field(ge=2, le=2**16)]
    dim: Count
    dropout: Annotated[float, Field(ge=0, le=1)] = 0.5
    decay: Fraction | None
    revive_below: Fraction | None = 0.15

    @pydantic.model_validator(mode="after")
    def _require_power_of_two(self) -> Self:
        if self.size != 2**self.bits:
            raise ValueError(
                f"size ({self.size}) must be a power of two, or bits would be wasted. "
                f"Use quantizer.size={2 ** (self.bits - 1)} or quantizer.size={2**self.bits}"
            )
        return self

    @property
    def bits(self) -> int:
        return (self.size - 1).bit_length()


class CodecLossConfig(ConfigSection):
    """The weight of each loss. `draft` counts only for a spectral network with projections, `codebook` for DAC."""

    mel: Positive
    spectral: Weight
    commitment: Weight
    adversarial: Weight
    feature: Weight
    draft: Weight
    codebook: Weight = 0


class CodecConfig(GANConfig):
    """The codec recipe's config.

    A segment is turned down by up to `attenuation_db`, mostly by little, so that the model learns quiet sound too.
    `augment` is the share of segments that are changed to stand for other voices, microphones and rooms.
    """

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = PRESETS
    key_aliases: ClassVar[Mapping[str, str]] = {
        **GANConfig.key_aliases,
        "quantizer.dead_code_threshold": "quantizer.revive_below",
    }

    preset_version: Annotated[int, Field(ge=1, le=2)] = 2
    sample_rate: Annotated[int, Field(ge=4000, le=192_000)]
    attenuation_db: Weight = 24
    augment: Annotated[float, Field(ge=0, le=1)] = 0
    network: Annotated[
        SourceFilterNetworkConfig | SpectralNetworkConfig | WaveformNetworkConfig | DACNetworkConfig,
        Field(discriminator="name"),
    ]
    quantizer: QuantizerConfig
    loss: CodecLossConfig

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_names(cls, given: dict[str, Any]) -> dict[str, Any]:
        """`network` may be given as a name."""
        if isinstance(given.get("network"), str):
            return given | {"network": {"name": given["network"]}}
        return given

    @classmethod
    def preset_values(cls, preset: str, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Each kind of network has its own sizes and training settings. In version 1, `small` was spectral."""
        network = given["network"] if isinstance(given.get("network"), dict) else {}
        default = "waveform" if preset == "base" else "spectral"
        if preset == "small" and given.get("preset_version") != 1:
            default = "source-filter"
        name = str(network.get("name", default))
        if name not in NETWORKS:
            raise ValueError(f"There is no network named '{name}'. {suggest(name, NETWORKS)}")
        for other, sizes in NETWORKS.items():
            for key in network.keys() & sizes[preset].keys() - NETWORKS[name][preset].keys():
                raise ValueError(f"The {name} network has no '{key}'. Leave it out, or add network.name={other}")
        values = merge(cls.presets[preset], {"network": {"name": name, **NETWORKS[name][preset]}})
        if name == "source-filter":
            return merge(values, SOURCE_FILTER_TRAINING[preset])
        if name == "dac":
            values = merge(values, DAC_TRAINING[preset])
            return values if given.get("init") in (None, "null") else merge(values, DAC_FINE_TUNING[preset])
        return merge(values, WAVEFORM_TRAINING) if name == "waveform" else values

    @pydantic.model_validator(mode="after")
    def _check_consistency(self) -> Self:
        hop = self.network.hop_length
        if self.segment % hop or self.segment < self.network.n_fft:
            frames = max(self.segment // hop, math.ceil(self.network.n_fft / hop))
            raise ValueError(
                f"segment ({self.segment}) must be a multiple of the network's hop ({hop}), and at least "
                f"{self.network.n_fft}. Use segment={frames * hop} or segment={(frames + 1) * hop}"
            )
        is_dac = isinstance(self.network, DACNetworkConfig)
        for key in ("decay", "revive_below"):
            if is_dac and getattr(self.quantizer, key) is not None:
                raise ValueError(f"DAC learns its codes by gradient, and has no quantizer.{key}. Leave it out")
            if not is_dac and getattr(self.quantizer, key) is None:
                raise ValueError(f"The {self.network.name} network needs a number for quantizer.{key}. Leave it out")
        if self.loss.codebook and not is_dac:
            raise ValueError("Only DAC has a loss.codebook. Leave it out, or add network.name=dac")
        return self

    @property
    def samples_per_token(self) -> int:
        if isinstance(self.network, SourceFilterNetworkConfig):
            return self.network.stack * self.network.hop_length
        return self.network.hop_length

    @property
    def mel(self) -> Mel:
        """The mel definition of the losses: the whole band, at the network's hop."""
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
        """The bit rates in kbit/s, with one codebook, two and so on."""
        bits = self.quantizer.bits * self.sample_rate
        counts = range(1, self.quantizer.codebooks + 1)
        return tuple(round(count * bits / (1000 * self.samples_per_token), 3) for count in counts)
