"""`dalsegno verify`: run a command unbroken, run it again with kills, and compare every step."""

import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno import files
from dalsegno.errors import ConfigError, Error, format_list
from dalsegno.run.verify_hook import ENV_VARIABLE
from dalsegno.tools import launching

TraceRow = dict[str, Any]


class VerifyResult(NamedTuple):
    """The result of `dalsegno verify`: whether the runs agreed, and the explanation."""

    exact: bool
    text: str


def verify_resume(command: Sequence[str], limit: int | None, log: Callable[[str], None]) -> VerifyResult:
    """Compare `command` with and without kills. `limit` ends both runs at that step, and `log` takes messages."""
    if not any(launching.PLACEHOLDER in argument for argument in command):
        raise ConfigError(
            'Put {run} where the command takes its run folder: dalsegno verify -- python train.py "{run}"'
        )
    with tempfile.TemporaryDirectory(prefix="dalsegno-verify-", ignore_cleanup_errors=True) as scratch:

        def launch(name: str, kill: int | None = None) -> list[TraceRow]:
            return _launch_and_trace(command, files.real_path(scratch), name, kill, limit)

        log("Running it unbroken.")
        unbroken = {row["step"]: row for row in launch("unbroken")}
        if len(unbroken) < 3:
            raise ConfigError(f"The command made {len(unbroken)} steps in a Run at {{run}}. It must make at least 3.")
        kills, first = _choose_kill_steps(unbroken), unbroken[min(unbroken)]
        for count, kill in enumerate([*kills, None]):
            log(f"Running it {'to the end' if kill is None else f'with a kill in step {kill}'}.")
            rows = launch("killed", kill)
            if count and rows and rows[0]["step"] != kills[count - 1]:
                return VerifyResult(
                    exact=False,
                    text=f"Not resumed: after a kill in step {kills[count - 1]}, "
                    f"it began again at step {rows[0]['step']}.\n"
                    "Likely cause: restart=True, or a run folder whose name differs at each launch.",
                )
            if differing := next((row for row in rows if _differs(unbroken.get(row["step"]), row)), None):
                log(f"Step {differing['step']} differs. Running it unbroken once more, to find the cause.")
                again = _launch_and_trace(command, files.real_path(scratch), "again", None, differing["step"])
                reproducible = not any(_differs(unbroken.get(row["step"]), row) for row in again)
                resumed_from = rows[0]["step"] - 1 if count else None
                return VerifyResult(
                    exact=False,
                    text=_explain_difference(
                        unbroken.get(differing["step"]),
                        differing,
                        resumed_from,
                        first["untracked"],
                        unbroken.get(resumed_from or 0, {}),
                        reproducible=reproducible,
                    ),
                )
            if (reached := rows[-1]["step"] if rows else 0) != (kill or max(unbroken)):
                return VerifyResult(
                    exact=False,
                    text=f"Not exact: the loop ended at step {reached} after a resume, "
                    f"and at {max(unbroken)} unbroken.\n"
                    "Likely cause: what decides when to stop, such as a patience counter, is not tracked.",
                )
    if not first["state"]:
        return VerifyResult(exact=False, text="Not verified: the script tracks nothing. Call run.track.")
    text = f"Exact: after kills in steps {format_list(kills)}, all {len(unbroken):,} steps gave the same bits in "
    text += f"{format_list(unbroken[max(unbroken)]['state'], limit=20)}."
    if untracked := first["untracked"] + unbroken[max(unbroken)]["unsaved"]:
        text += f"\nNot tracked, though it made no difference in these steps: {format_list(untracked)}."
    return VerifyResult(exact=True, text=text)


def _choose_kill_steps(rows: dict[int, TraceRow]) -> list[int]:
    """Choose the second step, an epoch's first step, two steps that share no period, and the last step.

    The last shows whatever was changed once, at any step, and is not restored.
    """
    first, last = min(rows), max(rows)
    boundary = next((step + 1 for step, row in rows.items() if row["epoch_ended"]), first + 1)
    third = first + (last - first) // 3 + 1
    return sorted({kill for kill in (first + 1, boundary, third, 2 * third - first + 1, last) if first < kill <= last})


def _launch_and_trace(
    command: Sequence[str], scratch: Path, name: str, kill: int | None, limit: int | None
) -> list[TraceRow]:
    root, trace, output = scratch / name, scratch / "trace.jsonl", scratch / "output.txt"
    trace.write_bytes(b"")
    (killed := scratch / "killed-itself").unlink(missing_ok=True)
    hook_options = {"root": str(root), "trace": str(trace), "killed": str(killed), "kill": kill, "limit": limit}
    status = launching.launch(command, root, {ENV_VARIABLE: json.dumps(hook_options)}, output, until=killed)
    rows = [json.loads(line) for line in trace.read_bytes().splitlines()]
    if status and not (rows and rows[-1]["step"] in (kill, limit)):
        tail = launching.last_lines(output)
        raise Error(f"The command failed with status {status} in the {name} run. Its output ended with:\n{tail}")
    return rows


def _differs(expected: TraceRow | None, row: TraceRow) -> bool:
    return expected is None or any(expected[key] != row[key] for key in ("batch", "state"))


def _explain_difference(
    expected: TraceRow | None,
    row: TraceRow,
    resumed_from: int | None,
    untracked: list[str],
    saved: TraceRow,
    *,
    reproducible: bool,
) -> str:
    """`saved` is the unbroken run's row of the step that was resumed from."""
    if expected is None:
        return f"Not exact: the run reached step {row['step']}, past its unbroken end. Track what decides when to stop."
    objects = [f"'{name}'" for name, digest in expected["state"].items() if row["state"].get(name) != digest]
    if expected["batch"] != row["batch"]:
        objects.insert(0, "the batch")
    resumed = "" if resumed_from is None else f", after a resume from step {resumed_from}"
    causes = []
    if not reproducible or resumed_from is None:
        causes.append(
            "Two unbroken runs differ too, so resuming is not the cause. Look for a model built before ds.Run, an "
            "unseeded generator such as numpy.random.default_rng(), the order of a set or of os.listdir, a time kept "
            "in tracked state, or CUDA without deterministic=True."
        )
    elif expected["indices"] != row["indices"]:
        causes.append(
            "The sampler gave other indices. Make its order depend on set_epoch() or the global generators alone."
        )
    elif expected["batch"] != row["batch"]:
        causes.append(
            "The data set or collate function has state of its own: a private random generator, a counter, or audio "
            "edited in place. Draw from random, numpy.random or torch directly, which are seeded for each item."
        )
    else:
        if expected["flags"] != row["flags"]:
            causes.append(
                "Other parameters are frozen, or other modules in eval mode. Code before the loop, or a condition that "
                "is not tracked, sets requires_grad_, eval() or train() otherwise after a resume."
            )
        if saved.get("unsaved"):
            causes.append(
                f"The non-persistent buffer {format_list(saved['unsaved'])} changes, and no checkpoint holds it. "
                "Register it with persistent=True."
            )
        if saved.get("attributes"):
            causes.append(
                f"The loop changes {format_list(saved['attributes'])}, and no checkpoint holds a module's plain "
                "attributes. Compute the value from run.step at every step, or keep it in a buffer."
            )
        if expected["rates"] != row["rates"]:
            causes.append("The learning rate differs, so a scheduler is probably not tracked. Add it to run.track.")
        if untracked:
            causes.append(f"These hold state and are not tracked: {format_list(untracked)}.")
        causes.append(
            "A module, generator, counter or running mean that the loop uses is not tracked, or code between "
            "run.track and the loop changes what was restored. Gradients and requires_grad_ are restored only for "
            "tracked optimisers, and eval() only for tracked modules."
        )
    heading = f"Not exact: step {row['step']} is the first that differs{resumed}. It differs in {format_list(objects)}."
    return "\n".join([heading, "Likely causes:", *(f"- {cause}" for cause in causes)])
