"""A real run of a million steps with ten metrics: its memory on the way, and its report.

python benchmarks/report.py
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dalsegno as ds

STEPS, SPIKE = 1_000_000, 654_321

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch) / "run"
    with ds.Run(folder) as run:
        for step in run.steps(until=STEPS):
            run.log({f"loss/{n}": 99.0 if step == SPIKE else step**-0.2 + random.random() / 20 for n in range(10)})
    memory = ds.history(folder)["perf/memory_mib"]
    print(
        f"The run took {run.elapsed:.0f} s. Memory in MiB:", {step: memory[step] for step in (10_000, 100_000, STEPS)}
    )

    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "dalsegno", "report", folder], check=True, stdout=subprocess.DEVNULL)
    seconds, page = time.perf_counter() - began, (folder / "report.html").read_text("utf-8")
    curve = json.loads(page.split('type="application/json">')[1].split("</script>")[0])[0]["series"][0]
    height, place = max(zip(curve["high"], curve["steps"], strict=True))
    print(f"The report took {seconds:.1f} s and has {len(page) / 1e6:.1f} MB. Spike: {height:g}, near step {place:,}.")
