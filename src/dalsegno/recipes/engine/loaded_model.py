"""A recipe's model, built for use, and the clips to evaluate it on."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dalsegno.data.audio_stats import AudioStatsCache
from dalsegno.data.clips import Clip
from dalsegno.errors import DataError
from dalsegno.files import StrPath
from dalsegno.journal import launch_log
from dalsegno.recipes.api import registry
from dalsegno.recipes.api.spec import best_rule
from dalsegno.recipes.engine import configure, devices, model_source, splits, training_data
from dalsegno.run import directory, loading


def load(path: StrPath, at: int | str | None = None, *, device: str = "cpu", recipe: str | None = None) -> Any:
    """Load a recipe's trained model, ready for use, with its averaged weights. Each recipe has its own class of model.

    Args:
        path: A run's folder, a checkpoint, an export, or another project's model that a recipe knows.
        at: Which of a run's checkpoints to use, as for `dalsegno.load`. The default is the best if there is one, and
            otherwise the latest.
        device: `"cpu"`, `"cuda"`, `"cuda:N"`, `"mps"` or `"auto"`.
        recipe: The recipe that you expect. A model of any other is refused.
    """
    return LoadedModel(Path(path).expanduser(), at, device, recipe).model


class LoadedModel:
    """A recipe's model with where it came from. `at=None` takes the best checkpoint if there is one, else the latest.

    Attributes:
        description: A sentence that says which weights these are.
    """

    def __init__(self, path: Path, at: int | str | None, device: str, recipe_name: str | None = None) -> None:
        at = loading.default_at(path) if at is None else at
        source = model_source.open_model(path, at, recipe=recipe_name)
        recipe = registry.get_recipe(source.recipe)
        self._checkpoint, self._path = source.checkpoint, path
        self.step = source.checkpoint.step
        self.config = configure.validate_stored_config(source.config, path)
        self.model = recipe.model(self.config, source.weights, source.metadata, devices.choose_device(device))
        weights = "EMA weights" if source.is_native and recipe.weights == "ema" else "weights"
        choice = ""
        if path.is_dir() and source.checkpoint.path != path:
            best = best_rule(recipe, self.config).name
            choice = {"best": f", the best by {best}", "latest": ", the latest"}.get(str(at), "")
        self.description = f"Using the {weights} of step {self.step:,}{choice}."
        if not source.is_native and not self.step:
            self.description = f"Using the weights of {path}."

    @contextmanager
    def evaluation_clips(
        self, data: Path | None, columns: str | None, info: Callable[[str], None]
    ) -> Iterator[list[Clip]]:
        """The usable clips of `data`, or without it those that the run held out."""
        if not data and "split" not in self._checkpoint:
            raise DataError(f"{self._path} does not say which clips were held out. Name clips to evaluate with --data.")
        # The data may have moved since this checkpoint was saved.
        config = configure.read_run_config(self._path) if (self._path / launch_log.NAME).is_file() else self.config
        if data or columns:
            config = config.model_copy(update={"columns": columns})
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            source = data or Path(config.val_data or config.data or training_data.demo_writer(config)(Path(scratch)))
            if not data and not source.exists():
                raise DataError(f"The run's data, {source}, is not there any more. Name clips to evaluate with --data.")
            known = bool(data) or training_data.knows_corpora(self._checkpoint["split"])
            cache = AudioStatsCache(self._path / directory.MEASURES)
            report = training_data.check_data(config, source, None, cache, known_corpora=known)
            if report.dropped:
                info(training_data.summarize_check(report, training_data.check_command(config, source, None)))
            items = report.kept
            if not data and not config.val_data:
                digests = dict(self._checkpoint["split"]["held_out"])
                if (found := len(splits.find_held_out(digests, items))) < len(digests):
                    raise DataError(
                        f"{source} has only {found} of the {len(digests)} held-out clips. Name clips with --data."
                    )
                _, items = splits.split_clips(report, digests, info, pairs_microphones=known)
            yield [item.clip for item in items]
