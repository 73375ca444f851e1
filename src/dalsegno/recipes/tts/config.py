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
    """The settings of the text front end.

    Attributes:
        language: Mandarin, English, or IPA phonemes taken as written. `auto` tells Mandarin from English.
        sandhi: Whether Mandarin tones change with their neighbours, as they do in speech.
        lexicon: Your own pronunciations, as a file or a mapping from words.
        symbols: Characters to add to the standard symbols.
    """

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
    """The sizes of Tacotron 2.

    Attributes:
        embedding: The width of the symbols' embedding.
        encoder: The encoder's width.
        encoder_layers: The number of convolutions in the encoder.
        kernel_size: The kernel size of the encoder's and the postnet's convolutions.
        prenet: The width of the prenet, through which the decoder sees the previous frame.
        attention_rnn: The width of the LSTM that drives the attention.
        attention: The width of the attention's hidden layer.
        location_filters: The number of filters through which the attention sees its earlier weights.
        location_kernel_size: The kernel size of those filters.
        decoder_rnn: The width of the decoder's LSTM.
        postnet: The width of the postnet, which refines the decoder's spectrogram.
        postnet_layers: The number of convolutions in the postnet.
        frames_per_step: The number of frames that the decoder makes at a time. More train faster.
        dropout: The dropout rate of the convolutions.
    """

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

    Attributes:
        lr: The first learning rate.
        min_lr: The learning rate never decays below this.
        decay_after: The step after which the learning rate decays.
        decay: From then on, each step multiplies the learning rate by `exp(-decay)`.
        plateau_patience: After this many validations without a new lowest `val/loss`, the learning rate is cut.
        plateau_factor: What such a cut multiplies the learning rate by.
        weight_decay: Adam's weight decay.
        max_norm: Gradients with a larger norm are scaled down to this one.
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
    """The weight of each loss.

    Attributes:
        mel: The weight of the final spectrogram's error.
        draft: The weight of the spectrogram's error before the postnet.
        gate: The weight of the loss on predicting where speech ends.
        attention: The weight of the guided attention loss, which favours a diagonal alignment.
    """

    mel: Positive = 1
    draft: Weight = 1
    gate: Positive = 1
    attention: Weight = 1


class TTSConfig(RecipeConfig):
    """The tts recipe's config.

    Attributes:
        mel: The settings of the spectrograms that the model makes. `mel=hifigan`, `tacotron2` or `vocos` sets them all.
        text: How text becomes the model's symbols.
        sentences: Up to 20 sentences to speak at each validation, as a list or a file with one on each line.
        trim_db: The ends of a clip are cut off where they are this many decibels below its loudest part.
        gate_threshold: The decoder stops when its probability that speech has ended passes this.
        best_metric: What chooses the best checkpoint, the lowest `val/loss` or the highest `val/quality`.
        stop_patience: Training ends early after this many validations without a new lowest `val/loss`.
        ema_decay: The decay of the weights' moving average, which validation and `generate` use.
        model: The sizes of the Tacotron 2 network.
        optim: The Adam optimizer and its learning-rate schedule.
        loss: The weight of each loss.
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
