"""What each fault costs with dalsegno and its peers. Prints the table in docs/figures.md. POSIX only.

    pip install lightning accelerate
    python benchmarks/faults.py table --small-disk DIR
    python benchmarks/faults.py kills 500

DIR is an empty file system of about 200 MB, such as a tmpfs, which the benchmark fills to the brim.
Every job is a forked process, and every kill a SIGKILL.
"""

import argparse
import contextlib
import dataclasses
import hashlib
import json
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch
from loops import LOOPS, Job

import dalsegno as ds


class Process:
    """One start of a job. It reports each step, and at the end a digest of its weights, through a pipe."""

    def __init__(self, tool, folder, job, act=None):
        self.steps, self.digest, self.status = [], None, None
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        theirs, ours = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            os._exit(self._work(tool, folder, job, act, ours))
        os.close(ours)
        self._reports = os.fdopen(theirs)

    def _work(self, tool, folder, job, act, pipe):
        def hook(step, model):
            if act:
                act(step, model)
            os.write(pipe, b"%d\n" % step)

        os.setsid()
        for stream in (1, 2):
            os.dup2(self._output.fileno(), stream)
        try:
            weights = torch.nn.utils.parameters_to_vector(LOOPS[tool](folder, job, hook).parameters()).detach()
        except SystemExit as exit:
            return exit.code if isinstance(exit.code, int) else 0
        except BaseException:
            traceback.print_exc()
            return 1
        digest = hashlib.sha256(weights.numpy()).hexdigest() if weights.isfinite().all() else "NaN"
        os.write(pipe, f"={digest}\n".encode())
        return 0

    def reach(self, step):
        for line in self._reports:
            if line.startswith("="):
                self.digest = line[1:].strip()
            else:
                self.steps.append(int(line))
                if self.steps[-1] == step:
                    break
        return self

    def finish(self):
        self.status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)  # Orphaned loader workers.
        self.reach(None)
        self._output.seek(0)
        self.output = self._output.read().decode(errors="replace")
        self._output.close(), self._reports.close()
        return self

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        return self.finish()


@contextlib.contextmanager
def new_folder(parent=None):
    with tempfile.TemporaryDirectory(dir=parent) as name:
        yield Path(name) / "run"


def unbroken(tool, job):
    with new_folder() as folder:
        process = Process(tool, folder, job).finish()
    assert process.digest, process.output
    return process.digest


def next_start(tool, folder, job, expected):
    """What the same command does afterwards, in words."""
    process = Process(tool, folder, job).finish()
    if process.status:
        return "fails"
    if process.digest == "NaN":
        return "has only NaN weights"
    if process.steps[:1] == [1]:
        return "starts over"
    return "resumes exactly" if process.digest == expected else "resumes, not exactly"


def killed_while_saving(tool, keep, count=20):
    job, rng = Job(keep=keep), random.Random(0)
    expected, outcomes = unbroken(tool, job), []
    with new_folder() as folder:  # A save's length: from the step before it until the folder is at rest.
        process = Process(tool, folder, job, lambda step, _: step == 13 and time.sleep(60)).reach(12)
        began = changed = time.monotonic()
        state = None
        while time.monotonic() - changed < 0.5:
            with contextlib.suppress(OSError):
                if state != (now := [(path, path.stat().st_size) for path in folder.rglob("*")]):
                    state, changed = now, time.monotonic()
            time.sleep(0.002)
        process.kill()
    for _ in range(count):
        with new_folder() as folder:
            process = Process(tool, folder, job).reach(12)
            time.sleep(rng.uniform(0, changed - began))
            process.kill()
            outcomes.append(next_start(tool, folder, job, expected))
    return "; ".join(f"{outcomes.count(each)} × {each}" for each in sorted(set(outcomes)))


def full_disk(tool, disk):
    def fill(step, _):
        if step == 12:
            time.sleep(1)
            with contextlib.suppress(OSError), (folder.parent / "ballast").open("wb", buffering=0) as file:
                while True:
                    file.write(bytes(2**16))
            os.truncate(folder.parent / "ballast", (folder.parent / "ballast").stat().st_size - 2**20)

    job = Job(keep=3)
    with new_folder(disk) as folder:
        process = Process(tool, folder, job, fill).finish()
        (folder.parent / "ballast").unlink()
        named = "names the cause" if "No space left" in process.output else "hides the cause"
        return f"{named}; next launch {next_start(tool, folder, job, unbroken(tool, job))}"


def flipped_byte(tool):
    with new_folder() as folder:
        Process(tool, folder, Job(steps=12)).finish()
        newest = max((path for path in folder.rglob("*") if path.stat().st_size > 2**20), key=os.path.getmtime)
        data = bytearray(newest.read_bytes())
        data[len(data) // 4] ^= 1
        newest.write_bytes(data)
        process = Process(tool, folder, Job()).finish()
    if process.status or process.steps[0] == 13:
        return "fails" if process.status else "not noticed"
    return "noticed; resumes exactly" if process.digest == unbroken(tool, Job()) else "noticed"


def nan(tool):
    def poison(step, model):
        if step == 7:
            next(model.parameters()).data[0, 0] = torch.nan

    with new_folder() as folder:
        status = Process(tool, folder, Job(), poison).finish().status
        outcome = "stops" if status else "continues"
        return f"{outcome}; next launch {next_start(tool, folder, Job(), unbroken(tool, Job()))}"


def two_jobs(tool):
    with new_folder() as folder:
        first = Process(tool, folder, Job(), lambda step, _: step == 7 and time.sleep(60)).reach(6)
        second = Process(tool, folder, Job()).finish()
        first.kill()
    return "both write" if second.steps else "second is refused"


def sigterm(tool):
    with new_folder() as folder:
        first = Process(
            tool, folder, Job(), lambda step, _: step == 7 and os.kill(os.getpid(), signal.SIGTERM)
        ).finish()
        lost = 7 - (Process(tool, folder, Job()).finish().steps[0] - 1)
    return f"status {first.status if first.status >= 0 else 128 - first.status}; loses {lost} steps"


def table(disk):
    import accelerate
    import lightning

    faults = {
        "20 kills while saving, keeping 2": lambda tool: killed_while_saving(tool, 2),
        "20 kills while saving, keeping 1": lambda tool: killed_while_saving(tool, 1),
        "Full disk": lambda tool: full_disk(tool, disk),
        "One flipped bit in the newest": flipped_byte,
        "NaN weight": nan,
        "Two jobs, one folder": two_jobs,
        "SIGTERM 3 steps after a save": sigterm,
    }
    print(f"torch {torch.__version__}, Lightning {lightning.__version__}, Accelerate {accelerate.__version__}\n")
    print("| Fault |", " | ".join(LOOPS), "|\n" + "|---" * (len(LOOPS) + 1) + "|")
    for name, fault in faults.items():
        print(f"| {name} |", " | ".join(fault(tool) for tool in LOOPS), "|", flush=True)


def kills(count):
    """Kill at any moment from a process's birth, saving at every step and keeping one checkpoint."""
    job, rng = Job(steps=40, save_every=1, keep=1), random.Random(0)
    with new_folder() as folder:
        began = time.monotonic()
        process = Process("dalsegno", folder, job).reach(5)
        window = time.monotonic() - began  # So that the kills fall in the first few steps at any machine's speed.
        expected, losses = process.finish().digest, ds.history(folder)["loss"]
    done = runs = torn = 0
    checks = []
    while done < count:
        with new_folder() as folder:
            saved = 0
            while True:
                process = Process("dalsegno", folder, dataclasses.replace(job, workers=rng.randrange(3)))
                if done < count:
                    time.sleep(rng.uniform(0, window))
                    os.kill(process.pid, signal.SIGKILL)
                if process.finish().status == 0 or process.digest:
                    break
                assert process.status == -signal.SIGKILL, process.output
                assert process.steps[:1] in ([], [saved + 1]), "it did not start after its checkpoint"
                done, torn = done + 1, torn + any(folder.glob("checkpoints/p*"))
                now = ds.load(folder).step if saved or any(folder.glob("checkpoints/step-*")) else 0
                # A step waits for the save before it, so at most two steps are not yet on the disk.
                assert now >= max(saved, max(process.steps, default=0) - 2), "a checkpoint was lost"
                saved = now
            steps = [json.loads(line)["step"] for line in (folder / "metrics.jsonl").read_text().splitlines()]
            assert (process.digest, ds.history(folder)["loss"], steps) == (expected, losses, list(losses))
            launches = map(json.loads, (folder / "starts.jsonl").read_text().splitlines())
            checks += [launch["resume_check"]["outcome"] for launch in launches if "resume_check" in launch]
            assert set(checks) <= {"matched"}, "a resume raised a false alarm"
            assert not any(folder.glob("rewound/*")), "rows that were repeated are still set aside"
            runs += 1
            print(f"{done} of {count} kills", file=sys.stderr)
    print(f"{done} kills, {torn} of them in a save or a prune: nothing lost. All {runs} runs ended with the same bits.")
    print(f"{len(checks)} resumes compared the steps that they repeated with the old log, and all matched.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("table").add_argument("--small-disk", type=Path, required=True)
    commands.add_parser("kills").add_argument("count", type=int)
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # A forked child cannot use its parent's thread pool.
    torch.optim.AdamW([torch.zeros(1)]), ds.Run  # Import once what every child would.
    table(arguments.small_disk) if arguments.command == "table" else kills(arguments.count)
