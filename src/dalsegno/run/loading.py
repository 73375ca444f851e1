"""`load`: the states in a checkpoint, outside any run."""

from collections.abc import Callable
from pathlib import Path

from dalsegno.checkpoint import exports, resolve, retention, serialization
from dalsegno.checkpoint.loaded import Checkpoint
from dalsegno.checkpoint.manifest import Manifest
from dalsegno.checkpoint.store import CheckpointStore
from dalsegno.errors import CheckpointError
from dalsegno.files import StrPath
from dalsegno.interop import reading
from dalsegno.journal import launch_log
from dalsegno.mirror.download import local_copy
from dalsegno.mirror.index import url_to_read
from dalsegno.run import resume


def load(path: StrPath, at: int | str = "latest") -> Checkpoint:
    """Read a checkpoint without opening a run. No code in the file is executed.

    Args:
        path: A run's folder or its mirror's URL, one checkpoint's folder, an exported model, or another project's
            checkpoint file.
        at: Which of a run's checkpoints to read: `"latest"`, `"best"`, a step, or the label of a pinned one. If the
            latest is damaged, the one before it is read, with a warning.

    Raises:
        CheckpointError: There is no such checkpoint, or it cannot be read.
    """
    if (url := url_to_read(path)) is None:
        return load_filtered(Path(path).expanduser(), at, lambda name, kind: True)
    with local_copy(url, logs=False, choose=lambda run: resolve.candidate_steps(CheckpointStore(run), at)) as folder:
        checkpoint = load_filtered(folder, at, lambda name, kind: True)
    checkpoint.path = Path(url)
    return checkpoint


def is_native(path: Path) -> bool:
    """Whether `path` is a run or a checkpoint that dalsegno wrote."""
    return path.is_dir() and (
        resolve.is_checkpoint(path) or (path / launch_log.NAME).is_file() or bool(CheckpointStore(path).steps())
    )


def default_at(path: Path) -> str:
    """What `at` is for a command that was given none: a run's best checkpoint if it has one, else the latest."""
    is_run = is_native(path) and not resolve.is_checkpoint(path)
    return "best" if is_run and retention.best_checkpoint(CheckpointStore(path).manifests().values()) else "latest"


def load_filtered(path: Path, at: int | str, wanted: Callable[[str, str], bool], *, paired: bool = True) -> Checkpoint:
    """As `load`. Of our own checkpoints, only what is `wanted` by its name and kind is read into memory.

    Of another project's, a discriminator's file is read only if `paired`.
    """
    if path.is_file() and resolve.is_checkpoint(path.parent):
        raise CheckpointError(f"{path} is one part of a checkpoint. Name its folder, {path.parent}.")
    if exports.is_export(path):
        export = exports.read(path)
        if str(at) not in ("latest", str(export.step)):
            raise CheckpointError(f"{path} is an export of step {export.step}, not {at!r}. Name the run's folder.")
        return export
    if path.exists() and not is_native(path):
        return reading.load(path, at, paired=paired)

    def read(folder: Path, manifest: Manifest) -> Checkpoint:
        states = resume.read_states(
            folder, manifest, lambda name, kind: not name.startswith("_") and wanted(name, kind)
        )
        return Checkpoint(states, folder, manifest.step, serialization.decode(manifest.config, {}), manifest.metrics)

    return resolve.read_checkpoint(path, at, read)
