"""Models in the layout of the `vocos` package, in and out: a folder with `config.yaml` and `pytorch_model.bin`.

The package imports the classes that its config names. Here they are only compared with the names that we know.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

import pydantic
import torch
from torch import Tensor

import dalsegno as ds
from dalsegno.audio import Mel, MelTransform
from dalsegno.config.values import diff_configs, to_plain
from dalsegno.errors import CheckpointError, ConfigError
from dalsegno.recipes import ConfigSection, ImportedModel
from dalsegno.recipes.common import hub
from dalsegno.recipes.common.fields import Count
from dalsegno.recipes.vocoder.config import VocoderConfig, VocosConfig

NAME = "charactr/vocos-mel-24khz"
_ENCODEC_NAME = "charactr/vocos-encodec-24khz"
_CONFIG, _WEIGHTS = "config.yaml", "pytorch_model.bin"
_ON_ENCODEC = f"is a Vocos that decodes EnCodec's tokens, and the vocoder recipe takes mels. Use one such as {NAME}."


class _Part(ConfigSection):
    """The `init_args` of one of the config's three sections, with the package's defaults."""

    section: ClassVar[str]
    class_path: ClassVar[str]


class _Features(_Part):
    section = "feature_extractor"
    class_path = "vocos.feature_extractors.MelSpectrogramFeatures"

    sample_rate: Count = 24000
    n_fft: Count = 1024
    hop_length: Count = 256
    n_mels: Count = 100
    padding: Literal["center", "same"] = "center"

    def to_mel(self) -> Mel:
        return Mel.named("vocos", win_length=self.n_fft, **self.model_dump())


class _Backbone(_Part):
    section = "backbone"
    class_path = "vocos.models.VocosBackbone"

    input_channels: Count
    dim: Count
    intermediate_dim: Count
    num_layers: Count
    layer_scale_init_value: float | None = None
    adanorm_num_embeddings: None = None


class _Head(_Part):
    section = "head"
    class_path = "vocos.heads.ISTFTHead"

    dim: Count
    n_fft: Count
    hop_length: Count
    padding: Literal["center", "same"] = "same"


P = TypeVar("P", bound=_Part)


def open_source(text: str) -> ds.Checkpoint | None:
    """The published model that `text` names, or that is in this folder."""
    if Path(text).as_posix() == _ENCODEC_NAME and not Path(text).exists():
        raise CheckpointError(f"{_ENCODEC_NAME} {_ON_ENCODEC}")
    folder = hub.model_folder(text, [NAME], [_CONFIG, _WEIGHTS])
    if folder is None or not ((folder / _CONFIG).is_file() and (folder / _WEIGHTS).is_file()):
        return None
    checkpoint = ds.load(folder / _WEIGHTS)
    return checkpoint if _is_vocos(checkpoint.get("model")) else None


def import_checkpoint(checkpoint: ds.Checkpoint) -> ImportedModel | None:
    """The generator, if this is a Vocos. One that ours would compute differently is refused."""
    weights, path = checkpoint.get("model", {}), checkpoint.path
    if not _is_vocos(weights):
        return None
    if "feature_extractor.codebook_weights" in weights:
        raise CheckpointError(f"{path} {_ON_ENCODEC}")
    features, backbone = _read_part(_Features, checkpoint), _read_part(_Backbone, checkpoint)
    head = _read_part(_Head, checkpoint)
    for key in ("n_fft", "hop_length", "padding"):
        if getattr(head, key) != getattr(features, key):
            raise CheckpointError(
                f"{path} is a Vocos whose head has {key} {getattr(head, key)}, and whose feature_extractor has "
                f"{getattr(features, key)}. The vocoder recipe needs them equal. Use the vocos package for this model."
            )
    shapes = {
        "backbone.embed.weight": (backbone.dim, features.n_mels, 7),
        f"backbone.convnext.{backbone.num_layers - 1}.pwconv1.weight": (backbone.intermediate_dim, backbone.dim),
        f"backbone.convnext.{backbone.num_layers}.pwconv1.weight": None,
        "head.out.weight": (head.n_fft + 2, head.dim),
    }
    for key, shape in shapes.items():
        if getattr(weights.get(key), "shape", None) != shape:
            raise CheckpointError(
                f"The {_CONFIG} beside {path} does not fit its {key}. Put the one that it was trained with there."
            )
    mel = features.to_mel()
    buffers = _buffers(mel)
    # The package computes with the stored filters and windows, whatever its config says. Ours differ by rounding.
    for key in sorted(buffers.keys() & weights.keys()):
        if weights[key].shape != buffers[key].shape or (weights[key] - buffers[key]).abs().max() > 5e-3:
            raise CheckpointError(
                f"{path} has another {key} than the {_CONFIG} beside it gives. Put the one that it was trained with "
                "there. If that is the one, the model has a mel of its own, and needs the code that trained it."
            )
    generator = {"channels": backbone.dim, "hidden": backbone.intermediate_dim, "layers": backbone.num_layers}
    values = {"mel": to_plain(mel), "generator": {"name": "vocos", **generator}, "segment": 64 * mel.hop_length}
    return ImportedModel(values | {"preset": "vocos"}, {key: weights[key] for key in weights if key not in buffers}, {})


def export_folder(config: VocoderConfig, weights: Mapping[str, Any], metadata: Mapping[str, Any], path: Path) -> None:
    """Write the two files that the `vocos` package loads."""
    mel, shape = config.mel, config.generator
    remedy = "Give --out a name that ends in .safetensors, .pt or .onnx."
    if not isinstance(shape, VocosConfig):
        raise ConfigError(f"A folder is for the vocos package, and this generator is {shape.name}. {remedy}")
    features = _Features(**{key: getattr(mel, key) for key in _Features.model_fields})
    if changes := diff_configs(to_plain(features.to_mel()), to_plain(mel)):
        found = ", ".join(f"mel.{each.key} {each.new} (not {each.old})" for each in changes)
        raise ConfigError(f"The vocos package cannot compute this model's mel, which has {found}. {remedy}")
    if mel.n_fft % 2 or (mel.padding == "same" and mel.hop_length % 2):
        raise ConfigError(f"The vocos package needs an even mel.n_fft, and with 'same' padding an even hop. {remedy}")
    parts = [
        features,
        _Backbone(
            input_channels=mel.n_mels, dim=shape.channels, intermediate_dim=shape.hidden, num_layers=shape.layers
        ),
        _Head(dim=shape.channels, n_fft=mel.n_fft, hop_length=mel.hop_length, padding=mel.padding),
    ]
    sections = {
        part.section: {"class_path": part.class_path, "init_args": part.model_dump(exclude_none=True)} for part in parts
    }
    ds.save_config(sections, path / _CONFIG)
    with (path / _WEIGHTS).open("wb") as file:
        torch.save(published_state_dict(mel, weights), file)


def published_state_dict(mel: Mel, weights: Mapping[str, Any]) -> dict[str, Any]:
    """A Vocos generator's weights, with the buffers that the package's `load_state_dict` wants."""
    return {**_buffers(mel), **weights}


def _buffers(mel: Mel) -> dict[str, Tensor]:
    transform = MelTransform(mel)
    return {
        "feature_extractor.mel_spec.spectrogram.window": transform.window,
        "feature_extractor.mel_spec.mel_scale.fb": transform.filters.T.contiguous(),
        "head.istft.window": transform.window.clone(),
    }


def _is_vocos(weights: Any) -> bool:
    return isinstance(weights, dict) and {"backbone.embed.bias", "head.out.bias"} <= weights.keys()


def _read_part(kind: type[P], checkpoint: ds.Checkpoint) -> P:
    config, path = to_plain(checkpoint.config), checkpoint.path
    section = config.get(kind.section)
    if not isinstance(section, dict) or "class_path" not in section:
        cause = f"its config lacks {kind.section}.class_path" if config else f"there is no {_CONFIG} beside it"
        raise CheckpointError(f"{path} is a Vocos generator, but {cause}. Put the one that came with it there.")
    remedy = "Use the code that trained it, or open its weights with dalsegno.load."
    if section["class_path"] != kind.class_path:
        raise CheckpointError(
            f"{path} is a Vocos whose {kind.section} is {section['class_path']}, and the vocoder recipe has only "
            f"{kind.class_path}. {remedy}"
        )
    try:
        return kind.model_validate(section.get("init_args", {}))
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, [kind.section, "init_args", *problem["loc"]]))
        raise CheckpointError(
            f"The {_CONFIG} beside {path} has a {key} that the vocoder recipe cannot use ({problem['msg']}). {remedy}"
        ) from None
