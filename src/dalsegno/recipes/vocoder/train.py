"""One step of the vocoder's training, and its validation."""

import dataclasses
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dalsegno.audio import MelTransform
from dalsegno.audio.mel import log_factor
from dalsegno.nn import losses
from dalsegno.recipes import TrainContext
from dalsegno.recipes.common import validation
from dalsegno.recipes.common.gan import GANTrainer, Reconstruction
from dalsegno.recipes.common.source_filter_head import track_pitch
from dalsegno.recipes.vocoder import model
from dalsegno.recipes.vocoder.config import VocoderConfig
from dalsegno.recipes.vocoder.fourier import FourierGenerator
from dalsegno.recipes.vocoder.levels import PeakNormalizedSegments
from dalsegno.recipes.vocoder.recordings import covering_mel
from dalsegno.recipes.vocoder.source_filter import SourceFilterGenerator


class VocoderTrainer(GANTrainer[VocoderConfig]):
    """The trainer of the vocoder: a generator against its discriminators."""

    def __init__(self, config: VocoderConfig, context: TrainContext) -> None:
        device = context.device
        self.to_mel = MelTransform(config.mel).to(device)
        # The loss is on one scale, whatever logarithm the input has.
        loss_mel = dataclasses.replace(config.mel, log="ln")
        if config.mel_loss == "whole_band":
            loss_mel = dataclasses.replace(
                loss_mel, f_min=0, f_max=None, power=1, floor=1e-5, epsilon=1e-9, norm="slaney"
            )
        self.to_loss_mel = MelTransform(loss_mel).to(device)
        self.generator = model.build_generator(config).to(device)
        super().__init__(config, context, config.mel.sample_rate, "generator", self.generator)
        if config.peak_db:
            self.dataset = PeakNormalizedSegments(
                context.clips, sample_rate=config.mel.sample_rate, length=config.segment, peak_db=config.peak_db
            )

    def reconstruct(self, batch: Tensor, step: int, *, adversarial: bool) -> Reconstruction:
        config = self.config
        real = batch.to(self.context.device, non_blocking=True)
        if isinstance(self.generator, SourceFilterGenerator):
            # Its controls are trained as they are, so only the discriminators have to wait for the synthesiser.
            with self.context.autocast():
                controls = self.generator.predict(self.to_mel(real)[..., : config.segment // config.mel.hop_length])
            head, track = self.generator.head, track_pitch(batch, config.mel, self.context.device)
            return Reconstruction(real, head(controls) if adversarial else None, head.losses(controls, real, track))
        terms = {}
        with self.context.autocast():
            if isinstance(self.generator, FourierGenerator) and self.generator.projections:
                fake, draft = self.generator.forward_with_draft(self.to_mel(real))
                terms["draft"] = losses.multi_resolution_stft_loss(draft[:, : config.segment], real, [config.mel.n_fft])
            else:
                fake = self.generator(self.to_mel(real))
        fake = fake[:, : config.segment]
        terms["mel"] = functional.l1_loss(self.to_loss_mel(fake), self.to_loss_mel(real))
        if config.loss.spectral:
            terms["spectral"] = losses.multi_resolution_stft_loss(fake, real, (config.mel.n_fft // 2, config.mel.n_fft))
        return Reconstruction(real, fake, terms)

    def validate(self, step: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        outputs = []
        errors, mel = [], self.config.mel
        with self.ema.applied():
            for number, real in enumerate(self.held_out, 1):
                target = covering_mel(self.to_mel, real)
                fake = model.synthesize(self.generator, target)[: len(real)]
                output = covering_mel(self.to_mel, fake)
                outputs.append(fake)
                errors.append((output - target).abs().flatten() / log_factor(mel))
                if number <= validation.SAMPLE_COUNT:
                    values |= validation.sample_media(number, step, mel.sample_rate, (fake, real), (output, target))
        return {"mel": torch.cat(errors).mean(), **self.quality.measure(outputs), **values}
