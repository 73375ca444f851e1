"""The discriminators of VITS: one on the plain wave, and HiFi-GAN's period discriminators."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dalsegno.nn import MultiPeriodDiscriminator
from dalsegno.nn.discriminators import SubDiscriminator


class WaveDiscriminator(SubDiscriminator):
    """MelGAN's discriminator (Kumar et al., 2019): strided convolutions in groups of four input channels."""

    def __init__(self, channels: int) -> None:
        widths = [channels // 64, channels // 16, channels // 4, channels, channels]
        strided = [nn.Conv1d(a, b, 41, 4, 20, groups=max(a // 4, 1)) for a, b in pairwise(widths)]
        convs = [nn.Conv1d(1, widths[0], 15, padding=7), *strided, nn.Conv1d(channels, channels, 5, padding=2)]
        super().__init__(map(weight_norm, convs), weight_norm(nn.Conv1d(channels, 1, 3, padding=1)))

    def prepare_input(self, wave: Tensor) -> Tensor:
        return wave[:, None]


class VitsDiscriminators(MultiPeriodDiscriminator):
    """All of them, on waves `[batch, samples]`. With 1,024 `channels` and the paper's periods, published ones load."""

    def __init__(self, periods: Sequence[int], channels: int) -> None:
        super().__init__(periods, (channels // 32, channels // 8, channels // 2, channels))
        self.discriminators.insert(0, WaveDiscriminator(channels))
