"""The small networks that turn a frozen voice into another, and the synthesizer that speaks with them."""

import torch
from torch import Tensor, nn

from dalsegno.nn.blocks import ConvNeXtBlock
from dalsegno.recipes.vits.architecture import Architecture
from dalsegno.recipes.vits.networks.spectral_filter import BANDS, SpectralFilter
from dalsegno.recipes.vits.networks.synthesizer import PriorSample, Synthesizer
from dalsegno.recipes.vits.networks.text_encoder import Prior

ADAPTER = "adapter."  # The prefix of all that a published voice does not have.
_MAX_GAIN = 5.0  # Nepers, or 43 dB.


class ConvNeXt(nn.Module):
    """A stack of ConvNeXt blocks from `[batch, inputs, time]` to `[batch, outputs, time]`, which starts out as zero."""

    def __init__(
        self, inputs: int, outputs: int, *, channels: int, layers: int, dropout: float = 0, condition_channels: int = 0
    ) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.pre = nn.Conv1d(inputs, channels, 1)
        self.blocks = nn.ModuleList(ConvNeXtBlock(channels, 2 * channels, 0.5) for _ in range(layers))
        self.post = nn.Conv1d(channels, outputs, 1)
        for parameter in self.post.parameters():
            nn.init.zeros_(parameter)
        if condition_channels:
            self.speaker = nn.Conv1d(condition_channels, channels, 1)

    def forward(self, x: Tensor, mask: Tensor | None = None, speaker: Tensor | None = None) -> Tensor:
        x = self.pre(self.dropout(x))
        if speaker is not None:
            x = x + self.speaker(speaker)
        x = x.transpose(1, 2)
        for block in self.blocks:
            x = block(x if mask is None else x * mask.transpose(1, 2))
        output: Tensor = self.post(x.transpose(1, 2))
        return output if mask is None else output * mask


class Adapter(nn.Module):
    """All that is learnt of a new voice. Before training it changes nothing.

    Attributes:
        pronunciation: An offset to each phoneme's embedding, which turns one that the base never heard into its like.
        durations: An offset to each token's log duration, from the text encoder's hidden states.
        pitch: An offset to each token's prior mean, in standard deviations, likewise.
        timbre: The spectral filter's gains, from the prior mean of each frame.
    """

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        hidden, latent, speaker = sizes.hidden_channels, sizes.latent_channels, sizes.condition_channels
        self.pronunciation = nn.Embedding(sizes.symbols, hidden)
        nn.init.zeros_(self.pronunciation.weight)
        self.durations = ConvNeXt(hidden, 1, channels=32, layers=1, dropout=0.3, condition_channels=speaker)
        self.pitch = ConvNeXt(hidden, latent, channels=32, layers=2, dropout=0.3, condition_channels=speaker)
        self.timbre = ConvNeXt(latent, BANDS, channels=128, layers=3, dropout=0.2, condition_channels=speaker)

    @torch.no_grad()
    def scale(self, factor: float) -> None:
        """Multiplies each of the four outputs by `factor`, for good."""
        for layer in (self.pronunciation, self.durations.post, self.pitch.post, self.timbre.post):
            for parameter in layer.parameters():
                parameter.mul_(factor)

    def gains(self, mean: Tensor, speaker: Tensor | None) -> Tensor:
        """The filter's gains `[batch, BANDS, frames]`."""
        return _MAX_GAIN * torch.tanh(self.timbre(mean, None, speaker) / _MAX_GAIN)


class AdaptedSynthesizer(Synthesizer):
    """A VITS generator that speaks through an `Adapter`. Its own weights are those of the base voice."""

    def __init__(self, sizes: Architecture, sample_rate: int) -> None:
        super().__init__(sizes)
        self.adapter = Adapter(sizes)
        self.filter = SpectralFilter(sizes.hop_length, sample_rate)

    def encode_text(self, ids: Tensor, lengths: Tensor) -> Prior:
        prior: Prior = self.enc_p(ids, lengths, self.adapter.pronunciation(ids))
        return prior

    def predict_log_durations(self, prior: Prior, noise: Tensor, speaker: Tensor | None) -> Tensor:
        offsets: Tensor = self.adapter.durations(prior.hidden, prior.mask, speaker)
        return super().predict_log_durations(prior, noise, speaker) + offsets

    def sample_frames(
        self, prior: Prior, durations: Tensor, noise: float | Tensor, speaker: Tensor | None
    ) -> PriorSample:
        shifted = prior.mean + self.adapter.pitch(prior.hidden, prior.mask, speaker) * prior.log_std.exp()
        return super().sample_frames(prior._replace(mean=shifted), durations, noise, speaker)

    def decode(self, sample: PriorSample, speaker: Tensor | None) -> Tensor:
        waves: Tensor = self.filter(super().decode(sample, speaker), self.adapter.gains(sample.mean, speaker))
        return waves.clamp(-1, 1)
