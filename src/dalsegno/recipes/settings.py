"""The config keys that every recipe has."""

import dataclasses
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field

from dalsegno.audio import Mel
from dalsegno.errors import ConfigError
from dalsegno.run.cadence import Cadence

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]

# These change neither what is learnt nor from what, so they may differ between starts.
FREE = (
    "steps",
    "workers",
    "device",
    "precision",
    "deterministic",
    "save_every",
    "validate_every",
    "keep",
    "media_budget",
)


def mel_fields(given: Any, default: str) -> Any:
    """A config's `mel`, which may be a name or have one, with every field filled in."""
    given = {"name": given} if isinstance(given, str) else given
    if not isinstance(given, dict):
        return given
    named = dataclasses.asdict(Mel.named(str(given.get("name", default))))
    return named | {key: value for key, value in given.items() if key != "name"}


class Section(pydantic.BaseModel):
    """A part of a recipe's config."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Retention(Section):
    """As in `Keep`."""

    last: Count | None = 5
    every: Count | None = None


class RecipeConfig(Section):
    """`data`, `val_data` and `init` are absolute paths; without `data`, the package's own corpus is used."""

    recipe: str
    preset: Literal["tiny", "small", "base"]
    data: str | None = None
    val_data: str | None = None
    init: str | None = None
    init_skip: list[str] = []
    columns: str | None = None
    min_seconds: Positive | None = None
    max_seconds: Positive | None = None
    seed: Annotated[int, Field(ge=0)] = 0
    steps: Count
    batch_size: Count
    workers: Annotated[int, Field(ge=0, le=256)] = 0
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    deterministic: bool = False
    save_every: int | str
    validate_every: Count
    keep: Retention = Retention()
    media_budget: int | str = "1GiB"

    @pydantic.field_validator("save_every", mode="before")
    @classmethod
    def _is_interval(cls, value: Any) -> Any:
        try:
            Cadence(value)
        except ConfigError as error:
            raise ValueError(str(error).removeprefix("save_every").lstrip(": ")) from None
        return value
