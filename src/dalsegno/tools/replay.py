"""`dalsegno replay`: run one step of a run again in a scratch folder, and gather what the step's ranks find there."""

import dataclasses
import itertools
import os
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno import files, overwrite, shell, units
from dalsegno.checkpoint import serialization
from dalsegno.checkpoint.store import CheckpointStore
from dalsegno.config import sources
from dalsegno.config.values import diff_configs
from dalsegno.errors import CheckpointError, ConfigError, Error, format_list
from dalsegno.journal import launch_log, metrics, value_names
from dalsegno.run import directory
from dalsegno.run.replay import messages
from dalsegno.run.replay.clips import RATE_NAMES
from dalsegno.run.replay.messages import Findings, ReplayRequest
from dalsegno.tools import fork, launching

_RECENT_VALUES = 20
_MAX_COPIED_BYTES = 2**26


class LogMismatch(NamedTuple):
    """The first value that the replay logged otherwise than the run."""

    step: int
    name: str
    logged: float
    replayed: float


@dataclasses.dataclass(kw_only=True)
class ReplayResult:
    """What a replay has found.

    Attributes:
        start: The step of the checkpoint that it began from; 0 also for none.
        compared: How many steps had a value both in the run's log and in the replay's.
        differences: How the replay's launch differed from the run's, which may explain a `mismatch`.
        logged, replayed: The step's values in the run's log, and in the replay's.
        first_non_finite: The first step up to this one for which the run logged a loss that is not finite.
        script_output: The end of what the script printed, if it did not come to the end of the step.
        audio: The folder with the batch's audio, if it has any.
    """

    step: int
    start: int
    compared: int
    mismatch: LogMismatch | None
    differences: list[str]
    logged: dict[str, float]
    replayed: dict[str, float]
    recent: dict[str, list[float]]
    first_non_finite: int | None
    ranks: list[Findings]
    script_output: str | None
    audio: str | None


@dataclasses.dataclass
class _RunLog:
    """What a replay needs of the run's log. `rows` and `times` are those of the steps that are replayed."""

    rows: dict[int, dict[str, float]] = dataclasses.field(default_factory=dict)
    times: list[float] = dataclasses.field(default_factory=list)
    recent: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    first_non_finite: int | None = None
    sample_rate: int | None = None


def replay_step(
    run: Path, step: int, command: Sequence[str], *, out: Path, sample_rate: int | None, log: Callable[[str], None]
) -> ReplayResult:
    """Replay `step`, and write its batch's audio into `out`. `run` is only read. A recipe's run needs no `command`."""
    launches = require_launches(run)
    launch = _launch_of_step(run, launches, step)
    config = serialization.decode(launch["config"], {})
    environment = {"OMP_NUM_THREADS": str(launch["threads"]), "WANDB_MODE": "disabled"}
    command = _point_at_scratch(command, run) if command else _recipe_command(run, launch, config, step)
    _check_audio_folder(out, run)
    with tempfile.TemporaryDirectory(prefix="dalsegno-replay-", ignore_cleanup_errors=True) as name:
        scratch = files.real_path(name)
        copy, output = scratch / messages.RUN_FOLDER, scratch / "output.txt"
        start = _copy_run(run, copy, launches[: launches.index(launch) + 1], step)
        history = _read_log(run, start, step)
        rates = set(_find_sample_rates(config))
        ReplayRequest(
            scratch=scratch,
            original=str(files.real_path(run)),
            step=step,
            recent=history.recent,
            sample_rate=sample_rate,
            likely_sample_rate=rates.pop() if len(rates) == 1 else history.sample_rate,
        ).write()
        log(_describe_work(start, step, history.times))
        environment[messages.ENV_VARIABLE] = str(scratch)
        status = launching.launch(command, copy, environment, output, until=scratch / messages.DONE)
        found = Findings.read_all(scratch)

        def last_lines(count: int) -> str:
            return launching.last_lines(output, count).replace(str(copy), str(run))

        if not found:
            ended = f"failed with status {status}" if status else "ended"
            raise Error(
                f"The command {ended} before it came to step {step:,}. Its output ended with:\n{last_lines(20)}"
            )
        for item in (item for findings in found for item in findings.items if item.clip):
            item.clip = item.clip and item.clip.replace(str(copy), str(run))  # The demo's corpus lies in the run.
        replayed = {row["step"]: _comparable(row) for row in metrics.read_rows(copy) if row["step"] > start}
        compared, mismatch = _compare(history.rows, replayed)
        return ReplayResult(
            step=step,
            start=start,
            compared=compared,
            mismatch=mismatch,
            differences=_describe_differences(launch, launch_log.read(copy)[-1], copy),
            logged=history.rows.get(step, {}),
            replayed=replayed.get(step, {}),
            recent=history.recent,
            first_non_finite=history.first_non_finite,
            ranks=found,
            script_output=last_lines(8) if status or not found[0].ended else None,
            audio=_publish_audio(scratch / messages.AUDIO_FOLDER, out),
        )


def require_launches(run: Path) -> list[launch_log.Launch]:
    """The rows of a run's `starts.jsonl`. Raises if `run` is not a run."""
    if not (launches := launch_log.read(run)):
        raise CheckpointError(f"{run} is not a run's folder. Name the folder that has {launch_log.NAME}.")
    return launches


def _check_audio_folder(out: Path, run: Path) -> None:
    """Refuse now what would otherwise fail after the whole replay."""
    files.refuse_url(out)
    if os.path.lexists(out) and not out.is_dir():
        raise ConfigError(f"{out} is not a folder. Name one for --out.")
    if files.real_path(out).is_relative_to(files.real_path(run)):
        raise ConfigError(f"{out} lies inside the run, which a replay leaves as it is. Name another folder for --out.")
    if theirs := next((path for path in out.glob("*.wav") if overwrite.find_user_files([path])), None):
        raise ConfigError(f"{out} holds audio that dalsegno did not write, such as {theirs.name}. Name another --out.")


def _launch_of_step(run: Path, launches: list[launch_log.Launch], step: int) -> launch_log.Launch:
    """The launch whose result for that step the run's log has."""
    earlier = [launch for launch in launches if "config" in launch and launch["step"] < step]
    if not earlier:
        raise CheckpointError(f"{run} has not trained step {step:,} itself. Choose a step in its {metrics.NAME}.")
    last = max((metrics.last_row(run) or {"step": 0})["step"], earlier[-1].get("last_step", 0), earlier[-1]["step"])
    if step > last + 1:  # A step that was killed has no row.
        raise CheckpointError(f"{run} has only come to step {last:,}. Choose a step up to that.")
    return earlier[-1]


def _recipe_command(run: Path, launch: launch_log.Launch, config: Mapping[str, Any], step: int) -> list[str]:
    """The recorded command is shown and never run, since a run's folder may come from anyone."""
    if "recipe" not in config:
        raise ConfigError(
            f"{run} is not a recipe's run, so add the command that trains it. It was started in "
            f"{launch.get('directory')}:\n  dalsegno replay {shell.quote(run)} --step {step} -- "
            + shell.join(launch["command"])
        )
    processes = int(launch["processes"])
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={processes}",
    ]
    return [sys.executable, "-P", *torchrun * (processes > 1), "-m", "dalsegno", "resume", launching.PLACEHOLDER]


def _point_at_scratch(command: Sequence[str], run: Path) -> list[str]:
    """Replace the arguments that name the run, so that what the script writes there itself goes elsewhere too."""

    def replace(argument: str) -> str:
        key, equals, value = argument.partition("=")
        for prefix, path in [("", argument), (key + equals, value)]:
            if os.path.isdir(path) and os.path.samefile(path, run):
                return prefix + launching.PLACEHOLDER
        return argument

    return list(map(replace, command))


def _copy_run(run: Path, copy: Path, launches: list[launch_log.Launch], step: int) -> int:
    """Make a run that goes on from the newest checkpoint before `step`, and return that checkpoint's step."""
    copy.mkdir()
    earlier = [each for each in CheckpointStore(run).steps() if each < step]
    start = fork.copy_newest_intact(run, earlier, CheckpointStore(copy))
    for path in run.iterdir():  # A recipe's caches, and what a script keeps beside its run.
        if path.name in (directory.CORPUS, directory.FEATURES) and path.is_dir():
            shutil.copytree(path, copy / path.name)
        elif path.is_file() and not directory.is_record(path.name) and path.stat().st_size <= _MAX_COPIED_BYTES:
            shutil.copy2(path, copy)
    sources.write(copy / directory.CONFIG, serialization.decode(launches[-1]["config"], {}))
    launch_log.write(copy, [launch | {"saved": start is not None} for launch in launches])
    return start or 0


def _read_log(run: Path, start: int, step: int) -> _RunLog:
    found = _RunLog()
    if not (run / metrics.NAME).is_file():
        return found
    recent: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_RECENT_VALUES))
    for row in metrics.read_rows(run):
        if row["step"] > step:
            break
        numbers = _comparable(row)
        if row["step"] > start:
            found.rows[row["step"]] = numbers
            found.times.append(row["time"])
        for name, value in numbers.items():
            if row["step"] < step:
                recent[name].append(value)
            if isinstance(row[name], str) and value_names.is_loss(name) and not value_names.is_held_out(name):
                found.first_non_finite = found.first_non_finite or row["step"]
        for entry in row.values():
            if isinstance(entry, dict) and entry.get("type") == "audio":
                found.sample_rate = entry.get("sample_rate")
    found.recent = {name: list(values) for name, values in recent.items()}
    return found


def _describe_work(start: int, step: int, times: Sequence[float]) -> str:
    """The median leaves out the time between launches."""
    steps = f"steps {start + 1:,} to {step:,}" if step > start + 1 else f"step {step:,}"
    origin = f"the checkpoint of step {start:,}" if start else "the start"
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    seconds = statistics.median(gaps or [0]) * len(times)
    duration = f" In the run, that took about {units.format_clock(seconds)}." if seconds >= 10 else ""
    return f"Replaying {steps} from {origin}.{duration} Step {step:,} is then tried with each of its items."


def _comparable(row: metrics.Row) -> dict[str, float]:
    return {name: value for name, value in metrics.numbers_in(row).items() if not value_names.is_timing(name)}


def _find_sample_rates(config: Any) -> Iterator[int]:
    if not isinstance(config, Mapping):
        return
    for key, value in config.items():
        if key in RATE_NAMES and type(value) is int:
            yield value
        yield from _find_sample_rates(value)


def _compare(
    logged: Mapping[int, Mapping[str, float]], replayed: Mapping[int, Mapping[str, float]]
) -> tuple[int, LogMismatch | None]:
    compared = 0
    for step, row in replayed.items():
        shared = [name for name in row if name in logged.get(step, {})]
        compared += bool(shared)
        for name in shared:
            if repr(float(row[name])) != repr(float(logged[step][name])):  # So that NaN equals NaN.
                return compared, LogMismatch(step, name, logged[step][name], row[name])
    return compared, None


def _describe_differences(original: launch_log.Launch, replay: launch_log.Launch, copy: Path) -> list[str]:
    configs = (serialization.decode(each.get("config", original["config"]), {}) for each in (original, replay))
    differing = [each for each in diff_configs(*configs) if str(copy) not in str(each.new)]
    changes = [f"the config has changed ({format_list(differing)})"] if differing else []
    changes += [
        f"its {key} is not the run's"
        for key in ("seed", "script")
        if original.get(key, replay.get(key)) != replay.get(key)
    ]
    return list(dict.fromkeys([*changes, *replay.get("inexact", ()), *original.get("inexact", ())]))


def _publish_audio(source: Path, out: Path) -> str | None:
    targets = {out / path.name: path for path in sorted(source.glob("*.wav"))}
    if not targets:
        return None
    overwrite.refuse_user_files(targets)
    files.make_folder(out)
    for target, path in targets.items():
        with files.atomic_write(target, durable=False) as draft:
            shutil.copyfile(path, draft)
    overwrite.record_outputs(targets)
    return str(out)
