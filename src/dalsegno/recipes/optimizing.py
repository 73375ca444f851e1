"""The optimiser and learning-rate schedule that recipes use unless their model calls for another."""

from collections.abc import Iterable

import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from dalsegno.recipes.settings import Count, Fraction, Positive, Section, Weight


class Optim(Section):
    """AdamW. The rate rises over `ramp` steps, and halves every `half_life` steps down to `floor` of itself.

    None of this depends on `steps`, so a run that is extended equals one that was planned so.
    """

    lr: Positive
    betas: tuple[Fraction, Fraction] = (0.8, 0.99)
    weight_decay: Weight = 0.01
    ramp: Count
    half_life: Count
    floor: Fraction = 0.05
    max_norm: Positive


class AdversarialOptim(Optim):
    """The discriminators' rate follows the same schedule."""

    discriminator_lr: Positive


def adamw(weights: Iterable[nn.Parameter], lr: float, config: Optim) -> tuple[torch.optim.AdamW, LambdaLR]:
    """An optimiser with its scheduler."""

    def share(updates: int) -> float:
        return min((updates + 1) / config.ramp, 1) * max(0.5 ** (updates / config.half_life), config.floor)

    optimizer = torch.optim.AdamW(weights, lr, config.betas, weight_decay=config.weight_decay, fused=True)
    return optimizer, LambdaLR(optimizer, share)
