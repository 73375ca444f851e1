"""Choosing each character's reading: a model of the sentence, two dictionaries of words, and some grammar vote."""

import itertools
import re
from collections.abc import Iterator, Sequence

from dalsegno.text import dictionaries

# In g2pM's logits: the votes of pypinyin and of CC-CEDICT. They were chosen on CPP's development split.
_VOTES = (5.5, 6.5)
_CERTAIN = 100.0
_LONGEST = 7

# Everyday words that the dictionaries lack, get wrong, or list beside a rare twin.
# fmt: off
_WORDS = {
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
_NUMERAL = "一二两三四五六七八九十百千万几"
_PERSON = "我你您他她它咱们"
# The model learnt from an encyclopedia, where these everyday uses are rare. Each pattern matches one character,
# and counts unless that lies inside a word of the dictionaries. With `!` before its reading it counts there too, and
# with `>` it does if no word began earlier: 都会 is dou1 hui4, but 成都会议 keeps its du1.
_GRAMMAR = [
    (rf"(?<=[{_PERSON}就还都也总可须])得(?![了到出分奖的过第病，。！？]|[冠亚]军|[金银铜]牌|多少分|$)", "dei3"),
    (rf"(?<=[{_PERSON}])得(?=第|[冠亚]军|[金银铜]牌|多少分)", "de2"),
    (r"(?<=[跑走说做写唱吃喝睡长过看听玩飞跳画讲干变打笑哭活穿搞弄累急气忙吓])得(?![分奖罪])", "!de5"),
    (rf"还(?=[钱书债款贷清完了回]|给[{_PERSON}]?[。，！了]|[我你他她](?:[钱书，。！？]|$|的?[{_NUMERAL}]))", "huan2"),
    (r"(?:(?<=[很太真多最更较么样挺越变加延拉])|(?<=非常|特别))长(?![得大出])", "chang2"),
    (r"(?<=[米尺寸不])长(?=[的，。！？]|$)", "chang2"),
    (r"(?<![很太真多最更较么样挺越变加延拉])长(?=[得出满着成]|了[一很不个])", "zhang3"),
    (rf"(?<=[{_NUMERAL}每哪])(?<![第之统唯万]一)只(?![有是能要好会在不])", "!zhi1"),
    (
        r"(?<=[这那])只(?![有是能要好会在不需说对限适])|(?<=[有养买像了])只(?=[小大]?[猫狗鸟鸡鸭兔羊虫猴]|小|老[虎鼠鹰])",
        "!zhi1",
    ),
    (rf"(?<=第[{_NUMERAL}])行|(?<=[{_NUMERAL}每])行(?=[字诗]|代码|文字)", "!hang2"),
    (r"(?<![大的际市个])都(?=会(?!区))", ">dou1"),
    (rf"(?<=[{_PERSON}师来])教(?=[{_PERSON}]|[数语英中]|孩子)|教(?=[英汉]语|[语中]文|数学)", "jiao1"),
    (rf"(?<![这那各每哪某此{_NUMERAL}])种(?=[了着满菜树])", "zhong4"),
    (rf"(?<=[{_PERSON}上还])背(?=着(?!手|[{_PERSON}]))|背(?=[不得]动)", "!bei1"),
    (r"(?:(?<=[很太真晒擦吹烘])|(?<=[晒擦吹]不|衣服|头发))干(?![什吗嘛活部涉预扰])", "!gan1"),
    (r"(?<=[很太真么挺])重(?![复新叠])|(?<=有多)重(?=[啊呢，。！？]|$)", "!zhong4"),
    (r"(?:(?<=[很太真么挺最更还])|(?<=成绩|质量|态度))差(?![异别距额错])", "!cha4"),
    (rf"为(?=[{_PERSON}]|人民|大家|什么|啥)", "wei4"),
    (r"调(?=[高低大小亮暗成好]|一[下调]|温度|音量)", "tiao2"),
    (r"切(?=[菜肉成开片丝碎好]|一[下刀块])", ">qie1"),
    (r"量(?=一[下量]|了量|体[温重]|血压)|(?<=量[一了])量", "liang2"),
    (r"(?<=姓)单|单(?=先生|女士|老师)", "shan4"),
    (r"(?<=[睡找猜够点见])着(?=了)|(?<=[睡找猜够用摸][不得])着", "!zhao2"),
    (r"(?<=[受吃忘走去做来办跑少免管][不得])了(?!解)", "!liao3"),
    (r"(?<=睡[个了一着])觉|(?<=睡了一|睡不着)觉", "!jiao4"),
    (r"(?<=[有没抽])空(?=[吗儿再就来，。？！]|$)", "!kong4"),
    (r"(?<![摔跌打推绊晕病])倒(?=了?一?[杯碗]|[水茶酒]|垃圾)", "!dao4"),
    (r"(?<=[去来吃喝见看听说做学想用玩读写住到爱当])过(?![去来程度分于年]|马路|好?日子|生日)", "guo5"),
    (r"(?<=[猜击命射打选看相])中(?=[了！]|$)|中(?=了[大头]?[奖毒计])", "!zhong4"),
    (rf"转(?=了?[{_NUMERAL}]+圈)", "zhuan4"),
    (r"(?<![三五打])更(?![名改换替迭正])", "geng4"),
    (r"(?:(?<=[很太真挺不好最更])难|难(?=[得吗啊吧]))", "nan2"),
    (r"(?<=[很太真挺不好])累(?![积计])|累(?=[得了吗死坏])", "lei4"),
    (r"咋(?![舌呼])", "za3"),
    (rf"(?<![误偏时温落反相出公交])差(?=[{_NUMERAL}]{{1,3}}(?:分|点|个|块|天))", "cha4"),
    (r"盛(?=了?一?[碗勺盘]|[饭汤菜]|米饭)", "cheng2"),
    (r"(?<![关联体])系(?=[好上着紧]?(?:鞋带|安全带|领带|围裙|扣子))", "!ji4"),
    (r"(?<=[很太真么挺较])薄(?!弱)", "!bao2"),
    (r"(?<![爆轰])炸(?=[鸡鱼虾酱糕]|薯|油条|丸子)", "!zha2"),
    (r"(?<![等期对接招虐优看款善亏])待(?=在|着|一会|了[一两三几]|[多很]久)", "!dai1"),
    (r"挑(?=[一几两][个件些下]|[出好了水])", "tiao1"),
    (r"(?<![关行用])卡(?=住)", "!qia3"),
    (r"撒(?=[上在了满盐]|一?[些点把])", "sa3"),
    (rf"哄(?=[{_PERSON}]|孩子|睡)", "hong3"),
    (r"(?<=姓)曾|曾(?=先生|女士|老师)", "zeng1"),
    (r"(?<=姓)解(?!释)", "xie4"),
    (r"(?<=姓)仇|仇(?=先生|女士|老师)", "qiu2"),
    (r"数(?=一数|一下|了数|[钱羊]|星星|不[清完过])|(?<=数[一了])数", "!shu3"),
]


def choose(text: str, original: str, words: Sequence[tuple[str, str]], *, weakened: bool) -> list[str | None]:
    """The reading of each character of the simplified `text`, or `None` for what has none.

    Args:
        original: The same text as it was written.
        words: Its words with their parts of speech.
        weakened: A syllable that loses its tone inside a word, as in 朋友, is neutral. Otherwise it keeps its own.
    """
    books = dictionaries.load()
    edges = {0, *itertools.accumulate(len(word) for word, _ in words)}
    modelled = books.scores(text)
    listed: list[list[list[str]]] = [[[], []] for _ in text]
    for start, word in _words_in(text, edges):  # Longer ones come later, and win.
        for source, entry in enumerate(books.entries(word)):
            for place, readings in enumerate(entry or (), start):
                listed[place][source] = readings
        for place, reading in enumerate(_WORDS.get(word, "").split(), start):
            listed[place] = [[reading], [reading]]
    ruled = dict(_by_parts_of_speech(words)) | dict(_by_grammar(text, edges, [any(each) for each in listed]))

    chosen: list[str | None] = []
    for place, (character, (first, second)) in enumerate(zip(text, listed, strict=True)):
        usual = books.usual(character)
        if usual is None or character in "一不":  # The dictionaries write their sandhi into some words.
            chosen.append("bu5" if weakened and usual and second == ["bu5"] else usual)
            continue
        scores = modelled.get(place) or {usual: 1.0}
        best = ruled.get(place) or _elected(scores, first, second, _narrowed(original[place], character))
        # Only CC-CEDICT marks the neutral tone with care.
        chosen.append(second[0] if weakened and second == [f"{best[:-1]}5"] else best)
    return chosen


def _elected(scores: dict[str, float], first: list[str], second: list[str], possible: Sequence[str]) -> str:
    def full(reading: str) -> list[str]:
        """A vote for a syllable that has lost its tone goes to those that it may have been."""
        is_weakened = reading[-1] == "5" and reading not in scores
        return [each for each in scores if is_weakened and each[:-1] == reading[:-1]] or [reading]

    first, second = ([each for reading in readings for each in full(reading)] for readings in (first, second))
    floor = min(scores.values())
    votes = dict(scores)
    for readings, vote in zip((first, second), _VOTES, strict=True):
        for reading in dict.fromkeys(readings):
            votes[reading] = votes.get(reading, floor - 1) + vote
    if len(agreed := set(first) & set(second)) == 1:
        votes[agreed.pop()] += _CERTAIN
    return max(votes, key=lambda reading: (reading in possible, votes[reading]))


def _narrowed(written: str, simplified: str) -> list[str]:
    """A traditional character may have fewer readings than the one that it was merged into: 髮 is only fa4."""
    if written == simplified:
        return []
    readings = dictionaries.load().readings(written)
    return readings if len(readings) == 1 else []


def _words_in(text: str, edges: set[int]) -> Iterator[tuple[int, str]]:
    """Stretches that may be words, shortest first: whole words in a row, or a part of one."""
    for length in range(2, _LONGEST + 1):
        for start in range(len(text) - length + 1):
            end = start + length
            if (start in edges and end in edges) or edges.isdisjoint(range(start + 1, end)):
                yield start, text[start:end]


def _by_parts_of_speech(words: Sequence[tuple[str, str]]) -> Iterator[tuple[int, str]]:
    """The particles 地 and 得, and the 得 that means "must"."""
    end = 0
    for (before, kind), (word, own_kind), (after, next_kind) in zip(
        [("", "x"), *words], words, [*words[1:], ("", "x")], strict=False
    ):
        end += len(word)
        acts = next_kind[0] in "vpd" or next_kind == "ad" or after in ("问", "小心")
        if word == "地":  # 高兴地说: between a manner and a verb.
            is_manner = len(before) > 1 and (kind[0] in "abdilvz" or before in ("大声", "小声", "一步", "生气"))
            if is_manner and acts and after not in ("是", "有", "为", "位于"):
                yield end - 1, "de5"
        elif re.fullmatch(r"(.)\1地", word) or (word[-1] == "地" and own_kind == "z"):  # 悄悄地
            yield end - 1, "de5"
        elif word == "得":
            is_verb = kind[0] in "va" or before == "高兴"
            if is_verb and (next_kind[0] in "adz" or after.startswith("怎") or (kind[0] != "v" and acts)):
                yield end - 1, "de5"  # 跑得很快: between a verb and its result.
            elif (not before or kind == "t" or before in "这那") and acts:
                yield end - 1, "dei3"


def _by_grammar(text: str, edges: set[int], is_listed: Sequence[bool]) -> Iterator[tuple[int, str]]:
    for pattern, reading in _GRAMMAR:
        for place in (match.start() for match in re.finditer(pattern, text)):
            is_alone = {place, place + 1} <= edges
            if reading[0] == "!" or (place in edges if reading[0] == ">" else is_alone or not is_listed[place]):
                yield place, reading.lstrip("!>")
