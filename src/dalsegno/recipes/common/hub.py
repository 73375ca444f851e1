"""Finding the folder of a model that is published on Hugging Face, for a recipe's `open_source`."""

from collections.abc import Collection, Sequence
from pathlib import Path

from dalsegno.errors import CheckpointError, format_list, missing_extra_message, suggest


def model_folder(text: str, names: Collection[str], files: Sequence[str]) -> Path | None:
    """The folder that `text` is, or that has the `files` of the model that it names. For anything else, `None`.

    A folder wins over a name. A model that is in Hugging Face's cache needs no network.
    """
    path = Path(text)
    if path.exists():
        return path if path.is_dir() else None
    name = path.as_posix()  # On Windows, a name has become a path with a backslash by now.
    if name in names:
        return _download(name, files)
    if path.parent in {Path(each).parent for each in names} and not path.parent.exists():
        raise CheckpointError(f"{name} is neither a folder nor a model that dalsegno knows. {suggest(name, names)}")
    return None


def _download(name: str, files: Sequence[str]) -> Path:
    try:
        import huggingface_hub
    except ImportError as error:
        raise CheckpointError(f"Downloading {name} {missing_extra_message('hub')}") from error

    cached = [huggingface_hub.try_to_load_from_cache(name, file) for file in files]
    if all(isinstance(each, str) for each in cached):
        return Path(str(cached[0])).parent
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=list(files)))
    except Exception as error:  # Its errors derive from those of whichever HTTP library its version uses.
        raise CheckpointError(
            f"{name} cannot be downloaded from Hugging Face ({type(error).__name__}). Check the network, or fetch "
            f"{format_list(files)} from https://huggingface.co/{name} elsewhere, and give the folder that holds them."
        ) from error
