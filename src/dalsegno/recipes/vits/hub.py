"""Downloading one of Piper's published voices by its name."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from dalsegno.errors import CheckpointError, format_list, missing_extra_message, suggest

REPOSITORY = "rhasspy/piper-voices"
_NAME = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-([^\W_][\w-]*)-(x_low|low|medium|high)")
_LIKE_A_NAME = re.compile(r"[a-z]{2,3}[_-][a-z]{2}[_-][\w-]+", re.IGNORECASE)


class PublishedVoice(NamedTuple):
    """A downloaded voice: its two files, and the address of its model card."""

    model: Path
    config: Path
    model_card: str


def looks_like_voice_name(text: str) -> bool:
    """Whether `text` is meant as a name such as `en_US-ljspeech-medium`, even if it is mistyped."""
    return _LIKE_A_NAME.fullmatch(text) is not None


def model_card_address(name: str) -> str | None:
    """Where a published voice of this name has its model card, which gives its licence."""
    folder = _folder_of(name)
    return folder and f"https://huggingface.co/{REPOSITORY}/blob/main/{folder}/MODEL_CARD"


def download_voice(name: str) -> PublishedVoice:
    """Fetch a voice into Hugging Face's cache. One that is there already needs no network."""
    folder, card = _folder_of(name), model_card_address(name)
    try:
        if folder and card:
            config = _download(f"{folder}/{name}.onnx.json")
            return PublishedVoice(_download(f"{folder}/{name}.onnx"), config, card)
        raise OSError("not a voice's name")
    except ImportError as error:
        raise CheckpointError(f"Downloading {name} {missing_extra_message('vits')}") from error
    except OSError as error:
        raise CheckpointError(_explain_failure(name, error)) from error


def _folder_of(name: str) -> str | None:
    match = _NAME.fullmatch(name)
    return match and "/".join(match.group(2, 1, 3, 4))


def _download(file: str) -> Path:
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(REPOSITORY, file)
    return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(REPOSITORY, file))


def _explain_failure(name: str, error: OSError) -> str:
    try:
        names = list(json.loads(_download("voices.json").read_bytes()))
    except (ImportError, OSError, ValueError):
        names = []
    missing = f"There is no file or folder {name}, and Piper has no voice of that name."
    if names and name not in names:
        same_locale = [each for each in names if each[:5].lower() == name[:5].lower().replace("-", "_")]
        others = (
            f" Its voices for {same_locale[0][:5]} are {format_list(same_locale, limit=60)}." if same_locale else ""
        )
        return f"{missing} {suggest(name, names)}{others}"
    if not _folder_of(name):
        return f"{missing} A name has a language, a speaker and a size, as in en_US-ljspeech-medium."
    return (
        f"{name} cannot be downloaded from {REPOSITORY} on Hugging Face ({type(error).__name__}). Check the name and "
        f"the network, or fetch {name}.onnx and {name}.onnx.json elsewhere and give the path of the first."
    )
