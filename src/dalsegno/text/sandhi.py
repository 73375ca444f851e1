"""The tones that Mandarin syllables take beside one another."""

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
    """The spoken tone of each character. Those at the `fixed` places keep theirs, and still act on the others."""
    books, spoken = dictionaries.load(), list(syllables)
    bounds = list(itertools.pairwise([0, *itertools.accumulate(map(len, words))]))

    def tone(place: int) -> str:
        """The first tone of a character's reading; nothing for what is not a syllable."""
        return (spoken[place] or " ").split(" ")[0][-1:] if 0 <= place < len(text) else ""

    def change(place: int, new: str) -> None:
        if place not in fixed and (syllable := spoken[place]):
            spoken[place] = syllable[:-1] + new

    def is_between_twins(place: int) -> bool:
        """看一看 and 好不好, but not 一个一个, 不管不管 or 一动不动."""
        before = text[place - 1 : place]
        repeats = text[place - 2] in (text[place], "一") if place > 1 else False
        return (
            bool(tone(place - 1)) and before == text[place + 1 : place + 2] and before not in _NOT_VERBS and not repeats
        )

    numbering = {match.start() for match in _NUMBERING.finditer(text)}
    # A word's last 一 stays, as in 统一 and 万一, unless jieba has only joined it to a pointer: 这一天.
    numbering |= {
        end - 1 for start, end in bounds if end - start > 1 and text[end - 2] not in "这那哪每另某上下前后又有"
    }
    for place, character in enumerate(text):
        if syllables[place] != {"一": "yi1", "不": "bu4"}.get(character, ""):
            continue
        following = "4" if text[place + 1 : place + 2] == "个" else tone(place + 1)
        if is_between_twins(place):
            change(place, "5")
        elif character == "不" or (place not in numbering and following not in ("", "5")):
            change(place, "2" if following == "4" else "4")

    def third(start: int, end: int) -> None:
        """Inner parts first: 展览|馆 is 2 2 3, and 小|老虎 is 3 2 3."""
        if end - start > 1:
            word = text[start:end]
            leads = len(word) == 2 or (len(word) == 3 and books.is_word(word[1:]) and not books.is_word(word[:2]))
            cut = start + (1 if leads else 2)
            third(start, cut)
            third(cut, end)
            join(cut)

    def join(place: int) -> None:
        is_weakened = tone(place) == "5" and place not in fixed and not _UNRAISED.match(text, place)
        if tone(place - 1) == "3" and (books.usual(text[place]) or "" if is_weakened else tone(place)).endswith("3"):
            change(place - 1, "2")

    for start, end in bounds:
        for part in range(start, end, 8):  # A "word" may be any run of letters, and recursion has a limit.
            third(part, min(part + 8, end))
    for start, _ in reversed(bounds):
        join(start)
    return spoken
