"""How `check` and `prepare` grow with their input, and what bucketing wastes. POSIX only.

python benchmarks/data.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from corpora import require_test_data

from dalsegno import data


def measured(*words):
    """A command's seconds and peak memory in MiB."""
    began = time.perf_counter()
    # Through a small parent: a child's peak starts from that of the process which forked it.
    relay = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=s.DEVNULL, check=True); "
    relay += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-c", relay, sys.executable, "-m", "dalsegno", *map(str, words)]
    peak = int(subprocess.run(command, capture_output=True, check=True).stdout)
    return time.perf_counter() - began, peak / (2**20 if sys.platform == "darwin" else 2**10)


def main(test_data, scratch):
    digits, prompts = data.read(test_data / "digits"), data.read(test_data / "prompts")
    for number in range(100_000):
        os.symlink(digits[number % len(digits)].path, scratch / f"{number}.flac")
    for count in (10_000, 100_000):
        (scratch / "list.txt").write_text("".join(f"{n}.flac|{digits[n % len(digits)].text}\n" for n in range(count)))
        print("check, {:,} rows: {:.1f} s, {:.0f} MiB".format(count, *measured("check", scratch / "list.txt")))

    joined = np.concatenate([soundfile.read(clip.path, dtype="int16")[0] for clip in prompts])
    for copies in (1, 10):
        soundfile.write(scratch / "long.wav", np.tile(joined, copies), 16000)
        cost = measured("prepare", scratch / "long.wav", "--out", scratch / f"prepared-{copies}")
        print(
            "prepare, one recording of {:.0f} min: {:.1f} s, {:.0f} MiB".format(copies * len(joined) / 960_000, *cost)
        )

    seconds = [clip.seconds for clip in prompts]
    batches = list(data.BucketSampler(seconds, 60))
    padded = sum(len(batch) * max(seconds[index] for index in batch) for batch in batches)
    print(f"buckets of 60 s: {len(batches)} batches, {1 - sum(seconds) / padded:.1%} padding")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(require_test_data(), Path(folder))
