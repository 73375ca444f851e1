"""The text front end, its lexicons and its symbol table."""

import json
import re
import runpy
import sys
import time

import pytest
import torch
from harness import ROOT
from hypothesis import given
from hypothesis import strategies as st

import dalsegno as ds
from dalsegno.text import Frontend, Symbols, dictionaries, english, mandarin_numbers, sentences

OLD_SYMBOLS = "ka2 erpu3iw4sn1htjycbzogmldxqf5vPIY"


def pairs(table):
    return [tuple(part.strip() for part in line.split("=>")) for line in table.strip().splitlines()]


SPOKEN = """
银行 => yin2 hang2
音乐 => yin1 yue4
绿的 => lv4 de5
永远 => yong2 yuan3
不是 => bu2 shi4
一天 => yi4 tian1
一样 => yi2 yang4
第一天 => di4 yi1 tian1
第2名 => di4 er4 ming2
统一，十一月一日 => tong3 yi1 , shi2 yi1 yue4 yi1 ri4
看一看，好不好？ => kan4 yi5 kan4 , hao3 bu5 hao3 ?
我很好 => wo3 hen2 hao3
展览馆 => zhan2 lan2 guan3
小老虎 => xiao3 lao2 hu3
他还没还钱 => ta1 hai2 mei2 huan2 qian2
跑得快 => pao3 de5 kuai4
高兴地说 => gao1 xing4 de5 shuo1
請問銀行怎麼走？頭髮很長。 => qing3 wen4 yin2 hang2 zen3 me5 zou3 ? tou2 fa5 hen3 chang2 .
“他的iPhone（新）”！ => ta1 de5 IPHONE ( xin1 ) !
ni3 hao3 shi4 jie4 => ni3 hao3 shi4 jie4
Nǐhǎo, lǜ sè, nu:3 => ni3 hao3 , lv4 se4 , nv3
我{行=hang2}了，{ni3 hao3} => wo3 hang2 le5 , ni3 hao3
他 在 银 行，不 是 => ta1 zai4 yin2 hang2 , bu2 shi4
广 guang3 州 zhou1 哪儿 nar3 => guang3 zhou1 nar3
NI3 HAO3 => ni3 hao3
hao3 wan2r => hao3 wanr2
小姐，姐姐，椅子 => xiao2 jie5 , jie3 jie5 , yi3 zi5
一动不动，请按1查询 => yi2 dong4 bu2 dong4 , qing3 an4 yi1 cha2 xun2
成都会议，我都会 => cheng2 du1 hui4 yi4 , wo3 dou1 hui4
一切好，请调低 => yi2 qie4 hao3 , qing3 tiao2 di1
我去过上海 => wo3 qu4 guo5 shang4 hai3
悄悄地走，开心地笑，这块地大 => qiao1 qiao1 de5 zou3 , kai1 xin1 de5 xiao4 , zhe4 kuai4 di4 da4
明天得去，她得第一，累得要命 => ming2 tian1 dei3 qu4 , ta1 de2 di4 yi1 , lei4 de5 yao4 ming4
一点儿也不难 => yi4 dian3 er5 ye3 bu4 nan2
A café's "menu" -- fine... => a cafe's menu, fine.
Say {HH AH0 L OW1} to {GIF=jif} => say {HH AH0 L OW1} to jif
"""
NORMALIZED = """
1995年 => 一九九五年
62％ => 百分之六十二
涨了3.2%，跌了-5% => 涨了百分之三点二，跌了负百分之五
2023-10-01，08:05 => 二零二三年十月一日，八点零五分
电话13812345678 => 电话幺三八幺二三四五六七八
1/3的人 => 三分之一的人
2个，2月2日，22个 => 两个，二月二日，二十二个
卖¥5,999.50 => 卖五千九百九十九元五角
卖$3.50 => 卖三美元五十美分
有１０００１人，100010000人 => 有一万零一人，一亿零一万人
重12.5kg，气温-5℃ => 重十二点五千克，气温零下五摄氏度
比分21:15，以21:15战胜，9:30pm => 比分二十一比十五，以二十一比十五战胜，下午九点三十分
2000年，有2000年历史，98年3月，2024-01 => 二零零零年，有两千年历史，九八年三月，二零二四年一月
打110，客服10086，打110分 => 打幺幺零，客服幺零零八六，打一百一十分
花了$1.5M，100$，RMB20 => 花了一百五十万美元，一百美元，二十元
-3~5℃，-10℃~-5℃的100㎡ => 零下三到五摄氏度，零下十摄氏度到零下五摄氏度的一百平方米
3 1/2个，6/2=3，2^10 => 三又二分之一个，六除以二等于三，二的十次方
第Ⅲ章见a.com => 第三章见a点com
$3.50 => three dollars and fifty cents
£1.01 or €5 million => one pound and one penny or five million euros
The 1st, 22nd and 40th => The first, twenty-second and fortieth
Dr. Lee lives on Elm St. => Doctor Lee lives on Elm Street.
Jan. 3, 1995 at 3:05 pm => January third, nineteen ninety-five at three oh five P M
1,234.5 or -2, 62% => one thousand two hundred thirty-four point five or minus two, sixty-two percent
2 1/2 lbs in the 1990s => two and a half pounds in the nineteen nineties
Call 555-0142 => Call five five five, zero one four two
Henry VIII, Part I, and I => Henry the eighth, Part one, and I
John F. Kennedy had a plan B. It failed => John F Kennedy had a plan B. It failed
In the U.S. We saw the U.S. Army => In the U S. We saw the U S Army
4 July 1776, March 3-5 => the fourth of July seventeen seventy-six, March third to fifth
a $5 bill, a 5km run, $5-10 => a five dollar bill, a five kilometer run, five to ten dollars
Fig. 3, pp. 10-12 => figure three, pages ten to twelve
Call 911, hon. 500-1500 men => Call nine one one, hon. five hundred to fifteen hundred men
5'11", 1 ft, 3x4, 10k => five foot eleven, one foot, three times four, ten thousand
See www.example.com. => See w w w dot example dot com.
"""


@pytest.mark.parametrize(("text", "said"), pairs(SPOKEN))
def test_pronunciation(text, said):
    assert Frontend()(text).pronunciation == said


@pytest.mark.parametrize(("text", "words"), pairs(NORMALIZED))
def test_normalization(text, words):
    assert Frontend()(text).normalized == words


def test_polyphones_in_context(shared, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    reading_of = runpy.run_path(str(ROOT / "benchmarks/polyphones.py"))["reading_of"]
    lines = (shared / "mandarin/polyphones/cpp_test_500.tsv").read_text("utf-8").replace("u:", "v").splitlines()
    assert sum(reading_of(line.split("\t")[0]) == line.split("\t")[1] for line in lines) >= 0.966 * len(lines)


def test_the_command(cli, tmp_path):
    assert json.loads(cli("text", "不是1天", "--json")[1]) == {
        "language": "zh",
        "normalized": "不是一天",
        "pronunciation": "bu2 shi4 yi4 tian1",
        "unknown": [],
    }
    assert "bu4 shi4 yi1 tian1 yong3 yuan3" in cli("text", "不是一天永远", "--no-sandhi")[1]
    assert "负三" in cli("text", "-3", "--language", "zh")[1]
    status, _, errors = cli("text", "你好，☃")
    assert status == 0 and "'☃' (U+2603) at position 4" in errors
    status, _, errors = cli("text", "好", "--lexicon", tmp_path / "absent.txt")
    assert status == 1 and "absent.txt" in errors


def test_mistyped_pinyin_is_refused():
    with pytest.raises(ds.DataError, match="'hao6' is not a syllable"):
        Frontend()("ni3 hao6 shi4 jie4")


@pytest.mark.parametrize(("entries", "message"), [({"银行": "yin hang"}, "'yin' is not"), ({"好": ""}, "Give both")])
def test_a_bad_mapping_is_refused_before_any_text(entries, message):
    with pytest.raises(ds.DataError, match=message):
        Frontend(lexicon=entries)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "g2pM", None)
    monkeypatch.setattr(dictionaries, "load", dictionaries.MandarinDictionaries)
    assert Frontend()("ni3 hao3").pronunciation == "ni3 hao3"
    with pytest.raises(ds.ConfigError, match="mandarin extra"):
        Frontend()("你好")


def test_braces_outrank_the_lexicon_and_that_outranks_all_else():
    read = Frontend(lexicon={"永远": "yong3 yuan3", "銀行": "yin2 xing2", "SQL": "sequel", "2": "deuce", "US": "U S"})
    assert read("永远，银行，银{行=hang2}").pronunciation == "yong3 yuan3 , yin2 xing2 , yin2 hang2"
    assert read("永 远").pronunciation == "yong3 yuan3"
    assert read("SQL 2, 22, US and us").pronunciation == "sequel deuce, twenty-two, u s and us"


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("单田芳 shan4 tian2 fang1\n乐乐 le4 le5\n", "utf-8"),
        ("# Names\r\n\r\n单田芳\tshan4 tian2 fang1\r\n乐乐\tle4 le5", "utf-16"),
        ('My words;\n;\nPinyin;Word\n"shàn tián fāng";单田芳\nle4le5;乐乐\n', "utf-8-sig"),
        ("id,word,note,pinyin\n1,单田芳,,shan4 tian2 fang1\n2,乐乐,a name,le4 le5\n", "utf-8"),
        ("词语，拼音\n单田芳，shan4 tian2 fang1\n乐乐：le4 le5\n", "gbk"),
    ],
)
def test_lexicon_files_as_people_save_them(tmp_path, content, encoding):
    (tmp_path / "词典.csv").write_bytes(content.encode(encoding))
    assert Frontend(lexicon=tmp_path / "词典.csv")("单田芳乐乐").pronunciation == "shan4 tian2 fang1 le4 le5"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no entries"),
        ("好 hao3\n银行\n", "line 2: it has '银行' alone"),
        ("银行 yin2 hang7\n", "line 1: 'hang7' is not a syllable"),
        ("银行 yin hang\n", "line 1: 'yin' is not a syllable"),
        ("yin2 hang2\t银行\n", "line 1: the pinyin 'yin2 hang2' stands where the word should"),
        ("好 hao3\n好 hao4\n", "line 2: line 1 gives"),
    ],
)
def test_a_bad_lexicon_is_refused_by_line(tmp_path, content, message):
    (tmp_path / "words.txt").write_text(content, encoding="utf-8")
    with pytest.raises(ds.DataError, match=message):
        Frontend(lexicon=tmp_path / "words.txt")


@pytest.fixture
def old(tmp_path):
    numbered = list(enumerate(OLD_SYMBOLS))
    (tmp_path / "vacab.json").write_text(json.dumps({"VOCAB": {c: n for n, c in numbered}, "IVOCAB": dict(numbered)}))
    return Symbols.read(tmp_path / "vacab.json")


def test_an_old_vocabulary_keeps_its_ids_and_gains_padding(old):
    ids = [13, 9, 8, 3, 15, 1, 22, 8]
    assert old.encode("ni3 hao3") == old.encode(Frontend(sandhi=False)("你 好")) == ids
    assert (old.pad_id, old.decode([0])) == (35, ["k"])
    assert old.decode(torch.tensor([*ids, old.pad_id])) == list("ni3 hao3")
    with pytest.raises(ds.DataError, match="',' at position 4"):
        old.encode("ni3, hao3")
    with pytest.raises(ds.DataError, match="',' at position 3"):
        old.encode(Frontend()("你好，好"))
    with pytest.raises(ds.DataError, match="99 at position 2"):
        old.decode([1, 99])


@pytest.mark.parametrize(
    "content",
    ["", "[]", "{}", '{"VOCAB": {"a": 0, "b": 0}}', '{"VOCAB": {"a": 1}}', '{"VOCAB": {"a": 0}, "IVOCAB": {"0": "b"}}'],
)
def test_a_bad_vocabulary_is_refused(tmp_path, content):
    (tmp_path / "vocab.json").write_text(content)
    with pytest.raises(ds.DataError, match="vocab.json"):
        Symbols.read(tmp_path / "vocab.json")


def test_a_table_travels_with_a_run(old, folder):
    with ds.Run(folder) as run:
        run.track(symbols=old)
        list(run.steps(until=1))
    table = Symbols()
    assert table.pad_id == 0
    table.load_state_dict(ds.load(folder)["symbols"])
    assert (table.names, table.pad_id) == (old.names, 35)


PARTS = [*"0129.,:-/%$¥~ '\"()!一不行了好個，。…２aZé", "1995", "年", "st", "kg", "Dr.", "ni3", "pm", "{a1}", " IV"]


@given(st.lists(st.sampled_from(PARTS), max_size=12).map("".join), st.sampled_from(["zh", "en"]))
def test_every_number_is_spoken(text, language):
    said = Frontend(language)(text).pronunciation
    assert not re.search(r"(?<![a-z])\d|[06-9]" if language == "zh" else r"\d", said)
    assert said == " ".join(said.split())


@given(st.text(max_size=20), st.sampled_from([None, "zh", "en"]))
def test_any_text_is_read_or_refused(text, language):
    try:
        reading = Frontend(language)(text)
        assert "".join(Symbols().decode(Symbols().encode(reading))) == reading.pronunciation
    except ds.DataError as error:
        assert "position" in str(error) or "syllable" in str(error)


@given(st.integers(0, 10**12 - 1))
def test_numbers_read_back(number):
    def value(words, units, digits):
        for name, size in units:
            if name in words:
                at = words.index(name)
                return (value(words[:at], units, digits) or 1) * size + value(words[at + 1 :], units, digits)
        return sum(digits[word] for word in words)

    chinese = {each: digit for digit, each in enumerate("零一二三四五六七八九")} | {"两": 2}
    assert (
        value(
            mandarin_numbers.cardinal(number),
            [("亿", 10**8), ("万", 10**4), ("千", 1000), ("百", 100), ("十", 10)],
            chinese,
        )
        == number
    )
    scales = [("billion", 10**9), ("million", 10**6), ("thousand", 1000), ("hundred", 100)]
    assert value(english.cardinal(number).split(), scales, {english.cardinal(n): n for n in range(100)}) == number


@given(st.text("ab ,.?", max_size=60), st.integers(1, 20))
def test_splitting_loses_no_word(text, longest):
    assert re.findall("[ab]+", " ".join(part for part, _ in sentences.split(text, longest))) == re.findall(
        "[ab]+", text
    )


@pytest.mark.parametrize("unit", ["1", "1,", "1.", "1-", "a", "a.", ".a", "A. ", "+1 ", " ", "!"])
def test_time_is_linear_up_to_the_limit(unit):
    start = time.process_time()
    for language in ("en", "zh"):
        Frontend(language)(unit * (5000 // len(unit)))
    assert time.process_time() - start < 3
    with pytest.raises(ds.DataError, match="limit is 100,000"):
        Frontend()(unit * 100_001)
