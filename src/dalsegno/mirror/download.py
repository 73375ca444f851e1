"""Making a local run folder, or a part of one, from a mirror."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from dalsegno import files, held_files
from dalsegno.checkpoint import manifest as manifests
from dalsegno.checkpoint.manifest import CheckpointDamaged, Manifest
from dalsegno.checkpoint.store import CheckpointStore, verify
from dalsegno.errors import CheckpointError, Error
from dalsegno.mirror import index as indexes
from dalsegno.mirror.index import Index
from dalsegno.mirror.storage import Storage

MEDIA = "media"
_THREADS = 8


def block_digest(block: bytes) -> str:
    """The hash that the name of a log's block ends with."""
    return xxhash.xxh3_64_hexdigest(block)


def read_manifests(storage: Storage, index: Index) -> dict[int, Manifest]:
    """The manifests that can be read, by step."""

    def read(folder: str) -> Manifest | None:
        with suppress(FileNotFoundError, CheckpointDamaged):
            return manifests.parse(storage.read(f"{folder}/{manifests.NAME}"), f"{storage.url}/{folder}")
        return None

    with ThreadPoolExecutor(_THREADS) as pool:
        return {each.step: each for each in pool.map(read, index.checkpoints.values()) if each}


def download_checkpoint(storage: Storage, index: Index, manifest: Manifest, folder: Path) -> None:
    """Put a verified checkpoint into the run in `folder`. Raises `CheckpointDamaged`."""
    store, source = CheckpointStore(folder), index.checkpoints[manifest.step]
    held_files.delete_tree(store.path(manifest.step))  # It may hold the manifest alone.
    with store.open_draft(manifest.step) as draft:
        for entry in manifest.entries():
            try:
                if not _link_frozen(store, entry.file, draft, manifest):
                    storage.download(f"{source}/{entry.file}", draft / entry.file)
            except FileNotFoundError:
                raise CheckpointDamaged(f"{storage.url}/{source}/{entry.file} is missing") from None
        store.seal(draft, manifest)
        try:
            verify(draft)
        except CheckpointDamaged as damage:
            raise CheckpointDamaged(str(damage).replace(str(draft), f"{storage.url}/{source}")) from None
        store.publish(draft, manifest.step)


def download_logs(storage: Storage, index: Index, folder: Path) -> list[str]:
    """Write the log, the config and the like, and return the names of those that are cut short by a lost block."""
    incomplete = []
    for name, blocks in index.logs.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            for block in blocks:
                content = b""
                with suppress(FileNotFoundError):
                    content = storage.read(block)
                if not block.endswith(block_digest(content)):
                    incomplete.append(name)
                    break
                file.write(content)
        files.fsync(folder / name)
    return incomplete


def download_media(storage: Storage, folder: Path) -> None:
    """Write the logged samples."""

    def download(name: str) -> None:
        with suppress(FileNotFoundError):  # It has been thinned out meanwhile.
            storage.download(name, folder / name)

    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(download, filter(indexes.is_safe_name, storage.list(MEDIA))))


@contextmanager
def local_copy(
    url: str, *, logs: bool = True, media: bool = False, choose: Callable[[Path], Iterable[int]] | None = None
) -> Iterator[Path]:
    """A temporary run folder with the mirror's manifests, and what else is asked for. The mirror may be in use.

    `choose` is given that folder, and names steps. The first of them that is intact is downloaded whole.
    """
    storage = Storage(url)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch, files.safe_name(url.rpartition("/")[2]))
        try:
            for tries_left in reversed(range(5)):
                if (index := indexes.read(storage)) is None:
                    raise CheckpointError(f"{url} holds no run. Give the URL that mirror= or --mirror was given.")
                held_files.delete_tree(folder)
                is_whole = _fill(storage, index, folder, logs=logs, choose=choose)
                if is_whole or not tries_left or indexes.read(storage) == index:
                    break
            if media:
                download_media(storage, folder)
            yield folder
        except Error as error:
            error.args = tuple(each.replace(str(folder), url) if isinstance(each, str) else each for each in error.args)
            raise


def _fill(
    storage: Storage, index: Index, folder: Path, *, logs: bool, choose: Callable[[Path], Iterable[int]] | None
) -> bool:
    """Returns whether nothing was missing, as it may be if the run has gone on meanwhile."""
    store, by_step = CheckpointStore(folder), read_manifests(storage, index)
    store.folder.mkdir(parents=True)
    is_whole = len(by_step) == len(index.checkpoints) and not (logs and download_logs(storage, index, folder))

    def write_manifest(manifest: Manifest) -> None:
        store.path(manifest.step).mkdir(exist_ok=True)
        (store.path(manifest.step) / manifests.NAME).write_bytes(manifest.to_json().encode())

    for manifest in by_step.values():
        write_manifest(manifest)
    for step in choose(folder) if choose else ():
        try:
            download_checkpoint(storage, index, by_step[step], folder)
            break
        except CheckpointDamaged:
            write_manifest(by_step[step])  # The reader then reports it.
            is_whole = False
    return is_whole


def _link_frozen(store: CheckpointStore, name: str, draft: Path, manifest: Manifest) -> bool:
    """Take a file of frozen tensors from a checkpoint that has been downloaded already, if there is one."""
    if any(each.file == name for each in manifest.frozen.values()):
        for step in store.steps():
            with suppress(OSError, NotImplementedError):
                (draft / name).hardlink_to(store.path(step) / name)
                return True
    return False
