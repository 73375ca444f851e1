"""What each phase learns from, for one clip.

An example depends only on weights that earlier phases have finished with, and on a seed of its own. So it is made once
and kept in memory, and a resumed run makes the very same one again.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from dalsegno.recipes.vits.adapt.analysis import Analyzer, Pitch, measure_pitch, power_spectrogram
from dalsegno.recipes.vits.networks import alignment
from dalsegno.recipes.vits.networks.adapter import AdaptedSynthesizer
from dalsegno.recipes.vits.networks.synthesizer import Scales, Synthesizer
from dalsegno.recipes.vits.networks.text_encoder import Prior
from dalsegno.recipes.vits.utterances import Utterance


class BaseSpeech(NamedTuple):
    """The base voice saying a clip's text, by frames: how it sounds, and the exact values that made it."""

    features: Tensor
    mean: Tensor
    latents: Tensor
    octaves: Tensor
    voiced: Tensor


class Prosody(NamedTuple):
    """By tokens, a clip's prior, the base voice's log durations and the recording's durations. By frames, its pitch."""

    prior: Prior
    base_log_durations: Tensor
    durations: Tensor
    pitch: Pitch
    speaker: Tensor


class Timbre(NamedTuple):
    """By frames: the prior mean, and the power spectra of the unfiltered voice in time with a recording and of that."""

    mean: Tensor
    made: Tensor
    real: Tensor
    speaker: Tensor


class ExampleMaker:
    """The maker of all three kinds. Call it without gradients, and with the voice in evaluation mode."""

    def __init__(self, voice: AdaptedSynthesizer, analyzer: Analyzer, scales: Scales, sample_rate: int) -> None:
        self._voice, self._analyzer, self._scales, self._sample_rate = voice, analyzer, scales, sample_rate
        self._device = next(voice.parameters()).device

    def base_speech(self, item: Utterance) -> BaseSpeech:
        """Drawn from the whole prior and at any pace, so that it covers more than the voice usually says."""
        speaker = self._voice.embed_speakers(self._speaker(item))
        scales = Scales(0.7 + 0.4 * torch.rand(()).item(), 0.8 + 0.4 * torch.rand(()).item(), 0.8)
        sample = self._voice.sample_from_prior(self._encode(item), scales, speaker)
        wave = Synthesizer.decode(self._voice, sample, speaker)[0]
        pitch = measure_pitch(wave, self._voice.sizes, self._sample_rate)
        return BaseSpeech(self._analyzer.features(wave), sample.mean[0], sample.latents[0], *pitch)

    def prosody(self, item: Utterance) -> Prosody:
        prior, speaker = self._encode(item), self._speaker(item)
        noise = torch.randn_like(prior.hidden[:, :2]) * self._scales.duration_noise
        log_durations = self._voice.dp(prior.hidden, prior.mask, noise, self._voice.embed_speakers(speaker))
        durations = self._align(item, prior)
        pitch = measure_pitch(item.wave.to(self._device), self._voice.sizes, self._sample_rate)
        return Prosody(prior, log_durations[0], durations[0], pitch, speaker)

    def timbre(self, item: Utterance) -> Timbre:
        prior, speaker = self._encode(item), self._speaker(item)
        embedding, sizes = self._voice.embed_speakers(speaker), self._voice.sizes
        durations = self._align(item, prior)
        sample = self._voice.sample_frames(prior, durations, self._scales.noise, embedding)
        made = power_spectrogram(Synthesizer.decode(self._voice, sample, embedding)[0], sizes)
        return Timbre(sample.mean[0], made, power_spectrogram(item.wave.to(self._device), sizes), speaker)

    def _align(self, item: Utterance, prior: Prior) -> Tensor:
        """The durations `[1, tokens]` that bring the text's prior means nearest to those heard in the recording."""
        heard = self._analyzer.posterior(self._analyzer.features(item.wave.to(self._device))[None])
        scores = alignment.log_likelihoods(heard, prior.mean, torch.zeros_like(prior.mean))
        return alignment.search_durations(scores, *(torch.tensor([count]) for count in scores.shape[1:]))

    def _encode(self, item: Utterance) -> Prior:
        lengths = torch.tensor([len(item.ids)], device=self._device)
        return self._voice.encode_text(item.ids[None].to(self._device), lengths)

    def _speaker(self, item: Utterance) -> Tensor:
        return torch.tensor([item.speaker], device=self._device)
