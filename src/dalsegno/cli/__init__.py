"""The `dalsegno` command. Commands import what they need when they run, so that help starts without torch."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import cyclopts

import dalsegno
from dalsegno.cli import check, configs, convert, doctor, models, prepare, replay, reports, review, runs, text, training
from dalsegno.cli.spinning import limit_spinning
from dalsegno.recipes.engine.options import OptionValueError
from dalsegno.terminal import echo

_GROUPS: dict[str, list[Callable[..., Any]]] = {
    "Know before you train": [check.check, prepare.prepare, review.review, configs.config, text.text, doctor.doctor],
    "Train": [training.demo, training.train, training.resume, models.recipes],
    "Use a model": [models.generate, models.evaluate, convert.export],
    "Look after a run": [
        reports.report,
        reports.watch,
        reports.runs,
        runs.inspect,
        runs.fork,
        convert.import_,
        runs.verify,
        replay.replay,
        replay.skip,
    ],
}


def _application() -> cyclopts.App:
    app = cyclopts.App(
        name="dalsegno",
        help="Train speech, audio and motion models, and never lose a run.",
        version=dalsegno.__version__,
        default_parameter=cyclopts.Parameter(negative=()),
        result_action="return_value",
    )
    for order, (title, commands) in enumerate(_GROUPS.items()):
        group = cyclopts.Group(title, sort_key=order)
        for place, command in enumerate(commands):
            app.command(command, group=group, sort_key=place)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A user's mistake ends in a message and status 1, or 2 if the command line itself is wrong."""
    limit_spinning()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows would give a file its legacy code page. A terminal may lack the characters of a Chinese path.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: echo(f"Warning: {message}", file=sys.stderr)
            status = _application()(arguments, exit_on_error=False)
        sys.stdout.flush()
    except cyclopts.CycloptsError as error:
        if isinstance(error, cyclopts.UnknownOptionError) and {"demo", "train", "resume"} & set(
            error.command_chain or ()
        ):
            echo("Config values are written key=value, as in steps=5000.", file=sys.stderr)
        status = 2
    except BrokenPipeError:  # As after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    except (dalsegno.Error, OSError) as error:
        echo(f"Error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        status = 2 if isinstance(error, OptionValueError) else 1
    except MemoryError as error:
        echo(f"Error: out of memory. {error} Use smaller sizes or shorter inputs.", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        status = 130
    sys.exit(status or 0)
