"""`replay` and `skip`."""

import dataclasses
import json as jsonlib
import math
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from dalsegno import shell
from dalsegno.errors import ConfigError, format_list
from dalsegno.terminal import echo


def replay(
    run: Path,
    /,
    *command: Annotated[str, Parameter(allow_leading_hyphen=True)],
    step: int,
    out: Path | None = None,
    sample_rate: int | None = None,
    json: bool = False,
) -> None:
    """Run a training step again to find out why its loss was NaN or spiked, and show its clips, losses and gradients.

    The run is not changed. For your own loop, put its command after two hyphens, as in
    `dalsegno replay runs/v1 --step 50 -- python train.py runs/v1`.

    Args:
        run: The run's folder.
        command: The program that trains the run, and its arguments. A recipe's run needs none.
        step: The step to examine.
        out: The folder to write the batch's audio to. The default is RUN-replay-STEP, beside the run.
        sample_rate: The sample rate of the batch's waves, if neither the data set nor the config gives it.
        json: Print the result as JSON.
    """
    if step < 1:
        raise ConfigError(f"--step must be at least 1, not {step}.")
    if sample_rate is not None and not 1000 <= sample_rate <= 768_000:
        raise ConfigError(f"--sample-rate must be in Hz, from 1000 to 768000, not {sample_rate}.")
    from dalsegno.cli.replay_report import format_replay
    from dalsegno.tools.replay import replay_step

    named = run if run.name not in ("", "..") else run.resolve()
    result = replay_step(
        run,
        step,
        command,
        out=out or named.parent / f"{named.name}-replay-{step}",
        sample_rate=sample_rate,
        log=lambda text: echo(text, file=sys.stderr, flush=True),
    )
    if json:
        fields = dataclasses.asdict(result) | {"mismatch": result.mismatch and result.mismatch._asdict()}
        echo(jsonlib.dumps(_to_strict_json(fields), indent=2))
    else:
        echo(format_replay(result, run))


def skip(run: Path, /, *steps: str, undo: bool = False) -> None:
    """Make a run leave out the batches of some steps. It will resume from a checkpoint before them.

    The later checkpoints are moved into the subfolder earlier/, and nothing is deleted.

    Args:
        run: The run's folder. The run must not be training.
        steps: The steps and ranges of steps to leave out, such as 50 60-70.
        undo: Train on these steps after all.
    """
    from dalsegno.tools.skip import parse_steps, skip_steps

    result = skip_steps(run, parse_steps(steps), undo=undo)
    if result.set_aside:
        echo(f"The later checkpoints are now in {result.set_aside}, as a run of their own.")
    skipped = f"step {format_list(result.skipped, limit=20)}" if result.skipped else "no step"
    origin = f"resumes after step {result.resumes_after:,}" if result.resumes_after else "begins again at step 1"
    echo(f"{run} skips {skipped}, and {origin}.")
    echo(f"Run your script as before, or for a recipe: dalsegno resume {shell.quote(run)}")


def _to_strict_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _to_strict_json(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_to_strict_json, value))
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value
