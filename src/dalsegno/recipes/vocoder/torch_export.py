"""The generator as a plain state dict that HiFi-GAN's or Vocos's published code loads."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from dalsegno.recipes.vocoder.config import VocoderConfig, VocosConfig
from dalsegno.recipes.vocoder.vocos_layout import published_state_dict

_WEIGHT_NORM = re.compile(r"parametrizations\.weight\.original([01])$")


def export_state_dict(
    config: VocoderConfig, weights: Mapping[str, Any], metadata: Mapping[str, Any], path: Path
) -> None:
    """Write it with weight norm's old key names, which both of PyTorch's versions of weight norm load."""

    def old_name(match: re.Match[str]) -> str:
        return "weight_g" if match[1] == "0" else "weight_v"

    if isinstance(config.generator, VocosConfig):
        weights = published_state_dict(config.mel, weights)
    with path.open("wb") as file:
        torch.save({_WEIGHT_NORM.sub(old_name, key): value for key, value in weights.items()}, file)
