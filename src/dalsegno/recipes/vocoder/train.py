"""One step of the vocoder's training, and its validation."""

import dataclasses
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import dalsegno as ds
from dalsegno.audio import MelTransform
from dalsegno.audio.mel import log_factor
from dalsegno.data.clips import Clip
from dalsegno.data.segments import Segments
from dalsegno.nn import losses
from dalsegno.recipes import excerpts
from dalsegno.recipes.adversarial import Judges
from dalsegno.recipes.optimizing import adamw
from dalsegno.recipes.recipe import Setup, Trainer
from dalsegno.recipes.starting import Init
from dalsegno.recipes.vocoder import model
from dalsegno.recipes.vocoder.config import VocoderConfig
from dalsegno.recipes.vocoder.fourier import FourierGenerator
from dalsegno.recipes.vocoder.generate import mel_of

_SAMPLES = 3


class VocoderTrainer(Trainer):
    """A generator against its discriminators."""

    dataset: Segments

    def __init__(self, config: VocoderConfig, setup: Setup) -> None:
        self.config, self.updates = config, setup.updates
        rate, device = config.mel.sample_rate, setup.updates.device
        self.dataset = Segments(setup.clips, sample_rate=rate, length=config.segment)
        self.phases = [1, config.adversarial_after + 1] if config.adversarial_after else [1]
        self.held_out = [clip.load(rate) for clip in excerpts.spread(setup.held_out)]

        self.to_mel = MelTransform(config.mel).to(device)
        # The loss covers the whole band, on one scale whatever logarithm the input has.
        whole_band = dataclasses.replace(config.mel, f_min=0, f_max=None, power=1, log="ln", floor=1e-5, epsilon=1e-9)
        self.to_loss_mel = MelTransform(dataclasses.replace(whole_band, norm="slaney")).to(device)
        self.generator = model.build_generator(config).to(device)
        self.discriminators = Judges(config.discriminators).to(device)
        self.ema = ds.EMA(self.generator, config.ema_decay, warmup=True)
        self.opt_g, self.sched_g = adamw(self.generator.parameters(), config.optim.lr, config.optim)
        self.opt_d, self.sched_d = adamw(self.discriminators.parameters(), config.optim.discriminator_lr, config.optim)
        names = ("generator", "discriminators", "ema", "opt_g", "opt_d", "sched_g", "sched_d")
        self.tracked = {name: getattr(self, name) for name in names}

    def clip(self, index: int) -> Clip:
        return self.dataset.clip(index)

    def start_from(self, init: Init) -> None:
        init.load("generator", self.generator, init.weights)
        self.discriminators.start_from(init)

    def step(self, batch: Tensor, step: int) -> dict[str, Any]:
        config, updates = self.config, self.updates
        real = batch.to(updates.device, non_blocking=True)
        terms = {}
        with updates.autocast():
            if isinstance(self.generator, FourierGenerator) and self.generator.projections:
                fake, draft = self.generator.with_draft(self.to_mel(real))
                terms["draft"] = losses.spectral_loss(draft[:, : config.segment], real, [config.mel.n_fft])
            else:
                fake = self.generator(self.to_mel(real))
        fake = fake[:, : config.segment]
        terms["mel"] = functional.l1_loss(self.to_loss_mel(fake), self.to_loss_mel(real))
        if config.loss.spectral:
            terms["spectral"] = losses.spectral_loss(fake, real, (config.mel.n_fft // 2, config.mel.n_fft))

        critique: dict[str, Tensor] = {}
        if step > config.adversarial_after:
            against, critique = self.discriminators.contest(
                real, fake, updates, self.opt_d, self.sched_d, config.optim.max_norm
            )
            terms |= against

        rate = self.opt_g.param_groups[0]["lr"]
        weighted = {name: getattr(config.loss, name) * term for name, term in terms.items()}
        if updates.apply(weighted, self.opt_g, self.sched_g, config.optim.max_norm):
            self.ema.update()
        return {"loss": {"mel": terms["mel"]} | terms | critique, "lr": rate}

    def validate(self, step: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        errors, mel = [], self.config.mel
        with self.ema.applied():
            for number, real in enumerate(self.held_out, 1):
                target = mel_of(self.to_mel, real)
                fake = model.synthesise(self.generator, target)[: len(real)]
                output = mel_of(self.to_mel, fake)
                errors.append((output - target).abs().flatten() / log_factor(mel))
                if number <= _SAMPLES:
                    values[f"sample_{number}"] = ds.Audio(fake, mel.sample_rate)
                    values[f"spectrogram_{number}"] = ds.Spectrogram(output, target=target)
                    if step == 0:
                        values[f"target_{number}"] = ds.Audio(real, mel.sample_rate)
        return {"mel": torch.cat(errors).mean(), **values}
