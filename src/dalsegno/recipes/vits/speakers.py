"""Giving a voice's weights other speakers, each of whom begins with a sound that the voice already has."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from dalsegno.data.clips import Clip
from dalsegno.errors import DataError, format_list
from dalsegno.recipes.vits.architecture import Architecture
from dalsegno.recipes.vits.networks.synthesizer import Synthesizer
from dalsegno.recipes.vits.weight_norm import fold_weight_norm

_TABLE = "emb_g.weight"
_CONDITIONING = (".cond.", ".cond_layer.")


def require_known_speakers(clips: Sequence[Clip], speakers: Sequence[str]) -> None:
    """Refuse data that has gained a speaker since a run with several of them began."""
    if len(speakers) > 1 and (new := {clip.speaker or "" for clip in clips} - set(speakers)):
        raise DataError(
            f"The data now has speakers that this run's model lacks: {format_list(map(repr, sorted(new)))}. "
            "Train a new run on it, with --init and this run."
        )


def change_speakers(
    weights: Mapping[str, Tensor], old: Sequence[str], new: Sequence[str], sizes: Architecture
) -> dict[str, Tensor]:
    """`weights`, whose speakers are `old`, for a model of `sizes` with the speakers `new`.

    A speaker who is in both keeps their voice, and any other starts as the first of `old`.
    """
    if _TABLE not in weights:
        return dict(weights) if len(new) == 1 else _add_conditioning(weights, sizes)
    rows = {name: row for row, name in enumerate(old)}
    table = weights[_TABLE][[rows.get(name, 0) for name in new]]
    return _fold_conditioning(weights, table[0]) if len(new) == 1 else {**weights, _TABLE: table}


def _add_conditioning(weights: Mapping[str, Tensor], sizes: Architecture) -> dict[str, Tensor]:
    """Random embeddings, which have no effect yet, as the layers that read them are zero."""
    with torch.device("meta"):
        shapes = {name: tensor.shape for name, tensor in Synthesizer(sizes).state_dict().items()}
    networks = {name.partition(".")[0] for name in weights}
    zeros = {
        name: torch.zeros(shape)
        for name, shape in shapes.items()
        if _is_conditioning(name) and name.partition(".")[0] in networks
    }
    return {**weights, **zeros, _TABLE: torch.randn(shapes[_TABLE])}


def _fold_conditioning(weights: Mapping[str, Tensor], embedding: Tensor) -> dict[str, Tensor]:
    """One speaker's conditioning is constant, so it moves into the biases of the layers that it is added to."""
    result = {name: tensor for name, tensor in weights.items() if name != _TABLE and not _is_conditioning(name)}
    layers = fold_weight_norm({name: tensor.float() for name, tensor in weights.items() if _is_conditioning(name)})
    for layer in [name.removesuffix(".bias") for name in layers if name.endswith(".bias")]:
        offsets = layers[f"{layer}.weight"][:, :, 0] @ embedding.float() + layers[f"{layer}.bias"]
        if layer.endswith(".cond_layer"):
            stack = layer.removesuffix("cond_layer") + "in_layers"
            count = len(offsets) // len(result[f"{stack}.0.bias"])
            biases = [f"{stack}.{index}.bias" for index in range(count)]
        else:
            biases = [{"dec.cond": "dec.conv_pre.bias", "dp.cond": "dp.pre.bias"}[layer]]
        for name, offset in zip(biases, offsets.chunk(len(biases)), strict=True):
            result[name] = result[name] + offset
    return result


def _is_conditioning(name: str) -> bool:
    return any(part in name for part in _CONDITIONING)
