"""The HTML view of `dalsegno check`, in which the suspect clips can be heard."""

import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from dalsegno import files
from dalsegno.data.check_report import CheckReport
from dalsegno.data.clips import Clip, Problem
from dalsegno.data.listening.ranking import ClipFindings, split_ranked
from dalsegno.errors import DataError
from dalsegno.journal import motion_preview
from dalsegno.report import pages
from dalsegno.report.excerpts import preview_audio

_ROWS_PER_KIND = 200
_MAX_PLAYERS = 60
_RANKED_PLAYERS = 30
_SECONDS, _RANKED_SECONDS = 8, 15


def write(path: Path, data: Path, report: CheckReport, findings: Sequence[ClipFindings]) -> None:
    """Write the page. Its few players are spread over the kinds of problem, so that it stays small enough to mail."""
    ranked, unranked = split_ranked(findings, report.problems)
    worst = [
        (each, _preview_findings(each) if place < _RANKED_PLAYERS else None)
        for place, each in enumerate(ranked[:_ROWS_PER_KIND])
    ]
    players = _MAX_PLAYERS - min(len(ranked), _RANKED_PLAYERS)
    groups = [list(group) for _, group in itertools.groupby(unranked, lambda each: (each.severity, each.kind))]
    audible = (
        [each for each in group[:_ROWS_PER_KIND] if each.severity == "warning" and each.clip] for group in groups
    )
    in_turn: list[Problem] = [each for round in itertools.zip_longest(*audible) for each in round if each]
    previews = {id(each): _preview(report, each.clip, each.kind) for each in in_turn[:players] if each.clip}
    sections = [
        {
            "first": group[0],
            "count": len(group),
            "rows": [(each, previews.get(id(each))) for each in group[:_ROWS_PER_KIND]],
        }
        for group in groups
    ]
    clips = [item.clip for item in report.items] + [each.clip for each in report.problems if each.clip]
    account = report.format_account() if report.requirements else None
    pages.write(
        path,
        "check.html",
        data=data,
        summary=report.to_json(),
        sections=sections,
        account=account,
        worst=worst,
        ranked=len(ranked),
        name_of=_name_paths(clip.path for clip in clips),
    )


def _name_paths(paths: Iterable[Path]) -> Callable[[Path], str]:
    """A function that names a file by its path below the folder that holds all of `paths`."""
    root = Path(*files.common_prefix({Path(os.path.abspath(path)).parent.parts for path in paths}))

    def name(path: Path) -> str:
        whole = Path(os.path.abspath(path))
        return whole.relative_to(root).as_posix() if root in whole.parents else str(path)

    return name


def _preview_findings(found: ClipFindings) -> dict[str, str] | None:
    return preview_audio(found.clip, [problem.kind for problem in found.problems], _RANKED_SECONDS)


def _preview(report: CheckReport, clip: Clip, kind: str) -> dict[str, str] | None:
    """Files of a recipe's own format have none."""
    if "skeletons" in report.formats:
        return _motion_preview(clip)
    return preview_audio(clip, [kind], _SECONDS) if "sample_rates" in report.formats else None


def _motion_preview(clip: Clip) -> dict[str, str] | None:
    from dalsegno.motion import animation, bvh

    try:
        motion = bvh.read(clip.path).animation
    except DataError:
        return None
    positions = motion[:: len(motion) // 200 + 1].positions() @ animation.rotation_to_y_up(animation.up_axis(motion)).T
    return {
        "picture": pages.data_uri(motion_preview.draw_frames([positions], list(motion.skeleton.parents)), "image/png")
    }
