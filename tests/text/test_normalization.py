"""Each kind of written form that the front end puts into words, and what must not be taken for it."""

import datetime
import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dalsegno.text import Frontend, english, languages, mandarin_numbers, polyphone_rules


def pairs(table):
    return [tuple(part.strip() for part in line.split("=>")) for line in table.strip().splitlines()]


STREETS = """
They moved to Birch St. It had no trees. => they moved to birch street. it had no trees.
She parked on Mill St. Nobody saw her. => she parked on mill street. nobody saw her.
Turn onto Pine Dr. The house is there. => turn onto pine drive. the house is there.
Ask Dr. He about St. Paul. Visit St Louis. => ask doctor he about saint paul. visit saint louis.
On Monday Dr. Lee saw Mount St. Helens. => on monday doctor lee saw mount saint helens.
The Wall St. Journal, on 5th Ave. today => the wall street journal, on fifth avenue today
4512 N. Maple Ln., Apt. 301, Salem, OR 97301 => forty-five twelve north maple lane, apartment three oh one, salem, oregon nine seven three zero one
90 Harbor Pkwy NW => ninety harbor parkway northwest
Jane Doe, MD, of Austin, TX => jane doe, md, of austin, texas
"""
DATES = """
Paid 2031/03/09. => paid march ninth, twenty thirty-one.
Paid 28.02.2019. => paid the twenty-eighth of february twenty nineteen.
By the 04.05.2021 => by the fourth of may twenty twenty-one
12-25-2021 or 25/12/2021 => december twenty-fifth, twenty twenty-one or the twenty-fifth of december twenty twenty-one
OCTOBER 22, 1987 => october twenty-second, nineteen eighty-seven
back april 2, or on may 5 => back april second, or on may fifth
they march 20 miles, and 5 may go => they march twenty miles, and five may go
the 2nd of june, 3-5 Aug. 2020 => the second of june, the third to the fifth of august twenty twenty
09-Mar-2018, Mar-09-2018 => the ninth of march twenty eighteen, march ninth, twenty eighteen
We left on 4 Jan. It snowed. => we left on the fourth of january. it snowed.
on 3/14, on 1/2 acre, since 06/2019 => on march fourteenth, on one half acre, since june twenty nineteen
2020-01-15T10:30 => january fifteenth, twenty twenty at ten thirty
version 1.10.12 => version one point ten point twelve
in 476 A.D. It fell => in four seventy-six a d. it fell
the 1960s-70s => the nineteen sixties to seventies
"""
TIMES = """
8.45 a.m. or 8.45 dollars => eight forty-five a m or eight point four five dollars
11am-3pm, 2-4 p.m. => eleven a m to three p m, two to four p m.
Mon-Fri 9:30 - 17:15 => monday to friday nine thirty to seventeen fifteen
6.15-7.45pm GMT => six fifteen to seven forty-five p m g m t
Be there at 5 p.m. We start then. => be there at five p m. we start then.
It took 2:03:01 => it took two hours three minutes and one second
"""
CODES = """
Ring 158-2046-7731. => ring one five eight, two zero four six, seven seven three one.
+44 (20) 7946 0958 => plus four four, two zero, seven nine four six, zero nine five eight
(415)-555-0199 ext. 204 => four one five, five five five, zero one nine nine extension two zero four
020 7946 0958 => zero two zero, seven nine four six, zero nine five eight
1-800-FLOWERS => one, eight hundred, flowers
call 5550142, or call 100 people => call five five five zero one four two, or call one hundred people
My PIN is 4821, room 304 => my pin is four eight two one, room three oh four
a 4-4-2 side, up +1.5 => a four-four-two side, up plus one point five
10.0.12.1 => one zero dot zero dot one two dot one
Mail jo.b@uni.ac.uk. Open https://example.org/a_1 => mail jo dot b at uni dot a c dot u k. open h t t p s colon slash slash example dot org slash a underscore one
"""
AMOUNTS = """
£8/week, a $9/mo plan, $5/guest => eight pounds per week, a nine dollar per month plan, five dollars per guest
$50k/yr, 20€/h, $2/100g => fifty thousand dollars per year, twenty euros per hour, two dollars per one hundred grams
9.8 m/s², 5 mg/kg/day, 90 words/min => nine point eight meters per second squared, five milligrams per kilogram per day, ninety words per minute
$1.5-2 million, $5-$10 => one point five to two million dollars, five to ten dollars
HK$5, 20 USD, ₹500, $3 dollars => five hong kong dollars, twenty u s dollars, five hundred rupees, three dollars
500 sq. ft. of it, 2 million kg, a 5-kg bag => five hundred square feet of it, two million kilograms, a five kilogram bag
a 27" screen, "I am 12" he said => a twenty-seven inch screen, i am twelve he said
4 x 6 cm, 2x5 kg, 5 ft. tall => four by six centimeters, two times five kilograms, five feet tall
1-1/2 in. wide, 3/1000, 120/80, 24/7, rated 9/10 => one and a half inches wide, three thousandths, one hundred twenty over eighty, twenty-four seven, rated nine out of ten
.1995, between 3-5 => point one nine nine five, between three and five
CHAPTER XIV. King Charles I, the book I read => chapter fourteen. king charles the first, the book i read
"""
MANDARIN = """
可以打12333热线，或拨95588 => 可以打幺二三三三热线，或拨九五五八八
给12348打电话，25/12/2021到期 => 给幺二三四八打电话，二零二一年十二月二十五日到期
打了12000个电话 => 打了一万两千个电话
1996.03入学，2001.9-2005.6在京 => 一九九六年三月入学，二零零一年九月到二零零五年六月在京
收于2015.06点，价格是1999.10 => 收于两千零一十五点零六点，价格是一千九百九十九点一零
09/2021到期，04-15，10.1号 => 二零二一年九月到期，四月十五日，十月一号
女排2-3不敌对手，客队102:99险胜，结果3-0 => 女排二比三不敌对手，客队一百零二比九十九险胜，结果三比零
需要2-3天，见图4-1，主场19:30开球 => 需要两到三天，见图四杠一，主场十九点三十分开球
C2C网站，O2O，H2O => C to C网站，O to O，H二O
5元/kg，$20/月，80次/分钟，5mg/L => 五元每千克，二十美元每月，八十次每分钟，五毫克每升
50w粉丝，60W的灯泡 => 五十万粉丝，六十瓦的灯泡
USD 20，3>=2，下午3pm，7:00 a.m. => 二十美元，三大于等于二，下午三点，上午七点
"""
# The marked character's reading. Each everyday use stands beside one that looks like it.
POLYPHONES = """
姐姐[教]教他 jiao1, 姐姐教[教]他 jiao1, 爸爸[教]我骑车 jiao1, 他[教]了十年 jiao1, 他信什么[教] jiao4, [教]会很大 jiao4
你来[量]量 liang2, [弹]一弹 tan2, 别[钻]进去 zuan1, 他被[调]到上海 diao4, 这[种]花 zhong3, [种]种原因 zhong3
天热睡不好[觉] jiao4, 你睡得了[觉]吗 jiao4, 补个[觉] jiao4, 睡了[觉]得好多了 jue2
请两天[假] jia4, 放个[假]消息 jia3, 出了趟[差] chai1, 上了他的[当] dang4, 有个[空]箱子 kong1
她一跳一跳[地]走了 de5, 一页一页[地]翻 de5, 话也不说[地]走了 de5, 家家[地]里有菜 di4, 他在扫[地] di4
"""


@pytest.mark.parametrize(
    ("text", "said"), [pair for kind in (STREETS, DATES, TIMES, CODES, AMOUNTS) for pair in pairs(kind)]
)
def test_english(text, said):
    assert Frontend()(text).pronunciation == said


@pytest.mark.parametrize(("text", "words"), pairs(MANDARIN))
def test_mandarin(text, words):
    assert Frontend()(text).normalized == words


@pytest.mark.parametrize("case", re.split(", |\n", POLYPHONES.strip()))
def test_everyday_polyphones(case):
    marked, reading = case.split()
    syllables = Frontend("zh", sandhi=False)(re.sub(r"[\[\]]", "", marked)).pronunciation.split()
    assert syllables[marked.index("[")] == reading


@given(st.dates(datetime.date(1900, 1, 1), datetime.date(2099, 12, 31)), st.sampled_from([str, str.upper, str.lower]))
def test_every_way_to_write_a_date_is_read_alike(date, case):
    def read(*forms):
        return {Frontend("en")(case(date.strftime(f"Due {form}."))).pronunciation for form in forms}

    assert (
        len(read("%B %d, %Y", "%b. %d, %Y".replace(".", "." * (date.month != 5)), "%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y"))
        == 1
    )
    assert len(read("%d %B %Y", "%d.%m.%Y", "%d-%b-%Y")) == 1


@given(
    st.integers(0, 10**10 - 1).map("{:010d}".format),
    st.sampled_from(["{}-{}-{}", "({}) {}-{}", "{}.{}.{}", "{} {} {}"]),
)
def test_a_phone_number_keeps_its_digits(digits, form):
    said = english.normalize(f"Try {form.format(digits[:3], digits[3:6], digits[6:])} now")
    assert (
        said.replace(",", "").replace("eight hundred", "eight zero zero") == f"Try {english.spell_digits(digits)} now"
    )


PARTS = [
    *"019.,:-/%$¥~ '\"()+@=<^#aAIx一地教睡年元打",
    "1995",
    "12",
    "st",
    "kg",
    "Dr.",
    "St ",
    "Main ",
    "pm",
    "May ",
    "the ",
]
PARTS += ["call ", ".com", "www.", "USD", " per ", ", CA", " million", "://", "800", "Mon", "est", "ft"]
TEXTS = st.lists(st.sampled_from(PARTS), min_size=1, max_size=10).map("".join)


@given(TEXTS)
def test_no_digit_is_left(text):
    assert not re.search(r"\d", english.normalize(text) + mandarin_numbers.normalize(text))


def apply_polyphone_rules(text):
    return polyphone_rules.apply(text, [(text, "x")], [False] * len(text))


@settings(max_examples=12, deadline=None)
@pytest.mark.parametrize(
    "function", [english.normalize, mandarin_numbers.normalize, apply_polyphone_rules, languages.guess_other]
)
@given(unit=st.lists(st.sampled_from(PARTS), min_size=1, max_size=4).map("".join))
def test_time_grows_as_the_text_does(function, unit):
    """Eight times the text would take 64 times as long if a pattern scanned the rest of it from each place."""

    def seconds(length):
        start = time.process_time()
        function(unit * (length // len(unit)))
        return time.process_time() - start

    short = seconds(1000)
    assert seconds(8000) < 20 * short + 0.1  # The clock ticks every 16 ms on Windows.
