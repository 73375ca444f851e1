"""The optimizer and learning-rate schedule that recipes use unless their model calls for another."""

import math
from collections.abc import Iterable

import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from dalsegno.recipes import ConfigSection
from dalsegno.recipes.common.fields import Count, Fraction, Positive, Weight

OPTIM_ALIASES = {"optim.warmup_steps": "optim.ramp", "optim.min_lr_ratio": "optim.floor"}


class WarmupConfig(ConfigSection):
    """The base of an `optim` section with a linear warm-up and a lowest learning rate.

    Runs record these two as `ramp` and `floor`. Users may type the names of the properties as well.

    Attributes:
        ramp: The length of the warm-up, in which the learning rate rises linearly, in steps.
        floor: The learning rate never decays below this share of `lr`.
    """

    ramp: Count
    floor: Fraction = 0.05

    @property
    def warmup_steps(self) -> int:
        """The learning rate rises linearly over this many updates."""
        return self.ramp

    @property
    def min_lr_ratio(self) -> float:
        """The learning rate never decays below this share of `lr`."""
        return self.floor


class OptimConfig(WarmupConfig):
    """The settings of AdamW, with a learning rate that warms up and halves every `half_life` updates.

    None of this depends on `steps`, so a run that is extended equals one that was planned so.

    Attributes:
        lr: The learning rate after the warm-up, before it decays.
        betas: AdamW's decay rates for the gradient's mean and for its square.
        weight_decay: AdamW's weight decay.
        half_life: The number of steps in which the learning rate halves.
        max_norm: Gradients with a larger norm are scaled down to this one.
    """

    lr: Positive
    betas: tuple[Fraction, Fraction] = (0.8, 0.99)
    weight_decay: Weight = 0.01
    half_life: Count
    max_norm: Positive

    def decay(self, updates: int) -> float:
        """The share of the learning rate that is left after this many updates."""
        return math.pow(0.5, updates / self.half_life)


class GANOptimConfig(OptimConfig):
    """The settings of a GAN's two optimizers. The discriminators' learning rate follows the same schedule.

    Attributes:
        discriminator_lr: The discriminators' learning rate, where `lr` is the generator's.
    """

    discriminator_lr: Positive


def build_adamw(
    parameters: Iterable[nn.Parameter], lr: float, config: OptimConfig
) -> tuple[torch.optim.AdamW, LambdaLR]:
    """An optimizer with its scheduler."""

    def lr_factor(updates: int) -> float:
        warmup = min((updates + 1) / config.warmup_steps, 1)
        return warmup * max(config.decay(updates), config.min_lr_ratio)

    optimizer = torch.optim.AdamW(parameters, lr, config.betas, weight_decay=config.weight_decay, fused=True)
    return optimizer, LambdaLR(optimizer, lr_factor)
