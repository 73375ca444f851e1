"""Writing out numbers, dates, times, money and phone numbers in Mandarin."""

import re
from collections.abc import Callable
from decimal import Decimal

from dalsegno.text import english

_DIGITS = "零一二三四五六七八九"
_CURRENCIES = {"¥": "元", "$": "美元", "US$": "美元", "HK$": "港元", "€": "欧元", "£": "英镑", "RMB": "元"}
_SCALES = {"K": 10**3, "M": 10**6, "B": 10**9}
_CENTS = {"美元": "美分", "港元": "港仙", "欧元": "欧分", "英镑": "便士"}
# fmt: off
_UNITS = {"km/h": "公里每小时", "m/s": "米每秒", "km²": "平方公里", "cm²": "平方厘米", "m²": "平方米", "m³": "立方米",
          "km": "公里", "cm": "厘米", "mm": "毫米", "m": "米", "kg": "千克", "mg": "毫克", "g": "克", "ml": "毫升",
          "mL": "毫升", "L": "升", "ms": "毫秒", "min": "分钟", "s": "秒", "h": "小时", "kHz": "千赫", "Hz": "赫兹",
          "kW": "千瓦", "dB": "分贝", "°C": "摄氏度", "°F": "华氏度", "°": "度",
          "KM": "公里", "CM": "厘米", "KG": "千克", "Kg": "千克", "ML": "毫升", "t": "吨", "V": "伏", "kV": "千伏",
          "mAh": "毫安时", "kWh": "千瓦时", "MHz": "兆赫", "GHz": "吉赫", "mm²": "平方毫米", "cm³": "立方厘米"}
_SIGNS = {"+": "加", "=": "等于", "×": "乘", "÷": "除以", "±": "正负", "&": "和", "@": "艾特", "%": "百分号", "°": "度",
          "²": "的平方", "³": "的立方", "<": "小于", ">": "大于", "≤": "小于等于", "≥": "大于等于", "≈": "约等于"}
# fmt: on
# What is counted takes 两, and what is numbered (2月, 2号, 2楼, 2年级) takes 二.
_COUNTED = (
    "(?!年级|次方|次元|分之)(?:[个位名人只条件张本次遍天周年岁点分秒块元角毛斤吨米克升倍种台辆家所份杯瓶碗双对套把篇首"
    "部场项句节门口头匹棵朵片颗粒根支座间架艘封页箱包袋趟步笔款类群批枚百千万亿]|小时|星期|公[里斤]|[厘毫]米|[美欧港日]元|英[镑里]|[平立]方)"
)
_NUMBER = r"(?<!\d)(?:[1-9]\d{0,2}(?:,\d{3}){1,6}(?!\d)|\d++)(?:\.\d++)?"
_YEAR = r"(?<![\d.])(?:1\d|2[01])\d\d"
_MONTH, _DAY = r"(?:1[0-2]|0?[1-9])", r"(?:3[01]|[12]\d|0?[1-9])"


def digits(text: str) -> str:
    """One by one."""
    return "".join(_DIGITS[int(digit)] for digit in text if digit.isdecimal())


def cardinal(number: int) -> str:
    """A whole number from 0 to below 10¹⁶."""

    def spelt(number: int) -> str:
        if number < 10:
            return _DIGITS[number]
        name, size = next(
            unit for unit in zip("亿万千百十", (10**8, 10**4, 1000, 100, 10), strict=True) if number >= unit[1]
        )
        high, low = divmod(number, size)
        head = "两" if high == 2 and size >= 1000 else spelt(high)
        return head + name + ("零" * (low < size // 10) + spelt(low) if low else "")

    return re.sub("^一十", "十", spelt(number))


def _number(text: str, *, amount: bool = True) -> str:
    """Digits that are not known to be an `amount` are a code if there are many."""
    whole, point, fraction = text.replace(",", "").partition(".")
    longest = 16 if amount or point or "," in text or whole.endswith("0000") else 8
    is_code = len(whole) > longest or whole.startswith("0")
    return (digits(whole) if is_code else cardinal(int(whole))) + (f"点{digits(fraction)}" if point else "")


def _count(text: str) -> str:
    return "两" if text == "2" else _number(text)


def _phone(text: str) -> str:
    return digits(text).replace("一", "幺")


def _date(match: re.Match[str]) -> str:
    return f"{digits(match[1])}年{cardinal(int(match[3]))}月{cardinal(int(match[4]))}日"


def _time(match: re.Match[str]) -> str:
    hour, minutes, seconds = (int(part or 0) for part in match.groups()[:3])
    words = {"a": "上午", "p": "下午", "": ""}[(match[4] or "").lower()] + f"{_count(str(hour))}点"
    if minutes or seconds:
        words += f"{'零' * (0 < minutes < 10)}{cardinal(minutes)}分"
    return words + (f"{cardinal(seconds)}秒" if seconds else "")


def _money(match: re.Match[str]) -> str:
    unit, amount, scale = _CURRENCIES[match[1]], match[2], match[3] or ""
    if scale in _SCALES:
        return _count(f"{(Decimal(amount.replace(',', '')) * _SCALES[scale]).normalize():f}") + unit
    whole, _, fraction = amount.partition(".")
    if scale or len(fraction) > 2:
        return _count(amount) + scale + unit
    whole, cents = whole.lstrip("0"), int(fraction.ljust(2, "0"))
    words = _count(whole or "0") + unit if whole or not cents else ""
    if unit in _CENTS:
        return words + (_count(str(cents)) + _CENTS[unit] if cents else "")
    words += f"{_count(str(cents // 10))}角" if cents >= 10 else "零" * bool(whole and cents)
    return words + (f"{_count(str(cents % 10))}分" if cents % 10 else "")


def _dotted(match: re.Match[str]) -> str:
    """An IP address is read by the digit, and a version by the number."""
    parts = match[0].split(".")
    return "点".join(map(digits if len(parts) > 3 else _number, parts))


def _share(match: re.Match[str]) -> str:
    sign, low, high, mark = match.groups()
    whole = "百分之" if mark == "%" else "千分之"
    return {"-": "负", "+": "正", None: ""}[sign] + "到".join(whole + _number(part) for part in (low, high) if part)


_UNIT = "|".join(sorted(_UNITS, key=len, reverse=True))
_MINUS = r"(?<![A-Za-z\d%)）-])-"
_RULES: list[tuple[str, Callable[[re.Match[str]], str]]] = [
    (rf"(?<=\d) +(?=[年月日号时点%]|{_COUNTED})|(?<=[第年月]) +(?=\d)", lambda m: ""),
    (rf"({_YEAR})([-/.])({_MONTH})\2({_DAY})(?!\d)[日号]?", _date),
    (rf"({_YEAR}) ?[-~—至到]+ ?({_YEAR})(?=年|学年|赛季)", lambda m: f"{digits(m[1])}到{digits(m[2])}"),
    (rf"({_YEAR})[-/](\d\d)(?=学年|赛季|年度)", lambda m: f"{digits(m[1])}到{digits(m[2])}"),
    (rf"({_YEAR})[-/](0[1-9]|1[0-2])(?![\d/-]|{_COUNTED})月?", lambda m: f"{digits(m[1])}年{cardinal(int(m[2]))}月"),
    (rf"({_YEAR})(?=年(?:的?历史|之久))|((?<![\d.])(?:1[05]|20)00)(?=年[前来])", lambda m: _count(m[0])),
    (rf"{_YEAR}(?=年|学年|赛季|届)|(?<![\d.])(?:\d\d(?=年{_MONTH}月)|(?<![点:])[5-9]0(?=后))", lambda m: digits(m[0])),
    (r"(?<![\d.])0([1-9])(?=[月日])", lambda m: m[1]),
    (r"(?<=[年月日号])[-~—](?=[\d零一二])|(?<=:\d\d) ?[-~—] ?(?=\d\d?:)", lambda m: "到"),
    (r"((?:比分|比例尺?|比值|比率|配比)[是为:]? ?\d+):(?=\d)", lambda m: f"{m[1]}比"),
    (r"(?<=\d):(?=\d{1,3}+的?(?:比分|比例|[战获险大完]?胜|击败|[惜不][败敌]|战平|领先|落后))", lambda m: "比"),
    (r"(?<![\d:])([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d))?(?!\d)分?(?i: ?([ap])m(?![a-z]))?", _time),
    (r"(?<=\d):(?=\d)", lambda m: "比"),
    (r"(?<![A-Za-z])N[Oo]\. ?(?=\d)", lambda m: "第"),
    (
        r"(?<![\d.¥$€£])(\+86[- ]?)?(1[3-9]\d[- ]?\d{4}[- ]?\d{4}|(?:0\d{2,3}[- ]?|\(0\d{2,3}\) ?)[1-9]\d{6,7}"
        rf"|[48]00-\d{{3,4}}-?\d{{3,4}})(?!\d|\.\d|{_COUNTED})",
        lambda m: "加八六" * bool(m[1]) + _phone(m[2]),
    ),
    (
        rf"((?:电话|手机|热线|拨打|致电|号码|传真|报警|请拨|分机|尾号|验证码|邮编|客服|房间号|房号|[卡账单工学编]号|密码)"
        rf"号?[是为:]? ?)"
        rf"(\d[\d-]{{2,}}+)(?!\.\d|{_COUNTED})",
        lambda m: m[1] + _phone(m[2]),
    ),
    (r"(?<![\d.])[1-9]\d{2,3}(?=室|房间|号房|路(?:车|公交)|报警|火警|急救|热线)", lambda m: _phone(m[0])),
    (rf"(?:(?<=打)(?:11[0249]|12[02])|(?<![\d.])12306)(?![\d.]|{_COUNTED})", lambda m: _phone(m[0])),
    (r"(?<=[\dCF°%度]) ?[~—] ?(?=-\d)|(?<=°[CF]) ?[-~—] ?(?=\d)", lambda m: "到"),
    (rf"({_MINUS}|(?<![\d%)）])\+)?({_NUMBER})(?:[%‰]? ?[-~—] ?({_NUMBER}))?([%‰])", _share),
    (rf"{_MINUS}(?={_NUMBER}(?: ?[~—到至] ?-?[\d.]+)? ?(?:°|度|摄氏))", lambda m: "零下"),
    (rf"{_MINUS}(?=[¥$€£]?\d)", lambda m: "负"),
    (rf"((?:US|HK)?\$|[¥€£]|RMB) ?({_NUMBER})(万亿|[百千]?万|亿|[KMB](?![A-Za-z]))?(?:美?元)?", _money),
    (rf"({_NUMBER}) ?([$¥€£]|RMB)", lambda m: _count(m[1]) + _CURRENCIES[m[2]]),
    (r"(?<=\d) ?/ ?(?=[\d.]{1,16} ?=)", lambda m: "除以"),
    (r"(?<=\d)\^(\d++)", lambda m: f"的{_number(m[1])}次方"),
    (r"(?<=\d) +(?=[1-9]/[1-9](?![\d/]))", lambda m: "又"),
    (r"(?<![\d/.])(\d{1,8})/(\d{1,8})(?![\d/])", lambda m: f"{_number(m[2])}分之{_number(m[1])}"),
    (r"(?<![\d-])\d++(?:-\d++){2,}", lambda m: " ".join(map(_phone, m[0].split("-")))),
    (r"(?<=\d) ?- ?(?=[\d.]{1,16} ?=)", lambda m: "减"),
    (r"(?<=\d) ?[-~—] ?(?=\d)", lambda m: "到"),
    (r"(?<=\d) ?[*x] ?(?=\d)", lambda m: "乘"),
    (r"(?<=\d)(?:(′)|″)", lambda m: "分" if m[1] else "秒"),
    (rf"(?<=\d) ?({_UNIT})(?![A-Za-z\d])", lambda m: _UNITS[m[1]]),
    (r"(?<![\d.])\d++(?:\.\d++){2,}", _dotted),
    (
        r"(?<=第)[IVX]{1,5}(?![A-Za-z])|(?<![A-Za-z])(?:I{1,3}|IV|VI{1,3})(?=[型期级类])",
        lambda m: cardinal(english.roman(m[0])),
    ),
    (r"(?:\.[A-Za-z\d-]{1,63}+){0,4}\.(?:com|org|net|edu|gov|cn)(?![A-Za-z])", lambda m: m[0].replace(".", "点")),
    (r"(?<=[A-Za-z])\d{3,}+(?!\.\d)", lambda m: digits(m[0])),
    (rf"(?<!第)({_NUMBER})(?=(?:到\d)?{_COUNTED}|[多余])", lambda m: _count(m[1])),
    (_NUMBER, lambda m: _number(m[0], amount=False)),
    ("|".join(map(re.escape, _SIGNS)), lambda m: _SIGNS[m[0]]),
    (r"(?<=[元块米里次人])/(?=[个斤克吨升米人次天日月年秒件张]|小时|分钟|公[斤里]|平方)", lambda m: "每"),
]


def normalize(text: str) -> str:
    """`text` without digits and signs. It must be folded, and in simplified characters."""
    for pattern, words in _RULES:
        text = re.sub(pattern, words, text)
    return text
