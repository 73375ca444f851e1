"""A recipe's trainer, joined to a run and to the other ranks."""

from pathlib import Path
from typing import Any

from torch import nn
from torch.utils.data import DataLoader

import dalsegno as ds
from dalsegno.errors import listing
from dalsegno.ranks import Ranks, from_primary
from dalsegno.recipes import opening, recipe
from dalsegno.recipes.settings import RecipeConfig
from dalsegno.recipes.starting import Init
from dalsegno.run import ema

MAX_SKIPS_IN_A_ROW = 5


class Learner:
    """Builds and tracks the trainer, and takes it through steps and validations."""

    def __init__(self, config: RecipeConfig, setup: recipe.Setup, run: ds.Run, team: Ranks) -> None:
        self._run, self._updates, self._config, self._team = run, setup.updates, config, team

        def build() -> None:
            self.trainer: recipe.Trainer = recipe.named(config.recipe).trainer(config, setup)

        team.on_primary(build)  # First, so that it alone fills the cache of features.
        if not team.primary:
            build()
        trainer = self.trainer
        if config.init and not run.resumed:
            found = opening.opened(Path(config.init), wanted=config.recipe, paired=True)
            setup.tell(f"Starting from the weights of step {found.checkpoint.step:,} in {config.init}.")
            parts = {name: getattr(found, name) for name in ("weights", "conventions", "checkpoint")}
            trainer.start_from(init := Init(**parts, skip=config.init_skip, tell=setup.tell))
            if idle := [each for each in config.init_skip if each not in init.used]:
                raise ds.ConfigError(
                    f"init_skip has {listing(map(repr, idle))}, which matches no weight. Check the name."
                )
        for module in trainer.tracked.values() if team.size > 1 and not run.resumed else ():
            if isinstance(module, nn.Module):  # Filling the cache may have drawn random numbers on the primary.
                for tensor in [*module.parameters(), *module.buffers()]:
                    tensor.detach().copy_(from_primary(tensor.detach().to(setup.updates.device).contiguous()))
                ema.restart_unused(module)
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
            found = self._team.gathered((faults, [str(self.trainer.clip(index).path) for index in run.indices or ()]))
            # One rank's broken loss spoils the gradient of all.
            found = [each for each in found if each[0][0].startswith("loss/")] or found
            causes, paths = (dict.fromkeys(item for each in found for item in each[n]) for n in (0, 1))
            report = self._team.on_primary(
                lambda: f"Step {step}: {', '.join(causes)}. The batch came from {listing(paths, limit=64)}."
            )
            run.log({"skipped_updates": updates.skipped})
            if updates.in_a_row >= MAX_SKIPS_IN_A_ROW:
                raise ds.Error(
                    f"{report}\nThat makes {updates.in_a_row} such steps in a row, so training has stopped. Check "
                    "those clips, or resume with precision=float32 or a lower optim.lr (--allow-change optim.lr)."
                )
            run.info(f"{report} The update was skipped.")

    def validate(self) -> None:
        run = self._run

        def measure() -> dict[str, float]:
            with run.evaluating():
                values = self.trainer.validate(run.step)
                run.log({"val": values})
                return {name: float(value) for name, value in values.items() if hasattr(value, "__float__")}

        figures = self._team.on_primary(measure)
        if run.step and run.every(self._config.validate_every) and (why := self.trainer.validated(figures, run.step)):
            run.info(f"Stopping early at step {run.step:,}: {why}.")
            run.stop()
