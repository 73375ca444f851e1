"""The .onnx.json file that belongs to a Piper voice."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field

from dalsegno import files
from dalsegno.errors import CheckpointError, format_list
from dalsegno.recipes.vits.architecture import Architecture
from dalsegno.recipes.vits.config import VitsConfig
from dalsegno.recipes.vits.metadata import build_metadata
from dalsegno.recipes.vits.phonemes import BLANK, END, START

_MAX_BYTES = 8 * 2**20
_Scale = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _AudioSection(pydantic.BaseModel):
    sample_rate: int


class _EspeakSection(pydantic.BaseModel):
    voice: str = "en-us"


class _InferenceSection(pydantic.BaseModel):
    noise_scale: _Scale = 0.667
    length_scale: _Scale = 1.0
    noise_w: _Scale = 0.8


class _BaseVoice(pydantic.BaseModel):
    name: str
    licence: str
    language: str


class _OwnSection(pydantic.BaseModel):
    """What our exports add, and Piper ignores."""

    version: Literal[1]
    base: _BaseVoice | None
    lexicon: dict[str, str]


class PiperConfig(pydantic.BaseModel):
    """The keys of a Piper voice's config that decide what it says."""

    audio: _AudioSection
    espeak: _EspeakSection = _EspeakSection()
    inference: _InferenceSection = _InferenceSection()
    phoneme_type: str = "espeak"
    phoneme_id_map: dict[str, list[Annotated[int, Field(ge=0)]]]
    speaker_id_map: dict[str, int] | None = None
    vowel_clusters: list[list[str]] | None = None
    dalsegno: _OwnSection | None = None

    def config_values(self) -> dict[str, Any]:
        """What it implies of the recipe's config."""
        lexicon = self.dalsegno.lexicon if self.dalsegno else {}
        phonemes = {"type": self.phoneme_type, "language": self.espeak.voice, "lexicon": lexicon}
        return {"sample_rate": self.audio.sample_rate, "phonemes": phonemes}

    def metadata(self, sizes: Architecture, name: str, licence: str) -> dict[str, Any]:
        """The metadata of the voice `name`. A speaker without a name is known by number."""
        if (highest := max(max(ids, default=0) for ids in self.phoneme_id_map.values())) >= sizes.symbols:
            raise CheckpointError(
                f"The config of {name} has the phoneme id {highest}, and its model has only {sizes.symbols} ids. "
                "Use the .json that came with that model."
            )
        names = {number: speaker for speaker, number in (self.speaker_id_map or {}).items()}
        scales, base = self.inference, _BaseVoice(name=name, licence=licence, language=self.espeak.voice)
        if self.dalsegno and self.dalsegno.base:
            base = self.dalsegno.base
        return build_metadata(
            self.phoneme_id_map,
            vowel_clusters=self.vowel_clusters or [],
            sample_rate=self.audio.sample_rate,
            speakers=[names.get(number, str(number) if sizes.speakers > 1 else "") for number in range(sizes.speakers)],
            scales={"noise": scales.noise_scale, "length": scales.length_scale, "duration_noise": scales.noise_w},
            base=base.model_dump(),
        )


def read_piper_config(path: Path) -> PiperConfig:
    """Read and check one."""
    remedy = "Use the .json that came with the voice."
    try:
        values = json.loads(files.read_text(path, max_bytes=_MAX_BYTES, error=CheckpointError))
        config = PiperConfig.model_validate(values)
    except pydantic.ValidationError as error:
        faults = (f"{'.'.join(map(str, each['loc'])) or 'the top level'}: {each['msg']}" for each in error.errors())
        raise CheckpointError(f"{path} is no Piper voice's config ({format_list(faults, limit=3)}). {remedy}") from None
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{path} is not JSON ({error}). {remedy}") from None
    if missing := [key for key in (BLANK, START, END) if key not in config.phoneme_id_map]:
        raise CheckpointError(f"{path} has no id for {format_list(map(repr, missing))}. {remedy}")
    # One version of Piper's trainer wrote the name of the enum's member.
    config.phoneme_type = config.phoneme_type.lower().removeprefix("phonemetype.")
    if config.phoneme_type not in ("espeak", "text"):
        raise CheckpointError(
            f"{path} has the phoneme_type '{config.phoneme_type}', and the vits recipe knows espeak and text. "
            "Choose another voice."
        )
    return config


def build_piper_config(
    config: VitsConfig, metadata: Mapping[str, Any], sizes: Architecture, name: str
) -> dict[str, Any]:
    """The contents of the .onnx.json of a voice called `name`."""
    scales, clusters = metadata["scales"], [list(cluster) for cluster in metadata["vowel_clusters"]]
    # Piper's C++ runtime refuses a phoneme of several code points, and only a cluster can ever be one.
    merged = set(map("".join, clusters))
    id_map = {key: list(ids) for key, ids in metadata["phoneme_id_map"].items() if len(key) == 1 or key in merged}
    locale = _locale_of(config.phonemes.language, metadata["base"])
    speakers = {speaker or str(number): number for number, speaker in enumerate(metadata["speakers"])}
    values = {
        "dataset": name,
        "audio": {"sample_rate": config.sample_rate, "quality": _quality_of(sizes, config.sample_rate)},
        "espeak": {"voice": config.phonemes.language},
        "language": {"code": locale, "family": locale.partition("_")[0]},
        "inference": {
            "noise_scale": scales["noise"],
            "length_scale": scales["length"],
            "noise_w": scales["duration_noise"],
        },
        "phoneme_type": config.phonemes.type,
        "phoneme_map": {},
        "phoneme_id_map": id_map,
        "num_symbols": sizes.symbols,
        "num_speakers": sizes.speakers,
        "speaker_id_map": speakers if sizes.speakers > 1 else {},
        "hop_length": sizes.hop_length,
        "dalsegno": {"version": 1, "base": metadata["base"], "lexicon": config.phonemes.lexicon},
    }
    return values | {"vowel_clusters": clusters} if clusters else values


def _locale_of(language: str, base: Mapping[str, str] | None) -> str:
    """The code by which apps list a voice, such as `en_US`."""
    if base and base["language"] == language and (match := re.match(r"[a-z]{2,3}_[A-Z]{2}(?=-)", base["name"])):
        return match[0]
    family, _, region = language.partition("-")
    family = "zh" if family == "cmn" else family
    return f"{family}_{region.upper()}" if len(region) == 2 else family


def _quality_of(sizes: Architecture, sample_rate: int) -> str:
    """The nearest of Piper's names for a size."""
    if sizes.resblock == 1:
        return "high"
    if sizes.hidden_channels < Architecture.hidden_channels:
        return "x_low"
    return "low" if sample_rate <= 16000 else "medium"
