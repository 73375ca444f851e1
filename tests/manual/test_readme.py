"""The README's results are those of the pages that they link to."""

import re

import pytest
from harness import ROOT

# For each row of the README: the source of each of its numbers, as the start of a table row, a column and a position.
SOURCES = {
    "Kills during a save": [("20 kills while saving, keeping 2", 0, 0), ("20 kills while saving, keeping 2", 1, 0)],
    "The whole cost of saving": [("All that the loop loses", *place) for place in ((1, 0), (2, -2), (2, -4))],
    "Time added to a step": [("All that `Run` adds", 1, 0), ("All that `Run` adds", 2, 0)],
    "A fine-tuned voice": [
        ("Fine-tuned on all the prompts", 3, 0),
        ("Fine-tuned on all the prompts", 1, 0),
        ("`en_US-ljspeech-medium`, as published", 3, 0),
        ("The real recordings", 3, 0),
    ],
    "That voice": [
        (row, column, 0)
        for row in ("Fine-tuned on all the prompts", "`en_US-ljspeech-medium`, as published")
        for column in (2, 4)
    ],
    "The default vocoder": [
        ("**The default", 2, 0),
        ("**The default", 1, 0),
        ("The same, untrained", 2, 0),
        ("Griffin-Lim, 32", 2, 0),
    ],
    "The default codec": [("**This codec**", 2, 1), ("**This codec**", 1, 0), ("Opus | 5.8", 2, 1)],
}
RESULTS = re.findall(r"(?m)^\| \[(.*?)\]\((.*?)#.*?\) \|(.*)\|$", (ROOT / "README.md").read_text("utf-8"))


def numbers(text):
    """Each with its unit of time, if it has one."""
    return re.findall(r"\d+(?:\.\d+)?(?: (?:µs|ms|s|min)\b)?", text)


def test_every_result_has_a_source():
    assert all(label.startswith(start) for (label, _, _), start in zip(RESULTS, SOURCES, strict=True))


@pytest.mark.parametrize(("result", "sources"), list(zip(RESULTS, SOURCES.values(), strict=False)), ids=list(SOURCES))
def test_a_result_is_that_of_its_page(result, sources):
    _, page, cells = result
    lines, expected = (ROOT / page).read_text("utf-8").splitlines(), []
    for start, column, position in sources:
        row = next(line for line in lines if line.startswith(f"| {start}"))
        expected.append(numbers(row.split("|")[1 + column])[position])
    assert numbers(cells) == expected, f"Copy the figures from {page} to the README."
