"""From Mandarin text, with whatever English and pinyin is mixed in, to pinyin."""

import functools
import re
from collections.abc import Iterator, Sequence

from dalsegno.text import characters, dictionaries, mandarin_numbers, pinyin, polyphones, sandhi
from dalsegno.text.overrides import TextSpan

_PLACEHOLDER = "某"  # For a pronunciation that was given without characters.
_SENTENCE = re.compile(r"[^。！？!?]{1,400}[。！？!?]*|[。！？!?]+")


def to_simplified(text: str) -> str:
    """Convert to simplified characters, one for one. Text without hanzi needs no dictionary."""
    return dictionaries.load().to_simplified(text) if characters.has_hanzi(text) else text


def pronounce(spans: Sequence[TextSpan], *, with_sandhi: bool) -> tuple[str, str]:
    """The text in words, and its pronunciation: syllables, marks and words in capitals, with spaces between."""
    whole = " ".join(span.written for span in spans)
    toneless = pinyin.is_pinyin(whole) and not characters.has_hanzi(whole)
    normalized, context = [], []
    fixed: dict[int, str] = {}
    length = 0
    for written, spoken in (part for span in spans for part in _split_out_pinyin(span, toneless=toneless)):
        if spoken is None:
            simple = to_simplified(written)
            words = mandarin_numbers.normalize(simple)
            normalized.append(words)
            # What was written in traditional characters says more, as long as it can be laid over the result.
            context.append(_align_with_original(words, written, simple))
        else:
            normalized.append(to_simplified(written))
            parts = spoken.split() if "{" not in spoken else [spoken]
            is_aligned = len(parts) == len(written) and all(map(characters.has_hanzi, written))
            context.append(
                list(zip(normalized[-1], written, strict=True)) if is_aligned else [(_PLACEHOLDER,) * 2] * len(parts)
            )
            fixed.update(enumerate(parts, length))
        length += len(context[-1])
    text = "".join(new for part in context for new, _ in part)
    original = "".join(old for part in context for _, old in part)
    syllables: list[str | None] = []
    for match in _SENTENCE.finditer(text):
        given = tuple((index - match.start(), fixed[index]) for index in range(*match.span()) if index in fixed)
        syllables += _pronounce_sentence(
            match[0], original[match.start() : match.end()], given, with_sandhi=with_sandhi
        )
    return "".join(normalized), _join_tokens(text, syllables)


def _align_with_original(words: str, written: str, simple: str) -> list[tuple[str, str]]:
    """Each character of `words` with the one that was written for it, where that is beyond doubt."""
    forms: dict[str, set[str]] = {}
    for new, old in zip(simple, written, strict=True):
        forms.setdefault(new, set()).add(old)
    if words == simple:
        return list(zip(simple, written, strict=True))
    return [(each, min(forms[each]) if len(forms.get(each, ())) == 1 else each) for each in words]


def _split_out_pinyin(span: TextSpan, *, toneless: bool) -> Iterator[TextSpan]:
    """Split a span so that each word in pinyin is a span of its own, with that pronunciation."""
    if span.spoken is not None:
        yield span
        return
    end = 0
    for match in pinyin.WORD.finditer(span.written):
        if syllables := pinyin.parse_syllables(match[0], toneless=toneless):
            yield TextSpan(span.written[end : match.start()], None)
            yield TextSpan(match[0], " ".join(syllables))
            end = match.end()
    yield TextSpan(span.written[end:], None)


@functools.lru_cache(2**15)  # A corpus is read once for its check, and again to train.
def _pronounce_sentence(
    text: str, original: str, given: tuple[tuple[int, str], ...], *, with_sandhi: bool
) -> list[str | None]:
    fixed = dict(given)
    if not characters.has_hanzi("".join(each for index, each in enumerate(text) if index not in fixed)):
        return [fixed.get(index) for index in range(len(text))]
    words = dictionaries.load().tag_words(text)
    found = polyphones.choose_readings(text, original, words, neutral_tones=with_sandhi)
    chosen = [fixed.get(index, each) for index, each in enumerate(found)]
    return sandhi.apply(text, chosen, [word for word, _ in words], fixed) if with_sandhi else chosen


def _join_tokens(text: str, syllables: Sequence[str | None]) -> str:
    """Join the syllables, and the punctuation and English between them, with spaces."""
    tokens, start = [], 0
    for index, syllable in enumerate([*syllables, ""]):
        if syllable is not None:
            # English is in capitals, so that a model can tell its letters from pinyin's.
            between = characters.normalize_punctuation(characters.strip_accents(text[start:index]))
            between = re.sub("[a-z]+", lambda word: word[0].upper(), between)
            tokens += [*re.findall(r"[A-Z']+|[^\s-]", between), syllable]
            start = index + 1
    return " ".join(tokens).strip()
