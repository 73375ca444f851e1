"""The text-to-speech config: its keys and its presets."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from dalsegno import files
from dalsegno.audio import Mel
from dalsegno.config.values import merge
from dalsegno.errors import ConfigError
from dalsegno.recipes import presets
from dalsegno.recipes.settings import Count, Fraction, Positive, RecipeConfig, Section, Weight, mel_fields
from dalsegno.text import lexicon

_MOST_ENTRIES = 10_000


class Text(Section):
    """How transcripts are read. `symbols` are characters to have beside the standard ones."""

    language: Literal["auto", "zh", "en"] = "auto"
    sandhi: bool = True
    lexicon: dict[str, str] = Field(default={})
    symbols: str = ""

    @pydantic.field_validator("lexicon", mode="before")
    @classmethod
    def _from_file(cls, given: Any) -> Any:
        """A file's entries become part of the config, so that the model does not depend on the file."""
        entries = lexicon.read(Path(given).expanduser()) if isinstance(given, str) else {} if given is None else given
        if isinstance(entries, dict) and len(entries) > _MOST_ENTRIES:
            raise ConfigError(
                f"text.lexicon has {len(entries):,} entries, and a model carries {_MOST_ENTRIES:,} at most. "
                "Keep the words that are read wrongly without it."
            )
        return entries

    @pydantic.field_validator("lexicon")
    @classmethod
    def _sound(cls, entries: dict[str, str]) -> dict[str, str]:
        """A faulty entry would otherwise drop every clip that has its word."""
        return dict(lexicon.checked(entries))


class Sizes(Section):
    """Channels, unless named otherwise. `dropout` is that of the encoder's and the postnet's convolutions."""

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
    def _has_centres(self) -> Self:
        if self.kernel_size % 2 == 0 or self.location_kernel_size % 2 == 0:
            raise ValueError("kernel_size and location_kernel_size must be odd")
        return self


class Optim(Section):
    """Adam. After `decay_after` steps the rate falls by the factor e in `1 / decay` steps, down to `min_lr`.

    It is also multiplied by `plateau_factor` whenever `plateau_patience` validations bring no new best.
    """

    lr: Positive
    min_lr: Positive = 1e-5
    decay_after: Annotated[int, Field(ge=0)]
    decay: Weight
    plateau_patience: Count
    plateau_factor: Annotated[float, Field(gt=0, le=1)] = 0.5
    weight_decay: Weight = 1e-6
    max_norm: Positive = 1


class Loss(Section):
    """The weight of each term. `draft` is the mel before the postnet, and `attention` the guided attention loss."""

    mel: Positive = 1
    draft: Weight = 1
    gate: Positive = 1
    attention: Weight = 1


class TTSConfig(RecipeConfig):
    """`sentences` are spoken at each validation. Training ends after `stop_patience` validations with no new best."""

    mel: Mel
    text: Text = Text()
    sentences: list[str] = Field(default=[], max_length=20)
    trim_db: Positive | None = 60
    gate_threshold: Annotated[float, Field(gt=0, lt=1)] = 0.5
    stop_patience: Count | None
    ema_decay: Fraction
    model: Sizes
    optim: Optim
    loss: Loss = Loss()

    @pydantic.model_validator(mode="before")
    @classmethod
    def _over_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Fill in what the preset and the named mel definition imply."""
        given = given | {"mel": mel_fields(given.get("mel", {}), "hifigan")}
        return merge(_PRESETS[presets.size_in(given)], given)

    @pydantic.field_validator("sentences", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        """One sentence will do, and so will a file with one on each line."""
        if isinstance(given, str) and (given.lower().endswith(".txt") or os.path.isfile(given)):
            lines = files.read_text(Path(given).expanduser(), max_bytes=2**16, error=ConfigError).split("\n")
            return [line.strip() for line in lines if line.strip()]
        given = [given] if isinstance(given, str | int) else given
        return [str(each) if type(each) is int else each for each in given] if isinstance(given, list) else given


_BASE: dict[str, Any] = {
    "steps": 200_000,
    "batch_size": 64,
    "validate_every": 1000,
    "max_seconds": 30,
    "stop_patience": 30,
    "ema_decay": 0.999,
    "model": {
        "embedding": 512,
        "encoder": 512,
        "encoder_layers": 3,
        "kernel_size": 5,
        "prenet": 256,
        "attention_rnn": 1024,
        "attention": 128,
        "location_filters": 32,
        "location_kernel_size": 31,
        "decoder_rnn": 1024,
        "postnet": 512,
        "postnet_layers": 5,
        "frames_per_step": 1,
        "dropout": 0.5,
    },
    "optim": {"lr": 1e-3, "min_lr": 1e-5, "decay_after": 45_000, "decay": 1e-4, "plateau_patience": 10},
}
_SMALL = {
    "steps": 2000,
    "batch_size": 16,
    "validate_every": 200,
    "stop_patience": 5,
    "ema_decay": 0.99,
    "model": {
        "embedding": 96,
        "encoder": 96,
        "encoder_layers": 2,
        "prenet": 64,
        "attention_rnn": 128,
        "attention": 48,
        "location_filters": 16,
        "location_kernel_size": 15,
        "decoder_rnn": 256,
        "postnet": 96,
        "postnet_layers": 3,
        "frames_per_step": 4,
        "dropout": 0.1,
    },
    "optim": {"lr": 3e-3, "min_lr": 1e-4, "decay_after": 1200, "decay": 2e-3, "plateau_patience": 2},
}
_TINY = {
    "model": dict.fromkeys(
        ("embedding", "encoder", "prenet", "attention_rnn", "attention", "decoder_rnn", "postnet"), 16
    )
    | {"encoder_layers": 1, "location_filters": 4, "postnet_layers": 2, "frames_per_step": 8},
}
_PRESETS = presets.sized(merge(_BASE, _SMALL), tiny=_TINY, base=_BASE)
