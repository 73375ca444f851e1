"""MoGlow's own `.pkg` checkpoints."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from dalsegno import Checkpoint
from dalsegno.recipes import ImportedModel
from dalsegno.recipes.motion.flow import CONTROLS, lu_state

_KEY_RENAMES = {
    "actnorm.bias": "norm.bias",
    "actnorm.logs": "norm.log_scale",
    "invconv.p": "mixing.permutation",
    "invconv.sign_s": "mixing.sign",
    "invconv.l": "mixing.lower",
    "invconv.u": "mixing.upper",
    "invconv.log_s": "mixing.log_diagonal",
    "f.linear.weight": "coupling.output.weight",
    "f.linear.bias": "coupling.output.bias",
}
_LAYER_KEY = re.compile(r"(?:module\.)?flow\.layers\.(\d+)\.(.+)")


def import_checkpoint(checkpoint: Checkpoint) -> ImportedModel | None:
    """The weights tell the shape. They were saved after training began, so ActNorm counts as initialised."""
    graph = checkpoint.get("graph", checkpoint.get("model"))
    if not isinstance(graph, Mapping):
        return None
    blocks: dict[int, dict[str, Tensor]] = {}
    for key, value in graph.items():
        if (match := _LAYER_KEY.fullmatch(str(key))) and isinstance(value, Tensor):
            blocks.setdefault(int(match[1]), {})[match[2]] = value
    first = blocks.get(0, {})
    if not {"actnorm.bias", "f.lstm.weight_ih_l0", "f.linear.bias"} <= first.keys():
        return None
    components, (gates, inputs) = first["actnorm.bias"].numel(), first["f.lstm.weight_ih_l0"].shape
    context, rest = divmod(inputs - components // 2 - CONTROLS, components + CONTROLS)
    is_affine = len(first["f.linear.bias"]) == 2 * (components - components // 2)
    if rest or context < 1 or not is_affine or first.keys().isdisjoint(("invconv.p", "invconv.weight")):
        return None  # A variant for gestures, say. It can still be imported and exported as plain weights.
    weights: dict[str, Tensor] = {}
    for index, block in blocks.items():
        state = lu_state(block.pop("invconv.weight")) if "invconv.weight" in block else {}
        state = {f"mixing.{name}": value for name, value in state.items()} | {"norm.initialised": torch.tensor(True)}
        for name, value in block.items():
            state[_KEY_RENAMES.get(name, name.replace("f.", "coupling.", 1))] = (
                value.flatten() if "actnorm" in name else value
            )
        weights |= {f"blocks.{index}.{name}": value for name, value in state.items()}
    layers = sum(name.startswith("f.lstm.weight_ih") for name in first)
    shape = {
        "components": components,
        "context": context,
        "blocks": len(blocks),
        "hidden": gates // 4,
        "layers": layers,
    }
    return ImportedModel(
        {"preset": "base", "model": shape | {"linear": False, "blur": 0, "degrees": None}}, weights, {}
    )
