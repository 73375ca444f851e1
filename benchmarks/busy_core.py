"""A recipe's step on two cores, idle and while another process keeps one of them busy. Linux only.

    python benchmarks/busy_core.py [--recipe NAME] [--rounds N] [VARIABLE=VALUE ...]

Each contestant is a `dalsegno train` with the default preset, which is stopped between its turns. Name variables to
compare them with the command's own settings, in place of the usual two contestants.
"""

import argparse
import contextlib
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SPINNING = "GOMP_SPINCOUNT=300000"  # libgomp's default, which the command leaves alone once it is set.
TURN_SECONDS = 1.5


def train_in_turns(arguments):
    """Run the command. For each line of input, train for a turn and print the mean seconds of a step."""
    from dalsegno import cli

    def steps(self, **options):
        began = count = None
        for batch in original(self, **options):
            if began is None or time.perf_counter() - began > TURN_SECONDS:
                print((time.perf_counter() - began) / count if began else 0, flush=True)
                if not sys.stdin.readline():
                    os._exit(0)
                began, count = time.perf_counter(), 0
            yield batch
            count += 1

    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(sys.stderr):
        cli.main(["--version"])  # The command takes charge of its threads only before torch's import.
    from dalsegno.recipes.engine.train_loop import TrainLoop

    original, TrainLoop.steps, TrainLoop.validate = TrainLoop.steps, steps, lambda self: None
    cli.main(arguments)


def start(stack, setting, arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_", "KMP_"))}
    environment |= dict(each.split("=") for each in setting.split())
    command = [sys.executable, __file__, "train", *map(str, arguments)]
    process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def take_turn(process):
    process.send_signal(signal.SIGCONT)
    for _ in range(2):  # While it was stopped, it saw the other contestants as load. The first turn lets that pass.
        print(file=process.stdin, flush=True)
        seconds = float(process.stdout.readline())
    process.send_signal(signal.SIGSTOP)
    return seconds


def main(recipe, rounds, settings):
    from corpora import require_test_data

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    settings = [*(settings or [SPINNING, "OMP_WAIT_POLICY=PASSIVE"]), ""]
    times = {(setting, is_busy): [] for setting in settings for is_busy in (False, True)}
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        options = [recipe, "--data", require_test_data() / "ljspeech", "device=cpu"]
        runs = {each: start(stack, each, [*options, "--out", Path(scratch, str(n))]) for n, each in enumerate(settings)}
        for process in runs.values():
            if not process.stdout.readline():
                sys.exit("The training did not start.")
        for process in runs.values():
            take_turn(process)
        neighbour = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
        stack.callback(neighbour.kill)
        for is_busy in (False, True):
            neighbour.send_signal(signal.SIGCONT if is_busy else signal.SIGSTOP)
            for number in range(rounds):
                for setting in settings[number % len(settings) :] + settings[: number % len(settings)]:
                    times[setting, is_busy].append(take_turn(runs[setting]))
    print("| Setting | Idle | Of the first | One core busy | Of its idle |\n|---|---|---|---|---|")
    first = statistics.median(times[settings[0], False])
    for setting in settings:
        idle, busy = (statistics.median(times[setting, is_busy]) for is_busy in (False, True))
        cells = [f"{idle * 1000:,.0f} ms", f"{idle / first:.2f}", f"{busy * 1000:,.0f} ms", f"{busy / idle:.2f}"]
        print(f"| {f'`{setting}`' if setting else 'The command'} | {' | '.join(cells)} |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["train"]:
        train_in_turns(sys.argv[1:])
    else:
        parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
        parser.add_argument("--recipe", default="vocoder")
        parser.add_argument("--rounds", type=int, default=5)
        parser.add_argument("settings", nargs="*", metavar="VARIABLE=VALUE")
        main(**vars(parser.parse_args()))
