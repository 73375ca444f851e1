"""The vits recipe's config."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import Field

from dalsegno.recipes import RecipeConfig
from dalsegno.recipes.common.fields import Positive
from dalsegno.recipes.common.optim import OPTIM_ALIASES
from dalsegno.recipes.vits.adapt_config import AdaptConfig
from dalsegno.recipes.vits.architecture import Architecture
from dalsegno.recipes.vits.full_config import FullConfig
from dalsegno.recipes.vits.phonemes import PhonemeConfig
from dalsegno.recipes.vits.presets import PRESETS


class VitsConfig(RecipeConfig):
    """The config of a VITS voice.

    Attributes:
        method: `adapt` fine-tunes a published voice cheaply enough for a laptop. `full` is the paper's training.
        sample_rate: The voice's sample rate in Hz. With `--init`, it is that of the base voice.
        phonemes: How text becomes phonemes. With `--init`, the defaults are those of the base voice.
        sentences: Up to 20 sentences to speak at each validation.
        trim_db: The ends of a clip are cut off where they are this many decibels below its loudest part.
        model: The sizes of the network. With `--init`, they are those of the base voice.
        adapt: The settings of `method=adapt`.
        full: The settings of `method=full`.
    """

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = PRESETS
    key_aliases: ClassVar[Mapping[str, str]] = {f"full.{alias}": f"full.{key}" for alias, key in OPTIM_ALIASES.items()}

    method: Literal["adapt", "full"]
    sample_rate: Annotated[int, Field(ge=8000, le=96000)] = 22050
    phonemes: PhonemeConfig = PhonemeConfig()
    sentences: list[str] = Field(default=[], max_length=20)
    trim_db: Positive | None = 60
    model: Architecture
    adapt: AdaptConfig = AdaptConfig()
    full: FullConfig = FullConfig()

    @pydantic.model_validator(mode="after")
    def _refuse_unused_section(self) -> Self:
        if self.method != "full" and self.full != FullConfig():
            raise ValueError(f"the keys under 'full' have no effect with method={self.method}. Use --preset base")
        if self.method != "adapt" and self.adapt != AdaptConfig():
            raise ValueError(f"the keys under 'adapt' have no effect with method={self.method}. Use --preset small")
        if self.method == "adapt" and self.precision not in ("auto", "float32"):
            raise ValueError("method=adapt computes in float32 on every device. Remove 'precision'")
        return self
