"""A recipe's trainer, joined to a run and to the other ranks."""

import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.utils.data import DataLoader

import dalsegno as ds
from dalsegno.distributed import RankGroup, broadcast
from dalsegno.errors import format_list
from dalsegno.recipes.api import registry
from dalsegno.recipes.api.config import RecipeConfig
from dalsegno.recipes.api.init_weights import InitWeights
from dalsegno.recipes.api.trainer import TrainContext, Trainer
from dalsegno.recipes.engine import devices

MAX_SKIPS_IN_A_ROW = 5


class _SkippedUpdate(NamedTuple):
    """One rank's account of a skipped update: what was not finite, and the files in its batch."""

    causes: list[str]
    paths: list[str]


class TrainLoop:
    """The driver of a recipe's `Trainer`: it builds and tracks it, and takes it through steps and validations.

    Attributes:
        tracked: All that the run saves of the trainer.
    """

    def __init__(self, config: RecipeConfig, context: TrainContext, run: ds.Run, ranks: RankGroup) -> None:
        self._config, self._context, self._run, self._ranks = config, context, run, ranks
        self._optimizer_step = context._optimizer_step
        self.trainer = self._build_trainer()
        if not run.resumed:
            if context.init:
                self._load_init(context.init)
            if ranks.size > 1:
                self._broadcast_weights()
        self.tracked = {**self.trainer.tracked, "updates": self._optimizer_step}
        run.track(**self.tracked)
        if run._replay:
            run._replay.find_clip = self.trainer.clip

    def steps(self, *, until: int, batches: Iterable[list[int]] | None = None) -> Iterator[list[Any]]:
        """The batches of each step that is still to train. `batches` has their indices, in place of the trainer's."""
        loader = self._build_loader(batches or self.trainer.batch_sampler)
        return self._run.steps(loader, until=until, accumulate=self._config.accumulate, on_skip=self.validate_if_due)

    def train_step(self, batches: Sequence[Any], step: int) -> None:
        """Train on a step's batches, and log the mean of what the trainer returns for them."""
        results = []
        with devices.cudnn_benchmark(enabled=self.trainer.fixed_shapes and not self._config.deterministic):
            for index, batch in enumerate(batches):
                self._optimizer_step.begin_batch(index, len(batches))
                results.append(self.trainer.training_step(batch, step))
        self._run.log(_mean_over_batches(results))
        if causes := self._optimizer_step.end_step():
            self._report_skipped_update(causes, step)

    def validate_if_due(self) -> None:
        """Validate at every `validate_every` steps and at the last, but not in each of a replay's trials."""
        run = self._run
        if (run.every(self._config.validate_every) or run.last) and not (run._replay and run._replay.in_trial):
            self.validate()

    def validate(self) -> None:
        """Validate on rank 0, and let the trainer act on the result on every rank."""
        run = self._run

        def measure() -> dict[str, float]:
            with run.evaluating():
                values = self.trainer.validate(run.step)
                run.log({"val": values})
                return {name: float(value) for name, value in values.items() if hasattr(value, "__float__")}

        metrics = self._ranks.run_on_primary(measure)
        is_scheduled = run.step > 0 and run.every(self._config.validate_every)
        if is_scheduled and (reason := self.trainer.on_validation_end(metrics, run.step)):
            run.info(f"Stopping early at step {run.step:,}: {reason}.")
            run.stop()

    def _build_trainer(self) -> Trainer:
        recipe, built = registry.get_recipe(self._config.recipe), []

        def build() -> None:
            built.append(recipe.trainer(self._config, self._context))

        self._ranks.run_on_primary(build)  # First, so that it alone fills the cache of features.
        if not self._ranks.primary:
            build()
        if recipe.weights not in built[0].tracked:
            raise ds.ConfigError(
                f"The {self._config.recipe} recipe has weights='{recipe.weights}', but its trainer tracks only "
                f"{format_list(built[0].tracked)}. Name the one that generate should use."
            )
        return built[0]

    def _load_init(self, init: InitWeights) -> None:
        step = f"step {init.checkpoint.step:,} in " if init.checkpoint.step else ""  # A published model has none.
        self._context.info(f"Starting from the weights of {step}{self._config.init}.")
        self.trainer.init_weights(init)
        if unmatched := [each for each in self._config.init_skip if each not in init._matched]:
            raise ds.ConfigError(
                f"init_skip has {format_list(map(repr, unmatched))}, which matches no weight. Check the name."
            )

    def _broadcast_weights(self) -> None:
        """Give every rank the weights of rank 0, where filling the cache may have drawn random numbers."""
        tracked = self.trainer.tracked.values()
        for module in tracked:
            if isinstance(module, nn.Module):
                for tensor in [*module.parameters(), *module.buffers()]:
                    tensor.detach().copy_(broadcast(tensor.detach().to(self._context.device).contiguous()))
        for ema in tracked:
            if isinstance(ema, ds.EMA):
                ema.reset()

    def _build_loader(self, batch_sampler: Iterable[list[int]] | None) -> DataLoader[Any]:
        config, trainer = self._config, self.trainer
        dataset: Any = trainer.dataset
        batching: dict[str, Any]
        if batch_sampler is None:
            drop_last = len(dataset) >= config.batch_size
            batching = {"batch_size": config.batch_size, "shuffle": True, "drop_last": drop_last}
        else:
            batching = {"batch_sampler": batch_sampler}
        return DataLoader(
            dataset,
            **batching,
            collate_fn=trainer.collate_fn,
            num_workers=config.workers,
            persistent_workers=config.workers > 0,
            pin_memory=self._context.device.type == "cuda",
        )

    def _report_skipped_update(self, causes: list[str], step: int) -> None:
        run, paths = self._run, []
        for index in run.indices or ():
            clip = self.trainer.clip(index)
            paths.append(str(clip.path) if clip else f"item {index}")
        accounts = self._ranks.gather_object(_SkippedUpdate(causes, paths))
        message = self._ranks.run_on_primary(lambda: _describe_skipped_update(accounts, step))
        run.log({"skipped_updates": self._optimizer_step.skipped})
        if (count := self._optimizer_step.skipped_in_a_row) >= MAX_SKIPS_IN_A_ROW:
            raise ds.Error(
                f"{message}\nThat makes {count} such steps in a row, so training has stopped. Check "
                "those clips, or resume with precision=float32 or a lower optim.lr (--allow-change optim.lr)."
            )
        run.info(f"{message} The update was skipped.")


def _describe_skipped_update(accounts: list[_SkippedUpdate], step: int) -> str:
    # One rank's broken loss spoils the gradient of all, so the ranks with such a loss are the ones to name.
    accounts = [each for each in accounts if each.causes[0].startswith("loss/")] or accounts
    causes = dict.fromkeys(cause for each in accounts for cause in each.causes)
    paths = dict.fromkeys(path for each in accounts for path in each.paths)
    return f"Step {step}: {', '.join(causes)}. The batch came from {format_list(paths, limit=64)}."


def _mean_over_batches(results: Sequence[Any]) -> Any:
    """Numbers are averaged over the batches that gave them, at any depth. Of anything else, the last one stays."""
    if len(results) == 1:
        return results[0]
    if isinstance(results[-1], Mapping):
        names = dict.fromkeys(name for result in results for name in result)
        return {name: _mean_over_batches([result[name] for result in results if name in result]) for name in names}
    if isinstance(results[-1], Tensor):
        return sum(result.detach().float() for result in results) / len(results)
    if isinstance(results[-1], numbers.Real) and len(set(results)) > 1:
        return sum(results) / len(results)
    return results[-1]
