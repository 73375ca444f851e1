"""One step of the vocoder's training, and its validation."""

import dataclasses
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dalsegno.audio import MelTransform
from dalsegno.audio.mel import log_factor
from dalsegno.nn import losses
from dalsegno.recipes import excerpts
from dalsegno.recipes.contesting import ContestTrainer
from dalsegno.recipes.recipe import Setup
from dalsegno.recipes.vocoder import model
from dalsegno.recipes.vocoder.config import VocoderConfig
from dalsegno.recipes.vocoder.fourier import FourierGenerator
from dalsegno.recipes.vocoder.generate import mel_of


class VocoderTrainer(ContestTrainer[VocoderConfig]):
    """A generator against its discriminators."""

    def __init__(self, config: VocoderConfig, setup: Setup) -> None:
        device = setup.updates.device
        self.to_mel = MelTransform(config.mel).to(device)
        # The loss covers the whole band, on one scale whatever logarithm the input has.
        whole_band = dataclasses.replace(config.mel, f_min=0, f_max=None, power=1, log="ln", floor=1e-5, epsilon=1e-9)
        self.to_loss_mel = MelTransform(dataclasses.replace(whole_band, norm="slaney")).to(device)
        self.generator = model.build_generator(config).to(device)
        super().__init__(config, setup, config.mel.sample_rate, "generator", self.generator)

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

        values, changed = self.descend(terms, real, fake if step > config.adversarial_after else None)
        if changed:
            self.ema.update()
        return values

    def validate(self, step: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        errors, mel = [], self.config.mel
        with self.ema.applied():
            for number, real in enumerate(self.held_out, 1):
                target = mel_of(self.to_mel, real)
                fake = model.synthesise(self.generator, target)[: len(real)]
                output = mel_of(self.to_mel, fake)
                errors.append((output - target).abs().flatten() / log_factor(mel))
                if number <= excerpts.SHOWN:
                    values |= excerpts.shown(number, step, mel.sample_rate, (fake, real), (output, target))
        return {"mel": torch.cat(errors).mean(), **values}
