"""The dry run, which meets a recipe's failures in its first seconds and not in its third hour."""

import contextlib
import dataclasses
import gc
import io
import itertools
from pathlib import Path

import torch

import dalsegno as ds
from dalsegno import seeding
from dalsegno.distributed import RankGroup
from dalsegno.recipes.api.config import RecipeConfig
from dalsegno.recipes.api.optimizer_step import OptimizerStep
from dalsegno.recipes.api.trainer import TrainContext, Trainer
from dalsegno.recipes.engine import devices, out_of_memory
from dalsegno.recipes.engine.train_loop import TrainLoop
from dalsegno.run import directory

_MAX_BATCHES = 100_000  # A sampler may have no end.


def dry_run(config: RecipeConfig, context: TrainContext, out: Path, ranks: RankGroup) -> None:
    """Do all that the run will do, once, on a copy: each phase of training, validation, media, a save and a reload.

    It happens on the run's own disk, and on a random stream of its own.
    """
    if _fits_in_memory(config, context, out, ranks):
        return
    size, verdict = config.batch_size // 2, "Try"
    # On the CPU a further trial could get the process killed, and ranks would have to fail together.
    if context.device.type != "cpu" and ranks.size == 1:
        verdict = "This fits, so add"
        while size and not _fits_in_memory(config.model_copy(update={"batch_size": size}), context, out, ranks):
            size //= 2
    if size:
        remedy = f"{verdict}: {out_of_memory.batch_keys(config, size)}"
    else:
        remedy = f"Not even one item at a time fits. {out_of_memory.SMALLER_MODEL}"
    raise ds.Error(f"{context.device} ran out of memory in the dry run, with batch_size={config.batch_size}. {remedy}")


def _fits_in_memory(config: RecipeConfig, context: TrainContext, out: Path, ranks: RankGroup) -> bool:
    fits = True
    ranks.run_on_primary(lambda: directory.remove_rehearsal(out))
    try:
        with seeding.fork_rng("rehearsal"), contextlib.redirect_stderr(io.StringIO()):
            _train_a_copy(config, context, out / directory.REHEARSAL, ranks)
    except (MemoryError, RuntimeError) as error:
        if not out_of_memory.is_out_of_memory(error):
            raise
        fits = False
    finally:
        if ranks.primary:
            directory.remove_rehearsal(out)
    if context.device.type == "cuda":  # Reference cycles hold the copy's tensors.
        gc.collect()
        torch.cuda.empty_cache()
    return fits


def _train_a_copy(config: RecipeConfig, context: TrainContext, scratch: Path, ranks: RankGroup) -> None:
    def say_nothing(text: str) -> None:
        pass

    context = dataclasses.replace(
        context,
        info=say_nothing,
        init=context.init and dataclasses.replace(context.init, _info=say_nothing, _matched=set()),
        _optimizer_step=OptimizerStep(context.device, devices.choose_dtype(config.precision, context.device)),
    )
    with ds.Run(scratch, config, seed=config.seed) as run:
        loop = TrainLoop(config, context, run, ranks)
        # An optimizer allocates its state at the end of its first step, so memory peaks in the second.
        steps = [*loop.trainer.phase_starts, loop.trainer.phase_starts[-1] + 1]
        for batches in loop.steps(until=len(steps), batches=_largest_batches(loop.trainer, config)):
            loop.train_step(batches, steps[run.step - 1])
        loop.validate()
    with ds.Run(scratch, config, seed=config.seed) as run:
        run.track(**loop.tracked)


def _largest_batches(trainer: Trainer, config: RecipeConfig) -> list[list[int]] | None:
    """The batch with the longest clip, and that with the most padded audio. `None` if lengths do not differ."""

    def seconds(index: int) -> float:
        clip = trainer.clip(index)
        return clip.seconds if clip else 0

    if trainer.batch_sampler is not None:
        batches = [(max(map(seconds, batch)), batch) for batch in itertools.islice(trainer.batch_sampler, _MAX_BATCHES)]
        longest = max(batches, key=lambda each: (each[0], len(each[1])))
        fullest = max(batches, key=lambda each: (each[0] * len(each[1]), len(each[1])))
        return [longest[1], fullest[1]]
    if trainer.collate_fn is not None:
        count = len(trainer.dataset)  # type: ignore[arg-type]
        return [sorted(range(count), key=seconds)[-config.batch_size :]]
    return None
