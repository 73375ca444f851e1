"""What the page says about each run, apart from its curves and samples."""

import math
from collections.abc import Sequence
from typing import Any

from dalsegno import shell, units
from dalsegno.journal import main_metric
from dalsegno.tools.logged_runs import LoggedRun
from dalsegno.tools.run_table import to_strict_json

SHOWN_AT_FIRST = 8
_MAX_NOTES = 5
_MAX_CHARACTERS = 600


def describe_run(run: LoggedRun) -> dict[str, Any]:
    """The run's state, verdicts and config, in strict JSON."""
    summary, score, history = run.summarise(), run.find_score(), run.history
    not_finite = [
        f"{name} was not finite {each.non_finite:,} time{'s' * (each.non_finite > 1)}, first at step "
        f"{each.non_finite_spans[0].first_step:,}."
        for name, each in history.series.items()
        if each.non_finite
    ]
    if len(not_finite) > _MAX_NOTES:
        not_finite[_MAX_NOTES:] = [f"So were {len(not_finite) - _MAX_NOTES} more values, as their charts show."]
    main = score or main_metric.choose(history.series, None)
    return {
        "state": summary["state"],
        "step": summary["step"],
        "planned": summary.get("planned"),
        "elapsed": units.format_clock(summary["elapsed"] or 0),
        "verdicts": summary["verdicts"],
        "notes": [*history.notes, *not_finite],
        "restarts": history.restarts,
        "main": main and main.name,
        "best": score and score._asdict(),
        "config": {key: _to_cell(value) for key, value in run.config.items()},
        "environment": _describe_environment(summary),
    }


def describe_unreadable(error: Exception) -> dict[str, Any]:
    """What stands for the description of a run that cannot be read just now."""
    empty = {"step": 0, "verdicts": [], "restarts": [], "best": None, "config": {}, "environment": {}}
    return empty | {"state": "unreadable", "elapsed": units.format_clock(0), "notes": [str(error)]}


def choose_shown(described: Sequence[dict[str, Any]]) -> list[int]:
    """The indices of the runs that the page opens with: those that are training, and then the best."""
    names = [each["best"]["name"] for each in described if each["best"]]
    usual = max(dict.fromkeys(names), key=names.count, default=None)

    def rank(index: int) -> tuple[bool, float]:
        best = described[index]["best"]
        loss = best["sign"] * best["value"] if best and best["name"] == usual else math.inf
        return described[index]["state"] not in ("running", "active"), loss

    return sorted(sorted(range(len(described)), key=rank)[:SHOWN_AT_FIRST])


def _to_cell(value: Any) -> str | float:
    """A number stays one, so that the table sorts it as such."""
    if type(plain := to_strict_json(value)) is float or (type(plain) is int and abs(plain) < 2**53):
        return plain
    return text if len(text := str(plain)) <= _MAX_CHARACTERS else f"{text[:_MAX_CHARACTERS]}…"


def _describe_environment(summary: dict[str, Any]) -> dict[str, str | float]:
    start = summary["starts"][-1] if summary.get("starts") else {}
    facts = {"command": shell.join(start.get("command", ())), **start.get("versions", {}), **start.get("hardware", {})}
    facts |= {key: start.get(key) for key in ("host", "threads", "processes", "git")}
    counts = {
        f"{name} parameters": f"{each['parameters']:,}"
        for name, each in summary["objects"].items()
        if each["kind"] == "module"
    }
    return {key: _to_cell(value) for key, value in (facts | counts).items() if value}
