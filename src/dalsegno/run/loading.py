"""`load`: the states in a checkpoint, outside any run."""

from collections.abc import Callable
from pathlib import Path

from dalsegno.checkpoint import exports, finding, retention, tree
from dalsegno.checkpoint.contents import Checkpoint
from dalsegno.checkpoint.manifest import Manifest
from dalsegno.checkpoint.store import Store
from dalsegno.errors import CheckpointError
from dalsegno.files import StrPath
from dalsegno.journal import starts
from dalsegno.legacy import reading
from dalsegno.run import resuming


def load(path: StrPath, at: int | str = "latest") -> Checkpoint:
    """Open a run, a checkpoint, an export, or another project's checkpoint or run. No code in it runs.

    Args:
        at: `"latest"`, `"best"`, a step, or the label of a pinned checkpoint. If the latest is damaged, the
            one before it is used, with a warning.

    Raises:
        CheckpointError: The request cannot be met.
    """
    return load_some(Path(path).expanduser(), at, lambda name, kind: True)


def is_ours(path: Path) -> bool:
    """Whether `path` is a run or a checkpoint that dalsegno wrote."""
    return path.is_dir() and (
        finding.is_checkpoint(path) or (path / starts.NAME).is_file() or bool(Store(path).steps())
    )


def default_choice(path: Path) -> str:
    """What `at` is for a command that was given none: a run's best checkpoint if it has one, else the latest."""
    is_run = is_ours(path) and not finding.is_checkpoint(path)
    return "best" if is_run and retention.best_of(Store(path).manifests().values()) else "latest"


def load_some(path: Path, at: int | str, wanted: Callable[[str, str], bool], *, paired: bool = True) -> Checkpoint:
    """As `load`. Of our own checkpoints, only what is `wanted` by its name and kind is read into memory.

    Of another project's, a discriminator's file is read only if `paired`.
    """
    if path.is_file() and finding.is_checkpoint(path.parent):
        raise CheckpointError(f"{path} is one part of a checkpoint. Name its folder, {path.parent}.")
    if exports.is_export(path):
        export = exports.read(path)
        if str(at) not in ("latest", str(export.step)):
            raise CheckpointError(f"{path} is an export of step {export.step}, not {at!r}. Name the run's folder.")
        return export
    if path.exists() and not is_ours(path):
        return reading.load(path, at, paired=paired)

    def read(folder: Path, manifest: Manifest) -> Checkpoint:
        states = resuming.states(folder, manifest, lambda name, kind: not name.startswith("_") and wanted(name, kind))
        return Checkpoint(states, folder, manifest.step, tree.decode(manifest.config, {}), manifest.metrics)

    return finding.opened(path, at, read)
