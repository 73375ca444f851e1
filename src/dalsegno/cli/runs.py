"""`inspect`, `fork` and `verify`."""

import json as jsonlib
import sys
import time
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from dalsegno import files, shell, units
from dalsegno.cli.tables import format_table
from dalsegno.errors import ConfigError, format_list
from dalsegno.journal import metrics
from dalsegno.terminal import echo


def inspect(path: Path, /, *, json: bool = False) -> None:
    """Show a run's progress, checkpoints, models and launches, and check every checkpoint's files for damage.

    Args:
        path: A run, a checkpoint or an exported model, from dalsegno or from another project. It may also be a folder
            of TensorBoard's event files, or the URL of a mirror.
        json: Print the result as JSON.
    """
    from dalsegno.tools.inspecting import summarise

    summary = summarise(path)
    if json:
        echo(jsonlib.dumps(summary, indent=2, allow_nan=False))
        return
    sections = [
        _format_heading(summary),
        format_table(
            "Verdicts",
            (),
            [(line,) for each in summary.get("verdicts", ()) for line in (each["text"], f"  {each['evidence']}")],
        ),
        format_table("Logged", ("name", "step", "value"), _logged_rows(summary)),
        format_table("Notes", (), [(note,) for note in summary.get("logs", {}).get("notes", ())]),
        format_table(
            "Checkpoints",
            ("step", "size", "health", "kept as", "metrics"),
            map(_checkpoint_row, summary["checkpoints"]),
        ),
        format_table("Tracked", ("name", "kind", "parameters", "size"), map(_tracked_row, summary["objects"].items())),
        format_table("Launches", ("time", "host", "steps", "outcome", "notes"), _launch_rows(summary)),
    ]
    echo("\n\n".join(filter(None, sections)))


def fork(run: Path, /, *, out: Path, at: str = "latest") -> None:
    """Start a new run from any checkpoint of another, with the log up to that step. The original is not changed.

    Args:
        run: The run's folder, or one of its checkpoints.
        out: The folder for the new run.
        at: Which checkpoint to start from: best, latest, a step or a label.
    """
    from dalsegno.tools.fork import fork_run

    step = fork_run(run, at, out)
    echo(f"{out} resumes after step {step:,}. Point your script at it, or: dalsegno resume {shell.quote(out)}")


def verify(*command: Annotated[str, Parameter(allow_leading_hyphen=True)], steps: int | None = None) -> int:
    """Test that your script resumes exactly, by comparing an uninterrupted run with one that is killed several times.

    Put your command after two hyphens, with {run} in place of the run's folder, as in
    `dalsegno verify -- python train.py "{run}"`.

    Args:
        command: The program that trains, and its arguments.
        steps: End both runs at this step, for a script that would take long.
    """
    from dalsegno.tools.verify import verify_resume

    if steps is not None and steps < 3:
        raise ConfigError(f"--steps must be at least 3, not {steps}.")
    verdict = verify_resume(command, steps, lambda text: echo(text, file=sys.stderr, flush=True))
    echo(verdict.text)
    return 0 if verdict.exact else 1


def _format_heading(summary: dict[str, Any]) -> str:
    if "starts" not in summary:
        facts = [("Step", "none is whole" if summary["step"] is None else f"{summary['step']:,}")]
        if logs := summary.get("logs"):
            facts.append(("Log", f"{summary['state']}, at step {logs['last_step']:,}"))
            facts.append(("Restarts", format_list(f"after step {step:,}" for step in logs["restarts"])))
            facts.append(("Best", _format_best(summary["best"]) if summary["best"] else ""))
        facts += [("Config", summary.get("config") or ""), ("Also holds", ", ".join(summary.get("extras", ())))]
        return format_table(summary["path"], (), [fact for fact in facts if fact[1]])
    progress = f"step {summary['step']:,}" + (f" of {summary['planned']:,}" if summary["planned"] else "")
    if summary["epoch"]:
        progress += f", epoch {summary['epoch']:,}"
    if summary["elapsed"] is not None:
        progress += f", {units.format_clock(summary['elapsed'])} spent"
    if summary["resumes_after"] != summary["step"]:
        progress += (
            "; nothing saved yet" if summary["resumes_after"] is None else f"; saved up to {summary['resumes_after']:,}"
        )
    lines = [("State", summary["state"]), ("Progress", progress)]
    if best := summary["best"]:
        lines.append(("Best", _format_best(best)))
    if set_aside := summary["set_aside"] + summary["rewound"]:
        lines.append(("Set aside", format_list(set_aside)))
    if summary["holes"]:
        lines.append(("Missing", metrics.format_holes(summary["holes"])))
    return format_table(summary["path"], (), lines)


def _format_best(best: dict[str, Any]) -> str:
    return f"{best['mode']} {best['name']}: {best['value']:.5g} at step {best['step']:,}"


def _logged_rows(summary: dict[str, Any]) -> list[tuple[str, ...]]:
    newest = summary.get("logs", {}).get("metrics", {})
    return [(name, f"{each['step']:,}", f"{float(each['value']):.5g}") for name, each in newest.items()]


def _checkpoint_row(entry: dict[str, Any]) -> tuple[str, ...]:
    shown = sorted(entry["metrics"].items(), key=lambda pair: not pair[0].startswith("val/"))[:3]
    return (
        "?" if entry["step"] is None else f"{entry['step']:,}",
        "?" if entry["bytes"] is None else files.format_size(entry["bytes"]),
        entry["health"],
        ", ".join(entry.get("files") or _reasons_kept(entry)),
        "  ".join(f"{name} {float(value):.4g}" for name, value in shown),
    )


def _reasons_kept(entry: dict[str, Any]) -> list[str]:
    reasons = []
    if entry.get("best"):
        reasons.append("best")
    if entry["permanent"]:
        reasons.append("milestone")
    return [*reasons, *entry["labels"]]


def _tracked_row(pair: tuple[str, dict[str, Any]]) -> tuple[str, ...]:
    name, entry = pair
    return (
        name,
        entry["kind"],
        "" if entry["parameters"] is None else f"{entry['parameters']:,}",
        files.format_size(entry["bytes"]),
    )


def _launch_rows(summary: dict[str, Any]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for start in summary.get("starts", ()):
        notes = [f"{key}: {old} -> {new}" for key, (old, new) in start.get("changes", {}).items()]
        notes += [f"not exact: {reason}" for reason in start.get("inexact", ())]
        notes += [f"from {start[key]}" for key in ("forked_from", "imported_from") if key in start]
        if check := start.get("resume_check"):
            where = (
                f"{check['name']} at step {check['step']:,}"
                if "name" in check
                else "steps {:,} to {:,}".format(*check["steps"])
            )
            notes.append(f"resume {check['outcome']}: {where}")
        notes += [f"{each['name']} {each['value']} at step {each['step']:,}" for each in start.get("non_finite", ())]
        if start.get("skipped_steps"):
            notes.append(f"skips step {format_list(start['skipped_steps'])}")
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
