"""One step of the voice's training, and its validation."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import dalsegno as ds
from dalsegno.audio import Mel, MelTransform
from dalsegno.audio.mel import log_factor
from dalsegno.errors import format_list
from dalsegno.nn import losses
from dalsegno.recipes import InitWeights, TrainContext, Trainer
from dalsegno.recipes.common import optim, validation
from dalsegno.recipes.common.metrics import WeightedMean
from dalsegno.recipes.common.quality import QualityValidator
from dalsegno.recipes.voice import inference
from dalsegno.recipes.voice.augmentation import ContentAugmenter
from dalsegno.recipes.voice.config import VoiceConfig
from dalsegno.recipes.voice.dataset import SegmentDataset, VoiceExample, speaker_of, split_long_clips
from dalsegno.recipes.voice.features import FeatureExtractor, FrameFeatures
from dalsegno.recipes.voice.mels import aligned_mel
from dalsegno.recipes.voice.model import NEPERS_PER_DB, MelRefiner, VoiceModel

_LOSS_LEVEL = -20  # LUFS. Losses are taken at this level, so a quiet singer counts as much as a loud one.


class VoiceTrainer(Trainer):
    """The trainer of both stages: the synthesizer rebuilds each clip, and the refiner mends what it gets wrong."""

    dataset: SegmentDataset
    fixed_shapes = True

    def __init__(self, config: VoiceConfig, context: TrainContext) -> None:
        self.config, self.context, self.metadata = config, context, context.metadata
        self.speakers: list[str] = list(context.metadata["speakers"])
        rate, hop, device = config.mel.sample_rate, config.mel.hop_length, context.device
        self.quality = QualityValidator(config.best_metric, rate)
        extractor = FeatureExtractor(config, device, context.cache)
        extractor.require_encoder(context.metadata["content"]["identity"])
        self.dataset = SegmentDataset(config, context.clips, context.metadata, context.cache)
        self.augmenter = ContentAugmenter(self.dataset.extract_features(extractor), self.dataset.frames, device)

        if unknown := sorted({speaker_of(clip) for clip in context.held_out} - {*self.speakers}):
            context.info(
                f"No training clip is by {format_list(unknown)}, so validation has {self.speakers[0]} sing those."
            )
        self.held_out = []
        for clip in validation.validation_clips(split_long_clips(context.held_out)):
            wave = clip.load(rate)
            speaker = 0 if speaker_of(clip) in unknown else self.speakers.index(speaker_of(clip))
            self.held_out.append((wave, extractor(wave), speaker))

        self.to_mel = MelTransform(config.mel).to(device)
        # Long windows hear the timbre and short ones the consonants, both over the whole band.
        self.to_loss_mels = [
            MelTransform(
                Mel(
                    sample_rate=rate,
                    n_fft=size,
                    win_length=size,
                    hop_length=size // 2,
                    n_mels=n_mels,
                    f_max=None,
                    floor=1e-4,
                )
            ).to(device)
            for size, n_mels in ((4 * hop, 96), (hop, 24))
        ]
        self.model = VoiceModel(config, extractor.encoder.width, len(self.speakers)).to(device)
        self.ema = ds.EMA(self.model, config.ema_decay, warmup=True)
        self.tracked = {"model": self.model, "ema": self.ema}
        for name, stage in self.model.named_children():
            optimizer, scheduler = optim.build_adamw(stage.parameters(), config.optim.lr, config.optim)
            self.tracked |= {f"opt_{name}": optimizer, f"sched_{name}": scheduler}
        self.phase_starts = [1, config.refiner.after + 1] if config.refiner and config.refiner.after else [1]
        if config.refiner and config.steps <= config.refiner.after:
            context.info(
                f"The refiner trains only after step {config.refiner.after:,}, and this run ends at {config.steps:,}. "
                "To train it, raise steps or lower refiner.after."
            )

    def init_weights(self, init: InitWeights) -> None:
        skip = []
        if dict(init.metadata["content"]) != dict(self.metadata["content"]):
            self.context.info("--init was trained on another content encoder, so its input layer starts from scratch.")
            skip.append("synthesiser.content")
        if (self.model.refiner is None) == any(name.startswith("refiner.") for name in init.weights):
            skip.append("refiner")
        tables = {f"{name}.weight": each for name, each in self.model.named_modules() if isinstance(each, nn.Embedding)}
        old_speakers = list(init.metadata["speakers"])
        with torch.no_grad():  # A new speaker starts as the average of the old ones, which the networks can voice.
            for name in tables.keys() & init.weights.keys():
                if init.weights[name].shape[1] == tables[name].embedding_dim:
                    tables[name].weight.copy_(init.weights[name].mean(0))
        init.load(
            "model", self.model, init.weights, rows=dict.fromkeys(tables, (old_speakers, self.speakers)), skip=skip
        )

    def training_step(self, batch: VoiceExample, step: int) -> dict[str, Any]:
        config, device = self.config, self.context.device
        features = batch.features.apply(lambda values: values.to(device, non_blocking=True))
        features = features._replace(content=self.augmenter(features.content, batch.speaker, config.synthesiser.swap))
        speaker, comb, real = (values.to(device, non_blocking=True) for values in batch[1:])
        with self.context.autocast():
            output = self.model.synthesiser(features, speaker, torch.stack([comb, torch.randn_like(comb)], 1))
        gain = (NEPERS_PER_DB * (_LOSS_LEVEL - features.level[:, :1])).exp()
        pair = gain * output, gain * real
        terms = {
            "mel": torch.stack([functional.l1_loss(*map(to_mel, pair)) for to_mel in self.to_loss_mels]).mean(),
            "spectral": 2 * losses.multi_resolution_stft_loss(*pair, [4 * config.mel.hop_length]),
        }
        lr = self.tracked["opt_synthesiser"].param_groups[0]["lr"]
        updated = self._optimizer_step("synthesiser", terms)

        if (refiner := self.model.refiner) and step > refiner.config.after:
            coarse, target = (aligned_mel(self.to_mel, wave, config.segment) for wave in (output.detach(), real))
            with self.context.autocast():
                terms["flow"] = refiner.loss(coarse, target, features, speaker, torch.rand(len(real), device=device))
            updated |= self._optimizer_step("refiner", {"flow": terms["flow"]})
        if updated:
            self.ema.update()
        return {"loss": terms, "lr": lr}

    def validate(self, step: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        errors: dict[str, WeightedMean] = defaultdict(WeightedMean)
        rate, outputs = self.config.mel.sample_rate, []
        sample_indices = validation.evenly_spaced(range(len(self.held_out)), validation.SAMPLE_COUNT)
        with self.ema.applied():
            for index, (real, features, speaker) in enumerate(self.held_out):
                output, frames = inference.synthesize(self.model, features, speaker)[: len(real)], len(features.f0)
                outputs.append(output)
                target, coarse = (aligned_mel(self.to_mel, wave, frames) for wave in (real, output))
                errors["mel"].add((coarse - target).abs().mean().item() / log_factor(self.config.mel), frames)
                if self.model.refiner:
                    errors["flow"].add(self._flow_loss(self.model.refiner, coarse, target, features, speaker), frames)
                if index not in sample_indices:
                    continue
                number = sample_indices.index(index) + 1
                values |= validation.sample_media(number, step, rate, (output, real), (coarse, target))
                if self.model.refiner:
                    refined = inference.refine(self.model, coarse, features, speaker)
                    values[f"refined_{number}"] = ds.Spectrogram(refined, target=target)
                if len(self.speakers) > 1:
                    other = inference.synthesize(self.model, features, (speaker + 1) % len(self.speakers))
                    values[f"converted_{number}"] = ds.Audio(other[: len(real)], rate)
        # The refiner is judged by its loss. The error of its samples would favour one that adds no detail.
        metrics = {name: mean.value or 0.0 for name, mean in errors.items()}
        return {"loss": sum(metrics.values()), **metrics, **self.quality.measure(outputs), **values}

    def _flow_loss(
        self, refiner: MelRefiner, coarse: Tensor, target: Tensor, features: FrameFeatures, speaker: int
    ) -> float:
        """The refiner's loss at four evenly spaced times."""
        time = torch.tensor([0.125, 0.375, 0.625, 0.875], device=self.context.device)

        def repeat(values: Tensor) -> Tensor:
            return values.to(time.device).expand(len(time), *values.shape)

        speakers = repeat(torch.tensor(speaker))
        return refiner.loss(repeat(coarse), repeat(target), features.apply(repeat), speakers, time).item()

    def _optimizer_step(self, stage: str, terms: dict[str, Tensor]) -> bool:
        optimizer, scheduler = self.tracked[f"opt_{stage}"], self.tracked[f"sched_{stage}"]
        return self.context.backward_and_step(terms, optimizer, scheduler, max_norm=self.config.optim.max_norm)
