"""`load`: the states in a checkpoint, outside any run."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from dalsegno.checkpoint import finding, tree
from dalsegno.checkpoint.manifest import Manifest
from dalsegno.config.values import Config, freeze
from dalsegno.errors import CheckpointError, suggest
from dalsegno.files import StrPath
from dalsegno.run import resuming


class NotTracked(CheckpointError, KeyError):
    """A checkpoint has no such name."""

    __str__ = Exception.__str__


class Checkpoint(dict[str, Any]):
    """Tracked names, each with what its `load_state_dict` takes, on the CPU.

    Attributes:
        step: The step after which it was saved.
        config: The run's config then, read-only.
        metrics: The numbers logged at that step.
    """

    step: int
    config: Config
    metrics: dict[str, float]

    def __missing__(self, name: str) -> Any:
        raise NotTracked(f"The checkpoint of step {self.step} has no {name!r}. {suggest(name, self)}")

    def __repr__(self) -> str:
        return f"<checkpoint of step {self.step}: {', '.join(self)}>"


def load(path: StrPath, at: int | str = "latest") -> Checkpoint:
    """Open a run's checkpoint, or one checkpoint's folder. Every file is checked, and no code in it runs.

    Args:
        at: `"latest"`, `"best"`, a step, or the label of a pinned checkpoint. If the latest is damaged, the
            one before it is used, with a warning.

    Raises:
        CheckpointError: The request cannot be met.
    """
    return load_some(Path(path), at)


def load_some(path: Path, at: int | str, names: Collection[str] | None = None) -> Checkpoint:
    """As `load`, reading only `names` into memory."""

    def read(folder: Path, manifest: Manifest) -> Checkpoint:
        def wanted(name: str) -> bool:
            return not name.startswith("_") and (names is None or name in names)

        checkpoint = Checkpoint(resuming.states(folder, manifest, wanted, to_devices=False))
        checkpoint.step, checkpoint.metrics = manifest.step, manifest.metrics
        checkpoint.config = freeze(tree.decode(manifest.config, {}))
        return checkpoint

    return finding.opened(path, at, read)
