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
    """Which checkpoints stay: the arguments of `Keep`.

    Attributes:
        last: How many of the newest checkpoints to keep, besides the best. `null` keeps all.
        every: Also save every step that is a multiple of this, and keep it for good.
    """

    last: _Count | None = 5
    every: _Count | None = None


class WandBConfig(ConfigSection):
    """Where a run is logged on Weights & Biases. What is not set is left to W&B's own settings.

    Attributes:
        project: The W&B project to log to.
        entity: The user or team that owns the project.
        name: The run's name on W&B. The default is its folder's name.
        group: The group of runs that it belongs to.
        tags: The run's tags.
        mode: `offline` only writes files, for `wandb sync` to send later.
    """

    project: str | None = None
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    tags: list[str] | None = None
    mode: Literal["online", "offline"] | None = None


class RecipeConfig(ConfigSection):
    """The base class of a recipe's config. A subclass adds the recipe's own fields, and declares its presets.

    A run keeps the `preset_version` that it began with. To change a preset, raise that field's default and limit, and
    let `preset_values` return the earlier values when it is `given` an earlier version.

    Attributes:
        presets: A class attribute with each preset's name and values. The user's values replace those. The default
            preset is `small`, or without one the first.
        key_aliases: A class attribute with further dotted names that users may type, each with the key that it stands
            for.
        recipe: The recipe's name.
        preset: The name of the set of values that the config starts from. `--preset` sets it.
        preset_version: The edition of the presets. A run keeps the one that it began with.
        data: The training data, as a folder or a list file. `--data` sets it.
        val_data: The data to validate on. Without it, part of `data` is held out. `--val-data` sets it.
        init: The model to take the first weights from. `--init` sets it.
        init_skip: Modules, prefixes or patterns of weights that are not taken from `init`, and start anew.
        columns: The columns of the data's list file, if they cannot be detected. `--columns` sets it.
        min_seconds: Clips that are shorter than this are dropped.
        max_seconds: Clips that are longer than this are dropped.
        seed: The number from which all random draws are derived.
        steps: The step at which training ends. Raise it to train a finished run further.
        batch_size: The number of items in a batch, on each process.
        accumulate: The number of batches whose gradients make one update. A step is one update.
        workers: The number of processes that load data. With 0, the training process loads it.
        device: `cpu`, `cuda`, `cuda:N`, `mps`, or `auto` for CUDA, else MPS, else the CPU.
        precision: The number format of the forward pass. `auto` is mixed precision on CUDA, and float32 elsewhere.
        deterministic: Whether to use PyTorch's deterministic algorithms, which exact resume needs on CUDA.
        save_every: How often to save a checkpoint, as a number of steps or a time such as `10min`.
        validate_every: The number of steps between validations.
        keep: Which checkpoints to keep.
        media_budget: The disk space for logged audio and images, in bytes or as in `500MB`.
        wandb: `true` logs the run to Weights & Biases as well. So does setting any key below it.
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
        """Return a preset's values. Override this method if they depend on the user's choices.

        Args:
            preset: The preset's name.
            given: The values that the user has set, which will replace those returned.
        """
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
