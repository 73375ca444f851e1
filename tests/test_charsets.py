"""Text files in the encodings that editors and spreadsheets save."""

import pytest

import dalsegno as ds
from dalsegno import files

CHINESE = ["今天的天气很好，我们去公园散步吧。", "请把窗户关上", "朱镕基", "你好"]
COMMON = {
    "gbk": CHINESE,
    "cp932": ["今日はいい天気ですね。", "東京駅"],
    "cp1252": ["¿Dónde está el niño?", "“Grüße” aus Köln", "Não há ação – só 5 €", "Været på øya", "L’été à Noël"],
}
OTHERS = [
    ("cp1250", "Zażółć gęślą jaźń, proszę pana."),
    ("iso8859_2", "Zażółć gęślą jaźń, proszę pana."),
    ("cp1250", "Příliš žluťoučký kůň běžel přes řeku."),
    ("cp1254", "Yarın İzmir'de yağmur yağışı bekleniyor."),
    ("cp1251", "Сегодня хорошая погода, и мы идём гулять в парк."),
    ("koi8_r", "Сегодня хорошая погода, и мы идём гулять в парк."),
    ("big5", "今天的天氣很好，我們去公園散步吧。"),
    ("cp949", "오늘은 날씨가 좋아서 우리는 공원에 산책하러 갑니다."),
    ("euc_jp", "今日はいい天気ですね。公園へ散歩に行きましょう。"),
    ("iso2022_jp", "今日はいい天気ですね。"),
]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]


def decoded(data):
    return files.decode_text(data, "list.txt", error=ds.Error)


def as_list(sentences):
    return "".join(f"wavs/{index:04d}.wav|{sentence}\n" for index, sentence in enumerate(sentences))


@pytest.mark.parametrize(("encoding", "text"), [(name, text) for name, texts in COMMON.items() for text in texts])
def test_a_sentence_alone(encoding, text):
    assert decoded(text.encode(encoding)) == text


@pytest.mark.parametrize(("encoding", "sentence"), [(name, texts[0]) for name, texts in COMMON.items()] + OTHERS)
def test_a_long_list(encoding, sentence):
    text = as_list([sentence] * 40)
    assert decoded(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", UNICODE)
def test_unicode_with_or_without_a_mark(encoding):
    for text in (as_list(CHINESE), "a+b-c ~{x~}\n"):
        assert decoded(text.encode(encoding)) == text


@pytest.mark.parametrize(
    "data", [b"RIFF\x24\x80\0\0WAVEfmt \x10\0\0\0\x01\0", b"\x89PNG\x02\xff\x03", CHINESE[0].encode()[:-1]]
)
def test_other_files_and_damaged_utf8_are_refused(data):
    with pytest.raises(ds.Error, match="list.txt is not text.*UTF-8"):
        decoded(data)
