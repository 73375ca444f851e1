"""`report`, `inspect`, `fork` and `verify`."""

import json as jsonlib
import shlex
import sys
import time
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from dalsegno import durations, files
from dalsegno.cli.tables import table
from dalsegno.errors import ConfigError


def inspect(path: Path, /, *, json: bool = False) -> None:
    """Show a run's state, verdicts, checkpoints, models and starts. Every checkpoint's files are checked.

    Parameters
    ----------
    path
        A run, a checkpoint or an export; ours or another project's.
    json
        Print JSON.
    """
    from dalsegno.run.summary import summarise

    summary = summarise(path)
    if json:
        print(jsonlib.dumps(summary, indent=2, allow_nan=False))
        return
    sections = [
        _heading(summary),
        table(
            "Verdicts",
            (),
            [(line,) for each in summary.get("verdicts", ()) for line in (each["text"], f"  {each['evidence']}")],
        ),
        table(
            "Checkpoints", ("step", "size", "health", "kept as", "metrics"), map(_checkpoint, summary["checkpoints"])
        ),
        table("Tracked", ("name", "kind", "parameters", "size"), map(_object, summary["objects"].items())),
        table("Starts", ("time", "host", "steps", "outcome", "notes"), _starts(summary)),
    ]
    print("\n\n".join(filter(None, sections)))


def report(*runs: Path, out: Path | None = None) -> None:
    """Write one HTML file with curves, samples to listen to and verdicts. Several runs are compared.

    Parameters
    ----------
    runs
        The folders of one or more runs. They may be going on.
    out
        The file to write. The default is report.html in the run's folder, or here for several runs.
    """
    from dalsegno.report import runs as page

    out = out or (runs[0] if len(runs) == 1 else Path()) / page.NAME
    page.write(runs, out)
    print(out)


def fork(run: Path, /, *, out: Path, at: str = "latest") -> None:
    """Start a new run from any checkpoint, with the history up to it. The original is not touched.

    Parameters
    ----------
    run
        A run or a checkpoint.
    out
        The new run's folder.
    at
        A step, a label, best or latest.
    """
    from dalsegno.run import forking

    step = forking.fork(run, at, out)
    print(f"{out} goes on after step {step:,}. Point your script at it, or: dalsegno resume {shlex.quote(str(out))}")


def verify(*command: Annotated[str, Parameter(allow_leading_hyphen=True)], steps: int | None = None) -> int:
    """Prove that a script resumes exactly: run it unbroken and with kills, and compare every step.

    Write the command after --, with {run} for its run folder: dalsegno verify -- python train.py {run}

    Parameters
    ----------
    command
        The program and its arguments.
    steps
        End both runs at this step, for a script that would take long.
    """
    from dalsegno.run import verifying

    if steps is not None and steps < 3:
        raise ConfigError(f"--steps must be at least 3, not {steps}.")
    verdict = verifying.verify(command, steps, lambda text: print(text, file=sys.stderr, flush=True))
    print(verdict.text)
    return 0 if verdict.exact else 1


def _heading(summary: dict[str, Any]) -> str:
    if "state" not in summary:
        facts = [("Step", "none is whole" if summary["step"] is None else f"{summary['step']:,}")]
        facts += [("Config", summary.get("config") or ""), ("Also holds", ", ".join(summary.get("extras", ())))]
        return table(summary["path"], (), [fact for fact in facts if fact[1]])
    progress = f"step {summary['step']:,}" + (f" of {summary['planned']:,}" if summary["planned"] else "")
    if summary["epoch"]:
        progress += f", epoch {summary['epoch']:,}"
    if summary["elapsed"] is not None:
        progress += f", {durations.clock(summary['elapsed'])} spent"
    if summary["resumes_after"] != summary["step"]:
        progress += (
            "; nothing saved yet" if summary["resumes_after"] is None else f"; saved up to {summary['resumes_after']:,}"
        )
    lines = [("State", summary["state"]), ("Progress", progress)]
    if best := summary["best"]:
        lines.append(("Best", f"{best['mode']} {best['name']}: {best['value']:.5g} at step {best['step']:,}"))
    if summary["set_aside"]:
        lines.append(("Set aside", ", ".join(summary["set_aside"])))
    return table(summary["path"], (), lines)


def _checkpoint(entry: dict[str, Any]) -> tuple[str, ...]:
    kept = entry.get("files") or ["best"] * entry.get("best", 0) + ["milestone"] * entry["permanent"] + entry["labels"]
    shown = sorted(entry["metrics"].items(), key=lambda pair: not pair[0].startswith("val/"))[:3]
    return (
        "?" if entry["step"] is None else f"{entry['step']:,}",
        "?" if entry["bytes"] is None else files.size_text(entry["bytes"]),
        entry["health"],
        ", ".join(kept),
        "  ".join(f"{name} {float(value):.4g}" for name, value in shown),
    )


def _object(pair: tuple[str, dict[str, Any]]) -> tuple[str, ...]:
    name, entry = pair
    return (
        name,
        entry["kind"],
        "" if entry["parameters"] is None else f"{entry['parameters']:,}",
        files.size_text(entry["bytes"]),
    )


def _starts(summary: dict[str, Any]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for start in summary.get("starts", ()):
        notes = [f"{key}: {old} -> {new}" for key, (old, new) in start.get("changes", {}).items()]
        notes += [f"not exact: {reason}" for reason in start.get("inexact", ())]
        notes += [f"from {start[key]}" for key in ("forked_from", "imported_from") if key in start]
        live = start is summary["starts"][-1] and summary["state"] == "running"
        rows.append(
            (
                time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(start["time"])),
                start["host"],
                f"{start['step']:,} to " + (f"{start['last_step']:,}" if "last_step" in start else "?"),
                start.get("outcome", "running" if live else "killed").partition(":")[0],
                "; ".join(notes),
            )
        )
    return rows
