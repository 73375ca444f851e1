"""Telling the encoding of a text file.

Unicode and the commonest old encodings are told here, and chardet is asked about the rest. Its version 5 misreads short
texts and knows no Central European ones, but it must do, because requests 2.32 warns if a later one is installed.
"""

import codecs
import itertools
import re
from collections import Counter

_MIN_BYTES_FOR_CHARDET = 1000  # A sentence is too little to tell rare encodings apart.
_SAMPLE_BYTES = 50_000
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# chardet names a standard, and Windows writes more characters than that has.
_SUPERSETS = {"gb2312": "gb18030", "shift_jis": "cp932", "euc-kr": "cp949", "iso-8859-1": "cp1252", "tis-620": "cp874"}
# The letters beyond ASCII of French, German, Spanish, Portuguese, Italian with Catalan, and the Nordic languages.
_WESTERN = ("àâæçèéêëîïôùûüÿœ", "äöüßé", "áéíñóúüªº", "àáâãçéêíóôõúüªº", "àçèéìíïòóùúü", "äåæéöø")
# Of Polish, Czech, Slovak, Hungarian, Croatian with Slovene, and Romanian.
_CENTRAL = ("ąćęłńóśźż", "áčďéěíňóřšťúůýž", "áäčďéíĺľňóôŕšťúýž", "áéíóöőúüű", "čćđšž", "ăâîşţ")
_ALPHABETS = {"cp1252": _WESTERN, "cp1250": _CENTRAL, "iso8859_2": _CENTRAL, "cp1254": ("âçğıîöşûü" + "İ".lower(),)}
_SIGNS = "\xa0‘’‚“”„«»–—…•·¡¿€£°©®™§×´"
# The codes of the first level of each standard's Chinese characters, and of its punctuation and kana.
_COMMON_CODES = {
    "gb18030": re.compile(rb"[\xa1\xa3\xb0-\xd7][\xa1-\xfe]"),
    "cp932": re.compile(rb"[\x81-\x83\x88-\x98][\x40-\xfc]"),
}


def guess_encoding(data: bytes) -> str:
    """The name of the likeliest codec. It fails to decode what is not text."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding
    if b"\0" in data:
        return _guess_with_zeros(data)
    if data.isascii() and b"\x1b$B" in data:
        return "iso2022_jp"
    if _is_mostly_utf8(data):
        return "utf-8"

    lines = [line for line in data.splitlines() if not line.isascii()]
    sample = b"\n".join(lines[:: sum(map(len, lines)) // _SAMPLE_BYTES + 1])
    shares = {encoding: _common_share(sample, encoding) for encoding in _COMMON_CODES}
    shares = {encoding: _alphabet_share(sample, encoding) for encoding in _ALPHABETS} | shares
    if len(data) < _MIN_BYTES_FOR_CHARDET:
        best = max(("cp1252", *_COMMON_CODES), key=shares.__getitem__)
        return best if _is_text(data, best) else "utf-8"
    best = max(shares, key=shares.__getitem__)
    # Korean and EUC-JP look like GBK by this measure, but chardet needs more than a line or two to do better.
    if shares[best] >= 0.98 and (best != "gb18030" or len(sample) < 200):
        return best

    import chardet

    found = (chardet.detect(sample[: 2 * _SAMPLE_BYTES])["encoding"] or "utf-8").lower()
    return _SUPERSETS.get(found, found)


def _guess_with_zeros(data: bytes) -> str:
    """In UTF-16 and UTF-32, the high bytes of digits, separators and line ends are zero."""
    if sum(map(data.count, range(9))) < len(data) / 5 and _decode(data, "utf-8") is not None:  # A stray zero.
        return "utf-8"
    for encoding in ("utf-32-le", "utf-32-be"):
        if _is_text(data, encoding):
            return encoding
    encoding = "utf-16-le" if data[1::2].count(0) > data[::2].count(0) else "utf-16-be"
    return encoding if _is_text(data, encoding) else "utf-8"


def _is_text(data: bytes, encoding: str) -> bool:
    text = _decode(data, encoding)
    return text is not None and not re.search("[\0-\x08\x0e-\x19]", text)


def _is_mostly_utf8(data: bytes) -> bool:
    """A damaged file must be refused, and not read whole in another encoding."""
    if _decode(data, "utf-8") is not None:
        return True
    text = data.decode("utf-8", "replace")
    return len(text) - len(text.encode("ascii", "ignore")) > 5 * text.count("\ufffd")


def _alphabet_share(data: bytes, encoding: str) -> float:
    """The share of the characters beyond ASCII that one language would have. Few of those come in a row."""
    text = _decode(data, encoding)
    if text is None:
        return -1
    runs, longest = re.findall("[^\0-\x7f]+", text.lower()), 3 if encoding == "cp1252" else 5
    counts = Counter("".join(run for run in runs if len(run.replace("\xa0", "")) <= longest))
    fitting = max(sum(counts[each] for each in alphabet + _SIGNS) for alphabet in _ALPHABETS[encoding])
    inner_capitals = sum(a.islower() and b.isupper() and not (a + b).isascii() for a, b in itertools.pairwise(text))
    return max(fitting - inner_capitals, 0) / sum(map(len, runs))


def _common_share(data: bytes, encoding: str) -> float:
    """The share of the characters beyond ASCII that are in everyday use."""
    text = _decode(data, encoding)
    if text is None:
        return -1
    counts = Counter(re.findall("[^\0-\x7f]", text))
    common = sum(count for each, count in counts.items() if _COMMON_CODES[encoding].fullmatch(each.encode(encoding)))
    return common / counts.total()


def _decode(data: bytes, encoding: str) -> str | None:
    try:
        return data.decode(encoding)
    except UnicodeError:
        return None
