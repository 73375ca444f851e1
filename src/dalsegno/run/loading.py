"""`load`: the states in a checkpoint, outside any run."""

from collections.abc import Callable
from pathlib import Path

from dalsegno.checkpoint import finding, tree
from dalsegno.checkpoint.contents import Checkpoint
from dalsegno.checkpoint.manifest import Manifest
from dalsegno.files import StrPath
from dalsegno.run import resuming


def load(path: StrPath, at: int | str = "latest") -> Checkpoint:
    """Open a run's checkpoint, or one checkpoint's folder. Every file is checked, and no code in it runs.

    Args:
        at: `"latest"`, `"best"`, a step, or the label of a pinned checkpoint. If the latest is damaged, the
            one before it is used, with a warning.

    Raises:
        CheckpointError: The request cannot be met.
    """
    return load_some(Path(path), at, lambda name, kind: True)


def default_choice(path: Path) -> str:
    """What `at` is for a command that was given none: `"best"` if there is one, else `"latest"`."""
    return finding.default_choice(path)


def load_some(path: Path, at: int | str, wanted: Callable[[str, str], bool]) -> Checkpoint:
    """As `load`. Of our own checkpoints, only what is `wanted` by its name and kind is read into memory."""

    def read(folder: Path, manifest: Manifest) -> Checkpoint:
        def is_read(name: str) -> bool:
            return not name.startswith("_") and wanted(name, manifest.files[name].kind)

        states = resuming.states(folder, manifest, is_read, to_devices=False)
        return Checkpoint(states, folder, manifest.step, tree.decode(manifest.config, {}), manifest.metrics)

    return finding.opened(path, at, read)
