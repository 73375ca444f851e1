"""How many polyphones of the CPP data set are read right, with sandhi off.

    python benchmarks/polyphones.py

A line is a sentence with one character between ▁ marks, a tab, and that character's pinyin.
"""

from corpora import require_test_data

from dalsegno.text import Frontend, pinyin

read = Frontend("zh", sandhi=False)


def reading_of(sentence):
    """The marked character's syllable in the pronunciation of the whole sentence."""
    before, character, after = sentence.translate({ord("{"): "(", ord("}"): ")"}).split("▁")
    # Numbers and signs become words, so the character's place is found by giving it a reading that no other has.
    place = read(f"{before}{{{character}=hng1}}{after}").pronunciation.split().index("hng1")
    return read(before + character + after).pronunciation.split()[place]


if __name__ == "__main__":
    path = require_test_data() / "mandarin/polyphones/cpp_test_500.tsv"
    rows = [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()]
    right = sum(reading_of(sentence) == pinyin.to_tone_number(label) for sentence, label in rows)
    print(f"{right} of {len(rows)} right: {right / len(rows):.1%}")
