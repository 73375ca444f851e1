"""The loop that trains every recipe, and the rehearsal before it."""

import contextlib
import dataclasses
import io
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import xxhash
from torch.utils.data import DataLoader

import dalsegno as ds
from dalsegno import durations, seeding
from dalsegno.config.values import to_plain
from dalsegno.data.checking import Findings, amount
from dalsegno.data.clips import Clip
from dalsegno.data.measuring import Measures
from dalsegno.errors import listing
from dalsegno.recipes import corpus, devices, opening, recipe
from dalsegno.recipes.reporting import reported
from dalsegno.recipes.settings import FREE, RecipeConfig
from dalsegno.recipes.starting import Init
from dalsegno.recipes.updates import Updates
from dalsegno.run import folder

MAX_SKIPS_IN_A_ROW = 5


def train(
    config: RecipeConfig,
    out: Path,
    *,
    restart: bool = False,
    allow_changes: Iterable[str] = (),
    time_limit: float | None = None,
) -> None:
    """Train up to `config.steps`, going on from what `out` holds. `time_limit` is in seconds, for this start."""
    deadline = None if time_limit is None else time.monotonic() + time_limit
    device, kind = devices.choose(config.device), recipe.named(config.recipe)
    folder.refuse_if_taken(out)  # Now, since reading the data may take a while.
    data, measures = Path(config.data or out / folder.CORPUS), Measures(out / folder.MEASURES)
    findings = corpus.checked(config, data, config.val_data, measures) if config.data else None
    with (
        reported(out) as reporting,
        ds.Run(
            out,
            config,
            seed=config.seed,
            save_every=config.save_every,
            keep=ds.Keep(last=config.keep.last, every=config.keep.every),
            best=ds.lowest(kind.best),
            deterministic=config.deterministic,
            allow_changes=[*FREE, *kind.free, *allow_changes],
            restart=restart,
            media_budget=config.media_budget,
        ) as run,
    ):
        findings = findings or corpus.checked(config, kind.corpus(data), config.val_data, measures)
        measures.save(out / folder.MEASURES)
        clips, held_out = _split(run, findings, data)
        run.info(f"Device: {device}.")
        conventions: dict[str, Any] = {}
        run.track(conventions=conventions)
        setup = recipe.Setup(
            clips=clips,
            held_out=held_out,
            updates=Updates(device, devices.dtype_for(config.precision, device)),
            conventions=conventions,
            cache=out / folder.FEATURES,
            tell=run.info,
        )
        if not run.resumed:
            with seeding.apart(config.seed, "survey"):
                conventions.update(to_plain(kind.survey(config, setup)))
            _rehearse(config, setup, out)
        learner = _Learner(config, setup, run)
        if run.step == 0:
            learner.validate()
        reporting.set()
        for batch in run.steps(learner.loader, until=config.steps):
            learner.step(batch, run.step)
            if run.every(config.validate_every) or run.last:
                learner.validate()
            if deadline is not None and time.monotonic() >= deadline and not run.last:
                run._leave_soon("the time limit")
        run.info(f"Trained to step {run.step:,} in {durations.clock(run.elapsed)}.")


class _Learner:
    """A recipe's trainer, joined to a run."""

    def __init__(self, config: RecipeConfig, setup: recipe.Setup, run: ds.Run) -> None:
        self._run, self._updates, self._config = run, setup.updates, config
        self.trainer = trainer = recipe.named(config.recipe).trainer(config, setup)
        if config.init and not run.resumed:
            found = opening.opened(Path(config.init), wanted=config.recipe, paired=True)
            setup.tell(f"Starting from the weights of step {found.checkpoint.step:,} in {config.init}.")
            parts = {name: getattr(found, name) for name in ("weights", "conventions", "checkpoint")}
            trainer.start_from(Init(**parts, skip=config.init_skip, tell=setup.tell))
        run.track(**trainer.tracked, updates=self._updates)
        dataset: Any = trainer.dataset
        shuffled = {"batch_size": config.batch_size, "shuffle": True, "drop_last": len(dataset) >= config.batch_size}
        batching: dict[str, Any] = shuffled if trainer.batches is None else {"batch_sampler": trainer.batches}
        self.loader = DataLoader(
            dataset,
            **batching,
            collate_fn=trainer.collate,
            num_workers=config.workers,
            persistent_workers=config.workers > 0,
            pin_memory=self._updates.device.type == "cuda",
        )

    def step(self, batch: Any, step: int) -> None:
        run, updates = self._run, self._updates
        run.log(self.trainer.step(batch, step))
        if faults := updates.end_step():
            paths = dict.fromkeys(self.trainer.clip(index).path for index in run.indices or ())
            report = f"Step {step}: {', '.join(faults)}. The batch came from {listing(paths, limit=64)}."
            run.log({"skipped_updates": updates.skipped})
            if updates.in_a_row >= MAX_SKIPS_IN_A_ROW:
                raise ds.Error(
                    f"{report}\nThat makes {updates.in_a_row} such steps in a row, so training has stopped. Check "
                    "those clips, or resume with precision=float32 or a lower optim.lr (--allow-change optim.lr)."
                )
            run.info(f"{report} The update was skipped.")

    def validate(self) -> None:
        run, figures = self._run, {}
        with run.evaluating():
            values = self.trainer.validate(run.step)
            run.log({"val": values})
            figures = {name: float(value) for name, value in values.items() if hasattr(value, "__float__")}
        if run.step and run.every(self._config.validate_every) and (why := self.trainer.validated(figures, run.step)):
            run.info(f"Stopping early at step {run.step:,}: {why}.")
            run.stop()


def _rehearse(config: RecipeConfig, setup: recipe.Setup, out: Path) -> None:
    """Do all that the run will do, once, on a copy: a step of each phase, validation, media, save and reload.

    It happens on the run's own disk, and on a random stream of its own.
    """
    stage, device = out / folder.REHEARSAL, setup.updates.device
    setup = dataclasses.replace(setup, updates=Updates(device, setup.updates.dtype), tell=lambda text: None)
    folder.remove_rehearsal(out)
    try:
        with seeding.apart("rehearsal"), contextlib.redirect_stderr(io.StringIO()):
            with ds.Run(stage, config, seed=config.seed) as run:
                learner = _Learner(config, setup, run)
                for batch in run.steps(learner.loader, until=len(learner.trainer.phases)):
                    learner.step(batch, learner.trainer.phases[run.step - 1])
                learner.validate()
            with ds.Run(stage, config, seed=config.seed) as run:
                run.track(**learner.trainer.tracked, updates=setup.updates)
    except torch.OutOfMemoryError as error:
        raise ds.Error(
            f"{device} ran out of memory in the rehearsal. Lower batch_size (now {config.batch_size})."
        ) from error
    finally:
        folder.remove_rehearsal(out)


def _split(run: ds.Run, findings: Findings, data: Path) -> tuple[list[Clip], list[Clip]]:
    """Which clips are held out is part of the run, so it stays the same whatever is added to the data."""
    split: dict[str, Any] = {"held_out": {}, "fingerprint": None}
    run.track(split=split)
    clips, items = corpus.divide(findings, split["held_out"], run.info)
    held_out = [item.clip for item in items]
    lengths = [amount([clip.seconds for clip in part]) for part in (clips, held_out)]
    run.info(f"{corpus.report(findings, data)}\nTraining on {lengths[0]}, holding out {lengths[1]}.")
    fingerprint = xxhash.xxh3_64_hexdigest("".join(sorted(item.measure.digest for item in items)).encode())
    if split["fingerprint"] not in (None, fingerprint):
        run.info("The held-out audio has changed, so earlier steps no longer compete for the best checkpoint.")
        run._forget_best()
    split["fingerprint"] = fingerprint
    return clips, held_out
