"""The voice's config: its keys, and the fields that must agree."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import Field

from dalsegno.audio import Mel
from dalsegno.config.values import merge
from dalsegno.recipes import ConfigSection, RecipeConfig
from dalsegno.recipes.common.fields import Count, Fraction, Weight, expand_mel_config
from dalsegno.recipes.common.optim import OPTIM_ALIASES, OptimConfig
from dalsegno.recipes.voice.content import BUILT_IN
from dalsegno.recipes.voice.presets import DEFAULT_ENCODER, DEFAULT_LAYER, PRESETS, SMALL_REFINER, VERSION_1_ENCODER

Hertz = Annotated[float, Field(ge=20, le=4000)]


class ContentConfig(ConfigSection):
    """The choice of content encoder.

    Attributes:
        encoder: A pretrained speech encoder's Hugging Face name or folder, or `cepstra`, which needs no download.
        layer: The encoder's layer whose output is used. Without one, a layer that suits the encoder is taken.
    """

    encoder: Annotated[str, Field(min_length=1)]
    layer: Count | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _resolve_encoder(cls, given: Any) -> Any:
        name = given.get("encoder") if isinstance(given, dict) else None
        if name == BUILT_IN and given.get("layer") is not None:
            raise ValueError(f"{BUILT_IN} has no layers. Set content.layer=null, or name a pretrained encoder")
        if isinstance(name, str) and name not in ("", BUILT_IN) and os.path.isdir(folder := os.path.expanduser(name)):
            return given | {"encoder": os.path.abspath(folder)}
        return given


class PitchConfig(ConfigSection):
    """The range in which the pitch tracker looks.

    Attributes:
        f_min: The lowest pitch, in Hz.
        f_max: The highest pitch, in Hz.
    """

    f_min: Hertz = 60
    f_max: Hertz = 1400


class DDSPConfig(ConfigSection):
    """The sizes and augmentations of the synthesizer.

    Attributes:
        channels: The width of its convolutions.
        layers: The number of its convolutions.
        bands: The number of bands in the filters that shape the harmonics and the noise.
        bottleneck: The content is reduced to this many numbers a frame, which leaves less of the source's voice.
        content_noise: The noise that training adds to the content, relative to its spread.
        swap: With several speakers, the share of training crops whose content is taken from another speaker.
        dynamics_noise: With several speakers, the spread of the log of a factor that stretches each crop's dynamics.
    """

    channels: Count
    layers: Count
    bands: Annotated[int, Field(ge=2, le=1024)]
    bottleneck: Annotated[int, Field(ge=4)]
    content_noise: Weight
    swap: Fraction
    dynamics_noise: Fraction


class RefinerConfig(ConfigSection):
    """The sizes and schedule of the refiner.

    Attributes:
        channels: The width of its convolutions.
        layers: The number of its convolutions.
        after: The step after which it begins to train.
        steps: The number of steps in which it samples a spectrogram.
        temperature: The spread of the noise that it samples from.
    """

    channels: Count
    layers: Count
    after: Annotated[int, Field(ge=0)]
    steps: Annotated[int, Field(ge=1, le=1000)]
    temperature: Weight


class VoiceConfig(RecipeConfig):
    """The voice recipe's config.

    Attributes:
        best_metric: What chooses the best checkpoint, the lowest `val/loss` or the highest `val/quality`.
        mel: The settings of the spectrograms, with the sample rate. `mel=hifigan`, `tacotron2` or `vocos` sets them
            all.
        segment: The length of a training crop, in frames.
        ema_decay: The decay of the weights' moving average, which validation and `generate` use.
        content: The encoder that finds what is said in a recording.
        pitch: The range in which the pitch tracker looks.
        synthesiser: The DDSP network that makes a wave from content, pitch, loudness and speaker.
        refiner: A second stage, which refines the spectrogram for a vocoder. `true` adds it at the preset's size, and
            `null` leaves it out.
        optim: The AdamW optimizer and its learning-rate schedule.
    """

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = PRESETS
    key_aliases: ClassVar[Mapping[str, str]] = {**OPTIM_ALIASES, "synthesizer": "synthesiser"}

    preset_version: Annotated[int, Field(ge=1, le=2)] = 2
    best_metric: Literal["loss", "quality"] = "loss"
    mel: Mel
    segment: Annotated[int, Field(ge=8, le=4096)]
    ema_decay: Fraction
    content: ContentConfig
    pitch: PitchConfig = PitchConfig()
    synthesiser: DDSPConfig
    refiner: RefinerConfig | None
    optim: OptimConfig

    @classmethod
    def preset_values(cls, preset: str, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """In version 1, `small` had a refiner, the pretrained encoder was ContentVec, and no layer was preset."""
        values, is_version_1 = cls.presets[preset], given.get("preset_version") == 1
        if values["refiner"] is None and (is_version_1 or isinstance(given.get("refiner"), dict)):
            values = merge(values, {"refiner": SMALL_REFINER})
        if is_version_1 and values["content"]["encoder"] != BUILT_IN:
            values = merge(values, {"content": {"encoder": VERSION_1_ENCODER}})
        # The layer was measured for this encoder, so it must not lie under a user's other one.
        content = merge(values, given)["content"]
        if not is_version_1 and isinstance(content, dict) and content["encoder"] == DEFAULT_ENCODER:
            values = merge(values, {"content": {"layer": DEFAULT_LAYER}})
        return values

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_names(cls, given: dict[str, Any]) -> dict[str, Any]:
        """`mel` and `content` may each be given as a name, and `refiner` as a boolean."""
        mel = given.get("mel", {})
        if isinstance(mel, dict) and "name" not in mel:
            mel = cls.presets.get(str(given.get("preset")), {}).get("mel", {}) | mel
        given = given | {"mel": expand_mel_config(mel, "hifigan")}
        if isinstance(given.get("refiner"), bool):
            given["refiner"] = {} if given["refiner"] else None
        if isinstance(given.get("content"), str):
            given["content"] = {"encoder": given["content"]}
        return given

    @pydantic.model_validator(mode="after")
    def _check_consistency(self) -> Self:
        low, high, rate, hop = self.pitch.f_min, self.pitch.f_max, self.mel.sample_rate, self.mel.hop_length
        if not low < high <= rate / 4:
            raise ValueError(
                f"pitch.f_min ({low:g}) must be below pitch.f_max ({high:g}), and that at most a quarter of "
                f"mel.sample_rate ({rate}). Use pitch.f_min=60 pitch.f_max={min(1400, rate // 4)}"
            )
        if not 0.004 <= hop / rate <= 0.025:
            raise ValueError(
                f"mel.hop_length ({hop}) makes frames of {1000 * hop / rate:.3g} ms, and the synthesiser needs "
                f"4 to 25. Use mel.hop_length={2 ** ((rate // 60).bit_length() - 1)}"
            )
        return self
