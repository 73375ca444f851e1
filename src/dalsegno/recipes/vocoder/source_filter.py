"""A generator that predicts pitch and band levels for a source-filter synthesiser, which a CPU trains in minutes."""

import torch
from torch import Tensor, nn

from dalsegno.audio import Mel
from dalsegno.audio.mel import filterbank, log_factor
from dalsegno.nn.blocks import ConvNeXtBlock
from dalsegno.recipes.common.source_filter import Controls, SourceFilter
from dalsegno.recipes.common.source_filter_head import CLASSES, SourceFilterHead


class SourceFilterGenerator(nn.Module):
    """From log-mels `[batch, n_mels, frames]` to waves `[batch, frames * hop_length]`.

    The mel itself gives the first guess at the levels. The network corrects them, adds those of the bands that the mel
    does not cover, and finds the pitch and how periodic each band is.
    """

    log_filter_sums: Tensor

    def __init__(
        self, mel: Mel, *, channels: int, hidden: int, layers: int, projections: int, low_projections: int
    ) -> None:
        super().__init__()
        self.mel = mel
        synthesizer = SourceFilter(mel, projections=projections, low_projections=low_projections)
        self.context = synthesizer.context(3 * layers)
        self.embed = nn.Linear(mel.n_mels + CLASSES, channels)
        self.blocks = nn.Sequential(*(ConvNeXtBlock(channels, hidden, 1 / layers) for _ in range(layers)))
        self.norm = nn.LayerNorm(channels)
        self.head = SourceFilterHead(synthesizer, channels)
        sums = torch.from_numpy(filterbank(mel).sum(1)).float()
        sums = sums.clamp_min(sums.mean() / 100)  # A filter that falls between two bins gives only the mel's floor.
        self.register_buffer("log_filter_sums", sums.log(), persistent=False)

    def forward(self, log_mel: Tensor) -> Tensor:
        wave: Tensor = self.head(self.predict(log_mel))
        return wave

    def predict(self, log_mel: Tensor) -> Controls:
        levels = (log_mel.transpose(1, 2).float() / log_factor(self.mel) - self.log_filter_sums) / self.mel.power
        guess = self.head.synthesizer.extend(levels)
        comb_scores = self.head.comb_scores(guess)
        features = self.norm(self.blocks(self.embed(torch.cat([(levels + 3) / 2.5, 4 * comb_scores], -1))))
        return self.head.predict(features, guess, comb_scores)
