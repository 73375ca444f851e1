"""One step of Tacotron's training, and its validation."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

import dalsegno as ds
from dalsegno import seeding
from dalsegno.audio.mel import log_factor
from dalsegno.data import BucketSampler, Clip, PadCollate
from dalsegno.errors import ConfigError, DataError, format_list
from dalsegno.recipes import InitWeights, TrainContext, Trainer
from dalsegno.recipes.common import validation
from dalsegno.recipes.common.quality import QualityValidator
from dalsegno.recipes.common.vocoding import mel_to_wave
from dalsegno.recipes.tts import losses, model
from dalsegno.recipes.tts.config import TTSConfig
from dalsegno.recipes.tts.dataset import UtteranceDataset
from dalsegno.recipes.tts.metadata import TTSMetadata
from dalsegno.recipes.tts.phrasing import Phrase, Phraser
from dalsegno.recipes.tts.schedule import PlateauSchedule

_VALIDATION_CLIPS = 100
_NORMALIZATION_CLIPS = 32
_SAMPLES = 2
_JUDGED_PHRASES = 8


class TTSTrainer(Trainer):
    """The trainer of Tacotron 2, by teacher forcing on batches of like length."""

    dataset: UtteranceDataset

    def __init__(self, config: TTSConfig, context: TrainContext) -> None:
        self.config, self.context = config, context
        self.metadata = metadata = TTSMetadata.from_dict(context.metadata)
        if new := sorted({clip.speaker or "" for clip in context.clips} - set(metadata.speakers)):
            raise DataError(
                f"The data now has speakers that this run's model lacks: {format_list(map(repr, new))}. "
                "Train a new run on it, with --init and this run."
            )
        if unknown := sorted({clip.speaker or "" for clip in context.held_out} - set(metadata.speakers)):
            context.info(
                f"Held-out speakers who are not trained on get the first voice: {format_list(map(repr, unknown))}."
            )
        self.dataset = UtteranceDataset(context.clips, config, metadata)
        self.held_out = UtteranceDataset(
            sorted(validation.evenly_spaced(context.held_out, _VALIDATION_CLIPS), key=lambda clip: clip.seconds),
            config,
            metadata,
        )
        seconds = [clip.seconds for clip in context.clips]
        # Batches of equal audio take equal memory. They hold `batch_size` clips of the mean length.
        self.batch_sampler = BucketSampler(seconds, max(config.batch_size * sum(seconds) / len(seconds), *seconds))
        self.collate_fn = self._pad = PadCollate()
        self.samples = self._sample_phrases(context)
        self.quality = QualityValidator(config.best_metric, config.mel.sample_rate)

        self.model = model.build_tacotron(config, metadata)
        indices = validation.evenly_spaced(range(len(self.dataset)), _NORMALIZATION_CLIPS)
        frames = torch.cat([self.dataset.mel(index) for index in indices], 1)
        self.model.mel_mean.copy_(frames.mean(1, keepdim=True))
        self.model.mel_scale.copy_((frames - self.model.mel_mean).square().mean().sqrt().clamp_min(0.1))
        self.model.to(context.device)
        self.ema = ds.EMA(self.model, config.ema_decay, warmup=True)
        self.optimizer = torch.optim.Adam(
            self.model.parameters(), config.optim.lr, weight_decay=config.optim.weight_decay, fused=True
        )
        self.schedule = PlateauSchedule(config.optim, config.stop_patience)
        self.tracked = {"model": self.model, "ema": self.ema, "optimizer": self.optimizer, "schedule": self.schedule}

    def clip(self, index: int) -> Clip:
        return self.dataset.clips[index]

    def init_weights(self, init: InitWeights) -> None:
        old, weights = TTSMetadata.from_dict(init.metadata), dict(init.weights)
        n_mels, wanted = self.config.mel.n_mels, self.config.model.frames_per_step
        if len(weights["mel_mean"]) == n_mels:
            # With more frames a step than it had, the further ones begin as copies of its last.
            for name in ("decoder.frames.weight", "decoder.frames.bias"):
                frames = weights[name].unflatten(0, (-1, n_mels))
                weights[name] = frames[torch.arange(wanted).clamp_max(len(frames) - 1)].flatten(0, 1)
        new = self.metadata
        is_single_speaker = len(old.speakers) == len(new.speakers) == 1
        rows = {
            "embedding.weight": (old.symbols, new.symbols),
            "speakers.weight": (new.speakers if is_single_speaker else old.speakers, new.speakers),
        }
        with torch.no_grad():  # New symbols begin on the scale of the old ones.
            self.model.embedding.weight.mul_(float(weights["embedding.weight"].float().std()))
        init.load("model", self.model, weights, rows=rows)

    def training_step(self, batch: Mapping[str, Any], step: int) -> dict[str, Any]:
        with self.context.autocast():
            terms, focus = self._compute_losses(batch)
        self.optimizer.param_groups[0]["lr"] = lr = self.schedule.lr(step)
        weighted = {name: getattr(self.config.loss, name) * term for name, term in terms.items()}
        if self.context.backward_and_step(weighted, self.optimizer, max_norm=self.config.optim.max_norm):
            self.ema.update()
        return {"loss": terms, "focus": focus, "lr": lr}

    def validate(self, step: int) -> dict[str, Any]:
        config, totals = self.config, Counter[str]()
        values: dict[str, Any] = {}
        with self.ema.applied():
            for start in range(0, len(self.held_out), config.batch_size):
                indices = range(len(self.held_out))[start : start + config.batch_size]
                batch = self._pad([self.held_out[index] for index in indices])
                frames = int(batch["mel"].lengths.sum())
                terms, _ = self._compute_losses(batch)
                totals.update({name: frames * term.item() for name, term in terms.items()}, frames=frames)
            spoken = [
                model.synthesize_mel(self.model, phrase.ids, speaker, config, self.metadata)
                for phrase, speaker in self.samples
            ]
            values |= self.quality.measure(self._speak_held_out())
        for number, ((phrase, _), speech) in enumerate(zip(self.samples, spoken, strict=True), 1):
            values |= {
                f"text_{number}": phrase.pronunciation,
                f"sample_{number}": ds.Audio(mel_to_wave(config.mel, None)(speech.mel), config.mel.sample_rate),
                f"mel_{number}": ds.Spectrogram(speech.draft),
                f"postnet_mel_{number}": ds.Spectrogram(speech.mel),
                f"alignment_{number}": ds.Alignment(speech.attention),
            }
        means = {name: totals[name] / totals["frames"] for name in ("mel", "draft", "gate", "attention")}
        loss = sum(getattr(config.loss, name) * mean for name, mean in means.items())
        stopped = sum(speech.stopped for speech in spoken) / len(spoken)
        return {"loss": loss, "mel": means["mel"], "stopped": stopped, **values}

    def on_validation_end(self, metrics: Mapping[str, float], step: int) -> str | None:
        held_out_seconds = round(sum(clip.seconds for clip in self.held_out.clips), 3)
        return self.schedule.step_on_validation(metrics["loss"], held_out_seconds)

    def _compute_losses(self, batch: Mapping[str, Any]) -> tuple[dict[str, Tensor], Tensor]:
        """The loss terms, with mels in natural logarithms, and the mean of each step's largest attention weight."""
        ids, counts = batch["ids"]
        symbols, target, frames, speakers = (
            each.to(self.context.device, non_blocking=True) for each in (counts, *batch["mel"], batch["speaker"])
        )
        output, per_step = self.model(ids, speakers, target, frames), self.config.model.frames_per_step
        terms = losses.tacotron_losses(output, target, frames, symbols, per_step)
        terms |= {name: terms[name] / log_factor(self.config.mel) for name in ("mel", "draft")}
        return terms, losses.masked_mean(output.attention.detach().amax(2), losses.decoder_steps(frames, per_step))

    def _speak_held_out(self) -> Iterator[Tensor]:
        """The waves to judge. They are never of `sentences`, which may change while scores must stay comparable."""
        to_wave = mel_to_wave(self.config.mel, None)
        for phrase, speaker in self._first_phrases(validation.evenly_spaced(self.context.held_out, _JUDGED_PHRASES)):
            with seeding.fork_rng("tts", 0):  # So that having a judge changes no other random number.
                speech = model.synthesize_mel(self.model, phrase.ids, speaker, self.config, self.metadata)
            yield to_wave(speech.mel)

    def _first_phrases(self, clips: Sequence[Clip]) -> list[tuple[Phrase, int]]:
        phraser = Phraser(self.config, self.metadata)
        return [(phraser.split(clip.text or "").phrases[0], self.metadata.speaker_id(clip.speaker)) for clip in clips]

    def _sample_phrases(self, context: TrainContext) -> list[tuple[Phrase, int]]:
        """What validation says, and in whose voice: all of the user's sentences, or the start of some held-out ones."""
        if not self.config.sentences:
            return self._first_phrases(validation.evenly_spaced(context.held_out, _SAMPLES))
        phraser, speakers = Phraser(self.config, self.metadata), self.metadata.speakers
        samples = []
        for number, text in enumerate(self.config.sentences):
            try:
                phrases, untrained, _ = phraser.split(text)
            except DataError as error:
                raise ConfigError(f"In sentences, {text[:60]!r} cannot be spoken. {error}") from error
            if untrained:
                context.info(f"In sentences, {text[:60]!r} has what no training text has: {format_list(untrained)}.")
            samples += [(phrase, number % len(speakers)) for phrase in phrases]
        return samples
