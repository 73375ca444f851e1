"""`report`, `watch` and `runs`."""

import io
import json as jsonlib
import sys
import webbrowser
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from dalsegno.cli.tables import format_table
from dalsegno.errors import ConfigError, format_list
from dalsegno.terminal import echo

_MAX_CONFIG_COLUMNS = 8
_MAX_CELL = 32


def report(*runs: Path, out: Path | None = None) -> None:
    """Write one HTML file with a run's curves, its samples and how its training is going. Several runs are compared.

    Args:
        runs: Runs, folders of runs or of TensorBoard's event files, or URLs of mirrors. They may still be training.
        out: The file to write. The default is report.html in the folder if you name one, and otherwise in the current
            folder.
    """
    from dalsegno.mirror.download import local_copy
    from dalsegno.mirror.index import url_to_read
    from dalsegno.report import runs as page

    out = out or (runs[0] if len(runs) == 1 and not url_to_read(runs[0]) and runs[0].is_dir() else Path()) / page.NAME
    with ExitStack() as stack:
        folders = [
            stack.enter_context(local_copy(url, media=True)) if (url := url_to_read(run)) else run for run in runs
        ]
        page.write(folders, out)
    echo(out)


def watch(*folders: Path, port: int = 0, no_browser: bool = False) -> None:
    """Show the report in your browser, and update it as the runs train. New runs appear by themselves.

    Args:
        folders: Runs, or folders of runs or of TensorBoard's event files. The default is the current folder.
        port: The port to serve the page on, for this machine only. With 0, any free one is taken.
        no_browser: Print the page's address without opening a browser.
    """
    from dalsegno import server
    from dalsegno.report import live

    def announce(address: str) -> None:
        taken = urlsplit(address).port
        echo(address, flush=True)
        echo(
            f"Watch at that address. From another machine, first run: ssh -N -L {taken}:127.0.0.1:{taken} THIS_HOST",
            "Ctrl-C here stops the page, but not your runs.",
            sep="\n",
            file=sys.stderr,
        )
        if not no_browser:
            webbrowser.open(address)

    for folder in _local_folders(folders):
        if not folder.exists():
            echo(f"{folder} does not exist yet. Its runs will appear when it does.", file=sys.stderr)
    server.serve(live.build_routes(_local_folders(folders)), port, announce)


def runs(*folders: Path, sort: str = "run", reverse: bool = False, json: bool = False, csv: bool = False) -> None:
    """List every run below a folder, with its state, step, best value and the config keys that differ.

    Args:
        folders: Folders of runs, or of TensorBoard's event files. The default is the current folder.
        sort: The column to sort by, such as best or step, or a config key. With best, the best run comes first.
        reverse: Reverse the order.
        json: Print the table as JSON.
        csv: Print the table as CSV.
    """
    from dalsegno.tools import run_table

    if json and csv:
        raise ConfigError("--json and --csv are two formats. Give one of them.")
    rows = run_table.list_runs(_local_folders(folders), sort)[:: -1 if reverse else 1]
    if json:
        echo(jsonlib.dumps(rows, indent=2, allow_nan=False))
    elif csv:
        if isinstance(sys.stdout, io.TextIOWrapper):  # Excel reads UTF-8 only after that mark.
            sys.stdout.reconfigure(encoding="utf-8-sig", errors="backslashreplace")
        echo(run_table.to_csv(rows), end="")
    else:
        keys = sorted(run_table.config_keys(rows), key=lambda key: key != sort)
        shown, others = keys[:_MAX_CONFIG_COLUMNS], keys[_MAX_CONFIG_COLUMNS:]
        cells = [[*(row[name] for name in run_table.COLUMNS), *map(row["config"].get, shown)] for row in rows]
        lines = [[name, *map(_format_cell, values)] for name, *values in cells]
        echo(format_table(f"{len(rows)} run{'s' * (len(rows) > 1)}", [*run_table.COLUMNS, *shown], lines))
        if others:
            echo(f"These differ too, and --csv and --json have them: {format_list(others)}.")


def _local_folders(folders: tuple[Path, ...]) -> list[Path]:
    from dalsegno.mirror.storage import to_url

    if url := next(filter(None, map(to_url, folders)), None):
        raise ConfigError(f"{url} is a URL. Name a local folder, or use dalsegno report or inspect for a mirror.")
    return list(folders) or [Path()]


def _format_cell(value: Any) -> str:
    if value is None:
        return "-"
    if type(value) is int:
        return f"{value:,}"
    text = f"{value:.5g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _MAX_CELL else f"{text[: _MAX_CELL // 2]}...{text[3 - _MAX_CELL // 2 :]}"
