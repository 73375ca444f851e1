"""Cutting a long text where a speaker would stop."""

import re
from collections.abc import Iterator


def split(pronunciation: str, longest: int, breaks: str = "") -> Iterator[tuple[str, str]]:
    """Parts of at most `longest` characters, each with the mark that it was cut at, or a space.

    Every sentence is a part, and so is what lies between the marks in `breaks`, which are left out. A longer one is
    cut near its middle: at a pause, or else between words. It works on the pronunciation, where a full stop can only
    be a sentence's end. A single word is never cut.
    """
    ends = re.escape(".!?" + breaks)
    for match in re.finditer(rf"([^{ends}]+)([{ends}]?)(?:(?<=[.!?])\))?", pronunciation):
        body, mark = match.groups()
        if mark not in breaks:
            body += mark
        parts = list(_bisect(body.strip(), longest))
        for number, part in enumerate(parts, 1):
            if not any(map(str.isalnum, part)):
                continue
            if number == len(parts):
                yield part, mark or " "
            else:
                yield part, part[-1] if part[-1] in ",;:" else " "


def _bisect(text: str, longest: int) -> Iterator[str]:
    """Cut the text in halves, at pauses or else between words, until each part is short enough."""
    pending = [text]
    while pending:
        text = pending.pop()
        gaps = [match.start() for match in re.finditer(r"\{[^}]*\}| (?![!),.:;?])", text) if match[0] == " "]
        if len(text) <= longest or not gaps:
            yield text
            continue
        pauses = [gap for gap in gaps if text[gap - 1] in ",;:" and len(text) / 6 < gap < len(text) * 5 / 6]
        _, cut = min((abs(2 * gap - len(text)), gap) for gap in pauses or gaps)
        pending += [text[cut + 1 :], text[:cut]]
