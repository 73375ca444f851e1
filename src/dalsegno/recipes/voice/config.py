"""The voice's config: its keys, its presets, and the fields that must agree."""

import os
from typing import Annotated, Any, Self

import pydantic
from pydantic import Field

from dalsegno.audio import Mel
from dalsegno.config.values import merge
from dalsegno.recipes import presets
from dalsegno.recipes.optimizing import Optim
from dalsegno.recipes.settings import Count, Fraction, RecipeConfig, Section, Weight, mel_fields
from dalsegno.recipes.voice.content import BUILT_IN

Hertz = Annotated[float, Field(ge=20, le=4000)]


class Content(Section):
    """`encoder` is a Hugging Face name, a folder, or `cepstra`. Without a `layer`, one that suits it is taken."""

    encoder: Annotated[str, Field(min_length=1)]
    layer: Count | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _completed(cls, given: Any) -> Any:
        name = given.get("encoder") if isinstance(given, dict) else None
        if name == BUILT_IN and given.get("layer") is not None:
            raise ValueError(f"{BUILT_IN} has no layers. Set content.layer=null, or name a pretrained encoder")
        if isinstance(name, str) and name not in ("", BUILT_IN) and os.path.isdir(folder := os.path.expanduser(name)):
            return given | {"encoder": os.path.abspath(folder)}
        return given


class PitchRange(Section):
    """Where the tracker looks, in Hz."""

    f_min: Hertz = 60
    f_max: Hertz = 1400


class SynthesiserShape(Section):
    """The content is squeezed to `bottleneck` numbers, and in training blurred by `content_noise` of their spread.

    With several speakers, `swap` is the share of training segments whose content is another speaker's, and
    `dynamics_noise` the spread of the log of a factor that stretches each segment's dynamics.
    """

    channels: Count
    layers: Count
    bands: Annotated[int, Field(ge=2, le=1024)]
    bottleneck: Annotated[int, Field(ge=4)]
    content_noise: Weight
    swap: Fraction
    dynamics_noise: Fraction


class RefinerShape(Section):
    """It trains after step `after`, and samples in `steps` steps from noise of spread `temperature`."""

    channels: Count
    layers: Count
    after: Annotated[int, Field(ge=0)]
    steps: Annotated[int, Field(ge=1, le=1000)]
    temperature: Weight


class VoiceConfig(RecipeConfig):
    """`segment` is in frames. `refiner: null` leaves the second stage out."""

    mel: Mel
    segment: Annotated[int, Field(ge=8, le=4096)]
    ema_decay: Fraction
    content: Content
    pitch: PitchRange = PitchRange()
    synthesiser: SynthesiserShape
    refiner: RefinerShape | None
    optim: Optim

    @pydantic.model_validator(mode="before")
    @classmethod
    def _over_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Fill in what the preset and the named mel definition imply."""
        given = given | {"mel": mel_fields(given.get("mel", {}), "hifigan")}
        if isinstance(given.get("content"), str):
            given["content"] = {"encoder": given["content"]}
        return merge(_PRESETS[presets.size_in(given)], given)

    @pydantic.model_validator(mode="after")
    def _agrees(self) -> Self:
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


_SMALL: dict[str, Any] = {
    "steps": 3000,
    "batch_size": 12,
    "validate_every": 500,
    "segment": 40,
    "ema_decay": 0.995,
    "content": {"encoder": "lengyue233/content-vec-best"},
    "synthesiser": {
        "channels": 128,
        "layers": 5,
        "bands": 64,
        "bottleneck": 32,
        "content_noise": 0.25,
        "swap": 0.5,
        "dynamics_noise": 0.35,
    },
    "refiner": {"channels": 128, "layers": 3, "after": 1000, "steps": 8, "temperature": 0.5},
    "optim": {"lr": 3e-3, "betas": [0.9, 0.99], "ramp": 50, "half_life": 1000, "max_norm": 2},
}
_TINY = {
    "segment": 16,
    "content": {"encoder": BUILT_IN},
    "synthesiser": {"channels": 32, "layers": 2, "bands": 24, "bottleneck": 16},
    "refiner": {"channels": 32, "layers": 1, "after": 4, "steps": 2},
    "optim": {"lr": 1e-2, "ramp": 2},
}
_BASE = {
    "steps": 200_000,
    "batch_size": 48,
    "validate_every": 2000,
    "keep": {"every": 50_000},
    "segment": 172,
    "ema_decay": 0.999,
    "synthesiser": {"channels": 384, "layers": 9, "bands": 128, "bottleneck": 128},
    "refiner": {"channels": 512, "layers": 12, "after": 2000, "steps": 20, "temperature": 0.8},
    "optim": {"lr": 5e-4, "ramp": 1000, "half_life": 50_000},
}
_PRESETS = presets.sized(_SMALL, tiny=_TINY, base=_BASE)
