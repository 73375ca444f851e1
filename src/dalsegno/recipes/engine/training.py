"""Training any recipe: checking its data, opening its run, the dry run, and then the loop."""

import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

import dalsegno as ds
from dalsegno import seeding, units
from dalsegno.config.values import to_plain
from dalsegno.distributed import RankGroup
from dalsegno.files import StrPath
from dalsegno.ops.devices import describe_unused_gpu
from dalsegno.recipes.api import registry
from dalsegno.recipes.api.config import MUTABLE_KEYS, RecipeConfig
from dalsegno.recipes.api.optimizer_step import OptimizerStep
from dalsegno.recipes.api.spec import METADATA, best_rule
from dalsegno.recipes.api.trainer import TrainContext
from dalsegno.recipes.engine import configure, devices, model_source, out_of_memory, torchrun
from dalsegno.recipes.engine.dry_run import dry_run
from dalsegno.recipes.engine.live_report import keep_report_current
from dalsegno.recipes.engine.train_loop import TrainLoop
from dalsegno.recipes.engine.training_data import TrainingData
from dalsegno.run import directory
from dalsegno.run.replay.messages import ReplayRequest


def train(
    recipe: str,
    out: StrPath,
    *,
    data: StrPath | None = None,
    val_data: StrPath | None = None,
    preset: str | None = None,
    config: StrPath | Mapping[str, Any] | None = None,
    overrides: Iterable[str] = (),
    init: StrPath | None = None,
    restart: bool = False,
    allow_changes: Iterable[str] = (),
    time_limit: float | str | None = None,
    sinks: Iterable[ds.Sink] = (),
    mirror: StrPath | None = None,
) -> None:
    """Train a recipe, as `dalsegno train` does.

    Args:
        recipe: The recipe's name, such as `"vocoder"`.
        out: The folder for the run's checkpoints, logs and report. If it holds a run already, that run is resumed.
        data: A folder of recordings, or a file that lists them. The default is the recipe's synthetic demo data.
        val_data: The recordings to validate on. By default, about a tenth of `data` is held out.
        preset: The name of a set of config values to start from, such as `"tiny"`, `"small"` or `"base"`.
        config: A YAML or JSON5 file, or a mapping, with values that replace the preset's.
        overrides: Values such as `"optim.lr=1e-4"`, which replace all others.
        init: A model to fine-tune, from which the first weights are taken.
        restart: Whether to move an existing run into the subfolder `earlier/` and start from the beginning.
        allow_changes: The config keys that may differ from those of the run that is resumed.
        time_limit: How long to train before saving and exiting with status 75, in seconds or as in `"8h"`.
        sinks: Other destinations for logged values, such as `WandB`.
        mirror: A URL or a second folder to copy the checkpoints and the log to, as for `Run`.
    """
    folder = Path(out).expanduser()
    options = {"preset": preset, "data": data, "val_data": val_data, "init": init}
    resolved = configure.build_config(recipe, config, overrides, resumes=None if restart else folder, **options)
    train_config(
        resolved,
        folder,
        restart=restart,
        allow_changes=allow_changes,
        time_limit=time_limit,
        sinks=sinks,
        mirror=mirror,
    )


def train_config(
    config: RecipeConfig,
    out: Path,
    *,
    restart: bool = False,
    allow_changes: Iterable[str] = (),
    time_limit: float | str | None = None,
    sinks: Iterable[ds.Sink] = (),
    mirror: StrPath | None = None,
) -> None:
    """Train a resolved config up to its `steps`. Rank 0 alone reads the data's files and validates."""
    deadline = None if time_limit is None else time.monotonic() + units.to_seconds(time_limit, "time_limit")
    if replay := ReplayRequest.from_environment():
        out = replay.redirect(out)
    recipe = registry.get_recipe(config.recipe)
    allowed = [*MUTABLE_KEYS, *recipe.mutable_keys, *configure.resolve_allowed_keys(config, allow_changes)]
    if not restart:
        allowed += configure.keys_added_since(out, config)
    all_sinks = [*sinks, *_config_sinks(config)]

    with torchrun.join_job(config.device) as (device, ranks):
        ranks.run_on_primary(lambda: directory.refuse_if_taken(out))  # Now, since reading the data may take a while.
        data = TrainingData(config, out, ranks)
        with (
            keep_report_current() as start_reporting,
            ds.Run(
                out,
                config,
                seed=config.seed,
                save_every=config.save_every,
                keep=ds.Keep(last=config.keep.last, every=config.keep.every),
                best=best_rule(recipe, config),
                deterministic=config.deterministic,
                allow_changes=allowed,
                restart=restart,
                sinks=all_sinks,
                mirror=mirror,
                media_budget=config.media_budget,
                time_limit=None if deadline is None else max(deadline - time.monotonic(), 0),
            ) as run,
            run._folder.readable_errors(),
            out_of_memory.explained(config, device),
        ):
            context = _build_context(config, run, data, device, ranks)
            if not run.resumed:
                dry_run(config, context, run._folder.path, ranks)
            loop = TrainLoop(config, context, run, ranks)
            if run.step == 0:
                loop.validate()
            if ranks.primary:
                start_reporting(run._folder)
            for batches in loop.steps(until=config.steps):
                loop.train_step(batches, run.step)
                loop.validate_if_due()
            run.info(f"Trained to step {run.step:,} in {units.format_clock(run.elapsed)}.")


def _config_sinks(config: RecipeConfig) -> Sequence[ds.Sink]:
    if config.wandb is None:
        return []
    return [ds.WandB(**config.wandb.model_dump(exclude_none=True))]


def _build_context(
    config: RecipeConfig, run: ds.Run, data: TrainingData, device: torch.device, ranks: RankGroup
) -> TrainContext:
    """Split the data, and fit the recipe's metadata or restore it."""
    clips, held_out = data.split(run)
    run.info(f"Device: {device}" + (f", and {ranks.size - 1} more processes." if ranks.size > 1 else "."))
    if config.device == "auto" and device.type == "cpu" and ranks.primary and (unused := describe_unused_gpu()):
        run.info(unused)
    metadata: dict[str, Any] = {}
    run.track(**{METADATA: metadata})
    context = TrainContext(
        clips=clips,
        held_out=held_out,
        device=device,
        metadata=metadata,
        init=None if run.resumed else model_source.open_init(config, run.info),
        cache=run._folder.path / directory.FEATURES,
        info=run.info,
        _optimizer_step=OptimizerStep(device, devices.choose_dtype(config.precision, device)),
    )
    fit_metadata = registry.get_recipe(config.recipe).fit_metadata
    if fit_metadata and not run.resumed:
        with seeding.fork_rng(config.seed, "survey"):
            metadata.update(ranks.run_on_primary(lambda: to_plain(fit_metadata(config, context))))
    return context
