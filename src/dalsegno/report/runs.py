"""`dalsegno report`: one or several runs as a page."""

import importlib.resources
import math
import os
import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dalsegno import durations
from dalsegno.config import sources
from dalsegno.config.values import changes
from dalsegno.errors import CheckpointError, ConfigError
from dalsegno.journal import series
from dalsegno.journal.series import Series
from dalsegno.report import listening, pages
from dalsegno.run import folder as folders
from dalsegno.run.summary import of_run

NAME = "report.html"
_MEDIA_ROOM = 7_500_000
_POINTS = 60_000
_MOST_RUNS = 20


def write(runs: Sequence[Path], out: Path) -> None:
    """The runs are only read, and may be going on."""
    pages.require_html(out)
    if not 0 < len(runs) <= _MOST_RUNS:
        raise ConfigError(f"A report takes 1 to {_MOST_RUNS} runs, not {len(runs)}. Name their folders.")
    for run in runs:
        if not folders.is_run(run):
            raise CheckpointError(f"{run} is not a dalsegno run. Name the folder that holds starts.jsonl.")
    records = [series.read(run) for run in runs]
    points = max(_POINTS // max(sum(len(record.series) for record in records), 1), 40)
    described = [
        _describe(run, name, record, points, _MEDIA_ROOM // len(runs))
        for run, name, record in zip(runs, _names(runs), records, strict=True)
    ]
    pages.write(
        out,
        "report.html",
        runs=described,
        data=[{key: each[key] for key in ("name", "series", "tracks", "restarts", "best")} for each in described],
        config=_side_by_side([each["config"] for each in described]),
        environment=_side_by_side([each["environment"] for each in described]),
        charts=(importlib.resources.files("plotly") / "package_data/plotly.min.js").read_text("utf-8"),
        written=time.strftime("%Y-%m-%d %H:%M"),
    )


def _names(runs: Sequence[Path]) -> list[str]:
    """As few of the last parts of each path as tell them apart."""
    parts = [Path(os.path.abspath(run)).parts for run in runs]
    count = next((n for n in range(1, 9) if len({each[-n:] for each in parts}) == len(set(parts))), 1)
    return ["/".join(each[-count:]) for each in parts]


def _describe(run: Path, name: str, record: series.Record, points: int, room: int) -> dict[str, Any]:
    summary = of_run(run, record, check_files=False)
    best, starts = summary["best"], summary["starts"]
    tracks, thinned = listening.gather(run, record.samples, best and best["step"], room)
    notes = [f"{record.damaged_lines:,} damaged lines of metrics.jsonl are left out."] * bool(record.damaged_lines)
    notes += [
        f"{key} was not finite {each.non_finite:,} times." for key, each in record.series.items() if each.non_finite
    ][:5]
    try:
        config = {change.key: change.new for change in changes({}, sources.read_own(run / folders.CONFIG))}
    except ConfigError as error:
        config, notes = {}, [*notes, str(error)]
    return {
        "name": name,
        "summary": summary,
        "elapsed": durations.clock(summary["elapsed"] or 0),
        "notes": notes,
        "thinned": thinned,
        "series": [_curve(key, each, points) for key, each in record.series.items() if len(each.steps)],
        "tracks": tracks,
        "restarts": sorted(
            {start["step"] for start in starts if start["step"] and start.get("last_step") != start["step"]}
        ),
        "best": best and {"name": best["name"], "step": best["step"], "value": best["value"]},
        "config": config,
        "environment": _environment(summary),
    }


def _curve(name: str, values: Series, points: int) -> dict[str, Any]:
    """At most `points` points. Where each stands for several steps, it has their extremes too."""
    starts = np.arange(0, len(values.steps), math.ceil(len(values.steps) / points))
    counts = np.diff(starts, append=len(values.steps))
    low, high = np.minimum.reduceat(values.low, starts), np.maximum.reduceat(values.high, starts)
    mean = (np.add.reduceat(values.mean, starts) / counts).clip(low, high)
    arrays = {"mean": mean} | ({"low": low, "high": high} if (low < high).any() else {})
    steps = np.rint(np.add.reduceat(values.steps, starts) / counts).astype(np.int64).tolist()
    return {"name": name, "steps": steps} | {
        key: [float(f"{x:.6g}") for x in array.tolist()] for key, array in arrays.items()
    }


def _environment(summary: dict[str, Any]) -> dict[str, Any]:
    start = summary["starts"][-1] if summary["starts"] else {}
    facts = {"command": shlex.join(start.get("command", ())), **start.get("versions", {}), **start.get("hardware", {})}
    facts |= {key: start.get(key) for key in ("host", "threads", "processes", "git")}
    counts = {
        f"{name} parameters": f"{each['parameters']:,}"
        for name, each in summary["objects"].items()
        if each["kind"] == "module"
    }
    return {key: value for key, value in (facts | counts).items() if value}


def _side_by_side(tables: Sequence[dict[str, Any]]) -> dict[str, list[tuple[str, list[str]]]]:
    """The rows on which the runs differ, and those on which they agree."""
    keys = dict.fromkeys(key for table in tables for key in table)
    rows = [(key, [str(table.get(key, "–")) for table in tables]) for key in keys]
    return {
        "different": [(key, values) for key, values in rows if len(set(values)) > 1],
        "same": [(key, values[:1]) for key, values in rows if len(set(values)) == 1],
    }
