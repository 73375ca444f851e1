"""The base of every recipe's config: the keys that all recipes have, and how presets fill in the rest."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import pydantic
from pydantic import Field

from dalsegno.config.values import merge
from dalsegno.errors import ConfigError, suggest
from dalsegno.run.save_interval import SaveInterval

_Count = Annotated[int, Field(ge=1)]
_Seconds = Annotated[float, Field(gt=0)]

# These change neither what is learnt nor from what, so they may differ between launches.
MUTABLE_KEYS = (
    "steps",
    "workers",
    "device",
    "precision",
    "deterministic",
    "save_every",
    "validate_every",
    "keep",
    "media_budget",
    "wandb",
)
PATH_KEYS = ("data", "val_data", "init")


class ConfigSection(pydantic.BaseModel):
    """A read-only pydantic model that refuses unknown keys, NaN and infinity. Use it for a config's nested parts."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class KeepConfig(ConfigSection):
    """Which checkpoints stay: the arguments of `Keep`."""

    last: _Count | None = 5
    every: _Count | None = None


class WandBConfig(ConfigSection):
    """Where a run is mirrored on Weights & Biases. What is not set is left to W&B's own settings."""

    project: str | None = None
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    tags: list[str] | None = None
    mode: Literal["online", "offline"] | None = None


class RecipeConfig(ConfigSection):
    """The base class of a recipe's config. A subclass adds the recipe's own fields, and declares its presets.

    Attributes:
        presets: Each preset's name with its values, which the user's values go over. The default preset is `small`,
            or without one the first.
        key_aliases: Further dotted names that users may type, each with the key that it stands for.

    A run keeps the `preset_version` that it began with. To change a preset, raise that field's default and limit, and
    let `preset_values` return the earlier values when it is `given` an earlier version.
    """

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"default": {}}
    key_aliases: ClassVar[Mapping[str, str]] = {}

    recipe: str
    preset: str
    preset_version: Annotated[int, Field(ge=1, le=1)] = 1
    data: str | None = None
    val_data: str | None = None
    init: str | None = None
    init_skip: list[str] = []
    columns: str | None = None
    min_seconds: _Seconds | None = None
    max_seconds: _Seconds | None = None
    seed: Annotated[int, Field(ge=0)] = 0
    steps: _Count
    batch_size: _Count
    accumulate: _Count = 1
    workers: Annotated[int, Field(ge=0, le=256)] = 0
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    deterministic: bool = False
    save_every: int | str = "10min"
    validate_every: _Count = 1000
    keep: KeepConfig = KeepConfig()
    media_budget: int | str = "1GiB"
    wandb: WandBConfig | None = None

    @classmethod
    def preset_values(cls, preset: str, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """The values that go under those `given` by the user. Override it if they depend on the user's choices."""
        return cls.presets[preset]

    @pydantic.model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        """pydantic runs a subclass's `before` validators first, so they can expand shorthands for this one."""
        preset = str(given.get("preset", "small" if "small" in cls.presets else next(iter(cls.presets))))
        if preset not in cls.presets:
            raise ValueError(f"There is no preset named '{preset}'. {suggest(preset, cls.presets)}")
        return merge(cls.preset_values(preset, given), given) | {"preset": preset}

    @pydantic.field_validator("wandb", mode="before")
    @classmethod
    def _expand_wandb(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return {} if value else None
        return value

    @pydantic.field_validator("save_every", mode="before")
    @classmethod
    def _check_interval(cls, value: Any) -> Any:
        try:
            SaveInterval(value)
        except ConfigError as error:
            raise ValueError(str(error).removeprefix("save_every").lstrip(": ")) from None
        return value
