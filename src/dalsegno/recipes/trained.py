"""A recipe's model, opened for use."""

import inspect
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dalsegno.data.clips import Clip
from dalsegno.data.measuring import Measures
from dalsegno.errors import ConfigError, DataError
from dalsegno.files import StrPath
from dalsegno.journal import starts
from dalsegno.recipes import configuring, corpus, devices, opening, recipe
from dalsegno.run import folder, loading


def load(path: StrPath, at: int | str | None = None, *, device: str = "cpu") -> Any:
    """A recipe's model, ready for use, with its averaged weights. Its page in the manual lists its methods.

    Args:
        path: A run, a checkpoint, an export, or another project's file that a recipe knows.
        at: As for `dalsegno.load`. The default is the best checkpoint if there is one, else the latest.
        device: `"cpu"`, `"cuda"`, `"cuda:N"`, `"mps"` or `"auto"`.
    """
    return Trained(Path(path).expanduser(), at, device).model


class Trained:
    """A model with its averaged weights. `at=None` takes the best checkpoint if there is one, else the latest."""

    def __init__(self, path: Path, at: int | str | None, device: str, wanted: str | None = None) -> None:
        at = loading.default_choice(path) if at is None else at
        found = opening.opened(path, at, wanted)
        self._checkpoint, self._path, self._device = found.checkpoint, path, device
        self.step = self._checkpoint.step
        self.config = configuring.of_checkpoint(found.config, path)
        self._kind = kind = recipe.named(self.config.recipe)
        self.model = kind.model(self.config, found.weights, found.conventions, devices.choose(device))
        which = {"best": f", the best by {kind.best}", "latest": ", the latest"}.get(str(at), "")
        weights = "EMA weights" if found.ours and kind.weights == "ema" else "weights"
        self.description = (
            f"Using the {weights} of step {self.step:,}{which if self._checkpoint._path != path else ''}."
        )

    def options(self, method: Callable[..., Any], **given: Any) -> dict[str, Any]:
        """The options that were given, for a method of the model. One that it does not take is refused."""
        options = {name: value for name, value in given.items() if value is not None}
        for name in options.keys() - inspect.signature(method).parameters.keys():
            raise ConfigError(f"--{name} means nothing to a {self.config.recipe} model. Leave it out.")
        if "vocoder" in options:
            options["vocoder"] = Trained(options["vocoder"], None, self._device, "vocoder").model
        return options

    @contextmanager
    def clips(self, data: Path | None, columns: str | None, tell: Callable[[str], None]) -> Iterator[list[Clip]]:
        """The usable clips of `data`, or without it those that the run held out."""
        if not data and "split" not in self._checkpoint:
            raise DataError(f"{self._path} does not say which clips were held out. Name clips to evaluate with --data.")
        # The data may have moved since this checkpoint was saved.
        config = configuring.of_run(self._path, ()) if (self._path / starts.NAME).is_file() else self.config
        config = config.model_copy(update={"columns": columns} if data or columns else {})
        with tempfile.TemporaryDirectory() as scratch:
            source = data or Path(config.val_data or config.data or self._kind.corpus(Path(scratch)))
            if not data and not source.exists():
                raise DataError(f"The run's data, {source}, is not there any more. Name clips to evaluate with --data.")
            findings = corpus.checked(config, source, None, Measures(self._path / folder.MEASURES))
            if findings.dropped:
                tell(corpus.report(findings, source))
            items = findings.kept
            if not data and not config.val_data:
                chosen = dict(self._checkpoint["split"]["held_out"])
                if (found := len(corpus.held_out_by(chosen, items))) < len(chosen):
                    raise DataError(
                        f"{source} has only {found} of the {len(chosen)} held-out clips. Name clips with --data."
                    )
                items = corpus.divide(findings, chosen, tell)[1]
            yield [item.clip for item in items]
