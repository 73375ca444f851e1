"""What the server answers for the page of `watch`."""

import asyncio
import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.typedefs import Handler

from dalsegno.errors import Error
from dalsegno.journal.series import MetricSeries
from dalsegno.report import curves, overview, pages, samples, tracks
from dalsegno.tools.find_runs import RunFinder, name_runs
from dalsegno.tools.logged_runs import LoggedRun

_BUCKETS = 500
_PAUSE_FACTOR = 10  # Times as long as the last search took, for a folder that also holds a corpus.
_PAGE_FILES = {
    "": ("report.html", "text/html"),
    "report.js": ("report.js", "text/javascript"),
    "report.css": ("report.css", "text/css"),
}

Query = Mapping[str, str]


class LiveRuns:
    """The runs below some folders. They are read only when a page asks, and only as far as they are new."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._finder, self._next_search = RunFinder(roots), 0.0
        self._runs: dict[str, LoggedRun] = {}
        self._described: dict[str, dict[str, Any]] = {}
        self._numbers = itertools.count(1)

    def list_runs(self, query: Query) -> web.Response:
        """Each run's id, name and version, and its description if that is newer than the version `after`."""
        if (began := time.monotonic()) >= self._next_search:
            ids = {run: key for key, run in self._runs.items()}
            self._runs = {ids.get(run) or str(next(self._numbers)): run for run in self._finder.find()}
            self._next_search = began + _PAUSE_FACTOR * (time.monotonic() - began)
        self._described = {key: self._describe(key, run) for key, run in self._runs.items()}
        after, names, described = int(query.get("after", 0)), name_runs([*self._runs.values()]), self._described
        listed = [
            {"id": key, "name": name} | (each if each["version"] > after else {})
            for (key, each), name in zip(described.items(), names, strict=True)
        ]
        shown = [listed[index]["id"] for index in overview.choose_shown(list(described.values()))]
        return web.json_response({"runs": listed, "shown": shown})

    def get_run(self, query: Query) -> web.Response:
        """A run's tracks, and its curves over the steps `from` and `to`."""
        run = self._find(query)
        first, last = int(query.get("from", 0)), float(query.get("to", math.inf))
        series = run.history.series if (first, last) == (0, math.inf) else run.reader.zoom(first, last)
        in_range = {name: series.get(name, MetricSeries()) for name in run.history.series}
        listed = [track.to_json() | {"steps": track.steps} for track in tracks.list_tracks(run)]
        response = web.json_response({"curves": curves.describe_curves(in_range, _BUCKETS), "tracks": listed})
        response.enable_compression()
        return response

    def get_sample(self, query: Query) -> web.Response:
        """A sample with the addresses of its audio and picture, or with `part`, one of those."""
        run, name = self._find(query), query["name"]
        draw = any(track.draw for track in tracks.list_tracks(run) if track.name == name)
        sample = samples.load_sample(run, name, int(query["step"]), draw=draw and query.get("part") != "audio")
        if part := query.get("part"):
            if part not in samples.MIME_TYPES or part not in sample:
                raise web.HTTPNotFound(text="The run no longer has this sample.")
            return web.Response(body=sample[part], content_type=samples.MIME_TYPES[part])
        addresses = {
            part: f"sample?{urlencode({**query, 'part': part})}" for part in samples.MIME_TYPES if part in sample
        }
        return web.json_response(sample | addresses)

    def _describe(self, key: str, run: LoggedRun) -> dict[str, Any]:
        """One run that cannot be read, as while it is being deleted, must not take the others off the page."""
        try:
            if not run.update() and key in self._described:
                return self._described[key]
            return overview.describe_run(run) | {"version": next(self._numbers)}
        except (Error, OSError) as error:
            return overview.describe_unreadable(error) | {"version": next(self._numbers)}

    def _find(self, query: Query) -> LoggedRun:
        if (run := self._runs.get(query["run"])) is None:
            raise web.HTTPNotFound(text="That run is no longer there.")
        return run


def build_routes(roots: Sequence[Path]) -> list[web.RouteDef]:
    """The routes of the page and its data."""
    runs, reading = LiveRuns(roots), ThreadPoolExecutor(1)  # One thread, so that the runs need no lock.

    def in_thread(answer: Callable[[Query], web.Response]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            try:
                return await asyncio.get_running_loop().run_in_executor(reading, answer, request.query)
            except Error:
                raise
            except (KeyError, ValueError) as error:
                raise web.HTTPBadRequest(text=f"The address lacks a value, or has a wrong one: {error}") from error

        return handle

    async def get_page_file(request: web.Request) -> web.Response:
        name, kind = _PAGE_FILES[request.path.rpartition("/")[2]]
        return web.Response(body=pages.render(name, live=True), content_type=kind, charset="utf-8")

    return [
        *(web.get(f"/{name}", get_page_file) for name in _PAGE_FILES),
        web.get("/runs", in_thread(runs.list_runs)),
        web.get("/run", in_thread(runs.get_run)),
        web.get("/sample", in_thread(runs.get_sample)),
    ]
