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

import dalsegno as ds
from dalsegno import durations, seeding
from dalsegno.config.values import to_plain
from dalsegno.data.clips import Clip
from dalsegno.data.findings import Findings, amount
from dalsegno.data.measuring import Measures
from dalsegno.ranks import Ranks
from dalsegno.recipes import corpus, devices, job, recipe
from dalsegno.recipes.learner import Learner
from dalsegno.recipes.reporting import reported
from dalsegno.recipes.settings import FREE, RecipeConfig
from dalsegno.recipes.updates import Updates
from dalsegno.run import folder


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
    with job.joined(config.device) as (device, team):
        _train(config, out, device, team, restart, allow_changes, deadline)


def _train(
    config: RecipeConfig,
    out: Path,
    device: torch.device,
    team: Ranks,
    restart: bool,
    allow_changes: Iterable[str],
    deadline: float | None,
) -> None:
    """The primary alone reads the data's files, surveys them and validates. The others are told the results."""
    kind = recipe.named(config.recipe)
    team.on_primary(lambda: folder.refuse_if_taken(out))  # Now, since reading the data may take a while.
    data, measures = Path(config.data or out / folder.CORPUS), Measures(out / folder.MEASURES)
    findings: list[Findings] = []

    def check(source: Path) -> None:
        findings.append(corpus.checked(config, source, config.val_data, measures))

    team.on_primary(lambda: check(data) if config.data else None)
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
        team.on_primary(lambda: None if config.data else check(kind.corpus(data)))
        team.on_primary(lambda: measures.save(out / folder.MEASURES))
        split: dict[str, Any] = {"held_out": {}, "fingerprint": None}
        run.track(split=split)
        clips, held_out, chosen = team.on_primary(lambda: (*_split(run, split, findings[0], data), split))
        split.update(chosen)
        run.info(f"Device: {device}" + (f", and {team.size - 1} more processes." if team.size > 1 else "."))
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
                conventions.update(team.on_primary(lambda: to_plain(kind.survey(config, setup))))
            _rehearse(config, setup, out, team)
        learner = Learner(config, setup, run, team)
        if run.step == 0:
            learner.validate()
        if team.primary:
            reporting.set()
        for batch in run.steps(learner.loader, until=config.steps):
            learner.step(batch, run.step)
            if run.every(config.validate_every) or run.last:
                learner.validate()
            if deadline is not None and time.monotonic() >= deadline and not run.last:
                run._leave_soon("the time limit")
        run.info(f"Trained to step {run.step:,} in {durations.clock(run.elapsed)}.")


def _rehearse(config: RecipeConfig, setup: recipe.Setup, out: Path, team: Ranks) -> None:
    """Do all that the run will do, once, on a copy: a step of each phase, validation, media, save and reload.

    It happens on the run's own disk, and on a random stream of its own.
    """
    stage, device = out / folder.REHEARSAL, setup.updates.device
    setup = dataclasses.replace(setup, updates=Updates(device, setup.updates.dtype), tell=lambda text: None)
    team.on_primary(lambda: folder.remove_rehearsal(out))
    try:
        with seeding.apart("rehearsal"), contextlib.redirect_stderr(io.StringIO()):
            with ds.Run(stage, config, seed=config.seed) as run:
                learner = Learner(config, setup, run, team)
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
        if team.primary:
            folder.remove_rehearsal(out)


def _split(run: ds.Run, split: dict[str, Any], findings: Findings, data: Path) -> tuple[list[Clip], list[Clip]]:
    """Which clips are held out is part of the run, so it stays the same whatever is added to the data."""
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
