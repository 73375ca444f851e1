"""`Recipe`: everything that a recipe declares to the engine."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dalsegno.checkpoint.loaded import Checkpoint
from dalsegno.checkpoint.retention import Best, lowest
from dalsegno.data.clips import Clip, Problem
from dalsegno.recipes.api.config import RecipeConfig
from dalsegno.recipes.api.data_kinds import AudioData, FileData, MotionData
from dalsegno.recipes.api.trainer import TrainContext, Trainer

# The tracked name under which checkpoints and exports store a recipe's metadata.
METADATA = "conventions"


class ImportedModel(NamedTuple):
    """Another project's model, translated for a recipe.

    Attributes:
        config: The config values that it implies, and the `preset` that they go over.
        weights: Under the names of the recipe's model. Wrappers and the spelling of weight norm do not matter.
        metadata: What `Recipe.fit_metadata` would have found, as far as the file tells.
    """

    config: dict[str, Any]
    weights: Mapping[str, Any]
    metadata: dict[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """The declaration of a recipe. Register it under a name, and every command works with it.

    Attributes:
        config: The class of its config, which also declares its presets.
        trainer: Builds its `Trainer` from the config and a `TrainContext`.
        model: The class of a trained model, built as `model(config, weights, metadata, device)`. It has
            `generate(source: str, out: Path)`, which returns the files that it wrote, and `evaluate(clips)`, which
            returns plain data. Their keyword-only parameters are the options of the commands of those names.
        data: The kind of data that it trains on.
        best: The logged name that is lowest at the best checkpoint, or a function from the config to a rule such as
            `dalsegno.highest(name)`.
        weights: The tracked name whose state `model` and exports get.
        architecture_keys: The config keys that shape the model. `--init` takes their values from the checkpoint.
        mutable_keys: Further config keys that may differ between launches.
        path_keys: Dotted config keys that may name a file. In a config file, such a path is relative to that file.
        usage: The arguments of `generate` after the model, to show when training ends.
        fit_metadata: Finds in the data, once, what the model cannot be used without: symbols, speakers, a scaler.
            The result is plain JSON data, and travels with every checkpoint and export.
        check_clips: Finds further problems for `check` and `train`. A clip with an error is dropped.
        open_source: Opens a model that `dalsegno.load` cannot, such as a published one by its name. It gets what the
            user typed, and returns `None` for anything that it does not know.
        import_checkpoint: Translates another project's checkpoint, or returns `None` if that is another kind of model.
        export_imported: Whether `export` writes that translation to the formats that all recipes have. Otherwise it
            writes the other project's weights as they are, and only `exporters` get the translation.
        exporters: For each further ending of `export --out`, a function `(config, weights, metadata, path)` that
            writes `path` and any files that belong beside it. It may return a sentence for the user. Its keyword-only
            parameters are options of `export`. The ending `""` stands for a folder, and `path` is then an empty one.
    """

    config: type[RecipeConfig]
    trainer: Callable[[Any, TrainContext], Trainer]
    model: type[Any]
    data: AudioData | MotionData | FileData
    best: str | Callable[[Any], Best] = "val/loss"
    weights: str = "ema"
    architecture_keys: Sequence[str] = ()
    mutable_keys: Sequence[str] = ()
    path_keys: Sequence[str] = ()
    usage: str = "INPUT --out OUTPUT.wav"
    fit_metadata: Callable[[Any, TrainContext], dict[str, Any]] | None = None
    check_clips: Callable[[Any, Sequence[Clip]], Iterable[Problem]] | None = None
    open_source: Callable[[str], Checkpoint | None] | None = None
    import_checkpoint: Callable[[Checkpoint], ImportedModel | None] | None = None
    export_imported: bool = True
    exporters: Mapping[str, Callable[..., str | None]] = dataclasses.field(default_factory=dict)


def best_rule(recipe: Recipe, config: RecipeConfig) -> Best:
    """The rule that chooses the best checkpoint of a run with this config."""
    return lowest(recipe.best) if isinstance(recipe.best, str) else recipe.best(config)
