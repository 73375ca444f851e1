"""The three phases of fine-tuning with a frozen base voice."""

import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from dalsegno import seeding, units
from dalsegno.data.clips import Clip
from dalsegno.recipes import InitWeights, TrainContext, Trainer
from dalsegno.recipes.common.validation import evenly_spaced
from dalsegno.recipes.vits.adapt import base_voice, losses
from dalsegno.recipes.vits.adapt.analysis import Analyzer
from dalsegno.recipes.vits.adapt.examples import ExampleMaker
from dalsegno.recipes.vits.config import VitsConfig
from dalsegno.recipes.vits.networks.adapter import AdaptedSynthesizer
from dalsegno.recipes.vits.networks.synthesizer import Scales
from dalsegno.recipes.vits.speakers import require_known_speakers
from dalsegno.recipes.vits.utterances import Utterance, Utterances
from dalsegno.recipes.vits.validation import Validator

_ITEM_SECONDS = 1.5  # A clip is an item once for each stretch this long, so that all its frames are drawn as often.
_WARMUP, _MIN_LR_RATIO = 0.05, 0.02
_VALIDATION_SECONDS = 60  # A validation takes about as long as speaking this much.


class _Phase(NamedTuple):
    """A run of steps that trains some `modules`. `cost` is the time of a step, over that of one in the first phase."""

    name: str
    purpose: str
    steps: int
    modules: nn.ModuleList
    make_example: Callable[[Utterance], Any]
    losses: Callable[[Sequence[Any]], dict[str, Tensor]]
    cost: float


class AdaptTrainer(Trainer):
    """The trainer of `method: adapt`. No phase changes the base voice's weights, so every checkpoint can speak."""

    def __init__(self, config: VitsConfig, context: TrainContext) -> None:
        self.config, self.context = config, context
        require_known_speakers(context.clips, context.metadata["speakers"])
        self.utterances = Utterances(self._choose_clips(), config, context.metadata)
        counts = [math.ceil(clip.seconds / _ITEM_SECONDS) for clip in self.utterances.clips]
        self._clip_of_item = [index for index, count in enumerate(counts) for _ in range(count)]
        self.dataset = TensorDataset(torch.arange(len(self._clip_of_item)))
        self.validator = Validator(config, context)

        sizes = dataclasses.replace(config.model, speakers=len(context.metadata["speakers"]))
        self.voice = AdaptedSynthesizer(sizes, config.sample_rate)
        base_voice.drop_training_parts(self.voice)
        self.voice.requires_grad_(False).to(context.device).eval()
        self.analyzer = Analyzer(sizes, config.sample_rate).to(context.device)
        self._phases = [phase for phase in self._build_phases() if phase.steps]
        for phase in self._phases:
            phase.modules.requires_grad_(True)
        self.phase_starts = list(itertools.accumulate((phase.steps for phase in self._phases[:-1]), initial=1))
        # One optimizer for each phase, since AdamW would go on moving weights whose gradients have ended.
        self._optimizers = {
            phase.name: torch.optim.AdamW(phase.modules.parameters(), weight_decay=0.05, fused=True)
            for phase in self._phases
        }
        self.tracked = {"voice": self.voice, "analyzer": self.analyzer}
        self.tracked |= {f"opt_{name}": optimizer for name, optimizer in self._optimizers.items()}
        self._examples: dict[tuple[int, int], Any] = {}
        self._examples_phase = ""

    def init_weights(self, init: InitWeights) -> None:
        base_voice.load(init, self.config, self.voice, self.context)
        self._announce_plan()

    def training_step(self, batch: list[Tensor], step: int) -> dict[str, Any]:
        start, phase = [each for each in zip(self.phase_starts, self._phases, strict=True) if each[0] <= step][-1]
        if phase.name != self._examples_phase:
            self._examples, self._examples_phase = {}, phase.name
            self.context.info(f"Step {step:,}: {phase.purpose}. Its first steps are the slowest.")
        examples = [self._example(phase, item) for item in batch[0].tolist()]

        optimizer = self._optimizers[phase.name]
        optimizer.param_groups[0]["lr"] = lr = self.config.adapt.lr * _lr_factor((step - start + 1) / phase.steps)
        phase.modules.train()
        terms = phase.losses(examples)
        phase.modules.eval()
        self.context.backward_and_step(terms, optimizer, max_norm=1)
        return {"loss": terms, "lr": lr}

    def validate(self, step: int) -> dict[str, Any]:
        return self.validator.validate(self.voice, step)

    def clip(self, index: int) -> Clip:
        return self.utterances.clips[self._clip_of_item[index]]

    def _choose_clips(self) -> Sequence[Clip]:
        clips, limit = self.context.clips, self.config.adapt.max_minutes
        minutes = sum(clip.seconds for clip in clips) / 60
        if minutes <= limit:
            return clips
        chosen = evenly_spaced(clips, math.ceil(len(clips) * limit / minutes))
        self.context.info(
            f"Training on {len(chosen):,} of the {len(clips):,} clips, evenly spaced, which is adapt.max_minutes="
            f"{limit:g}. With a GPU, --preset base trains the whole model on all of them."
        )
        return chosen

    def _build_phases(self) -> list[_Phase]:
        voice, analyzer, adapt, rate = self.voice, self.analyzer, self.config.adapt, self.config.sample_rate
        scales = Scales(**self.context.metadata["scales"])
        maker = ExampleMaker(voice, analyzer, scales, rate)
        return [
            _Phase(
                "posterior",
                "rebuilding the posterior encoder, from the base voice's own speech",
                adapt.posterior_steps,
                nn.ModuleList([analyzer]),
                maker.base_speech,
                functools.partial(losses.posterior_losses, voice, analyzer),
                cost=1,
            ),
            _Phase(
                "prosody",
                "learning the rhythm and the pitch",
                adapt.prosody_steps,
                nn.ModuleList([voice.adapter.durations, voice.adapter.pitch]),
                maker.prosody,
                functools.partial(losses.prosody_losses, voice, analyzer, scales, adapt.pitch_kl),
                cost=4,
            ),
            _Phase(
                "timbre",
                "learning the timbre",
                adapt.timbre_steps,
                nn.ModuleList([voice.adapter.timbre]),
                maker.timbre,
                functools.partial(losses.timbre_losses, voice, sample_rate=rate),
                cost=0.5,
            ),
        ]

    def _example(self, phase: _Phase, item: int) -> Any:
        draw = 0
        if phase is self._phases[0]:  # It needs only texts: a few of many, or each of a few several times.
            wanted = math.ceil(60 * self.config.adapt.spoken_minutes / _ITEM_SECONDS)
            item %= wanted
            draw = int(torch.randint(math.ceil(wanted / len(self._clip_of_item)), ()))
        index = self._clip_of_item[item]
        if (index, draw) not in self._examples:
            with torch.no_grad(), seeding.fork_rng(self.config.seed, phase.name, index, draw):
                self._examples[index, draw] = phase.make_example(self.utterances[index])
        return self._examples[index, draw]

    def _announce_plan(self) -> None:
        steps, last_start = self.config.steps, self.phase_starts[-1]
        ends = [*(start - 1 for start in self.phase_starts[1:]), max(steps, last_start)]
        spans = [
            f"{phase.name} {start:,} to {end:,}"
            for phase, start, end in zip(self._phases, self.phase_starts, ends, strict=True)
        ]
        if steps < last_start:
            outlook = f"With steps={steps:,} the run ends before the last, which gives most of the likeness."
        else:
            outlook = f"That will take about {units.format_duration(self._estimate_seconds(ends))} on this device."
        self.context.info(f"The steps of each phase are: {', '.join(spans)}. {outlook}")

    def _estimate_seconds(self, ends: Sequence[int]) -> float:
        """From the time of speaking one text and of one step, each measured the second time that it is done."""
        first, item = self._phases[0], self.utterances[self._clip_of_item[len(self._clip_of_item) // 2]]
        with seeding.fork_rng("estimate"):
            for _ in range(2):
                began = time.perf_counter()
                with torch.no_grad():
                    example = first.make_example(item)
                spoke = time.perf_counter()
                loss = torch.stack(list(first.losses([example] * self.config.batch_size).values())).sum()
                torch.autograd.grad(loss, list(first.modules.parameters()))[0].cpu()
                stepped = time.perf_counter()
        per_second = (spoke - began) * self.config.sample_rate / self.config.model.hop_length / example.mean.shape[1]
        spoken = 60 * self.config.adapt.spoken_minutes + 1.2 * sum(clip.seconds for clip in self.utterances.clips)
        spoken += _VALIDATION_SECONDS * (self.config.steps / self.config.validate_every + 1)
        lengths = [end - start + 1 for start, end in zip(self.phase_starts, ends, strict=True)]
        cost = self.config.accumulate * sum(phase.cost * n for phase, n in zip(self._phases, lengths, strict=True))
        seconds = per_second * spoken + (stepped - spoke) * cost
        return 60 * max(round(seconds / 60), 1)


def _lr_factor(progress: float) -> float:
    """A linear warmup, then half a cosine, over a phase."""
    cosine = (1 + math.cos(math.pi * min(progress, 1))) / 2
    return min(progress / _WARMUP, 1) * (_MIN_LR_RATIO + (1 - _MIN_LR_RATIO) * cosine)
