"""A codec's quality at each of its rates, measured through its files."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dalsegno.audio import MelTransform
from dalsegno.data.clips import Clip
from dalsegno.recipes.codec import bitstream
from dalsegno.recipes.codec.config import CodecConfig
from dalsegno.recipes.codec.model import CodecAutoencoder
from dalsegno.recipes.codec.quantizer import perplexity
from dalsegno.recipes.common import validation
from dalsegno.recipes.common.metrics import WeightedMean, stoi


def evaluate_codec(
    model: CodecAutoencoder, token_format: bitstream.TokenFormat, config: CodecConfig, clips: Sequence[Clip]
) -> dict[str, Any]:
    """A row for each rate, which also describes the last of its codebooks. The highest rate's figures come first."""
    rate, to_mel, samples, chunks = config.sample_rate, MelTransform(config.mel), 0, 0
    scores = [{"kbps": WeightedMean(), "stoi": WeightedMean(), "mel_error": WeightedMean()} for _ in config.rates]
    counts = torch.zeros(token_format.codebooks, config.quantizer.size, dtype=torch.int64)
    for real in validation.load_in_chunks(clips, rate):
        tokens, target = torch.cat(list(model.encode_blocks([real], rate, token_format.codebooks)), 1), to_mel(real)
        counts.scatter_add_(1, tokens, torch.ones_like(tokens))
        samples, chunks = samples + len(real), chunks + 1
        for codebooks, row in enumerate(scores, 1):
            size, wave = _round_trip(model, token_format, tokens[:codebooks], len(real))
            row["kbps"].add(8 * size / 1000 * rate / len(real), len(real))
            row["stoi"].add(stoi(real, wave, rate))
            row["mel_error"].add((to_mel(wave) - target).abs().mean().item(), len(real))
    if unscored := chunks - int(scores[0]["stoi"].weight):
        warnings.warn(f"STOI leaves out {unscored} of {chunks} clips, which hold under 0.4 s of sound.", stacklevel=2)

    metrics = [{name: mean.value for name, mean in row.items()} for row in scores]
    usages, perplexities = (counts > 0).float().mean(1).tolist(), perplexity(counts).tolist()
    rows = [
        {"codebooks": n + 1, "nominal_kbps": nominal, **metrics[n]}
        | {"codebook_use": round(usages[n], 5), "perplexity": round(perplexities[n], 1)}
        for n, nominal in enumerate(config.rates)
    ]
    amounts = {"clips": len(clips), "seconds": round(samples / rate, 2)}
    return {**amounts, **metrics[-1], "codebook_use": round(min(usages), 5), "rates": rows}


def _round_trip(
    model: CodecAutoencoder, token_format: bitstream.TokenFormat, tokens: Tensor, samples: int
) -> tuple[int, Tensor]:
    """The file's size, and the wave that it decodes to, as that would be saved."""
    file, rate = io.BytesIO(), token_format.sample_rate
    bitstream.write(file, token_format, [tokens], codebooks=len(tokens), sample_rate=rate, samples=lambda: samples)
    size, stored = file.tell(), bitstream.read(file, token_format, "A clip").tokens
    return size, torch.cat(list(model.decode_blocks(stored, rate, samples))).clamp(-1, 1)
