"""Reading the weights and the sizes of a VITS model out of the ONNX file that Piper runs."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dalsegno.errors import CheckpointError, format_list, missing_extra_message
from dalsegno.recipes.vits.architecture import Architecture
from dalsegno.recipes.vits.networks.adapter import ADAPTER, Adapter
from dalsegno.recipes.vits.networks.synthesizer import TRAINING_ONLY, Synthesizer

_CONVOLUTIONS = ("Conv", "ConvTranspose")
_WRAPPED = "synthesizer"


def read_onnx(path: Path) -> tuple[Architecture, dict[str, Tensor]]:
    """The sizes of the model in `path`, and its state dict without the `TRAINING_ONLY` parameters.

    The file does not show `posterior_layers` or `n_fft`, which keep their defaults.

    Raises:
        CheckpointError: The file is no ONNX file, or holds another model than VITS.
    """
    graph, constants = _load_graph(path)
    weights, attributes = _name_weights(graph, constants)
    try:
        sizes = infer_architecture(weights)
        sizes = dataclasses.replace(sizes, **_decoder_geometry(sizes, attributes))
    except KeyError as error:
        raise CheckpointError(
            f"{path} is not a VITS voice as Piper exports them: it has no {error.args[0]}. "
            "Use the voice's original .onnx file, not a quantised or optimised copy."
        ) from error
    with torch.device("meta"):
        expected = Synthesizer(sizes).state_dict()
        if any(name.startswith(ADAPTER) for name in weights):
            expected |= Adapter(sizes).state_dict(prefix=ADAPTER)
    shapes = {name: tensor.shape for name, tensor in expected.items() if not name.startswith(TRAINING_ONLY)}
    wrong = [name for name, shape in shapes.items() if name not in weights or weights[name].shape != shape]
    if wrong:
        raise CheckpointError(
            f"{path} is not a VITS voice as Piper exports them. These weights are missing or have another shape: "
            f"{format_list(wrong)}. Use the voice's original .onnx file, not a quantised or optimised copy."
        )
    return sizes, {name: weights[name].float() for name in shapes}


def infer_architecture(weights: Mapping[str, Tensor]) -> Architecture:
    """The sizes that plain `weights` show. Strides and dilations leave no trace there, and are the published ones.

    Raises:
        KeyError: A weight that every VITS model has is missing.
    """

    def count(pattern: str) -> int:
        return sum(re.fullmatch(pattern, name) is not None for name in weights)

    symbols, hidden = weights["enc_p.emb.weight"].shape
    filters, _, encoder_kernel_size = weights["enc_p.encoder.ffn_layers.0.conv_1.weight"].shape
    decoder_channels, latent, _ = weights["dec.conv_pre.weight"].shape
    stages = max(count(r"dec\.ups\.\d+\.weight"), 1)
    upsample_sizes = tuple(weights[f"dec.ups.{stage}.weight"].shape[2] for stage in range(stages))
    paired = "dec.resblocks.0.convs1.0.weight" in weights
    convs = "convs1" if paired else "convs"
    blocks = max(count(rf"dec\.resblocks\.\d+\.{convs}\.0\.weight") // stages, 1)
    block_sizes = tuple(weights[f"dec.resblocks.{block}.{convs}.0.weight"].shape[2] for block in range(blocks))
    single = {3: (1, 2), 5: (2, 6), 7: (3, 12)}
    optional = {}
    if "emb_g.weight" in weights:
        optional["speakers"], optional["speaker_channels"] = weights["emb_g.weight"].shape
    if "enc_q.pre.weight" in weights:
        optional["n_fft"] = 2 * (weights["enc_q.pre.weight"].shape[1] - 1)
        optional["posterior_layers"] = count(r"enc_q\.enc\.in_layers\.\d+\.weight")
    sizes = Architecture(
        symbols=symbols,
        latent_channels=latent,
        hidden_channels=hidden,
        filter_channels=filters,
        heads=hidden // weights["enc_p.encoder.attn_layers.0.emb_rel_k"].shape[2],
        encoder_layers=count(r"enc_p\.encoder\.ffn_layers\.\d+\.conv_1\.weight"),
        encoder_kernel_size=encoder_kernel_size,
        flow_layers=max(count(r"flow\.flows\.0\.enc\.in_layers\.\d+\.weight"), 1),
        decoder_channels=decoder_channels,
        upsample_rates=tuple(size // 2 for size in upsample_sizes),
        upsample_kernel_sizes=upsample_sizes,
        resblock=1 if paired else 2,
        resblock_kernel_sizes=block_sizes,
        resblock_dilations=tuple((1, 3, 5) if paired else single.get(size, (1, 3)) for size in block_sizes),
    )
    return dataclasses.replace(sizes, **optional)  # type: ignore[arg-type]


def _load_graph(path: Path) -> tuple[Any, dict[str, Tensor]]:
    """The graph, and its stored tensors by each name that nodes know them by."""
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ImportError as error:
        raise CheckpointError(f"Reading {path} {missing_extra_message('vits')}") from error
    try:
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    except (OSError, DecodeError) as error:
        raise CheckpointError(f"{path} cannot be read as an ONNX file ({error}). Download it again.") from error
    if any(each.data_location == onnx.TensorProto.EXTERNAL for each in graph.initializer):
        raise CheckpointError(f"{path} keeps its weights in other files. Use a voice that is one .onnx file.")
    for node in graph.node:  # Our own exports have the model inside a wrapper.
        node.name = node.name.removeprefix(f"/{_WRAPPED}")
        node.input[:] = [name.removeprefix(f"{_WRAPPED}.") for name in node.input]
        node.output[:] = [name.removeprefix(f"{_WRAPPED}.") for name in node.output]
    for each in graph.initializer:
        each.name = each.name.removeprefix(f"{_WRAPPED}.")
    constants = {each.name: torch.from_numpy(onnx.numpy_helper.to_array(each).copy()) for each in graph.initializer}
    for node in graph.node:  # The exporter stores equal tensors once.
        if node.op_type == "Identity" and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]].clone()
    return graph, constants


def _name_weights(graph: Any, constants: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, dict[str, int]]]:
    """The tensors by their PyTorch names, and the stride and dilation of each convolution by its module's name.

    The exporter folds weight normalisation and negation into nameless constants, and renames the phoneme embedding
    of a single speaker to `sid`. Those are recognised by the nodes that use them.
    """
    weights, attributes = dict(constants), {}
    for node in graph.node:
        stored = [name for name in node.input if name in constants]
        if not stored:
            continue
        if node.op_type in _CONVOLUTIONS:
            module = _module_name(node)
            weights.update(
                zip((f"{module}.weight", f"{module}.bias"), map(constants.__getitem__, stored), strict=False)
            )
            attributes[module] = {each.name: each.ints[0] for each in node.attribute if each.ints}
        elif node.op_type == "Gather" and node.input[1] == "input":
            weights["enc_p.emb.weight"] = constants[stored[0]]
        elif node.op_type == "Exp" and constants[stored[0]].shape == (2, 1):
            weights["dp.flows.0.logs"] = -constants[stored[0]]
    return weights, attributes


def _module_name(node: Any) -> str:
    """From the node's scope, as in `/flow/flows.0/pre/Conv`. Older exporters name no scopes, but keep biases' names."""
    if node.name.startswith("/"):
        return ".".join(node.name.split("/")[1:-1])
    return str(node.input[-1].rpartition(".")[0])


def _decoder_geometry(sizes: Architecture, attributes: dict[str, dict[str, int]]) -> dict[str, Any]:
    convs = "convs1" if sizes.resblock == 1 else "convs"
    rates = [attributes[f"dec.ups.{stage}"].get("strides", 1) for stage in range(len(sizes.upsample_rates))]
    dilations = []
    for block in range(len(sizes.resblock_kernel_sizes)):
        prefix = f"dec.resblocks.{block}.{convs}."
        dilations.append(
            tuple(each.get("dilations", 1) for name, each in attributes.items() if name.startswith(prefix))
        )
    return {"upsample_rates": tuple(rates), "resblock_dilations": tuple(dilations)}
