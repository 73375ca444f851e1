"""The HTML view of `dalsegno check`, in which the suspect clips can be heard."""

import itertools
from pathlib import Path

import numpy as np

from dalsegno.audio import decoding, encoding
from dalsegno.data.clips import Clip, Problem
from dalsegno.data.findings import Findings
from dalsegno.errors import DataError
from dalsegno.journal import reels
from dalsegno.report import pages

_ROWS_A_KIND = 200
_PLAYERS = 60
_SECONDS = 8
_RATE = 22050


def write(path: Path, data: Path, findings: Findings) -> None:
    """The players are shared out among the kinds of problem, so that the page stays small enough to mail."""
    groups = [list(group) for _, group in itertools.groupby(findings.problems, lambda each: (each.severity, each.kind))]
    audible = ([each for each in group[:_ROWS_A_KIND] if each.severity == "warning" and each.clip] for group in groups)
    in_turn: list[Problem] = [each for round in itertools.zip_longest(*audible) for each in round if each]
    shown = _frames if "skeletons" in findings.formats else _excerpt
    sounds = {id(each): shown(each.clip) for each in in_turn[:_PLAYERS] if each.clip}
    sections = [
        {
            "first": group[0],
            "count": len(group),
            "rows": [(each, sounds.get(id(each))) for each in group[:_ROWS_A_KIND]],
        }
        for group in groups
    ]
    account = findings.account() if findings.needs else None
    pages.write(
        path, "check.html", data=data, summary=findings.to_json(), sections=sections, account=account, seconds=_SECONDS
    )


def _frames(clip: Clip) -> dict[str, str] | None:
    from dalsegno.motion import animation, bvh

    try:
        whole = bvh.load(clip.path)
    except DataError:
        return None
    places = whole[:: len(whole) // 200 + 1].positions() @ animation.uprighting(animation.up_axis(whole)).T
    return {"picture": pages.data_uri(reels.sheet([places], list(whole.skeleton.parents)), "image/png")}


def _excerpt(clip: Clip) -> dict[str, str] | None:
    try:
        samples = decoding.read_span(
            clip.path, round(clip.start * _RATE), round(min(clip.seconds, _SECONDS) * _RATE) or 1, _RATE
        )
    except DataError:
        return None
    columns = [part.clip(-1, 1) for part in np.array_split(samples, min(len(samples), 200) or 1) if len(part)]
    outline = "".join(
        f"M{200 * x / len(columns):.0f} {20 - 20 * part.max() - 0.3:.1f}V{20 - 20 * part.min() + 0.3:.1f}"
        for x, part in enumerate(columns)
    )
    return {"address": pages.data_uri(encoding.wav_bytes(samples, _RATE), "audio/wav"), "outline": outline}
