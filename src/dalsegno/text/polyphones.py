"""Polyphone disambiguation: a model of the sentence, two dictionaries and rules of grammar vote on each reading."""

import itertools
from collections.abc import Iterator, Sequence

from dalsegno.text import dictionaries, polyphone_rules

# In g2pM's logits: the votes of pypinyin and of CC-CEDICT. They were chosen on CPP's development split.
_VOTES = (5.5, 6.5)
_AGREEMENT_BONUS = 100.0
_MAX_WORD_LENGTH = 7

# Everyday words that the dictionaries lack, get wrong, or list beside a rare twin.
# fmt: off
_WORD_READINGS = {
    "东西": "dong1 xi5", "地方": "di4 fang5", "大夫": "dai4 fu5", "便宜": "pian2 yi5", "多少": "duo1 shao5",
    "中的": "zhong1 de5", "女儿": "nv3 er2", "好处": "hao3 chu4", "大都": "da4 dou1", "当天": "dang4 tian1",
    "得了": "de2 le5", "不得了": "bu4 de2 liao3", "结果": "jie2 guo3", "好吃": "hao3 chi1", "好玩": "hao3 wan2",
    "不是": "bu4 shi4", "还是": "hai2 shi4", "故事": "gu4 shi5", "生意": "sheng1 yi5", "告诉": "gao4 su5",
    "还钱": "huan2 qian2", "还书": "huan2 shu1", "长高": "zhang3 gao1", "长胖": "zhang3 pang4", "种花": "zhong4 hua1",
    "种菜": "zhong4 cai4", "撒盐": "sa3 yan2",
    "结实": "jie1 shi5", "太阳": "tai4 yang2", "几个": "ji3 ge4", "一个": "yi1 ge4", "暖和": "nuan3 huo5",
    "弹片": "dan4 pian4", "紧挨": "jin3 ai1", "刨坑": "pao2 keng1", "大喝一声": "da4 he4 yi1 sheng1",
    "怀揣": "huai2 chuai1", "乐评": "yue4 ping2", "参将": "can1 jiang4", "玄参": "xuan2 shen1", "弄干": "nong4 gan1",
    "妻子": "qi1 zi5", "孙子": "sun1 zi5", "这个": "zhe4 ge4", "那个": "na4 ge4", "哪个": "na3 ge4",
    "花儿": "hua1 er5", "一宿": "yi1 xiu3", "看门": "kan1 men2", "钉钉子": "ding4 ding1 zi5",
    "好久不见": "hao3 jiu3 bu4 jian4", "挑水": "tiao1 shui3",
}
# fmt: on


def choose_readings(
    text: str, original: str, words: Sequence[tuple[str, str]], *, neutral_tones: bool
) -> list[str | None]:
    """The reading of each character of the simplified `text`, or `None` for what has none.

    Args:
        original: The same text as it was written.
        words: Its words with their parts of speech.
        neutral_tones: A syllable that loses its tone inside a word, as in 朋友, is neutral. Otherwise it keeps its own.
    """
    resources = dictionaries.load()
    boundaries = {0, *itertools.accumulate(len(word) for word, _ in words)}
    logits = resources.polyphone_logits(text)
    listed: list[list[list[str]]] = [[[], []] for _ in text]
    for start, word in _candidate_words(text, boundaries):  # Longer ones come later, and win.
        for source, entry in enumerate(resources.word_readings(word)):
            for index, readings in enumerate(entry or (), start):
                listed[index][source] = readings
        for index, reading in enumerate(_WORD_READINGS.get(word, "").split(), start):
            listed[index] = [[reading], [reading]]
    by_rule = polyphone_rules.apply(text, words, [any(each) for each in listed])

    chosen: list[str | None] = []
    for index, (character, (pypinyin, cedict)) in enumerate(zip(text, listed, strict=True)):
        default = resources.default_reading(character)
        if default is None or character in "一不":  # The dictionaries write their sandhi into some words.
            chosen.append("bu5" if neutral_tones and default and cedict == ["bu5"] else default)
            continue
        scores = logits.get(index) or {default: 1.0}
        best = by_rule.get(index) or _vote(scores, pypinyin, cedict, _traditional_readings(original[index], character))
        # Only CC-CEDICT marks the neutral tone with care.
        chosen.append(cedict[0] if neutral_tones and cedict == [f"{best[:-1]}5"] else best)
    return chosen


def _vote(scores: dict[str, float], pypinyin: list[str], cedict: list[str], possible: Sequence[str]) -> str:
    """The reading with the highest sum of the model's logit and the dictionaries' votes."""

    def restore_tones(reading: str) -> list[str]:
        """A vote for a syllable that has lost its tone goes to those that it may have been."""
        is_neutral = reading[-1] == "5" and reading not in scores
        return [each for each in scores if is_neutral and each[:-1] == reading[:-1]] or [reading]

    pypinyin, cedict = (
        [each for reading in readings for each in restore_tones(reading)] for readings in (pypinyin, cedict)
    )
    floor = min(scores.values())
    votes = dict(scores)
    for readings, vote in zip((pypinyin, cedict), _VOTES, strict=True):
        for reading in dict.fromkeys(readings):
            votes[reading] = votes.get(reading, floor - 1) + vote
    if len(agreed := set(pypinyin) & set(cedict)) == 1:
        votes[agreed.pop()] += _AGREEMENT_BONUS
    return max(votes, key=lambda reading: (reading in possible, votes[reading]))


def _traditional_readings(written: str, simplified: str) -> list[str]:
    """The one reading of a traditional character, if it has only one: 髮 is fa4, although 发 is also fa1."""
    if written == simplified:
        return []
    readings = dictionaries.load().readings(written)
    return readings if len(readings) == 1 else []


def _candidate_words(text: str, boundaries: set[int]) -> Iterator[tuple[int, str]]:
    """Stretches that may be words, shortest first: whole words in a row, or a part of one."""
    for length in range(2, _MAX_WORD_LENGTH + 1):
        for start in range(len(text) - length + 1):
            end = start + length
            if (start in boundaries and end in boundaries) or boundaries.isdisjoint(range(start + 1, end)):
                yield start, text[start:end]
