"""What the recipes that train against discriminators share."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import pydantic
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from dalsegno.nn import losses
from dalsegno.nn.discriminators import Activations, MultiPeriod, MultiResolution, MultiScale
from dalsegno.recipes.settings import Count, Section
from dalsegno.recipes.starting import Init
from dalsegno.recipes.updates import Updates


class Discriminators(Section):
    """An empty list, or `scales: 0`, leaves one kind out."""

    periods: list[Count]
    period_channels: Annotated[list[Count], Field(min_length=1)]
    fft_sizes: list[Annotated[int, Field(ge=16)]]
    resolution_channels: Count
    scales: Annotated[int, Field(ge=0)]
    scale_channels: Annotated[int, Field(ge=16, multiple_of=16)]

    @pydantic.model_validator(mode="after")
    def _has_one(self) -> Self:
        if not (self.periods or self.fft_sizes or self.scales):
            raise ValueError("all kinds are left out. To train without them, set adversarial_after to at least steps")
        return self


class Judges(nn.Module):
    """All three kinds of discriminator, on waves `[batch, samples]`. A kind that is left out has no members."""

    def __init__(self, config: Discriminators) -> None:
        super().__init__()
        self.mpd = MultiPeriod(config.periods, config.period_channels)
        self.mrd = MultiResolution(config.fft_sizes, config.resolution_channels)
        self.msd = MultiScale(config.scales, config.scale_channels)

    def forward(self, wave: Tensor) -> Activations:
        return [member for kind in self.children() for member in kind(wave)]

    def contest(
        self,
        real: Tensor,
        fake: Tensor,
        updates: Updates,
        optimizer: Optimizer,
        scheduler: LRScheduler,
        max_norm: float,
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Update the discriminators. Returns the generator's `adversarial` and `feature` losses, and their own."""

        def judged(wave: Tensor) -> Activations:
            with updates.autocast():
                return self.forward(wave)

        own = {"discriminator": losses.discriminator_loss(judged(real), judged(fake.detach()))}
        updates.apply(own, optimizer, scheduler, max_norm)
        with torch.no_grad():
            on_real = judged(real)
        on_fake = judged(fake)
        return {"adversarial": losses.adversarial_loss(on_fake), "feature": losses.feature_loss(on_real, on_fake)}, own

    def start_from(self, init: Init) -> None:
        """Take each kind that the checkpoint has, whether as our `discriminators` or under the kind's own name."""
        ours: Mapping[str, Any] = init.checkpoint.get("discriminators", {})
        for name, kind in self.named_children():
            part = {key.removeprefix(f"{name}."): value for key, value in ours.items() if key.startswith(f"{name}.")}
            state = part or init.checkpoint.get(name)
            if kind.state_dict():
                init.load(name, kind, state)
            elif state:
                init.tell(f"{name}: this config has no such discriminator, so its weights in --init are not used.")
