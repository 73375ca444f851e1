"""The table that turns a pronunciation into ids."""

import json
import re
import string
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from dalsegno import files
from dalsegno.errors import CheckpointError, DataError, format_list
from dalsegno.text import arpabet, characters
from dalsegno.text.frontend import FrontendOutput

PAD = "<pad>"
STANDARD = (PAD, *f" '{characters.PUNCTUATION}{string.ascii_letters}12345", *(f"@{phone}" for phone in arpabet.PHONES))
# Unicode's blocks of IPA letters, modifier letters and diacritics, and what IPA and espeak-ng take from elsewhere.
IPA = (*map(chr, range(0x250, 0x363)), *"æðøħŋœβεθχᵊᵐᵑᵝᶣᶬᶮᶯᶰᵻᵿⁿⱱǀǁǂǃ‖‿↑↓→↗↘06789")
_VERSION = 1


def names_for(language: str) -> tuple[str, ...]:
    """All the symbols that a `Frontend` writes in a language."""
    return (*STANDARD, *IPA) if language == "ipa" else STANDARD


def split(pronunciation: str) -> list[tuple[int, str]]:
    """Each symbol with its offset: a character, or `@AH0` for a phone between braces."""
    found = []
    for match in re.finditer(r"\{([A-Z0-2 ]+)\}|.", pronunciation, re.DOTALL):
        phones = re.finditer(r"\S+", match[1] or "")
        found += [(match.start(1) + each.start(), f"@{each[0]}") for each in phones] or [(match.start(), match[0])]
    return found


def _describe_position(symbol: str, offset: int, source: str | FrontendOutput) -> str:
    """Describe a symbol and its position, counted from 1, in the text as it was written if it is there."""
    name = f"{symbol!r}" + (f" (U+{ord(symbol):04X})" if len(symbol) == 1 and not symbol.isascii() else "")
    if isinstance(source, str):
        return f"{name} at position {offset + 1}"
    if not (source.language == "zh" and symbol in string.ascii_lowercase + string.digits):
        for character in dict.fromkeys(source.text):
            if (
                symbol.lower()
                in (characters.normalize_punctuation(characters.fold_unicode(character)) + character).lower()
            ):
                return f"{name} at position {source.text.index(character) + 1}"
    word = source.pronunciation[:offset].rpartition(" ")[2] + source.pronunciation[offset:].partition(" ")[0]
    return f"{name} in {word[:40]!r}, at position {offset + 1} of the pronunciation"


class Symbols:
    """A table that gives each symbol of a pronunciation an id. Pass it to `Run.track` to save it with the model.

    Args:
        names: The symbols in the order of their ids. The default has all that `Frontend` writes, with the padding at 0.
            A table without `<pad>` gets it as its last symbol.

    Attributes:
        pad_id: The id to pad batches with.
    """

    def __init__(self, names: Iterable[str] = STANDARD) -> None:
        self._set_names(list(names))

    def _set_names(self, names: list[str]) -> None:
        self.names = tuple(names) if PAD in names else (*names, PAD)
        self._ids = {name: number for number, name in enumerate(self.names)}
        if duplicates := [name for number, name in enumerate(self.names) if self._ids[name] != number]:
            raise DataError(
                f"A symbol may have only one id, and these have several: {format_list(map(repr, duplicates))}."
            )
        self.pad_id = self._ids[PAD]

    @classmethod
    def read(cls, path: files.StrPath) -> Self:
        """Read a table from a file, keeping every id as it is.

        Args:
            path: A JSON file with `VOCAB` or `IVOCAB`, as Tacotron2-Mandarin writes it.
        """
        text = files.read_text(Path(path), max_bytes=2**22, error=DataError)
        try:
            content = {key.upper(): value for key, value in json.loads(text).items()}
            tables = []
            if "VOCAB" in content:
                tables.append({int(number): name for name, number in content["VOCAB"].items()})
            if "IVOCAB" in content:
                tables.append({int(number): name for number, name in content["IVOCAB"].items()})
            table = tables[0]
        except (ValueError, TypeError, AttributeError, IndexError, OverflowError, RecursionError) as error:
            detail = f" ({error})" if isinstance(error, json.JSONDecodeError) else ""
            raise DataError(
                f'{path} is not a vocabulary{detail}. It should be JSON such as {{"VOCAB": {{"k": 0, "a": 1}}}}.'
            ) from error
        if table != tables[-1]:
            raise DataError(f"{path}: VOCAB and IVOCAB disagree. Remove the one that the model was not trained with.")
        is_contiguous = len(table) == len(content.get("VOCAB", table)) and sorted(table) == list(range(len(table)))
        if not (table and is_contiguous and all(isinstance(name, str) and name for name in table.values())):
            raise DataError(f"{path}: the ids must run from 0 without a gap, and each must have one symbol.")
        return cls(table[number] for number in range(len(table)))

    def __len__(self) -> int:
        return len(self.names)

    def encode(self, source: str | FrontendOutput) -> list[int]:
        """Return the ids of a pronunciation's symbols.

        Args:
            source: A pronunciation, or what a `Frontend` returned.

        Raises:
            DataError: The table lacks some symbols. The message names each with its position.
        """
        if unknown := self.unknown(source):
            raise DataError(
                f"There is no symbol for {format_list(unknown)}. Remove it, write it in words, or give a pronunciation "
                "in braces or in a lexicon."
            )
        return [self._ids[name] for _, name in split(source if isinstance(source, str) else source.pronunciation)]

    def unknown(self, source: str | FrontendOutput) -> list[str]:
        """Return a description of each symbol that the table lacks, with its first position.

        Args:
            source: A pronunciation, or what a `Frontend` returned.
        """
        found = split(source if isinstance(source, str) else source.pronunciation)
        firsts = {name: offset for offset, name in reversed(found) if name not in self._ids}
        return [_describe_position(name, firsts[name], source) for name in sorted(firsts, key=firsts.__getitem__)[:100]]

    def decode(self, ids: Any) -> list[str]:
        """Return the symbols that ids stand for, without the padding.

        Args:
            ids: A list, array or tensor of ids.
        """
        numbers = ids.tolist() if hasattr(ids, "tolist") else list(ids)
        for position, number in enumerate(numbers, 1):
            if not (hasattr(number, "__index__") and 0 <= number < len(self)):
                raise DataError(f"{number!r} at position {position} is not an id. They run from 0 to {len(self) - 1}.")
        return [self.names[number] for number in numbers if number != self.pad_id]

    def state_dict(self) -> dict[str, Any]:
        """Return the state that `Run.track` saves."""
        return {"version": _VERSION, "names": list(self.names)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the table.

        Args:
            state: What `state_dict` returned.
        """
        if state["version"] > _VERSION:
            raise CheckpointError("The symbol table was written by a later dalsegno. Upgrade to read it.")
        self._set_names(list(state["names"]))
