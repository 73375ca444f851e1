"""The files under a mirror's URL, through fsspec."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dalsegno import files, held_files
from dalsegno.errors import CheckpointError, ConfigError, missing_extra_message
from dalsegno.redaction import redact

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/{1,3}(.*)", re.DOTALL)


class StorageError(CheckpointError):
    """The error for a request to a mirror that has failed. It may succeed later."""


def to_url(place: object) -> str | None:
    """`place` as a URL, also if `Path` has collapsed its slashes. `None` if it is a local path."""
    text = place.as_posix() if isinstance(place, Path) else str(place)
    if not (match := _URL.fullmatch(text)) or os.path.exists(text):
        return None
    scheme, rest = match[1].lower(), match[2].rstrip("/")
    if re.match(r"[^/]*:[^/]*@", rest) or "?" in rest:
        raise ConfigError(
            f"A {scheme}:// URL cannot hold a password or a query, since it is written to the run's log. Give "
            "credentials in the usual way, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or ~/.aws/credentials."
        )
    return f"file:///{rest}" if scheme == "file" else f"{scheme}://{rest}"


def folder_url(folder: str | os.PathLike[str]) -> str:
    """The URL of a local folder."""
    return f"file:///{files.real_path(os.path.expanduser(folder)).as_posix().lstrip('/')}"


def mirror_url(mirror: object, folder: Path) -> str:
    """The URL for the `mirror=` of a run in `folder`. A local path gets one too."""
    if not isinstance(mirror, str | os.PathLike) or not str(mirror):
        raise ConfigError(f"mirror must be a URL such as 's3://bucket/runs/v1', or a folder, not {mirror!r}.")
    url = to_url(mirror) or folder_url(mirror)
    if url.startswith("file:///"):
        local = files.real_path(url.removeprefix("file:///" if os.name == "nt" else "file://"))
        if local.is_relative_to(folder) or folder.is_relative_to(local):
            raise ConfigError(f"The mirror {local} and the run's folder {folder} overlap. Name another place for it.")
    return url


class Storage:
    """A mirror's files, by their names below its URL. Any failure is a `StorageError` that holds no credential."""

    def __init__(self, url: str) -> None:
        import fsspec

        self.url = url
        try:
            self._fs, root = fsspec.core.url_to_fs(url, skip_instance_cache=True, use_listings_cache=False)
        except ImportError as error:
            remedy = f"it {missing_extra_message('s3')}" if url.startswith("s3") else redact(str(error))
            raise ConfigError(f"{url} cannot be opened: {remedy.rstrip('.')}.") from None
        except Exception as error:
            raise ConfigError(
                f"{url} cannot be opened: {redact(str(error)).rstrip('.')}. Name a URL such as s3://bucket/runs/v1."
            ) from None
        self._root = root.rstrip("/")
        self._has_folders = not self._fs.async_impl  # The clients of object stores are the asynchronous ones.

    def list(self, folder: str) -> list[str]:
        """The names of all the files below a folder, which need not exist."""
        with self._explain_errors(), suppress(FileNotFoundError):
            found = self._fs.find(f"{self._root}/{folder}".rstrip("/"))
            return [name.removeprefix(f"{self._root}/") for name in found if not name.endswith("/")]
        return []

    def read(self, name: str) -> bytes:
        """A file's bytes. Raises `FileNotFoundError`."""
        with self._explain_errors(FileNotFoundError):
            return bytes(self._fs.cat_file(f"{self._root}/{name}"))

    def download(self, name: str, path: Path) -> None:
        """Copy a file to the local disk. Raises `FileNotFoundError`."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._explain_errors(FileNotFoundError):
            self._fs.get_file(f"{self._root}/{name}", str(path))

    def write(self, name: str, content: bytes) -> None:
        """Write or replace a small file, at one stroke."""
        with self._explain_errors():
            path = self._make_parent(name)
            self._fs.pipe_file(f"{path}.partial" if self._has_folders else path, content)
            if self.url.startswith("file:"):  # On Windows, fsspec would copy over a file that exists.
                held_files.replace(Path(f"{path}.partial"), Path(path))
            elif self._has_folders:
                self._fs.mv(f"{path}.partial", path)

    def create(self, name: str, content: bytes) -> None:
        """Write a small file. Where the store can tell that it exists already, that raises `FileExistsError`."""
        with self._explain_errors(FileExistsError):
            path = self._make_parent(name)
            try:
                if self._has_folders:
                    with self._fs.open(path, "xb") as file:
                        file.write(content)
                else:
                    self._fs.pipe_file(path, content, mode="create")
            except (
                OSError,
                NotImplementedError,
                ValueError,
            ):  # Stores refuse in many ways, and some have no such mode.
                if self._fs.exists(path):
                    raise FileExistsError(name) from None
                self._fs.pipe_file(path, content)

    def upload(self, name: str, blocks: Iterable[bytes]) -> None:
        """Write a file of any size."""
        with self._explain_errors(InterruptedError), self._fs.open(self._make_parent(name), "wb") as file:
            for block in blocks:
                file.write(block)

    def copy(self, name: str, new_name: str) -> None:
        """Copy a file within the store. Raises `FileNotFoundError`."""
        with self._explain_errors(FileNotFoundError):
            self._fs.cp_file(f"{self._root}/{name}", self._make_parent(new_name))

    def delete(self, name: str) -> None:
        """Delete a file if it exists, and its folder if that is then empty."""
        with self._explain_errors(), suppress(FileNotFoundError):
            if self.url.startswith("file:"):
                held_files.delete(Path(self._root, name))
            else:
                self._fs.rm_file(f"{self._root}/{name}")
        if self._has_folders:
            with suppress(OSError):
                self._fs.rmdir(f"{self._root}/{name}".rpartition("/")[0])

    def _make_parent(self, name: str) -> str:
        path = f"{self._root}/{name}"
        if self._has_folders:  # In an object store, this would create the bucket.
            self._fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        return path

    @contextmanager
    def _explain_errors(self, *passed: type[Exception]) -> Iterator[None]:
        try:
            yield
        except passed:
            raise
        except Exception as error:  # Each store's client has errors of its own.
            cause = " ".join(redact(str(error)).split()).rstrip(".")[:300] or type(error).__name__
            raise StorageError(f"The mirror {self.url} cannot be used: {cause}.") from None
