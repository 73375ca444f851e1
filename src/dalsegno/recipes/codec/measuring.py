"""A codec's quality at each of its rates, measured through its files."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dalsegno.audio import MelTransform
from dalsegno.data.clips import Clip
from dalsegno.recipes import excerpts
from dalsegno.recipes.codec import bitstream
from dalsegno.recipes.codec.config import CodecConfig
from dalsegno.recipes.codec.model import Autoencoder
from dalsegno.recipes.codec.quantizer import perplexity
from dalsegno.recipes.scores import Mean, stoi


def measure(model: Autoencoder, layout: bitstream.Layout, config: CodecConfig, clips: Sequence[Clip]) -> dict[str, Any]:
    """A row for each rate, which also describes the last of its codebooks. The highest rate's figures come first."""
    rate, to_mel, samples, pieces = config.sample_rate, MelTransform(config.mel), 0, 0
    scores = [{"kbps": Mean(), "stoi": Mean(), "mel_error": Mean()} for _ in config.rates]
    counts = torch.zeros(layout.codebooks, config.quantizer.size, dtype=torch.int64)
    for real in excerpts.pieces(clips, rate):
        tokens, target = torch.cat(list(model.tokens([real], rate, layout.codebooks)), 1), to_mel(real)
        counts.scatter_add_(1, tokens, torch.ones_like(tokens))
        samples, pieces = samples + len(real), pieces + 1
        for codebooks, row in enumerate(scores, 1):
            size, wave = _through_a_file(model, layout, tokens[:codebooks], len(real))
            row["kbps"].add(8 * size / 1000 * rate / len(real), len(real))
            row["stoi"].add(stoi(real, wave, rate))
            row["mel_error"].add((to_mel(wave) - target).abs().mean().item(), len(real))
    if unscored := pieces - int(scores[0]["stoi"].weight):
        warnings.warn(f"STOI leaves out {unscored} of {pieces} clips, which hold under 0.4 s of sound.", stacklevel=2)

    figures = [{name: mean.value for name, mean in row.items()} for row in scores]
    uses, perplexities = (counts > 0).float().mean(1).tolist(), perplexity(counts).tolist()
    rows = [
        {"codebooks": n + 1, "nominal_kbps": nominal, **figures[n]}
        | {"codebook_use": round(uses[n], 5), "perplexity": round(perplexities[n], 1)}
        for n, nominal in enumerate(config.rates)
    ]
    amounts = {"clips": len(clips), "seconds": round(samples / rate, 2)}
    return {**amounts, **figures[-1], "codebook_use": round(min(uses), 5), "rates": rows}


def _through_a_file(model: Autoencoder, layout: bitstream.Layout, tokens: Tensor, samples: int) -> tuple[int, Tensor]:
    """The file's size, and the wave that it decodes to, as that would be saved."""
    file, rate = io.BytesIO(), layout.sample_rate
    bitstream.write(file, layout, [tokens], codebooks=len(tokens), sample_rate=rate, samples=lambda: samples)
    size, stored = file.tell(), bitstream.read(file, layout, "A clip").tokens
    return size, torch.cat(list(model.waves(stored, rate, samples))).clamp(-1, 1)
