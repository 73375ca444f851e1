"""`dalsegno verify`: run a command unbroken, run it again with kills, and compare every step."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno.errors import ConfigError, Error, listing

VARIABLE = "DALSEGNO_VERIFY"
_PLACEHOLDER = "{run}"

Row = dict[str, Any]


class Verdict(NamedTuple):
    """Whether the runs agreed, and the explanation."""

    exact: bool
    text: str


def verify(command: Sequence[str], limit: int | None, tell: Callable[[str], None]) -> Verdict:
    """`limit` ends both runs at that step. `tell` takes progress messages."""
    if not any(_PLACEHOLDER in word for word in command):
        raise ConfigError("Put {run} where the command takes its run folder: dalsegno verify -- python train.py {run}")
    with tempfile.TemporaryDirectory(prefix="dalsegno-verify-", ignore_cleanup_errors=True) as scratch:

        def start(name: str, kill: int | None = None) -> list[Row]:
            return _start(command, Path(scratch).resolve(), name, kill, limit)

        tell("Running it unbroken.")
        unbroken = {row["step"]: row for row in start("unbroken")}
        if len(unbroken) < 3:
            raise ConfigError(f"The command made {len(unbroken)} steps in a Run at {{run}}. It must make at least 3.")
        kills, first = _kills(unbroken), unbroken[min(unbroken)]
        for count, kill in enumerate([*kills, None]):
            tell(f"Running it {'to the end' if kill is None else f'with a kill in step {kill}'}.")
            rows = start("killed", kill)
            if count and rows and rows[0]["step"] != kills[count - 1]:
                return Verdict(
                    False,
                    f"Not resumed: after a kill in step {kills[count - 1]}, it began again at step {rows[0]['step']}.\n"
                    "Likely cause: restart=True, or a run folder whose name differs at each start.",
                )
            if odd := next((row for row in rows if _differs(unbroken.get(row["step"]), row)), None):
                tell(f"Step {odd['step']} differs. Running it unbroken once more, to find the cause.")
                again = _start(command, Path(scratch).resolve(), "again", None, odd["step"])
                repeats = not any(_differs(unbroken.get(row["step"]), row) for row in again)
                restart = rows[0]["step"] - 1 if count else None
                return Verdict(False, _explain(unbroken.get(odd["step"]), odd, restart, repeats, first["untracked"]))
            if (reached := rows[-1]["step"] if rows else 0) != (kill or max(unbroken)):
                return Verdict(
                    False,
                    f"Not exact: the loop ended at step {reached} after a resume, and at {max(unbroken)} unbroken.\n"
                    "Likely cause: what decides when to stop, such as a patience counter, is not tracked.",
                )
    text = f"Exact: after kills in steps {listing(kills)}, all {len(unbroken):,} steps gave the same bits in "
    text += f"{listing(first['state'], limit=20)}." if first["state"] else "nothing, since nothing is tracked."
    if first["untracked"]:
        text += f"\nNot tracked, though it made no difference in these steps: {listing(first['untracked'])}."
    return Verdict(
        bool(first["state"]), text if first["state"] else "Not verified: the script tracks nothing. Call run.track."
    )


def _kills(rows: dict[int, Row]) -> list[int]:
    """Right after the first step, at an epoch's start, and at two places that share no period."""
    first, last = min(rows), max(rows)
    boundary = next((step + 1 for step, row in rows.items() if row["epoch_ended"]), first + 1)
    third = first + (last - first) // 3 + 1
    return sorted({kill for kill in (first + 1, boundary, third, 2 * third - first + 1) if first < kill <= last})


def _start(command: Sequence[str], scratch: Path, name: str, kill: int | None, limit: int | None) -> list[Row]:
    root, trace, output = scratch / name, scratch / "trace.jsonl", scratch / "output.txt"
    trace.write_bytes(b"")
    orders = {"root": str(root), "trace": str(trace), "kill": kill, "limit": limit}
    words = [word.replace(_PLACEHOLDER, str(root)) for word in command]
    with output.open("wb") as file:
        try:
            process = subprocess.Popen(
                words,
                env=os.environ | {VARIABLE: json.dumps(orders)},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        except OSError as error:
            raise ConfigError(
                f"'{words[0]}' cannot be started: {error.strerror}. Begin with a program, such as python."
            ) from error
        try:
            status = process.wait()
        finally:
            process.kill()
            if hasattr(os, "killpg"):  # Loader workers outlive a killed parent for some seconds.
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
    rows = [json.loads(line) for line in trace.read_bytes().splitlines()]
    if status and not (rows and rows[-1]["step"] in (kill, limit)):
        tail = "\n".join(output.read_text(encoding="utf-8", errors="replace").splitlines()[-20:])
        raise Error(f"The command failed with status {status} in the {name} run. Its output ended with:\n{tail}")
    return rows


def _differs(expected: Row | None, row: Row) -> bool:
    return expected is None or any(expected[key] != row[key] for key in ("batch", "state"))


def _explain(expected: Row | None, row: Row, restart: int | None, repeats: bool, untracked: list[str]) -> str:
    if expected is None:
        return (
            f"Not exact: the run went on to step {row['step']}, past its unbroken end. Track what decides when to stop."
        )
    objects = [f"'{name}'" for name, digest in expected["state"].items() if row["state"].get(name) != digest]
    if expected["batch"] != row["batch"]:
        objects.insert(0, "the batch")
    resumed = "" if restart is None else f", after a resume from step {restart}"
    causes = []
    if not repeats or restart is None:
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
        if expected["rates"] != row["rates"]:
            causes.append("The learning rate differs, so a scheduler is probably not tracked. Add it to run.track.")
        if untracked:
            causes.append(f"These hold state and are not tracked: {listing(untracked)}.")
        causes.append(
            "A module, generator, counter or running mean that the loop uses is not tracked, or code between "
            "run.track and the loop changes what was restored."
        )
    heading = f"Not exact: step {row['step']} is the first that differs{resumed}. It differs in {listing(objects)}."
    return "\n".join([heading, "Likely causes:", *(f"- {cause}" for cause in causes)])
