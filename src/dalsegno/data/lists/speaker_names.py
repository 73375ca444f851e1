"""Speakers whose names differ so little that they are probably one."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from dalsegno.data.clips import Clip, Problem

KIND = "speaker-spelling"


def check_spelling(clips: Sequence[Clip]) -> list[Problem]:
    """A warning for each rarer spelling of a name, at its first clip. The names stay apart: they may be meant to."""
    counts = Counter(clip.speaker for clip in clips if clip.speaker)
    spellings = defaultdict(list)
    for name, _ in counts.most_common():
        spellings[_simplify(name)].append(name)
    usual_of = {name: usual for usual, *others in spellings.values() for name in others}
    problems = []
    for clip in clips:
        if clip.speaker and (usual := usual_of.pop(clip.speaker, None)):
            # Two names that look the same are shown by their code points.
            show = ascii if unicodedata.normalize("NFC", usual) == unicodedata.normalize("NFC", clip.speaker) else repr
            cause = (
                f"its speaker {show(clip.speaker)} ({counts[clip.speaker]:,} of the clips) differs from {show(usual)} "
                f"({counts[usual]:,}) only in letter case, width, spacing, punctuation or leading zeros, "
                "and counts as another"
            )
            remedy = "If they are one speaker, spell the name one way"
            problems.append(Problem(clip.path, KIND, "warning", cause, remedy, clip.source, clip.line))
    return problems


def _simplify(name: str) -> str:
    folded = unicodedata.normalize("NFKC", name).casefold().rstrip(".,")
    visible = "".join(character for character in folded if unicodedata.category(character) != "Cf")
    # Between digits a gap counts: 1_23 is not 12_3.
    return " ".join(
        str(part).lstrip("0") for part in re.findall(r"\d+|\D+", re.sub(r"(?<!\d)[\s_-]+|[\s_-]+(?!\d)", "", visible))
    )
