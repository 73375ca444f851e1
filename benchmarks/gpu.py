"""All that needs a real GPU: the tests marked `gpu`, then a table of each preset's steps. `make gpu-check` runs it.

The table trains on the recipes' demo data, in the last phase of training, with `precision=auto`.
"""

import argparse
import contextlib
import gc
import io
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS / "devices"))

from recipe_steps import cuda_syncs, run_steps  # noqa: E402

from dalsegno.recipes.engine import configure  # noqa: E402

STEPS, WARMUP = 40, 10
# The keys spare the download of a speech encoder and the installation of espeak-ng.
PRESETS = [
    ("vocoder", "small"),
    ("vocoder", "base"),
    ("vocoder", "hifigan"),
    ("codec", "small"),
    ("codec", "base"),
    ("motion", "small"),
    ("motion", "base"),
    ("tts", "small"),
    ("tts", "base"),
    ("voice", "small", "content.encoder=cepstra"),
    ("voice", "base", "content.encoder=cepstra"),
    ("vits", "base", "phonemes.type=text"),
]


def run_tests():
    """Only the files with such tests are collected, since the others import packages that these do not need."""
    files = [str(path) for path in sorted(TESTS.rglob("test_*.py")) if "mark.gpu" in path.read_text("utf-8")]
    workers = str(min(os.cpu_count(), 12))
    return subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-n", workers, *files]).returncode


def measure(recipe, preset, *keys):
    config = configure.build_config(recipe, None, ["device=cuda", "workers=0", *keys], preset=preset)
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()), cuda_syncs() as syncs:
        steps = run_steps(config, folder, STEPS, syncs, validate=False)[-1][WARMUP:]
    milliseconds = 1000 * statistics.median(step.seconds for step in steps)
    updates = statistics.median(step.updates for step in steps)
    waits = statistics.median(len(step.syncs) for step in steps)
    return f"{milliseconds:.0f} | {updates:g} | {waits:g} | {torch.cuda.max_memory_allocated() / 2**30:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-tests", action="store_true", help="print only the table")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no CUDA device. `dalsegno doctor` says why.")
    status = 0 if arguments.no_tests else run_tests()
    print(f"\n{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| Recipe | Preset | ms a step | Updates | Host syncs | Peak GiB |\n|---|---|---|---|---|---|")
    for recipe, preset, *keys in PRESETS:
        print(f"| {recipe} | `{preset}` | {measure(recipe, preset, *keys)} |", flush=True)
    if not arguments.no_tests:
        print("\nThe gpu tests FAILED." if status else "\nThe gpu tests passed.")
    sys.exit(status)


if __name__ == "__main__":
    main()
