"""One step of Tacotron's training, and its validation."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

import dalsegno as ds
from dalsegno.audio.mel import log_factor
from dalsegno.data import BucketSampler, Clip, PadCollate
from dalsegno.errors import ConfigError, DataError, listing
from dalsegno.recipes import excerpts
from dalsegno.recipes.recipe import Setup, Trainer
from dalsegno.recipes.starting import Init
from dalsegno.recipes.tts import losses, model
from dalsegno.recipes.tts.config import TTSConfig
from dalsegno.recipes.tts.conventions import Conventions
from dalsegno.recipes.tts.schedule import Schedule
from dalsegno.recipes.tts.script import Phrase, Script
from dalsegno.recipes.tts.utterances import Utterances
from dalsegno.recipes.voicing import voicer

_VALIDATED_CLIPS = 100
_MEASURED_CLIPS = 32
_SAMPLES = 2


class TTSTrainer(Trainer):
    """Teacher forcing on batches of like length."""

    dataset: Utterances

    def __init__(self, config: TTSConfig, setup: Setup) -> None:
        self.config, self.updates = config, setup.updates
        self.conventions = known = Conventions.of(setup.conventions)
        if new := sorted({clip.speaker or "" for clip in setup.clips} - set(known.speakers)):
            raise DataError(
                f"The data now has speakers that this run's model lacks: {listing(map(repr, new))}. "
                "Train a new run on it, with --init and this run."
            )
        if strangers := sorted({clip.speaker or "" for clip in setup.held_out} - set(known.speakers)):
            setup.tell(
                f"Held-out speakers who are not trained on get the first voice: {listing(map(repr, strangers))}."
            )
        self.dataset = Utterances(setup.clips, config, known)
        self.held_out = Utterances(
            sorted(excerpts.evenly(setup.held_out, _VALIDATED_CLIPS), key=lambda clip: clip.seconds), config, known
        )
        seconds = [clip.seconds for clip in setup.clips]
        # Batches of equal audio take equal memory. They hold `batch_size` clips of the mean length.
        self.batches = BucketSampler(seconds, max(config.batch_size * sum(seconds) / len(seconds), *seconds))
        self.collate = self._pad = PadCollate()
        self.samples = self._samples(setup)

        self.model = model.build(config, known)
        frames = torch.cat(
            [self.dataset.mel(index) for index in excerpts.evenly(range(len(seconds)), _MEASURED_CLIPS)], 1
        )
        self.model.mel_mean.copy_(frames.mean(1, keepdim=True))
        self.model.mel_scale.copy_((frames - self.model.mel_mean).square().mean().sqrt().clamp_min(0.1))
        self.model.to(setup.updates.device)
        self.ema = ds.EMA(self.model, config.ema_decay, warmup=True)
        self.optimizer = torch.optim.Adam(
            self.model.parameters(), config.optim.lr, weight_decay=config.optim.weight_decay, fused=True
        )
        self.schedule = Schedule(config.optim, config.stop_patience)
        self.tracked = {name: getattr(self, name) for name in ("model", "ema", "optimizer", "schedule")}

    def clip(self, index: int) -> Clip:
        return self.dataset.clips[index]

    def start_from(self, init: Init) -> None:
        old, weights = Conventions.of(init.conventions), dict(init.weights)
        bands, wanted = self.config.mel.n_mels, self.config.model.frames_per_step
        if len(weights["mel_mean"]) == bands:
            # With more frames a step than it had, the further ones begin as copies of its last.
            for name in ("decoder.frames.weight", "decoder.frames.bias"):
                frames = weights[name].unflatten(0, (-1, bands))
                weights[name] = frames[torch.arange(wanted).clamp_max(len(frames) - 1)].flatten(0, 1)
        new = self.conventions
        alone = len(old.speakers) == len(new.speakers) == 1
        rows = {
            "embedding.weight": (old.symbols, new.symbols),
            "speakers.weight": (new.speakers if alone else old.speakers, new.speakers),
        }
        with torch.no_grad():  # New symbols begin on the scale of the old ones.
            self.model.embedding.weight.mul_(float(weights["embedding.weight"].float().std()))
        init.load("model", self.model, weights, rows=rows)

    def step(self, batch: Mapping[str, Any], step: int) -> dict[str, Any]:
        with self.updates.autocast():
            terms, focus = self._terms(batch)
        self.optimizer.param_groups[0]["lr"] = rate = self.schedule.rate(step)
        weighted = {name: getattr(self.config.loss, name) * term for name, term in terms.items()}
        if self.updates.apply(weighted, self.optimizer, None, self.config.optim.max_norm):
            self.ema.update()
        return {"loss": terms, "focus": focus, "lr": rate}

    def validate(self, step: int) -> dict[str, Any]:
        config, totals = self.config, Counter[str]()
        values: dict[str, Any] = {}
        with self.ema.applied():
            for start in range(0, len(self.held_out), config.batch_size):
                indices = range(len(self.held_out))[start : start + config.batch_size]
                batch = self._pad([self.held_out[index] for index in indices])
                frames = int(batch["mel"].lengths.sum())
                totals.update(
                    {name: frames * term.item() for name, term in self._terms(batch)[0].items()}, frames=frames
                )
            spoken = [model.say(self.model, phrase.ids, row, config, self.conventions) for phrase, row in self.samples]
        for number, ((phrase, _), speech) in enumerate(zip(self.samples, spoken, strict=True), 1):
            values |= {
                f"text_{number}": phrase.pronunciation,
                f"sample_{number}": ds.Audio(voicer(config.mel, None)(speech.mel), config.mel.sample_rate),
                f"mel_{number}": ds.Spectrogram(speech.draft),
                f"postnet_mel_{number}": ds.Spectrogram(speech.mel),
                f"alignment_{number}": ds.Alignment(speech.attention),
            }
        means = {name: totals[name] / totals["frames"] for name in ("mel", "draft", "gate", "attention")}
        loss = sum(getattr(config.loss, name) * mean for name, mean in means.items())
        stopped = sum(speech.stopped for speech in spoken) / len(spoken)
        return {"loss": loss, "mel": means["mel"], "stopped": stopped, **values}

    def validated(self, figures: Mapping[str, float], step: int) -> str | None:
        return self.schedule.observe(figures["loss"], round(sum(clip.seconds for clip in self.held_out.clips), 3))

    def _terms(self, batch: Mapping[str, Any]) -> tuple[dict[str, Tensor], Tensor]:
        """The loss terms, with mels in natural logarithms, and the mean of each step's largest attention weight."""
        ids, symbols, target, frames, speakers = (
            each.to(self.updates.device, non_blocking=True) for each in (*batch["ids"], *batch["mel"], batch["speaker"])
        )
        made, per_step = self.model(ids, speakers, target, frames), self.config.model.frames_per_step
        terms = losses.terms(made, target, frames, symbols, per_step)
        terms |= {name: terms[name] / log_factor(self.config.mel) for name in ("mel", "draft")}
        return terms, losses.mean(made.attention.detach().amax(2), losses.steps_of(frames, per_step))

    def _samples(self, setup: Setup) -> list[tuple[Phrase, int]]:
        """What validation says, and in whose voice: all of the user's sentences, or the start of some held-out ones."""
        script, speakers = Script(self.config, self.conventions), self.conventions.speakers
        if not self.config.sentences:
            clips = excerpts.evenly(setup.held_out, _SAMPLES)
            return [(script.phrases(clip.text or "")[0][0], self.conventions.row(clip.speaker)) for clip in clips]
        samples = []
        for number, text in enumerate(self.config.sentences):
            try:
                phrases, untrained = script.phrases(text)
            except DataError as error:
                raise ConfigError(f"In sentences, {text[:60]!r} cannot be spoken. {error}") from error
            if untrained:
                setup.tell(f"In sentences, {text[:60]!r} has what no training text has: {listing(untrained)}.")
            samples += [(phrase, number % len(speakers)) for phrase in phrases]
        return samples
