"""The motion recipe's config: its keys and its presets."""

from typing import Annotated, Any

import pydantic
from pydantic import Field

from dalsegno.config.values import merge
from dalsegno.recipes import presets
from dalsegno.recipes.settings import Count, Fraction, Positive, RecipeConfig, Section, Weight


class Model(Section):
    """A pose is `components` numbers, and the flow is told the last `context` of them. `layers` are an LSTM's."""

    components: Annotated[int, Field(ge=2)]
    context: Count
    blocks: Count
    hidden: Count
    layers: Count
    linear: bool
    blur: Weight
    degrees: Positive | None


class Optim(Section):
    """AdamW on the Noam schedule: the rate rises to `lr` over `ramp` steps, and then falls to `floor` of it."""

    lr: Positive
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    weight_decay: Weight
    ramp: Count
    floor: Fraction
    max_norm: Positive


class Practice(Section):
    """At each step the model also walks `frames` frames by itself. `slide` and `stray` weigh the two losses on them."""

    frames: Annotated[int, Field(ge=0)]
    slide: Weight
    stray: Weight


class MotionConfig(RecipeConfig):
    """`segment` is in frames. Training plays a clip up to `tempo` faster or slower."""

    frame_rate: Annotated[float, Field(ge=5, le=240)]
    model: Model
    segment: Annotated[int, Field(ge=2)]
    mirror: bool
    tempo: Fraction
    pose_dropout: Fraction
    practice: Practice
    ema_decay: Fraction
    optim: Optim

    @pydantic.model_validator(mode="before")
    @classmethod
    def _over_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        return merge(_PRESETS[presets.size_in(given)], given)


_SMALL: dict[str, Any] = {
    "steps": 3000,
    "batch_size": 16,
    "validate_every": 500,
    "frame_rate": 20,
    "model": {
        "components": 32,
        "context": 4,
        "blocks": 3,
        "hidden": 64,
        "layers": 1,
        "linear": True,
        "blur": 0.1,
        "degrees": 10,
    },
    "segment": 20,
    "mirror": True,
    "tempo": 0.2,
    "pose_dropout": 0.1,
    "practice": {"frames": 12, "slide": 3, "stray": 0.3},
    "ema_decay": 0.995,
    "optim": {"lr": 4e-3, "weight_decay": 0.1, "ramp": 100, "floor": 0.1, "max_norm": 5},
}
_TINY = {
    "model": {"components": 8, "context": 2, "blocks": 2, "hidden": 16},
    "segment": 10,
    "practice": {"frames": 3},
    "optim": {"ramp": 5},
}
_BASE = {
    "steps": 80_000,
    "batch_size": 100,
    "workers": 2,
    "validate_every": 2000,
    "keep": {"every": 20_000},
    "model": {
        "components": 63,
        "context": 10,
        "blocks": 16,
        "hidden": 512,
        "layers": 2,
        "linear": False,
        "blur": 0,
        "degrees": None,
    },
    "segment": 70,
    "pose_dropout": 0.7,
    "practice": {"frames": 0},
    "ema_decay": 0.999,
    "optim": {"lr": 1e-3, "weight_decay": 0, "ramp": 1000},
}
_PRESETS = presets.sized(_SMALL, tiny=_TINY, base=_BASE)
