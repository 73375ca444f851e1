"""espeak-ng, as the piper-tts package has it: its languages, and the phonemes that it makes of a text."""

import functools
import re
from pathlib import Path
from typing import Any

from dalsegno.errors import ConfigError, missing_extra_message, suggest

_FURTHER_NAMES = {"jp": "ja", "kr": "ko"}  # As lists for GPT-SoVITS have them.


def phonemize(text: str, language: str, vowel_clusters: tuple[tuple[str, ...], ...]) -> list[list[str]]:
    """The phonemes of each sentence. Asking Piper itself is what keeps them the same as in its apps."""
    sentences: list[list[str]] = _front_end(language, vowel_clusters).phonemize(text)
    return sentences


def default_id_map() -> dict[str, list[int]]:
    """The phoneme ids that Piper's voices have, unless their config says otherwise."""
    return dict(_import_piper().phoneme_ids.DEFAULT_PHONEME_ID_MAP)


def find_language(name: str) -> str | None:
    """espeak-ng's name for what may be called `es_MX`, `zh` or `Spanish`, or `None` if it has no such language."""
    name, known = name.lower().replace("_", "-").rpartition("/")[2].partition("+")[0], _language_names()
    return known.get(name) or known.get(name.partition("-")[0])


def _import_piper() -> Any:
    try:
        import piper
    except ImportError as error:
        raise ConfigError(f"Making espeak-ng's phonemes {missing_extra_message('vits')}") from error
    return piper


@functools.cache
def _language_names() -> dict[str, str]:
    """Each code and English name in espeak-ng's language files, with the file's own name, which selects it."""
    folder = Path(_import_piper().phonemize_espeak.ESPEAK_DATA_DIR, "lang")
    paths = sorted((path for path in folder.rglob("*") if path.is_file()), key=lambda path: (len(path.name), path.name))
    names = _FURTHER_NAMES | {path.name.lower(): path.name.lower() for path in paths}
    for path in paths:
        for name in re.findall(r"(?m)^(?:name|language)\s+([\w-]+)", path.read_text("utf-8", errors="replace")):
            names.setdefault(name.lower(), path.name.lower())
    return names


@functools.cache
def _front_end(language: str, vowel_clusters: tuple[tuple[str, ...], ...]) -> Any:
    """A Piper voice without a network."""
    piper = _import_piper()
    values = {"num_symbols": 0, "num_speakers": 1, "audio": {"sample_rate": 0}, "phoneme_id_map": {}}
    config = piper.PiperConfig.from_dict(values | {"espeak": {"voice": language}, "vowel_clusters": vowel_clusters})
    voice = piper.PiperVoice(session=None, config=config)
    if not re.fullmatch(r"[A-Za-z][\w+/-]{0,38}", language):
        raise _unknown_language(language)
    try:
        voice.phonemize("a")
    except RuntimeError as error:
        raise _unknown_language(language) from error
    return voice


def _unknown_language(language: str) -> ConfigError:
    found = find_language(language)
    remedy = f"Did you mean '{found}'?" if found else suggest(language, sorted(set(_language_names().values())))
    return ConfigError(f"phonemes.language: espeak-ng has no language '{language}'. {remedy}")
