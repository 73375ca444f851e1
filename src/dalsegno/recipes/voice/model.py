"""The networks: one steers the synthesiser, and one refines the synthesiser's mel."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from dalsegno.audio.mel import log_factor
from dalsegno.recipes.voice import synthesis
from dalsegno.recipes.voice.config import VoiceConfig
from dalsegno.recipes.voice.features import FrameFeatures

NEPERS_PER_DB = math.log(10) / 20
_DYNAMIC_RANGE_DB = 30  # Decibels below the level that belong to the voice. Under that is a pause.
_DILATIONS = (1, 2, 4)


class _GatedConvBlock(nn.Module):
    """A gated convolution on `[batch, frames, channels]`, scaled and shifted by a `style` `[batch, channels]`."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.style = nn.Linear(channels, 2 * channels)
        self.expand = nn.Conv1d(channels, 2 * channels, 3, padding=dilation, dilation=dilation)
        self.project = nn.Linear(channels, channels)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        scale, shift = self.style(style)[:, None].chunk(2, -1)
        y = functional.layer_norm(x, x.shape[-1:]) * (1 + scale) + shift
        update: Tensor = self.project(functional.glu(self.expand(y.mT), 1).mT)
        return x + update


class _GatedConvStack(nn.Module):
    """A stack of gated convolutions whose output starts at zero. It sees `context` frames to each side."""

    def __init__(self, inputs: int, channels: int, layers: int, outputs: int) -> None:
        super().__init__()
        dilations = [_DILATIONS[layer % len(_DILATIONS)] for layer in range(layers)]
        self.context = sum(dilations)
        self.embed = nn.Linear(inputs, channels)
        self.blocks = nn.ModuleList(_GatedConvBlock(channels, dilation) for dilation in dilations)
        self.head = nn.Linear(channels, outputs)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        x = self.embed(x)
        for block in self.blocks:
            x = block(x, style)
        result: Tensor = self.head(functional.layer_norm(x, x.shape[-1:]))
        return result.float()


class DDSPSynthesizer(nn.Module):
    """A source-filter synthesizer after DDSP (Engel, 2020).

    It turns features, speakers `[batch]` and sources `[batch, 2, frames * hop_length]` into waves.
    The network sets two filters. Pitch comes from the comb and level from the loudness, so it has neither to learn.
    """

    def __init__(self, config: VoiceConfig, width: int, speakers: int) -> None:
        super().__init__()
        sizes = config.synthesiser
        self.content_noise = sizes.content_noise
        self.dynamics_noise = sizes.dynamics_noise if speakers > 1 else 0.0
        self.content = nn.Linear(width, sizes.bottleneck)
        self.speakers = nn.Embedding(speakers, sizes.channels)
        self.colours = nn.Embedding(speakers, 2 * sizes.bands)
        nn.init.zeros_(self.colours.weight)
        self.stack = _GatedConvStack(sizes.bottleneck + 3, sizes.channels, sizes.layers, 2 * sizes.bands)
        self.filters = synthesis.TimeVaryingFilters(config.mel.sample_rate, config.mel.hop_length, sizes.bands)
        self.context = self.stack.context + synthesis.OVERLAP

    def forward(self, features: FrameFeatures, speaker: Tensor, sources: Tensor) -> Tensor:
        content = functional.layer_norm(self.content(features.content.float()), [self.content.out_features])
        octaves, loudness = (features.f0 / 220).log2(), features.loudness - features.level
        if self.training:
            # Clean content, exact pitch and exact dynamics would tell who speaks, and `speaker` would go unheeded.
            content = content + self.content_noise * torch.randn_like(content)
            octaves = octaves + 0.25 * torch.randn_like(octaves[:, :1])
            depth = loudness.clamp(-_DYNAMIC_RANGE_DB, 0)
            log_stretch = (self.dynamics_noise * torch.randn_like(depth[:, :1])).clamp(-0.7, 0.7)
            loudness = loudness + depth * log_stretch.expm1()
        relative = loudness.clamp_min(-60) / 15 + 1
        inputs = torch.cat([content, 2 * torch.stack([octaves, features.voiced - 0.5, relative], -1)], -1)
        # A speaker's lasting colour has a path of its own, and a fast one, so that the content need not carry it.
        gains = self.stack(inputs, self.speakers(speaker)) + 10 * self.colours(speaker)[:, None]
        gains = (gains - 1).clamp_max(6) + NEPERS_PER_DB * (features.level + loudness)[..., None]
        wave: Tensor = self.filters(sources, gains.unflatten(-1, (2, -1)).transpose(1, 2))
        return wave


class MelRefiner(nn.Module):
    """A shallow rectified flow: it starts at the synthesiser's log-mel plus noise, and ends at a real one.

    Mels are `[batch, n_mels, frames]`. The flow moves their difference from the synthesiser's, in nepers.
    """

    def __init__(self, config: VoiceConfig, speakers: int) -> None:
        super().__init__()
        assert config.refiner is not None
        self.config, self.unit, bands = config.refiner, log_factor(config.mel) * config.mel.power, config.mel.n_mels
        self.speakers = nn.Embedding(speakers, self.config.channels)
        self.time = nn.Sequential(nn.Linear(1, 64), nn.SiLU(), nn.Linear(64, self.config.channels))
        self.stack = _GatedConvStack(2 * bands + 1, self.config.channels, self.config.layers, 2 * bands)
        self.context = self.stack.context * self.config.steps

    def forward(self, coarse: Tensor, features: FrameFeatures, speaker: Tensor, noise: Tensor) -> Tensor:
        """The refined mel, by Euler's method from `noise` of the same shape."""
        x, steps = noise * self.config.temperature, self.config.steps
        for step in range(steps):
            time = torch.full_like(speaker, step / steps, dtype=x.dtype)
            x = x + (self._predict_end(x, time, coarse, features, speaker) - x) / (steps - step)
        return coarse + self.unit * x

    def loss(self, coarse: Tensor, real: Tensor, features: FrameFeatures, speaker: Tensor, time: Tensor) -> Tensor:
        """The squared error in predicting the flow's end, from `time` `[batch]` of the way there."""
        end = (real - coarse) / self.unit
        x = torch.randn_like(end).lerp(end, time[:, None, None])
        return functional.mse_loss(self._predict_end(x, time, coarse, features, speaker), end)

    def _predict_end(self, x: Tensor, time: Tensor, coarse: Tensor, features: FrameFeatures, speaker: Tensor) -> Tensor:
        level = NEPERS_PER_DB * features.level[:, None]
        inputs = torch.cat([x, (coarse / self.unit - level + 3) / 2, features.voiced[:, None]], 1)
        style = self.speakers(speaker) + self.time(4 * time[:, None] - 2)
        shift, detail_gain = self.stack(inputs.transpose(1, 2), style).transpose(1, 2).chunk(2, 1)
        # Fine detail passes by the network, which only says how much of it to keep.
        end: Tensor = shift + detail_gain * time[:, None, None] * x
        return end


class VoiceModel(nn.Module):
    """The synthesizer and the refiner together. `width` is that of the content features."""

    def __init__(self, config: VoiceConfig, width: int, speakers: int) -> None:
        super().__init__()
        self.mel = config.mel
        self.synthesiser = DDSPSynthesizer(config, width, speakers)
        self.refiner = MelRefiner(config, speakers) if config.refiner else None
