"""Opening a Piper voice, by its name or as its .onnx file."""

import dataclasses
import os
import re
from pathlib import Path

from dalsegno import Checkpoint
from dalsegno.errors import CheckpointError
from dalsegno.recipes import ImportedModel
from dalsegno.recipes.vits import hub
from dalsegno.recipes.vits.onnx_weights import read_onnx
from dalsegno.recipes.vits.piper_config import read_piper_config

_METADATA = "piper_voice"


def open_source(text: str) -> Checkpoint | None:
    """The voice that `text` names, with its weights under `generator`. A file or folder wins over a published name."""
    if text.lower().endswith((".onnx", ".onnx.json")):
        model = Path(re.sub(r"(?i)\.json$", "", text))
        if not model.is_file():
            raise CheckpointError(f"{model} does not exist. Check the path, or give a published voice's name alone.")
        licence = hub.model_card_address(model.stem) or f"the MODEL_CARD or the terms that came with {model.name}"
        return _read_voice(model, _find_config(model), model.stem, licence)
    if hub.looks_like_voice_name(text) and not os.path.exists(text):
        voice = hub.download_voice(text)
        return _read_voice(voice.model, voice.config, text, voice.model_card)
    return None


def voice_in(checkpoint: Checkpoint) -> ImportedModel | None:
    """The model in a checkpoint that `open_source` gave."""
    if _METADATA not in checkpoint:
        return None
    return ImportedModel(checkpoint[_METADATA]["config"], checkpoint["generator"], checkpoint[_METADATA]["metadata"])


def _find_config(model: Path) -> Path:
    candidates = [model.with_name(f"{model.name}.json"), model.with_suffix(".json"), model.with_name("config.json")]
    for path in candidates:
        if path.is_file():
            return path
    raise CheckpointError(
        f"{candidates[0]} is missing. A Piper voice is two files, and that one has its phoneme ids and its sample "
        f"rate. Put it beside {model.name}."
    )


def _read_voice(model: Path, config_path: Path, name: str, licence: str) -> Checkpoint:
    config = read_piper_config(config_path)
    sizes, weights = read_onnx(model)
    values = {"preset": "small", "model": dataclasses.asdict(sizes), **config.config_values()}
    voice = {"config": values, "metadata": config.metadata(sizes, name, licence)}
    return Checkpoint({"generator": weights, _METADATA: voice}, model, 0, {}, {})
