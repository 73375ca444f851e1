"""Opening a recipe's checkpoint for use."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dalsegno.checkpoint import finding
from dalsegno.data import synthetic
from dalsegno.data.clips import Clip
from dalsegno.data.measuring import Measures
from dalsegno.errors import DataError
from dalsegno.recipes import configuring, corpus, devices, recipe
from dalsegno.run import folder
from dalsegno.run.loading import load_some


class Trained:
    """A model with its averaged weights. `at=None` takes the best checkpoint if there is one, else the latest."""

    def __init__(self, path: Path, at: str | None, device: str) -> None:
        wanted = {"split", *(recipe.named(name).weights for name in recipe.NAMES)}
        at = at or finding.default_choice(path)
        self._checkpoint = load_some(path, at, wanted)
        self._path = path
        self.step = self._checkpoint.step
        self.config = configuring.of_checkpoint(self._checkpoint.config, path)
        kind = recipe.named(self.config.recipe)
        self.model = kind.model(self.config, self._checkpoint[kind.weights], devices.choose(device))
        which = {"best": f", the best by {kind.best}", "latest": ", the latest"}.get(at, "")
        self.description = f"Using the EMA weights of step {self.step:,}{'' if finding.is_checkpoint(path) else which}."

    @contextmanager
    def clips(self, data: Path | None, columns: str | None, tell: Callable[[str], None]) -> Iterator[list[Clip]]:
        """The usable clips of `data`, or without it those that the run held out."""
        # The data may have moved since this checkpoint was saved.
        config = configuring.of_run(self._path, ()) if (self._path / folder.CONFIG).is_file() else self.config
        config = config.model_copy(update={"columns": columns} if data or columns else {})
        with tempfile.TemporaryDirectory() as scratch:
            source = data or Path(config.val_data or config.data or synthetic.write(Path(scratch)))
            if not data and not source.exists():
                raise DataError(f"The run's data, {source}, is not there any more. Name clips to evaluate with --data.")
            findings = corpus.checked(config, source, None, Measures(self._path / folder.MEASURES))
            if findings.dropped:
                tell(corpus.report(findings, source))
            items, chosen = findings.kept, dict(self._checkpoint["split"]["held_out"])
            if not data and not config.val_data:
                if (found := len(corpus.held_out_by(chosen, items))) < len(chosen):
                    raise DataError(
                        f"{source} has only {found} of the {len(chosen)} held-out clips. Name clips with --data."
                    )
                items = corpus.divide(findings, chosen, tell)[1]
            yield [item.clip for item in items]
