"""Where a clip's text differs from what a recogniser hears, and how sure that is."""

import difflib
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dalsegno.data.recognition import CtcRecognizer
from dalsegno.errors import DataError
from dalsegno.text import Frontend, characters, english, mandarin_numbers

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and hanzi: each character counts as a word.
_WORD = re.compile(rf"[{_UNSPACED}]|(?:(?![{_UNSPACED}])[\w'\u0300-\u036f\u0900-\u0963\u0966-\u0dff])+")
_TAG = re.compile(r"\[[^][]*]|<[^<>]*>")  # Such as [noise].
_DOTTED_LETTERS = re.compile(r"\b(?:[A-Za-z]\.){2,}")  # Such as i.e., which is read as words or as letters.
# What gives a score of 1. A CTC model often respells a word, and seldom makes one up or misses it.
_CTC_REPLACED_NATS, _CTC_ADDED_NATS = 30.0, 16.0
_EDITED_LETTERS = 6
_LETTERS_PER_DIGIT = 15
_MAX_SCORE = 50.0


class Word(NamedTuple):
    """A word as it is `shown`, and the letters by which it is compared: in Mandarin, pinyin without its tone."""

    shown: str
    letters: str


class WordDifference(NamedTuple):
    """Words of the text, and those heard in their place; either may be empty. A mishearing seldom scores over 1."""

    written: str
    heard: str
    score: float


# Scores the replacement of `heard[span]` by some written words.
DifferenceScorer = Callable[[Sequence[Word], slice, Sequence[Word]], float]


def find_differences(text: str, heard: str, language: str | None, score: DifferenceScorer) -> list[WordDifference]:
    """The differences in their order. Digits count as a number or one by one, whichever fits better."""
    pairs = [(one, other) for one in _readings(text, language) for other in _readings(heard, language)]
    return min((_compare(*pair, score) for pair in pairs), key=lambda found: sum(each.score for each in found))


def score_by_spelling(heard: Sequence[Word], span: slice, written: Sequence[Word]) -> float:
    """By the letters that differ, for a recogniser that gives only text."""
    one, other = ("".join(word.letters for word in words) for words in (written, heard[span]))
    opcodes = difflib.SequenceMatcher(None, one, other, autojunk=False).get_opcodes()
    edits = sum(max(last - first, stop - start) for tag, first, last, start, stop in opcodes if tag != "equal")
    return min(edits, max(len(one), len(other))) / _EDITED_LETTERS


def make_ctc_scorer(model: CtcRecognizer, log_probs: NDArray[np.float32]) -> DifferenceScorer:
    """Scores by how much less likely the audio is with the written words than with the heard ones.

    Spaces and apostrophes count as blanks, so that "voicemail" and "voice mail" are equally likely.
    """
    import torch

    silent = [model.blank, *(model.vocabulary[each] for each in " '" if each in model.vocabulary)]
    frames = torch.tensor(log_probs)
    frames[:, model.blank] = frames[:, silent].logsumexp(1)

    def loss(words: Sequence[Word]) -> float:
        tokens = [token for token in model.encode(" ".join(word.shown for word in words)) if token not in silent]
        targets = torch.tensor([tokens], dtype=torch.long)
        lengths = torch.tensor([len(frames)]), torch.tensor([len(tokens)])
        return float(torch.nn.functional.ctc_loss(frames[:, None], targets, *lengths, model.blank, "sum"))

    def score(heard: Sequence[Word], span: slice, written: Sequence[Word]) -> float:
        nats = loss([*heard[: span.start], *written, *heard[span.stop :]]) - loss(heard)
        return nats / (_CTC_REPLACED_NATS if written and heard[span] else _CTC_ADDED_NATS)

    return score


def _join_words(words: Sequence[Word]) -> str:
    """With spaces, except in scripts that have none."""
    return re.sub(rf"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])", "", " ".join(word.shown for word in words))


def split_words(text: str, language: str | None) -> list[Word]:
    """The words of a text in lower case. English and Mandarin numbers are spelled out."""
    text, pinyin = _TAG.sub(" ", text), []
    if language in ("en", "zh"):
        try:
            reading = Frontend(language, sandhi=False)(text)
            text, pinyin = reading.normalized, re.findall(r"([^\W\d_]+)[1-5]", reading.pronunciation)
        except DataError:  # Braces or pinyin that cannot be read are compared as they stand.
            pass
    shown = list(filter(None, (each.strip("'_") for each in _WORD.findall(text.lower().replace("’", "'")))))
    hanzi = [place for place, each in enumerate(shown) if characters.has_hanzi(each)]
    sounds = dict(zip(hanzi, pinyin, strict=True)) if language == "zh" and len(hanzi) == len(pinyin) else {}
    ignored = r"['_\d]" if language == "zh" else "['_]"  # In Mandarin, the digits that are left are tones.
    return [
        Word(each, sounds.get(place) or re.sub(ignored, "", characters.strip_accents(each)))
        for place, each in enumerate(shown)
    ]


def _readings(text: str, language: str | None) -> list[list[Word]]:
    texts = [text]
    if language in ("en", "zh"):
        spell = mandarin_numbers.spell_digits if language == "zh" else english.spell_digits
        texts.append(re.sub(r"[0-9]{2,}", lambda match: f" {spell(match[0])} ", text))
        texts += [_DOTTED_LETTERS.sub(lambda match: match[0].replace(".", " "), each) for each in texts]
    return [split_words(each, language) for each in dict.fromkeys(texts)]


def _may_be_one_number(one: Sequence[Word], other: Sequence[Word]) -> bool:
    """Digits that were not spelled out cannot be compared with words, but they stand for only so many letters."""
    letters = "".join(word.letters for word in [*one, *other])
    digits = sum(map(str.isdigit, letters))
    return digits > 0 and len(letters) - digits <= digits * _LETTERS_PER_DIGIT


def _compare(written: list[Word], heard: list[Word], score: DifferenceScorer) -> list[WordDifference]:
    matcher = difflib.SequenceMatcher(None, [w.letters for w in written], [w.letters for w in heard], autojunk=False)
    found = []
    for tag, first, last, start, stop in matcher.get_opcodes():
        one, other = written[first:last], heard[start:stop]
        if tag != "equal" and not _may_be_one_number(one, other):
            value = round(min(score(heard, slice(start, stop), one), _MAX_SCORE), 2)
            if value > 0:
                found.append(WordDifference(_join_words(one), _join_words(other), value))
    return found
