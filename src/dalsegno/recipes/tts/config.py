"""The text-to-speech config."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import Field

from dalsegno import files
from dalsegno.audio import Mel
from dalsegno.errors import ConfigError
from dalsegno.recipes import ConfigSection, RecipeConfig
from dalsegno.recipes.common.fields import Count, Fraction, Positive, Weight, expand_mel_config
from dalsegno.recipes.tts.presets import PRESETS
from dalsegno.text import frontend, lexicon

_MAX_LEXICON_ENTRIES = 10_000


class TextConfig(ConfigSection):
    """The settings of the text front end. `symbols` are characters to have beside the standard ones."""

    language: Literal["auto", "zh", "en", "ipa"] = "auto"
    sandhi: bool = True
    lexicon: dict[str, str] = Field(default={})
    symbols: str = ""

    @pydantic.field_validator("language", mode="before")
    @classmethod
    def _validate_language(cls, given: Any) -> Any:
        if isinstance(given, str) and given != "auto":
            frontend.validate_language(given)
        return given

    @pydantic.field_validator("lexicon", mode="before")
    @classmethod
    def _read_lexicon(cls, given: Any) -> Any:
        """A file's entries become part of the config, so that the model does not depend on the file."""
        if given is None:
            return {}
        entries = lexicon.read(Path(given).expanduser()) if isinstance(given, str) else given
        if isinstance(entries, dict) and len(entries) > _MAX_LEXICON_ENTRIES:
            raise ConfigError(
                f"text.lexicon has {len(entries):,} entries, and a model carries {_MAX_LEXICON_ENTRIES:,} at most. "
                "Keep the words that are read wrongly without it."
            )
        return entries

    @pydantic.field_validator("lexicon")
    @classmethod
    def _validate_lexicon(cls, entries: dict[str, str]) -> dict[str, str]:
        """A faulty entry would otherwise drop every clip that has its word."""
        return dict(lexicon.validate_entries(entries))


class TacotronConfig(ConfigSection):
    """The sizes of Tacotron 2: channels, unless named otherwise. `dropout` is that of the convolutions."""

    embedding: Count
    encoder: Annotated[int, Field(ge=2, multiple_of=2)]
    encoder_layers: Count
    kernel_size: Count
    prenet: Count
    attention_rnn: Count
    attention: Count
    location_filters: Count
    location_kernel_size: Count
    decoder_rnn: Count
    postnet: Count
    postnet_layers: Count
    frames_per_step: Count
    dropout: Fraction

    @pydantic.model_validator(mode="after")
    def _require_odd_kernels(self) -> Self:
        if self.kernel_size % 2 == 0 or self.location_kernel_size % 2 == 0:
            raise ValueError("kernel_size and location_kernel_size must be odd")
        return self


class TTSOptimConfig(ConfigSection):
    """The settings of Adam and of its learning rate.

    After `decay_after` steps the rate falls by the factor e in `1 / decay` steps, down to `min_lr`.
    It is also multiplied by `plateau_factor` whenever `plateau_patience` validations bring no new lowest `val/loss`.
    """

    lr: Positive
    min_lr: Positive = 1e-5
    decay_after: Annotated[int, Field(ge=0)]
    decay: Weight
    plateau_patience: Count
    plateau_factor: Annotated[float, Field(gt=0, le=1)] = 0.5
    weight_decay: Weight = 1e-6
    max_norm: Positive = 1


class TTSLossConfig(ConfigSection):
    """The weight of each loss. `draft` is the mel before the postnet, and `attention` the guided attention loss."""

    mel: Positive = 1
    draft: Weight = 1
    gate: Positive = 1
    attention: Weight = 1


class TTSConfig(RecipeConfig):
    """The tts recipe's config.

    `sentences` are spoken at each validation. `best_metric` chooses the best checkpoint: by `val/loss` or by
    `val/quality`. With either, training ends after `stop_patience` validations with no new lowest `val/loss`.
    """

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = PRESETS
    key_aliases: ClassVar[Mapping[str, str]] = {"loss.mel_before_postnet": "loss.draft"}

    mel: Mel
    text: TextConfig = TextConfig()
    sentences: list[str] = Field(default=[], max_length=20)
    trim_db: Positive | None = 60
    gate_threshold: Annotated[float, Field(gt=0, lt=1)] = 0.5
    best_metric: Literal["loss", "quality"] = "loss"
    stop_patience: Count | None
    ema_decay: Fraction
    model: TacotronConfig
    optim: TTSOptimConfig
    loss: TTSLossConfig = TTSLossConfig()

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_names(cls, given: dict[str, Any]) -> dict[str, Any]:
        """`mel` may be given as a name."""
        return given | {"mel": expand_mel_config(given.get("mel", {}), "hifigan")}

    @pydantic.field_validator("sentences", mode="before")
    @classmethod
    def _expand_sentences(cls, given: Any) -> Any:
        """One sentence will do, and so will a file with one on each line."""
        if isinstance(given, str) and (given.lower().endswith(".txt") or os.path.isfile(given)):
            lines = files.read_text(Path(given).expanduser(), max_bytes=2**16, error=ConfigError).split("\n")
            return [line.strip() for line in lines if line.strip()]
        if isinstance(given, str | int):
            given = [given]
        if not isinstance(given, list):
            return given
        return [str(each) if type(each) is int else each for each in given]
