"""Tone sandhi: the tones that Mandarin syllables take beside one another."""

import itertools
import re
from collections.abc import Collection, Sequence

from dalsegno.text import dictionaries

_DIGITS = "零〇一二三四五六七八九"
# 一 keeps its first tone where it numbers and does not count.
_NUMBERING = re.compile(
    rf"(?<=[第初{_DIGITS}十])一(?![百千万亿])|(?<=第)一|(?<=[{_DIGITS}十]点)一(?![点滴])|(?<=星期|礼拜)一|(?<=[月之])一(?=[日号])"
    rf"|(?<=分之)一|一(?=[{_DIGITS}十月号楼]|年级|等奖|季度|点(?!一[点滴])[{_DIGITS}]|[比到加减乘][{_DIGITS}十两百])"
    rf"|一(?=等于|路(?:车|公交)|无二)|(?<=[{_DIGITS}十][比加减乘])一(?![个点些半])|(?<=按)一(?![下次个定般天年按])"
)
# A third tone that has become neutral still raises the one before it (小姐, 想想), except in these.
_UNRAISED = re.compile("(?<=.)子|(?<=([姐奶姥嫂婶宝痒]))\\1|(?<=耳)朵|(?<=马)虎")
_NOT_VERBS = f"{_DIGITS}十百千万两一不"


def apply(text: str, syllables: Sequence[str | None], words: Sequence[str], fixed: Collection[int]) -> list[str | None]:
    """Each character's syllable with its spoken tone. Those at the `fixed` indices keep theirs, and affect others."""
    resources, spoken = dictionaries.load(), list(syllables)
    bounds = list(itertools.pairwise([0, *itertools.accumulate(map(len, words))]))

    def tone_at(index: int) -> str:
        """The first tone of a character's reading; nothing for what is not a syllable."""
        return (spoken[index] or " ").split(" ")[0][-1:] if 0 <= index < len(text) else ""

    def set_tone(index: int, new: str) -> None:
        if index not in fixed and (syllable := spoken[index]):
            spoken[index] = syllable[:-1] + new

    def is_inside_reduplication(index: int) -> bool:
        """True in 看一看 and 好不好, but not in 一个一个, 不管不管 or 一动不动."""
        before = text[index - 1 : index]
        repeats = text[index - 2] in (text[index], "一") if index > 1 else False
        return (
            bool(tone_at(index - 1))
            and before == text[index + 1 : index + 2]
            and before not in _NOT_VERBS
            and not repeats
        )

    numbering = {match.start() for match in _NUMBERING.finditer(text)}
    # A word's last 一 stays, as in 统一 and 万一, unless jieba has only joined it to a demonstrative: 这一天.
    numbering |= {
        end - 1 for start, end in bounds if end - start > 1 and text[end - 2] not in "这那哪每另某上下前后又有"
    }
    for index, character in enumerate(text):
        if syllables[index] != {"一": "yi1", "不": "bu4"}.get(character, ""):
            continue
        following = "4" if text[index + 1 : index + 2] == "个" else tone_at(index + 1)
        if is_inside_reduplication(index):
            set_tone(index, "5")
        elif character == "不" or (index not in numbering and following not in ("", "5")):
            set_tone(index, "2" if following == "4" else "4")

    def apply_third_tone_sandhi(start: int, end: int) -> None:
        """Apply third-tone sandhi, to inner parts first: 展览|馆 is 2 2 3, and 小|老虎 is 3 2 3."""
        if end - start > 1:
            word = text[start:end]
            leads = len(word) == 2 or (
                len(word) == 3 and resources.is_word(word[1:]) and not resources.is_word(word[:2])
            )
            cut = start + (1 if leads else 2)
            apply_third_tone_sandhi(start, cut)
            apply_third_tone_sandhi(cut, end)
            raise_third_tone_before(cut)

    def raise_third_tone_before(index: int) -> None:
        is_neutral = tone_at(index) == "5" and index not in fixed and not _UNRAISED.match(text, index)
        if tone_at(index - 1) != "3":
            return
        underlying = (resources.default_reading(text[index]) or "") if is_neutral else tone_at(index)
        if underlying.endswith("3"):
            set_tone(index - 1, "2")

    for start, end in bounds:
        for part in range(start, end, 8):  # A "word" may be any run of letters, and recursion has a limit.
            apply_third_tone_sandhi(part, min(part + 8, end))
    for start, _ in reversed(bounds):
        raise_third_tone_before(start)
    return spoken
