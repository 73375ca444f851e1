"""The dry run, which meets a recipe's failures in its first seconds and not in its third hour."""

import contextlib
import dataclasses
import io
from pathlib import Path

import torch

import dalsegno as ds
from dalsegno import seeding
from dalsegno.distributed import RankGroup
from dalsegno.recipes.api.config import RecipeConfig
from dalsegno.recipes.api.optimizer_step import OptimizerStep
from dalsegno.recipes.api.trainer import TrainContext
from dalsegno.recipes.engine import devices
from dalsegno.recipes.engine.train_loop import TrainLoop
from dalsegno.run import directory


def dry_run(config: RecipeConfig, context: TrainContext, out: Path, ranks: RankGroup) -> None:
    """Do all that the run will do, once, on a copy: a step of each phase, validation, media, a save and a reload.

    It happens on the run's own disk, and on a random stream of its own.
    """

    def say_nothing(text: str) -> None:
        pass

    scratch, device = out / directory.REHEARSAL, context.device
    context = dataclasses.replace(
        context,
        info=say_nothing,
        init=context.init and dataclasses.replace(context.init, _info=say_nothing, _matched=set()),
        _optimizer_step=OptimizerStep(device, devices.choose_dtype(config.precision, device)),
    )
    ranks.run_on_primary(lambda: directory.remove_rehearsal(out))
    try:
        with seeding.fork_rng("rehearsal"), contextlib.redirect_stderr(io.StringIO()):
            with ds.Run(scratch, config, seed=config.seed) as run:
                loop = TrainLoop(config, context, run, ranks)
                phase_starts = loop.trainer.phase_starts
                for batches in loop.steps(until=len(phase_starts)):
                    loop.train_step(batches, phase_starts[run.step - 1])
                loop.validate()
            with ds.Run(scratch, config, seed=config.seed) as run:
                run.track(**loop.tracked)
    except (MemoryError, RuntimeError) as error:
        if not _is_out_of_memory(error):
            raise
        raise ds.Error(
            f"{device} ran out of memory in the dry run. Lower batch_size (now {config.batch_size}) and raise "
            "accumulate to keep as many items in each update, or make the model or its segments smaller."
        ) from error
    finally:
        if ranks.primary:
            directory.remove_rehearsal(out)


def _is_out_of_memory(error: Exception) -> bool:
    """PyTorch has an error class for this only on CUDA. Elsewhere the message tells."""
    phrases = ("DefaultCPUAllocator", "out of memory", "Storage size calculation overflowed")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(each in str(error) for each in phrases)
