"""How many of NeMo's English and WeTextProcessing's Chinese test cases are written out acceptably.

    python benchmarks/normalization.py NEMO WETEXT [--show development] [--wetext]

NEMO and WETEXT are checkouts of NVIDIA/NeMo-text-processing and wenet-e2e/WeTextProcessing. Every case counts. The
CRC-32 of a case's input puts it in the development half, which may be looked at to write rules, or in the held-out one.

Each measure includes the one before it:

- exact: the letters are those of a reference. Case, spaces and punctuation do not count.
- equivalent: they are, once the `VARIANTS` of wording are made alike on both sides.
- acceptable: or else the reading is listed in normalization-accepted.txt, which says by what standard.
"""

import argparse
import hashlib
import re
import zlib
from pathlib import Path

from dalsegno.errors import DataError
from dalsegno.text import Frontend

VARIANTS = {
    "en": [
        (r"\b(hundred|thousand|million|billion|dollars?|pounds?|euros?) and\b", r"\1"),
        (r"\b(?:oh|o)\b(?!')", "zero"),
        (r"\bmisses\b", "missus"),
    ],
    "zh": [("两", "二"), ("幺", "一"), ("</?oov>", "")],
}
MEASURES = ("exact", "equivalent", "acceptable")


def read_nemo(checkout):
    """Each input with its references. One file has several for an input, on the lines after it."""
    for path in sorted((checkout / "tests/nemo_text_processing/en/data_text_normalization").glob("*.txt")):
        text = path.read_text(encoding="utf-8")
        if "with_audio" in path.name:
            rows = [block.strip().split("\n") for block in re.split("(?m)^~", text)[1:]]
        else:
            rows = [line.split("~") for line in text.splitlines()]
        yield from ((written, references) for written, *references in rows)


def read_wetext(checkout):
    for path in sorted((checkout / "tn/chinese/test/data").glob("*.txt")):
        for line in path.read_text(encoding="utf-8").splitlines():
            written, _, reference = line.partition("=>")
            yield written.strip(), [reference.strip()]


def letters(text, variants=()):
    text = text.lower()
    for pattern, replacement in variants:
        text = re.sub(pattern, replacement, text)
    return re.sub(r"[\W_]+", "", text)


def digest(written, reading):
    """What stands for a judged reading, so that none of the cases is copied, and a changed reading is judged anew."""
    return hashlib.sha256(f"{written}\n{letters(reading)}".encode()).hexdigest()[:12]


def judge(written, reading, references, language, accepted):
    """The strictest of the measures that a reading meets, or `None`."""
    if letters(reading) in map(letters, references):
        return "exact"
    if letters(reading, VARIANTS[language]) in (letters(each, VARIANTS[language]) for each in references):
        return "equivalent"
    return "acceptable" if digest(written, reading) in accepted else None


def build_normalizer(language, use_wetext):
    """A function from a text to its words. A text that is refused counts as misread."""
    if use_wetext:
        import wetext

        normalizer = wetext.Normalizer(lang=language, operator="tn", traditional_to_simple=True)
    frontend = Frontend(language)

    def normalize(text):
        try:
            return normalizer.normalize(text) if use_wetext else frontend(text).normalized
        except (DataError, AssertionError) as error:  # wetext asserts.
            return f"(refused: {error})"

    return normalize


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nemo", type=Path)
    parser.add_argument("wetext_cases", type=Path, metavar="wetext")
    parser.add_argument("--show", choices=["development", "held-out"], help="list that half's unaccepted readings")
    parser.add_argument("--wetext", action="store_true", help="measure the wetext package, whose readings are unjudged")
    parser.add_argument("--accepted", type=Path, default=Path(__file__).with_name("normalization-accepted.txt"))
    options = parser.parse_args()
    accepted = {line for line in options.accepted.read_text(encoding="utf-8").splitlines() if not line.startswith("#")}
    measures = MEASURES[:2] if options.wetext else MEASURES
    for language, cases in (("en", list(read_nemo(options.nemo))), ("zh", list(read_wetext(options.wetext_cases)))):
        if not cases:
            parser.error(f"There are no '{language}' cases. Give the two checkouts' top folders, NeMo's first.")
        normalize, verdicts = build_normalizer(language, options.wetext), {"development": [], "held-out": []}
        for written, references in cases:
            half = "held-out" if zlib.crc32(written.encode()) % 2 else "development"
            reading = normalize(written)
            verdicts[half].append(judge(written, reading, references, language, accepted))
            if half == options.show and verdicts[half][-1] is None:
                print(digest(written, reading), written, reading, " / ".join(references), sep="\t")
        verdicts["all"] = verdicts["development"] + verdicts["held-out"]
        for half, found in verdicts.items():
            counts = {name: sum(map(found.count, measures[:number])) for number, name in enumerate(measures, 1)}
            rates = ", ".join(f"{name} {count} ({count / len(found):.1%})" for name, count in counts.items())
            print(f"{language}, {half}, {len(found)} cases: {rates}")


if __name__ == "__main__":
    main()
