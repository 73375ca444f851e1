"""DAC as transformers stores it: opening such a folder or a published name, and writing one."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

import dalsegno as ds
from dalsegno.errors import CheckpointError, ConfigError, format_list
from dalsegno.recipes import ImportedModel
from dalsegno.recipes.codec.config import CodecConfig, DACNetworkConfig
from dalsegno.recipes.codec.dac import DACDecoder, DACEncoder
from dalsegno.recipes.codec.dac_quantizer import FactorizedQuantizer
from dalsegno.recipes.common import hub

NAMES = ("descript/dac_16khz", "descript/dac_24khz", "descript/dac_44khz")
_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
# What transformers takes for a key that a config leaves out.
_DEFAULT_SIZES = {
    "sampling_rate": 16000,
    "encoder_hidden_size": 64,
    "decoder_hidden_size": 1536,
    "n_codebooks": 9,
    "codebook_size": 1024,
    "codebook_dim": 8,
}
_DEFAULT_STRIDES = [2, 4, 8, 8]
_SEGMENT_SECONDS = 0.38
# The endings of the length's and the direction's keys, in PyTorch's old and new weight norm.
_WEIGHT_NORMS = (("weight_g", "weight_v"), ("parametrizations.weight.original0", "parametrizations.weight.original1"))


def open_source(text: str) -> ds.Checkpoint | None:
    """The published model that `text` names. A folder is left to `dalsegno.load`."""
    folder = hub.model_folder(text, NAMES, (_CONFIG, _WEIGHTS))
    if folder is None or folder == Path(text):
        return None
    published = ds.load(folder)
    return ds.Checkpoint(dict(published), folder, 0, published.config, {})


def import_checkpoint(checkpoint: ds.Checkpoint) -> ImportedModel | None:
    """The DAC in a checkpoint, if it is one. The weights do not tell the sample rate, so the config must be there."""
    path, weights = checkpoint.path, checkpoint.get("model")
    if not isinstance(weights, Mapping):
        return None
    if checkpoint.config.get("model_type") != "dac":
        if not checkpoint.config and "decoder.block.0.res_unit1.snake1.alpha" in weights:
            raise CheckpointError(
                f"{path} is a DAC, but has no {_CONFIG} with it. Put the one that it came with there."
            )
        return None
    if re.search(r"-\d+-of-\d+$", path.stem):
        raise CheckpointError(
            f"{path} is one of several shards of a DAC. Save it again in transformers, with max_shard_size='5GB'."
        )
    if "decoder.model.0.bias" in {name.removeprefix("model.") for name in weights}:
        raise CheckpointError(
            f"{path} names its layers as Descript's own package does. Convert it with convert_dac_checkpoint.py of "
            f"transformers, or use a published model such as {NAMES[0]}."
        )
    values = _config_values(checkpoint.config, path)
    weights = _fold_weight_norm({name.removeprefix("dac."): weight.float() for name, weight in weights.items()})
    _require_fit(weights, values, path)
    return ImportedModel(values, weights, {})


def export_folder(config: CodecConfig, weights: Mapping[str, Any], metadata: Mapping[str, Any], path: Path) -> str:
    """Write the three files that `DacModel` and its feature extractor load."""
    network, quantizer = config.network, config.quantizer
    if not isinstance(network, DACNetworkConfig):
        raise ConfigError(
            f"Only DAC is exported as a folder for transformers, and this codec has the {network.name} network. "
            "End --out with .safetensors."
        )
    timing = {"sampling_rate": config.sample_rate, "hop_length": network.hop_length}
    model = {
        "model_type": "dac",
        "architectures": ["DacModel"],
        "encoder_hidden_size": network.channels,
        "decoder_hidden_size": network.decoder_channels,
        "hidden_size": network.latent_dim,
        "downsampling_ratios": network.strides,
        "upsampling_ratios": network.strides[::-1],
        "n_codebooks": quantizer.codebooks,
        "codebook_size": quantizer.size,
        "codebook_dim": quantizer.dim,
        "quantizer_dropout": quantizer.dropout,
        "commitment_loss_weight": config.loss.commitment,
        "codebook_loss_weight": config.loss.codebook,
    }
    extractor = {"feature_extractor_type": "DacFeatureExtractor", "feature_size": 1, "padding_value": 0.0}
    for name, values in [(_CONFIG, model), ("preprocessor_config.json", extractor)]:
        (path / name).write_text(json.dumps(values | timing, indent=2) + "\n", encoding="ascii")
    tensors = {name: weight.contiguous() for name, weight in weights.items()}
    (path / _WEIGHTS).write_bytes(safetensors.torch.save(tensors, {"format": "pt"}))
    return "In transformers, DacModel.from_pretrained and AutoProcessor.from_pretrained load this folder."


def _config_values(config: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """The config's `hop_length` is not read: published files have had 512 there whatever their strides."""
    sizes = {key: config.get(key, default) for key, default in _DEFAULT_SIZES.items()}
    strides = config.get("downsampling_ratios", _DEFAULT_STRIDES)
    strides = list(strides) if isinstance(strides, list | tuple) else [strides]
    sizes |= {"hidden_size": config["hidden_size"]} if "hidden_size" in config else {}
    for key, value in [*sizes.items(), *(("downsampling_ratios", stride) for stride in strides)]:
        if type(value) is not int or value < 1:
            raise CheckpointError(
                f"The config of {path} has {value!r} for {key}. Restore the {_CONFIG} that it came with."
            )
    if config.get("upsampling_ratios", strides[::-1]) not in (strides[::-1], tuple(strides[::-1])):
        raise CheckpointError(
            f"The upsampling_ratios of {path} are not its downsampling_ratios reversed, and the codec recipe has no "
            "such decoder. Open its weights with dalsegno.load."
        )
    hop = math.prod(strides)
    return {
        "preset": "base",
        "sample_rate": sizes["sampling_rate"],
        "segment": hop * max(round(_SEGMENT_SECONDS * sizes["sampling_rate"] / hop), 4),
        "network": {
            "name": "dac",
            "channels": sizes["encoder_hidden_size"],
            "decoder_channels": sizes["decoder_hidden_size"],
            "latent_dim": sizes.get("hidden_size", sizes["encoder_hidden_size"] * 2 ** len(strides)),
            "strides": strides,
        },
        "quantizer": {"codebooks": sizes["n_codebooks"], "size": sizes["codebook_size"], "dim": sizes["codebook_dim"]},
    }


def _require_fit(weights: Mapping[str, Tensor], values: Mapping[str, Any], path: Path) -> None:
    network = values["network"]
    dim, strides = network["latent_dim"], network["strides"]
    with torch.device("meta"):
        expected = nn.ModuleDict(
            {
                "encoder": DACEncoder(dim=dim, channels=network["channels"], strides=strides),
                "decoder": DACDecoder(dim=dim, channels=network["decoder_channels"], strides=strides),
                "quantizer": FactorizedQuantizer(latent_dim=dim, **values["quantizer"]),
            }
        ).state_dict()
    problems = {
        "lacks": [name for name in expected if name not in weights],
        "also has": [name for name in weights if name not in expected],
        "has other shapes for": [
            name for name in expected if name in weights and weights[name].shape != expected[name].shape
        ],
    }
    if found := [f"{verb} {format_list(names, limit=3)}" for verb, names in problems.items() if names]:
        raise CheckpointError(
            f"The weights of {path} do not fit its {_CONFIG}: it {'; it '.join(found)}. Copy both files again."
        )


def _fold_weight_norm(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each pair of a length and a direction as a plain weight.

    The norm is taken in float64, so that every machine gets the same bits, and with them the same fingerprint.
    """
    folded = dict(weights)
    for length_ending, direction_ending in _WEIGHT_NORMS:
        for layer in [name.removesuffix(length_ending) for name in weights if name.endswith(length_ending)]:
            if layer + direction_ending in folded:
                length, direction = folded.pop(layer + length_ending), folded.pop(layer + direction_ending)
                norm = torch.linalg.vector_norm(direction, dim=(1, 2), keepdim=True, dtype=torch.float64)
                folded[f"{layer}weight"] = direction * (length / norm).float()
    return folded
