"""Rules of grammar for the everyday uses of polyphones, which a model that learnt from an encyclopedia misses."""

import itertools
import re
from collections.abc import Iterator, Sequence

_NUMERAL = "一二两三四五六七八九十百千万几"
_PERSON = "我你您他她它咱们"
# fmt: off
# How these are read as verbs. As nouns or measure words they are read otherwise.
_VERBS = {"教": "jiao1", "量": "liang2", "弹": "tan2", "调": "tiao2", "挑": "tiao1", "数": "shu3", "称": "cheng1",
          "缝": "feng2", "种": "zhong4", "钻": "zuan1", "处": "chu3", "铺": "pu1", "塞": "sai1", "盛": "cheng2",
          "磨": "mo2", "扇": "shan1", "卷": "juan3", "钉": "ding4", "切": "qie1", "藏": "cang2", "担": "dan1"}
# Verbs and objects that other words may part, as in 请了三天假. First with the object's reading, then with the verb's.
_OBJECTS = [("请放休销", "假", "jia4"), ("理染烫", "发", "fa4"), ("出", "差", "chai1"),
            ("上", "当", "dang4"), ("照", "相", "xiang4"), ("抽有没", "空", "kong4"), ("有留裂", "缝", "feng4")]
_VERBS_BY_OBJECT = [("倒", "[水茶酒油]|咖啡|垃圾", "dao4"), ("中", "[大头]?奖|[毒暑]", "zhong4"),
                    ("弹", "[琴曲]|钢琴|吉他", "tan2"), ("种", "[树菜花草]|庄稼", "zhong4")]
# fmt: on
# An aspect marker or a complement, and then a count or an owner: 睡不着觉, 请了三天假, 上他的当.
_INFIX = (
    rf"(?:[得不]?[着好完够成了过]{{1,2}})?"
    rf"(?:什么|[{_PERSON}]{{1,2}}的|[{_NUMERAL}半]{{0,3}}(?:[个次趟天周回张条道杯点些棵首]|会儿?|下午|晚上))?"
)
_OBJECT_END = r"(?=[吧吗呢啊呀啦了再就去来回]|\W|$)"  # In 放个假消息, it is no object.
_NOT_COUNTED = rf"(?<![{_NUMERAL}这那哪每各某此该的第])"


def _verb_rules(verb: str, reading: str) -> Iterator[tuple[str, str]]:
    """The frames in which only a verb can stand."""
    yield rf"{_NOT_COUNTED}{verb}(?=[了着过得]|一[下点些]|起来|[到进好完]|不[了动好完])", reading
    yield rf"(?:(?<=[想要会能别请再没去来])|(?<=[帮给][{_PERSON}])|(?<=怎么)){verb}(?![{_NUMERAL}])", reading
    if verb not in "种处钉":  # 种种 and 处处 are measure words doubled, and 铁钉钉 begins with the noun.
        yield rf"{_NOT_COUNTED}{verb}(?=[一了不没]?{verb})|(?<={verb})(?<!一{verb}){verb}", f"!{reading}"
        yield rf"(?<={verb}[一了不没])(?<![{_NUMERAL}]{verb}一){verb}", f"!{reading}"


# Each pattern matches one character, or has it as its last group. It counts unless that lies inside a word of the
# dictionaries. With `!` before its reading it counts there too, and with `>` it does if no word began earlier: 都会 is
# dou1 hui4, but 成都会议 keeps its du1. Of two that match, the later wins.
_GRAMMAR = [
    *(rule for verb, reading in _VERBS.items() for rule in _verb_rules(verb, reading)),
    (rf"[睡补]{_INFIX}(?:[好大懒]|安稳|回笼)?(觉)|的(觉)", "jiao4"),
    *((rf"[{verbs}]{_INFIX}[长病事]?({noun}){_OBJECT_END}", reading) for verbs, noun, reading in _OBJECTS),
    *(
        (rf"{_NOT_COUNTED}{verb}(?=(?!{nouns}){_INFIX}(?:{nouns}))", reading)
        for verb, nouns, reading in _VERBS_BY_OBJECT
    ),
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
    (
        rf"(?<=[{_PERSON}师来谁好难])教(?![徒派义会主])|教(?=[小中大]学|[初高]中)|教(?=[{_PERSON}]|[英汉]语|[语中]文|[数化]学|物理|历史|孩子|学生)",
        "jiao1",
    ),
    (rf"教(?=会了?[{_PERSON}])", ">jiao1"),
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
    (r"着(?=(?:了|什么)[急凉火迷])", "zhao2"),
    (rf"(?<=被)调|调(?=[到往去][^\W{_NUMERAL}最合])", "diao4"),
    (r"(?<=正在)教|教(?=[弟妹哥姐爸妈爷奶]{2}|[儿孙]子|女儿|别人|大家)", "jiao1"),
    (r"(?<![西青川滇康进入])藏(?=在)", "cang2"),
    (rf"(?<=[{_NUMERAL}半][天周])假{_OBJECT_END}", "jia4"),
    (r"(?<=一)觉(?=[醒睡])", "!jiao4"),
    # After a doubled word, a negation or a likeness, 地 makes an adverb: 一拐一拐地走, 头也不回地走, 疯了似地跑.
    (r"(\w{1,3})[又接]?\1(地)(?=\w)(?![的都是也里上下])", "de5"),
    (r"一\w一\w(地)(?=\w)(?![的都是也里上下方区])", "!de5"),
    (r"(?:也不\w|[很太毫从绝][不无]\w\w|[似般]|一样)(地)(?=\w)(?![的都是也里])", "de5"),
    (r"(?<=[天周月再就得要没已经后])还(?=[，。！？吧]|$)", "huan2"),
    (r"(?<=[又上里面也还都就])长(?=了)", "zhang3"),
    (r"重(?=[写说做算画读来考录]一[遍次下])", ">chong2"),
    (r"(?<=[这那上下哪]一)行(?![人])", "!hang2"),
    (r"(?<=[吹推撞摔绊砍刮压])倒(?=了|在)", "!dao3"),
    (r"(?:(?<=[巾服发子漆水汗])|(?<=已经))干(?=了[，。！？吗]|了$|透)", "gan1"),
    (r"吐(?=了(?:一[地身]|[，。！？]|$))|(?<=[想要])吐(?=[，。！？了]|$)", "tu4"),
    (r"把\w{1,4}(落)(?=在|下了)", "la4"),
    (r"转(?=一?转(?!\w{2}))|(?<=转)转(?!\w{2})|(?<=转一)转", "!zhuan4"),
    (rf"背(?=一?背[{_PERSON}])|(?<=背)背(?=[{_PERSON}])", "!bei1"),
    (r"(?<=[这那]事)得(?=\w)|(?<=[这那]事儿)得(?=\w)", "dei3"),
]
_COMPILED = [(re.compile(pattern), reading) for pattern, reading in _GRAMMAR]


def apply(text: str, words: Sequence[tuple[str, str]], is_listed: Sequence[bool]) -> dict[int, str]:
    """The reading for the index of each character that a rule decides.

    Args:
        words: The text's words with their parts of speech.
        is_listed: For each character, whether it lies in a word of the dictionaries.
    """
    boundaries = {0, *itertools.accumulate(len(word) for word, _ in words)}
    return dict(_apply_pos_rules(words)) | dict(_apply_grammar_rules(text, boundaries, is_listed))


def _apply_pos_rules(words: Sequence[tuple[str, str]]) -> Iterator[tuple[int, str]]:
    """Yield the index and reading of the particles 地 and 得, and of the 得 that means must."""
    end = 0
    for (before, previous_tag), (word, tag), (after, next_tag) in zip(
        [("", "x"), *words], words, [*words[1:], ("", "x")], strict=False
    ):
        end += len(word)
        precedes_predicate = next_tag[0] in "vpd" or next_tag == "ad" or after in ("问", "小心")
        if word == "地" and previous_tag == "o":  # 砰地: after a sound.
            yield end - 1, "de5"
        elif word == "地":  # 高兴地说: between a manner and a verb.
            is_manner = len(before) > 1 and (previous_tag[0] in "abdilvz" or before in ("大声", "小声", "一步", "生气"))
            if is_manner and precedes_predicate and after not in ("是", "有", "为", "位于"):
                yield end - 1, "de5"
        elif re.fullmatch(r"(.)\1地", word) or (word[-1] == "地" and tag == "z"):  # 悄悄地
            yield end - 1, "de5"
        elif word == "得":
            is_verb = previous_tag[0] in "va" or before == "高兴"
            if is_verb and (
                next_tag[0] in "adz" or after.startswith("怎") or (previous_tag[0] != "v" and precedes_predicate)
            ):
                yield end - 1, "de5"  # 跑得很快: between a verb and its result.
            elif (not before or previous_tag == "t" or before in "这那") and precedes_predicate:
                yield end - 1, "dei3"


def _apply_grammar_rules(text: str, boundaries: set[int], is_listed: Sequence[bool]) -> Iterator[tuple[int, str]]:
    """Yield the index and reading of each character that a rule of `_GRAMMAR` decides."""
    for pattern, reading in _COMPILED:
        for index in (match.start(match.lastindex or 0) for match in pattern.finditer(text)):
            if reading.startswith("!"):
                applies = True
            elif reading.startswith(">"):
                applies = index in boundaries
            else:
                applies = {index, index + 1} <= boundaries or not is_listed[index]
            if applies:
                yield index, reading.lstrip("!>")
