"""The manual's pages, and the code and commands in them."""

import re
import shlex

from harness import ROOT

DOCS = ROOT / "docs"


def blocks(page):
    """Each block of code on a page, as its language and its text."""
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```$", page.read_text("utf-8"))


def commands(kind, code):
    """The words of each command in a block. Of a `console` block, only the lines after a prompt are commands."""
    lines = {"sh": code.splitlines(), "console": re.findall(r"(?m)^\$ (.*)", code)}.get(kind, [])
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def assert_shown_output(code, printed):
    """A `console` block's lines were printed in that order. Numbers and spacing may differ, and `...` is any text."""

    def plain(text):
        return re.sub(r"\d[\d.,:]*\d|\d", "0", " ".join(text.replace("\\", "/").split()))

    rest = plain(printed)
    for line in code.splitlines()[1:]:
        for part in filter(None, map(plain, line.split("..."))):
            assert part in rest, f"The manual shows\n{line}\nbut the command printed\n{printed}"
            rest = rest.partition(part)[2]
