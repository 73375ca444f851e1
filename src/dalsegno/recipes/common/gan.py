"""Training a generator of waves against discriminators, as the vocoder and the codec do."""

import abc
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import torch
from pydantic import Field
from torch import Tensor, nn

import dalsegno as ds
from dalsegno.data import Segments
from dalsegno.recipes import ConfigSection, InitWeights, RecipeConfig, TrainContext, Trainer
from dalsegno.recipes.common import validation
from dalsegno.recipes.common.discriminators import DiscriminatorConfig, Discriminators
from dalsegno.recipes.common.fields import Fraction
from dalsegno.recipes.common.optim import OPTIM_ALIASES, GANOptimConfig, build_adamw
from dalsegno.recipes.common.quality import QualityValidator


class GANConfig(RecipeConfig):
    """The base of a GAN recipe's config.

    Attributes:
        segment: The length of a training crop, in samples.
        adversarial_after: The number of first steps that go without the discriminators. With `null`, all steps do.
        discriminator_warmup: The number of steps after those in which only the discriminators learn. New ones would
            otherwise mislead a generator that is already good.
        best_metric: What chooses the best checkpoint, the lowest `val/mel` or the highest `val/quality`.
        ema_decay: The decay of the weights' moving average, which validation and `generate` use.
        discriminators: The networks that tell real audio from generated audio.
        optim: The two AdamW optimizers and their learning-rate schedule.
        loss: The weight of each of the generator's losses.
    """

    key_aliases: ClassVar[Mapping[str, str]] = {**OPTIM_ALIASES, "loss.feature_matching": "loss.feature"}

    segment: Annotated[int, Field(ge=1, le=2**22)]
    adversarial_after: Annotated[int, Field(ge=0)] | None
    discriminator_warmup: Annotated[int, Field(ge=0)] = 0
    best_metric: Literal["mel", "quality"] = "mel"
    ema_decay: Fraction
    discriminators: DiscriminatorConfig
    optim: GANOptimConfig
    loss: ConfigSection


class Reconstruction(NamedTuple):
    """The result of the generator's forward pass. `fake` may be `None` in a step without the discriminators."""

    real: Tensor
    fake: Tensor | None
    losses: dict[str, Tensor]


C = TypeVar("C", bound=GANConfig)


class GANTrainer(Trainer, Generic[C]):
    """The base of a GAN recipe's trainer: random crops, the discriminators, both optimizers and the generator's EMA.

    The generator is tracked as `name`.
    """

    dataset: Segments
    fixed_shapes = True

    def __init__(self, config: C, context: TrainContext, sample_rate: int, name: str, generator: nn.Module) -> None:
        self.config, self.context, self._name = config, context, name
        self._last_plain_step = config.steps if config.adversarial_after is None else config.adversarial_after
        self._last_warmup_step = self._last_plain_step + config.discriminator_warmup
        self.dataset = Segments(context.clips, sample_rate=sample_rate, length=config.segment)
        if config.adversarial_after is not None:
            self.phase_starts = sorted({1, self._last_plain_step + 1, self._last_warmup_step + 1})
        if config.discriminator_warmup and self._last_plain_step < config.steps <= self._last_warmup_step:
            context.info(
                f"Only the discriminators learn in steps {self._last_plain_step + 1:,} to {config.steps:,}, where "
                f"this run ends. To train the {name} after them, raise steps or lower discriminator_warmup."
            )
        self.quality = QualityValidator(config.best_metric, sample_rate)
        self.held_out = [clip.load(sample_rate) for clip in validation.validation_clips(context.held_out)]
        self.discriminators = Discriminators(config.discriminators).to(context.device)
        self.ema = ds.EMA(generator, config.ema_decay, warmup=True)
        optim = config.optim
        self.opt_g, self.sched_g = build_adamw(generator.parameters(), optim.lr, optim)
        self.opt_d, self.sched_d = build_adamw(self.discriminators.parameters(), optim.discriminator_lr, optim)
        self.tracked = {
            name: generator,
            "discriminators": self.discriminators,
            "ema": self.ema,
            "opt_g": self.opt_g,
            "opt_d": self.opt_d,
            "sched_g": self.sched_g,
            "sched_d": self.sched_d,
        }

    @abc.abstractmethod
    def reconstruct(self, batch: Tensor, step: int, *, adversarial: bool) -> Reconstruction:
        """Run the generator on a batch of crops, and compute its reconstruction losses, `mel` among them."""

    def on_generator_update(self) -> dict[str, Any]:
        """Update what is not learnt by gradient, after an update that was finite on every rank. Returns what to log."""
        return {}

    def training_step(self, batch: Tensor, step: int) -> dict[str, Any]:
        config, context = self.config, self.context
        adversarial = step > self._last_plain_step
        is_warmup = adversarial and step <= self._last_warmup_step
        with torch.set_grad_enabled(not is_warmup):
            real, fake, losses_g = self.reconstruct(batch, step, adversarial=adversarial)

        losses_d = {}
        if adversarial:
            assert fake is not None
            # The discriminators learn to tell the real waves from the generator's.
            losses_d["discriminator"] = self.discriminators.discriminator_loss(
                self._discriminate(real), self._discriminate(fake.detach())
            )
            context.backward_and_step(losses_d, self.opt_d, self.sched_d, max_norm=config.optim.max_norm)
            if is_warmup:
                return {"loss": {"mel": losses_g["mel"], **losses_g, **losses_d}, "lr": 0.0}

            # The generator is scored by the updated discriminators.
            with torch.no_grad():
                real_features = self._discriminate(real)
            fake_features = self._discriminate(fake)
            losses_g["adversarial"] = self.discriminators.generator_loss(fake_features)
            losses_g["feature"] = self.discriminators.feature_matching_loss(real_features, fake_features)

        logged = {"loss": {"mel": losses_g["mel"], **losses_g, **losses_d}, "lr": self.opt_g.param_groups[0]["lr"]}
        weighted = {name: getattr(config.loss, name) * loss for name, loss in losses_g.items()}
        if context.backward_and_step(weighted, self.opt_g, self.sched_g, max_norm=config.optim.max_norm):
            logged |= self.on_generator_update()
            self.ema.update()
        return logged

    def init_weights(self, init: InitWeights) -> None:
        init.load(self._name, self.tracked[self._name], init.weights)
        # A discriminator is either part of our `discriminators`, or stored under its own name, as HiFi-GAN does.
        ours: Mapping[str, Any] = init.checkpoint.get("discriminators", {})
        for name, discriminator in self.discriminators.named_children():
            part = {key.removeprefix(f"{name}."): value for key, value in ours.items() if key.startswith(f"{name}.")}
            state = part or init.checkpoint.get(name)
            if discriminator.state_dict():
                init.load(name, discriminator, state)
            elif state:
                self.context.info(
                    f"{name}: this config has no such discriminator, so its weights in --init are not used."
                )

    def _discriminate(self, wave: Tensor) -> list[list[Tensor]]:
        with self.context.autocast():
            return self.discriminators.forward(wave)
