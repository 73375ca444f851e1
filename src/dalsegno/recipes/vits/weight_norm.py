"""Weight normalisation, which the paper's training uses and speaking does not."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrizations

_NORMALISED = re.compile(r"dec\.(ups|resblocks)\..*|.*\.enc\.(in_layers\.\d+|res_skip_layers\.\d+|cond_layer)")
# The endings of the length's and the direction's keys: as published, and as PyTorch now writes them.
_ENDINGS = (("weight_g", "weight_v"), ("parametrizations.weight.original0", "parametrizations.weight.original1"))


def add_weight_norm(synthesizer: nn.Module) -> None:
    """Reparametrises the convolutions that the paper does, in place. The function that they compute stays the same."""
    for name, module in list(synthesizer.named_modules()):
        if isinstance(module, nn.Conv1d | nn.ConvTranspose1d) and _NORMALISED.fullmatch(name):
            parametrizations.weight_norm(module)


@torch.no_grad()
def redraw_zero_directions(module: nn.Module) -> None:
    """Gives a random direction to each row of a weight that was loaded as zeros. Its length stays zero."""
    for name, direction in module.named_parameters():
        if name.endswith(_ENDINGS[1][1]):
            rows = direction.view(len(direction), -1)
            is_zero = rows.norm(dim=1, keepdim=True) == 0
            rows.copy_(torch.where(is_zero, torch.randn_like(rows) / rows.shape[1] ** 0.5, rows))


def fold_weight_norm(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """`state` with each pair of a length and a direction replaced by the plain weight."""
    folded = dict(state)
    for length_ending, direction_ending in _ENDINGS:
        for prefix in [key.removesuffix(length_ending) for key in state if key.endswith(length_ending)]:
            length, direction = folded.pop(prefix + length_ending), folded.pop(prefix + direction_ending)
            norm = direction.flatten(1).norm(dim=1).view_as(length)
            folded[prefix + "weight"] = direction * (length / norm)
    return folded
