"""`dalsegno report`: one or several runs as a page that stands alone."""

import base64
import gzip
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dalsegno.errors import ConfigError
from dalsegno.report import curves, overview, pages, tracks
from dalsegno.tools.find_runs import RunFinder, name_runs

NAME = "report.html"
_MEDIA_BUDGET = 7_500_000
_CURVE_BUDGET = 50_000  # Single values. They take under 300 kB.


def write(roots: Sequence[Path], out: Path) -> None:
    """Write the report of the runs in and below `roots`. They are only read, and may still be training."""
    pages.require_html(out)
    if not roots:
        raise ConfigError("A report needs a run. Name its folder, or a folder of runs.")
    pages.write(out, "report.html", **describe(roots, _MEDIA_BUDGET))


def describe(roots: Sequence[Path], media_budget: int) -> dict[str, Any]:
    """The values of the template `report.html`, with about `media_budget` characters of samples."""
    runs = RunFinder(roots).find(require=True)
    for run in runs:
        run.update()
    described = [overview.describe_run(run) | {"name": name} for run, name in zip(runs, name_runs(runs), strict=True)]
    count = curves.fit_buckets([each for run in runs for each in run.history.series.values()], _CURVE_BUDGET)
    for index, (run, description) in enumerate(zip(runs, described, strict=True)):
        description |= {"id": str(index), "curves": curves.describe_curves(run.history.series, count), "tracks": []}
    shown = overview.choose_shown(described)
    by_run, samples, is_thinned = tracks.embed_tracks([runs[index] for index in shown], media_budget)
    for index, own in zip(shown, by_run, strict=True):
        described[index]["tracks"] = own
    data = {"runs": described, "shown": list(map(str, shown)), "samples": samples}
    packed = gzip.compress(json.dumps(data, separators=(",", ":"), allow_nan=False).encode(), 6, mtime=0)
    return {
        "live": False,
        "runs": described,
        "data": base64.b64encode(packed).decode(),
        "is_thinned": is_thinned or any(run.history.samples for index, run in enumerate(runs) if index not in shown),
        "written": time.strftime("%Y-%m-%d %H:%M"),
    }
