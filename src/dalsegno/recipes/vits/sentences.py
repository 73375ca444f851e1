"""From any text that a user gives to sentences of a length that the network can speak."""

import re
import warnings
from collections.abc import Iterator

from dalsegno.errors import DataError, format_list
from dalsegno.recipes.vits.phonemes import Phonemizer
from dalsegno.text.frontend import MAX_CHARACTERS

_MAX_PHONEMES = 400  # About 25 seconds. Attention's memory grows with the square of this.
_EMOJI = "\u231a\u231b\u23e9-\u23fa\u25a0-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff"
_EMOJI_JOINERS = "\u200d\ufe0f\U000e0020-\U000e007f"
# espeak-ng would say the name of each of these, as in "asterisk" and "grinning face".
SIGNS = re.compile(f"\\*|[{_EMOJI}][{_EMOJI}{_EMOJI_JOINERS}]*")


def split_sentences(phonemizer: Phonemizer, text: str) -> list[list[str]]:
    """The phonemes of each sentence. Emoji, asterisks and what the voice has no id for are skipped with a warning.

    Raises:
        DataError: The text is too long, or has nothing to say.
    """
    if len(text) > MAX_CHARACTERS:
        raise DataError(f"The text has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. Split it.")
    spoken = phonemizer.lexicon.apply(text)
    skipped = list(dict.fromkeys(SIGNS.findall(spoken)))
    spoken = re.sub(r" ?\n ?", "\n", re.sub(r"[^\S\n]+", " ", SIGNS.sub(" ", spoken)))
    spoken = re.sub(r" (?=[!,.:;?](?:\s|$))", "", spoken) if skipped else spoken
    paragraphs = [paragraph.replace("\n", " ").strip() for paragraph in spoken.split("\n\n")]
    read = [sentence for paragraph in paragraphs for sentence in phonemizer.read(paragraph)]
    unknown = dict.fromkeys(phonemizer.unknown_phonemes(read))
    known = ([phoneme for phoneme in sentence if phoneme not in unknown] for sentence in read)
    sentences = [part for sentence in known for part in _cut(sentence) if any(map(str.isalnum, part))]
    if not sentences:
        raise DataError(f"There is nothing that this voice can say in {text[:40]!r}. Give some words in its language.")
    if skipped or unknown:
        names = format_list(map(repr, [*skipped, *unknown]))
        warnings.warn(f"Skipping {names}, which the voice cannot say.", stacklevel=4)
    return sentences


def _cut(phonemes: list[str]) -> Iterator[list[str]]:
    """Cut at the sentence ends that the front end left in, and wherever a part would grow too long."""
    start = 0
    for index in range(1, len(phonemes)):
        if phonemes[index] == " " and phonemes[index - 1] in ".!?":
            yield from _halve(phonemes[start:index])
            start = index + 1
        elif phonemes[index] == " " and index == start:
            start += 1
    yield from _halve(phonemes[start:])


def _halve(phonemes: list[str]) -> Iterator[list[str]]:
    """Halve until each part is short enough: at a pause near the middle, or else between words."""
    count = len(phonemes)
    if count <= _MAX_PHONEMES:
        yield phonemes
        return
    gaps = [index for index in range(count // 6, count * 5 // 6) if phonemes[index] == " "]
    pauses = [index for index in gaps if phonemes[index - 1] in ",;:"]
    cut = min(pauses or gaps or [count // 2], key=lambda index: abs(2 * index - count))
    yield from _halve(phonemes[:cut])
    yield from _halve(phonemes[cut + 1 if gaps else cut :])
