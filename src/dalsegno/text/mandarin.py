"""From Mandarin text, with whatever English and pinyin is mixed in, to pinyin."""

import functools
import re
from collections.abc import Iterator, Sequence

from dalsegno.text import characters, dictionaries, numerals, pinyin, polyphones, sandhi
from dalsegno.text.overrides import Piece

_STAND_IN = "某"  # For a pronunciation that was given without characters.
_SENTENCE = re.compile(r"[^。！？!?]{1,400}[。！？!?]*|[。！？!?]+")


def simplified(text: str) -> str:
    """Character for character. Text without hanzi needs no dictionary."""
    return dictionaries.load().simplified(text) if characters.has_hanzi(text) else text


def read(pieces: Sequence[Piece], *, with_sandhi: bool) -> tuple[str, str]:
    """The text in words, and its pronunciation: syllables, marks and words in capitals, with spaces between."""
    whole = " ".join(piece.written for piece in pieces)
    toneless = pinyin.is_pinyin(whole) and not characters.has_hanzi(whole)
    shown, context = [], []
    fixed: dict[int, str] = {}
    length = 0
    for written, spoken in (part for piece in pieces for part in _with_pinyin_fixed(piece, toneless)):
        if spoken is None:
            simple = simplified(written)
            shown.append(words := numerals.normalize(simple))
            # What was written in traditional characters says more, as long as it can be laid over the result.
            context.append(_overlaid(words, written, simple))
        else:
            shown.append(simplified(written))
            parts = spoken.split() if "{" not in spoken else [spoken]
            is_aligned = len(parts) == len(written) and all(map(characters.has_hanzi, written))
            context.append(
                list(zip(shown[-1], written, strict=True)) if is_aligned else [(_STAND_IN,) * 2] * len(parts)
            )
            fixed.update(enumerate(parts, length))
        length += len(context[-1])
    text, original = ("".join(pair[side] for part in context for pair in part) for side in (0, 1))
    syllables: list[str | None] = []
    for match in _SENTENCE.finditer(text):
        given = tuple((at - match.start(), fixed[at]) for at in range(*match.span()) if at in fixed)
        syllables += _syllables(match[0], original[match.start() : match.end()], given, with_sandhi)
    return "".join(shown), _joined(text, syllables)


def _overlaid(words: str, written: str, simple: str) -> list[tuple[str, str]]:
    """Each character of `words` with the one that was written for it, where that is beyond doubt."""
    forms: dict[str, set[str]] = {}
    for new, old in zip(simple, written, strict=True):
        forms.setdefault(new, set()).add(old)
    if words == simple:
        return list(zip(simple, written, strict=True))
    return [(each, min(forms[each]) if len(forms.get(each, ())) == 1 else each) for each in words]


def _with_pinyin_fixed(piece: Piece, toneless: bool) -> Iterator[Piece]:
    end = 0
    for match in pinyin.WORD.finditer(piece.written) if piece.spoken is None else ():
        if syllables := pinyin.syllables(match[0], toneless=toneless):
            yield Piece(piece.written[end : match.start()], None)
            yield Piece(match[0], " ".join(syllables))
            end = match.end()
    yield Piece(piece.written[end:], piece.spoken)


@functools.lru_cache(2**15)  # A corpus is read once for its check, and again to train.
def _syllables(text: str, original: str, given: tuple[tuple[int, str], ...], with_sandhi: bool) -> list[str | None]:
    fixed = dict(given)
    if not characters.has_hanzi("".join(each for place, each in enumerate(text) if place not in fixed)):
        return [fixed.get(place) for place in range(len(text))]
    words = dictionaries.load().words(text)
    found = polyphones.choose(text, original, words, weakened=with_sandhi)
    chosen = [fixed.get(place, each) for place, each in enumerate(found)]
    return sandhi.apply(text, chosen, [word for word, _ in words], fixed) if with_sandhi else chosen


def _joined(text: str, syllables: Sequence[str | None]) -> str:
    tokens, start = [], 0
    for place, syllable in enumerate([*syllables, ""]):
        if syllable is not None:
            # English is in capitals, so that a model can tell its letters from pinyin's.
            between = characters.plainly_punctuated(characters.unaccented(text[start:place]))
            between = re.sub("[a-z]+", lambda word: word[0].upper(), between)
            tokens += [*re.findall(r"[A-Z']+|[^\s-]", between), syllable]
            start = place + 1
    return " ".join(tokens).strip()
