"""The posterior encoder, which only training uses."""

from torch import Tensor, nn

from dalsegno.recipes.vits.architecture import Architecture
from dalsegno.recipes.vits.networks.layers import WaveNet


class PosteriorEncoder(nn.Module):
    """The network from magnitude spectrograms `[batch, bins, frames]` to the latents' mean and log deviation."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.pre = nn.Conv1d(sizes.n_fft // 2 + 1, sizes.hidden_channels, 1)
        self.enc = WaveNet(sizes.hidden_channels, sizes.posterior_layers, sizes.condition_channels)
        self.proj = nn.Conv1d(sizes.hidden_channels, 2 * sizes.latent_channels, 1)

    def forward(self, spectrogram: Tensor, mask: Tensor, speaker: Tensor | None = None) -> tuple[Tensor, Tensor]:
        hidden = self.enc(self.pre(spectrogram) * mask, mask, speaker)
        mean, log_std = (self.proj(hidden) * mask).chunk(2, 1)
        return mean, log_std
