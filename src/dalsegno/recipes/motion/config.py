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

    Attributes:
        components: The number of principal components that describe a pose.
        context: The number of past frames that the flow is conditioned on.
        blocks: The number of steps in the flow.
        hidden: The width of each step's LSTM.
        layers: The number of layers in each step's LSTM.
        linear: Whether the flow begins as a linear Gaussian model, fitted by least squares, and learns what that
            misses.
        blur: The noise on the past poses and the control that the LSTMs see, relative to the first component's spread.
        degrees: The degrees of freedom of a Student's t likelihood, which keeps glitches from dominating the loss.
            `null` makes it Gaussian.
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
    """The settings of AdamW on the Noam schedule: the learning rate warms up to `lr`, and then decays.

    Attributes:
        lr: The learning rate after the warm-up. It then falls with the square root of the step.
        betas: AdamW's decay rates for the gradient's mean and for its square.
        weight_decay: AdamW's weight decay.
        max_norm: Gradients with a larger norm are scaled down to this one.
    """

    lr: Positive
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    weight_decay: Weight
    max_norm: Positive


class RolloutConfig(ConfigSection):
    """The rollouts, in which the model trains on motion that it has generated itself.

    Attributes:
        frames: The number of frames that the model generates at each step. 0 turns rollouts off.
        slide: The weight of the loss on foot sliding in those frames.
        stray: The weight of the loss on their distance to the nearest real frame.
    """

    frames: Annotated[int, Field(ge=0, le=10_000)]
    slide: Weight
    stray: Weight


class MotionConfig(RecipeConfig):
    """The motion recipe's config.

    Attributes:
        frame_rate: The model's frames a second. Clips are resampled to it.
        model: The sizes and options of the MoGlow network.
        segment: The length of a training window, in frames.
        mirror: Whether to train on mirrored clips too. That needs joints named by side, and a symmetric rest pose.
        tempo: Training plays each clip up to 1 + `tempo` times faster or slower.
        pose_dropout: The share of past poses that training hides, so that the model heeds the control.
        practice: The rollouts, in which the model trains on motion that it has generated itself.
        ema_decay: The decay of the weights' moving average, which validation and `generate` use.
        optim: The AdamW optimizer and its learning-rate schedule.
    """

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
