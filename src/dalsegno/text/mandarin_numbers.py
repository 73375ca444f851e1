"""Mandarin text normalization: writing out numbers, dates, times, money and phone numbers."""

import re
from collections.abc import Callable
from decimal import Decimal

from dalsegno.text import characters, english

_DIGITS = "零一二三四五六七八九"
_PLACE_VALUES = {"亿": 10**8, "万": 10**4, "千": 1000, "百": 100, "十": 10}
_SCALES = {"K": 10**3, "M": 10**6, "B": 10**9}
_CENTS = {"美元": "美分", "港元": "港仙", "欧元": "欧分", "英镑": "便士"}
# fmt: off
_CURRENCIES = {"¥": "元", "RMB": "元", "CNY": "元", "$": "美元", "US$": "美元", "USD": "美元", "HK$": "港元",
               "HKD": "港元", "€": "欧元", "EUR": "欧元", "£": "英镑", "GBP": "英镑", "JPY": "日元", "JP¥": "日元",
               "₩": "韩元", "KRW": "韩元", "NT$": "新台币", "TWD": "新台币", "A$": "澳元", "AUD": "澳元", "C$": "加元",
               "CAD": "加元", "S$": "新加坡元", "SGD": "新加坡元", "CHF": "瑞士法郎", "₽": "卢布", "₹": "卢比",
               "฿": "泰铢"}
_UNITS = {"km/h": "公里每小时", "m/s": "米每秒", "km²": "平方公里", "cm²": "平方厘米", "m²": "平方米", "m³": "立方米",
          "km": "公里", "cm": "厘米", "mm": "毫米", "m": "米", "kg": "千克", "mg": "毫克", "g": "克", "ml": "毫升",
          "mL": "毫升", "L": "升", "ms": "毫秒", "min": "分钟", "s": "秒", "h": "小时", "kHz": "千赫", "Hz": "赫兹",
          "kW": "千瓦", "dB": "分贝", "°C": "摄氏度", "°F": "华氏度", "°": "度",
          "KM": "公里", "CM": "厘米", "KG": "千克", "Kg": "千克", "ML": "毫升", "t": "吨", "V": "伏", "kV": "千伏",
          "mAh": "毫安时", "kWh": "千瓦时", "MHz": "兆赫", "GHz": "吉赫", "mm²": "平方毫米", "cm³": "立方厘米",
          "m2": "平方米", "m3": "立方米", "km2": "平方公里", "cm2": "平方厘米", "μg": "微克", "μm": "微米",
          "nm": "纳米", "dm": "分米", "mol": "摩尔", "mmol": "毫摩尔", "kcal": "千卡", "kJ": "千焦", "kPa": "千帕",
          "MPa": "兆帕", "MW": "兆瓦", "W": "瓦", "mA": "毫安", "Ω": "欧姆", "Mbps": "兆比特每秒", "rpm": "转每分钟",
          "lb": "磅"}
# What follows the slash of a rate, besides the units.
_DIVISORS = {"d": "天", "l": "升", "s²": "二次方秒"}
_SIGNS = {"+": "加", "=": "等于", "×": "乘", "÷": "除以", "±": "正负", "&": "和", "@": "艾特", "%": "百分号", "°": "度",
          "²": "的平方", "³": "的立方", "<": "小于", ">": "大于", "≤": "小于等于", "≥": "大于等于", "≈": "约等于",
          "<=": "小于等于", ">=": "大于等于", "≠": "不等于", "√": "根号", "∞": "无穷大", "π": "派"}
# fmt: on
# What is counted takes 两, and what is numbered (2月, 2号, 2楼, 2年级) takes 二.
_MEASURE_WORD = (
    "(?!年级|次方|次元|分之)(?:[个位名人只条件张本次遍天周年岁点分秒块元角毛斤吨米克升倍种台辆家所份杯瓶碗双对套把篇首"
    "部场项句节门口头匹棵朵片颗粒根支座间架艘封页箱包袋趟步笔款类群批枚晚百千万亿]|小时|星期|公[里斤]|[厘毫]米|[美欧港日]元|英[镑里]|[平立]方)"
)
_BEFORE_AMOUNTS = "[¥$€£=+*×约达报收涨跌价格额计值率数]|收于|报于|[涨跌升降][至到]|等于|[A-Z]{3}"
_BEFORE_SCORES = "比分|比例尺?|比值|比率|配比|定格|改写|战成|打成|扳成|追成|总分|局分|爆冷|半场"
_AFTER_SCORES = (
    "比分|比例|[战获险大完小力取告惜惨落]?[胜败负](?![责担])|击败|不敌|[战打踢逼扳追]平|平局|领先|落后|输[给了球掉]|赢[了球下得]|"
    "淘汰|逆转|绝杀|横扫|力克|力压|轻取|拿下|晋级|夺冠"
)
_NUMBER = r"(?<!\d)(?:[1-9]\d{0,2}(?:,\d{3}){1,6}(?!\d)|\d++)(?:\.\d++)?"
_YEAR = r"(?<![\d.])(?:1\d|2[01])\d\d"
_RECENT_YEAR = r"(?:19|20)\d\d"
_MONTH, _DAY = r"(?:1[0-2]|0?[1-9])", r"(?:3[01]|[12]\d|0?[1-9])"


def spell_digits(text: str) -> str:
    """Read the digits one by one."""
    return "".join(_DIGITS[int(digit)] for digit in text if digit.isdecimal())


def cardinal(number: int) -> str:
    """The words for a whole number from 0 to below 10¹⁶."""

    def spell(number: int) -> str:
        if number < 10:
            return _DIGITS[number]
        name, size = next((name, size) for name, size in _PLACE_VALUES.items() if number >= size)
        high, low = divmod(number, size)
        head = "两" if high == 2 and size >= 1000 else spell(high)
        if not low:
            return head + name
        zero = "零" if low < size // 10 else ""
        return head + name + zero + spell(low)

    return re.sub("^一十", "十", spell(number))


def _expand_number(text: str, *, amount: bool = True) -> str:
    """Digits that are not known to be an `amount` are a code if there are many."""
    whole, point, fraction = text.replace(",", "").partition(".")
    longest = 16 if amount or point or "," in text or whole.endswith("0000") else 8
    is_code = len(whole) > longest or whole.startswith("0")
    return (spell_digits(whole) if is_code else cardinal(int(whole))) + (f"点{spell_digits(fraction)}" if point else "")


def _expand_count(text: str) -> str:
    return "两" if text == "2" else _expand_number(text)


def _expand_phone(text: str) -> str:
    return spell_digits(text).replace("一", "幺")


def _expand_date(match: re.Match[str]) -> str:
    return f"{spell_digits(match[1])}年{cardinal(int(match[3]))}月{cardinal(int(match[4]))}日"


def _expand_date_with_year_last(match: re.Match[str]) -> str:
    """The month is first, unless it cannot be or full stops part the numbers."""
    month, day = int(match[1]), int(match[3])
    if month > 12 or (match[2] == "." and day <= 12):
        month, day = day, month
    return f"{spell_digits(match[4])}年{cardinal(month)}月{cardinal(day)}日" if month <= 12 else match[0]


def _expand_year_and_month(match: re.Match[str]) -> str:
    """2008.08 is a month, unless the words before it announce an amount."""
    before = match.string[max(match.start() - 6, 0) : match.start()]
    if "." in match[0] and re.search(rf"(?:{_BEFORE_AMOUNTS})[是为:]? ?$", before):
        return match[0]
    return f"{spell_digits(match['year'])}年{cardinal(int(match['month']))}月"


def _expand_score(match: re.Match[str]) -> str:
    """Two small numbers are a score if words of sport stand beside them, or if they do not rise as a range does."""
    first, mark, second = match.groups()
    before = match.string[max(match.start() - 8, 0) : match.start()]
    after = match.string[match.end() : match.end() + 8]
    if re.search(rf"(?:{_BEFORE_SCORES})[是为:在到成]{{0,2}} ?$", before) or re.match(
        rf" ?的?(?:{_AFTER_SCORES})", after
    ):
        return f"{first}比{second}"
    if mark == "-" and re.search("[图表式例]$", before):
        return f"{first}杠{second}"
    is_counted = re.match(rf"[月日号期章层楼级线%‰°A-Za-z=]| ?[+*/=-]|{_MEASURE_WORD}", after)
    follows_team = re.search("(?:[队国]|[男女国][足篮排乒]) ?$", before) and not re.match(r"\w", after)
    if mark == "-" and not is_counted and (follows_team or (int(first) >= int(second) and len(first) == 1)):
        return f"{first}比{second}"
    return match[0]


def _expand_rate(match: re.Match[str]) -> str:
    divisor = match[2] or ""
    return f"{match[1]}每{_DIVISORS.get(divisor) or _UNITS.get(divisor, '')}"


def _expand_time(match: re.Match[str]) -> str:
    hour, minutes, seconds = (int(part or 0) for part in match.groups()[:3])
    words = f"{_expand_count(str(hour))}点"
    if match[4] and not match.string.endswith(("午", "早上", "晚上", "凌晨", "晚"), 0, match.start()):
        words = ("上午" if match[4] in "aA" else "下午") + words
    if minutes or seconds:
        zero = "零" if 0 < minutes < 10 else ""
        words += f"{zero}{cardinal(minutes)}分"
    return words + (f"{cardinal(seconds)}秒" if seconds else "")


def _expand_money(match: re.Match[str]) -> str:
    unit, amount, scale = _CURRENCIES[match[1]], match[2], match[3] or ""
    if scale in _SCALES:
        return _expand_count(f"{(Decimal(amount.replace(',', '')) * _SCALES[scale]).normalize():f}") + unit
    whole, _, fraction = amount.partition(".")
    if scale or len(fraction) > 2 or (fraction and unit not in ("元", *_CENTS)):
        return _expand_count(amount) + scale + unit
    whole, cents = whole.lstrip("0"), int(fraction.ljust(2, "0"))
    words = _expand_count(whole or "0") + unit if whole or not cents else ""
    if unit in _CENTS:
        return words + (_expand_count(str(cents)) + _CENTS[unit] if cents else "")
    if cents >= 10:
        words += f"{_expand_count(str(cents // 10))}角"
    elif whole and cents:
        words += "零"
    return words + (f"{_expand_count(str(cents % 10))}分" if cents % 10 else "")


def _expand_dotted(match: re.Match[str]) -> str:
    """An IP address is read by the digit, and a version by the number."""
    parts = match[0].split(".")
    return "点".join(map(spell_digits if len(parts) > 3 else _expand_number, parts))


def _expand_percent(match: re.Match[str]) -> str:
    sign, low, high, mark = match.groups()
    whole = "百分之" if mark == "%" else "千分之"
    return {"-": "负", "+": "正", None: ""}[sign] + "到".join(
        whole + _expand_number(part) for part in (low, high) if part
    )


_UNIT = "|".join(sorted(_UNITS, key=len, reverse=True))
_CURRENCY = "(?<![A-Za-z])(?:" + "|".join(map(re.escape, sorted(_CURRENCIES, key=len, reverse=True))) + ")|[¥$€£]"
_MINUS = r"(?<![A-Za-z\d%)）-])-"
_RULES: list[tuple[str, Callable[[re.Match[str]], str]]] = [
    (rf"(?<=\d) +(?=[年月日号时点%]|{_MEASURE_WORD})|(?<=[第年月]) +(?=\d)", lambda m: ""),
    (rf"({_YEAR})([-/.])({_MONTH})\2({_DAY})(?!\d)[日号]?", _expand_date),
    (rf"(?<![\d./-])({_DAY})([-/.])({_DAY})\2({_RECENT_YEAR})(?!\d)", _expand_date_with_year_last),
    (rf"({_YEAR}) ?[-~—至到]+ ?({_YEAR})(?=年|学年|赛季)", lambda m: f"{spell_digits(m[1])}到{spell_digits(m[2])}"),
    (rf"({_YEAR})[-/](\d\d)(?=学年|赛季|年度)", lambda m: f"{spell_digits(m[1])}到{spell_digits(m[2])}"),
    (
        rf"(?P<year>{_YEAR})[-/](?P<month>0[1-9]|1[0-2])(?![\d/]|-(?!{_YEAR})|{_MEASURE_WORD})月?",
        _expand_year_and_month,
    ),
    (
        rf"(?<![\d.])(?P<year>{_RECENT_YEAR})\.(?P<month>0[1-9]|1[0-2]|[1-9](?=[月起]|出生|入[学职党]|毕业|至今|"
        rf"[-~—至到]{{1,2}}{_RECENT_YEAR}\.)|(?:(?<=\.\d[-~—至到]\d{{4}}\.)|(?<=\.\d\d[-~—至到]\d{{4}}\.))[1-9])"
        rf"(?![\d%‰°A-Za-z]|\.\d|{_MEASURE_WORD})月?",
        _expand_year_and_month,
    ),
    (
        rf"(?<![\d./-])(?P<month>0[1-9]|1[0-2](?!\.))[-/.](?P<year>{_RECENT_YEAR})(?![\d/-]|\.\d|年|{_MEASURE_WORD})",
        _expand_year_and_month,
    ),
    (
        rf"(?<![\d.:/-])(0[1-9]|{_MONTH}(?=[/.]\d\d?[日号]))[-/.]([0-2]\d|3[01]|[1-9](?=[日号]))(?<!00)"
        rf"(?![\d:/%月]|[.-]\d|{_MEASURE_WORD})([日号])?",
        lambda m: f"{cardinal(int(m[1]))}月{cardinal(int(m[2]))}{m[3] or '日'}",
    ),
    (rf"({_YEAR})(?=年(?:的?历史|之久))|((?<![\d.])(?:1[05]|20)00)(?=年[前来])", lambda m: _expand_count(m[0])),
    (
        rf"{_YEAR}(?=年|学年|赛季|届)|(?<![\d.])(?:\d\d(?=年{_MONTH}月)|(?<![点:])[5-9]0(?=后))",
        lambda m: spell_digits(m[0]),
    ),
    (r"(?<![\d.])0([1-9])(?=[月日])", lambda m: m[1]),
    (r"(?<=[年月日号])[-~—](?=[\d零一二])|(?<=:\d\d) ?[-~—] ?(?=\d\d?:)", lambda m: "到"),
    (r"(?<![\dA-Za-z.:/-])([1-9]\d{0,2}|0) ?([-:]) ?([1-9]\d{0,2}|0)(?!\d|[.:/-]\d)", _expand_score),
    (r"(?<![\d:])([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d))?(?!\d)分?(?i: ?([ap])(?:m|\.m\.?)(?![a-z]))?", _expand_time),
    (r"(?<![\d.])(1[0-2]|[1-9])()()(?i: ?([ap])(?:m|\.m\.?)(?![a-z]))", _expand_time),
    (r"(?<=\d):(?=\d)", lambda m: "比"),
    (r"(?<![A-Za-z])N[Oo]\. ?(?=\d)", lambda m: "第"),
    (
        r"(?<![\d.¥$€£])(\+86[- ]?)?(1[3-9]\d[- ]?\d{4}[- ]?\d{4}|(?:0\d{2,3}[- ]?|\(0\d{2,3}\) ?)[1-9]\d{6,7}"
        rf"|[48]00-\d{{3,4}}-?\d{{3,4}})(?!\d|\.\d|{_MEASURE_WORD})",
        lambda m: ("加八六" if m[1] else "") + _expand_phone(m[2]),
    ),
    (
        rf"((?:电话|手机|热线|拨打|致电|号码|传真|报警|请拨|分机|尾号|验证码|邮编|客服|房间号|房号|[卡账单工学编]号|密码)"
        rf"号?[是为:]? ?)"
        rf"(\d[\d-]{{2,}}+)(?!\.\d|{_MEASURE_WORD})",
        lambda m: m[1] + _expand_phone(m[2]),
    ),
    (
        r"(?<![\d.])(?:[1-9]\d{2,3}(?=室|房间|号房|路(?:车|公交)|报警|火警|急救)|(?:985|211)(?=高校|大学|院校|工程)"
        r"|[1-9]\d{2,7}(?=(?:[市便政服客投举咨][民务服诉报询]){0,3}(?:热线|专线|电话)|客服))",
        lambda m: _expand_phone(m[0]),
    ),
    (  # The emergency numbers, and the five digits of public services, carriers and banks.
        rf"(?:(?:(?<=[打拨])|(?<=[打拨][了过给])|(?<=联系)|(?<=[给向])(?=\d+(?:打|[投举求反]|咨询)))(?:11[0249]|12[02]|(?:12|100|9[56])\d{{2,3}}(?<=\d{{5}})(?<!0000))"
        rf"|(?<![\d.])12306)(?!\d|\.\d|{_MEASURE_WORD})",
        lambda m: _expand_phone(m[0]),
    ),
    (r"(?i)(?<![A-Z\d])(?:[BCDGMP]2[BCGMP]|O2O|F2F|V2[GVX])(?![A-Z\d])", lambda m: f"{m[0][0]} to {m[0][2]}"),
    (
        rf"({_NUMBER}) ?(?:w|W(?=[+人元块粉]|播放|{_MEASURE_WORD}))(?![A-Za-z]|的?(?:灯|功率|快充|电))",
        lambda m: f"{m[1]}万",
    ),
    (r"(?<=\d)w(?![A-Za-z])", lambda m: "W"),
    (
        rf"(\d(?: ?(?:{_UNIT})|[{characters.HANZI}]{{1,4}}|[%¥$€£])|[¥$€£]{_NUMBER}) ?/ ?"
        rf"(?:({_UNIT}|{'|'.join(_DIVISORS)})(?![A-Za-z\d²])|(?=[天日月年时]|分钟|[公平][斤里顷方]|[亩股餐户组]|{_MEASURE_WORD}))",
        _expand_rate,
    ),
    (r"(?<=[\dCF°%度]) ?[~—] ?(?=-\d)|(?<=°[CF]) ?[-~—] ?(?=\d)", lambda m: "到"),
    (rf"({_MINUS}|(?<![\d%)）])\+)?({_NUMBER})(?:[%‰]? ?[-~—] ?({_NUMBER}))?([%‰])", _expand_percent),
    (rf"{_MINUS}(?={_NUMBER}(?: ?[~—到至] ?-?[\d.]+)? ?(?:°|度|摄氏))", lambda m: "零下"),
    (rf"{_MINUS}(?=[¥$€£]?\d)", lambda m: "负"),
    (rf"({_CURRENCY}) ?({_NUMBER})(万亿|[百千]?万|亿|[KMB](?![A-Za-z]))?(?:美?元)?", _expand_money),
    (rf"({_NUMBER}) ?({_CURRENCY})(?![A-Za-z])", lambda m: _expand_count(m[1]) + _CURRENCIES[m[2]]),
    (r"(?<=\d) ?/ ?(?=[\d.]{1,16} ?=)", lambda m: "除以"),
    (r"(?<=\d)\^(\d++)", lambda m: f"的{_expand_number(m[1])}次方"),
    (r"(?<=\d) +(?=[1-9]/[1-9](?![\d/]))", lambda m: "又"),
    (r"(?<![\d/.])(\d{1,8}) ?/ ?(\d{1,8})(?![\d/])", lambda m: f"{_expand_number(m[2])}分之{_expand_number(m[1])}"),
    (r"(?<![\d-])\d++(?:-\d++){2,}", lambda m: " ".join(map(_expand_phone, m[0].split("-")))),
    (r"(?<=\d) ?- ?(?=[\d.]{1,16} ?=)", lambda m: "减"),
    (r"(?<=\d) ?[-~—] ?(?=\d)", lambda m: "到"),
    (r"(?<=\d) ?[*x] ?(?=\d)", lambda m: "乘"),
    (r"(?<=\d)(?:(′)|″)", lambda m: "分" if m[1] else "秒"),
    (rf"(?<=\d) ?({_UNIT})(?![A-Za-z\d])", lambda m: _UNITS[m[1]]),
    (r"(?<![\d.])\d++(?:\.\d++){2,}", _expand_dotted),
    (
        r"(?<=第)[IVX]{1,5}(?![A-Za-z])|(?<![A-Za-z])(?:I{1,3}|IV|VI{1,3})(?=[型期级类])",
        lambda m: cardinal(english.parse_roman(m[0])),
    ),
    (r"(?:\.[A-Za-z\d-]{1,63}+){0,4}\.(?:com|org|net|edu|gov|cn)(?![A-Za-z])", lambda m: m[0].replace(".", "点")),
    (r"(?<=[A-Za-z])\d{3,}+(?!\.\d)", lambda m: spell_digits(m[0])),
    (rf"(?<!第)({_NUMBER})(?=(?:到\d)?{_MEASURE_WORD}|[多余])", lambda m: _expand_count(m[1])),
    (_NUMBER, lambda m: _expand_number(m[0], amount=False)),
    ("|".join(map(re.escape, sorted(_SIGNS, key=len, reverse=True))), lambda m: _SIGNS[m[0]]),
    (r"(?<=[元块米里次人])/(?=[个斤克吨升米人次天日月年秒件张]|小时|分钟|公[斤里]|平方)", lambda m: "每"),
]


def normalize(text: str) -> str:
    """Write out digits and signs. `text` must be simplified, and have been through `characters.fold_unicode`."""
    for pattern, words in _RULES:
        text = re.sub(pattern, words, text)
    return text
