"""One step of the voice's training, and its validation."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import dalsegno as ds
from dalsegno.audio import Mel, MelTransform
from dalsegno.audio.mel import log_factor
from dalsegno.data.clips import Clip
from dalsegno.errors import listing
from dalsegno.nn import losses
from dalsegno.recipes import excerpts, optimizing
from dalsegno.recipes.recipe import Setup, Trainer
from dalsegno.recipes.scores import Mean
from dalsegno.recipes.starting import Init
from dalsegno.recipes.voice import rendering
from dalsegno.recipes.voice.config import VoiceConfig
from dalsegno.recipes.voice.dataset import Excerpts, Item, pieces, speaker_of
from dalsegno.recipes.voice.features import Analyser, Features
from dalsegno.recipes.voice.model import NEPERS, Refiner, Voice
from dalsegno.recipes.voice.swapping import Swapper

_LOSS_LEVEL = -20  # LUFS. Losses are taken at this level, so a quiet singer counts as much as a loud one.


class VoiceTrainer(Trainer):
    """The synthesiser learns to rebuild each speaker's own clips, and the refiner to mend what it gets wrong."""

    dataset: Excerpts

    def __init__(self, config: VoiceConfig, setup: Setup) -> None:
        self.config, self.updates, self.conventions = config, setup.updates, setup.conventions
        self.speakers: list[str] = list(setup.conventions["speakers"])
        rate, hop, device = config.mel.sample_rate, config.mel.hop_length, setup.updates.device
        analyse = Analyser(config, device, setup.cache)
        analyse.insist_on(setup.conventions["content"]["identity"])
        self.dataset = Excerpts(config, setup.clips, setup.conventions, setup.cache)
        self.swap = Swapper(self.dataset.prepare(analyse), self.dataset.frames, device)

        if strangers := sorted({speaker_of(clip) for clip in setup.held_out} - {*self.speakers}):
            setup.tell(f"No training clip is by {listing(strangers)}, so validation has {self.speakers[0]} sing those.")
        self.held_out = []
        for clip in excerpts.spread(pieces(setup.held_out)):
            wave = clip.load(rate)
            speaker = 0 if speaker_of(clip) in strangers else self.speakers.index(speaker_of(clip))
            self.held_out.append((wave, analyse(wave), speaker))

        self.to_mel = MelTransform(config.mel)
        # Long windows hear the timbre and short ones the consonants, both over the whole band.
        self.to_loss_mels = [
            MelTransform(
                Mel(
                    sample_rate=rate,
                    n_fft=size,
                    win_length=size,
                    hop_length=size // 2,
                    n_mels=bands,
                    f_max=None,
                    floor=1e-4,
                )
            ).to(device)
            for size, bands in ((4 * hop, 96), (hop, 24))
        ]
        self.model = Voice(config, analyse.encoder.width, len(self.speakers)).to(device)
        self.ema = ds.EMA(self.model, config.ema_decay, warmup=True)
        self.tracked = {"model": self.model, "ema": self.ema}
        for name, stage in self.model.named_children():
            optimizer, scheduler = optimizing.adamw(stage.parameters(), config.optim.lr, config.optim)
            self.tracked |= {f"opt_{name}": optimizer, f"sched_{name}": scheduler}
        self.phases = [1, config.refiner.after + 1] if config.refiner and config.refiner.after else [1]
        if config.refiner and config.steps <= config.refiner.after:
            setup.tell(
                f"The refiner trains only after step {config.refiner.after:,}, and this run ends at {config.steps:,}. "
                "To train it, raise steps or lower refiner.after."
            )

    def clip(self, index: int) -> Clip:
        return self.dataset.clip(index)

    def start_from(self, init: Init) -> None:
        skip = []
        if dict(init.conventions["content"]) != dict(self.conventions["content"]):
            init.tell("--init was trained on another content encoder, so the layer that reads the content starts anew.")
            skip.append("synthesiser.content")
        if (self.model.refiner is None) == any(name.startswith("refiner.") for name in init.weights):
            skip.append("refiner")
        tables = {f"{name}.weight": each for name, each in self.model.named_modules() if isinstance(each, nn.Embedding)}
        known = list(init.conventions["speakers"])
        with torch.no_grad():  # A new speaker starts as the average of the old ones, which the networks can voice.
            for name in tables.keys() & init.weights.keys():
                if init.weights[name].shape[1] == tables[name].embedding_dim:
                    tables[name].weight.copy_(init.weights[name].mean(0))
        init.load("model", self.model, init.weights, rows=dict.fromkeys(tables, (known, self.speakers)), skip=skip)

    def step(self, batch: Item, step: int) -> dict[str, Any]:
        config, device = self.config, self.updates.device
        features = batch.features.each(lambda values: values.to(device, non_blocking=True))
        features = features._replace(content=self.swap(features.content, batch.speaker, config.synthesiser.swap))
        speaker, comb, real = (values.to(device, non_blocking=True) for values in batch[1:])
        with self.updates.autocast():
            made = self.model.synthesiser(features, speaker, torch.stack([comb, torch.randn_like(comb)], 1))
        gain = (NEPERS * (_LOSS_LEVEL - features.level[:, :1])).exp()
        pair = gain * made, gain * real
        terms = {
            "mel": torch.stack([functional.l1_loss(*map(to_mel, pair)) for to_mel in self.to_loss_mels]).mean(),
            "spectral": 2 * losses.spectral_loss(*pair, [4 * config.mel.hop_length]),
        }
        rate = self.tracked["opt_synthesiser"].param_groups[0]["lr"]
        changed = self._descend("synthesiser", terms)

        if (refiner := self.model.refiner) and step > refiner.shape.after:
            rough, target = (rendering.mel_of(self.to_mel, wave, config.segment) for wave in (made.detach(), real))
            with self.updates.autocast():
                terms["flow"] = refiner.loss(rough, target, features, speaker, torch.rand(len(real), device=device))
            changed |= self._descend("refiner", {"flow": terms["flow"]})
        if changed:
            self.ema.update()
        return {"loss": terms, "lr": rate}

    def validate(self, step: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        errors: dict[str, Mean] = defaultdict(Mean)
        rate, shown = self.config.mel.sample_rate, excerpts.evenly(range(len(self.held_out)), excerpts.SHOWN)
        with self.ema.applied():
            for index, (real, features, speaker) in enumerate(self.held_out):
                made, frames = rendering.synthesise(self.model, features, speaker)[: len(real)], len(features.hertz)
                target, rough = (rendering.mel_of(self.to_mel, wave, frames) for wave in (real, made))
                errors["mel"].add((rough - target).abs().mean().item() / log_factor(self.config.mel), frames)
                if self.model.refiner:
                    errors["flow"].add(self._flow_loss(self.model.refiner, rough, target, features, speaker), frames)
                if index not in shown:
                    continue
                number = shown.index(index) + 1
                values |= excerpts.shown(number, step, rate, (made, real), (rough, target))
                if self.model.refiner:
                    refined = rendering.refine(self.model, rough, features, speaker)
                    values[f"refined_{number}"] = ds.Spectrogram(refined, target=target)
                if len(self.speakers) > 1:
                    other = rendering.synthesise(self.model, features, (speaker + 1) % len(self.speakers))
                    values[f"converted_{number}"] = ds.Audio(other[: len(real)], rate)
        # The refiner is judged by its loss. The error of its samples would favour one that adds no detail.
        figures = {name: mean.value or 0.0 for name, mean in errors.items()}
        return {"loss": sum(figures.values()), **figures, **values}

    def _flow_loss(self, refiner: Refiner, rough: Tensor, target: Tensor, features: Features, speaker: int) -> float:
        """At evenly spaced points on the way."""
        time = torch.tensor([0.125, 0.375, 0.625, 0.875], device=self.updates.device)

        def repeated(values: Tensor) -> Tensor:
            return values.to(time.device).expand(len(time), *values.shape)

        speakers = repeated(torch.tensor(speaker))
        return refiner.loss(repeated(rough), repeated(target), features.each(repeated), speakers, time).item()

    def _descend(self, stage: str, terms: dict[str, Tensor]) -> bool:
        optimizer, scheduler = self.tracked[f"opt_{stage}"], self.tracked[f"sched_{stage}"]
        return self.updates.apply(terms, optimizer, scheduler, self.config.optim.max_norm)
