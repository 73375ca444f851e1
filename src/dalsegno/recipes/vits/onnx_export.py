"""Writing a voice as the files that Piper and sherpa-onnx run."""

import io
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dalsegno.errors import Error, missing_extra_message
from dalsegno.recipes.vits import piper_config
from dalsegno.recipes.vits.config import VitsConfig
from dalsegno.recipes.vits.load_weights import build_synthesizer
from dalsegno.recipes.vits.metadata import licence_notice, require_known_version
from dalsegno.recipes.vits.networks.synthesizer import Scales, Synthesizer
from dalsegno.recipes.vits.phonemes import BLANK, END, START, Phonemizer

_OPSET = 15  # As Piper's own voices have, so that the ONNX Runtime in any of its apps can open the file.
_TRIAL = "ðə kwˈɪk bɹˈaʊn fˈɑːks, ænd ɐ lˈeɪzi dˈɑːɡ."
_TOLERANCE = 0.02  # Rounding gives under 0.001. A wrong graph gives an error as large as the wave.


class _PiperInterface(nn.Module):
    """A synthesizer behind the inputs and the output that Piper's voices have."""

    def __init__(self, synthesizer: Synthesizer) -> None:
        super().__init__()
        self.synthesizer = synthesizer

    def forward(self, ids: Tensor, lengths: Tensor, scales: Tensor, speakers: Tensor | None = None) -> Tensor:
        waves: Tensor = self.synthesizer(ids, lengths, Scales(scales[0], scales[1], scales[2]), speakers)
        return waves[:, None, None]


@torch.no_grad()
def export_onnx(
    config: VitsConfig,
    weights: Mapping[str, Any],
    metadata: Mapping[str, Any],
    path: Path,
    *,
    likeness: float | None = None,
) -> str:
    """Write the graph, Piper's .onnx.json and sherpa-onnx's tokens, and check the graph against PyTorch.

    Args:
        likeness: From 0, the base voice, to 1, the fine-tuned one. As for generate.
    """
    try:
        import onnx
        import onnxruntime
    except ImportError as error:
        raise Error(f"Exporting to ONNX {missing_extra_message('vits')}") from error
    require_known_version(metadata)
    synthesizer = build_synthesizer(config, weights, likeness)
    module, speakers = _PiperInterface(synthesizer).eval(), synthesizer.sizes.speakers
    ids = Phonemizer(config.phonemes, metadata).to_ids(_TRIAL)

    model = onnx.load_from_string(_trace(module, _build_inputs(ids[: len(ids) // 2], speakers)))
    onnx.helper.set_model_props(model, _sherpa_properties(config, speakers))
    data = model.SerializeToString()
    inputs = _build_inputs(ids, speakers)
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    (wave,) = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    difference = _compare_waves(torch.from_numpy(wave), module(*inputs.values()))

    path.write_bytes(data)
    values = piper_config.build_piper_config(config, metadata, synthesizer.sizes, path.stem)
    path.with_name(f"{path.name}.json").write_text(json.dumps(values, indent=2), encoding="ascii")
    notes = [
        f"With the noise off, ONNX Runtime differs from PyTorch by at most {difference:.1e} on a trial sentence.",
        f"Piper needs {path.name} and {path.name}.json, side by side.",
        _write_sherpa_tokens(path, metadata),
        licence_notice(metadata),
    ]
    if config.phonemes.lexicon:
        notes.append("Neither applies your lexicon: an app must replace those words first, as docs/vits.md describes.")
    return "\n".join(filter(None, notes))


def _build_inputs(ids: list[int], speakers: int) -> dict[str, Tensor]:
    """The graph's inputs by name, with the noise off."""
    inputs = {
        "input": torch.tensor([ids]),
        "input_lengths": torch.tensor([len(ids)]),
        "scales": torch.tensor([0.0, 1.0, 0.0]),
    }
    return inputs | {"sid": torch.tensor([speakers - 1])} if speakers > 1 else inputs


def _trace(module: nn.Module, inputs: Mapping[str, Tensor]) -> bytes:
    """The TorchScript exporter is the one that writes so old an opset, and that names each node after its module."""
    axes = {name: {0: "batch_size"} for name in inputs if name != "scales"}
    axes |= {"input": {0: "batch_size", 1: "phonemes"}, "output": {0: "batch_size", 3: "time"}}
    file: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            file,
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes=axes,
            opset_version=_OPSET,
            do_constant_folding=False,  # So the weights keep their names. ONNX Runtime folds as it loads.
            dynamo=False,
        )
    return bytes(file.getvalue())


def _compare_waves(exported: Tensor, expected: Tensor) -> float:
    """Their largest difference, if that is no more than rounding explains."""
    if not expected.isfinite().all():
        raise Error("The voice's output is not finite, so nothing was written. Choose an earlier checkpoint with --at.")
    difference = (exported - expected).abs().max().item() if exported.shape == expected.shape else float("inf")
    if not difference <= _TOLERANCE:
        raise Error(
            f"In ONNX Runtime the voice differs from PyTorch by {difference:.1e}, with {exported.numel():,} samples "
            f"against {expected.numel():,}, so nothing was written. Upgrade torch and onnxruntime, and export again."
        )
    return difference


def _sherpa_properties(config: VitsConfig, speakers: int) -> dict[str, str]:
    """What sherpa-onnx reads from the model's file. The comment selects Piper's inputs."""
    return {
        "model_type": "vits",
        "comment": "piper",
        "language": config.phonemes.language,
        "voice": config.phonemes.language,
        "has_espeak": str(int(config.phonemes.type == "espeak")),
        "n_speakers": str(speakers),
        "sample_rate": str(config.sample_rate),
    }


def _write_sherpa_tokens(model: Path, metadata: Mapping[str, Any]) -> str:
    """Write a line with each phoneme and its id beside `model`, and say how to use it."""
    id_map = metadata["phoneme_id_map"]
    if metadata["vowel_clusters"] or any(len(id_map[key]) != 1 for key in (BLANK, START, END)):
        return "sherpa-onnx cannot make this voice's phoneme ids, so there is no tokens file for it."
    lines = [
        f"{phoneme} {ids[0]}\n"
        for phoneme, ids in id_map.items()
        if len(phoneme) == len(ids) == 1 and (phoneme == " " or not phoneme.isspace())
    ]
    tokens = model.with_suffix(".tokens.txt")
    tokens.write_bytes("".join(lines).encode())
    scales = metadata["scales"]
    return (
        f"sherpa-onnx needs {model.name} and {tokens.name}, with noise_scale={scales['noise']:.3g}, "
        f"length_scale={scales['length']:.3g} and noise_scale_w={scales['duration_noise']:.3g}."
    )
