"""A run's `checkpoints` folder: publishing, pruning and setting aside, safe to kill between any two lines.

Only `step-N` is a checkpoint. `partial-step-N` is being written, `replaced-step-N` is giving way to a
new one of the same step, `pruned-step-N` is being deleted, and `damaged-step-N` failed its checksums. A file
`partial-step-N.finished` says that the draft is whole, and that only another program's hold kept it from its name.
"""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from dalsegno import files, held_files
from dalsegno.checkpoint import manifest as manifests
from dalsegno.checkpoint.manifest import CheckpointDamaged, Manifest
from dalsegno.errors import FileInUse

FOLDER = "checkpoints"
_WINDOW = 2**25


def checksum(path: Path) -> str:
    """A file's XXH3-64. Large windows need the GIL seldom, and one at a time keeps the process small."""
    digest, size = xxhash.xxh3_64(), path.stat().st_size
    with path.open("rb") as file:
        for start in range(0, size, _WINDOW):
            with mmap.mmap(file.fileno(), min(_WINDOW, size - start), access=mmap.ACCESS_READ, offset=start) as view:
                digest.update(view)
    return digest.hexdigest()


def verify(folder: Path) -> Manifest:
    """A checkpoint's manifest, once every file has been checked against it. Raises `CheckpointDamaged`."""
    manifest = manifests.read(folder)
    if (match := re.fullmatch(r"step-([0-9]{8,})", folder.name)) and int(match[1]) != manifest.step:
        raise CheckpointDamaged(f"{folder / manifests.NAME} is for step {manifest.step}")
    for entry in manifest.entries():
        path = folder / entry.file
        try:
            if (size := path.stat().st_size) != entry.bytes:
                raise CheckpointDamaged(f"{path} has {size:,} bytes in place of {entry.bytes:,}")
            if checksum(path) != entry.xxh3:
                raise CheckpointDamaged(f"{path} does not match its checksum")
        except OSError as error:
            raise manifests.read_error(path, error) from error
    return manifest


class CheckpointStore:
    """The folder that holds one run's checkpoints. Only the holder of the run's lock may change them."""

    def __init__(self, run: Path) -> None:
        self.folder = run / FOLDER

    def path(self, step: int, prefix: str = "") -> Path:
        """Where a step's checkpoint is, or would be."""
        return self.folder / f"{prefix}step-{step:08d}"

    def find(self, step: int) -> Path:
        """For readers: as `path`, or the old checkpoint if a save of the same step is between its two renames."""
        replaced = self.path(step, "replaced-")
        return replaced if not self.path(step).exists() and replaced.exists() else self.path(step)

    def fingerprint(self) -> set[tuple[str, int]]:
        """A value that changes whenever a checkpoint is published, replaced or pruned."""
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.folder) as entries:
            return {(each.name, each.inode()) for each in entries if each.name.startswith(("step-", "replaced-"))}
        return set()

    def steps(self, prefix: str = "(?:replaced-)?") -> list[int]:
        """The steps that have a folder, oldest first."""
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        pattern = re.compile(rf"{prefix}step-([0-9]{{8}}|[1-9][0-9]{{8,}})")
        return sorted({int(match[1]) for match in map(pattern.fullmatch, names) if match})

    def manifests(self) -> dict[int, Manifest]:
        """The manifests that can be read. The files that they list are not checked."""
        by_step = {}
        for step in self.steps():
            with suppress(CheckpointDamaged):
                by_step[step] = manifests.read(self.find(step))
        return {step: manifest for step, manifest in by_step.items() if manifest.step == step}

    def damaged(self) -> list[Path]:
        """The folders of the damaged checkpoints that have been set aside."""
        return sorted(self.folder.glob("damaged-step-*"))

    @contextmanager
    def open_draft(self, step: int) -> Iterator[Path]:
        """An empty folder for a checkpoint's files, which is removed unless it gets published or is finished."""
        draft = self.path(step, "partial-")
        if not self.folder.is_dir():
            self.folder.mkdir()
            files.fsync(self.folder.parent)
        self._publish_finished_draft(step)
        try:
            held_files.delete_tree(draft)
            draft.mkdir()
            yield draft
        finally:
            if not self._marker(step).exists():
                held_files.discard_tree(draft)

    def seal(self, draft: Path, manifest: Manifest) -> None:
        """Add the manifest to a draft, and flush all of it to the disk. Other ranks' files must be visible here."""
        (draft / manifests.NAME).write_bytes(manifest.to_json().encode())
        self.flush(draft, manifest)

    def flush(self, draft: Path, manifest: Manifest) -> None:
        """Flush a draft that has its manifest. If a file is in use, the draft is kept for `recover`."""
        with self._keep_draft_if_held(manifest.step):
            for name in [*(entry.file for entry in manifest.entries()), manifests.NAME]:
                files.fsync(draft / name)
            files.fsync(draft)

    def publish(self, draft: Path, step: int) -> None:
        """Give a sealed draft its name, in place of an earlier checkpoint of the same step.

        If a file is in use, the draft is kept for another try, or for `recover`.
        """
        final = self.path(step)
        with self._keep_draft_if_held(step):
            self._finish_replacement(step)
            if final.exists():
                held_files.rename(final, self.path(step, "replaced-"))
            try:
                held_files.rename(draft, final)
                files.fsync(self.folder)
            finally:
                with suppress(FileInUse):  # Readers know of `replaced-step-N`, and the next change here deals with it.
                    self._finish_replacement(step)
        self._remove_marker(step)

    def amend(self, manifest: Manifest) -> None:
        """Replace a published checkpoint's manifest."""
        files.write_text(self.path(manifest.step) / manifests.NAME, manifest.to_json())

    def prune(self, step: int) -> None:
        """Delete a checkpoint. It loses its name first, so no reader meets half of one."""
        self._finish_replacement(step)
        if self.path(step).is_dir() and not self.path(step).is_symlink():
            self._discard(self.path(step), step)

    def finish_pruning(self) -> None:
        """Delete what a kill, or a file in use, has left of pruned checkpoints."""
        for folder in self.folder.glob("pruned-step-*"):
            with suppress(OSError):
                _delete_own_files(folder)

    def set_aside(self, step: int) -> Path:
        """Rename a damaged checkpoint, and return its new place."""
        return held_files.rename(self.path(step), files.unique_path(self.path(step, "damaged-")))

    def recover(self) -> None:
        """Finish or undo what a killed process left half done, and publish a finished draft that was in use."""
        for step in self.steps("partial-"):
            self._publish_finished_draft(step)
            held_files.discard_tree(self.path(step, "partial-"))
        for step in self.steps("replaced-"):
            self._finish_replacement(step)
        self.finish_pruning()

    def _publish_finished_draft(self, step: int) -> None:
        draft = self.path(step, "partial-")
        if self._marker(step).exists():
            with suppress(CheckpointDamaged):  # A power cut came before it could be flushed.
                self.flush(draft, verify(draft))
                self.publish(draft, step)
            self._remove_marker(step)

    def _marker(self, step: int) -> Path:
        return self.path(step, "partial-").with_suffix(".finished")

    def _remove_marker(self, step: int) -> None:
        if self._marker(step).exists():
            with suppress(FileInUse):  # It means nothing without a draft that passes its checks.
                held_files.delete(self._marker(step))

    @contextmanager
    def _keep_draft_if_held(self, step: int) -> Iterator[None]:
        try:
            yield
        except FileInUse:
            if not self._marker(step).exists():
                self._marker(step).touch()
            raise

    def _finish_replacement(self, step: int) -> None:
        replaced = self.path(step, "replaced-")
        if replaced.exists() and self.path(step).exists():
            self._discard(replaced, step)
        elif replaced.exists():
            held_files.rename(replaced, self.path(step))

    def _discard(self, folder: Path, step: int) -> None:
        _delete_own_files(held_files.rename(folder, files.unique_path(self.path(step, "pruned-"))))


def _delete_own_files(folder: Path) -> None:
    """Delete what the manifest lists, and the manifest last. Whatever a user put here stays, with the folder."""
    if folder.is_symlink():
        return
    with suppress(CheckpointDamaged):
        listed = [folder / entry.file for entry in manifests.read(folder).entries()]
        for path in [*listed, files.temp_path(folder / manifests.NAME), folder / manifests.NAME]:
            held_files.delete(path)
    if not os.listdir(folder):
        held_files.retry(folder.rmdir, folder)
