"""The whole VITS generator."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from dalsegno.ops import length_mask
from dalsegno.recipes.vits.architecture import Architecture
from dalsegno.recipes.vits.networks import alignment
from dalsegno.recipes.vits.networks.decoder import Decoder
from dalsegno.recipes.vits.networks.durations import DurationPredictor
from dalsegno.recipes.vits.networks.flow import Flow
from dalsegno.recipes.vits.networks.posterior import PosteriorEncoder
from dalsegno.recipes.vits.networks.text_encoder import Prior, TextEncoder

# The prefixes of the parameters that speaking does not use, and that an ONNX file therefore lacks.
TRAINING_ONLY = ("enc_q.", "dp.post_", "dp.flows.1.")


class Scales(NamedTuple):
    """The three settings of speaking, in Piper's order: the prior's noise, the durations, and their noise."""

    noise: float | Tensor = 0.667
    length: float | Tensor = 1.0
    duration_noise: float | Tensor = 0.8


class PriorSample(NamedTuple):
    """Latents drawn for a text, the prior's mean at each of their frames, and int64 durations `[batch, tokens]`."""

    latents: Tensor
    mean: Tensor
    durations: Tensor


class PosteriorSample(NamedTuple):
    """Latents drawn for a recording, the durations found for its tokens, and the two losses that need no wave."""

    latents: Tensor
    durations: Tensor
    kl_loss: Tensor
    duration_loss: Tensor


class Synthesizer(nn.Module):
    """A VITS generator, with plain weights. `speakers` is always int64 `[batch]`, and ignored if it has only one."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.sizes = sizes
        self.enc_p = TextEncoder(sizes)
        self.dec = Decoder(sizes)
        self.enc_q = PosteriorEncoder(sizes)
        self.flow = Flow(sizes)
        self.dp = DurationPredictor(sizes)
        if sizes.speakers > 1:
            self.emb_g = nn.Embedding(sizes.speakers, sizes.speaker_channels)

    def embed_speakers(self, speakers: Tensor | None) -> Tensor | None:
        """What the networks take as `speaker`."""
        if self.sizes.speakers == 1:
            return None
        if speakers is None:
            raise ValueError(f"This model has {self.sizes.speakers} speakers. Say which of them speaks.")
        embedding: Tensor = self.emb_g(speakers)
        return embedding.unsqueeze(2)

    def forward(self, ids: Tensor, lengths: Tensor, scales: Scales, speakers: Tensor | None = None) -> Tensor:
        """Waves `[batch, samples]` for phoneme ids `[batch, tokens]`."""
        speaker = self.embed_speakers(speakers)
        return self.decode(self.sample_latents(ids, lengths, scales, speaker), speaker)

    def sample_latents(
        self, ids: Tensor, lengths: Tensor, scales: Scales, speaker: Tensor | None = None
    ) -> PriorSample:
        """Draws durations, then the decoder's input. `speaker` is from `embed_speakers`."""
        return self.sample_from_prior(self.encode_text(ids, lengths), scales, speaker)

    def encode_text(self, ids: Tensor, lengths: Tensor) -> Prior:
        """The prior of each token."""
        prior: Prior = self.enc_p(ids, lengths)
        return prior

    def sample_from_prior(self, prior: Prior, scales: Scales, speaker: Tensor | None = None) -> PriorSample:
        """As `sample_latents`, for a text that is already encoded."""
        noise = torch.randn_like(prior.hidden[:, :2]) * scales.duration_noise
        log_durations = self.predict_log_durations(prior, noise, speaker)
        durations = torch.ceil(log_durations.exp() * prior.mask * scales.length)[:, 0].long()
        return self.sample_frames(prior, durations, scales.noise, speaker)

    def predict_log_durations(self, prior: Prior, noise: Tensor, speaker: Tensor | None) -> Tensor:
        """Those of each token `[batch, 1, tokens]`, for Gaussian `noise` of `[batch, 2, tokens]`."""
        log_durations: Tensor = self.dp(prior.hidden, prior.mask, noise, speaker)
        return log_durations

    def sample_frames(
        self, prior: Prior, durations: Tensor, noise: float | Tensor, speaker: Tensor | None
    ) -> PriorSample:
        """Draws the decoder's input for known durations. `noise` scales the prior's standard deviation."""
        path = alignment.path_of(durations, durations.sum(1).max().clamp(min=1))
        mask = path.sum(1, keepdim=True)
        mean, log_std = prior.mean @ path, prior.log_std @ path
        drawn = mean + torch.randn_like(mean) * log_std.exp() * noise
        return PriorSample(self.flow.inverse(drawn, mask, speaker) * mask, mean, durations)

    def decode(self, sample: PriorSample, speaker: Tensor | None) -> Tensor:
        """The waves `[batch, samples]`."""
        waves: Tensor = self.dec(sample.latents, speaker)
        return waves

    def encode(
        self, ids: Tensor, lengths: Tensor, spectrogram: Tensor, frame_counts: Tensor, speaker: Tensor | None = None
    ) -> PosteriorSample:
        """The paper's training pass, up to the decoder. The KL loss is per frame, and the duration loss per token."""
        prior = self.enc_p(ids, lengths)
        mask = length_mask(frame_counts, spectrogram.shape[2]).unsqueeze(1).float()
        mean, log_std = self.enc_q(spectrogram, mask, speaker)
        latents = (mean + torch.randn_like(mean) * log_std.exp()) * mask
        flowed = self.flow(latents, mask, speaker)
        with torch.no_grad():
            scores = alignment.log_likelihoods(flowed, prior.mean, prior.log_std)
            durations = alignment.search_durations(scores, frame_counts, lengths)
        duration_loss = self.dp.loss(prior.hidden, prior.mask, durations.unsqueeze(1).float(), speaker)

        path = alignment.path_of(durations, spectrogram.shape[2])
        prior_mean, prior_log_std = (prior.mean @ path).float(), (prior.log_std @ path).float()
        deviation = (flowed.float() - prior_mean) * torch.exp(-prior_log_std)
        kl = prior_log_std - log_std.float() + 0.5 * (deviation.square() - 1)
        return PosteriorSample(
            latents, durations, (kl * mask).sum() / mask.sum(), duration_loss.sum() / prior.mask.sum()
        )
