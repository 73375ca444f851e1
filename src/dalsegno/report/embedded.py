"""A run's report and a motion's player, as HTML for a notebook's cell."""

import json
from pathlib import Path

from dalsegno import notebook
from dalsegno.report import pages, runs

_MEDIA_BUDGET = 2_000_000  # Less than a report's own file has, since each copy is saved in the notebook.


def report_html(folder: Path) -> str:
    """The report of the run in `folder`, as it is now."""
    page = pages.render("report.html", **runs.describe([folder], _MEDIA_BUDGET))
    return notebook.iframe(page.decode(), f"The report of {folder.name}", 720)


def motion_html(frames_json: str) -> str:
    """The report's player, for the frames that `motion_preview.read` gives."""
    page = pages.render("motion.html", frames=json.loads(frames_json))
    return notebook.iframe(page.decode(), "A motion", 360)
