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
    """The sizes of a network on spectra.

    Attributes:
        n_fft: The size of its Fourier transform, in samples.
        hop_length: The samples from one frame to the next.
        channels: The width of its ConvNeXt blocks.
        hidden: The width inside each block.
        layers: The number of blocks in the decoder, and in the spectral network's encoder.
        projections: The rounds of Griffin-Lim that refine the decoder's phases.
    """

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
    """The sizes of the spectral network.

    Attributes:
        name: This network codes a spectrogram, and predicts its phases.
    """

    name: Literal["spectral"]


class SourceFilterNetworkConfig(_FrameNetworkConfig):
    """The sizes of the source-filter network.

    Attributes:
        name: This network codes the pitch and each band's level, and shapes harmonics and noise with them.
        n_mels: The number of bands.
        stack: The number of frames that one token stands for.
        emphasis: How much the decoder sharpens the spectrum, as a share of each level's distance from its neighbours.
    """

    name: Literal["source-filter"]
    n_mels: Annotated[int, Field(ge=1, le=512)]
    stack: Annotated[int, Field(ge=1, le=16)]
    emphasis: Fraction


class _StridedNetworkConfig(ConfigSection):
    """The sizes of a network of strided convolutions.

    Attributes:
        channels: The encoder's width at the sample rate.
        strides: The factor of each downsampling. Their product is the number of samples that a token stands for.
    """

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
    """The sizes of the waveform network.

    Attributes:
        name: This network codes the wave itself, with strided convolutions.
    """

    name: Literal["waveform"]


class DACNetworkConfig(_StridedNetworkConfig):
    """The sizes of DAC.

    Attributes:
        name: This network is the Descript Audio Codec, and takes its published weights.
        decoder_channels: The decoder's width at the frame rate.
        latent_dim: The width of the encoder's output.
    """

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

    Attributes:
        codebooks: The number of codebooks. Each codes what the earlier ones missed, and adds to the bit rate.
        size: The number of codes in a codebook, which is a power of two.
        dim: The width of a code. With DAC and the source-filter network, each codebook has its own subspace of this
            width.
        dropout: The share of training crops that use a random number of codebooks. The others use all.
        decay: The decay of the codes' running means. DAC learns its codes by gradient, and has none.
        revive_below: A code is replaced when its use falls under this fraction of an even share. 0 turns that off. DAC
            and the source-filter network replace none.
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
    """The weight of each loss.

    Attributes:
        mel: The weight of the mel spectrogram's error. For the source-filter network, it is that of the band levels.
        spectral: The weight of the STFT loss. For the source-filter network, it is that of the bands' periodicity.
        commitment: The weight of the loss that holds the encoder's output near its codes.
        adversarial: The weight of the adversarial loss.
        feature: The weight of the feature-matching loss.
        draft: The weight of the loss on the spectral network's phases before Griffin-Lim.
        codebook: The weight of the loss that moves DAC's codes toward the encoder's output.
    """

    mel: Positive
    spectral: Weight
    commitment: Weight
    adversarial: Weight
    feature: Weight
    draft: Weight
    codebook: Weight = 0


class CodecConfig(GANConfig):
    """The codec recipe's config.

    Attributes:
        sample_rate: The model's sample rate in Hz. Recordings are resampled to it.
        attenuation_db: Each crop is turned down by up to this many decibels, so that the model learns quiet sound too.
        augment: The share of crops that get a random speed, equalizer, noise and reverberation, to stand for other
            voices and rooms.
        network: The encoder and the decoder. `network=NAME` chooses a kind, with training settings to suit it.
        quantizer: The residual vector quantizer, which turns the encoder's output into tokens.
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
