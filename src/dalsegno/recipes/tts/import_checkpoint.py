"""Checkpoints of NVIDIA's Tacotron 2 and of Tacotron2-Mandarin, which share their layout."""

import re
import string
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dalsegno import Checkpoint
from dalsegno.errors import CheckpointError
from dalsegno.recipes import ImportedModel
from dalsegno.recipes.tts.metadata import TTSMetadata
from dalsegno.text import Symbols, arpabet
from dalsegno.text.symbols import PAD

_SIGNATURE_KEY = "decoder.attention_layer.location_layer.location_conv.conv.weight"
_PUBLISHED_SYMBOLS = (
    list("ka2 erpu3iw4sn1htjycbzogmldxqf5vPIY"),
    [PAD, *f"-!'(),.:;? {string.ascii_uppercase}{string.ascii_lowercase}", *(f"@{each}" for each in arpabet.PHONES)],
)
_VOCABULARIES = ("vacab.json", "vocab.json", "data/vacab.json", "data/vocab.json")
# Each is applied in turn.
_KEY_RENAMES = {
    r"\.(linear_layer|conv)\.": ".",
    r"convolutions\.(\d+)\.0\.": r"layers.\1.",
    r"convolutions\.(\d+)\.1\.": r"norms.\1.",
    r"^encoder\.lstm\.": "encoder_rnn.",
    r"prenet\.layers\.": "prenet.",
    r"attention_rnn\.": "attention.rnn.",
    r"attention_layer\.(query)_layer\.": r"attention.\1.",
    r"attention_layer\.memory_layer\.": "attention.key.",
    r"attention_layer\.v\.": "attention.score.",
    r"attention_layer\.location_layer\.location_conv\.": "attention.location_filters.",
    r"attention_layer\.location_layer\.location_dense\.": "attention.location.",
    r"decoder_rnn\.(\w+)": r"rnn.\1_l0",
    r"linear_projection\.": "frames.",
    r"gate_layer\.": "gate.",
}


def import_checkpoint(checkpoint: Checkpoint) -> ImportedModel | None:
    """Sizes come from the tensors' shapes. The mel definition is not stored, and is taken to be the published one."""
    states = (checkpoint[name] for name in ("state_dict", "model") if name in checkpoint)
    state = next((each for each in states if isinstance(each, Mapping) and _SIGNATURE_KEY in each), None)
    if state is None:
        return None
    weights: dict[str, Tensor] = {}
    for name, tensor in state.items():
        for old, new in _KEY_RENAMES.items():
            name = re.sub(old, new, name)
        weights[name] = tensor
    try:
        sizes, n_mels, table = (
            _infer_sizes(weights),
            weights["postnet.layers.0.weight"].shape[1],
            weights["embedding.weight"],
        )
    except (KeyError, IndexError, ValueError) as error:
        raise CheckpointError(
            f"{checkpoint.path} is a variant of Tacotron 2 with other layers ({error}). Load it with warm_start."
        ) from error
    names = _find_symbols(checkpoint.path, len(table))
    if names[0] != PAD:
        names, weights["embedding.weight"] = [PAD, *names], torch.cat([torch.zeros_like(table[:1]), table])
    for name in [name for name in weights if name.endswith(".running_mean")]:  # Files of torch 0.4 have no count.
        weights.setdefault(name.replace("running_mean", "num_batches_tracked"), torch.tensor(0))
    weights |= {
        "speakers.weight": torch.zeros(1, sizes["encoder"]),
        "mel_mean": torch.zeros(n_mels, 1),
        "mel_scale": torch.ones(()),
    }
    language = "zh" if set("1234") <= set(names) else "en"
    metadata = TTSMetadata(language=language, symbols=names, heard=names[1:], closes="." in names)
    return ImportedModel(
        {"preset": "base", "mel": {"name": "tacotron2", "n_mels": n_mels}, "model": sizes}, weights, metadata.to_dict()
    )


def _infer_sizes(weights: Mapping[str, Tensor]) -> dict[str, Any]:
    def count_layers(stack: str) -> int:
        return sum(re.fullmatch(rf"{stack}\.layers\.\d+\.weight", name) is not None for name in weights)

    encoder, embedding, kernel_size = weights["encoder.layers.0.weight"].shape
    filters, _, location_kernel_size = weights["decoder.attention.location_filters.weight"].shape
    attention, attention_rnn = weights["decoder.attention.query.weight"].shape
    postnet, n_mels, _ = weights["postnet.layers.0.weight"].shape
    return {
        "embedding": embedding,
        "encoder": encoder,
        "encoder_layers": count_layers("encoder"),
        "kernel_size": kernel_size,
        "prenet": len(weights["decoder.prenet.0.weight"]),
        "attention_rnn": attention_rnn,
        "attention": attention,
        "location_filters": filters,
        "location_kernel_size": location_kernel_size,
        "decoder_rnn": weights["decoder.rnn.weight_hh_l0"].shape[1],
        "postnet": postnet,
        "postnet_layers": count_layers("postnet"),
        "frames_per_step": len(weights["decoder.frames.weight"]) // n_mels,
    }


def _find_symbols(path: Path, rows: int) -> list[str]:
    """The name of each row: from a vocabulary beside the file, or else from the published table of that size."""
    if found := next((path.parent / name for name in _VOCABULARIES if (path.parent / name).is_file()), None):
        if len(names := [name for name in Symbols.read(found).names if name != PAD]) == rows:
            return names
        if rows != len(_PUBLISHED_SYMBOLS[1]):
            raise CheckpointError(
                f"{found} has {len(names)} symbols, and {path.name} has {rows}. Put that model's own vocabulary there."
            )
    for names in _PUBLISHED_SYMBOLS:
        if len(names) == rows:
            return list(names)
    raise CheckpointError(
        f"{path} has {rows} symbols, and neither published table has that many. Name them in vocab.json beside it, "
        'as {"VOCAB": {"k": 0, "a": 1, ...}}.'
    )
