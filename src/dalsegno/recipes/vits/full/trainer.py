"""One step of the paper's training, the step that rebuilds missing networks before it, and validation."""

import dataclasses
import functools
from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils import parametrize

import dalsegno as ds
from dalsegno.data import BucketSampler
from dalsegno.nn import discriminator_loss, feature_matching_loss, generator_loss
from dalsegno.ops import random_segments, slice_segments, to_device
from dalsegno.recipes import InitWeights, TrainContext, Trainer
from dalsegno.recipes.common.gan import Reconstruction
from dalsegno.recipes.common.optim import build_adamw
from dalsegno.recipes.common.validation import evenly_spaced
from dalsegno.recipes.vits.config import VitsConfig
from dalsegno.recipes.vits.full import warm_start
from dalsegno.recipes.vits.full.batches import UtteranceBatch, collate
from dalsegno.recipes.vits.full.distillation import distillation_losses
from dalsegno.recipes.vits.networks.discriminators import VitsDiscriminators
from dalsegno.recipes.vits.networks.synthesizer import TRAINING_ONLY, Synthesizer
from dalsegno.recipes.vits.speakers import require_known_speakers
from dalsegno.recipes.vits.spectrograms import LossMel
from dalsegno.recipes.vits.utterances import Utterances
from dalsegno.recipes.vits.validation import Validator
from dalsegno.recipes.vits.weight_norm import add_weight_norm

_VALIDATED_CLIPS = 32
_PART_NAMES = {
    "posterior": "the posterior encoder",
    "durations": "the duration predictor's training half",
    "discriminators": "the discriminators",
}


class FullTrainer(Trainer):
    """The trainer of `method: full` (Kim, Kong and Son, 2021), on batches of clips of like length.

    Attributes:
        rebuild: The `parts` that `--init` lacked, and the last step, `until`, of the phase that rebuilds them. It is
            tracked, as a resumed run does not open `--init` again.
    """

    def __init__(self, config: VitsConfig, context: TrainContext) -> None:
        self.config, self.context, full = config, context, config.full
        self.speakers = list(context.metadata["speakers"])
        require_known_speakers(context.clips, self.speakers)
        sizes = dataclasses.replace(config.model, speakers=len(self.speakers))
        self.dataset = Utterances(context.clips, config, context.metadata, min_frames=full.segment_frames)
        held_out = evenly_spaced(context.held_out, _VALIDATED_CLIPS)
        self.held_out = Utterances(held_out, config, context.metadata, min_frames=full.segment_frames)
        seconds = [clip.seconds for clip in context.clips]
        # Batches of equal audio take equal memory. They hold `batch_size` clips of the mean length.
        self.batch_sampler = BucketSampler(seconds, max(config.batch_size * sum(seconds) / len(seconds), *seconds))
        self.collate_fn = functools.partial(collate, sizes)
        self.validator = Validator(config, context)
        self.to_mel = LossMel(sizes, config.sample_rate).to(context.device)

        self.generator = Synthesizer(sizes)
        add_weight_norm(self.generator)
        self.generator.to(context.device)
        self.discriminators = VitsDiscriminators(full.periods, full.discriminator_channels).to(context.device)
        self.ema = ds.EMA(self.generator, full.ema_decay, warmup=True)
        self.opt_g, self.sched_g = build_adamw(self.generator.parameters(), full.optim.lr, full.optim)
        self.opt_d, self.sched_d = build_adamw(
            self.discriminators.parameters(), full.optim.discriminator_lr, full.optim
        )
        training_only = [each for name, each in self.generator.named_parameters() if name.startswith(TRAINING_ONLY)]
        self.opt_rebuild = torch.optim.AdamW(training_only, full.rebuild.lr, fused=True)
        self.rebuild: dict[str, Any] = {"parts": [], "until": 0}
        names = ("generator", "discriminators", "opt_g", "opt_d", "sched_g", "sched_d", "opt_rebuild", "rebuild")
        self.tracked = {name: getattr(self, name) for name in names} | {"voice": self.ema}

    def init_weights(self, init: InitWeights) -> None:
        missing = warm_start.load_generator(init, self.generator, self.speakers, self.context.info)
        if not warm_start.load_discriminators(init, self.discriminators):
            missing.append("discriminators")
        earlier = init.checkpoint.get("rebuild")
        if earlier and init.checkpoint.step < earlier["until"]:  # It was saved before its own rebuilding had ended.
            missing += earlier["parts"]
        self.ema.reset()
        parts, steps = [part for part in _PART_NAMES if part in missing], self.config.full.rebuild.steps
        if parts and steps:
            self.rebuild.update(parts=parts, until=steps)
            self.phase_starts = [1, steps + 1]
            self.context.info(
                f"Steps 1 to {steps:,} rebuild what --init lacks: {', '.join(_PART_NAMES[part] for part in parts)}. "
                "The voice changes only after that. Set full.rebuild.steps for another length."
            )
            if self.config.steps <= steps:
                self.context.info(f"Warning: with steps={self.config.steps}, this run ends with the voice of --init.")

    def training_step(self, batch: UtteranceBatch, step: int) -> dict[str, Any]:
        context, full = self.context, self.config.full
        batch = to_device(batch, context.device, non_blocking=True)
        if step <= self.rebuild["until"]:
            return self._rebuilding_step(batch, step)

        real, fake, losses_g = self._reconstruct(batch)
        assert fake is not None

        # The discriminators learn to tell the real waves from the generator's.
        losses_d = self._update_discriminators(real, fake.detach())

        # The generator is scored by the updated discriminators.
        with context.autocast(), parametrize.cached():  # Their weights are normalised once, and without a gradient.
            with torch.no_grad():
                real_features = self.discriminators(real)
            fake_features = self.discriminators(fake)
        losses_g["adversarial"] = generator_loss(fake_features)
        losses_g["feature_matching"] = feature_matching_loss(real_features, fake_features)

        logged = {"loss": losses_g | losses_d, "lr": self.opt_g.param_groups[0]["lr"]}
        weighted = {name: getattr(full.loss, name) * loss for name, loss in losses_g.items()}
        if context.backward_and_step(weighted, self.opt_g, self.sched_g, max_norm=full.optim.max_norm):
            self.ema.update()
        return logged

    def validate(self, step: int) -> dict[str, Any]:
        totals = Counter[str]()
        with self.ema.applied():
            for index in range(len(self.held_out)):
                batch = to_device(collate(self.generator.sizes, [self.held_out[index]]), self.context.device)
                totals.update({name: loss.item() for name, loss in self._reconstruct(batch).losses.items()})
            heard = self.validator.validate(self.generator, step)
        return heard | {name: total / len(self.held_out) for name, total in totals.items()}

    def _reconstruct(self, batch: UtteranceBatch) -> Reconstruction:
        """Encodes whole clips and aligns them with their texts, then decodes one random segment of each."""
        generator, frames, hop = self.generator, self.config.full.segment_frames, self.config.model.hop_length
        with self.context.autocast():
            speaker = generator.embed_speakers(batch.speakers)
            encoded = generator.encode(batch.ids, batch.token_counts, batch.spectrograms, batch.frame_counts, speaker)
            latents, starts = random_segments(encoded.latents, frames, lengths=batch.frame_counts)
            fake = generator.dec(latents, speaker)
        real = slice_segments(batch.waves, starts * hop, frames * hop)
        target = self.to_mel.from_linear(slice_segments(batch.spectrograms, starts, frames))
        mel_loss = functional.l1_loss(self.to_mel(fake), target)
        return Reconstruction(real, fake, {"mel": mel_loss, "kl": encoded.kl_loss, "duration": encoded.duration_loss})

    def _update_discriminators(self, real: Tensor, fake: Tensor) -> dict[str, Tensor]:
        with self.context.autocast():
            scores = [features[-1].chunk(2) for features in self.discriminators(torch.cat([real, fake]))]
        losses = {"discriminator": discriminator_loss([[each] for each, _ in scores], [[each] for _, each in scores])}
        self.context.backward_and_step(losses, self.opt_d, self.sched_d, max_norm=self.config.full.optim.max_norm)
        return losses

    def _rebuilding_step(self, batch: UtteranceBatch, step: int) -> dict[str, Any]:
        """Trains only what `--init` lacked. No weight that speaking uses is in either optimizer."""
        context, full, parts = self.context, self.config.full, self.rebuild["parts"]
        with context.autocast():
            losses = distillation_losses(self.generator, batch, parts)
        if losses:
            warmup = min(step / full.optim.warmup_steps, 1)
            self.opt_rebuild.param_groups[0]["lr"] = full.rebuild.lr * warmup * 0.1 ** (step / self.rebuild["until"])
            if context.backward_and_step(losses, self.opt_rebuild, max_norm=1):
                self.ema.update()
        if "discriminators" in parts:
            with torch.no_grad():
                real, fake, measured = self._reconstruct(batch)
            assert fake is not None
            losses = losses | {"mel": measured["mel"]} | self._update_discriminators(real, fake)
        return {"loss": losses}
