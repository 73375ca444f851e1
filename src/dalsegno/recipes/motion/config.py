"""The motion recipe's config."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field

from dalsegno.recipes import ConfigSection, RecipeConfig
from dalsegno.recipes.common.fields import Count, Fraction, Positive, Weight
from dalsegno.recipes.common.optim import OPTIM_ALIASES, WarmupConfig
from dalsegno.recipes.motion.presets import PRESETS


class MoGlowConfig(ConfigSection):
    """The sizes and options of the flow.

    A pose is `components` numbers, and the flow is conditioned on the last `context` of them. `layers` are an LSTM's.
    """

    components: Annotated[int, Field(ge=2)]
    context: Count
    blocks: Count
    hidden: Count
    layers: Count
    linear: bool
    blur: Weight
    degrees: Positive | None


class NoamOptimConfig(WarmupConfig):
    """The settings of AdamW on the Noam schedule: the learning rate warms up to `lr`, and then decays."""

    lr: Positive
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    weight_decay: Weight
    max_norm: Positive


class RolloutConfig(ConfigSection):
    """The rollouts: at each step the model samples `frames` frames. `slide` and `stray` weigh the losses on them."""

    frames: Annotated[int, Field(ge=0, le=10_000)]
    slide: Weight
    stray: Weight


class MotionConfig(RecipeConfig):
    """The motion recipe's config. `segment` is in frames. Training plays a clip up to `tempo` faster or slower."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = PRESETS
    key_aliases: ClassVar[Mapping[str, str]] = {
        **OPTIM_ALIASES,
        "model.condition_noise": "model.blur",
        "rollout": "practice",
        "practice.nearest_frame": "practice.stray",
    }

    frame_rate: Annotated[float, Field(ge=5, le=240)]
    model: MoGlowConfig
    segment: Annotated[int, Field(ge=2, le=10_000)]
    mirror: bool
    tempo: Fraction
    pose_dropout: Fraction
    practice: RolloutConfig
    ema_decay: Fraction
    optim: NoamOptimConfig
