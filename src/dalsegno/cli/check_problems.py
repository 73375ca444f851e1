"""How `check` prints its problems: like ones together, and after `--listen` the worst clips first."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dalsegno.cli.tables import strip_control_characters
from dalsegno.errors import format_list

if TYPE_CHECKING:
    from dalsegno.data.clips import Problem
    from dalsegno.data.listening.ranking import ClipFindings

_MAX_EXAMPLES = 5
_MAX_GROUPS_PER_KIND = 10
_MAX_RANKED = 30


def format_problems(problems: Sequence["Problem"], findings: Sequence["ClipFindings"]) -> list[str]:
    """A section for each kind of problem and remedy, and one for the ranking."""
    from dalsegno.data.listening.ranking import split_ranked

    ranked, unranked = split_ranked(findings, problems)
    by_kind = defaultdict(list)
    for problem in unranked:
        by_kind[problem.severity, problem.kind, problem.remedy].append(problem)
    sections = [
        [f"{severity.capitalize()}: {kind} ({len(group):,}). {remedy}.", *_format_kind(group)]
        for (severity, kind, remedy), group in by_kind.items()
    ]
    if ranked:
        sections.append(_format_ranking(ranked))
    return ["\n".join(map(strip_control_characters, lines)) for lines in sections]


def _format_kind(problems: Sequence["Problem"]) -> list[str]:
    """Problems are alike if their causes differ only in numbers, paths and quoted words. A few stand for the rest."""
    alike = defaultdict(list)
    patterns = {
        cause: re.sub(r'".*"|\'.*\'|\S*[\d/\\]\S*', "", cause) for cause in {problem.cause for problem in problems}
    }
    for problem in problems:
        alike[patterns[problem.cause]].append(problem)
    lines, groups = [], list(alike.values())
    for group in groups[:_MAX_GROUPS_PER_KIND]:
        shown = group if len(group) <= 2 * _MAX_EXAMPLES else group[:_MAX_EXAMPLES]
        lines += [f"  {each.location}: {each.cause}" for each in shown]
        if rest := group[len(shown) :]:
            lines.append(f"  and {len(rest):,} more like these, {_format_folders(rest)}, which --json lists")
    if others := sum(map(len, groups[_MAX_GROUPS_PER_KIND:])):
        lines.append(f"  and {others:,} others, which --json lists")
    return lines


def _format_folders(problems: Sequence["Problem"]) -> str:
    folders = Counter(
        str(each.path) if each.path == each.source else os.path.dirname(each.path) or "." for each in problems
    )
    if len(folders) == 1:
        return f"in {next(iter(folders))}"
    return "in " + format_list((f"{folder} ({count:,})" for folder, count in folders.most_common()), limit=3)


def _format_ranking(ranked: Sequence["ClipFindings"]) -> list[str]:
    lines = [f"Warning: {len(ranked):,} to listen to, worst first."]
    for place, each in enumerate(ranked[:_MAX_RANKED], 1):
        lines.append(f"  {place:2}. {each.problems[0].location}")
        lines += [f"      {problem.kind}: {problem.cause}" for problem in each.problems]
    if len(ranked) > _MAX_RANKED:
        lines.append(f"  and {len(ranked) - _MAX_RANKED:,} more, which --json lists")
    remedies = Counter((problem.kind, problem.remedy) for each in ranked for problem in each.problems)
    return lines + [f"  {kind} ({count:,}): {remedy}." for (kind, remedy), count in remedies.most_common()]
