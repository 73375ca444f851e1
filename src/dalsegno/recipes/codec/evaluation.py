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
from dalsegno.recipes.codec.baseline import GriffinLimCodec
from dalsegno.recipes.codec.config import CodecConfig, DACNetworkConfig, SourceFilterNetworkConfig
from dalsegno.recipes.codec.model import CodecAutoencoder
from dalsegno.recipes.codec.quantizer import count_codes, perplexity
from dalsegno.recipes.common import quality, validation
from dalsegno.recipes.common.metrics import WeightedMean, stoi


def evaluate_codec(
    model: CodecAutoencoder,
    token_format: bitstream.TokenFormat,
    config: CodecConfig,
    clips: Sequence[Clip],
    max_codebooks: int,
) -> dict[str, Any]:
    """A row for each rate, which also describes the last of its codebooks. The highest rate's figures come first.

    The judge is slow, so it hears only the highest rate, the baseline at that rate, and the recordings.
    """
    rate, to_mel, samples, chunks = config.sample_rate, MelTransform(config.mel), 0, 0
    baseline, judge = GriffinLimCodec(rate, config.rates[max_codebooks - 1]), quality.evaluation_judge()
    meters = {name: quality.QualityMeter(judge, rate) for name in ("model", "griffin_lim", "recordings")}
    scores = {count: _means("kbps", "stoi", "mel_error") for count in _measured_counts(config, max_codebooks)}
    baseline_scores = _means("stoi", "mel_error")
    counts = torch.zeros(max_codebooks, config.quantizer.size, dtype=torch.int64)

    def compare(row: dict[str, WeightedMean], wave: Tensor, real: Tensor) -> None:
        row["stoi"].add(stoi(real, wave, rate))
        row["mel_error"].add((to_mel(wave) - to_mel(real)).abs().mean().item(), len(real))

    for real in validation.load_in_chunks(clips, rate):
        tokens = torch.cat(list(model.encode_blocks([real], rate, max_codebooks)), 1)
        counts += count_codes(tokens, config.quantizer.size)
        samples, chunks = samples + len(real), chunks + 1
        for codebooks, row in scores.items():
            size, wave = _round_trip(model, token_format, tokens[:codebooks], len(real))
            row["kbps"].add(8 * size / 1000 * rate / len(real), len(real))
            compare(row, wave, real)
            if codebooks == max_codebooks:
                meters["model"].add(wave)
        trivial = baseline.round_trip(real)
        compare(baseline_scores, trivial, real)
        meters["griffin_lim"].add(trivial)
        meters["recordings"].add(real)
    if unscored := chunks - int(scores[1]["stoi"].weight):
        warnings.warn(f"STOI leaves out {unscored} of {chunks} clips, which hold under 0.4 s of sound.", stacklevel=2)

    usages, perplexities = (counts > 0).float().mean(1).tolist(), perplexity(counts).tolist()
    rows = [
        {"codebooks": count, "nominal_kbps": config.rates[count - 1], **_values(row)}
        | {"codebook_use": round(usages[count - 1], 5), "perplexity": round(perplexities[count - 1], 1)}
        for count, row in scores.items()
    ]
    return {
        "clips": len(clips),
        "seconds": round(samples / rate, 2),
        "quality": meters["model"].finish(),
        **_values(scores[max_codebooks]),
        "codebook_use": round(min(usages), 5),
        "griffin_lim": {"quality": meters["griffin_lim"].finish(), "kbps": baseline.kbps, **_values(baseline_scores)},
        "recordings": {"quality": meters["recordings"].finish()},
        "rates": rows,
    }


def _measured_counts(config: CodecConfig, highest: int) -> list[int]:
    """Each number of codebooks. DAC and the source-filter network have dozens, so they get only some."""
    counts = range(1, highest + 1)
    if isinstance(config.network, DACNetworkConfig | SourceFilterNetworkConfig):
        return [count for count in counts if count.bit_count() == 1 or count == highest]
    return list(counts)


def _means(*names: str) -> dict[str, WeightedMean]:
    return {name: WeightedMean() for name in names}


def _values(means: dict[str, WeightedMean]) -> dict[str, float | None]:
    return {name: mean.value for name, mean in means.items()}


def _round_trip(
    model: CodecAutoencoder, token_format: bitstream.TokenFormat, tokens: Tensor, samples: int
) -> tuple[int, Tensor]:
    """The file's size, and the wave that it decodes to, as that would be saved."""
    file, rate = io.BytesIO(), token_format.sample_rate
    bitstream.write(file, token_format, [tokens], codebooks=len(tokens), sample_rate=rate, samples=lambda: samples)
    size, stored = file.tell(), bitstream.read(file, token_format, "A clip").tokens
    return size, torch.cat(list(model.decode_blocks(stored, rate, samples))).clamp(-1, 1)
