"""The volume-preserving flow between the decoder's latents and the prior's space."""

import torch
from torch import Tensor, nn

from dalsegno.recipes.vits.architecture import Architecture
from dalsegno.recipes.vits.networks.layers import ChannelFlip, WaveNet

_COUPLINGS = 4


class AdditiveCoupling(nn.Module):
    """A coupling layer that shifts the second half of the channels by a function of the first."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.half_channels = sizes.latent_channels // 2
        self.pre = nn.Conv1d(self.half_channels, sizes.hidden_channels, 1)
        self.enc = WaveNet(sizes.hidden_channels, sizes.flow_layers, sizes.condition_channels)
        self.post = nn.Conv1d(sizes.hidden_channels, self.half_channels, 1)
        for parameter in self.post.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor, mask: Tensor, speaker: Tensor | None, *, inverse: bool = False) -> Tensor:
        kept, moved = x.split(self.half_channels, 1)
        shift = self.post(self.enc(self.pre(kept) * mask, mask, speaker))
        moved = moved - shift if inverse else moved + shift
        return torch.cat([kept, moved * mask], 1)


class Flow(nn.Module):
    """A normalising flow of additive couplings. Its Jacobian determinant is 1."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.flows = nn.ModuleList()
        for _ in range(_COUPLINGS):
            self.flows.extend([AdditiveCoupling(sizes), ChannelFlip()])

    def forward(self, latents: Tensor, mask: Tensor, speaker: Tensor | None = None) -> Tensor:
        """The decoder's latents, in the prior's space."""
        x = latents
        for index in range(0, len(self.flows), 2):
            x = self.flows[index + 1](self.flows[index](x, mask, speaker))
        return x

    def inverse(self, x: Tensor, mask: Tensor, speaker: Tensor | None = None) -> Tensor:
        """Samples of the prior, as the decoder's latents."""
        for index in reversed(range(0, len(self.flows), 2)):
            x = self.flows[index](self.flows[index + 1](x), mask, speaker, inverse=True)
        return x
