"""From text to the phoneme ids that a voice's runtime makes."""

import re
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import pydantic
from pydantic import Field

from dalsegno.errors import ConfigError, DataError, format_list
from dalsegno.recipes import ConfigSection
from dalsegno.recipes.vits import espeak
from dalsegno.text import lexicon as lexicons

# The keys of a phoneme id map that stand for the blank between phonemes, and for a sentence's start and end.
BLANK, START, END = "_", "^", "$"

_MOST_ENTRIES = 10_000
# These scripts put no spaces between words: Thai, Lao, Burmese, Khmer, kana and Chinese characters.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"[^\W{_UNSPACED}]"
_PHONEME_BLOCK = r"\[\[[^\[\]\n]*\]\]"
_WORD_OR_MARK = re.compile(rf"{_PHONEME_BLOCK}|{_LETTER}+|\s+|.")


class PhonemeConfig(ConfigSection):
    """How text becomes phonemes.

    Attributes:
        type: `espeak` uses espeak-ng's phonemes, and `text` the text's own characters.
        language: One of espeak-ng's languages, such as `de` or `es-419`.
        lexicon: Your own pronunciations, as a file or a mapping from words to a respelling or `[[phonemes]]`.
    """

    type: Literal["espeak", "text"] = "espeak"
    language: str = "en-us"
    lexicon: dict[str, str] = Field(default={})

    @pydantic.field_validator("lexicon", mode="before")
    @classmethod
    def _read_lexicon_file(cls, given: Any) -> Any:
        """A file's entries become part of the config, so that the voice does not depend on the file."""
        if given is None:
            return {}
        entries = lexicons.read(Path(given).expanduser()) if isinstance(given, str) else given
        if isinstance(entries, dict) and len(entries) > _MOST_ENTRIES:
            raise ConfigError(
                f"phonemes.lexicon has {len(entries):,} entries, and a voice carries {_MOST_ENTRIES:,} at most. "
                "Keep the words that are read wrongly without it."
            )
        return entries

    @pydantic.field_validator("lexicon")
    @classmethod
    def _validate_lexicon(cls, entries: dict[str, str]) -> dict[str, str]:
        return validate_lexicon(entries)


def validate_lexicon(entries: Mapping[str, str]) -> dict[str, str]:
    """Refuse a faulty entry now, and not with each text that has its word."""
    for word, spoken in lexicons.validate_entries(entries).items():
        if _has_open_block(spoken):
            raise DataError(f"The lexicon gives '{word}' as '{spoken}'. Close its phonemes with ]].")
    return dict(entries)


class Lexicon:
    """Words or phrases, and what to read in their place. An entry in lower case matches any case."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        self._entries = {
            tuple(unit.strip() for unit in _split_units(word.strip())): re.sub(r"^/(.+)/$", r"[[\1]]", spoken)
            for word, spoken in entries.items()
        }
        self._lengths = sorted({len(key) for key in self._entries}, reverse=True)

    def apply(self, text: str) -> str:
        """`text` with each entry replaced, the longest first. Parts of words and `[[phonemes]]` stay as they are."""
        if not self._entries:
            return text
        units, parts, start = _split_units(text), [], 0
        while start < len(units):
            part, length = self._match(units, start)
            parts.append(part)
            start += length
        return text if parts == units else _tidy_blocks("".join(parts))

    def _match(self, units: Sequence[str], start: int) -> tuple[str, int]:
        for length in self._lengths:
            exact = tuple(unit.strip() for unit in units[start : start + length])
            for key in (exact, tuple(unit.lower() for unit in exact)):
                if key in self._entries:
                    return self._entries[key], len(key)
        return units[start], 1


class Phonemizer:
    """The front end of a voice. `metadata` is the voice's, and only the methods that give ids need its id map."""

    def __init__(self, config: PhonemeConfig, metadata: Mapping[str, Any]) -> None:
        self.lexicon = Lexicon(config.lexicon)
        self._id_map: Mapping[str, Sequence[int]] = metadata.get("phoneme_id_map", {})
        self._clusters = tuple(tuple(cluster) for cluster in metadata.get("vowel_clusters", ()))
        self._language = config.language if config.type == "espeak" else None

    def phonemes(self, text: str) -> list[list[str]]:
        """The phonemes of each sentence. With the type `text`, the whole text is one sentence."""
        return self.read(self.lexicon.apply(text))

    def read(self, text: str) -> list[list[str]]:
        """As `phonemes`, for a text to which the lexicon has been applied."""
        if re.search("[\0\ud800-\udfff]", text):
            raise DataError(f"{text[:40]!r} has bytes that are not text. Save it as UTF-8.")
        if self._language is None:
            sentences = [list(unicodedata.normalize("NFD", text))]
        elif _has_open_block(text):
            raise DataError(f"{text[:40]!r} has a [[ that no ]] closes. Put both around phonemes, or remove it.")
        else:
            sentences = espeak.phonemize(text, self._language, self._clusters)
        return [sentence for sentence in sentences if sentence]

    def sentence_ids(self, text: str) -> list[list[int]]:
        """The ids of each sentence. As in Piper, a phoneme that the voice lacks is left out with a warning."""
        sentences = self.phonemes(text)
        if unknown := self.unknown_phonemes(sentences):
            warnings.warn(f"The voice has no {format_list(map(repr, unknown))}, which is left out.", stacklevel=2)
        return [self.to_ids(sentence) for sentence in sentences]

    def clip_ids(self, text: str) -> list[int]:
        """The ids of a training clip: those of its sentences, one after another."""
        return [number for sentence in self.phonemes(text) for number in self.to_ids(sentence)]

    def unknown_phonemes(self, sentences: Sequence[Sequence[str]]) -> list[str]:
        """Those that have no id, each once."""
        return list(dict.fromkeys(each for sentence in sentences for each in sentence if each not in self._id_map))

    def to_ids(self, phonemes: Sequence[str]) -> list[int]:
        """The start, then the known phonemes, with a blank after each of those, and then the end."""
        known = [START, *(each for each in phonemes if each in self._id_map)]
        keys = [*(key for each in known for key in (each, BLANK)), END]
        return [number for key in keys for number in self._id_map[key]]


def _tidy_blocks(text: str) -> str:
    """Piper loses a mark after `[[phonemes]]` unless it is inside them, and a gap unless it is a space beside them."""
    text = re.sub(r"(\s?)[\"'“‘«(¿¡]{0,3}\[\[", lambda match: " [[" if match[1] else "[[", text)
    text = re.sub(r"\]\][\"'”’»)]{0,3}([!,.:;?])[!,.:;?\"'”’»)]*", r"\1]]", text)
    return re.sub(r"\]\][\"'”’»)]{0,3}\s", "]] ", text)


def _has_open_block(text: str) -> bool:
    return "[[" in re.sub(_PHONEME_BLOCK, " ", text)


def _split_units(text: str) -> list[str]:
    return _WORD_OR_MARK.findall(unicodedata.normalize("NFC", text))
