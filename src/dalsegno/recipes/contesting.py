"""Training a network that makes waves against discriminators, as the vocoder and the codec do."""

from collections.abc import Mapping
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field
from torch import Tensor, nn

import dalsegno as ds
from dalsegno.data.clips import Clip
from dalsegno.data.segments import Segments
from dalsegno.recipes import excerpts
from dalsegno.recipes.adversarial import Discriminators, Judges
from dalsegno.recipes.optimizing import AdversarialOptim, adamw
from dalsegno.recipes.recipe import Setup, Trainer
from dalsegno.recipes.settings import Count, Fraction, RecipeConfig, Section
from dalsegno.recipes.starting import Init


class ContestConfig(RecipeConfig):
    """Steps up to `adversarial_after` go without the discriminators. `segment` is in samples."""

    segment: Count
    adversarial_after: Annotated[int, Field(ge=0)]
    ema_decay: Fraction
    discriminators: Discriminators
    optim: AdversarialOptim
    loss: Section


C = TypeVar("C", bound=ContestConfig)


class ContestTrainer(Trainer, Generic[C]):
    """Random segments, the discriminators, both optimisers and the average. The network is tracked as `name`."""

    dataset: Segments

    def __init__(self, config: C, setup: Setup, sample_rate: int, name: str, network: nn.Module) -> None:
        self.config, self.updates, self._name = config, setup.updates, name
        self.dataset = Segments(setup.clips, sample_rate=sample_rate, length=config.segment)
        self.phases = [1, config.adversarial_after + 1] if config.adversarial_after else [1]
        self.held_out = [clip.load(sample_rate) for clip in excerpts.spread(setup.held_out)]
        self.discriminators = Judges(config.discriminators).to(setup.updates.device)
        self.ema = ds.EMA(network, config.ema_decay, warmup=True)
        self.opt_g, self.sched_g = adamw(network.parameters(), config.optim.lr, config.optim)
        self.opt_d, self.sched_d = adamw(self.discriminators.parameters(), config.optim.discriminator_lr, config.optim)
        others = ("discriminators", "ema", "opt_g", "opt_d", "sched_g", "sched_d")
        self.tracked = {name: network} | {each: getattr(self, each) for each in others}

    def clip(self, index: int) -> Clip:
        return self.dataset.clip(index)

    def start_from(self, init: Init) -> None:
        init.load(self._name, self.tracked[self._name], init.weights)
        self.discriminators.start_from(init)

    def descend(self, terms: Mapping[str, Tensor], real: Tensor, fake: Tensor | None) -> tuple[dict[str, Any], bool]:
        """Update the discriminators if there is a `fake`, then the network. Returns what to log, and if it changed."""
        max_norm, critique = self.config.optim.max_norm, dict[str, Tensor]()
        if fake is not None:
            against, critique = self.discriminators.contest(
                real, fake, self.updates, self.opt_d, self.sched_d, max_norm
            )
            terms = {**terms, **against}
        values = {"loss": {"mel": terms["mel"], **terms, **critique}, "lr": self.opt_g.param_groups[0]["lr"]}
        weighted = {name: getattr(self.config.loss, name) * term for name, term in terms.items()}
        return values, self.updates.apply(weighted, self.opt_g, self.sched_g, max_norm)
